"""From components to strategies, in each draw, and the posterior of the strategies' number.

One strategy can take several components, as a bent continuum does. Components with no gap between
them are one strategy, so that a strategy is a mode of the distribution of trials.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from bayesmotion.arrays import Flags, Floats, Integers
from bayesmotion.strategies.kernels.algebra import covariance_roots
from bayesmotion.strategies.kernels.gibbs import gibbs
from bayesmotion.strategies.kernels.state import Observations, State
from bayesmotion.strategies.kernels.variational import VariationalFit
from bayesmotion.strategies.priors import StrategyPriors

_LEAST_DRAWS, _WARMUP = 4, 4  # for each number of components, whose chain starts at its mode
# The discriminant's covariance is three parts sphere to one part estimate. Otherwise the bend of a
# thin continuum would separate its parts.
_SHRINKAGE = 3
_NEGLIGIBLE = 0.01  # a number of components that is less probable than this is not sampled


def gaps(
    data: Observations, priors: StrategyPriors, draws: State, labels: Integers
) -> tuple[Floats, Floats]:
    """`(draw, K, K)` distances between the components in SDs, and each component's total SD.

    A distance is measured along Fisher's discriminant, and is the mean of those in the SDs of
    either component's own trials. These SDs include the interactions, and the spread between
    people as far as different people use the two components.
    """
    n_draws, n_components, n_axes = draws.location.shape
    each, pairs = np.arange(n_draws)[:, None], np.triu_indices(n_components, 1)
    caution, identity = priors.gap_caution * np.diag(data.variances), np.eye(n_axes)

    def covariance(deviations: Floats, weights: Floats) -> Floats:
        rows = weights.any(axis=0)
        deviations, weights = deviations[:, rows], weights[:, rows]
        scatter = (deviations * weights[..., None]).mT @ deviations + caution
        return scatter / np.maximum(weights.sum(axis=1) - 1, 1)[:, None, None]

    residuals = data.scores - draws.location[each, labels % n_components]
    if data.has_people:
        residuals -= draws.person[:, data.person]
    for q, cosine in enumerate(data.cosines.T):
        residuals -= cosine[:, None] * draws.drift[:, q, data.person]
    within = np.stack([covariance(residuals, labels == k) for k in range(n_components)], axis=1)
    own = np.linalg.inv(draws.precision) / 2
    pooled = own.take(pairs[0], axis=1)
    pooled += own.take(pairs[1], axis=1)
    if data.has_people:
        usage = np.zeros((n_draws, data.n_people, n_components + 1))
        np.add.at(usage, (each, data.person, labels), 1)
        usage = usage[..., :-1] / np.maximum(usage[..., :-1].sum(axis=1, keepdims=True), 1)
        users = usage / np.maximum((usage**2).sum(axis=1, keepdims=True), 1e-9)
        centres = usage.mT @ draws.person
        people = np.stack(
            [
                covariance(draws.person - centres[:, [k]], users[..., k])
                for k in range(n_components)
            ],
            axis=1,
        )
        different = (1 - np.sqrt(usage.mT) @ np.sqrt(usage)) ** 2
        pooled += different[:, *pairs, None, None] * np.linalg.inv(draws.person_precision)[:, None]
        pooled += draws.interaction_sd[:, None, None, None] ** 2 * identity
    diagonal = np.einsum("...aa->...a", pooled)
    diagonal += _SHRINKAGE * diagonal.mean(axis=-1, keepdims=True)
    difference = draws.location[:, pairs[0]] - draws.location[:, pairs[1]]
    roots = covariance_roots(pooled.reshape(-1, n_axes, n_axes)).reshape(pooled.shape)
    direction = np.zeros((n_draws, n_components, n_components, n_axes))
    direction[:, *pairs] = np.matvec(roots, np.vecmat(difference, roots))
    direction -= direction.transpose(0, 2, 1, 3)
    # [k, l]: the variance of component k, and its place, along its discriminant against l
    variances = np.vecdot(direction @ within, direction)
    if data.has_people:
        variances += different * np.vecdot(direction @ people, direction)
    places, scales = np.matvec(direction, draws.location), 1 / (np.sqrt(variances) + 1e-300)
    distances = (places + places.mT) * (scales + scales.mT) / 2
    return distances, np.sqrt(np.einsum("...aa->...", within))


def join_components(
    distances: Floats, widths: Floats, used: Flags, least_gap: float, valley: float
) -> Integers:
    """Each component's strategy in one draw, numbered from 0.

    Links are taken from the tightest to the widest, as modes merge when a density's level falls.
    Two groups stay apart if the link between them is `valley` times as wide as the tightest
    component on either side, since the density along it is then far below that of both.
    """
    strategy, tightest = np.arange(len(widths)), widths.copy()
    first, second = np.nonzero(np.triu((distances < least_gap) & used & used[:, None], 1))
    wider = np.maximum(widths[first], widths[second])
    for link in np.lexsort((distances[first, second], wider)).tolist():
        a, b = first[link], second[link]
        kept, joined = sorted((strategy[a], strategy[b]))
        limit = valley * max(tightest[kept], tightest[joined])
        if kept != joined and wider[link] <= limit:
            strategy[strategy == joined] = kept
            tightest[kept] = min(tightest[kept], tightest[joined])
    # A component without trials is no strategy, and goes with its nearest.
    strategy = strategy[np.where(used, distances, np.inf).argmin(axis=1)]
    return (np.bincount(strategy) > 0).cumsum()[strategy] - 1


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
        probabilities = softmax([fit.log_posterior for fit in fits])
        rows = [(probabilities[0], 0, np.zeros(1, int), np.zeros(len(data.scores), int))]
        for number in (1 + np.flatnonzero(probabilities[1:] > _NEGLIGIBLE)).tolist():
            own = max(round(n_draws * probabilities[number]), _LEAST_DRAWS)
            draws, labels = gibbs(data, fits[number].state, own, _WARMUP, [rng])
            least_gaps = priors.gap * rng.lognormal(0, priors.gap_uncertainty, own)
            each = zip(*gaps(data, priors, draws, labels), labels, least_gaps, strict=True)
            for distances, widths, drawn, least_gap in each:
                used = np.bincount(drawn, minlength=len(widths) + 1)[:-1] > 0
                joined = join_components(distances, widths, used, least_gap, priors.valley)
                weight = probabilities[number] / own
                rows.append((weight, number, joined, np.append(joined, -1)[drawn]))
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
        shape = (len(self.labels), groups.max() + 1, int(self.labels.max(initial=0)) + 2)
        counts = np.zeros(shape, dtype=np.int64)  # the outliers come last
        np.add.at(counts, (np.arange(shape[0])[:, None], groups, self.labels), 1)
        return counts[..., :-1].argmax(axis=2)
