import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy.special import softmax

import bayesmotion as bm
from bayesmotion.cli import main


def swinging(amplitude, pace, lengths, seed=0):
    """Three channels at 100 Hz, in blocks of the given frames."""
    rng = np.random.default_rng(seed)
    amplitude, pace = (np.repeat(np.resize(v, len(lengths)), lengths) for v in (amplitude, pace))
    angle = 2 * np.pi * np.cumsum(pace)[:, None] / 100 + [0.0, 1.0, 2.5]
    return amplitude[:, None] * np.sin(angle) + 0.02 * rng.normal(size=angle.shape)


def activities(values, rate=100, **options):
    trials = bm.as_trials(values, rate=rate)
    return bm.segment(trials, "activity", draws=200, random_seed=0, progressbar=False, **options)


def starts(result):
    return result["segments"]["start"].values[1:]


@pytest.mark.parametrize(
    ("amplitude", "pace", "lengths"),
    [
        ([0, 1], 2, [500] * 5),
        ([1, 3], 1, [1250, 1250]),
        ([3, 1], 1, [400, 900, 450, 600]),
        (1, [1, 1.6], [1000, 400, 1000, 400, 1000]),
    ],
    ids=["rests", "amplitude", "amplitudes", "pace"],
)
def test_changes_of_dynamics_are_found_and_recur(amplitude, pace, lengths):
    result = activities(swinging(amplitude, pace, lengths))
    np.testing.assert_allclose(starts(result), np.cumsum(lengths)[:-1], atol=25)
    assert result["segments"]["label"].values.tolist() == [i % 2 for i in range(len(lengths))]


@pytest.mark.parametrize("frame", [9, 22])
@pytest.mark.parametrize("scale", ["move", "activity"])
def test_a_noiseless_step_in_a_short_series_is_one_boundary(scale, frame):
    values = bm.as_trials(np.repeat([[3.0], [8.0]], [frame, 35 - frame], axis=0), rate=1)
    assert starts(bm.segment(values, scale, progressbar=False)).tolist() == [frame]


@pytest.mark.parametrize("pace", [0.25, 1, 1.9, 5])
def test_a_steady_rhythm_is_one_activity(pace):
    values = swinging(1, pace, [3000])
    assert not len(starts(activities(values)))
    assert not len(starts(activities(np.maximum(values, 0) ** 2)))


@pytest.mark.parametrize("pace", [0.03, 0.077])
def test_a_noiseless_rhythm_at_a_high_rate_is_one_activity(pace):
    values = np.sin(2 * np.pi * pace * np.arange(40_000)[:, None] / 100 + [0.0, 1.0, 2.5])
    assert not len(starts(activities(values, rate=1000)))


@pytest.mark.parametrize(
    "baseline",
    [
        np.linspace(0, 0.5, 6000),
        np.linspace(0, 4, 6000),
        np.random.default_rng(0).normal(0, 0.5 / np.sqrt(6000), 6000).cumsum(),
    ],
    ids=["line", "steep line", "random walk"],
)
def test_a_drifting_baseline_is_no_boundary_and_hides_no_step(baseline):
    values = swinging(1, 1, [6000])
    values[:, 0] += baseline
    assert not len(starts(activities(values)))
    assert len(starts(activities(values, priors=bm.ActivityPriors(drift_ticks=1e9)))) > 1
    values[2500:, 0] += 1
    np.testing.assert_allclose(starts(activities(values)), [2500], atol=25)


def test_a_slow_channel_counts_beside_a_fast_one():
    """A slow sway that gains and loses a small tremor, beside a channel of white noise."""
    rng, frames = np.random.default_rng(0), np.arange(900)
    sway = np.sin(frames / 20) + rng.normal(0, np.repeat([0.002, 0.04, 0.002], 300))
    found = starts(activities(np.column_stack([sway, rng.normal(size=900)]), rate=30))
    np.testing.assert_allclose(found, [300, 600], atol=15)


def test_student_noise_is_one_activity():
    assert not len(starts(activities(np.random.default_rng(0).standard_t(3, (1500, 3)))))


def test_the_time_scale_is_inferred_whatever_the_clock():
    values = swinging([0, 1], 2, [500] * 8)
    for rate in (100, 2):
        typical = activities(values, rate)["posterior"]["typical_duration"]
        assert typical.attrs["units"] == "s"
        assert typical.median() == pytest.approx(500 / rate, rel=0.25)


def test_a_typical_duration_chooses_between_bouts_and_sets_of_them():
    bouts = swinging([0, 1], 2, [300] * 10)
    values = np.concatenate([bouts, swinging(1, 0.7, [3000]), bouts])
    assert len(starts(activities(values, typical_duration=3))) >= 19
    np.testing.assert_allclose(
        starts(activities(values, typical_duration=30)), [3000, 6000], atol=350
    )


@pytest.fixture(scope="module")
def session():
    """Two recordings at different rates and offsets, which share two of their three activities."""
    first = swinging([1, 0, 1], [1, 1, 1], [600, 500, 700])
    second = swinging([0, 1, 1], [1, 2.5, 1], [400, 800, 600], seed=1)[::2] + 0.2
    trials = [bm.as_trials(first, rate=100), bm.as_trials(second, rate=50)]
    return bm.segment(trials, "activity", random_seed=0, progressbar=False)


def test_labels_time_and_bouts_hold_across_recordings(session):
    assert session["segments"]["label"].values.tolist() == [0, 1, 0, 1, 2, 0]
    probability = session["labels"]["probability"]
    np.testing.assert_array_equal(probability.max("label"), session["segments/label_probability"])
    assert (probability.sum("label") <= 1 + 1e-9).all() and probability.max("label").min() > 0.5
    np.testing.assert_allclose(session["activities/seconds"], [[13, 5, 0], [6, 4, 8]], atol=0.3)
    assert session["activities/n_bouts"].values.tolist() == [[2, 1, 0], [1, 1, 1]]
    text = bm.summary(session)
    assert text.startswith("6 segments (90% interval 6 to ") and "of 3 activities" in text
    assert ">0.99" in text and " 1.00" not in text
    assert "53%    3" in text


def test_a_result_saves_whole_and_is_drawn_and_reported(session, tmp_path):
    bm.save(session, tmp_path / "session.nc")
    xr.testing.assert_identical(bm.load(tmp_path / "session.nc"), session)
    widths = sorted(bar.get_width() for bar in bm.plot_activities(session).patches)
    np.testing.assert_allclose(widths, [4, 5, 6, 6, 7, 8], atol=0.3)
    numbers = bm.plot_segments(session, 1)[0].child_axes[0].get_xticklabels()
    assert [number.get_text() for number in numbers] == ["1", "2", "0"]
    plt.close("all")
    bm.report(session, tmp_path / "session.html")
    assert "Gibbs sampling" in (tmp_path / "session.html").read_text()


def test_quadrature_gives_the_posterior_of_the_pymc_model():
    trials = bm.as_trials([swinging([0, 1], 2, [300] * 4), swinging(1, 1, [700])], rate=100)
    specification = bm.ActivityModel()
    drawn = specification.fit(trials, draws=20_000, random_seed=0, progressbar=False)
    drawn = np.log(100 * drawn["posterior"]["typical_duration"].values)
    model = pm.model.transform.conditioning.remove_value_transforms(specification.build(trials))
    logp, dlogp = model.compile_logp(mode="FAST_COMPILE"), model.compile_dlogp(mode="FAST_COMPILE")
    grid = np.linspace(5, 8, 121)
    density = np.array([logp({"log_typical_duration": value}) for value in grid])
    weights = softmax(density)
    mean = weights @ grid
    assert drawn.mean() == pytest.approx(mean, abs=0.02)
    assert drawn.std() == pytest.approx(np.sqrt(weights @ (grid - mean) ** 2), rel=0.1)
    slope = dlogp({"log_typical_duration": grid[60]})
    assert slope == pytest.approx(np.gradient(density, grid)[60], rel=0.01)


def test_label_probabilities_are_those_of_the_pymc_model():
    specification = bm.ActivityModel(priors=bm.ActivityPriors(most_labels=3, bout_ticks=(4.5, 4.5)))
    values = bm.as_trials(swinging([1, 0], 2, [400] * 3), rate=100)
    result = specification.fit(values, random_seed=0, progressbar=False)
    model = specification.build_labels(result)
    fit = model.compile_fn(model["y"], inputs=[model["label"]], mode="FAST_COMPILE")
    every = np.indices((3, 3, 3)).reshape(3, -1).T
    counts = [np.bincount(labels, minlength=3) for labels in every]
    rising = [np.prod([4 / 3 + j for n in own for j in range(n)]) for own in counts]
    exact = softmax(np.log(rising) + [fit({"label": labels}) for labels in every])
    expected = np.bincount(np.count_nonzero(counts, axis=1), exact)[1:]
    found = result["labels"]["count_probability"].reindex(n_labels=[1, 2, 3], fill_value=0)
    assert expected.max() < 0.9
    np.testing.assert_allclose(found, expected, atol=0.1)


def test_priors_change_the_answer_and_are_recorded():
    values = swinging([1, 3], 1, [600, 600])
    deaf = activities(values, priors=bm.ActivityPriors(sensitivity=0.05))
    assert len(starts(activities(values))) == 1 and not len(starts(deaf))
    assert '"sensitivity": 0.05' in deaf.attrs["settings"]
    narrow = bm.ActivityModel(features=bm.ActivityFeatures(most_axes=2))
    assert "projected on 2 axes" in bm.summary(narrow.fit(values, progressbar=False))


@pytest.mark.parametrize("scale", ["move", "activity"])
@pytest.mark.parametrize("clean", [True, False])
def test_observed_data_is_the_input(scale, clean):
    trials = bm.simulate.minimum_jerk(3, 2, rate=30, random_seed=0)
    trials.values[0, 40, 0] += 30
    result = bm.segment(trials, scale, order=3, clean=clean, draws=5, progressbar=False)
    np.testing.assert_array_equal(result["observed_data"]["y"], trials)
    assert ("left out as spikes" in result["method"].attrs["notes"]) == clean


def test_more_channels_than_frames_are_projected_or_refused():
    rng = np.random.default_rng(0)
    values = swinging([0, 1], 8, [40, 40]) @ rng.normal(size=(3, 600))
    np.testing.assert_allclose(starts(activities(values, rate=10)), [40], atol=2)
    with pytest.raises(ValueError, match="too many"):
        activities(np.tile(values, 3) + rng.normal(size=(80, 1800)), rate=10, project=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"typical_duration": -1}, "positive number"),
        ({"typical_duration": 0.001}, "2 or more"),
        ({"typical_duration": 1, "min_duration": 2}, "above typical_duration"),
        ({"priors": bm.MovePriors()}, "take ActivityPriors"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        activities(swinging(1, 1, [300]), **options)


@pytest.mark.parametrize(
    ("kind", "setting"),
    [
        (bm.ActivityPriors, {"typical_ticks": 3}),
        (bm.ActivityFeatures, {"window": 0}),
        (bm.ActivityFeatures, {"most_axes": 2.5}),
    ],
)
def test_bad_priors_and_features_are_refused(kind, setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))} must be a (positive|whole)"):
        kind(**setting)


def test_the_command_takes_a_typical_duration(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("bouts.csv", swinging([0, 1], 2, [300] * 4), delimiter=",")
    options = "--rate 100 --scale activity --typical-duration 3 --no-clean --csv table.csv --quiet"
    assert main(["segment", "bouts.csv", "-o", "bouts.nc", *options.split()]) == 0
    assert pd.read_csv("table.csv")["label"].tolist() == [0, 1, 0, 1]
    assert '"typical_duration": 3.0' in bm.load("bouts.nc").attrs["settings"]


@pytest.mark.parametrize("period", [2, 10 / 3, 6])
def test_empty_frames_between_samples_hide_no_activity(period):
    values = swinging([0, 1, 1, 0], [1, 1, 2, 1], [600] * 4)
    sparse, sampled = np.full_like(values, np.nan), np.arange(0, 2400, period).astype(int)
    sparse[sampled] = values[sampled]
    result = activities(sparse, typical_duration=6)
    np.testing.assert_allclose(starts(result), [600, 1200, 1800], atol=25)
    assert "interpolated between the samples" in bm.summary(result)
    assert "centred on 6 s." in bm.methods_paragraph(result)


def test_the_band_is_wide_where_whole_segments_are_missing():
    values = swinging([0, 1], [1] * 4 + [2] * 3, [600] * 7)  # the pace differs across the gap
    values[1000:3300] = np.nan
    sd = activities(values, typical_duration=6)["curve/sd"].values[0]
    assert (sd[1900:2400] > 0.8 * np.nanstd(values, axis=0)).all() and sd[:400].max() < 0.05
