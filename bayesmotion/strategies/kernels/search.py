"""The search for the strategy model's best variational fit at each number of components.

Clusterings of the scores only propose starts. The model's evidence lower bound chooses among them.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward
from scipy.spatial.distance import cdist, pdist

from bayesmotion.arrays import Floats, Integers
from bayesmotion.curves.resampling import group_means, spaced
from bayesmotion.inference.threads import map_threads
from bayesmotion.strategies.kernels.state import Observations
from bayesmotion.strategies.kernels.sweep import threads_pay
from bayesmotion.strategies.kernels.variational import VariationalFit
from bayesmotion.strategies.priors import StrategyPriors

_SCREENING = 10  # most iterations from each start, before the best is chosen
_ROUGH = 0.5  # the change in nats at which those end
_RESTARTS = 4  # of k-means, where the number of components is given
_MOST_LINKED = 600  # trials in Ward's tree, whose cost is quadratic
_TRIALS_PER_COMPONENT = 3


class ComponentSearch:
    """The best variational fit for any number of components. Nothing in it depends on a seed."""

    def __init__(self, data: Observations, priors: StrategyPriors, max_iterations: int) -> None:
        self.data, self.priors, self.max_iterations = data, priors, max_iterations
        # A choice that each person makes can be smaller than the differences between people.
        self._spaces = [data.scores]
        if data.has_people:
            self._spaces.append(data.scores - group_means(data.scores, data.person))
        self._linked = spaced(len(data.scores), _MOST_LINKED)

    @cached_property
    def fits(self) -> list[VariationalFit]:
        """From one component upwards, until several in a row have been less probable."""
        most = min(self.priors.max_components, len(self.data.scores) // _TRIALS_PER_COMPONENT)
        fits = [self._best([np.zeros(len(self.data.scores), dtype=np.int64)], 1)]
        for n_components in range(2, int(most) + 1):
            starts = [*self._clusterings(n_components, 1), *self._splits(fits[-1])]
            fits.append(self._best(starts, n_components))
            best = 1 + int(np.argmax([fit.log_posterior for fit in fits]))
            if n_components - best >= 2 + n_components // 8:
                break
        return fits

    def fit(self, n_components: int) -> VariationalFit:
        """With a given number of components that all hold trials, from further starts."""
        if n_components == 1:
            return self.fits[0]
        starts = list(self._clusterings(n_components, _RESTARTS))
        starts += [fit.state.labels for fit in self.fits[n_components - 1 : n_components]]
        return self._best(starts, n_components, least_size=2)

    def _best(
        self, starts: list[Integers], n_components: int, least_size: int = 0
    ) -> VariationalFit:
        """The fit with the highest bound, of those whose components have `least_size` trials."""
        distinct = {}
        for labels in starts:
            _, first, numbers = np.unique(labels, return_index=True, return_inverse=True)
            distinct[first[numbers].tobytes()] = labels  # the same key under any numbering
        fits = [VariationalFit(self.data, self.priors, s, n_components) for s in distinct.values()]
        each = map_threads if threads_pay(len(self.data.scores), self.data.has_people) else map
        fits = list(each(lambda fit: fit.run(_SCREENING, _ROUGH), fits))
        sizes = [np.bincount(fit.state.labels, minlength=n_components).min() for fit in fits]
        allowed = [fit for fit, size in zip(fits, sizes, strict=True) if size >= least_size]
        return max(allowed or fits, key=lambda fit: fit.bound).run(self.max_iterations)

    @cached_property
    def _trees(self) -> list[Floats]:
        return [ward(pdist(space[self._linked])) for space in self._spaces]

    def _clusterings(self, n_components: int, n_restarts: int) -> Iterator[Integers]:
        """By Ward's method and by k-means."""
        rng = np.random.default_rng(n_components)
        for space, tree in zip(self._spaces, self._trees, strict=True):
            cut = fcluster(tree, n_components, "maxclust")
            centres = group_means(space[self._linked], cut)[np.unique(cut, return_index=True)[1]]
            yield cut - 1 if len(cut) == len(space) else _nearest(space, centres)
            for _ in range(n_restarts):
                yield _k_means(space, n_components, rng)

    def _splits(self, fit: VariationalFit) -> Iterator[Integers]:
        """The widest component cut across its main axis, and into its core and the rest."""
        state, labels, n_components = fit.state, fit.state.labels, len(fit.state.share)
        deviations = self.data.scores - state.person[self.data.person] - state.location[labels]
        widest = labels == np.bincount(labels, (deviations**2).sum(axis=1)).argmax()
        axis = np.linalg.eigh(deviations[widest].T @ deviations[widest])[1][:, -1]
        yield np.where(widest & (deviations @ axis > 0), n_components, labels)
        weights = fit.assignment.weights.sum(axis=0)
        yield np.where(widest & (weights < np.median(weights[widest])), n_components, labels)


def _nearest(points: Floats, centres: Floats) -> Integers:
    return cdist(points, centres, "sqeuclidean").argmin(axis=1)


def _k_means(points: Floats, n_centres: int, rng: np.random.Generator) -> Integers:
    """Eight of Lloyd's steps from greedy k-means++. Importing scikit-learn's takes longer."""
    centres = points[rng.integers(len(points), size=1)]
    squares = ((points - centres) ** 2).sum(axis=1) + 1e-12
    for _ in range(n_centres - 1):
        totals = squares.cumsum()
        tried = points[totals.searchsorted(rng.random(4) * totals[-1])]
        after = np.minimum(squares, cdist(tried, points, "sqeuclidean") + 1e-12)
        best = after.sum(axis=1).argmin()
        centres, squares = np.vstack([centres, tried[best]]), after[best]
    labels = _nearest(points, centres)
    for _ in range(7):
        members = np.eye(n_centres)[previous := labels]
        labels = _nearest(points, members.T @ points / np.maximum(members.sum(axis=0), 1)[:, None])
        if (labels == previous).all():
            break
    return labels
