"""The sparse mixed model equations against dense Gaussian algebra and quadrature."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bayesmotion.curves import kernels
from bayesmotion.curves.fit import fit_outcome
from bayesmotion.curves.formulas import FormulaDesign
from bayesmotion.curves.model import declare
from bayesmotion.curves.outcomes import Outcome
from bayesmotion.curves.priors import CurvePriors
from bayesmotion.curves.sampling import WhiteVariances
from bayesmotion.curves.strata import Strata
from bayesmotion.curves.variances import variance_posterior

FORMULAS = [
    "x",
    "x + g + (1 + x | subject)",
    "x + (1 | subject / session)",
    "x + (1 | subject) + (1 | item)",
]


def outcome_of(formula, n=40, n_people=6, seed=0):
    rng = np.random.default_rng(seed)
    subject = np.sort(np.r_[np.arange(n_people), rng.integers(0, n_people, n - n_people)])
    labels = {"session": rng.integers(0, 2, n), "item": rng.integers(0, 4, n)}
    table = pd.DataFrame({"subject": subject, "g": subject % 2, "x": rng.normal(size=n), **labels})
    values = rng.normal(size=(n_people, 3, 1))[subject] + 0.7 * rng.normal(size=(n, 3, 1))
    values[5, 0] = np.nan
    design = FormulaDesign(formula, table)
    return Outcome.of(values, design, Strata.of(design), CurvePriors(tail_dof=4))


def dense(outcome, variances):
    """The first point's values, fixed columns, and covariance without and with their effects."""
    seen = ~np.isnan(outcome.values[:, 0, 0])
    covariance = np.diag(variances[-1] / outcome.weights[:, 0, 0])
    for variance, matrix in zip(variances, outcome.strata.matrices, strict=False):
        covariance += variance * matrix @ matrix.T
    fixed, covariance = outcome.design.standardised[seen], covariance[np.ix_(seen, seen)]
    return outcome.values[seen, 0, 0], fixed, covariance, covariance + 100 * fixed @ fixed.T


def conditional(outcome, variances):
    y, fixed, covariance, _ = dense(outcome, variances)
    weighted = np.linalg.solve(covariance, fixed).T
    posterior = np.linalg.inv(weighted @ fixed + np.eye(len(weighted)) / 100)
    return posterior @ weighted @ y, posterior


def log_posterior(outcome, log_variances):
    variances = np.exp(log_variances)
    y, *_, marginal = dense(outcome, variances)
    dof, squares = outcome.prior_dof[:, 0], outcome.strata.expectation @ variances
    prior = stats.invgamma.logpdf(squares, dof / 2, scale=dof * outcome.prior_centre[:, 0, 0] / 2)
    prior += (outcome.share_power - 1) * np.log(variances / squares) + log_variances
    return prior.sum() - (np.linalg.slogdet(marginal)[1] + y @ np.linalg.solve(marginal, y)) / 2


@pytest.mark.parametrize("formula", FORMULAS)
def test_the_fit_is_at_the_mode_with_the_dense_models_effects(formula):
    outcome = outcome_of(formula)
    mode = fit_outcome(outcome).mode[0]
    for step in 0.05 * np.r_[np.eye(len(mode)), -np.eye(len(mode))]:
        assert log_posterior(outcome, mode + step) < log_posterior(outcome, mode)
    mean, covariance = conditional(outcome, np.exp(mode))
    means, roots = variance_posterior(outcome, np.arange(1)).effects(mode[None])
    np.testing.assert_allclose(means[0], mean, atol=1e-8)
    np.testing.assert_allclose(roots[0] @ roots[0].T, covariance, atol=1e-8)


def test_the_kernel_is_the_pymc_model_with_its_effects_integrated_out():
    outcome = outcome_of(FORMULAS[1])
    model, form = declare(outcome), WhiteVariances(fit_outcome(outcome))
    logp = model.compile_logp(mode="FAST_COMPILE")
    columns = [outcome.design.standardised, *outcome.strata.matrices]
    names, ends = (
        ["coefficient", "deviation_0", "deviation_1"],
        np.cumsum([c.shape[1] for c in columns]),
    )

    def integrated(log_variances):
        """The joint density is Gaussian in the effects, so its peak and curvature give this."""
        peaks, log_det = [], 0.0
        for y, w, v in zip(
            outcome.values.T[0], outcome.weights.T[0], np.exp(log_variances), strict=True
        ):
            rows = np.hstack([c * sd for c, sd in zip(columns, [1, *np.sqrt(v[:2])], strict=True)])
            weighted = rows.T * w * ~np.isnan(y) / v[-1]
            precision = weighted @ rows + np.diag(np.where(np.arange(ends[-1]) < ends[0], 0.01, 1))
            peaks.append(np.linalg.solve(precision, weighted @ np.nan_to_num(y)))
            log_det += np.linalg.slogdet(precision)[1]
        effects = dict(zip(names, np.split(np.array(peaks), ends[:-1], axis=1), strict=True))
        return logp({"variance_log__": log_variances, **effects}) - log_det / 2

    first, second = np.random.default_rng(0).normal(size=(2, form.size))
    expected = integrated(form._log_variances(first)) - integrated(form._log_variances(second))
    assert form.log_density(first)[0] - form.log_density(second)[0] == pytest.approx(expected)


@pytest.mark.parametrize("n_people", [4, 8])
def test_intervals_are_those_of_the_posterior_by_quadrature(n_people):
    outcome = outcome_of("g + (1 | subject)", 24, n_people)
    marginals = fit_outcome(outcome).marginals
    mode = np.log(marginals.variance[:, 0, 0])
    grid = [mode + (a, b) for a in np.linspace(-14, 9, 47) for b in np.linspace(-1.5, 1.5, 9)]
    weights = np.exp([log_posterior(outcome, point) for point in grid])
    means, covariances = map(
        np.array, zip(*(conditional(outcome, np.exp(p)) for p in grid), strict=True)
    )
    ends = np.array(marginals.student(np.eye(2)[1]).interval(0.9))[:, 0]
    below = stats.norm.cdf(ends, means[:, 1], np.sqrt(covariances[:, 1, 1])) @ weights
    np.testing.assert_allclose(below / weights.sum(), [0.05, 0.95], atol=0.015)


@pytest.mark.parametrize("formula", FORMULAS[1::2])
def test_a_held_out_unit_has_its_conditional_gaussian_density(formula):
    outcome = outcome_of(formula)
    variances = np.linspace(0.5, 1.5, len(outcome.strata.names))
    y, *_, marginal = dense(outcome, variances)
    arrays = map(outcome.at_points, (outcome.values, outcome.weights))
    units = np.arange(40), np.array([0, 8, 40])
    equations = outcome.strata.equations(outcome.design)
    sums = kernels.held_out(
        equations, 100.0, *arrays, np.log(variances)[None], np.arange(1), *units
    )
    expected = stats.multivariate_normal(cov=marginal).logpdf(y)
    expected -= stats.multivariate_normal(cov=marginal[7:, 7:]).logpdf(y[7:])
    assert sums[0, 0] == 7
    assert -sums[0] @ [np.log(2 * np.pi), 1, 1] / 2 == pytest.approx(expected)


@pytest.mark.parametrize("formula", FORMULAS[1:])
def test_the_equations_grow_linearly_with_the_people(formula):
    outcomes = outcome_of(formula, 200, 20), outcome_of(formula, 800, 80)
    small, large = (o.strata.equations(o.design).offset[-1] for o in outcomes)
    assert large < 4.5 * small


@pytest.mark.parametrize("change", [0.2, 0.01])
def test_a_slope_that_hardly_varies_within_people_has_the_posteriors_interval(change):
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(12), 4)
    age = rng.normal(size=12)[subject] + change * rng.normal(size=48)
    table = pd.DataFrame({"subject": subject, "age": age})
    design = FormulaDesign("age + (1 + age | subject)", table)
    values = rng.normal(size=(12, 5, 1))[subject] + rng.normal(size=(48, 5, 1))
    outcome = Outcome.of(values, design, Strata.of(design), CurvePriors())
    fit, wide = fit_outcome(outcome), np.linspace(-13, 3, 17)
    grid = [fit.mode[0] + step for step in product(wide, wide, [-0.4, 0, 0.4])]
    weights = np.exp([log_posterior(outcome, point) for point in grid])
    means, covariances = map(
        np.array, zip(*(conditional(outcome, np.exp(p)) for p in grid), strict=True)
    )
    ends = np.array(fit.marginals.student(np.eye(2)[1]).interval(0.9))[:, 0]
    below = stats.norm.cdf(ends, means[:, 1], np.sqrt(covariances[:, 1, 1])) @ weights
    np.testing.assert_allclose(below / weights.sum(), [0.05, 0.95], atol=0.02)
