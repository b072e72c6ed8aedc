"""Movement strategies: finding them, and what is done with them."""

from bayesmotion.strategies.find import find_strategies

__all__ = ["find_strategies"]
