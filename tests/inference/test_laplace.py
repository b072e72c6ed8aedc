from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats
from scipy.special import betaln, logit

import bayesmotion as bm
from bayesmotion.inference.laplace import importance_statistics
from bayesmotion.inference.model import Model
from bayesmotion.inference.problem import Mode, Problem
from bayesmotion.inference.supports import Interval


@dataclass(frozen=True)
class Toy(Model):
    """Any log density of one vector `x`, taken through the whole of `fit`."""

    kind = "toy"
    case: str

    def bind(self, trials):
        return CASES[self.case](trials)


class ToyProblem(Problem):
    start = np.zeros(1)

    def declare(self):
        raise NotImplementedError

    def replicates(self, simulated):
        raise NotImplementedError

    def find_mode(self, rng, advance):
        return Mode({"x": self.start}, 0.0, len(self.start), self.trials.size, converged=True)

    def posterior(self, draws):
        return xr.Dataset({"x": (("chain", "draw", "i"), draws["x"])})


DESIGN = np.vander(np.linspace(-1, 2, 12), 3)


class Regression(ToyProblem):
    """Its density is compiled from the PyMC model."""

    start = np.zeros(3)

    def declare(self):
        with pm.Model() as model:
            pm.Normal(
                "y",
                DESIGN @ pm.Normal("x", 0, 2, shape=3),
                0.5,
                observed=self.trials.values.ravel(),
            )
        return model


class Coin(ToyProblem):
    """A uniform prior, 30 heads and 10 tails."""

    start, supports = np.array([0.75]), {"x": Interval()}

    def log_density(self, point):
        (p,) = point["x"]
        return 30 * np.log(p) + 10 * np.log1p(-p), {"x": np.array([30 / p - 10 / (1 - p)])}


class Saddle(ToyProblem):
    start = np.zeros(2)

    def log_density(self, point):
        a, b = point["x"]
        return -(a**2) + b**2 - b**4, {"x": np.array([-2 * a, 2 * b - 4 * b**3])}


CASES = {"regression": Regression, "coin": Coin, "saddle": Saddle}
Y = np.random.default_rng(0).normal(size=12)


def test_a_gaussian_posterior_is_exact():
    fit = Toy("regression").fit(Y, "laplace", draws=4000, random_seed=0)
    evidence = stats.multivariate_normal(cov=4 * DESIGN @ DESIGN.T + 0.25 * np.eye(12)).logpdf(Y)
    assert fit["fit"]["lap"].item() == pytest.approx(evidence, abs=1e-6)
    assert fit["fit"]["lap_importance"].item() == pytest.approx(evidence, abs=1e-6)
    assert fit["fit"]["pareto_k"] < 0.5
    covariance = np.linalg.inv(DESIGN.T @ DESIGN / 0.25 + np.eye(3) / 4)
    draws = fit["posterior"]["x"].values[0]
    np.testing.assert_allclose(draws.mean(axis=0), covariance @ DESIGN.T @ Y / 0.25, atol=0.02)
    np.testing.assert_allclose(np.cov(draws.T), covariance, atol=0.005)


def test_a_bounded_parameter_has_its_jacobian():
    fit = Toy("coin").fit(Y, "laplace", draws=8000, random_seed=0)
    draws = fit["posterior"]["x"].values.ravel()
    assert logit(draws).mean() == pytest.approx(np.log(31 / 11), abs=0.015)  # without it, 30 / 10
    assert stats.kstest(draws, stats.beta(31, 11).cdf).statistic < 0.04
    assert fit["fit"]["lap"].item() == pytest.approx(betaln(31, 11), abs=0.01)


def test_an_indefinite_hessian_is_reported_and_not_clipped():
    with pytest.warns(bm.FitWarning, match="indefinite"):
        fit = Toy("saddle").fit(Y, "laplace")
    assert np.isnan(fit["fit"]["lap"]) and not fit["fit"]["valid"]
    assert fit["posterior"].sizes["draw"] == 1
    assert "Warning: The Hessian is indefinite" in bm.summary(fit)


@pytest.mark.parametrize("k", [0.2, 0.9])
def test_pareto_k_is_the_tail_of_the_weights(k):
    weights = stats.genpareto(k).rvs(40_000, random_state=0)
    assert importance_statistics(np.log(weights))["pareto_k"] == pytest.approx(k, abs=0.15)
