"""A charge on synergies that the covariances between muscles, or between frames, do not show.

Weights and noise are never distributed quite as the model has them. A surplus synergy can mend
that: as a near copy of another it mimics noise that grows with the signal, and on one muscle it
mimics clipping at zero. It gains in proportion to the number of weights, which outgrows any Occam
factor. But independent noise of any shape adds only to the diagonal of the covariances. Factor
analysis sees nothing but those and leaves the diagonal free, so it tells which directions are real.
"""

import numpy as np
from scipy.linalg import eigh
from scipy.optimize import minimize

from bayesmotion.arrays import Floats
from bayesmotion.inference.threads import stop_if_cancelled
from bayesmotion.primitives.kernels.synergies.fit import Ascent, State
from bayesmotion.primitives.kernels.synergies.noise import NoiseState
from bayesmotion.primitives.kernels.synergies.structures import Product

# Both in nats for each independent row of weights.
CLEAR_GAIN = 0.05  # of a direction whose signal has half the variance of its noise
FULL_CHARGE = 0.5  # just above the 0.42 by which an exponential's entropy is below a Gaussian's
_LOUDEST = 15.0  # bound on a log variance, against overflow


def redundancy(ascent: Ascent, state: State) -> float:
    """The nats to take from the evidence of a posterior. Only NMF is charged.

    A direction's gain in factor analysis counts beyond the half nat a loading that chance would
    give. The charge falls from `FULL_CHARGE` at no gain to nothing at `CLEAR_GAIN`,
    slowly at first, since luck gives a little more.
    """
    structure, noise = ascent.structure, state.noise
    if not isinstance(structure, Product):
        return 0.0
    rows = structure.matrix(ascent.filled(state))
    precisions = structure.matrix(np.broadcast_to(noise.row_precision, structure.shape))
    rows = (rows - np.average(rows, axis=0, weights=precisions)) * np.sqrt(precisions)
    root = np.linalg.qr(rows / np.sqrt(len(rows)), mode="r")
    seen, (n_columns, order) = structure.matrix(ascent.seen), structure.shapes["sources"]
    n_rows = noise.row_share * len(rows)
    # Copied channels are not fitted, so the order can exceed the number of directions.
    charge, order = FULL_CHARGE * n_rows * max(order - len(root), 0), min(order, len(root))
    start = _start(root, noise)
    fuller = _factor_analysis(root, seen, noise, order, start)
    for rank in reversed(range(order)):
        smaller = _factor_analysis(root, seen, noise, rank, start)
        gain = fuller - smaller - noise.column_share * (n_columns - rank) / 2
        if gain >= CLEAR_GAIN * n_rows:
            break
        charge += FULL_CHARGE * n_rows * (1 - (max(gain, 0) / (CLEAR_GAIN * n_rows)) ** 2)
        fuller = smaller
    return charge


def _factor_analysis(
    root: Floats, seen: Floats, noise: NoiseState, rank: int, start: Floats
) -> float:
    """The best log-likelihood, up to a constant, of rows with the covariance `root.T @ root`.

    They are Gaussian with `rank` factors. `start` has the noise's log variance in each column, or
    one for all. These have no prior, which a factor could escape by taking over a silent muscle.
    """
    powers, shares = np.sum(root**2, axis=0), seen.mean(axis=0)

    def cost(logs: Floats) -> tuple[float, Floats]:
        stop_if_cancelled()
        variances = np.exp(logs) * np.ones(len(powers))
        white = root / np.sqrt(variances)
        value = shares @ np.log(variances) + powers @ (1 / variances)
        slopes = shares - powers / variances
        if rank:
            ratios, axes = eigh(white @ white.T, subset_by_index=(len(root) - rank, len(root) - 1))
            ratios = np.maximum(ratios, 1)
            value -= np.sum(ratios - 1 - np.log(ratios))
            slopes += (white.T @ axes) ** 2 @ (1 - 1 / ratios)
        return float(value), slopes.reshape(len(logs), -1).sum(axis=1)

    bounds = [(np.log(noise.prior.floor), _LOUDEST)] * len(start)
    best = minimize(cost, start, jac=True, method="L-BFGS-B", bounds=bounds)
    return -float(best.fun) * noise.share * len(seen) / 2


def _start(root: Floats, noise: NoiseState) -> Floats:
    """Log variances of the noise, from what the other columns leave unexplained in each.

    The fit's own would not do: it is tiny in a muscle that has a synergy to itself.
    """
    fitted = np.ravel(noise.column_variance)
    if not noise.prior.column_sd:
        return np.log(fitted)
    _, lengths, axes = np.linalg.svd(root / np.sqrt(fitted), full_matrices=False)
    return np.log(fitted / 2 / (1 - lengths**2 / (1 + lengths**2) @ axes**2))
