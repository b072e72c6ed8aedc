"""The probability that intervals and bands hold by default, throughout the package."""

from scipy.special import ndtri, stdtrit

CI_PROB = 0.9


def interval_quantiles(prob: float = CI_PROB) -> tuple[float, float]:
    """The lower and upper quantile of the equal-tailed interval that holds `prob`."""
    return (1 - prob) / 2, (1 + prob) / 2


def student_factor(n_units: int) -> float:
    """The factor that widens a normal interval to Student's, for an SD from `n_units` values."""
    upper = interval_quantiles()[1]
    return float(stdtrit(n_units - 1, upper) / ndtri(upper))
