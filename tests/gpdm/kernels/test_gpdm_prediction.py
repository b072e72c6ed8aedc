import numpy as np
import pytest
from scipy.linalg import solve_triangular
from scipy.signal import lfilter
from scipy.spatial.distance import cdist

from bayesmotion.gpdm.kernels.banded import band_cholesky
from bayesmotion.gpdm.kernels.density import GPDMDensity, lagged
from bayesmotion.gpdm.kernels.draws import redraw_channels
from bayesmotion.gpdm.kernels.posterior import GPDMPosterior
from bayesmotion.gpdm.kernels.prediction import LearntGPDM
from bayesmotion.gpdm.kernels.projection import NewTrial, Projector
from bayesmotion.gpdm.kernels.reconstruction import ResidualProcess
from bayesmotion.gpdm.priors import GPDMPriors


@pytest.fixture(params=[None, 8], ids=["exact", "sparse"])
def learnt(request):
    sequences = list(np.random.default_rng(0).normal(size=(3, 9, 4)).cumsum(axis=1) / 2)
    sequences[0][2:7, 1] = np.nan
    joint = GPDMPosterior.of(GPDMDensity.of(sequences, 2, request.param), GPDMPriors())
    return LearntGPDM.at(joint, joint.start())


def textbook(gp, inputs, targets, new, column):
    """Predictive moments from dense matrices; with inducing points, by the Nystrom kernel."""
    centres = gp.function.centres * gp.lengthscale

    def smooth(a, b):
        distance = cdist(a / gp.lengthscale, b / gp.lengthscale, "sqeuclidean")
        return gp.amplitude**2 * np.exp(-distance / 2)

    def linear(a, b):
        return a * gp.linear_sd**2 @ b.T if len(gp.linear_sd) else 0

    def kernel(a, b):
        if len(centres) == len(inputs):
            return smooth(a, b) + linear(a, b)
        among = smooth(centres, centres) + 1e-8 * gp.amplitude**2 * np.eye(len(centres))
        return smooth(a, centres) @ np.linalg.solve(among, smooth(centres, b)) + linear(a, b)

    seen = ~np.isnan(targets[:, column])
    cross = kernel(new, inputs[seen])
    gain = cross @ np.linalg.inv(kernel(inputs[seen], inputs[seen]) + np.eye(seen.sum()))
    variance = np.diag(smooth(new, new) + linear(new, new) - gain @ cross.T)
    return gain @ targets[seen, column], variance * gp.noise[column] ** 2


def test_both_functions_match_textbook_regression(learnt):
    rng, later = np.random.default_rng(1), learnt.dynamics.frames[2]
    past = lagged(learnt.latent, later)
    for gp, inputs, targets in (
        (learnt.mapping, learnt.latent, learnt.posterior.density.mapping.values),
        (
            learnt.transition,
            past,
            learnt.latent[later] - past @ learnt.dynamics.prior_transition(2),
        ),
    ):
        new = rng.normal(size=(5, inputs.shape[1]))
        for column in (0, 1):
            expected = textbook(gp, inputs, targets, new, column)
            np.testing.assert_allclose(np.array(gp.moments(new))[..., column], expected, atol=1e-6)


def test_a_new_trials_gradient_matches_finite_differences(learnt):
    rng = np.random.default_rng(1)
    values, path = rng.normal(size=(6, 4)), rng.normal(size=12)
    values[2] = values[4, 0] = np.nan
    trial = NewTrial(learnt, values)
    expected = [(trial(path + e)[0] - trial(path - e)[0]) / 2e-5 for e in 1e-5 * np.eye(12)]
    np.testing.assert_allclose(trial(path)[1], expected, rtol=1e-4, atol=1e-4)


def test_the_next_frames_likelihood_integrates_to_one(learnt):
    values = learnt.posterior.density.mapping.values[9:15]
    path, longer = Projector(learnt)(values), np.r_[values, np.full((1, 4), np.nan)]
    # Away from the fitted steps, the dynamics' own uncertainty outweighs the process noise.
    far = 3 * np.r_[path.latent, path.latent[-1:]]
    bands = [NewTrial(learnt, v).band(far[: len(v)].ravel()) for v in (values, longer)]
    shorter, whole = (np.log(band_cholesky(band)[0]).sum() for band in bands)
    variance = learnt.transition.moments(lagged(far, np.array([6])))[1]
    assert variance.min() > learnt.transition.noise.max() ** 2
    sd = np.sqrt(variance + learnt.transition.noise**2)
    assert whole - shorter == pytest.approx(-np.log(sd).sum(), abs=1e-6)


def test_redrawn_channels_have_the_predictive_moments(learnt):
    rng, joint = np.random.default_rng(2), learnt.posterior
    logs, mapping = joint.split(learnt.point)[2], joint.density.mapping
    draws = np.array([redraw_channels(mapping, learnt.latent, logs, rng) for _ in range(600)])
    mean, variance = learnt.mapping.moments(learnt.latent)
    z = (draws - mean) / np.sqrt(variance + learnt.mapping.noise**2)
    assert np.abs(z.mean(axis=0)).max() < 0.2
    assert z.std() == pytest.approx(1, abs=0.03)


def test_sampled_steps_have_the_predictive_spread(learnt):
    starts = np.tile(learnt.latent[:2], (4000, 1, 1))
    steps = learnt.continued(starts, 3, np.random.default_rng(0))[:, 2]
    variance = learnt.transition.moments(starts[:1, ::-1].reshape(1, 4))[1][0]
    sd = np.sqrt(variance + learnt.transition.noise**2)
    np.testing.assert_allclose(steps.std(axis=0), sd, rtol=0.05)
    assert (
        np.abs(steps.mean(axis=0) - learnt.continued(starts[:1], 3, None)[0, 2]) < 0.1 * sd
    ).all()


def test_autoregression_is_recovered_and_bridges_gaps_like_dense_conditioning():
    series = lfilter([1], [1, -1.2, 0.5], np.random.default_rng(0).normal(size=20_000))[:, None]
    series[::50] = np.nan
    process = ResidualProcess.fit(series, np.arange(20_000) % 100)
    last = process.filters[-1, :, 0]
    np.testing.assert_allclose(last / last[0], [1, -1.2, 0.5, 0], atol=0.03)

    time, values = np.r_[0:9, 0:2, 0:6], series[1:18].copy()
    gaps = np.isin(np.arange(17), [0, 4, 5, 8, 9, 14])
    values[gaps] = np.nan
    rows = process.filters[np.minimum(time, 3), :, 0]
    root = solve_triangular(sum(np.diag(rows[k:, k], -k) for k in range(4)), np.eye(17), lower=True)
    covariance = root @ root.T
    np.testing.assert_allclose(covariance.diagonal(), 1)
    gain = covariance[:, ~gaps] @ np.linalg.inv(covariance[~gaps][:, ~gaps])
    mean, variance = process.bridge(values, time)
    np.testing.assert_allclose(mean, gain @ values[~gaps], atol=1e-9)
    np.testing.assert_allclose(
        variance[:, 0], np.diag(covariance - gain @ covariance[~gaps]), atol=1e-9
    )
