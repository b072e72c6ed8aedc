"""Inputs that are hard on any analysis. Each must give the answer that clean data give."""

from functools import cache

import numpy as np
import pytest
from scipy.spatial import procrustes
from sklearn.metrics import adjusted_rand_score

import bayesmotion as bm
from bayesmotion.trials.container import unpad

QUIET = {"random_seed": 0, "progressbar": False}


def clean(values):
    return values


def spikes(values, sds=10):
    """One frame of one channel jumps, in every third trial."""
    rng, size = np.random.default_rng(0), sds * np.concatenate(values).std(axis=0)
    for trial in values[::3]:
        channel = rng.integers(trial.shape[1])
        trial[rng.integers(len(trial)), channel] += rng.choice([-1, 1]) * size[channel]
    return values


def huge_spikes(values):
    return spikes(values, 1000)


def wrapping(values):
    """Angles that lie around 180 degrees, and are stored between -180 and 180."""
    centre = np.concatenate(values).mean(axis=0)
    return [(trial - centre) % 360 - 180 for trial in values]


def partly_constant(values):
    """A further channel, from a sensor that sticks a third of the way through each trial."""
    stuck = [np.minimum(np.arange(len(trial)), len(trial) // 3) for trial in values]
    return [np.c_[trial, trial[frames, 0]] for trial, frames in zip(values, stuck, strict=True)]


def fast_and_slow(values):
    """Every other trial takes three times as long."""
    for i in range(0, len(values), 2):
        frames = np.arange(len(values[i]))
        times = np.linspace(0, frames[-1], 3 * len(frames))
        values[i] = np.column_stack([np.interp(times, frames, c) for c in values[i].T])
    return values


def equal_first_frame(values):
    first = np.mean([trial[0] for trial in values], axis=0)
    return [np.vstack([first, trial[1:]]) for trial in values]


def changed(trials, change):
    """The trials after `change`, with their names and skeleton unless it added a channel."""
    values = change([trial.copy() for trial in unpad(trials)])
    if values[0].shape[1] > trials.sizes["channel"]:
        return bm.as_trials(values)
    labels = {f"{name}s": trials[name].values for name in ("channel", "joint", "unit")}
    return bm.as_trials(values, **labels).assign_attrs(trials.attrs)


def arm(strategy="both", seed=0):
    return bm.simulate.two_link(0.6, 0.05, 20, strategy=strategy, random_seed=seed)


def wide(n_trials=10, n_frames=8):
    """24 joint angles on a chain. In odd trials, the first three bend further."""
    rng, phase = np.random.default_rng(0), np.linspace(0, 1, n_frames)[:, None]
    values = 20 * np.sin(np.pi * phase * rng.uniform(0.5, 1.5, 24))
    values = values + rng.normal(size=(n_trials, n_frames, 24))
    values[1::2, :, :3] += 30 * np.sin(np.pi * phase / 2)
    return bm.as_trials(values, units="deg")


CLUSTERINGS = {
    "bayesian": lambda trials, **k: bm.find_strategies(trials, max_depth=1, **k, **QUIET),
    "published": lambda trials, **k: bm.find_strategies(
        trials, max_depth=1, method="published", **k, **QUIET
    ),
    "jcv": lambda trials, **k: bm.jcv(trials, **k, **QUIET),
    "synergies": lambda trials, **k: bm.kinematic_synergies(trials, **k, **QUIET),
}


@cache
def clustered(method, change, strategy="both", n_strategies=None):
    return CLUSTERINGS[method](changed(arm(strategy), change), n_strategies=n_strategies)


def agreement(result, expected):
    return adjusted_rand_score(result["strategies/label"].values, np.asarray(expected))


@pytest.mark.parametrize("strategy", ["both", "up"])
@pytest.mark.parametrize("change", [spikes, huge_spikes, partly_constant, equal_first_frame])
def test_strategies_are_those_of_clean_trials(change, strategy):
    found, expected = (clustered("bayesian", c, strategy) for c in (change, clean))
    assert agreement(found, arm(strategy)["strategy"]) == 1
    for name in ("strategies/probability", "strategies/outlier"):
        np.testing.assert_allclose(found[name], expected[name], atol=0.05)
    assert np.isfinite(found["posterior/mean_curve"]).all()


def test_spikes_are_counted_and_make_no_strategy():
    trials = bm.simulate.two_link(0.6, 0.05, 40, strategy="up", random_seed=0)
    trials.values[np.arange(0, 40, 4), np.arange(5, 55, 5), 0] += 150
    given = trials.copy()
    found = CLUSTERINGS["bayesian"](trials)
    assert found["tree/support"][0] < 0.5 and trials.identical(given)
    for notes in (bm.summary(found), bm.classify(found, trials).attrs["notes"]):
        assert "spikes: 10." in notes
    assert "spikes" not in bm.summary(clustered("bayesian", clean))


@pytest.mark.parametrize(
    ("method", "change", "strategy"),
    [
        ("published", equal_first_frame, "both"),
        ("jcv", equal_first_frame, "both"),
        ("jcv", fast_and_slow, "up"),
        ("synergies", equal_first_frame, "both"),
        ("synergies", fast_and_slow, "up"),
        ("synergies", wrapping, "both"),
    ],
)
def test_other_methods_cluster_as_on_clean_trials(method, change, strategy):
    # Told two, a method must cut even one strategy, and duration would be the easy way.
    found, expected = (clustered(method, c, strategy, 2) for c in (change, clean))
    assert agreement(found, expected["strategies/label"]) == 1


@pytest.mark.parametrize("change", [spikes, wrapping])
def test_new_trials_are_classified_like_clean_ones(change):
    found, new = clustered("bayesian", clean), arm(seed=1)
    expected = bm.classify(found, new)
    if change is wrapping:  # the same angles, stored between 0 and 360
        result = bm.classify(found, new % 360)
    else:
        result = bm.classify(found, changed(new, change))
    np.testing.assert_allclose(result["probability"], expected["probability"], atol=0.01)
    np.testing.assert_array_equal(result["unlike"], expected["unlike"])


def test_trials_that_begin_alike_are_compared_like_clean_ones():
    result, expected = (
        bm.compare_strategies(clustered("bayesian", c)) for c in (equal_first_frame, clean)
    )
    assert all(np.isfinite(result[f"{n}_upper"]).all() for n in ("included", "band", "peak"))
    assert result["included"].idxmax() == expected["included"].idxmax()
    np.testing.assert_allclose(result["difference"], expected["difference"], atol=3)


@pytest.mark.parametrize("method", ["bayesian", "published", "synergies"])
def test_24_channels_in_10_short_trials(method):
    found = CLUSTERINGS[method](wide(), n_strategies=None if method == "bayesian" else 2)
    assert agreement(found, np.arange(10) % 2) == 1
    if method != "synergies":
        result = bm.compare_strategies(found, by="channel")
        assert np.isfinite(result["included_upper"]).all()
        assert set(np.argsort(result["included"].values)[-3:]) == {0, 1, 2}


def test_joint_contributions_of_10_short_lifts():
    lifts = bm.simulate.lifts(5, 2, stance="narrow", random_seed=0)
    found, expected = (CLUSTERINGS["jcv"](t, n_strategies=2) for t in (lifts[:, ::8], lifts))
    assert np.isfinite(found["contributions/percent"]).all()
    assert agreement(found, expected["strategies/label"]) == 1


def test_an_hmm_has_the_same_states_across_a_wrap():
    fit, expected = (bm.HMM(3).fit(changed(arm("up"), c), **QUIET) for c in (wrapping, clean))
    np.testing.assert_allclose(fit["posterior/state_sd"], expected["posterior/state_sd"], rtol=1e-4)
    assert fit["fit/log_likelihood"].item() == pytest.approx(expected["fit/log_likelihood"].item())


def test_a_partly_constant_channel_keeps_the_latents():
    trials = bm.as_trials(unpad(wide(3, 16)[:, :, :6]))
    latents = [
        bm.GPDM(2).fit(changed(trials, c), **QUIET)["posterior/latent"].values[0, 0]
        for c in (partly_constant, clean)
    ]
    assert procrustes(*latents)[2] < 0.05  # the share of variance unmatched


@cache
def selected(change):
    trials = bm.simulate.mixture("sim", 2, n_trials=6, n_channels=6, n_frames=40, random_seed=0)
    trials = changed(bm.as_trials(20 * trials, units="deg"), change)
    table = bm.select_model(trials, ["sim", "ppca"], range(1, 4), method="map", **QUIET)
    return table["comparison/lap"].to_series().idxmax()


def dead_sensor_removed(values):
    """A further channel, which follows the first and reads 0 throughout every other trial."""
    rng = np.random.default_rng(0)
    values = [np.c_[t, i % 2 * rng.normal(t[:, 0])] for i, t in enumerate(values)]
    return unpad(bm.prepare.remove_dead_sensors(values))


@pytest.mark.parametrize("change", [spikes, wrapping, dead_sensor_removed])
def test_the_same_primitives_are_selected(change):
    assert selected(change) == selected(clean) == ("sim", 2)
