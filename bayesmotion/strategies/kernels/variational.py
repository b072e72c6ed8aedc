"""Variational Bayes for the strategy model, which finds its mode and weighs numbers of components.

Clusterings of the scores only propose starts. The model's evidence lower bound chooses among them.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward
from scipy.spatial.distance import pdist
from scipy.special import digamma, gammaln

from bayesmotion.arrays import Floats, Integers
from bayesmotion.curves.resampling import group_means, spaced
from bayesmotion.inference.threads import stop_if_cancelled
from bayesmotion.strategies.kernels.conditionals import (
    CovariancePosterior,
    CovariancePrior,
    MeansPosterior,
    Observations,
    cell_sums,
    effect_sd,
    flexibility_given,
    log_det_sum,
    log_joint,
    log_outlier,
    residuals_of,
    squared_distances,
    update_drift,
    without_drift,
)
from bayesmotion.strategies.priors import StrategyPriors

_SCREENING = 10  # most iterations from each start, before the best is chosen
_ROUGH, _TOLERANCE = 0.5, 0.02  # the change in nats at which those end, and the best one
_RESTARTS = 4  # of k-means, where the number of components is given
_MOST_LINKED = 600  # trials in Ward's tree, whose cost is quadratic
_TRIALS_PER_COMPONENT = 3


@dataclass
class State:
    """The model's parameters: their variational means, or one draw of Gibbs sampling."""

    memberships: Floats  # (n, K + 1), the outliers last
    weights: Floats  # (n, K) memberships times each trial's precision under its Student's t
    share: Floats  # (K,)
    preference: Floats  # (P, K) each person's shares
    location: Floats  # (K, d)
    spread: Floats  # (K,)
    precision: Floats  # (K, d, d)
    person: Floats  # (P, d)
    interaction: Floats  # (P, K, d)
    drift: Floats  # (Q, P, d)
    person_precision: Floats  # (d, d)
    person_spread: float
    flexibility: float
    interaction_sd: float
    drift_sd: float

    @property
    def cells(self) -> Floats:
        """`(P, K, d)` each person's mean in each component."""
        return self.location + self.person[:, None] + self.interaction

    @property
    def labels(self) -> Integers:
        """Each trial's most probable component."""
        return self.memberships[:, :-1].argmax(axis=1)

    def reordered(self, order: Integers) -> "State":
        """With its components in this order."""
        if (order == np.arange(len(order))).all():
            return self
        return replace(
            self,
            memberships=self.memberships[:, [*order, -1]],
            **{n: getattr(self, n)[:, order] for n in ("weights", "preference", "interaction")},
            **{n: getattr(self, n)[order] for n in ("share", "location", "spread", "precision")},
        )


class VariationalFit:
    """Coordinate ascent from a hard partition. `bound` is the log evidence's lower bound.

    The scalars `flexibility`, `interaction_sd` and `drift_sd` are point estimates, with their
    uncertainty added to `bound` by a one-dimensional integral.
    """

    def __init__(
        self, data: Observations, priors: StrategyPriors, labels: Integers, n_components: int
    ) -> None:
        self.data, self.priors, self.bound, self.n_iterations = data, priors, -np.inf, 0
        self.converged = False
        n_axes, n_people, members = len(data.variances), data.n_people, np.eye(n_components + 1)
        self._prior = CovariancePrior.within(data, priors)
        self._person_prior = (
            CovariancePrior.between(data, priors) if data.has_people else self._prior
        )
        self._outlier = log_outlier(data.scores, data.variances, priors)
        cell = data.person * n_components + labels
        within = data.scores - group_means(data.scores, cell)
        pooled = CovariancePosterior(
            self._prior, (within.T @ within)[None], np.array([len(cell) - len(set(cell))])
        )
        spread, precision, _ = pooled.means()
        share = np.full(n_components, 1 / n_components)
        self.state = State(
            members[labels],
            members[labels, :-1],
            share,
            np.tile(share, (n_people, 1)),
            np.zeros((n_components, n_axes)),
            spread.repeat(n_components),
            precision.repeat(n_components, axis=0),
            np.zeros((n_people, n_axes)),
            np.zeros((n_people, n_components, n_axes)),
            np.zeros((data.cosines.shape[1], n_people, n_axes)),
            np.diag(1 / (data.variances + priors.spread**2)),
            priors.spread,
            priors.flexibility,
            priors.interaction,
            priors.drift,
        )

    @property
    def log_evidence(self) -> float:
        """The bound covers one numbering of the components, and every numbering is as good."""
        return self.bound + float(gammaln(len(self.state.share) + 1))

    @property
    def log_posterior(self) -> float:
        """Of this number of components, up to a constant."""
        log_odds = -self.priors.parsimony * math.log(len(self.data.scores))
        return self.log_evidence + len(self.state.share) * log_odds

    def run(self, max_iterations: int, tolerance: float = _TOLERANCE) -> "VariationalFit":
        """Iterate until the bound changes by less than `tolerance` nats."""
        for _ in range(max_iterations):
            stop_if_cancelled()
            previous, self.bound = self.bound, self._iterate()
            self.n_iterations += 1
            self.converged = abs(self.bound - previous) < tolerance
            if self.converged:
                break
        return self

    def _iterate(self) -> float:
        data, state, n_axes = self.data, self.state, len(self.data.variances)
        scores = without_drift(data, state.drift)
        sums = cell_sums(data, state.weights, scores)
        bound, cell_covariance = self._update_means(sums)
        scatter = np.einsum("pk,pkab->kab", sums[0], cell_covariance)
        if len(state.drift):
            drift_bound, drift_covariance = self._update_drift()
            exposure = data.by_person(data.cosines[:, :, None] ** 2 * state.weights[:, None])
            scatter += np.einsum("pqk,qpab->kab", exposure, drift_covariance)
            bound += drift_bound

        residuals = residuals_of(data, state.cells, state.drift)
        scatter += (residuals * state.weights.T[:, :, None]).mT @ residuals
        counts = state.memberships[:, :-1].sum(axis=0)
        posterior = CovariancePosterior(self._prior, scatter, counts)
        state.spread, state.precision, log_det = posterior.means()
        # The evidence less the expected log likelihood is minus the divergence from the prior.
        expected = (
            counts @ (log_det - n_axes * np.log(2 * np.pi)) - (scatter * state.precision).sum()
        )
        bound += posterior.log_evidence() - expected / 2

        squares = squared_distances(residuals, state.precision)
        squares += np.einsum("pkab,kab->pk", cell_covariance, state.precision)[data.person]
        if len(state.drift):
            traces = np.einsum("qpab,kab->pqk", drift_covariance, state.precision)
            squares += np.einsum("nq,nqk->nk", data.cosines**2, traces[data.person])
        share_bound, log_shares = self._update_shares()
        joint = log_joint(squares, log_det, log_shares, self._outlier, self.priors, n_axes)
        state.memberships, log_sums = data.memberships(joint)
        freedom = self.priors.tail_freedom
        state.weights = state.memberships[:, :-1] * (freedom + n_axes) / (freedom + squares)
        return float(bound + share_bound + log_sums.sum())

    def _update_means(self, sums: tuple[Floats, Floats]) -> tuple[float, Floats]:
        """Returns minus their divergence from the prior, and the covariances of the cells."""
        data, state = self.data, self.state
        means = MeansPosterior(
            data, sums, state.precision, state.person_precision, state.interaction_sd, None
        )
        state.location, state.person = means.location, means.person
        state.interaction, covariances = means.interaction, means.covariances()
        squares = state.location**2 + np.einsum("kaa->ka", covariances.location)
        bound = covariances.log_det + (1 - np.log(data.variances) - squares / data.variances).sum()
        bound /= 2
        if data.has_people:
            scatter = state.person.T @ state.person + covariances.person
            people = CovariancePosterior(
                self._person_prior, scatter[None], np.array([data.n_people])
            )
            state.person_spread, state.person_precision, _ = (mean[0] for mean in people.means())
            bound += people.log_evidence() + state.person.size * (1 + np.log(2 * np.pi)) / 2
            own, state.interaction_sd = _update_sd(
                state.interaction,
                covariances.interaction,
                state.interaction_sd,
                self.priors.interaction,
            )
            bound += own
        return float(bound), covariances.cell

    def _update_drift(self) -> tuple[float, Floats]:
        """Returns minus its divergence from the prior, and its `(Q, P, d, d)` covariances."""
        data, state, sds = self.data, self.state, np.sqrt(self.data.variances)
        covariances = update_drift(
            data, state.drift, state.cells, state.weights, state.precision, state.drift_sd, None
        )
        relative = covariances / np.outer(sds, sds)
        bound, state.drift_sd = _update_sd(
            state.drift / sds, np.einsum("qpaa->", relative), state.drift_sd, self.priors.drift
        )
        return bound + log_det_sum(relative) / 2, covariances

    def _update_shares(self) -> tuple[float, Floats]:
        """Returns minus their divergence from the prior, and `(n, K)` expected log shares."""
        data, state, bound = self.data, self.state, 0.0
        counts = data.by_person(state.memberships[:, :-1])
        prior = np.full(len(state.share), self.priors.concentration)
        if data.has_people:
            weight = state.flexibility * state.share
            tables = (weight * (digamma(weight + counts) - digamma(weight))).sum(axis=0)
            state.share = (prior + tables) / (prior + tables).sum()
            state.flexibility, bound = flexibility_given(
                tables.sum(), counts.sum(axis=1), self.priors, None
            )
            bound += _log_beta(prior + tables) - _log_beta(prior) - tables @ np.log(state.share)
            prior = state.flexibility * state.share
        posterior = prior + counts
        totals = posterior.sum(axis=1, keepdims=True)
        state.preference, log_shares = posterior / totals, digamma(posterior) - digamma(totals)
        if not data.has_people:
            state.share = state.preference[0]
        bound += (_log_beta(posterior) - _log_beta(prior)).sum() - (counts * log_shares).sum()
        return bound, log_shares[data.person]


def _log_beta(values: Floats) -> Floats:
    return gammaln(values).sum(axis=-1) - gammaln(values.sum(axis=-1))


def _update_sd(means: Floats, variance: float, sd: float, median: float) -> tuple[float, float]:
    """Normal effects' term in the bound, less their entropy's determinant, and their next SD.

    MacKay's update counts only the effects that the data determine. It has the fixed point of EM,
    which is slow where the SD is near 0.
    """
    squares = float((means**2).sum())
    next_sd, integral = effect_sd(squares, max(means.size - variance / sd**2, 0), median, None)
    return integral + means.size * (0.5 - np.log(sd)) - (squares + variance) / (2 * sd**2), next_sd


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
            starts = [*self._clusterings(n_components, 1), *self._splits(fits[-1].state)]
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
        fits = [
            VariationalFit(self.data, self.priors, labels, n_components).run(_SCREENING, _ROUGH)
            for labels in distinct.values()
        ]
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

    def _splits(self, state: State) -> Iterator[Integers]:
        """The widest component cut across its main axis, and into its core and the rest."""
        labels, n_components = state.labels, len(state.share)
        deviations = self.data.scores - state.person[self.data.person] - state.location[labels]
        widest = labels == np.bincount(labels, (deviations**2).sum(axis=1)).argmax()
        axis = np.linalg.eigh(deviations[widest].T @ deviations[widest])[1][:, -1]
        yield np.where(widest & (deviations @ axis > 0), n_components, labels)
        weights = state.weights.sum(axis=1)
        yield np.where(widest & (weights < np.median(weights[widest])), n_components, labels)


def _nearest(points: Floats, centres: Floats) -> Integers:
    return ((centres**2).sum(axis=1) - 2 * points @ centres.T).argmin(axis=1)


def _k_means(points: Floats, n_centres: int, rng: np.random.Generator) -> Integers:
    """Eight of Lloyd's steps from greedy k-means++. Importing scikit-learn's takes longer."""
    centres = points[rng.integers(len(points), size=1)]
    squares = ((points - centres) ** 2).sum(axis=1) + 1e-12
    for _ in range(n_centres - 1):
        tried = points[rng.choice(len(points), 4, p=squares / squares.sum())]
        after = np.minimum(squares, ((points - tried[:, None]) ** 2).sum(axis=2) + 1e-12)
        best = after.sum(axis=1).argmin()
        centres, squares = np.vstack([centres, tried[best]]), after[best]
    for _ in range(8):
        members = np.eye(n_centres)[labels := _nearest(points, centres)]
        centres = members.T @ points / np.maximum(members.sum(axis=0), 1)[:, None]
    return labels
