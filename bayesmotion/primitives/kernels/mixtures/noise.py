"""The noise model that compared families share: a scale for each row and for each column."""

from typing import Literal, NamedTuple

type NoiseKind = Literal["signal_dependent", "constant"]

LEVEL_MEAN, LEVEL_SD = -2.0, 2.0  # of the log variance: 0.2% of a channel's variance to all of it
FLOOR = 1e-5  # of the variance, which keeps exact data and frames where all trials agree finite


class Noise(NamedTuple):
    """The variance at row `i` and column `t` is `r[i] * (FLOOR + exp(level + column_sd * z[t]))`.

    Here `r ~ InverseGamma(dof / 2, dof / 2)`, `z ~ Normal(0, 1)` and
    `level ~ Normal(LEVEL_MEAN, LEVEL_SD)`. Rows are signals and columns are frames, or in the
    synchronous form frames and channels.
    """

    dof: int
    column_sd: float


NOISE = {
    # Both let variances differ about tenfold either way, as those of the signals themselves do.
    "signal_dependent": Noise(dof=4, column_sd=1.0),
    "constant": Noise(dof=2**20, column_sd=0.0),
}
