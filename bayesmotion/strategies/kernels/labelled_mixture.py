"""The posterior mode of a `Mixture` whose rows have known groups."""

import numpy as np

from bayesmotion.arrays import Floats, Integers
from bayesmotion.inference.threads import stop_if_cancelled
from bayesmotion.strategies.kernels.factor_mixture import (
    LOADING_SD,
    MEAN_SD,
    Mixture,
    modal_variances,
    start_mixture,
)
from bayesmotion.strategies.kernels.partitions import CONCENTRATION

_TOLERANCE = 1e-9  # nats per value, gained in a round of three steps
_LONGEST_LEAP, _FARTHEST = 30.0, 3.0  # in EM steps; and in any loading or log variance


def fit_labelled(
    rows: Floats, labels: Integers, n_axes: int, max_iterations: int
) -> tuple[Mixture, bool, int]:
    """The mode, whether it was reached, and in how many EM steps.

    After every two steps it leaps along their path (SQUAREM), unless that loses density.
    """
    groups = [rows[labels == k] for k in range(labels.max() + 1)]
    start = start_mixture(rows, labels, n_axes)
    state, previous, n_steps = np.vstack([np.log(start.variances), start.loadings.T]), -np.inf, 0
    while True:
        stop_if_cancelled()
        mixture, density, once = _step(groups, state)
        converged = density - previous < _TOLERANCE * rows.size
        if converged or n_steps >= max_iterations:
            return mixture, converged, n_steps
        _, to_beat, twice = _step(groups, once)
        first, bend = once - state, twice - 2 * once + state
        length = np.clip(np.linalg.norm(first) / (np.linalg.norm(bend) + 1e-300), 1, _LONGEST_LEAP)
        leap = np.clip(2 * length * first + length**2 * bend, -_FARTHEST, _FARTHEST)
        _, reached, landed = _step(groups, state + leap)
        state, previous, n_steps = landed if reached >= to_beat else twice, density, n_steps + 3


def _step(groups: list[Floats], state: Floats) -> tuple[Mixture, float, Floats]:
    """The best mixture with these log variances and loadings, its density, and their EM update."""
    variances, loadings = np.exp(state[: len(groups)]), state[len(groups) :].T
    counts, identity = np.array([len(rows) for rows in groups]), np.eye(loadings.shape[1])
    shares = (counts + CONCENTRATION - 1) / (counts + CONCENTRATION - 1).sum()

    # Each mean is its group's average, shrunk by the prior through the Woodbury identity.
    averages = np.array([rows.mean(axis=0) for rows in groups])
    diagonal = variances + counts[:, None] * MEAN_SD**2
    scaled = loadings / diagonal[:, :, None]
    along = np.linalg.solve(identity + loadings.T @ scaled, scaled.mT @ averages[:, :, None])
    means = counts[:, None] * MEAN_SD**2 * (averages / diagonal - (scaled @ along)[:, :, 0])
    mixture = Mixture(shares, means, variances, loadings)

    density, parts = mixture.log_prior(), []
    for k, rows in enumerate(groups):
        own = Mixture(shares[k, None], means[k, None], variances[k, None], loadings)
        log_joint, (scores,), (covariance,) = own.condition(rows)
        density += log_joint.sum()
        residuals = rows - means[k]
        moment = scores.T @ scores + len(rows) * covariance
        parts.append((moment, residuals.T @ scores, np.einsum("if,if->f", residuals, residuals)))
    moments, cross, squares = map(np.array, zip(*parts, strict=True))
    normal = np.tensordot(1 / variances.T, moments, 1) + identity / LOADING_SD**2
    target = (cross / variances[:, :, None]).sum(axis=0)
    loadings = np.linalg.solve(normal, target[:, :, None])[:, :, 0]
    squares += ((loadings @ moments - 2 * cross) * loadings).sum(axis=2)

    # Plain EM creeps along the axes' scale. So the scores get a covariance of their own, whose
    # best value under the loadings' prior is folded back into the loadings.
    root, n = np.linalg.cholesky(moments.sum(axis=0)), counts.sum()
    sizes, axes = np.linalg.eigh(root.T @ loadings.T @ loadings @ root / LOADING_SD**2)
    half = root @ axes * np.sqrt(2 / (n + np.sqrt(n**2 + 4 * sizes)))
    loadings = loadings @ np.linalg.cholesky(half @ half.T)
    return mixture, density, np.vstack([np.log(modal_variances(squares, counts)), loadings.T])
