"""The priors of mixtures that are not Gaussian: of hyperparameters, delays and sparse values.

Where a function takes `xp`, that is NumPy for the fitters and `pytensor.tensor` for the PyMC model.
"""

import math
from typing import Any

import numpy as np
from scipy.special import betaln, polygamma

from bayesmotion.arrays import Floats

SPREADS = (0.01, 0.4)  # of delays, in trials. The lower end keeps the model apart from no delays
DELAY_SHAPE = 4  # density exp(-|delay / spread|^4): nearly flat, like a range, but smooth
COMPLEX_STEP = 1e-30
_LOG_ODDS_SD = 1.5  # makes a bounded hyperparameter nearly log-uniform between its bounds

# A sparse value of SD 1 has density sech(SPARSE_RATE * x) ** SPARSE_POWER: Laplace's, with a smooth
# peak. At a power of 1 it is so like a Gaussian that 200 Gaussian values prefer it one time in 16.
SPARSE_POWER = 0.5
SPARSE_RATE = math.sqrt(polygamma(1, SPARSE_POWER / 2) / 2)
SPARSE_CONSTANT = float(math.log(2 * SPARSE_RATE) - betaln(SPARSE_POWER / 2, SPARSE_POWER / 2))
# Fisher's information on its location, and on its log scale (by quadrature). A Gaussian: 1 and 2.
SPARSE_INFORMATION = (SPARSE_POWER * SPARSE_RATE) ** 2 / (SPARSE_POWER + 1)
SPARSE_SCALE_INFORMATION = 1.1


def bounded(free: Any, bounds: tuple[float, float], xp: Any = np) -> Any:
    """A standard normal as a number between `bounds`."""
    return bounds[0] * (bounds[1] / bounds[0]) ** (1 / (1 + xp.exp(-_LOG_ODDS_SD * free)))


def unbounded(value: float, bounds: tuple[float, float]) -> float:
    """The inverse of `bounded`, kept just inside the bounds."""
    share = np.clip(math.log(value / bounds[0]) / math.log(bounds[1] / bounds[0]), 0.01, 0.99)
    return float(np.log(share / (1 - share))) / _LOG_ODDS_SD


def spread_slope(spread: Floats) -> float:
    """The derivative of the delays' log spread in its standard normal."""
    return float(np.log(bounded(spread[0] + 1j * COMPLEX_STEP, SPREADS)).imag / COMPLEX_STEP)


def delay_log_density(delays: Any, spread: Any, xp: Any = np) -> Any:
    """The prior of a delay."""
    normaliser = 2 * math.gamma(1 + 1 / DELAY_SHAPE)
    return -(xp.abs(delays / spread) ** DELAY_SHAPE) - xp.log(normaliser * spread)


def draw_delays(spread: Any, rng: np.random.Generator, size: Any = None) -> Floats:
    """Draws from `delay_log_density`."""
    reach = rng.gamma(1 + 1 / DELAY_SHAPE, size=size) ** (1 / DELAY_SHAPE)
    return spread * reach * rng.uniform(-1, 1, size)


def sparse_log_density(values: Any, sd: Any, xp: Any = np) -> Any:
    """The prior of a sparse value."""
    size = SPARSE_RATE * values / sd
    return SPARSE_CONSTANT - SPARSE_POWER * xp.logaddexp(size, -size) - xp.log(sd)


def sparse_derivatives(values: Floats, sd: Floats | float) -> tuple[Floats, Floats]:
    """The slope of `sparse_log_density`, and minus its curvature."""
    rate = SPARSE_RATE / sd
    tanh = np.tanh(rate * values)
    return -SPARSE_POWER * rate * tanh, SPARSE_POWER * rate**2 * (1 - tanh**2)


def draw_sparse(rng: np.random.Generator, size: Any) -> Floats:
    """Draws from `sparse_log_density` with SD 1."""
    odds = rng.standard_gamma(SPARSE_POWER / 2, size) / rng.standard_gamma(SPARSE_POWER / 2, size)
    return np.log(odds) / (2 * SPARSE_RATE)
