"""One pass over the strategy model's blocks, which variational Bayes and Gibbs sampling repeat.

The whole loop is compiled, since most nodes of a tree are so small that calls would take longer
than the arithmetic. Where there are people, `people.py` updates their blocks before each pass.
"""

import math

import numpy as np
from numpy.random import Generator

from bayesmotion.arrays import Floats, Integers, kernel
from bayesmotion.strategies.kernels.algebra import inner, normalise, pick
from bayesmotion.strategies.kernels.conditionals import (
    RATIOS,
    draw_precision,
    effect_sd,
    expect_precision,
    normal_terms,
    on_grid,
    spread_again,
    update_normals,
    update_shares,
    without_drift,
)
from bayesmotion.strategies.kernels.state import Assignment, Observations, State

BATCH = 40  # passes between looks for Ctrl-C
_UNUSED = np.random.default_rng(0)  # the kernels take a generator also when they draw nothing
_NO_RECORD = (np.empty(0), np.empty((0, 0)), np.empty((0, 0), dtype=np.int64))


def threads_pay(n_trials: int, has_people: bool) -> bool:
    """Whether fits of this size gain from threads. Smaller ones mostly wait for Python's lock."""
    return n_trials >= (400 if has_people else 60)


class Sweeper:
    """Updates `state` and `assignment` in place: to draws with `rng`, and else to means."""

    def __init__(
        self, data: Observations, state: State, assignment: Assignment, rng: Generator | None
    ) -> None:
        self.data, self.state, self.assignment = data, state, assignment
        self.random = (rng or _UNUSED, rng is not None)  # the conditionals' last arguments
        self.log_shares, self.log_dets = (
            np.zeros(state.preference.shape),
            np.zeros(len(state.share)),
        )
        self.of_cells = np.zeros(state.interaction.shape + state.location.shape[1:])  # covariances
        self._arrays = (data, state, assignment, self.log_shares, self.log_dets, self.of_cells)

    def record(self, packed: Floats, draws: Floats, labels: Integers) -> None:
        """Make a pass for each row of `draws` and `labels`. The state's fields view `packed`."""
        _passes(*self._arrays, packed, draws, labels, len(draws), 0.0, 0.0, True, *self.random)

    def run(self, n_passes: int, bound: float, tolerance: float) -> tuple[float, int, bool]:
        """Stop early if the bound changes by under `tolerance`. The people's terms are not in it.

        Returns the bound, the number of passes, and whether they stopped early.
        """
        return _passes(*self._arrays, *_NO_RECORD, n_passes, bound, tolerance, True, *self.random)

    def assign(self) -> None:
        """Update only the trials' memberships, log likelihoods and assignment."""
        self.log_shares[:] = np.log(self.state.preference)
        self.log_dets[:] = np.linalg.slogdet(self.state.precision)[1]
        _passes(*self._arrays, *_NO_RECORD, 1, 0.0, 0.0, False, *self.random)


@kernel
def _passes(
    data: Observations,
    state: State,
    assignment: Assignment,
    log_shares: Floats,
    log_dets: Floats,
    of_cells: Floats,
    packed: Floats,
    draws: Floats,
    drawn_labels: Integers,
    n_passes: int,
    bound: float,
    tolerance: float,
    update: bool,
    rng: Generator,
    sample: bool,
) -> tuple[float, int, bool]:
    """Each update adds minus its block's divergence from the prior to the bound."""
    (n_people, n_components, n_axes), n_trials = state.interaction.shape, len(data.person)
    location, precision, drift, person = state.location, state.precision, state.drift, data.person
    labels, weights, counts, moments = assignment
    freedom, n_cosines, stride = data.tail_freedom, len(drift), 2 + len(drift) + n_axes
    cells, squares = np.empty(state.interaction.shape), np.empty(weights.shape)
    of_drift, ones = np.zeros((n_cosines, n_people, n_axes, n_axes)), np.ones(n_components)
    residuals, pulled = np.empty((n_axes, n_trials)), np.empty((n_axes, n_trials))
    scatter, traces = np.empty((n_axes, n_axes)), np.zeros((n_people, 1 + n_cosines))

    for done in range(n_passes):
        previous, bound, drift_squares, drift_variance = bound, 0.0, 0.0, 0.0
        drift_sd = state.drift_sd.item()
        # The locations, and then the drift a cosine at a time
        _fill_cells(cells, location, state.person, state.interaction)
        for term in range(n_people > 1, 1 + n_cosines if update else 0):
            slopes, curvatures = normal_terms(moments, precision, cells, drift, term)
            values = drift[term - 1] if term else location
            covariances = of_drift[term - 1] if term else of_cells[0]
            sd = drift_sd if term else 1.0
            total, variance, log_det = update_normals(
                values, covariances, slopes, curvatures, data.variances, sd, rng, sample
            )
            if term:
                drift_squares, drift_variance = drift_squares + total, drift_variance + variance
            else:
                bound += (location.size - total - variance) / 2
                _fill_cells(cells, location, state.person, state.interaction)
            bound += log_det
        if update and n_cosines:
            sd, own = effect_sd(
                drift_squares,
                drift_variance,
                drift.size,
                drift_sd,
                data.drift,
                rng,
                sample,
            )
            if sample:
                sd = _rescale_drift(moments, precision, cells, drift, sd, data.drift, rng, sample)
            state.drift_sd[()], bound = sd, bound + own

        # Each component's precision, and the trials' squared distances from it
        level = without_drift(data.scores, person, data.cosines, drift)
        for k in range(n_components):
            for a in range(n_axes):
                mean = cells[0, k, a]
                for i in range(n_trials):
                    residual = level[a, i] - (cells[person[i], k, a] if n_people > 1 else mean)
                    residuals[a, i], pulled[a, i] = residual, weights[k, i] * residual
            if update:
                np.dot(pulled, residuals.T, scatter)
                count, total = 0.0, 0.0
                for p in range(n_people):
                    count, total = count + counts[p, k], total + moments[p, k, 0]
                    for term in range(0 if sample else 1 + n_cosines):
                        uncertainty = of_drift[term - 1, p] if term else of_cells[p, k]
                        for j in range(scatter.size):
                            scatter.flat[j] += moments[p, k, term * stride] * uncertainty.flat[j]
                if sample:
                    spread, log_det = draw_precision(
                        data.covariance, scatter, count, state.spread[k], precision[k], rng
                    )
                    spread, ratio = spread_again(
                        data.covariance, spread, count, total, freedom, rng
                    )
                    log_det -= n_axes * math.log(ratio)
                    for j in range(scatter.size):
                        precision.flat[k * scatter.size + j] /= ratio
                else:
                    spread, log_det, log_evidence = expect_precision(
                        data.covariance, scatter, count, precision[k]
                    )
                    # The evidence less the expected log likelihood is minus the divergence.
                    expected = count * (log_det - n_axes * math.log(2 * math.pi))
                    bound += log_evidence - (expected - inner(scatter, precision[k])) / 2
                state.spread[k], log_dets[k] = spread, log_det
            np.dot(precision[k], residuals, pulled)
            for p in range(0 if sample else n_people):
                for term in range(1 + n_cosines):
                    uncertainty = of_drift[term - 1, p] if term else of_cells[p, k]
                    traces[p, term] = inner(uncertainty, precision[k])
            for i in range(n_trials):
                squares[k, i] = traces[person[i], 0]
            for q in range(0 if sample else n_cosines):
                for i in range(n_trials):
                    squares[k, i] += data.cosines[i, q] ** 2 * traces[person[i], 1 + q]
            for a in range(n_axes):
                for i in range(n_trials):
                    squares[k, i] += pulled[a, i] * residuals[a, i]

        if update and n_people == 1:
            bound += update_shares(
                data.concentration, counts, state.preference, log_shares, ones, rng, sample
            )
            for k in range(n_components):
                state.share[k] = state.preference[0, k]

        # Each trial's memberships, and its label and weight
        half = (freedom + n_axes) / 2
        constant = math.lgamma(half) - math.lgamma(freedom / 2) + math.log(1 - data.outlier_share)
        constant -= n_axes / 2 * math.log(freedom * math.pi)
        counts.fill(0.0)
        moments.fill(0.0)
        for i in range(n_trials):
            joint, p = state.memberships[i], person[i]
            for k in range(n_components):
                density = constant + log_dets[k] / 2 - half * math.log(1 + squares[k, i] / freedom)
                joint[k] = density + log_shares[p, k]
            joint[n_components] = data.log_outlier[i]
            for k in range(len(joint) if len(data.labels) else 0):
                joint[k] = joint[k] if k == data.labels[i] else -np.inf
            state.log_likelihoods[i] = normalise(joint)
            bound += state.log_likelihoods[i]
            if sample:
                labels[i] = pick(joint, rng)
            for k in range(n_components):
                member, weights[k, i] = 1.0 * (k == labels[i]) if sample else joint[k], 0.0
                if member:
                    tail = rng.standard_gamma(half) if sample else half
                    weights[k, i] = weight = member * 2 * tail / (freedom + squares[k, i])
                    counts[p, k] += member
                    for j in range(moments.shape[2]):
                        moments[p, k, j] += weight * data.products[i, j]
        if len(draws):
            for j in range(len(packed)):
                draws[done, j] = packed[j]
            for i in range(n_trials):
                drawn_labels[done, i] = labels[i]
        if abs(bound - previous) < tolerance:
            return bound, done + 1, True
    return bound, n_passes, False


@kernel
def _fill_cells(cells: Floats, location: Floats, person: Floats, interaction: Floats) -> None:
    """`(P, K, d)` each person's mean in each component."""
    for p in range(len(person)):
        for k in range(len(location)):
            for a in range(location.shape[1]):
                cells[p, k, a] = location[k, a] + person[p, a] + interaction[p, k, a]


@kernel
def _rescale_drift(
    moments: Floats,
    precision: Floats,
    cells: Floats,
    drift: Floats,
    sd: float,
    median: float,
    rng: Generator,
    sample: bool,
) -> float:
    """Draw the drift's SD again, given the standardised drift (Yu and Meng 2011).

    The log likelihood is quadratic in a factor on the drift, so its slopes at 0 and 1 give it.
    """
    none, at_zero, at_one = np.zeros(drift.shape), 0.0, 0.0
    for q in range(len(drift)):
        at_zero += inner(drift[q], normal_terms(moments, precision, cells, none, 1 + q)[0])
        at_one += inner(drift[q], normal_terms(moments, precision, cells, drift, 1 + q)[0])
    log_likelihoods = np.empty(len(RATIOS))
    for g in range(len(RATIOS)):
        factor = median * RATIOS[g] / sd
        log_likelihoods[g] = factor * at_zero - factor * factor * (at_zero - at_one) / 2
    drawn = median * on_grid(log_likelihoods, rng, sample)[0]
    for i in range(drift.size):
        drift.flat[i] *= drawn / sd
    return drawn
