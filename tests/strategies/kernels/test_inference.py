"""The variational fit and the Gibbs sampler, against enumeration and dense linear algebra."""

from itertools import product

import numpy as np
import pytest
from scipy import special, stats
from scipy.integrate import quad
from scipy.linalg import block_diag
from scipy.special import gammaln, logsumexp

from bayesmotion.strategies.classifier import log_student_plus_normal
from bayesmotion.strategies.kernels.algebra import covariance_roots, digamma
from bayesmotion.strategies.kernels.conditionals import draw_precision, expect_precision
from bayesmotion.strategies.kernels.gibbs import gibbs
from bayesmotion.strategies.kernels.people import MeansPosterior, PersonBlocks
from bayesmotion.strategies.kernels.search import ComponentSearch
from bayesmotion.strategies.kernels.state import CovariancePrior, Observations
from bayesmotion.strategies.kernels.variational import VariationalFit
from bayesmotion.strategies.priors import StrategyPriors

PRIORS = StrategyPriors()


def wishart(rng, size, n_axes=2, spread=0.2):
    return stats.wishart(n_axes + 31, np.eye(n_axes) / (30 * spread**2)).rvs(size, rng)


def test_the_compiled_algebra_is_that_of_scipy():
    precisions = wishart(np.random.default_rng(0), 3, 7)
    roots = covariance_roots(np.ascontiguousarray(precisions))
    np.testing.assert_allclose(roots @ roots.mT, np.linalg.inv(precisions))
    values = np.geomspace(1e-4, 1e4, 30)
    np.testing.assert_allclose([*map(digamma, values)], special.digamma(values), rtol=1e-11)


def test_a_covariance_has_the_evidence_and_moments_of_importance_sampling():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(6, 2)) * [0.3, 0.15]
    spreads = rng.lognormal(np.log(PRIORS.spread), PRIORS.spread_uncertainty, 40_000)
    precisions = (
        wishart(rng, 40_000, spread=1) / (PRIORS.least_spread**2 + spreads**2)[:, None, None]
    )
    log_dets, scatter = np.linalg.slogdet(precisions)[1], rows.T @ rows
    log_weights = 3 * log_dets - (precisions * scatter).sum((1, 2)) / 2 - 6 * np.log(2 * np.pi)
    weights = np.exp(log_weights - logsumexp(log_weights))
    expected = [np.tensordot(weights, values, 1) for values in (spreads, precisions, log_dets)]

    prior, precision = CovariancePrior.of(PRIORS, 2), np.empty((2, 2))
    spread, log_det, log_evidence = expect_precision(prior, scatter, 6.0, precision)
    assert log_evidence == pytest.approx(logsumexp(log_weights) - np.log(4e4), abs=0.03)
    means, chain = (spread, precision.copy(), log_det), []
    for _ in range(20_000):
        spread, log_det = draw_precision(prior, scatter, 6.0, spread, precision, rng)
        chain.append((spread, precision.copy(), log_det))
    for mean, draws, value in zip(means, zip(*chain, strict=True), expected, strict=True):
        for estimate in (mean, np.mean(draws, axis=0)):
            np.testing.assert_allclose(estimate, value, atol=0.02 * np.abs(value).max())


def test_the_means_are_those_of_one_dense_mixed_model():
    rng = np.random.default_rng(1)
    person, labels, tails = np.arange(14) % 3, rng.integers(2, size=14), rng.gamma(4, 0.25, 14)
    data = Observations.of(rng.normal(size=(14, 2)), PRIORS, person)
    precision, between, sd = wishart(rng, 2), wishart(rng, 1), 0.3
    cells = np.hstack([np.tile(np.eye(2), (3, 1)), np.eye(3).repeat(2, axis=0), np.eye(6)])
    cells = np.kron(cells, np.eye(2))  # from locations, people and interactions to cell means
    design = cells.reshape(6, 2, -1)[2 * person + labels].reshape(28, -1)
    noise = block_diag(*(precision[labels] * tails[:, None, None]))
    prior = block_diag(*[np.diag(1 / data.variances)] * 2, *[between] * 3, np.eye(12) / sd**2)
    covariance = np.linalg.inv(prior + design.T @ noise @ design)
    mean = covariance @ design.T @ noise @ data.scores.ravel()

    moments = np.zeros((3, 2, 3))
    np.add.at(moments, (person, labels), tails[:, None] * data.products)
    state = VariationalFit(data, PRIORS, labels, 2).state
    state.precision[:], state.person_precision[:] = precision, between

    def updated(rng):
        posterior = MeansPosterior(PersonBlocks(state, moments, sd), state.location, data.variances)
        posterior.update(state, rng)
        return posterior, np.concatenate([state.location, state.person, state.interaction], None)

    draws = [updated(rng)[1] for _ in range(1500)]
    np.testing.assert_allclose(np.cov(np.transpose(draws)), covariance, atol=0.008)
    posterior, means = updated(None)
    np.testing.assert_allclose(means, mean)
    of_cells, _, of_people, of_interactions, log_det = posterior.covariances()
    dense = np.einsum("cacb->cab", (cells @ covariance @ cells.T).reshape(6, 2, 6, 2))
    np.testing.assert_allclose(of_cells.reshape(6, 2, 2), dense)
    assert log_det == pytest.approx(np.linalg.slogdet(covariance)[1])
    assert of_interactions == pytest.approx(np.trace(covariance[10:, 10:]))
    assert np.trace(of_people) == pytest.approx(np.trace(covariance[4:10, 4:10]))

    # With the locations at 0, the same elimination gives the scores' marginal density.
    state.location[:] = 0
    blocks = PersonBlocks(state, moments, sd)
    effects, scores = design[:, 4:], data.scores.ravel()
    marginal = np.linalg.inv(noise) + effects @ np.linalg.inv(prior[4:, 4:]) @ effects.T
    gained = stats.multivariate_normal(cov=marginal).logpdf(scores)
    gained -= stats.multivariate_normal(cov=np.linalg.inv(noise)).logpdf(scores)
    constant = 3 * np.linalg.slogdet(between)[1] / 2
    assert blocks.log_integrals().sum() + constant == pytest.approx(gained)


def test_a_new_person_has_the_convolution_of_a_t_and_a_normal():
    residuals, precision = np.array([[[0.1], [2.0]]]), np.full((1, 1, 1), 25.0)
    t, normal = stats.t(PRIORS.tail_freedom, scale=0.2), stats.norm(scale=0.3)
    density = log_student_plus_normal(
        residuals, precision, np.full((1, 1), 0.09), PRIORS.tail_freedom
    )
    expected = [quad(lambda u, y=y: t.pdf(y - u) * normal.pdf(u), -3, 3)[0] for y in (0.1, 2.0)]
    np.testing.assert_allclose(density[:, 0], np.log(expected), atol=1e-3)


def by_enumeration(data, priors, n_components, rng):
    """Each labelling and its joint density with one axis of scores, averaged over the priors."""
    size, person, y = 4000, data.person, data.scores[:, 0]
    same = person[:, None] == person

    def variance(weight, *shape):
        spread = rng.lognormal(np.log(priors.spread), priors.spread_uncertainty, shape)
        scatter = weight * (priors.least_spread**2 + spread**2)
        return scatter / rng.chisquare(2 + weight, shape)

    def scale(median):
        return rng.lognormal(np.log(median), 1, (size, 1, 1))

    within, freedom = variance(priors.roundness, size, n_components), priors.tail_freedom
    tails = rng.gamma(freedom / 2, 2 / freedom, (size, len(y)))
    shared = same * data.has_people * variance(priors.roundness, size, 1, 1)
    shared = shared + same * (data.cosines @ data.cosines.T) * y.var() * scale(priors.drift) ** 2
    of_cells = y.var() + same * data.has_people * scale(priors.interaction) ** 2
    weight = rng.dirichlet(np.full(n_components, priors.concentration), size)[:, None]
    weight = weight * (scale(priors.flexibility) if data.has_people else 1e7)
    labellings, densities = np.array([*product(range(n_components), repeat=len(y))]), []
    for labels in labellings:
        covariance = shared + (labels[:, None] == labels) * of_cells
        covariance = covariance + np.eye(len(y)) * (within[:, labels] / tails)[:, None]
        squares = np.linalg.solve(covariance, y) @ y
        normal = -(squares + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2
        counts, total = (
            np.eye(data.n_people)[person].T @ np.eye(n_components)[labels],
            weight.sum(axis=2),
        )
        seating = (gammaln(weight + counts) - gammaln(weight)).sum(axis=2)
        seating += gammaln(total) - gammaln(total + counts.sum(axis=1))
        densities.append(logsumexp(normal + seating.sum(axis=1)) - np.log(size))
    return labellings, np.array(densities)


STUDIES = {
    "trials": {},
    "people": {"people": np.array([0, 0, 1, 1, 2, 2])},
    "drift": {"order": np.arange(6.0)},
}


@pytest.mark.parametrize("study", STUDIES)
def test_gibbs_sampling_puts_trials_together_as_enumeration_does(study):
    rng, priors = np.random.default_rng(2), StrategyPriors(outlier_share=1e-9, spread=0.4)
    data = Observations.of(
        np.array([[-1.3], [-0.8], [-0.3], [0.3], [0.9], [1.2]]), priors, **STUDIES[study]
    )
    labellings, densities = by_enumeration(data, priors, 2, rng)
    together = labellings[:, :, None] == labellings[:, None]
    expected = np.tensordot(np.exp(densities - logsumexp(densities)), together, 1)
    start = VariationalFit(data, priors, np.arange(6) // 3, 2).run(20).state
    draws = gibbs(data, start, 2500, 50, [rng])[1]
    sampled = (draws[:, :, None] == draws[:, None]).mean(axis=0)
    assert 0.1 < expected[0, 3] < 0.9
    np.testing.assert_allclose(sampled, expected, atol=0.07)


def test_gibbs_sampling_gives_the_scales_the_posterior_of_importance_sampling():
    rng, size = np.random.default_rng(5), 200_000
    person, labels = np.arange(12) // 4, np.array([0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1])
    y = np.array([-2, -1.6, -1.1, -0.9, 0.1, 1.5, 1.1, 1.2, 0.2, 0.7, 0.5, 1.4])
    priors = StrategyPriors(outlier_share=1e-9, interaction=0.3)
    data = Observations.of(y[:, None], priors, person, np.arange(12.0), labels)
    medians = {"interaction_sd": 0.3, "drift_sd": priors.drift, "flexibility": priors.flexibility}
    drawn = {name: rng.lognormal(np.log(median), 1, size) for name, median in medians.items()}
    spreads = rng.lognormal(np.log(priors.spread), priors.spread_uncertainty, (size, 3))
    drawn |= {"spread": spreads[:, :2], "person_spread": spreads[:, 2]}
    worth = priors.roundness
    variances = worth * (priors.least_spread**2 + spreads**2) / rng.chisquare(2 + worth, (size, 3))
    same, alike = person[:, None] == person, labels[:, None] == labels
    parts = [same, same & alike, same * (data.cosines @ data.cosines.T) * y.var()]
    sizes = np.column_stack([variances[:, 2], drawn["interaction_sd"] ** 2, drawn["drift_sd"] ** 2])
    covariance = np.tensordot(sizes, parts, 1) + alike * y.var()
    covariance[:, *np.diag_indices(12)] += variances[:, labels] / rng.gamma(
        1.5, 1 / 1.5, (size, 12)
    )
    log_weights = -(np.linalg.solve(covariance, y) @ y + np.linalg.slogdet(covariance)[1]) / 2
    own = drawn["flexibility"][:, None] * rng.dirichlet([priors.concentration] * 2, size)
    for counts in ([4, 0], [1, 3], [0, 4]):
        log_weights += stats.dirichlet_multinomial.logpmf(counts, own, 4)
    weights = np.exp(log_weights - logsumexp(log_weights))

    start = VariationalFit(data, priors, labels, 2).run(20).state
    draws = gibbs(data, start, 6000, 50, [rng])[0]
    for name, values in drawn.items():
        mean, sampled = weights @ np.log(values), np.log(getattr(draws, name))
        sd = np.sqrt(weights @ (np.log(values) - mean) ** 2)
        np.testing.assert_allclose((sampled.mean(axis=0) - mean) / sd, 0, atol=0.12, err_msg=name)
        np.testing.assert_allclose(sampled.std(axis=0), sd, rtol=0.08, err_msg=name)


def test_people_on_unequal_axes_have_the_posterior_of_importance_sampling():
    """With one axis, a covariance has no shape and people leave the locations' prior as it is."""
    rng, size, identity = np.random.default_rng(6), 40_000, np.eye(2)
    person, labels = np.arange(8) // 2, np.array([0, 0, 0, 1, 1, 1, 1, 1])
    y = (2 * labels[:, None] - 1) * [0.6, 0.15] + rng.normal(size=(4, 2))[person] * [0.4, 0.1]
    y += rng.normal(0, 0.12, y.shape)
    priors = StrategyPriors(outlier_share=1e-9, tail_freedom=1e4)
    spreads = rng.lognormal(np.log(priors.spread), priors.spread_uncertainty, (size, 3, 1, 1))
    shapes = np.linalg.inv(wishart(rng, 3 * size, spread=1)).reshape(size, 3, 2, 2)
    own = shapes * (priors.least_spread**2 + spreads**2)  # of both components, then of the people
    interaction = rng.lognormal(np.log(priors.interaction), 1, (size, 1, 1))
    same, alike = person[:, None] == person, labels[:, None] == labels
    location = np.diag(y.var(axis=0) ** 2 / y.var(axis=0).max())
    covariance = np.kron(alike, location) + np.kron(same & alike, identity) * interaction**2
    for j, rows in enumerate([np.diag(labels == 0), np.diag(labels == 1), same]):
        covariance += np.kron(rows, own[:, j])
    solved = np.linalg.solve(covariance, y.ravel())
    log_weights = -(solved @ y.ravel() + np.linalg.slogdet(covariance)[1]) / 2
    weights = np.exp(log_weights - logsumexp(log_weights))
    locations = (weights @ solved @ np.kron(identity[labels], location)).reshape(2, 2)

    data = Observations.of(y, priors, person, labels=labels)
    start = VariationalFit(data, priors, labels, 2).run(50).state
    draws = gibbs(data, start, 2000, 50, [rng])[0]
    np.testing.assert_allclose(start.location, locations, rtol=0.2)
    np.testing.assert_allclose(draws.location.mean(axis=0), locations, rtol=0.1)
    between = np.log(np.linalg.inv(draws.person_precision).diagonal(axis1=1, axis2=2))
    expected = weights @ np.log(own[:, 2].diagonal(axis1=1, axis2=2))
    np.testing.assert_allclose(between.mean(axis=0), expected, atol=0.12)


@pytest.mark.parametrize("study", STUDIES)
def test_the_variational_evidence_lies_a_little_below_that_of_enumeration(study):
    rng, priors = np.random.default_rng(3), StrategyPriors(outlier_share=1e-9)
    data = Observations.of(
        np.array([[-1.1], [0.9], [-0.9], [1.0], [-1.0], [1.1]]), priors, **STUDIES[study]
    )
    search, exact, bounds = ComponentSearch(data, priors, 200), [], []
    for n_components in (1, 2):
        exact.append(logsumexp(by_enumeration(data, priors, n_components, rng)[1]))
        bounds.append(search.fit(n_components).log_evidence)
    assert np.all(np.subtract(exact, bounds) > -0.3)
    assert np.diff(bounds) == pytest.approx(np.diff(exact), abs=1.5)


def test_every_variational_step_raises_the_bound():
    rng = np.random.default_rng(4)
    data = Observations.of(rng.standard_t(4, (60, 4)) / 3 + np.arange(60)[:, None] % 3 / 2, PRIORS)
    fit = VariationalFit(data, PRIORS, rng.integers(3, size=60), 3)
    bounds = [fit.run(1).bound for _ in range(25)]
    assert np.all(np.diff(bounds) > -1e-8) and bounds[-1] > bounds[0] + 10
