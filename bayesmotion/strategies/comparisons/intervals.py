"""Credible intervals as the variables of a result."""

import numpy as np

from bayesmotion.arrays import Floats


def check_probability(ci_prob: float) -> None:
    """Refuse an interval's probability outside (0, 1)."""
    if not isinstance(ci_prob, float | np.floating) or not 0 < ci_prob < 1:
        raise ValueError(f"ci_prob must lie between 0 and 1, not {ci_prob!r}")


def with_interval(
    name: str, dims: str | tuple[str, ...], value: Floats, lower: Floats, upper: Floats
) -> dict[str, tuple]:
    """A dataset's variables `name`, `name_lower` and `name_upper`."""
    return {name: (dims, value), f"{name}_lower": (dims, lower), f"{name}_upper": (dims, upper)}
