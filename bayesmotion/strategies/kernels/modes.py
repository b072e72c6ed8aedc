"""From components to strategies, in each draw, and the posterior of the strategies' number.

One strategy can take several components, as a bent continuum does. Components with no gap between
them are one strategy, so that a strategy is a mode of the distribution of trials.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from bayesmotion.arrays import Floats, Integers
from bayesmotion.strategies.kernels.conditionals import Observations, normalised, residuals_of
from bayesmotion.strategies.kernels.gibbs import gibbs
from bayesmotion.strategies.kernels.variational import State, VariationalFit
from bayesmotion.strategies.priors import StrategyPriors

_LEAST_DRAWS, _WARMUP = 4, 4  # for each number of components, whose chain starts at its mode
# The discriminant's covariance is three parts sphere to one part estimate. Otherwise the bend of a
# thin continuum would separate its parts.
_SHRINKAGE = 3
_NEGLIGIBLE = 0.01  # a number of components that is less probable than this is not sampled


def gaps(
    data: Observations, priors: StrategyPriors, state: State, labels: Integers
) -> tuple[Floats, Floats]:
    """`(K, K)` distances between the components in SDs, and each component's total SD.

    A distance is measured along Fisher's discriminant, and is the mean of those in the SDs of
    either component's own trials. These SDs include the interactions, and the spread between
    people as far as different people use the two components.
    """
    n_components, n_axes = state.location.shape
    members, pairs = np.eye(n_components + 1)[labels, :-1], np.triu_indices(n_components, 1)
    caution = priors.gap_caution * np.diag(data.variances)

    def covariances(deviations: Floats, weights: Floats) -> Floats:
        scatter = (deviations * weights.T[:, :, None]).mT @ deviations + caution
        return scatter / np.maximum(weights.sum(axis=0) - 1, 1)[:, None, None]

    within = covariances(residuals_of(data, state.cells - state.interaction, state.drift), members)
    sides = [within[side] for side in pairs]
    pooled = np.linalg.inv(state.precision)[np.array(pairs)].mean(axis=0)
    if data.has_people:
        usage = data.by_person(members) / np.maximum(members.sum(axis=0), 1)  # columns sum to 1
        n_users = 1 / np.maximum((usage**2).sum(axis=0), 1e-9)
        people = covariances(state.person - (usage.T @ state.person)[:, None], usage * n_users)
        different = (1 - np.sqrt(usage.T) @ np.sqrt(usage))[*pairs, None, None] ** 2
        sides = [within[side] + different * people[side] for side in pairs]
        pooled += different * np.linalg.inv(state.person_precision)
        pooled += state.interaction_sd**2 * np.eye(n_axes)
    pooled += _SHRINKAGE * np.einsum("kaa->k", pooled)[:, None, None] * np.eye(n_axes) / n_axes
    difference = (state.location[pairs[0]] - state.location[pairs[1]])[..., None]
    direction = np.linalg.solve(pooled, difference)
    sds = [np.sqrt(direction.mT @ side @ direction) + 1e-300 for side in sides]
    distances = np.zeros((n_components, n_components))
    distances[pairs] = (direction.mT @ difference * (1 / sds[0] + 1 / sds[1]) / 2)[:, 0, 0]
    return distances + distances.T, np.sqrt(np.einsum("kaa->k", within))


def join_components(
    data: Observations, priors: StrategyPriors, state: State, labels: Integers, least_gap: float
) -> Integers:
    """Each component's strategy, numbered from 0. The nearest components join first.

    Two groups stay apart if the link between them is `valley` times as wide as the tightest
    component on either side, since the density along it is then far below that of both.
    """
    distances, widths = gaps(data, priors, state, labels)
    strategy = np.arange(len(widths))
    empty, tightest = np.bincount(labels, minlength=len(widths) + 1)[:-1] == 0, widths.copy()
    first, second = np.nonzero(np.triu(distances < least_gap, 1) & ~empty & ~empty[:, None])
    for link in np.argsort(distances[first, second]):
        a, b = first[link], second[link]
        kept, joined = sorted((strategy[a], strategy[b]))
        if max(widths[a], widths[b]) <= priors.valley * max(tightest[kept], tightest[joined]):
            strategy[strategy == joined] = kept
            tightest[kept] = min(tightest[kept], tightest[joined])
    if not empty.all():  # a component without trials is no strategy, and goes with its nearest
        strategy[empty] = strategy[~empty][distances[empty][:, ~empty].argmin(axis=1)]
    return np.unique(strategy * (not empty.all()), return_inverse=True)[1]


@dataclass(frozen=True)
class Partitions:
    """Weighted posterior draws of how the trials divide into strategies."""

    weights: Floats  # (draw,) summing to 1
    fit: Integers  # (draw,) which of the variational fits it was sampled from
    joined: tuple[Integers, ...]  # each component's strategy
    labels: Integers  # (draw, n) each trial's strategy, numbered from 0, or -1 for an outlier

    @classmethod
    def sample(
        cls, data: Observations, priors: StrategyPriors, fits: list[VariationalFit], n_draws: int
    ) -> "Partitions":
        """Sample each plausible number of components, in proportion to its probability."""
        rng = np.random.default_rng(0)  # so that the number of strategies needs no seed
        probabilities = normalised(np.array([fit.log_posterior for fit in fits]))[0]
        rows = [(probabilities[0], 0, np.zeros(1, int), np.zeros(len(data.scores), int))]
        for number in (1 + np.flatnonzero(probabilities[1:] > _NEGLIGIBLE)).tolist():
            own = max(round(n_draws * probabilities[number]), _LEAST_DRAWS)
            for state, labels in gibbs(data, priors, fits[number].state, own, _WARMUP, rng):
                least_gap = priors.gap * rng.lognormal(0, priors.gap_uncertainty)
                joined = join_components(data, priors, state, labels, least_gap)
                weight = probabilities[number] / own
                rows.append((weight, number, joined, np.append(joined, -1)[labels]))
        weights, fit, joins, strategies = zip(*rows, strict=True)
        return cls(np.divide(weights, sum(weights)), np.array(fit), joins, np.array(strategies))

    @property
    def counts(self) -> Integers:
        """Each draw's number of strategies."""
        return np.array([joined.max() + 1 for joined in self.joined])

    def count_probabilities(self) -> Floats:
        """Of one strategy, two and so on."""
        return np.bincount(self.counts, self.weights)[1:]

    def most_probable(self) -> tuple[int, Integers]:
        """The most probable fit and strategies of its components, at the most probable count.

        The count is 1 only if that is more probable than all other counts together.
        """
        probabilities, tally = self.count_probabilities(), defaultdict[tuple, float](float)
        count = 1 if probabilities[0] >= 0.5 else 2 + probabilities[1:].argmax()
        for i in np.flatnonzero(self.counts == count):
            tally[self.fit[i], *self.joined[i]] += self.weights[i]
        fit, *joined = max(tally, key=tally.__getitem__)
        return int(fit), np.array(joined)

    def dominant(self, groups: Integers) -> Integers:
        """`(draw, group)`: the strategy that holds most of each group's trials."""
        members, strategies = np.eye(groups.max() + 1)[groups], np.arange(self.labels.max() + 1)
        return np.array([((row == strategies[:, None]) @ members).argmax(0) for row in self.labels])
