"""Evidence and draws of a non-negative model, from its variational posterior.

That posterior takes the factors as independent, so it misses the directions in which one undoes a
change of another, and these are the widest. They span few patterns in the signals, so the Gaussian
coupling of the factors through those patterns is put back at little cost.
"""

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from bayesmotion.arrays import Floats
from bayesmotion.inference.threads import stop_if_cancelled
from bayesmotion.primitives.kernels.synergies.fit import TINY, Ascent, State

_NEGLIGIBLE = 1e-9  # share of the largest eigenvalue, below which a pattern is a repeat of others
_VALUES_AT_ONCE = 2_000_000


class Posterior:
    """The coupled posterior around the `state` that an integrating `ascent` reached."""

    def __init__(self, ascent: Ascent, state: State) -> None:
        self.ascent, self.state = ascent, state
        precision = ascent.precision(state.noise)
        self._covariances, self._readers, self._loadings, roots = {}, {}, {}, []
        for name, pulls in self._pulls(precision * state.noise.share).items():
            size = pulls.shape[1]
            bounds = state.sites[name][..., :1] if name in state.sites else 0.0
            covariance = np.linalg.inv(
                ascent.curvature(name, state, precision) + bounds * np.eye(size)
            )
            moves = covariance @ pulls / ascent.share(name, state.noise)
            pulls, moves = (a.reshape(len(a) * size, -1) for a in (pulls, moves))
            variances, axes = _principal(pulls.T @ moves)
            # `readers` give a factor's independent, standardised effects on the patterns.
            self._readers[name] = pulls @ (axes / np.sqrt(variances))
            self._loadings[name] = moves @ (axes / np.sqrt(variances))
            self._covariances[name] = covariance
            roots.append(axes * np.sqrt(variances))
        joined = np.hstack(roots)
        own = block_diag(*(root.T @ root for root in roots))
        self._coupling = np.linalg.cholesky(np.eye(len(own)) + joined.T @ joined - own)

    def _pulls(self, precision: Floats) -> dict[str, Floats]:
        """For each factor, `(block, size, pattern)`: its gradient along orthonormal patterns."""
        structure, means = self.ascent.structure, self.state.means
        n_patterns = sum(1 for _ in structure.trade_offs(means))
        pulls = {name: np.empty((n_patterns, *means[name].shape)) for name in self.ascent.sds}
        for i, (name, change) in enumerate(structure.trade_offs(means)):
            stop_if_cancelled()
            pattern = precision * structure.response(name, means, change)
            for other, values in pulls.items():
                values[i] = structure.project(other, means, pattern)
        overlaps = np.array([np.tensordot(pulls[n], c) for n, c in structure.trade_offs(means)])
        lengths = np.sqrt(np.maximum(np.diag(overlaps), TINY))
        variances, axes = _principal(overlaps / np.outer(lengths, lengths))
        basis = axes / np.sqrt(variances) / lengths[:, None]
        return {name: np.tensordot(values, basis, (0, 0)) for name, values in pulls.items()}

    def terms(self) -> tuple[float, float, float]:
        """The expected log-likelihood and log prior, and the log volume: in sum, the evidence."""
        own_prior, own_volume = self.ascent.trial_terms(self.state)
        log_prior, volume = self.ascent.shared_terms(self.state)
        volume += self.ascent.structure.log_orbit - np.log(np.diag(self._coupling)).sum()
        return (
            float(self.state.log_likelihood.sum()),
            float(log_prior + own_prior.sum()),
            float(volume + own_volume.sum()),
        )

    def draws(self, n_draws: int, rng: np.random.Generator) -> dict[str, Floats]:
        """Of each factor. Gaussian draws are bent to gamma margins, which respect the bounds."""
        white = rng.normal(size=(len(self._coupling), n_draws))
        coupled = solve_triangular(self._coupling.T, white)
        edges = np.cumsum([loadings.shape[1] for loadings in self._loadings.values()])
        draws = {}
        for name, effects in zip(self._loadings, np.split(coupled, edges[:-1]), strict=True):
            mean, root = self.state.means[name], np.linalg.cholesky(self._covariances[name])
            steps = (root @ rng.normal(size=(*mean.shape, n_draws))).reshape(mean.size, n_draws)
            missing = effects - self._readers[name].T @ steps
            n_rows = max(_VALUES_AT_ONCE // n_draws, 1)
            for start in range(0, mean.size, n_rows):
                rows = slice(start, start + n_rows)
                step, centre = (
                    steps[rows] + self._loadings[name][rows] @ missing,
                    mean.ravel()[rows, None],
                )
                steps[rows] = centre + step if name == "delays" else _as_gamma(centre, step)
            draws[name] = steps.T.reshape(n_draws, *mean.shape)
        return draws


def _principal(matrix: Floats) -> tuple[Floats, Floats]:
    values, vectors = np.linalg.eigh(matrix)
    kept = values > _NEGLIGIBLE * max(values[-1], _NEGLIGIBLE)
    return values[kept], vectors[:, kept]


def _as_gamma(mean: Floats, steps: Floats) -> Floats:
    """Wilson and Hilferty's map. No truncated Gaussian is more dispersed than an exponential."""
    dispersion = np.mean(steps**2, axis=1, keepdims=True) / mean**2
    steps = steps / np.sqrt(np.maximum(dispersion, 1))
    root = 1 - np.minimum(dispersion, 1) / 9 + steps / (3 * mean)
    return np.maximum(mean * root * root * root, TINY)
