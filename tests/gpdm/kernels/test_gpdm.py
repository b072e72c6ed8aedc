import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal, norm, ortho_group

from bayesmotion.gpdm.kernels import banded
from bayesmotion.gpdm.kernels.density import PROCESS_NOISE_FLOOR, GPDMDensity, lagged
from bayesmotion.gpdm.kernels.draws import draw_channels, draw_latent
from bayesmotion.gpdm.kernels.fit import fit_gpdm
from bayesmotion.gpdm.kernels.gaussian_process import PosteriorMean, rbf
from bayesmotion.gpdm.kernels.posterior import GPDMPosterior
from bayesmotion.gpdm.kernels.preconditioner import (
    centre_curvature,
    dynamics_curvature,
    mapping_curvature,
)
from bayesmotion.gpdm.priors import GPDMPriors


def arcs(lengths, n_channels=6, noise=0.05, seed=0):
    """Noisy channels that bend over a plane, their noise-free values, and the paths in it."""
    rng = np.random.default_rng(seed)
    angles = [np.linspace(0, 4, n) + 0.3 * rng.normal() for n in lengths]
    paths = np.concatenate([rng.uniform(0.7, 1.3) * np.c_[np.cos(a), np.sin(a)] for a in angles])
    clean = np.sin(paths @ rng.normal(size=(2, n_channels)) + rng.normal(size=n_channels))
    clean = (clean - clean.mean(axis=0)) / clean.std(axis=0)
    noisy = clean + noise * rng.normal(size=clean.shape)
    return np.split(noisy, np.cumsum(lengths)[:-1]), clean, paths


@pytest.fixture(params=[None, 7], ids=["exact", "sparse"])
def case(request):
    sequences = arcs([9, 1, 12, 2, 6])[0]
    sequences[0][2:5, 1] = sequences[2][:, 3] = sequences[2][4] = np.nan
    joint = GPDMPosterior.of(GPDMDensity.of(sequences, 2, request.param), GPDMPriors())
    start = joint.start()
    return joint, start + 0.05 * np.random.default_rng(1).normal(size=start.size)


def differences(function, point, step=1e-5):
    steps = step * np.eye(point.size).reshape(-1, *point.shape)
    return np.array([(function(point + e) - function(point - e)) / (2 * step) for e in steps])


def dense(band):
    rows = band.reshape(len(band), -1)
    lower = sum(np.diag(row[: len(row) - k], -k) for k, row in enumerate(rows))
    return lower + np.tril(lower, -1).T


def test_gradient_matches_finite_differences(case):
    joint, point = case
    expected = differences(lambda p: joint(p)[0], point)
    np.testing.assert_allclose(joint(point)[1], expected, rtol=1e-5, atol=1e-4)


def test_density_ignores_rotations_of_the_latents(case):
    joint, point = case
    turned = point.copy()
    joint.split(turned)[0][:] = joint.split(point)[0] @ ortho_group.rvs(2, random_state=0)
    assert joint(turned)[0] == pytest.approx(joint(point)[0])


def test_dynamics_have_the_published_kernel_and_never_cross_trials():
    lengths = [7, 2, 5]
    density = GPDMDensity.of(arcs(lengths)[0], 2, None)
    dynamics, scales = density.dynamics, np.array([1.5, 0.8, 1.7, 0.6, 0.3, 0.4])
    paths = np.split(density.start, np.cumsum(lengths)[:-1])
    now, last, before = (np.concatenate([x[2 - k : len(x) - k] for x in paths]) for k in range(3))
    distance = cdist(last, last, "sqeuclidean") / 0.8**2
    distance += cdist(before, before, "sqeuclidean") / 1.7**2
    kernel = 1.5**2 * np.exp(-distance / 2) + 0.6**2 * last @ last.T + 0.3**2 * before @ before.T
    noise = dynamics.prediction_error * (PROCESS_NOISE_FLOOR + 0.4)
    innovation = now - dynamics.persistence[0] * last - dynamics.persistence[1] * before
    transitions = multivariate_normal(cov=noise**2 * (kernel + np.eye(len(now))))
    expected = transitions.logpdf(innovation.T).sum()
    expected += sum(
        norm.logpdf(x[:2], [[0, 0], x[0]], [[1], [dynamics.step_sd]]).sum() for x in paths
    )
    assert dynamics(density.start, np.log(scales)).log_density == pytest.approx(expected)


def test_bands_are_the_squared_jacobian_of_the_residuals(case):
    joint, point = case
    (latent, dynamics_logs, mapping_logs), density = joint.split(point), joint.density
    dynamics, scales = density.dynamics, np.exp(dynamics_logs)
    first, second, later = dynamics.frames
    f, g = dynamics(latent, dynamics_logs).function, density.mapping(latent, mapping_logs).function

    def residuals(x):
        past = lagged(x, later)
        moved = (x[later] - past @ dynamics.prior_transition(2)) / dynamics.noise(dynamics_logs)
        moved -= rbf(past / scales[1:3].repeat(2), f.centres) @ f.weights
        moved -= (past * scales[3:5].repeat(2)) @ f.linear_weights
        seen = rbf(x / np.exp(mapping_logs[1]), g.centres) @ g.weights
        steps = (x[second] - x[second - 1]) / dynamics.step_sd
        parts = moved, x[first], steps, seen[~np.isnan(density.mapping.values)]
        return np.concatenate([part.ravel() for part in parts])

    jacobian, band = differences(residuals, latent), np.add(*joint.bands(point))
    precision = jacobian @ jacobian.T
    np.testing.assert_allclose(dense(band), precision, rtol=1e-5, atol=1e-4)
    variances = banded.frame_covariances(band).diagonal(axis1=1, axis2=2).ravel()
    np.testing.assert_allclose(variances, np.linalg.inv(precision).diagonal(), rtol=1e-5)
    basis = np.random.default_rng(0).normal(size=(4, len(latent)))
    moves = np.array([(c.reshape(2, 4) @ basis).T.ravel() for c in np.eye(8)])
    own, stiffness, _ = dynamics_curvature(dynamics, latent, dynamics_logs, basis)
    np.testing.assert_allclose(stiffness, moves @ dense(own) @ moves.T)
    own, stiffness, _ = mapping_curvature(density.mapping, latent, mapping_logs, basis, fine=False)
    np.testing.assert_allclose(stiffness, 0.1 * moves @ dense(own) @ moves.T)
    np.testing.assert_allclose(
        banded.BandFactor(band).solve(dense(band) @ moves.sum(0)), moves.sum(0)
    )


@pytest.mark.parametrize("term", ["misfit", "variance left out"])
def test_curvature_in_the_inducing_points_is_the_bounds(term):
    # Gauss-Newton is exact where a term is 0, so each case has one at 0 and the other negligible.
    rng, amplitude, noise = np.random.default_rng(0), 1e3, np.full(4, 1e-8)
    inputs, centres = rng.normal(0, 0.5, (300, 2)), rng.normal(0, 0.5, (6, 2))
    values = rbf(inputs, centres) @ rng.normal(size=(6, 4))
    if term == "variance left out":
        inputs, values = centres.repeat(50, axis=0), 0 * values

    def fit(centres):  # weighted ridge regression, and the variance left out
        among, basis = rbf(centres, centres), rbf(centres, inputs)
        pull = basis @ values / noise
        weights = np.linalg.solve(basis @ basis.T + among / amplitude**2, pull)
        explained = amplitude**2 * np.trace(np.linalg.solve(among, basis @ basis.T))
        return (np.vdot(pull, weights) + len(noise) * explained) / 2, weights

    function = PosteriorMean(centres, fit(centres)[1], np.empty((0, 4)))
    curvature = centre_curvature(inputs, 1.0, function, amplitude)
    for move in 1e-3 * rng.normal(size=(3, 2, 6)):
        expected = 2 * fit(centres)[0] - fit(centres + move.T)[0] - fit(centres - move.T)[0]
        assert move.ravel() @ curvature @ move.ravel() == pytest.approx(expected, rel=0.05)


def test_sparse_and_exact_fits_agree():
    sequences = arcs([25] * 6)[0]
    exact, sparse = (fit_gpdm(sequences, 2, n_inducing=m, max_iterations=3000) for m in (None, 50))
    assert exact.converged and sparse.converged
    assert len(sparse.inducing_points) == 50
    assert sparse.log_posterior == pytest.approx(exact.log_posterior, abs=1)
    np.testing.assert_allclose(sparse.latent, exact.latent, atol=0.05)
    np.testing.assert_allclose(sparse.channel_noise, exact.channel_noise, rtol=0.02)


def test_finds_the_noise_and_predicts_gaps_better_than_principal_components():
    sequences, clean, _ = arcs([40] * 10, n_channels=12)
    for i, sequence in enumerate(sequences):
        sequence[3 * i + 2 : 3 * i + 6] = sequence[10:30, i] = np.nan
    density = GPDMDensity.of(sequences, 2, 30)
    fit = fit_gpdm(sequences, 2, max_iterations=3000)
    assert np.median(fit.channel_noise) == pytest.approx(0.05, rel=0.2)
    function = density.mapping(fit.latent, fit.mapping).function
    basis = rbf(fit.latent / np.exp(fit.mapping[1]), function.centres)
    predicted = basis @ function.weights * fit.channel_noise
    linear = density.start @ np.linalg.lstsq(density.start, clean)[0]
    gaps = np.isnan(density.mapping.values)
    assert np.std((predicted - clean)[gaps]) < 0.3 * np.std((linear - clean)[gaps])
    unseen = gaps.all(axis=1)
    assert fit.latent_sd[unseen].mean() > fit.latent_sd[~unseen].mean()


@pytest.mark.parametrize("n_inducing", [None, 20])
@pytest.mark.parametrize("hold", [1, 5, 25], ids=lambda n: f"each frame {n} times")
def test_repeated_noise_free_frames_and_trials_give_a_finite_fit(n_inducing, hold):
    trial = arcs([50 // hold], n_channels=2, noise=0)[0][0].repeat(hold, axis=0)
    fit = fit_gpdm([trial, trial], 3, n_inducing=n_inducing, max_iterations=100)
    assert np.isfinite([fit.log_posterior, *fit.latent.ravel(), *fit.latent_sd.ravel()]).all()
    assert fit.process_noise > 1e-4
    np.testing.assert_allclose(fit.latent[:50], fit.latent[50:], atol=0.02)


def test_draws_have_the_covariance_that_the_density_assumes():
    rng, latent = np.random.default_rng(0), np.array([[0.0, 0], [1, 0], [2, 2]])
    draws = [draw_channels(latent, np.log([2, 1.5, 0.48]), rng)[:, 0] for _ in range(4000)]
    expected = 0.5**2 * (4 * np.exp(-cdist(latent, latent, "sqeuclidean") / 4.5) + np.eye(3))
    np.testing.assert_allclose(np.cov(np.transpose(draws)), expected, atol=0.1)


def test_the_score_of_drawn_latents_averages_zero():
    density, rng = GPDMDensity.of(arcs([8, 1, 6])[0], 2, None), np.random.default_rng(0)
    dynamics, logs = density.dynamics, np.log([1.5, 0.8, 1.7, 0.6, 0.3, 0.4])
    scores = [dynamics(draw_latent(dynamics, logs, 2, rng), logs).d_logs for _ in range(500)]
    assert (np.abs(np.mean(scores, axis=0)) < 4 * np.std(scores, axis=0) / np.sqrt(500)).all()
