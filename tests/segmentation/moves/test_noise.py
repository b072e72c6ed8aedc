import numpy as np
import pytest

import bayesmotion as bm
from bayesmotion.inference.laplace import laplace_approximation
from bayesmotion.segmentation.kernels.stream import Stream
from bayesmotion.segmentation.moves.noise import student_precision
from bayesmotion.segmentation.moves.priors import SCALARS

QUIET = {"draws": 20, "random_seed": 0, "progressbar": False}


@pytest.mark.parametrize(("freedom", "n_channels"), [(3, 3), (3, 1), (1.5, 3)])
def test_student_noise_has_no_boundary(freedom, n_channels):
    values = np.random.default_rng(16).standard_t(freedom, (600, n_channels))
    assert bm.segment(values, clean=False, **QUIET)["segments"].sizes["segment"] == 1


def test_moves_are_found_under_student_noise():
    stream = bm.simulate.minimum_jerk(6, 4, rate=50, noise=0, random_seed=0)
    noisy = stream + 0.01 * np.random.default_rng(0).standard_t(2.5, stream.shape)
    assert bm.score_boundaries(bm.segment(noisy, **QUIET), stream.attrs["boundaries"])["f1"] == 1


def test_an_outlier_is_discounted_and_a_step_is_not():
    values = np.random.default_rng(0).normal(size=(400, 1)) + 50 * (np.arange(400) >= 200)[:, None]
    values[100] = 20
    precision = student_precision(Stream(values), 4.0, 1e-3)
    assert precision[100] == pytest.approx(5 / (4 + 20**2), rel=0.4)
    assert precision[198:202].min() > 0.3 and np.median(precision) == 1


def test_the_fit_is_near_the_mode_of_the_pymc_model():
    trials = bm.simulate.minimum_jerk(4, 2, rate=40, cutoff=8, random_seed=0)
    specification = bm.MoveModel(order=5, priors=bm.MovePriors(independent_channels=0.5))
    result, model = specification.fit(trials, **QUIET), specification.build(trials)
    assert result["method"]["correlation_time"] > 1.5 and result["method"]["evidence_power"] < 1
    both = model.compile_fn([model.logp(), model.dlogp()], mode="FAST_COMPILE")

    def density(theta):
        point = {f"log_{name}": theta[i] for i, name in enumerate(SCALARS)}
        return both(point | {"log_noise": theta[len(SCALARS) :]})

    fitted = np.log(np.hstack([result["hyperparameters"][name] for name in (*SCALARS, "noise")]))
    gaussian = laplace_approximation(density, fitted)
    assert gaussian.converged and gaussian.peak - density(fitted)[0] < 1
    assert gaussian.log_evidence == pytest.approx(result["orders"]["log_evidence"].item(), abs=2)


def test_priors_and_a_typical_duration_reach_the_model():
    trials = bm.simulate.minimum_jerk(4, 2, rate=40, random_seed=0)
    priors = bm.MovePriors(correlation_time=3)
    result = bm.segment(trials, order=5, typical_duration=1.5, priors=priors, **QUIET)
    assert result["method"]["correlation_time"] == pytest.approx(3)
    assert result["method"]["shortest"] == 15
    assert result["hyperparameters"]["boundary_odds"].item() == pytest.approx(1 / 60, rel=0.1)
    with pytest.raises(ValueError, match="take MovePriors"):
        bm.segment(trials, priors=bm.BinningPriors())
    with pytest.raises(ValueError, match="correlation_time"):
        bm.MovePriors(correlation_time=0.5)
