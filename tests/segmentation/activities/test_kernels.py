"""The activity model's mathematics, against closed forms and enumeration."""

from functools import cache
from itertools import pairwise, product

import numpy as np
import pymc as pm
import pytest
from scipy.linalg import block_diag
from scipy.special import gammaln, logsumexp, multigammaln, softmax
from scipy.stats import lognorm, multivariate_t

import bayesmotion as bm
from bayesmotion.segmentation.activities.kernels import sum_product
from bayesmotion.segmentation.activities.kernels.evidence import (
    Regressions,
    log_evidence,
    sums_of_products,
)
from bayesmotion.segmentation.activities.kernels.labels import (
    aligned_labels,
    labelling_evidence,
    sample_labels,
)

SPREAD = 0.6


def regression(n_regressors, n_outputs, blur=0.0, power=1.0):
    sizes = np.array([n_regressors]), np.array([n_outputs])
    return Regressions(*sizes, np.array([power]), np.array([blur]), 2.0)


def rows_of(values):
    return np.column_stack([np.ones(len(values)), values])


def evidence_of(sums, regressions):
    return log_evidence(sums.sum(axis=0)[:, None].copy(), regressions)[0]


@pytest.mark.parametrize(("n_regressors", "n_outputs"), [(1, 1), (3, 2), (4, 3), (15, 6)])
def test_the_evidence_is_a_product_of_student_predictions(n_regressors, n_outputs):
    rows = rows_of(np.random.default_rng(0).normal(1, 2, (30, n_regressors + n_outputs - 1)))
    precision, scatter = 2 * np.eye(n_regressors), 2 * np.eye(n_outputs)
    mean, expected = np.zeros((n_regressors, n_outputs)), 0.0
    for n, row in enumerate(rows):
        x, y = row[:n_regressors], row[n_regressors:]
        inflation, error = 1 + x @ np.linalg.solve(precision, x), y - x @ mean
        expected += multivariate_t(shape=scatter * inflation / (2 + n), df=2 + n).logpdf(error)
        precision = precision + np.outer(x, x)
        mean = mean + np.outer(np.linalg.solve(precision, x), error)
        scatter = scatter + np.outer(error, error) / inflation
    found = evidence_of(sums_of_products(rows, np.ones(30), 5), regression(n_regressors, n_outputs))
    assert found == pytest.approx(expected, abs=1e-8)


def test_blur_is_an_average_over_added_noise():
    rows = rows_of(np.random.default_rng(0).normal(size=(10, 3)))
    # Shifts of sqrt(3) SDs either way along each column have the noise's mean and covariance.
    shifts = np.sqrt(3 * 0.2) * np.vstack([np.eye(4)[1:], -np.eye(4)[1:]])
    noisy = sums_of_products((rows[:, None] + shifts).reshape(60, 4), np.full(60, 1 / 6), 1)
    blurred = evidence_of(sums_of_products(rows, np.ones(10), 1), regression(2, 2, blur=0.2))
    assert blurred == pytest.approx(evidence_of(noisy, regression(2, 2)))


def steps(n_cells, seed=0, size=1.5):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(n_cells, 2)) + size * (np.arange(n_cells) > 0.4 * n_cells)[:, None]
    return sums_of_products(rows_of(values), np.ones(n_cells), 1)


def candidates_of(sums, regressions, typicals, limits, prune=False, drift=0.0):
    priors = [sum_product.log_duration_prior(len(sums), np.log(t), SPREAD)[0] for t in typicals]
    return sum_product.score_candidates(
        sums, regressions, np.array(priors), limits, drift=drift, prune=prune
    )


@pytest.mark.parametrize("drift", [0.01, 3.0])
@pytest.mark.parametrize(("n_regressors", "n_outputs"), [(1, 1), (4, 3)])
def test_a_drifting_intercept_is_a_gaussian_process(n_regressors, n_outputs, drift):
    """Rows with the dense covariance of a random walk, whitened, are Student predictions."""
    rng = np.random.default_rng(0)
    rows = rows_of(rng.normal(1, 2, (24, n_regressors + n_outputs - 1)))
    weights = np.repeat([1.0, 1, 0, 1, 1, 1, 1, 1], 3)  # the walk goes on through a gap
    sums, regressions = sums_of_products(rows, weights, 3), regression(n_regressors, n_outputs)
    candidates, _ = candidates_of(sums, regressions, [4], (1, 8), drift=drift)
    assert (candidates.stop - candidates.start).max() == 8
    for start, stop, score in zip(*candidates, strict=True):
        seen = np.flatnonzero(weights[3 * start : 3 * stop])
        x, y = np.hsplit(rows[3 * start + seen], [n_regressors])
        covariance = np.eye(len(x)) + x @ x.T / 2 + drift * np.minimum.outer(seen // 3, seen // 3)
        root = np.linalg.cholesky(covariance)
        expected, scatter = -n_outputs * np.log(np.diag(root)).sum(), 2 * np.eye(n_outputs)
        for n, error in enumerate(np.linalg.solve(root, y)):
            expected += multivariate_t(shape=scatter / (2 + n), df=2 + n).logpdf(error)
            scatter = scatter + np.outer(error, error)
        assert score == pytest.approx(expected, abs=1e-8)


def drifting_evidence(sums, regressions, drift):
    """The evidence as that of one large regression, in which every cell has its own intercept."""
    n, total, cells = len(sums), 0.0, np.arange(len(sums))
    walk = np.linalg.inv(1 / 2 + drift * np.minimum.outer(cells, cells))
    for n_regressors, d, power, blur in zip(*regressions[:4], strict=True):
        lower = np.tril_indices(size := n_regressors + d)
        own, sums = np.hsplit(sums, [len(lower[0])])
        grams = np.zeros((n, size, size))
        grams[:, *lower] = grams[:, *lower[::-1]] = own
        count, cross = own[:, 0].sum(), grams[:, 0, 1:]
        rest = grams[:, 1:, 1:].sum(axis=0) + blur * count * np.eye(size - 1)
        prior = block_diag(walk, 2 * np.eye(size - 1))
        posterior = prior + np.block([[np.diag(own[:, 0]), cross], [cross.T, rest]])
        for sign, matrix, freedom in ((-1, prior, 1 + d), (1, posterior, 1 + d + count)):
            logs = np.log(np.diag(np.linalg.cholesky(matrix)))
            normaliser = multigammaln(freedom / 2, d) - d * freedom / 2 * np.log(np.pi)
            total += power * sign * (normaliser - d * logs[:-d].sum() - freedom * logs[-d:].sum())
    return total


@pytest.mark.parametrize("limits", [(1, 9), (2, 5)])
def test_the_posterior_matches_enumeration(limits):
    sums, regressions, typicals = steps(9), regression(1, 2, 0.1, 0.7), np.array([2.0, 6.0])
    cuts, joint = [], []
    for flags in product([0, 1], repeat=8):
        edges = np.flatnonzero([1, *flags, 1])
        lengths = np.diff(edges)
        if limits[0] <= lengths.min() and lengths.max() <= limits[1]:
            fit = sum(evidence_of(sums[a:b], regressions) for a, b in pairwise(edges))
            prior = lognorm.logpdf(lengths[:-1, None], SPREAD, scale=typicals).sum(axis=0)
            joint.append(fit + prior + lognorm.logsf(lengths[-1], SPREAD, scale=typicals))
            cuts.append([0, *flags])
    evidence, probability = logsumexp(joint, axis=0), softmax(joint).sum(axis=1)

    candidates, _ = candidates_of(sums, regressions, typicals, limits)
    for typical, expected in zip(typicals, evidence, strict=True):
        prior = sum_product.log_duration_prior(9, np.log(typical), SPREAD)[0]
        assert sum_product.segment_probabilities(candidates, prior)[0] == pytest.approx(expected)
    mixed = sum_product.mixed_posterior(candidates, np.log(typicals), softmax(evidence), SPREAD, 0)
    np.testing.assert_allclose(mixed.boundary_probability(), probability @ cuts, atol=1e-10)
    counts = np.bincount(np.sum(cuts, axis=1) + 1, probability)
    np.testing.assert_allclose(mixed.count_probability(), counts, atol=1e-10)


def test_activities_and_their_pymc_model_match_enumeration():
    """The tempering is built here from the formulas of models/activities.md."""
    values = np.random.default_rng(0).normal(size=(12, 2)) + 2 * (np.arange(12) > 6)[:, None]
    priors = bm.ActivityPriors(drift_ticks=20)  # a tick and a cell are one frame here
    specification = bm.ActivityModel(priors=priors)
    model = pm.model.transform.conditioning.remove_value_transforms(specification.build(values))
    sums, n_parameters = model["y_sums"].get_value(), 9 + 5 * priors.pose_weight
    powers = np.array([priors.pose_weight, 1]) * priors.effective_parameters / n_parameters
    blur = specification.features.resolution ** np.array([2, 4])
    regressions = Regressions(np.array([1, 3]), np.array([2, 2]), powers, blur, 2.0)
    dispersion = model["dispersion"].get_value()
    sums = sums * priors.sensitivity * n_parameters / 2 / dispersion
    evidence = cache(lambda a, b: drifting_evidence(sums[a:b], regressions, 1 / 20))

    grid, cuts, joint = np.linspace(np.log(4), 5, 41)[1::2], [], []
    for flags in product([0, 1], repeat=11):
        edges = np.flatnonzero([1, *flags, 1])
        if (lengths := np.diff(edges)).min() >= 2:  # a window
            fit = sum(evidence(a, b) for a, b in pairwise(edges))
            durations = lognorm(priors.duration_spread, scale=np.exp(grid))
            prior = durations.logpdf(lengths[:-1, None]).sum(axis=0) + durations.logsf(lengths[-1])
            joint.append(fit + prior)
            cuts.append([0, *flags])
    potential = model.compile_logp(model["y"], mode="FAST_COMPILE")
    stated = [potential({"log_typical_duration": value}) for value in grid]
    np.testing.assert_allclose(stated, logsumexp(joint, axis=0))
    expected = softmax(joint - ((grid - np.log(12)) / 0.5) ** 2 / 2).sum(axis=1) @ cuts
    found = specification.fit(values, random_seed=0, progressbar=False)["boundaries/probability"]
    assert ((expected > 0.05) & (expected < 0.95)).any()
    np.testing.assert_allclose(found[0], expected, atol=0.005)


def test_pruning_keeps_a_faint_boundary_between_long_segments():
    sums, regressions, typicals = steps(700, size=0.4), regression(1, 2, 0.1), [30, 100, 300, 900]
    totals = []
    for prune in (False, True):
        candidates, n_pruned = candidates_of(sums, regressions, typicals, (1, 700), prune)
        mixed = sum_product.mixed_posterior(candidates, np.log([300]), np.ones(1), SPREAD, 0)
        totals.append(np.cumsum(mixed.boundary_probability()))
        assert (n_pruned > 0) == prune
    assert totals[0][340] - totals[0][220] > 0.8
    np.testing.assert_allclose(*totals, atol=0.15)


def test_gibbs_sampling_of_labels_matches_enumeration():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(30, 2)) + np.repeat([0, 1.5, 0.3, 1.2, 3], 6)[:, None]
    sums = sums_of_products(rows_of(values), np.ones(30), 6) * np.array([0.3, 0.6])[:, None, None]
    recording, regressions, prior = np.array([0, 0, 0, 1, 1]), regression(1, 2), np.full(3, 0.7)
    every = np.array(list(product(range(3), repeat=5)))
    exact = softmax(
        [
            labelling_evidence(labels, sums, recording, regressions)
            + gammaln(np.bincount(labels, minlength=3) + prior).sum()
            for labels in every
        ]
    )
    draws, _ = sample_labels(sums, recording, regressions, prior, 5000, rng)

    def together(labels):
        return labels[:, :, None] == labels[:, None, :]

    expected = np.tensordot(exact, together(every), 1)
    np.testing.assert_allclose(together(draws).mean(axis=0), expected, atol=0.03)


def test_draws_are_renamed_to_agree_with_the_reference():
    draws = np.array([[2, 2, 0, 0, 1], [1, 1, 0, 0, 0], [3, 3, 3, 1, 1]])
    aligned = aligned_labels(draws, np.array([0, 0, 1, 1, 1]))
    assert aligned[:, :4].tolist() == [[0, 0, 1, 1], [0, 0, 1, 1], [0, 0, 0, 1]]
    assert aligned[0, 4] > 1
