"""The posterior mode of the cyclic HMM by EM, and the model's evidence."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.inference.threads import stop_if_cancelled
from bayesmotion.segmentation.cycles import kernels
from bayesmotion.segmentation.cycles.chain import (
    ADVANCES,
    RingChain,
    RingParameters,
    fourier_basis,
    make_tables,
)
from bayesmotion.segmentation.cycles.conditionals import (
    PathSums,
    hyperparameters,
    squared_innovations,
    update,
)
from bayesmotion.segmentation.cycles.features import UnbrokenStretch

# EM starts with the variances of the ring and of free movement this much above their priors'. The
# ring then first takes in all that is roughly like its cycle, and not just its close twins.
_FIRST_VARIANCE = np.array([[4.0], [1.0], [9.0]])


class RingExpectations(NamedTuple):
    """The E step."""

    log_likelihood: float
    sums: PathSums
    states: list[Floats]  # each stretch's (step, state) posterior


def expectations(tables: kernels.Tables, stretches: list[UnbrokenStretch]) -> RingExpectations:
    """Run the forward-backward algorithm over every stretch."""
    n_axes, n_emissions = tables.precision.shape
    transitions, counts = np.zeros(len(tables.source)), np.zeros(n_emissions)
    moments, log_likelihood, states = np.zeros((n_emissions, n_axes * 16)), 0.0, []
    for _, _, lagged, seen in stretches:
        filtered, factors = kernels.filter_states(tables, lagged, seen)
        kernels.add_expectations(
            tables, lagged, seen, filtered, factors, transitions, counts, moments
        )
        log_likelihood += float(np.log(factors).sum())
        states.append(filtered)
    sums = PathSums(transitions, counts, moments.reshape(-1, n_axes, 4, 4))
    return RingExpectations(log_likelihood, sums, states)


def likelihood_with_gradients(*arrays: Any) -> tuple[Floats, ...]:
    """The log-likelihood and its gradients in a chain's `terms`, which the E step gives.

    `arrays` are the five terms, the stretches' `lagged`, `seen` and bounds, and the `structure`.
    """
    tables, (lagged, seen, bounds) = make_tables(arrays[:5], arrays[8:]), arrays[5:8]
    stretches = [UnbrokenStretch(0, 0, lagged, seen).part(*ends) for ends in pairwise(bounds)]
    log_likelihood, (transitions, counts, moments), _ = expectations(tables, stretches)
    precision, filters = tables.precision.T, tables.filters.transpose(2, 0, 1)
    slopes = precision[..., None] * (moments @ filters[..., None])[..., 0]
    gradients = (
        transitions / tables.probability,
        *(slopes[..., column] for column in (0, 2, 3)),
        (counts[:, None] / precision - squared_innovations(tables, moments)) / 2,
    )
    return np.array([log_likelihood]), *(gradient[None] for gradient in gradients)


@dataclass(frozen=True)
class RingFit:
    """A mode, with the E step there."""

    chain: RingChain
    parameters: RingParameters
    expected: RingExpectations
    log_evidence: float
    converged: bool

    @property
    def tables(self) -> kernels.Tables:
        """For the kernels."""
        return self.chain.tables(self.parameters)

    @property
    def mean_cycle(self) -> Floats:
        """`(phase, axis)`."""
        return self.chain.basis @ self.parameters.harmonics

    @property
    def moves(self) -> bool:
        """Whether the mean cycle is as large as its prior requires."""
        return bool(self.chain.moves(self.parameters.harmonics, self.parameters.precision))

    @property
    def n_turns(self) -> float:
        """The expected number of times round the ring, with parts of a turn added up."""
        advances = self.chain.factor_counts(self.expected.sums.transitions)[0]
        return float(advances @ ADVANCES) / self.chain.n_phases

    @property
    def period(self) -> float:
        """The mean steps to a turn, without holds."""
        return self.chain.n_phases / float(self.parameters.advance @ ADVANCES)


def starting_point(chain: RingChain, spread: Floats, cycle: Floats) -> RingParameters:
    """Parameters whose mean cycle follows `cycle` `(step, axis)`, with the rest from the priors."""
    hyper, n_axes = hyperparameters(chain, spread), len(spread)
    basis = fourier_basis((np.arange(len(cycle)) + 0.5) / len(cycle), chain.basis.shape[1] // 2)
    ridge = np.diag((chain.priors.cycle_noise / hyper.harmonic_sd[:, 0]) ** 2)
    return RingParameters(
        np.linalg.solve(basis.T @ basis + ridge, basis.T @ cycle),
        np.zeros((2, n_axes)),
        np.array([[0.5, 0.99, 0.7], [-0.01, -0.01, 0.2]])[:, :, None] * np.ones(n_axes),
        hyper.shape / hyper.rate / _FIRST_VARIANCE,
        np.ones(chain.n_sectors),
        hyper.advance / hyper.advance.sum(),
        np.mean(hyper.onset),
        np.mean(hyper.stop),
        hyper.switch / hyper.switch.sum(),
    )


def maximise(
    chain: RingChain,
    stretches: list[UnbrokenStretch],
    spread: Floats,
    start: RingParameters,
    max_iterations: int,
    tolerance: float,
) -> RingFit:
    """Iterate until the log-likelihood changes by less than `tolerance` nats a step."""
    hyper, parameters, previous = hyperparameters(chain, spread), start, -np.inf
    n_steps = sum(len(stretch.seen) for stretch in stretches)
    for iteration in range(max_iterations + 1):
        stop_if_cancelled()
        expected = expectations(chain.tables(parameters), stretches)
        converged = abs(expected.log_likelihood - previous) < tolerance * n_steps
        updated, log_occam = update(chain, hyper, parameters, expected.sums)
        if converged or iteration == max_iterations:
            break
        parameters, previous = updated, expected.log_likelihood
    return RingFit(chain, parameters, expected, expected.log_likelihood + log_occam, converged)
