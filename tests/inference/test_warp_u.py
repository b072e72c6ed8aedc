from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from scipy import stats

from bayesmotion.inference.nuts import nuts
from bayesmotion.inference.problem import Mode, Problem
from bayesmotion.inference.warp_u import WarpU

WEIGHTS, CENTRES, SDS = np.array([0.7, 0.3]), np.array([[0.0, 0], [6, 1]]), np.array([1.0, 0.6])


class TwoModes(Problem):
    """Gaussians so far apart that NUTS seldom crosses."""

    declare = find_mode = replicates = None

    def log_density(self, point):
        z = (point["x"] - CENTRES) / SDS[:, None]
        terms = np.log(WEIGHTS / SDS**2) - (z**2).sum(axis=1) / 2
        total = np.logaddexp.reduce(terms)
        return total, {"x": -(np.exp(terms - total) / SDS) @ z}

    def density(self, vector):
        value, gradient = self.log_density({"x": vector})
        return value, gradient["x"]

    def white_form(self, mode):
        return WarpU.near(self, mode.point, self.density)

    def posterior(self, draws):
        return xr.Dataset({"x": (("chain", "draw", "axis"), draws["x"])})


MODE = Mode({"x": CENTRES[0]}, 0.0, 2, 1, True)


def test_chains_that_disagree_are_sampled_again_and_weigh_each_mode_rightly():
    inference = nuts(TwoModes(None), MODE, (4, 1500), 0, False, {"cores": 1})
    assert inference.statistics["converged"] and inference.statistics["n_sampled_modes"] == 2

    def cdf(x):
        return stats.norm.cdf(x[:, None], CENTRES[:, 0], SDS) @ WEIGHTS

    assert stats.kstest(inference.draws["x"][..., 0].ravel(), cdf).statistic < 0.025


def test_the_transformation_keeps_the_mass_and_has_the_right_gradient_for_any_modes():
    problem = TwoModes(None)
    form = problem.white_form(MODE).improved({"x": CENTRES[None]})
    assert form.improved({"x": CENTRES[None]}) is None
    wrong = [form.modes[0], replace(form.modes[1], mode=np.array([2.5, 0.0]))]
    form = type(form)(problem, form.coordinates, problem.density, wrong)
    grid = np.stack(np.meshgrid(np.arange(-7, 13, 0.25), np.arange(-7, 9, 0.25)), axis=-1)
    mass = sum(np.exp(form.log_density(white)[0]) for white in grid.reshape(-1, 2)) / 16
    assert mass == pytest.approx(2 * np.pi, rel=1e-3)
    at = np.array([1.5, -0.4])
    slopes = [form.log_density(at + s)[0] - form.log_density(at - s)[0] for s in 1e-6 * np.eye(2)]
    np.testing.assert_allclose(form.log_density(at)[1], np.array(slopes) / 2e-6, rtol=1e-6)
