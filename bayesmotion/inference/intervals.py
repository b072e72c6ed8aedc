"""The probability that intervals and bands hold by default, throughout the package."""

import numpy as np
from scipy.special import ndtri, stdtrit

from bayesmotion.arrays import Floats

CI_PROB = 0.9


def interval_quantiles(prob: float = CI_PROB) -> tuple[float, float]:
    """The lower and upper quantile of the equal-tailed interval that holds `prob`."""
    return (1 - prob) / 2, (1 + prob) / 2


def student_factor(n_units: int) -> float:
    """The factor that widens a normal interval to Student's, for an SD from `n_units` values."""
    upper = interval_quantiles()[1]
    return float(stdtrit(n_units - 1, upper) / ndtri(upper))


def check_probability(ci_prob: float) -> None:
    """Refuse an interval's probability outside (0, 1)."""
    if not isinstance(ci_prob, float | np.floating) or not 0 < ci_prob < 1:
        raise ValueError(f"ci_prob must lie between 0 and 1, not {ci_prob!r}")


def with_interval(
    name: str, dims: str | tuple[str, ...], value: Floats, lower: Floats, upper: Floats
) -> dict[str, tuple]:
    """A dataset's variables `name`, `name_lower` and `name_upper`."""
    return {name: (dims, value), f"{name}_lower": (dims, lower), f"{name}_upper": (dims, upper)}
