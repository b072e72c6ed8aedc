import numpy as np
import pytest
from scipy.linalg import null_space

from bayesmotion.gpdm.kernels import hessian
from bayesmotion.gpdm.kernels.density import GPDMDensity
from bayesmotion.gpdm.kernels.fit import find_mode
from bayesmotion.gpdm.kernels.hessian import WhitenedPosterior, log_orthogonal_volume
from bayesmotion.gpdm.kernels.posterior import GPDMPosterior
from bayesmotion.gpdm.priors import GPDMPriors


def at_mode(n_latent, n_trials=4, n_inducing=None):
    rng, time = np.random.default_rng(0), np.arange(12)[:, None]
    mixing = rng.normal(size=(3, 8)) / 2
    paths = [np.sin(time * [0.2, 0.3, 0.45] + rng.uniform(0, 6, 3)) for _ in range(n_trials)]
    sequences = [np.sin(x @ mixing) * 2 + 0.2 * rng.normal(size=(12, 8)) for x in paths]
    sequences[0][3:5, 1] = np.nan
    joint = GPDMPosterior.of(GPDMDensity.of(sequences, n_latent, n_inducing), GPDMPriors())
    return joint, find_mode(joint, 3000, tolerance=1e-10).point


def dense_evidence(joint, point):
    """Laplace in another gauge: on the plane that is orthogonal to the orbit in plain distance."""
    steps = 1e-5 * np.eye(len(point))
    dense = np.array([joint(point - e)[1] - joint(point + e)[1] for e in steps]) / 2e-5
    latent = joint.split(point)[0]
    d, turns = latent.shape[1], []
    for a, b in zip(*np.triu_indices(d, 1), strict=True):
        generator = np.zeros((d, d))
        generator[a, b], generator[b, a] = 1, -1
        turns.append(np.pad((latent @ generator).ravel(), (0, len(point) - latent.size)))
    turns = np.reshape(turns, (-1, len(point)))
    plane = null_space(turns) if d > 1 else np.eye(len(point))
    orbit = (
        np.log({1: 2, 2: 4 * np.pi, 3: 16 * np.pi**2}[d])
        + np.linalg.slogdet(turns @ turns.T)[1] / 2
    )
    precision = plane.T @ dense @ plane
    evidence = joint(point)[0] + orbit - np.linalg.slogdet(precision / (2 * np.pi))[1] / 2
    return evidence, plane @ np.linalg.inv(precision) @ plane.T


@pytest.mark.parametrize("n_latent", [1, 2, 3])
def test_evidence_matches_a_dense_hessian_in_another_gauge(n_latent):
    joint, point = at_mode(n_latent)
    gaussian, (evidence, covariance) = WhitenedPosterior(joint, point), dense_evidence(joint, point)
    assert gaussian.log_evidence == pytest.approx(evidence, abs=0.01)
    assert gaussian.log_evidence_error == 0 and gaussian.distance < 0.01
    colour, logs = gaussian.colour(np.eye(len(point))), np.s_[48 * n_latent :]
    np.testing.assert_allclose(
        (colour**2).sum(axis=0)[logs], covariance.diagonal()[logs], rtol=0.01
    )


def test_a_low_rank_gives_the_evidence_within_its_error():
    joint, point = at_mode(2, n_trials=12, n_inducing=15)
    gaussian = WhitenedPosterior(joint, point, rank=80)
    assert 0 < gaussian.log_evidence_error < 0.5
    error = gaussian.log_evidence - dense_evidence(joint, point)[0]
    assert abs(error) < 4 * gaussian.log_evidence_error


def test_the_correction_restores_small_eigenvalues_that_errors_made_negative():
    rng, true = np.random.default_rng(0), np.r_[1e-6, 1e-5, 1e-4, np.geomspace(0.05, 100, 27)]
    axes = np.linalg.qr(rng.normal(size=(30, 30)))[0]
    matrix, error = axes * true @ axes.T, rng.normal(0, 1e-5, (30, 30)) - 1e-5 * np.eye(30)
    rough = matrix + error + error.T
    assert np.linalg.eigvalsh(rough)[0] < 0
    mended = rough + hessian._correction(matrix.dot, np.eye(30), rough)
    np.testing.assert_allclose(np.linalg.eigvalsh(mended), true, rtol=0.05)


@pytest.mark.parametrize("n_latent", [1, 3])
def test_white_density_has_its_gradient_and_unit_curvature(n_latent):
    joint, point = at_mode(n_latent)
    gaussian, rng = WhitenedPosterior(joint, point), np.random.default_rng(1)
    white, direction = rng.normal(size=(2, len(point)))
    values = [gaussian.log_density(white + s * direction)[0] for s in (-1e-5, 1e-5)]
    together = gaussian.log_densities(white + np.outer([-1e-5, 1e-5], direction))
    np.testing.assert_allclose(together, values, rtol=1e-9)
    slope = gaussian.log_density(white)[1] @ direction
    assert slope == pytest.approx((values[1] - values[0]) / 2e-5, rel=1e-5)
    before, after = (gaussian.log_density(s * direction)[1] for s in (-1e-5, 1e-5))
    assert (before - after) @ direction / 2e-5 == pytest.approx(direction @ direction, rel=0.02)


def test_fixing_the_rotation_keeps_the_integral():
    joint, point = at_mode(3)
    size = 48 * 3
    # A density with a known integral: a narrow Gaussian around the orbit.
    latent, width = joint.split(point)[0], 1e-3

    class Tube:
        split, bands, side_by_side = joint.split, joint.bands, joint.side_by_side

        def __call__(self, x):
            left, _, right = np.linalg.svd(latent.T @ joint.split(x)[0])
            offset = x - np.r_[(latent @ left @ right).ravel(), point[size:]]
            return -offset @ offset / (2 * width**2), -offset / width**2

    spreads = np.linalg.eigvalsh(latent.T @ latent)
    orbit = np.log(16 * np.pi**2) + np.log(spreads + np.roll(spreads, 1)).sum() / 2
    expected = orbit + (len(point) - 3) * np.log(np.sqrt(2 * np.pi) * width)
    gaussian = WhitenedPosterior(Tube(), point)
    assert gaussian.log_evidence == pytest.approx(expected, abs=1e-3)


def test_a_point_far_from_a_mode_is_indefinite():
    joint, point = at_mode(2)
    point[:96] = np.random.default_rng(0).normal(size=96)
    with pytest.raises(np.linalg.LinAlgError):
        WhitenedPosterior(joint, point)


def test_volume_of_the_orthogonal_group():
    volumes = np.exp([log_orthogonal_volume(d) for d in (1, 2, 3, 4)])
    np.testing.assert_allclose(volumes, [2, 4 * np.pi, 16 * np.pi**2, 32 * np.pi**4])
