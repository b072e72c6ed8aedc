"""Gibbs sampling of the strategy model at a given number of components."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import gammaln

from bayesmotion.arrays import Floats, Integers
from bayesmotion.inference.threads import stop_if_cancelled
from bayesmotion.strategies.kernels.conditionals import (
    CovariancePosterior,
    CovariancePrior,
    MeansPosterior,
    Observations,
    PersonBlocks,
    cell_sums,
    choose,
    drift_of,
    effect_sd,
    flexibility_given,
    log_joint,
    log_normal_grid,
    log_outlier,
    on_grid,
    residuals_of,
    squared_distances,
    update_drift,
    without_drift,
)
from bayesmotion.strategies.kernels.variational import State
from bayesmotion.strategies.priors import StrategyPriors

_SWAP_EVERY = 4  # sweeps; a swap costs more than all the other updates together
_LEAST_SHARE = 1e-12  # a Dirichlet draw with a small concentration can round to 0


def gibbs(
    data: Observations,
    priors: StrategyPriors,
    start: State,
    n_draws: int,
    n_warmup: int,
    rng: np.random.Generator,
) -> Iterator[tuple[State, Integers]]:
    """One chain's draws, each with the labels that it was drawn from. Label `K` is an outlier's."""
    state, (n_components, n_axes) = start, start.location.shape
    within, between = CovariancePrior.within(data, priors), CovariancePrior.between(data, priors)
    freedom = priors.tail_freedom
    outlier, trials = log_outlier(data.scores, data.variances, priors), np.arange(len(data.scores))
    squares = squared_distances(residuals_of(data, state.cells, state.drift), state.precision)
    one_hot = np.eye(n_components + 1)[:, :-1]
    swaps = data.has_people and n_components > 1 and data.labels is None
    for sweep in range(-n_warmup, n_draws):
        stop_if_cancelled()
        state, labels = replace(state, drift=state.drift.copy()), choose(state.memberships, rng)
        own = squares[trials, np.minimum(labels, n_components - 1)]
        tails = rng.gamma((freedom + n_axes) / 2, size=len(own)) * 2 / (freedom + own)
        scores = without_drift(data, state.drift)
        if swaps and sweep % _SWAP_EVERY == 0:
            labels = _swap_within_people(data, state, scores, labels, tails, rng)
        members = one_hot[labels]
        state.weights = members * tails[:, None]

        _draw_means(data, priors, between, state, scores, rng)
        _rescale_effects(data, priors, state, rng)
        _draw_shares(data, priors, state, data.by_person(members), rng)
        residuals = residuals_of(data, state.cells, state.drift)
        scatter = (residuals * state.weights.T[:, :, None]).mT @ residuals
        posterior = CovariancePosterior(within, scatter, members.sum(axis=0))
        state.spread, state.precision, log_det = posterior.draw(rng)

        squares = squared_distances(residuals, state.precision)
        log_shares = np.log(state.preference)[data.person]
        joint = log_joint(squares, log_det, log_shares, outlier, priors, n_axes)
        state.memberships = data.memberships(joint)[0]
        if sweep >= 0:
            yield state, labels


def with_memberships(
    data: Observations, priors: StrategyPriors, state: State
) -> tuple[State, Floats]:
    """The state with the memberships that its parameters imply, and the trials' log likelihoods."""
    squares = squared_distances(residuals_of(data, state.cells, state.drift), state.precision)
    log_det, log_shares = np.linalg.slogdet(state.precision)[1], np.log(state.preference)
    outlier, n_axes = log_outlier(data.scores, data.variances, priors), len(data.variances)
    joint = log_joint(squares, log_det, log_shares[data.person], outlier, priors, n_axes)
    memberships, log_likelihoods = data.memberships(joint)
    return replace(state, memberships=memberships), log_likelihoods


def _draw_means(
    data: Observations,
    priors: StrategyPriors,
    between: CovariancePrior,
    state: State,
    scores: Floats,
    rng: np.random.Generator,
) -> None:
    """The locations, the people's effects and the drift, and then the scales of those two."""
    sums = cell_sums(data, state.weights, scores)
    means = MeansPosterior(
        data, sums, state.precision, state.person_precision, state.interaction_sd, rng
    )
    state.location, state.person, state.interaction = (
        means.location,
        means.person,
        means.interaction,
    )
    if data.has_people:
        scatter = state.person.T @ state.person
        people = CovariancePosterior(between, scatter[None], np.array([data.n_people]))
        state.person_spread, state.person_precision, _ = (value[0] for value in people.draw(rng))
        squares = float((state.interaction**2).sum())
        state.interaction_sd = effect_sd(squares, state.interaction.size, priors.interaction, rng)[
            0
        ]
    if len(state.drift):
        update_drift(
            data, state.drift, state.cells, state.weights, state.precision, state.drift_sd, rng
        )
        squares = float((state.drift**2 / data.variances).sum())
        state.drift_sd = effect_sd(squares, state.drift.size, priors.drift, rng)[0]


def _rescale_effects(
    data: Observations, priors: StrategyPriors, state: State, rng: np.random.Generator
) -> None:
    """Draw the SDs of the interactions and the drift again, given their standardised values.

    Given the effects themselves, a small SD can hardly move (Yu and Meng 2011).
    """

    def next_sd(effects: Floats, sd: float, median: float) -> float:
        pulled = effects @ state.precision * state.weights.T[:, :, None]
        curvature = (pulled * effects).sum()
        slope = (pulled * residuals_of(data, state.cells, state.drift)).sum()
        sds, log_prior = log_normal_grid(median)
        change = sds / sd - 1
        return on_grid(sds, log_prior + change * slope - change**2 * curvature / 2, rng)[0]

    if data.has_people:
        effects = state.interaction[data.person].transpose(1, 0, 2)
        sd = next_sd(effects, state.interaction_sd, priors.interaction)
        state.interaction, state.interaction_sd = state.interaction * sd / state.interaction_sd, sd
    if len(state.drift):
        sd = next_sd(drift_of(data, state.drift), state.drift_sd, priors.drift)
        state.drift, state.drift_sd = state.drift * sd / state.drift_sd, sd


def _draw_shares(
    data: Observations,
    priors: StrategyPriors,
    state: State,
    counts: Floats,
    rng: np.random.Generator,
) -> None:
    """The population's shares and each person's, from `(P, K)` counts (Teh et al. 2006)."""
    if not data.has_people:
        state.preference = _dirichlet(priors.concentration + counts, rng)
        state.share = state.preference[0]
        return
    sizes = counts.astype(np.int64).ravel()
    component = np.tile(np.arange(counts.shape[1]), len(counts)).repeat(sizes)
    seated = np.arange(len(component)) - (sizes.cumsum() - sizes).repeat(sizes)
    weight = state.flexibility * state.share[component]
    opens = rng.random(len(weight)) * (weight + seated) <= weight
    tables = np.bincount(component, opens, counts.shape[1]).astype(float)
    state.share = _dirichlet(priors.concentration + tables, rng)
    state.flexibility = flexibility_given(float(opens.sum()), counts.sum(axis=1), priors, rng)[0]
    state.preference = _dirichlet(state.flexibility * state.share + counts, rng)


def _dirichlet(concentration: Floats, rng: np.random.Generator) -> Floats:
    parts = rng.gamma(concentration) + _LEAST_SHARE
    return parts / parts.sum(axis=-1, keepdims=True)


def _swap_within_people(
    data: Observations,
    state: State,
    scores: Floats,
    labels: Integers,
    tails: Floats,
    rng: np.random.Generator,
) -> Integers:
    """A Metropolis step for each person, which exchanges two labels in all of their trials.

    Their own effects and shares are integrated out, since otherwise those hold each trial in place.
    """
    n_components, people = len(state.share), np.arange(data.n_people)
    first = rng.integers(n_components, size=data.n_people)
    second = (first + rng.integers(1, n_components, size=data.n_people)) % n_components
    exchanged = np.tile(np.arange(n_components + 1), (data.n_people, 1))
    exchanged[people, first], exchanged[people, second] = second, first
    squares = squared_distances(scores - state.location[:, None], state.precision)
    fixed = (np.linalg.slogdet(state.precision)[1] - tails[:, None] * squares) / 2

    def log_density(labels: Integers) -> Floats:
        members = np.eye(n_components + 1)[labels, :-1]
        totals, sums = cell_sums(data, members * tails[:, None], scores)
        shift = state.precision @ (sums - totals[:, :, None] * state.location)[..., None]
        likelihood = totals[:, :, None, None] * state.precision
        blocks = PersonBlocks(
            likelihood, shift[..., 0], state.person_precision, state.interaction_sd
        )
        seating = gammaln(state.flexibility * state.share + data.by_person(members))
        return (data.by_person(members * fixed) + seating).sum(axis=1) + blocks.log_integrals()

    proposed = exchanged[data.person, labels]
    accepted = np.log(rng.random(data.n_people)) < log_density(proposed) - log_density(labels)
    return np.where(accepted[data.person], proposed, labels)
