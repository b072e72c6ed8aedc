import numpy as np
from scipy.stats import multivariate_normal

from bayesmotion.strategies.kernels.factor_mixture import Mixture, fit_mixture, start_mixture


def example(rng):
    return Mixture(
        np.array([0.7, 0.3]),
        rng.normal(size=(2, 8)),
        rng.uniform(0.1, 0.4, (2, 8)),
        rng.normal(0, 0.5, (8, 2)),
    )


def test_density_matches_the_dense_gaussian():
    rng = np.random.default_rng(0)
    mixture, rows = example(rng), rng.normal(size=(5, 8))
    shared = mixture.loadings @ mixture.loadings.T
    expected = [
        np.log(share) + multivariate_normal(mean, shared + np.diag(variance)).logpdf(rows)
        for share, mean, variance in zip(
            mixture.shares, mixture.means, mixture.variances, strict=True
        )
    ]
    np.testing.assert_allclose(mixture.log_joint(rows), np.transpose(expected))


def test_em_recovers_the_parameters_from_a_poor_start():
    rng = np.random.default_rng(1)
    truth = example(rng)
    labels = (rng.random(3000) < 0.3).astype(int)
    centres = truth.means[labels] + rng.normal(size=(3000, 2)) @ truth.loadings.T
    rows = rng.normal(centres, np.sqrt(truth.variances[labels]))
    start = start_mixture(rows, labels ^ (rng.random(3000) < 0.2), 2)
    found, converged, _ = fit_mixture(rows, start, 1e-9, 2000)
    assert converged
    np.testing.assert_allclose(found.shares, truth.shares, atol=0.03)
    np.testing.assert_allclose(found.means, truth.means, atol=0.1)
    np.testing.assert_allclose(
        found.loadings @ found.loadings.T, truth.loadings @ truth.loadings.T, atol=0.1
    )
