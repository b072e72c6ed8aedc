"""The strategy model on one set of trials: their description, the count, and the memberships.

This is the fit at the root of the motion tree, and again within each strategy.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import linear_sum_assignment

from bayesmotion.arrays import Floats, Integers
from bayesmotion.curves.resampling import central_first
from bayesmotion.strategies.description import Curves, Describer
from bayesmotion.strategies.kernels.gibbs import gibbs
from bayesmotion.strategies.kernels.modes import Partitions
from bayesmotion.strategies.kernels.search import ComponentSearch
from bayesmotion.strategies.kernels.state import Observations, State
from bayesmotion.strategies.kernels.variational import VariationalFit
from bayesmotion.strategies.preparation import Study, indivisible
from bayesmotion.strategies.priors import StrategyPriors

_MOST_AXES, _TRIALS_PER_AXIS = 12, 3
_ROOT_DRAWS, _INNER_DRAWS = 150, 30  # of the partitions, over all numbers of components
_DRAWS_PER_WARMUP = 6
MAX_ITERATIONS = 200


@dataclass(frozen=True)
class MixtureSettings:
    """What the fits in all nodes of a motion tree share."""

    study: Study
    order: Floats | None
    priors: StrategyPriors
    n_latent: int | None
    n_states: int | None = None
    max_iterations: int = MAX_ITERATIONS


class Node:
    """Some of the study's trials, with a description and a latent space of their own.

    Duplicates are left out. The other trials are the `rows`, in an order that does not depend on
    the one in which they were given.
    """

    def __init__(self, settings: MixtureSettings, members: Integers) -> None:
        study, subjects = settings.study, settings.study.subjects
        distinct, row = np.unique(study.first[members], return_inverse=True)
        order = central_first(study.curves[distinct])
        self.settings, self.members = settings, members
        self.rows, self.row_of = distinct[order], np.argsort(order)[row]
        self.subjects = None if subjects is None else subjects[self.rows]
        self.describer, self.described, self.gpdm = Describer.fit(
            Curves(study.curves, study.sampled).at(self.rows),
            int(np.clip(len(self.rows) // _TRIALS_PER_AXIS, 1, _MOST_AXES)),
            settings.n_latent,
            settings.n_states,
            self.subjects,
        )

    @property
    def varies(self) -> bool:
        """Whether its trials differ at all."""
        return bool(self.described.scores.any())


class Mixture:
    """The posterior over the number of components in a node, and over its strategies."""

    def __init__(self, node: Node, labels: Integers | None = None) -> None:
        """With the `labels` of the study's trials, the model observes those too."""
        order = None if node.settings.order is None else node.settings.order[node.rows]
        known = None if labels is None else labels[node.rows]
        self.node, self.priors = node, node.settings.priors
        self.data = Observations.of(node.described.scores, self.priors, node.subjects, order, known)
        self._search = ComponentSearch(self.data, self.priors, node.settings.max_iterations)

    @property
    def fits(self) -> list[VariationalFit]:
        """With one component, two and so on."""
        return self._search.fits

    @cached_property
    def partitions(self) -> Partitions:
        """Draws of how the trials divide into strategies, over all those fits."""
        is_root = len(self.node.members) == len(self.node.settings.study.first)
        n_draws = _ROOT_DRAWS if is_root else _INNER_DRAWS
        return Partitions.sample(self.data, self.priors, self.fits, n_draws)

    def division(self, n_strategies: int | None) -> "StrategyDivision":
        """The most probable strategies, or that many with one component each."""
        if n_strategies is None:
            fit, joined = self.partitions.most_probable()
            return StrategyDivision.by_size(self.node, self.fits[fit], joined)
        if n_strategies > (len(self.node.rows) if self.node.varies else 1):
            raise indivisible(n_strategies)
        given = self._search.fit(n_strategies)
        return StrategyDivision.by_size(self.node, given, np.arange(n_strategies))

    def labelled(self) -> "StrategyDivision":
        """One component for each observed label."""
        assert self.data.labels is not None
        joined = np.arange(self.data.labels.max() + 1)
        fit = VariationalFit(self.data, self.priors, self.data.labels, len(joined))
        return StrategyDivision(self.node, fit.run(self.node.settings.max_iterations), joined)


@dataclass(frozen=True)
class StrategyDivision:
    """A number of components, and the strategy that each belongs to."""

    node: Node
    fit: VariationalFit
    joined: Integers  # (K,)

    @classmethod
    def by_size(cls, node: Node, fit: VariationalFit, joined: Integers) -> "StrategyDivision":
        """With the strategies numbered by size, and then by their first trial."""
        division = cls(node, fit, joined)
        labels = division.labels(division.probability(fit.state.at(None)))[node.row_of]
        first, sizes = np.unique(labels, return_index=True, return_counts=True)[1:]
        return replace(division, joined=np.argsort(np.lexsort((first, -sizes)))[joined])

    @property
    def n_strategies(self) -> int:
        """How many strategies the components form."""
        return int(self.joined.max()) + 1

    @property
    def grouping(self) -> Floats:
        """`(K, strategy)` with a 1 for each component's strategy."""
        return np.eye(self.n_strategies)[self.joined]

    def sample(self, n_draws: int, rngs: list[np.random.Generator], thinning: int = 1) -> State:
        """The draws of a Gibbs chain for each of `rngs`, one chain after another."""
        fit = self.fit
        draws = gibbs(fit.data, fit.state, n_draws, n_draws // _DRAWS_PER_WARMUP, rngs, thinning)[0]
        return self.aligned(draws)

    def aligned(self, draws: State) -> State:
        """The draws, changed so that their components are numbered as the variational fit's."""
        shared = self.fit.state.memberships[:, :-1].T @ draws.memberships[..., :-1]
        for i in np.flatnonzero((shared.argmax(axis=2) != np.arange(len(self.joined))).any(axis=1)):
            draws.at(i).reorder(linear_sum_assignment(shared[i], maximize=True)[1])
        return draws

    def probability(self, draws: State) -> Floats:
        """`(row, strategy)` over the draws, given that a trial is no outlier."""
        total = draws.memberships.sum(axis=0)[:, :-1] @ self.grouping + 1e-300
        return np.asarray(total / total.sum(axis=1, keepdims=True))

    def labels(self, probability: Floats) -> Integers:
        """Each row's most probable strategy, such that every strategy has trials.

        A strategy that was asked for can be empty in most draws. The labels are then those of the
        variational fit, which is the best cut that was found into that many parts.
        """
        if np.bincount(probability.argmax(axis=1), minlength=self.n_strategies).min() < 2:
            probability = self.probability(self.fit.state.at(None))
        labels, loss = probability.argmax(axis=1), probability.max(axis=1)[:, None] - probability
        trials, strategies = linear_sum_assignment(loss)
        labels[trials] = strategies
        return labels
