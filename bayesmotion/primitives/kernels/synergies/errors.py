"""How far off the factors may be at a given rotation, without trusting the model of the noise."""

import numpy as np
from scipy.special import ndtri, stdtrit

from bayesmotion.arrays import Floats, Integers
from bayesmotion.inference.threads import stop_if_cancelled
from bayesmotion.primitives.kernels.synergies.posterior import Posterior
from bayesmotion.primitives.kernels.synergies.structures import Squares

MIN_UNITS = 3
LEVEL = 0.95  # the quantile at which the draws match Student's t: the end of a 90% interval
_MOST_LEVERAGE = 0.8  # past this, a residual says too little of its noise to be scaled up
_NARROWEST_GAP = 0.25  # of an eigenvalue. Closer, directions swap and no linear theory holds
_UNRESOLVED = 0.01  # relative size at which residuals no longer tell channels' noise apart


def student(n_units: int) -> float:
    """The factor on an SD that was estimated from so many units."""
    return float(stdtrit(n_units - 1, LEVEL) / ndtri(LEVEL))


def missing_spread(posterior: Posterior, name: str, groups: Integers) -> Floats:
    """A root `(any, block, size)` of the covariance that the posterior of primitives lacks.

    `groups` numbers each trial's independent group.
    """
    root = np.zeros((0, *posterior.state.means[name].shape))
    if groups.max() + 1 >= MIN_UNITS:
        root = _between_groups(posterior, name, groups)
    return _tilted(posterior, root) if posterior.state.noise.column_axis == 2 else root


def _tilted(posterior: Posterior, root: Floats) -> Floats:
    """`root` with two more errors in the span of synchronous synergies, by perturbation theory.

    That span is of the leading eigenvectors of the whitened second moments. It tilts in inverse
    proportion to the gap to the next eigenvalues, which the sandwich takes as zero. It also leans
    towards channels that are noisier than the model has them: that bias is the root's last row.
    """
    state, sources = posterior.state, posterior.state.means["sources"]
    sds = np.sqrt(state.noise.column_variance * np.ones(len(sources))).reshape(-1, 1)
    rows = (posterior.ascent.filled(state) * np.sqrt(state.noise.precision)).reshape(-1, len(sds))
    moments, span = rows.T @ rows / len(rows), np.linalg.qr(sources / sds)[0]
    inner, turn = np.linalg.eigh(span.T @ moments @ span)
    inner, span = np.maximum(inner, 1), span @ turn  # no direction is weaker than its noise
    loadings, across = span.T @ (sources / sds), np.eye(len(sds)) - span @ span.T
    residual = across @ moments @ across
    outer, axes = np.linalg.eigh(residual)
    tilts = axes.T @ (root / sds) @ np.linalg.pinv(loadings)
    tilts *= 1 / np.maximum(1 - outer[:, None] / inner, _NARROWEST_GAP) - 1
    noise = np.linalg.lstsq(across**2, np.diag(residual), rcond=_UNRESOLVED)[0].clip(0)
    bias = across @ (noise[:, None] * span) / inner
    return np.concatenate([root + sds * (axes @ tilts @ loadings), [sds * (bias @ loadings)]])


def _unbounded_covariance(posterior: Posterior, name: str) -> Floats:
    """Of each block of a factor, given the others, if it had no bounds."""
    ascent, state = posterior.ascent, posterior.state
    return np.linalg.inv(ascent.curvature(name, state, ascent.precision(state.noise)))


def noise_sds(posterior: Posterior, name: str) -> Floats:
    """Of a factor's values given the others, allowing for noise that grows with each value."""
    ascent, state = posterior.ascent, posterior.state
    structure, precision = ascent.structure, ascent.precision(state.noise)
    fitted, seen = structure.combine(state.means), ascent.seen > 0
    doubt = structure.mean_square(Squares(state.means, state.covariances)) - fitted**2
    errors = (ascent.values - fitted) ** 2 / (1 - np.minimum(precision * doubt, _MOST_LEVERAGE))
    design = np.column_stack([np.ones(seen.sum()), fitted[seen] ** 2])
    base, slope = np.linalg.lstsq(design, errors[seen])[0]
    surplus = np.maximum(precision * (base + slope * fitted**2), 1)
    covariance = _unbounded_covariance(posterior, name)
    sandwich = covariance @ ascent.curvature(name, state, precision * surplus) @ covariance
    return np.sqrt(np.einsum("bii->bi", sandwich))


def _between_groups(posterior: Posterior, name: str, groups: Integers) -> Floats:
    """A root `(group, block, size)` of the sandwich covariance, less what the posterior has."""
    ascent, state, n_groups = posterior.ascent, posterior.state, int(groups.max()) + 1
    structure, share = ascent.structure, ascent.share(name, state.noise)
    residuals = ascent.precision(state.noise) * (ascent.values - structure.combine(state.means))
    scores = np.empty((n_groups, *state.means[name].shape))
    for group in range(n_groups):
        stop_if_cancelled()
        scores[group] = structure.project(
            name, state.means, residuals * (groups == group)[:, None, None]
        )
    scores = (scores - scores.mean(axis=0)) * state.noise.share / share
    root = (_unbounded_covariance(posterior, name) @ scores[..., None])[..., 0]
    root *= np.sqrt(n_groups / (n_groups - 1)) * student(n_groups)
    wanted, present = np.sum(root**2, axis=0), np.einsum("bii->bi", state.covariances[name])
    return root * np.sqrt(1 - present / np.maximum(wanted, present))
