"""The settings of the regression's priors."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class CurvePriors:
    """The priors of `CurveRegression`, for channels that are scaled to an SD of 1.

    Parameters
    ----------
    effect_sd
        Of the effect of one SD of a term. The default is wide enough to leave the data alone.
    pooling
        The most degrees of freedom that a variance at one phase borrows from the other phases.
        With 0, each phase stands alone.
    tail_dof
        The degrees of freedom of the trials' Student's t curves. By default they are estimated
        for each channel, and `inf` makes them normal.
    share_power
        How readily a random term's variance is near zero. There its prior is flat in this power of
        the variance, so in the SD at 0.5. More gives wider intervals where people hardly differ.
        By default it is the share of its stratum that the term holds, over all phases and channels.
    """

    effect_sd: float = 10.0
    pooling: float = 8.0
    tail_dof: float | None = None
    share_power: float | None = None

    def __post_init__(self) -> None:
        if not 0 < self.effect_sd < np.inf:
            raise ValueError(f"effect_sd must be positive and finite, not {self.effect_sd!r}")
        if self.share_power is not None and not 0 < self.share_power <= 1:
            raise ValueError(f"share_power must be above 0 and at most 1, not {self.share_power!r}")
        if not self.pooling >= 0:
            raise ValueError(f"pooling must be 0 or more, not {self.pooling!r}")
        if self.tail_dof is not None and not self.tail_dof >= 1:
            raise ValueError(f"tail_dof must be 1 or more, or None, not {self.tail_dof!r}")
