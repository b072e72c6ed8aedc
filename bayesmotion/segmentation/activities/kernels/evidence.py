"""The evidence of a stretch of frames under conjugate regressions, from its sums of products.

In one regression, a row is `[x y]`, with `x[0] = 1`, and

    y ~ Normal(B' x, S)      B ~ MatrixNormal(0, I / k, S)      S ~ InverseWishart(k + D - 1, k I)

for `D` outputs and a prior worth `k` frames. Each row's log-likelihood is averaged over white noise
added to all its columns but the first, so that differences far below that noise count for little.
The rows' weighted sums of products are all that the evidence needs. They are stored as packed lower
triangles, one regression after another.

The intercept, which is the first row of `B`, may take `Normal(0, drift * S)` steps between cells.
`step_intercepts` integrates a step out, as a Kalman filter in information form does, and leaves
sums of the same layout. Their first entry is then no longer the rows' total weight.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesmotion.arrays import Floats, Integers, kernel


class Regressions(NamedTuple):
    """The regressions that describe a segment. Its log evidence is the weighted sum of theirs."""

    n_regressors: Integers
    n_outputs: Integers
    power: Floats  # of each one's evidence
    blur: Floats  # the variance of the noise that each one's likelihood is averaged over
    prior_frames: float

    @property
    def n_parameters(self) -> float:
        """The coefficients and covariances, each counted with its regression's power."""
        return float(self.power @ (self.n_outputs * (self.n_regressors + (self.n_outputs + 1) / 2)))


def sums_of_products(rows: Floats, weights: Floats, step: int) -> Floats:
    """`(cell, entry)` packed sums over each `step` of the `(time, column)` rows."""
    n_cells, n_columns = len(rows) // step, rows.shape[1]
    cells = (rows * np.sqrt(weights)[:, None])[: n_cells * step].reshape(n_cells, step, n_columns)
    return (cells.mT @ cells)[:, *np.tril_indices(n_columns)]


@kernel
def _log_determinants(
    sums: Floats, first: int, n_regressors: int, size: int, blur: float, ridge: float, out: Floats
) -> None:
    """Eliminate one regression's `(entry, stretch)` sums in place.

    `out` holds the weight of each stretch, and gets the log determinants of the regressors' sums
    and of the residuals' sums. The innermost loops run over stretches, so that they vectorise.
    """
    n = sums.shape[1]
    count, factor, product = out[0], np.empty(n), np.ones(n)
    out[1:] = 0.0
    for i in range(size):
        diagonal = sums[first + i * (i + 3) // 2]
        for k in range(n):
            diagonal[k] += ridge + (i > 0) * blur * count[k]
    for i in range(size):
        pivot = sums[first + i * (i + 3) // 2]
        for k in range(n):
            product[k] *= pivot[k]
        if i % 16 == 15 or i == n_regressors - 1 or i == size - 1:  # before the product overflows
            total = out[1 + (i >= n_regressors)]
            for k in range(n):
                total[k] += math.log(product[k])
                product[k] = 1.0
        for j in range(i + 1, size):
            row = first + j * (j + 1) // 2
            for k in range(n):
                factor[k] = sums[row + i, k] / pivot[k]
            for m in range(i + 1, j + 1):
                above = first + m * (m + 1) // 2 + i
                for k in range(np.uint64(n)):
                    sums[np.uint64(row + m), k] -= factor[k] * sums[np.uint64(above), k]


@kernel
def log_evidence(sums: Floats, regressions: Regressions, counts: Floats | None = None) -> Floats:
    """The log evidence of each stretch, from `(entry, stretch)` sums, which are overwritten.

    Sums that went through `step_intercepts` need the rows' `(regression, stretch)` total weights.
    """
    prior, first = regressions.prior_frames, 0
    total, parts = np.zeros(sums.shape[1]), np.empty((3, sums.shape[1]))
    for r in range(len(regressions.power)):
        n_regressors, n_outputs = regressions.n_regressors[r], regressions.n_outputs[r]
        size, freedom = n_regressors + n_outputs, prior + n_outputs - 1
        for k in range(len(total)):
            parts[0, k] = sums[first, k] if counts is None else counts[r, k]
        _log_determinants(sums, first, n_regressors, size, regressions.blur[r], prior, parts)
        first += size * (size + 1) // 2
        constant = n_outputs * (freedom + n_regressors) / 2 * math.log(prior)
        constant -= _log_gammas(freedom, n_outputs)
        for k in range(len(total)):
            count = parts[0, k]
            own = constant + _log_gammas(freedom + count, n_outputs)
            own -= n_outputs * (count * math.log(math.pi) + parts[1, k]) / 2
            total[k] += regressions.power[r] * (own - (freedom + count) / 2 * parts[2, k])
    return total


@kernel
def step_intercepts(sums: Floats, regressions: Regressions, drift: float, offset: Floats) -> None:
    """Let the intercepts take a step, in place in the `(entry, stretch)` sums.

    With `p` the intercept's precision and `g` its column, the sums lose `g g' / (p + 1 / drift)`.
    The factor that this leaves out of each stretch's evidence is added to the log `offset`.
    """
    n, first = sums.shape[1], 0
    kept, factor = np.empty(n), np.empty(n)
    for r in range(len(regressions.power)):
        n_outputs, prior = regressions.n_outputs[r], regressions.prior_frames
        size = regressions.n_regressors[r] + n_outputs
        for k in range(n):
            precision = sums[first, k] + prior
            kept[k] = 1 / (1 + drift * precision)
            sums[first, k] = kept[k] * precision - prior
            offset[k] += regressions.power[r] * n_outputs / 2 * math.log(kept[k])
        for i in range(size - 1, 0, -1):  # upwards, so that each row finds the column unchanged
            row = first + i * (i + 1) // 2
            for k in range(n):
                factor[k] = drift * kept[k] * sums[row, k]
            for j in range(1, i + 1):
                above = first + j * (j + 1) // 2
                for k in range(np.uint64(n)):
                    sums[np.uint64(row + j), k] -= factor[k] * sums[np.uint64(above), k]
            for k in range(n):
                sums[row, k] *= kept[k]
        first += size * (size + 1) // 2


@kernel
def _log_gammas(freedom: float, n_outputs: int) -> float:
    """`sum(lgamma((freedom - j) / 2) for j in range(n_outputs))`, two terms at a time.

    Legendre's duplication formula joins each pair.
    """
    total = math.lgamma((freedom - n_outputs + 1) / 2) if n_outputs % 2 else 0.0
    for j in range(1, n_outputs, 2):
        total += math.lgamma(freedom - j) + (1 - freedom + j) * math.log(2) + math.log(math.pi) / 2
    return total


def misfit(sums: Floats, regressions: Regressions) -> Floats:
    """How far each `(stretch, entry)` row's highest log-likelihood is below a motionless one's."""
    work, parts = np.array(sums.T, order="C"), np.empty((3, len(sums)))
    total, first, tiny = np.zeros(len(sums)), 0, 1e-9
    for n_regressors, n_outputs, power, blur in zip(*regressions[:4], strict=True):
        size = n_regressors + n_outputs
        parts[0] = work[first]
        _log_determinants(work, first, n_regressors, size, blur, tiny, parts)
        first += size * (size + 1) // 2
        total += power * parts[0] / 2 * (parts[2] - n_outputs * np.log(blur * parts[0] + tiny))
    return np.maximum(total, 0.0)
