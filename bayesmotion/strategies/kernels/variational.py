"""Variational Bayes for the strategy model at a given number of components."""

import math

import numpy as np

from bayesmotion.arrays import Integers
from bayesmotion.inference.threads import stop_if_cancelled
from bayesmotion.strategies.kernels.conditionals import expect_precision
from bayesmotion.strategies.kernels.people import expect_people
from bayesmotion.strategies.kernels.state import Assignment, Observations, State
from bayesmotion.strategies.kernels.sweep import BATCH, Sweeper
from bayesmotion.strategies.priors import StrategyPriors

_TOLERANCE = 0.02  # nats


class VariationalFit:
    """Coordinate ascent from a hard partition. `bound` is the log evidence's lower bound.

    The scalars `flexibility`, `interaction_sd` and `drift_sd` are point estimates, with their
    uncertainty added to `bound` by a one-dimensional integral.
    """

    def __init__(
        self, data: Observations, priors: StrategyPriors, labels: Integers, n_components: int
    ) -> None:
        self.data, self.priors, self.bound, self.n_iterations = data, priors, -np.inf, 0
        n_axes, n_people = len(data.variances), data.n_people
        self.state = State(
            np.eye(n_components + 1)[labels],
            np.zeros(len(labels)),
            np.full(n_components, 1 / n_components),
            np.zeros((n_people, n_components)),
            np.zeros((n_components, n_axes)),
            np.zeros(n_components),
            np.zeros((n_components, n_axes, n_axes)),
            np.zeros((n_people, n_axes)),
            np.zeros((n_people, n_components, n_axes)),
            np.zeros((data.cosines.shape[1], n_people, n_axes)),
            np.diag(1 / (data.variances + priors.spread**2)),
            np.array(float(priors.spread)),
            *map(np.array, (data.flexibility, data.interaction, data.drift)),
        )
        self.assignment = Assignment.of(data, labels, n_components)
        self._sweeper = Sweeper(data, self.state, self.assignment, None)
        # Every component starts with the pooled covariance of the cells.
        counts, n_terms = self.assignment.counts, 1 + data.cosines.shape[1]
        sums = self.assignment.moments[data.person, labels, n_terms : n_terms + n_axes]
        within = data.scores - sums / counts[data.person, labels, None]
        count, precision = float(len(labels) - np.count_nonzero(counts)), self.state.precision
        expect_precision(data.covariance, within.T @ within, count, precision[0])
        precision[1:] = precision[0]

    @property
    def log_evidence(self) -> float:
        """The bound covers one numbering of the components, and every numbering is as good."""
        return self.bound + math.lgamma(len(self.state.share) + 1)

    @property
    def log_posterior(self) -> float:
        """Of this number of components, up to a constant."""
        log_odds = -self.priors.parsimony * math.log(len(self.data.scores))
        return self.log_evidence + len(self.state.share) * log_odds

    def run(self, max_iterations: int, tolerance: float = _TOLERANCE) -> "VariationalFit":
        """Iterate until the bound changes by less than `tolerance` nats."""
        end, converged = self.n_iterations + max_iterations, False
        while self.n_iterations < end and not converged:
            stop_if_cancelled()
            most, of_people = min(BATCH, end - self.n_iterations), 0.0
            if self.data.has_people:
                most, of_people = 1, expect_people(self._sweeper)
            bound, n_iterations, converged = self._sweeper.run(
                most, self.bound - of_people, tolerance
            )
            self.bound, self.n_iterations = bound + of_people, self.n_iterations + n_iterations
        return self
