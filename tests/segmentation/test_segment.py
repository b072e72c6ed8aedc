import tracemalloc

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesmotion as bm
from bayesmotion.simulate.moves import unit_noise


def segment(recording, *args, **options):
    return bm.segment(recording, *args, random_seed=0, progressbar=False, **options)


def starts(result):
    return result["segments"]["start"].values[1:]


def moves(n_channels=4, **options):
    return bm.simulate.minimum_jerk(6, n_channels, **{"rate": 50, "random_seed": 0} | options)


def assert_finds(trials, truth, frames=6, scale="move", **options):
    result = segment(trials, scale, **options)
    assert len(starts(result)) == len(truth), starts(result)
    np.testing.assert_allclose(starts(result), truth, atol=frames)
    probability = result["boundaries"]["probability"]
    assert ((probability >= 0) & (probability <= 1)).all()
    return result


def activities(rate=50.0):
    """Three cyclic activities, the second slow and with pauses, and their boundaries."""
    time = np.arange(round(30 * rate))[:, None] / rate
    walk = np.sin(2 * np.pi * time + [0, 3, 1, 4]) * [0.3, 0.3, 1, 1]
    punch = np.maximum(np.sin(2 * np.pi * time / 2.5 + [0, 3, 0, 3]), 0) ** 2 * [3, 3, 0.1, 0.1]
    jump = np.sin(2 * np.pi * time * 1.5 + [0, 0, 0.3, 0.3]) * 1.5
    values = np.select([time < 9, time < 21.5], [walk, punch], jump)
    values += np.random.default_rng(0).normal(0, 0.02, values.shape)
    return bm.as_trials(values, rate=rate), np.array([9, 21.5]) * rate


@pytest.mark.parametrize("cutoff", [None, 6])
def test_minimum_jerk_moves_are_found_with_order_five(cutoff):
    trials = bm.simulate.minimum_jerk(12, cutoff=cutoff, random_seed=100)
    truth = trials.attrs["boundaries"]
    result = assert_finds(trials, truth)
    assert result["orders"]["probability"].sel(order=5).item() > 0.99
    assert result["method"]["correlation_time"].item() == pytest.approx(
        10 if cutoff else 1, rel=0.25
    )
    low, high = (result["segments"][f"start_{end}"].values[1:] for end in ("lower", "upper"))
    assert np.mean((low <= truth) & (truth <= high)) > 0.7 and np.mean(high - low) < 12
    clean = bm.simulate.minimum_jerk(12, noise=0, random_seed=100).values
    errors = (result["curve"]["fitted"].values - clean) / result["curve"]["sd"].values
    assert 0.85 < np.mean(np.abs(errors) < 1.96) < 0.995


@pytest.mark.parametrize("cutoff", [None, 0.05])
@pytest.mark.parametrize("order", [0, 3])
def test_one_polynomial_has_no_boundary(order, cutoff):
    rng = np.random.default_rng(order)
    trend = np.vander(np.linspace(-1, 1, 600), order + 1) @ rng.normal(size=(order + 1, 3))
    assert_finds(trend + 0.05 * unit_noise(trend.shape, cutoff, rng), [])


@pytest.mark.parametrize("rate", [10, 50, 500])
def test_cycles_are_not_cut_at_any_rate_given_or_not(rate):
    trials, truth = activities(rate)
    assert_finds(trials, truth, rate / 2, "activity")
    assert_finds(trials.values, truth, rate / 2, "activity")


@pytest.mark.parametrize("scale", ["move", "activity"])
@settings(max_examples=2)
@given(st.permutations(range(4)), st.floats(1e-3, 1e3), st.floats(-1e3, 1e3))
def test_units_and_channel_order_change_nothing(scale, order, factor, offset):
    trials = moves() if scale == "move" else activities()[0]
    changed = trials.isel(channel=list(order)) * factor * [1, -1, 1000, 57.3] + offset
    first, second = segment(trials, scale, draws=5), segment(changed, scale, draws=5)
    np.testing.assert_array_equal(starts(first), starts(second))
    np.testing.assert_allclose(
        *(r["boundaries"]["probability"] for r in (first, second)), atol=1e-3
    )


def test_several_recordings_at_their_own_rates():
    parts = [moves(), moves(rate=100, random_seed=1), moves(random_seed=2)]
    result = segment(bm.as_trials(parts, subject=["a", "b", "c"]))
    table = bm.segment_table(result)
    for i, part in enumerate(parts):
        own = table[table["recording"] == i]
        np.testing.assert_allclose(own["start"][1:], part.attrs["boundaries"], atol=6)
        assert own["stop"].tolist() == [*own["start"][1:], part.sizes["time"]]
    assert table["subject"].tolist() == list("aaaaaabbbbbbcccccc")


def test_constant_copied_and_held_channels_change_nothing():
    trials = moves()
    values, plain = trials.values[0], starts(segment(trials))
    extra = np.column_stack([values, np.full(len(values), 3.0), 5 - 2 * values[:, 1]])
    np.testing.assert_array_equal(starts(segment(bm.as_trials(extra, rate=50))), plain)
    values[100:260, 2] = values[100, 2]
    assert "dead sensor" in bm.summary(assert_finds(trials, plain))


@pytest.mark.parametrize("period", [360, 2 * np.pi])
def test_a_wrapping_angle_makes_no_boundary(period):
    trials = moves()
    wrapped = (trials.values[0] * period / 12 + period) % period - period / 2
    np.testing.assert_array_equal(starts(segment(wrapped)), starts(segment(trials.values[0])))


@pytest.mark.parametrize("scale", ["move", "activity"])
def test_spikes_and_gaps_make_no_boundary(scale):
    trials = moves() if scale == "move" else activities()[0]
    plain, frames = starts(segment(trials, scale)), 6 if scale == "move" else 25
    trials.values[0, [0, 33, 120, 300], [0, 1, 2, 1]] += [50, -3, 500, 4]
    assert "spikes: 4" in bm.summary(assert_finds(trials, plain, frames, scale))
    trials.values[0, :5] = trials.values[0, 200:208] = np.nan
    for start in range(10, trials.sizes["time"], 60):
        trials.values[0, start : start + 15, start // 60 % 4] = np.nan
    result = assert_finds(trials, plain, frames, scale)
    assert (
        "observed channels" in bm.summary(result) and np.isfinite(result["curve"]["fitted"]).all()
    )


def test_noiseless_and_flat_stretches():
    assert_finds(np.repeat([0.0, 2.0, 1.0], 70), [70, 140], 0)
    assert_finds(np.interp(np.arange(300), [0, 100, 200, 300], [0, 0, 5, 5]), [100, 200], 1)
    assert_finds(moves(noise=0), moves().attrs["boundaries"])


@pytest.mark.parametrize("n_channels", [1, 200])
def test_few_and_many_channels(n_channels):
    trials = moves(n_channels, noise=0.002)
    result = segment(trials)
    # On one channel, two moves in the same direction can pass for one.
    least = 0.85 if n_channels == 1 else 1
    assert bm.score_boundaries(result, trials.attrs["boundaries"])["f1"] >= least
    assert ("projected" in bm.summary(result)) == (n_channels == 200)
    assert result["curve"]["fitted"].shape == trials.shape


def test_a_long_quiet_stretch_is_not_cut_and_memory_stays_small():
    values = np.random.default_rng(0).normal(size=100_000)
    values[70_001:] += 8
    tracemalloc.start()
    assert_finds(values, [70_001], 0, order=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300e6


def test_departures_can_be_switched_off_and_are_recorded():
    trials = moves(20, rate=100, cutoff=6)
    default = segment(trials, order=5)["method"]
    assert (
        default["n_pruned"] > 0 and default["correlation_time"] > 5 and default["n_features"] < 20
    )
    off = dict.fromkeys(("thin", "temper", "project", "prune", "clean"), False)
    for scale, order in (("move", 5), ("activity", 0)):
        exact = segment(trials.isel(time=slice(300)), scale, order=order, **off)
        assert "Departures" not in bm.summary(exact) and exact["method"]["n_features"] >= 20


@pytest.mark.parametrize("scale", ["move", "activity"])
def test_durations_hold_after_thinning(scale):
    table = bm.segment_table(
        segment(activities(100)[0], scale, min_duration=3, max_duration=7, order=0)
    )
    assert (table["stop"] - table["start"]).between(300, 700).all()


def test_a_result_is_arviz_data_that_saves_whole(tmp_path):
    result = segment(moves(), covariance="auto")
    assert az.summary(result, kind="stats", round_to="none")["mean"].item() == pytest.approx(
        6, abs=0.2
    )
    assert np.isfinite(result["orders"]["log_evidence"]).sum() == 9
    bm.save(result, tmp_path / "moves.nc")
    xr.testing.assert_identical(bm.load(tmp_path / "moves.nc"), result)


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([1.0, 2.0, 4.0], {}, "3 observed frames"),
        (np.ones(50), {}, "constant"),
        (np.arange(50.0), {"scale": "dance"}, "scale must be"),
        (np.arange(50.0), {"min_duration": 1}, "needs the frame rate"),
    ],
)
def test_bad_input_is_refused(values, options, message):
    with pytest.raises(ValueError, match=message):
        segment(values, **options)


def test_real_activities(data_dir):
    labels = pd.read_csv(data_dir / "cmu/86_activities.csv").groupby("recording")["stop_frame"]
    files = {"86_01.amc": "86_01"} | {f"{name}_four_angles.txt": name for name in labels.groups}
    for file, name in files.items():
        result = segment(bm.read(data_dir / "cmu" / file, rate=120), "activity")
        assert bm.score_boundaries(result, labels.get_group(name).values[:-1], 1.0)["f1"] >= 0.85
