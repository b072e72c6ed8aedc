"""Simulated movements whose truth is known, for trying methods and for testing them."""

from bayesmotion.simulate.arm import two_link
from bayesmotion.simulate.lifting import lifts

__all__ = ["lifts", "two_link"]
