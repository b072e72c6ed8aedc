"""Bayesian binning's hyperparameters and their priors.

They are one vector of logarithms, `theta`: the odds of a boundary per unit of time, the
signal-to-noise ratio, the decay of coefficients with their degree, a factor that damps some
degrees (binning's `asymmetry`, or the `departure` of moves), the `bend` of moves if segments are
moves, and each channel's noise scale.
"""

from dataclasses import KW_ONLY, dataclass, fields

import numpy as np

from bayesmotion.arrays import Floats

SCALARS = ("boundary_odds", "signal_to_noise", "decay", "asymmetry")
ODDS, SIGNAL, DECAY, DAMPING = range(4)


@dataclass(frozen=True, kw_only=True)
class PolynomialPriors:
    """Priors of polynomial segments. Each pair is a log-normal's median and the SD of its log.

    Channels are standardised. An SD of 2 spans a factor of fifty either way, so the data decide.

    Parameters
    ----------
    signal_to_noise
        The SD of a segment's mean pose, in noise SDs.
    decay
        How many times smaller each degree's coefficient is than the last. Smooth moves have 2 to 3,
        and a narrow prior keeps a high order from mimicking a low one.
    noise
        The scale of each channel's noise, around which segments' own noise SDs vary.
    noise_freedom
        Degrees of freedom of a variance's prior. Four is the fewest whole number with a mean and
        room to spare, so quiet and vigorous segments can differ widely.
    noise_floor
        Added in quadrature to `noise`, so that flat and noiseless data have finite evidence.
    signal_floor
        Added in quadrature to `signal_to_noise`. Without it, segments could be too alike to tell
        apart, and their number would follow the prior.
    """

    signal_to_noise: tuple[float, float] = (20.0, 2.0)
    decay: tuple[float, float] = (2.5, 0.3)
    noise: tuple[float, float] = (0.05, 2.0)
    noise_freedom: float = 4.0
    noise_floor: float = 1e-3
    signal_floor: float = 2.0

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self) if isinstance(field.default, tuple)):
            pair = np.asarray(getattr(self, name), dtype=float)
            if pair.shape != (2,) or not (np.isfinite(pair) & (pair > 0)).all():
                raise ValueError(f"{name} must be a positive (median, SD of the log), not {pair}")
        if not (self.noise_freedom > 2 and self.noise_floor >= 0):
            raise ValueError("noise_freedom must be above 2, and noise_floor 0 or more")
        if not self.signal_floor >= 0:
            raise ValueError("signal_floor must be 0 or more")


@dataclass(frozen=True)
class BinningPriors(PolynomialPriors):
    """Priors of Bayesian binning: those of `PolynomialPriors`, and these.

    Parameters
    ----------
    boundary_odds
        The median odds that a segment starts at a frame (at the commonest rate), and the SD of
        their logarithm.
    asymmetry
        A factor on the even degrees between the first and the last. A move with a symmetric speed
        profile has none of them, and learning that sharpens its boundaries.
    asymmetry_floor
        Added in quadrature to `asymmetry`. A symmetric move looks this asymmetric when its ends
        are a frame or two off.
    """

    boundary_odds: tuple[float, float] = (0.01, 2.0)
    _: KW_ONLY
    asymmetry: tuple[float, float] = (0.5, 1.0)
    asymmetry_floor: float = 0.03

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.asymmetry_floor > 0:
            raise ValueError("asymmetry_floor must be above 0")

    @property
    def scalars(self) -> list[tuple[float, float]]:
        """The priors of the hyperparameters that come before the noise scales."""
        return [self.boundary_odds, self.signal_to_noise, self.decay, self.asymmetry]

    def normal(self, n_channels: int) -> tuple[Floats, Floats]:
        """The mean and SD of the vector of logarithms."""
        median, sd = np.transpose(self.scalars + [self.noise] * n_channels)
        return np.log(median), sd


@dataclass(frozen=True, kw_only=True)
class StrokePriors(BinningPriors):
    """`MovePriors` as the kernels take them. Its `departure` is this class's `asymmetry`."""

    bend: tuple[float, float] = (1.0, 1.0)

    @property
    def scalars(self) -> list[tuple[float, float]]:
        return [*super().scalars, self.bend]
