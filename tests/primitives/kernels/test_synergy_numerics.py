import numpy as np
import pytest
from sklearn.decomposition import FactorAnalysis

import bayesmotion as bm
from bayesmotion.primitives.kernels.synergies.errors import missing_spread
from bayesmotion.primitives.kernels.synergies.least_squares import factorise
from bayesmotion.primitives.kernels.synergies.noise import NoisePrior, NoiseState
from bayesmotion.primitives.kernels.synergies.redundancy import _factor_analysis, _start


def test_least_squares_meets_the_conditions_of_a_non_negative_optimum():
    rng = np.random.default_rng(0)
    matrix = rng.random((7, 1100)) ** 3  # more blocks than two chunks
    error, sources, weights = factorise(
        matrix, rng.random((3, 7)), rng.random((3, 1100)), 1e-13, 5000
    )
    residuals = matrix - sources.T @ weights
    assert error == pytest.approx(np.mean(residuals**2))
    for factor, slopes in ((weights, sources @ residuals), (sources, weights @ residuals.T)):
        assert factor.min() > 0
        assert np.abs(np.where(factor < 1e-8, np.maximum(slopes, 0), slopes)).max() < 1e-4


def test_the_gains_of_factor_analysis_are_those_of_scikit_learn():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(4000, 3)) @ rng.normal(size=(3, 12)) / 2
    rows += rng.normal(size=rows.shape) * rng.uniform(0.7, 1.5, 12)
    root = (rows - rows.mean(axis=0)) / np.sqrt(len(rows))
    root, noise = np.linalg.qr(root, mode="r"), NoiseState(NoisePrior(4, 1, 0, 2, 1e-5), 2, 1, 0)
    start, seen = _start(root, noise), np.ones(rows.shape)
    ours = [_factor_analysis(root, seen, noise, rank, start) / len(rows) for rank in range(4)]
    peers = (FactorAnalysis(rank, svd_method="lapack", tol=1e-5) for rank in range(4))
    theirs = [peer.fit(rows).score(rows) for peer in peers]
    np.testing.assert_allclose(np.diff(ours), np.diff(theirs), atol=1e-3)


def test_the_lean_towards_a_noisy_muscle_is_predicted():
    rng, truth = np.random.default_rng(0), np.ones(6)
    values = rng.gamma(2, size=(2, 5000, 1)) * truth + rng.normal(size=(2, 5000, 6)) * (
        [1.2] + 5 * [0.3]
    )
    problem = bm.NMF(1).bind(bm.as_trials(values))
    posterior = problem.integrate(problem.find_mode(rng, lambda _: None))
    fitted = posterior.state.means["sources"][:, 0]
    (bias,) = missing_spread(posterior, "sources", np.arange(2))[..., 0]
    assert np.std(fitted) > 0.01 * fitted.mean()
    assert np.std(fitted - bias) < 0.25 * np.std(fitted)
