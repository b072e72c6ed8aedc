"""The strategy model's blocks that only people have: their effects, and their own shares.

These work on whole `(P, K, d, d)` stacks, where NumPy is as fast as a compiled loop.
"""

import numpy as np
from numpy.random import Generator
from scipy.special import digamma, gammaln

from bayesmotion.arrays import Floats
from bayesmotion.strategies.kernels.algebra import covariance_roots
from bayesmotion.strategies.kernels.conditionals import (
    LEAST_SHARE,
    LOG_RATIOS,
    RATIOS,
    draw_precision,
    effect_sd,
    expect_precision,
    on_grid,
    update_shares,
    without_drift,
)
from bayesmotion.strategies.kernels.state import SCALE_UNCERTAINTY, State
from bayesmotion.strategies.kernels.sweep import Sweeper

_STEP = 0.8  # SD of a Metropolis proposal for the logarithm of a scale
_SPREAD_STEPS = 3  # in each pass, since the people's precision holds its spread in place
_PROPOSALS = 8  # of the flexibility, in each pass


class Gaussians:
    """A stack of normal distributions, given by their precisions."""

    def __init__(self, precisions: Floats) -> None:
        stack = np.ascontiguousarray(precisions).reshape(-1, *precisions.shape[-2:])
        self._roots = covariance_roots(stack).reshape(precisions.shape)
        self.covariances = self._roots @ self._roots.mT

    def log_dets(self) -> Floats:
        """Of the covariances."""
        return 2 * np.log(self._roots.diagonal(axis1=-2, axis2=-1)).sum(axis=-1)

    def about(self, shift: Floats, rng: Generator | None) -> Floats:
        """The means `covariances @ shift`, or draws about them."""
        means = np.matvec(self.covariances, shift)
        return means + np.matvec(self._roots, rng.standard_normal(means.shape)) if rng else means


class PersonBlocks:
    """Gaussian elimination of each person's interactions, and then of their own effect."""

    def __init__(self, state: State, moments: Floats, sd: float) -> None:
        """For interactions with this `sd`, and with `moments` as in `Assignment`."""
        n_terms, n_axes = 1 + len(state.drift), state.location.shape[1]
        sums = moments[..., n_terms : n_terms + n_axes] - moments[..., :1] * state.location
        sums -= moments[..., 1:n_terms] @ state.drift.transpose(1, 0, 2)
        self.sd, self.slopes = sd, np.matvec(state.precision, sums)  # where those effects are 0
        # A cell keeps this share of a change in its prior's mean.
        self.kept = Gaussians(np.eye(n_axes) + sd**2 * moments[..., :1, None] * state.precision)
        self.precision = (np.eye(n_axes) - self.kept.covariances) / sd**2
        self.shift = self.kept.about(self.slopes, None)
        self.people = Gaussians(state.person_precision + self.precision.sum(axis=1))

    def log_integrals(self) -> Floats:
        """`(P,)` what integrating over the effects adds to the log likelihood, less a constant."""
        shift = self.shift.sum(axis=1)
        cells = self.sd**2 * np.vecdot(self.shift, self.slopes) + self.kept.log_dets()
        own = np.vecdot(shift, self.people.about(shift, None)) + self.people.log_dets()
        return (cells.sum(axis=1) + own) / 2


class MeansPosterior:
    """The joint Gaussian of the locations, the person effects and the interactions."""

    def __init__(self, blocks: PersonBlocks, location: Floats, variances: Floats) -> None:
        """`location` is that from which the `blocks` were made."""
        (n_people, n_components, n_axes), each = blocks.shift.shape, np.arange(len(location))
        coupling = blocks.precision.transpose(0, 2, 1, 3).reshape(n_people, n_axes, -1)
        self._slope = -blocks.people.covariances @ coupling  # of the people on the locations
        slope = self._slope.reshape(n_people * n_axes, -1)
        joint = coupling.reshape(slope.shape).T @ slope
        diagonal = joint.reshape(n_components, n_axes, n_components, n_axes)
        diagonal[each, :, each] += blocks.precision.sum(axis=0) + np.diag(1 / variances)
        self._blocks, self._locations, self._own = (
            blocks,
            Gaussians(joint),
            blocks.shift.sum(axis=1),
        )
        self._shift = (blocks.shift.sum(axis=0) - location / variances).ravel()
        self._shift += self._own.ravel() @ slope

    def update(self, state: State, rng: Generator | None) -> None:
        """To the means, or to a draw."""
        blocks, change = self._blocks, self._locations.about(self._shift, rng)
        state.person[:] = blocks.people.about(self._own, rng) + self._slope @ change
        state.location[:] += (change := change.reshape(state.location.shape))
        both = change + state.person[:, None]
        cells = blocks.kept.about(both / blocks.sd + blocks.sd * blocks.slopes, rng)
        state.interaction[:] = blocks.sd * cells - both

    def covariances(self) -> tuple[Floats, Floats, Floats, float, float]:
        """Those of the cells' means, of the locations, and of the people, summed.

        Then the sum of the interactions' variances, and the whole covariance's log determinant.
        """
        whole, blocks = self._locations.covariances, self._blocks
        (_, n_components, n_axes), kept = blocks.shift.shape, blocks.kept.covariances
        location = np.einsum("kakb->kab", whole.reshape(2 * (n_components, n_axes)))
        cross = self._slope @ whole
        person = blocks.people.covariances + cross @ self._slope.mT
        cross = cross.reshape(-1, n_axes, n_components, n_axes).transpose(0, 2, 1, 3)
        both = location + person[:, None] + cross + cross.mT
        cells = blocks.sd**2 * kept + kept @ both @ kept
        interaction = np.einsum("pkaa->", cells + both) - 2 * np.vdot(kept, both)
        log_det = sum(
            part.log_dets().sum() for part in (self._locations, blocks.people, blocks.kept)
        )
        log_det += 2 * blocks.shift.size * np.log(blocks.sd)
        return cells, location, person.sum(axis=0), float(interaction), float(log_det)


def expect_people(sweeper: Sweeper) -> float:
    """The variational update of these blocks. Returns their terms in the bound."""
    data, state, counts = sweeper.data, sweeper.state, sweeper.assignment.counts
    blocks = PersonBlocks(state, sweeper.assignment.moments, float(state.interaction_sd))
    variances = data.location_variances
    means = MeansPosterior(blocks, state.location, variances)
    means.update(state, None)
    sweeper.of_cells[:], of_locations, of_people, variance, log_det = means.covariances()
    squares = state.location**2 + np.einsum("kaa->ka", of_locations)
    bound = (log_det + (1 - np.log(variances) - squares / variances).sum()) / 2
    state.person_spread[()], _, log_evidence = expect_precision(
        data.covariance,
        state.person.T @ state.person + of_people,
        float(len(counts)),
        state.person_precision,
    )
    bound += log_evidence + state.person.size * (1 + np.log(2 * np.pi)) / 2
    bound += _update_interaction_sd(sweeper, variance)

    # The population's shares see the expected numbers of tables in a Chinese restaurant.
    weight, prior = state.flexibility * state.share, np.full(len(state.share), data.concentration)
    tables = (weight * (digamma(weight + counts) - digamma(weight))).sum(axis=0)
    state.share[:] = (prior + tables) / (prior + tables).sum()
    bound += _log_beta(prior + tables) - _log_beta(prior) - tables @ np.log(state.share)
    values, n_people = data.flexibility * RATIOS, np.bincount(counts.sum(1).round().astype(int))
    sizes = np.flatnonzero(n_people)
    seating = len(counts) * gammaln(values) - gammaln(values[:, None] + sizes) @ n_people[sizes]
    ratio, integral = on_grid(tables.sum() * LOG_RATIOS + seating, *sweeper.random)
    state.flexibility[()] = data.flexibility * ratio
    return float(bound + integral + _update_preferences(sweeper))


def draw_people(sweeper: Sweeper) -> None:
    """The Gibbs update of these blocks.

    Given the interactions, their SD can hardly move where the data say little about each of them,
    and nor can the flexibility given the people's shares. So each takes Metropolis steps with
    those integrated out.
    """
    data, state, rng = sweeper.data, sweeper.state, sweeper.random[0]
    counts, moments = sweeper.assignment.counts, sweeper.assignment.moments
    sds = state.interaction_sd * np.exp([0, _STEP * rng.standard_normal()])
    blocks = [PersonBlocks(state, moments, sd) for sd in sds.tolist()]
    densities = _log_prior(sds / data.interaction) + [own.log_integrals().sum() for own in blocks]
    chosen = blocks[int(np.log(rng.random()) < densities[1] - densities[0])]
    MeansPosterior(chosen, state.location, data.location_variances).update(state, rng)
    _update_interaction_sd(sweeper, 0.0)
    rows = (data.covariance, state.person.T @ state.person, float(len(counts)))
    for _ in range(_SPREAD_STEPS):
        spread = float(state.person_spread)
        state.person_spread[()] = draw_precision(*rows, spread, state.person_precision, rng)[0]

    # Proposals about one random centre are exchangeable with the present value (Tjelmeland 2004).
    steps = _STEP * rng.standard_normal(1 + _PROPOSALS)
    values = state.flexibility * np.exp(steps - steps[0])
    seating = _log_seating(values[:, None, None] * state.share, counts).sum(axis=1)
    densities = _log_prior(values / data.flexibility) + seating
    state.flexibility[()] = values[np.argmax(densities + rng.gumbel(size=len(values)))]

    # The population's shares, through the tables of a Chinese restaurant (Teh et al. 2006)
    sizes = counts.astype(np.int64).ravel()
    component = (np.arange(len(sizes)) % counts.shape[1]).repeat(sizes)
    seated = np.arange(len(component)) - (sizes.cumsum() - sizes).repeat(sizes)
    weight = state.flexibility * state.share[component]
    opens = rng.random(len(weight)) * (weight + seated) <= weight
    tables = np.bincount(component, opens, counts.shape[1])
    parts = rng.standard_gamma(data.concentration + tables) + LEAST_SHARE
    state.share[:] = parts / parts.sum()
    _update_preferences(sweeper)


def swap_within_people(sweeper: Sweeper) -> None:
    """A Metropolis step for each person, which exchanges two labels in all of their trials.

    Their own effects and shares are integrated out, since otherwise those hold each trial in place.
    """
    data, state, rng = sweeper.data, sweeper.state, sweeper.random[0]
    _, weights, counts, moments = sweeper.assignment
    (n_people, n_components), sd = counts.shape, float(state.interaction_sd)
    people, unchanged = np.arange(n_people), np.tile(np.arange(n_components), (n_people, 1))
    first = rng.integers(n_components, size=n_people)
    second = (first + rng.integers(1, n_components, size=n_people)) % n_components
    exchanged = unchanged.copy()
    exchanged[people, first], exchanged[people, second] = second, first
    level = without_drift(data.scores, data.person, data.cosines, state.drift)
    residuals = level - state.location[..., None]
    squares = np.einsum("kan,kan->kn", state.precision @ residuals, residuals)

    def reordered(order: np.ndarray) -> tuple[Floats, Floats, Floats]:
        own = np.take_along_axis(weights, order[data.person].T, axis=0)
        return own, counts[people[:, None], order], moments[people[:, None], order]

    def log_density(weights: Floats, counts: Floats, moments: Floats) -> Floats:
        distances = np.bincount(data.person, (weights * squares).sum(axis=0))
        seating = _log_seating(state.flexibility * state.share, counts)
        effects = PersonBlocks(state, moments, sd).log_integrals()
        return (counts @ sweeper.log_dets - distances) / 2 + seating + effects

    gain = log_density(*reordered(exchanged)) - log_density(weights, counts, moments)
    accepted = np.log(rng.random(n_people)) < gain
    weights[:], counts[:], moments[:] = reordered(np.where(accepted[:, None], exchanged, unchanged))


def _update_interaction_sd(sweeper: Sweeper, variance: float) -> float:
    state, median = sweeper.state, sweeper.data.interaction
    squares, sd = float(np.vdot(state.interaction, state.interaction)), float(state.interaction_sd)
    state.interaction_sd[()], bound = effect_sd(
        squares, variance, state.interaction.size, sd, median, *sweeper.random
    )
    return bound


def _update_preferences(sweeper: Sweeper) -> float:
    state, counts = sweeper.state, sweeper.assignment.counts
    shares = (state.preference, sweeper.log_shares)
    return update_shares(float(state.flexibility), counts, *shares, state.share, *sweeper.random)


def _log_prior(ratios: Floats) -> Floats:
    """Of the logarithm of a scale over its median."""
    return -((np.log(ratios) / SCALE_UNCERTAINTY) ** 2) / 2


def _log_seating(concentration: Floats, counts: Floats) -> Floats:
    """The log probability of each person's labels, with their own shares integrated out."""
    return _log_beta(concentration + counts) - _log_beta(concentration)


def _log_beta(values: Floats) -> Floats:
    return gammaln(values).sum(axis=-1) - gammaln(values.sum(axis=-1))
