import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

import bayesmotion as bm
from bayesmotion.primitives.kernels import fada
from bayesmotion.primitives.kernels.similarity import similarity


def mix(weights, delays, sources):
    turns = np.exp(-2j * np.pi * delays[..., None] * np.arange(1, sources.shape[1] + 1))
    return (weights[..., None] * turns * sources).sum(axis=-2)


def in_time(sources):
    return np.fft.irfft(np.pad(sources, ((0, 0), (1, 0))), 400)


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
def test_one_delayed_source_is_recovered_in_any_unit(free, unit):
    rng = np.random.default_rng(0)
    source, delays = rng.normal(size=(1, 6, 2)) @ [1, 1j], rng.uniform(-0.1, 0.1, (30, 1))
    signals = unit * mix(rng.uniform(0.5, 1, (30, 1)), delays, source)
    found = fada.demix(signals, 1, rng, 200, free=free)
    left = signals - mix(found.weights, found.delays, found.sources)
    assert found.converged and np.linalg.norm(left) < 0.01 * np.linalg.norm(signals)
    assert np.ptp(found.delays - delays) < 1e-3


def test_ica_recovers_the_spectra_of_its_own_model():
    rng = np.random.default_rng(0)
    spectra = rng.exponential(size=(3, 20))
    power = np.abs(rng.exponential(size=(400, 3)) @ spectra + rng.normal(0, 0.3, (400, 20)))
    squares, found = fada.nonnegative_ica(power, 3, rng)
    correlations = np.corrcoef(spectra, found)[:3, 3:]
    assert correlations[linear_sum_assignment(correlations, maximize=True)].min() > 0.9
    assert squares.min() > 0 and np.std(power - squares @ found) < 0.33


def test_a_delay_is_the_best_of_a_fine_search_with_all_weights_refitted():
    rng = np.random.default_rng(0)
    sources, signals = (rng.normal(size=(n, 5, 2)) @ [1, 1j] for n in (3, 4))
    weights, delays = fada.fit_weights_and_delays(signals, sources, np.zeros((4, 3)))
    errors = np.linalg.norm(signals - mix(weights, delays, sources), axis=1) ** 2
    for signal, own, error in zip(signals, delays, errors, strict=True):
        tried = (mix(np.eye(3), np.r_[own[:2], lag], sources) for lag in np.arange(500) / 500)
        least = min(np.linalg.lstsq(c.view(float).T, signal.view(float))[1][0] for c in tried)
        assert error == pytest.approx(least, rel=0.02)


def test_sources_that_share_a_wide_band_are_separated():
    options = {"cutoff": 20, "max_delay": 0.2, "n_trials": 15, "return_truth": True}
    trials, truth = bm.simulate.mixture("amm", 3, random_seed=0, **options)
    signals = np.fft.rfft(trials.values, axis=1)[:, 1:25].transpose(0, 2, 1).reshape(-1, 24)
    rng = np.random.default_rng(0)
    runs = [fada.demix(signals, 3, rng, 200, free=False) for _ in range(2)]
    found = min(runs, key=lambda run: run.error)
    assert similarity(in_time(np.fft.rfft(truth["sources"])[:, 1:-1]), in_time(found.sources)) > 0.9


@pytest.mark.parametrize("free", [False, True])
def test_surplus_sources_and_silent_signals_stay_finite(free):
    signals = np.outer([1, 0, -2, 1], [1j, 0, 0])
    found = fada.demix(signals, 3, np.random.default_rng(0), 100, free=free)
    np.testing.assert_allclose(mix(found.weights, found.delays, found.sources), signals, atol=0.1)


@pytest.mark.parametrize(("fitter", "name"), [("fada", "FADA"), ("general", "free spectra")])
def test_a_demixer_is_reported_as_least_squares_and_not_as_the_bayesian_fit(fitter, name):
    trials = bm.simulate.mixture("amm", 1, n_trials=3, random_seed=0)
    fit = bm.AMM(1, fitter=fitter, n_restarts=1).fit(trials, random_seed=0, progressbar=False)
    paragraph = str(bm.methods_paragraph(fit))
    assert name in paragraph and "least squares" in paragraph and "tempered" not in paragraph
    assert name in str(bm.summary(fit))
