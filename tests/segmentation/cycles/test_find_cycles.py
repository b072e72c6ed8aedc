"""`segment(scale="cycle")` on recordings whose cycles are known."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import butter, sosfiltfilt

import bayesmotion as bm
from bayesmotion.cli import main
from bayesmotion.simulate import cyclic_movement
from bayesmotion.simulate.moves import unit_noise


def segment(recording, **options):
    return bm.segment(recording, "cycle", draws=200, random_seed=0, progressbar=False, **options)


def cycles(result, recording=0):
    table = bm.segment_table(result).query(f"label == 0 and recording == {recording}")
    return table[["start", "stop"]].to_numpy()


def low_passed(n_frames):
    white = np.random.default_rng(0).normal(size=(n_frames, 1))
    return sosfiltfilt(butter(4, 0.04, output="sos"), white, axis=0)


def assert_same_cycles(found, truth, frames):
    """All the cycles but at most one at an end, within `frames` after one common shift."""
    assert abs(len(found) - len(truth)) <= 1
    nearest = truth[np.abs(found[:, None, 0] - truth[:, 0]).argmin(axis=1)]
    errors = (found - nearest)[1:-1]
    assert np.abs(errors - np.median(errors)).max() <= frames


@pytest.fixture(scope="module")
def walk():
    return cyclic_movement(12, 4, random_seed=0)


@pytest.fixture(scope="module")
def strides(walk):
    return segment(walk)


def test_strides_follow_each_other_and_the_rows_fill_the_recording(walk, strides):
    found, table = cycles(strides), bm.segment_table(strides)
    assert_same_cycles(found, walk.attrs["boundaries"], 8)
    assert (found[1:, 0] == found[:-1, 1]).all()
    assert [*table["start"], walk.sizes["time"]] == [0, *table["stop"]]
    for end in ("start", "stop"):
        assert table[end].between(table[f"{end}_lower"], table[f"{end}_upper"]).all()
    assert strides["posterior"]["n_cycles"].median() == len(found)
    drawn = strides["segmentations"].to_dataset().to_dataframe().groupby("draw")
    assert (drawn["start"].first() == 0).all() and drawn["start"].is_monotonic_increasing.all()
    n_cycles = drawn["label"].agg(lambda label: (label == 0).sum())
    np.testing.assert_array_equal(n_cycles, strides["posterior"]["n_cycles"].values.ravel())


def test_cut_returns_the_cycles_as_recorded(walk, strides):
    trials, (start, stop) = bm.cut(walk, strides), cycles(strides)[2]
    np.testing.assert_array_equal(trials["start_frame"], cycles(strides)[:, 0])
    np.testing.assert_array_equal(trials[2, : stop - start], walk[0, start:stop])
    np.testing.assert_array_equal(strides["observed_data"]["y"], walk)
    average = bm.prepare.normalise_time(trials, 101).mean("trial")
    np.testing.assert_allclose(strides["mean_cycle"]["mean"], average, atol=0.05)


def test_a_result_is_saved_summarised_and_reported(strides, tmp_path):
    bm.save(strides, tmp_path / "strides.nc")
    again = bm.load(tmp_path / "strides.nc")
    assert bm.summary(again).startswith(f"{len(cycles(strides))} cycles (90% interval")
    bm.report(again, tmp_path / "strides.html")
    page = (tmp_path / "strides.html").read_text(encoding="utf-8")
    assert "cyclic hidden Markov model" in page and "its number of cycles" in page


def test_plots_count_cycles_and_name_one_of_several_recordings(walk, strides):
    def title(result, recording):
        return bm.plot_segments(result, recording)[0].figure.get_suptitle().split(" (")[0]

    assert title(strides, 0) == f"{len(cycles(strides))} cycles"
    both = bm.as_trials([walk.values[0], walk.values[0, :600]], rate=100)
    result = segment(both.assign_coords(file=("trial", ["long.csv", "short.csv"])))
    count, ax = len(cycles(result, 1)), bm.plot_segment_count(result, 1)
    assert title(result, 1) == f"{count} cycles in short.csv"
    assert ax.get_title("left") == "Number of cycles in short.csv"
    assert max(ax.patches, key=lambda bar: bar.get_height()).get_center()[0] == pytest.approx(count)


def test_repetitions_with_long_pauses_each_get_their_own_start_and_end():
    lifts = cyclic_movement(8, duration=2, pauses=(0.3, 40), rate=50, random_seed=1)
    found, truth = cycles(segment(lifts)), lifts.attrs["boundaries"]
    assert found.shape == truth.shape
    assert np.abs(found - truth).max() < 25  # the first fifth of a repetition hardly moves


@pytest.mark.parametrize(
    "options",
    [{"harmonics": (0.4, 1.0)}, {"harmonics": (1.0,), "n_channels": 1}, {"speed_up": 2.0}],
    ids=["halves alike", "one sine", "twice the pace"],
)
def test_a_stride_is_neither_halved_nor_doubled(options):
    walk = cyclic_movement(16, random_seed=2, **options)
    found, lengths = cycles(segment(walk)), np.diff(walk.attrs["boundaries"])
    assert abs(len(found) - 16) <= 1
    assert np.diff(found).mean() == pytest.approx(lengths.mean(), rel=0.05)


@pytest.mark.parametrize(
    "values",
    [
        np.random.default_rng(0).normal(size=(1500, 3)),
        np.random.default_rng(0).normal(size=(1500, 3)).cumsum(axis=0),
        unit_noise((1500, 1), 0.015, np.random.default_rng(0)),
        low_passed(30_000),
        np.diff(low_passed(12_000), axis=0),
        bm.simulate.minimum_jerk(n_moves=12, n_channels=4, random_seed=0).values[0],
        np.linspace(0, 1, 300)[:, None],
    ],
    ids=["white", "random walk", "smooth", "low-passed", "its velocity", "reaches", "ramp"],
)
def test_noise_and_free_movement_have_no_cycles(values):
    recording = bm.as_trials(values, rate=100)
    result = segment(recording)
    assert bm.segment_table(result)["label"].tolist() == [-1]
    assert bm.summary(result).startswith("0 cycles")
    assert "no whole cycle was found" in bm.methods_paragraph(result)
    with pytest.raises(ValueError, match="no cycles were found"):
        bm.cut(recording, result)


def test_free_movement_and_a_long_gap_lie_between_the_cycles(walk):
    steps = walk.values[0]
    free = steps.mean(axis=0) + unit_noise((500, 4), 0.01, np.random.default_rng(0))
    gap = np.full((400, 4), np.nan)
    found = cycles(
        segment(bm.as_trials(np.concatenate([steps, free, steps, gap, steps]), rate=100))
    )
    middles = found.mean(axis=1)
    edges = np.cumsum([0, len(steps), 500, len(steps), 400, len(steps)])
    counts = np.histogram(middles, edges)[0]
    assert not counts[1::2].any() and np.abs(counts[::2] - 12).max() <= 1


def test_the_intervals_of_starts_are_narrow_and_cover():
    walk = cyclic_movement(60, random_seed=5)
    table, edges = (
        bm.segment_table(segment(walk)).query("label == 0"),
        walk.attrs["boundaries"][:, 0],
    )
    table = table[table["start"].between(edges[0], edges[-1])]
    phase = np.interp(table["start"], edges, range(60))
    landmark = np.angle(np.exp(2j * np.pi * phase).mean()) / (2 * np.pi)
    true = np.interp(np.round(phase - landmark) + landmark, range(60), edges).round()
    assert np.mean((table["start_lower"] <= true) & (true <= table["start_upper"])) > 0.8
    assert np.median(table["start_upper"] - table["start_lower"]) <= 3  # of 110 frames


def test_raw_emg_is_seen_through_its_envelope():
    drive = cyclic_movement(10, 4, rate=1000, noise=0, random_seed=3)
    rng = np.random.default_rng(0)
    result = segment(np.exp(drive) * rng.normal(size=drive.shape))
    assert_same_cycles(cycles(result), drive.attrs["boundaries"], 120)
    assert "envelope" in bm.summary(result)


def test_markers_that_cross_the_room_and_have_gaps(walk, strides):
    markers = walk + np.linspace(0, 200, walk.sizes["time"])[:, None]
    markers[0, 300:420, 1] = markers[0, 700:715] = np.nan
    assert_same_cycles(cycles(segment(markers)), cycles(strides), 8)


def test_a_crank_angle_has_one_cycle_a_turn():
    crank = bm.as_trials((3.0 * np.arange(1500)) % 360 - 180, rate=100, units="deg")
    np.testing.assert_allclose(np.diff(cycles(segment(crank))), np.full((12, 1), 120), atol=3)


def test_cycles_start_at_one_phase_in_all_recordings_and_calls(walk, strides):
    values, starts = walk.values[0], cycles(strides)[:, 0]
    together = segment(bm.as_trials([values[:640], values[640::2]], rate=[100, 50]))
    alone = segment(bm.as_trials(values[333:], rate=100))
    found = cycles(together), 640 + 2 * cycles(together, 1), 333 + cycles(alone)
    for own in found:
        assert len(own) >= 4
        assert np.abs(own[:, :1] - starts).min(axis=1).max() <= 7


def test_a_recording_unlike_the_others_keeps_its_cycles_and_their_phase():
    usual = cyclic_movement(12, random_seed=0)
    odd = cyclic_movement(12, duration=0.75, harmonics=(1, 0.1, 0.6), random_seed=0)
    noise = unit_noise((900, 6), 0.01, np.random.default_rng(0))
    recordings = bm.as_trials(
        [usual.values[0]] * 3 + [odd.values[0] * [1, -1, 1, -1, 1, -1], noise], rate=100
    )
    result, phases = segment(recordings), []
    for i, walk in ((0, usual), (3, odd)):
        starts, truth = cycles(result, i)[:, 0], walk.attrs["boundaries"][:, 0]
        assert abs(len(starts) - 12) <= 1
        phases.append(np.exp(2j * np.pi * np.interp(starts[1:-2], truth, range(12))).mean())
    assert abs(np.angle(phases[0] / phases[1])) < 2 * np.pi * 0.05
    assert "Recordings without a whole cycle: 4." in bm.summary(result)
    row = next(line for line in bm.summary(result).splitlines() if line.split()[:1] == ["3"])
    assert row.split()[1] == str(len(cycles(result, 3)))
    errors = abs(result["curve"]["fitted"] - recordings) / recordings.std("time")
    assert errors[3].mean() < 0.3  # its curve is its own ring's, and not the mean of all the cycles
    n_rings = int(result["method"]["ring"].max()) + 1
    assert len(bm.CycleModel().build(recordings).free_RVs) == 9 * n_rings > 9


def test_a_ring_that_was_rejected_is_not_reported_as_a_mean_cycle(walk):
    idle = np.random.default_rng(0).normal(0, 0.05, (1000, 4)).cumsum(axis=0)
    result = segment(bm.as_trials([walk.values[0], idle], rate=100))
    assert result["method"]["ring"].values.tolist() == [0, 1] and not len(cycles(result, 1))
    assert "mean cycles" not in bm.summary(result)
    assert "groups" not in bm.methods_paragraph(result)


def test_a_small_difference_between_halves_is_not_taken_for_straying():
    walk = cyclic_movement(harmonics=(0.3, 1.0), random_seed=12)
    assert abs(len(cycles(segment(walk))) - 20) <= 1


def bumps(sizes, rests, rng, n_frames=100):
    """A smooth movement for each row of `sizes`, each followed by that many frames of rest."""
    time = np.linspace(0, 1, n_frames, endpoint=False)[:, None]
    shapes = np.sin(np.pi * time) ** 2 * np.cos(np.pi * time * np.arange(sizes.shape[1]))
    parts = [np.pad(shapes @ own, ((0, n), (0, 0))) for own, n in zip(sizes, rests, strict=True)]
    values = np.concatenate(parts)
    return values + rng.normal(0, 0.005, values.shape)


def test_people_who_move_the_other_side_keep_their_repetitions():
    rng = np.random.default_rng(0)
    usual, recordings = rng.normal(size=(3, 6)) * [1, 1, 1, 0.1, 0.1, 0.1], []
    for sizes in [usual] * 4 + [usual[:, ::-1]] * 2:
        own = sizes + rng.normal(0, 0.1, (3, 6)) + rng.normal(0, 0.1, (8, 3, 6))
        recordings.append(bumps(own, rng.integers(20, 200, 8), rng))
    result = segment(bm.as_trials(recordings, rate=50))
    assert [len(cycles(result, i)) for i in range(6)] == [8] * 6


def test_a_rest_stays_in_its_cycle_as_it_grows_longer():
    rng = np.random.default_rng(0)
    rests = np.linspace(15, 65, 20).astype(int)
    values = bumps(np.tile(rng.normal(size=(4, 3)), (20, 1, 1)), rests, rng)
    found = cycles(segment(bm.as_trials(values, rate=100)))
    assert len(found) >= 19 and (found[1:, 0] == found[:-1, 1]).all()


def test_repetitions_without_pauses_may_stray_smoothly_from_their_mean():
    walk = cyclic_movement(12, 4, harmonics=(1.0,), noise=0.01, random_seed=0)
    strays = unit_noise(walk.shape[1:], 0.012, np.random.default_rng(0))
    result = segment(walk / walk.std("time") + 0.5 * strays)
    assert result["method"]["form"].item() == "loose"
    assert abs(len(cycles(result)) - 12) <= 1


@pytest.mark.parametrize("as_span", [tuple, np.array, None])
def test_an_example_sets_the_phase(walk, as_span):
    truth = walk.attrs["boundaries"]
    later = np.round(truth[:, 0] + 0.3 * np.diff(truth)[:, 0]).astype(int)
    example = as_span(later[3:5] / 100) if as_span else walk.values[0, later[3] : later[4]]
    starts = cycles(segment(walk, example=example))[:, 0]
    np.testing.assert_allclose(starts[:10], later[:10], atol=7)


def test_an_example_that_finds_nothing_is_questioned(walk):
    assert "check that the example is one whole cycle" in bm.summary(segment(walk, example=walk))


def test_a_typical_duration_chooses_the_step_over_the_stride():
    walk = cyclic_movement(12, 3, harmonics=(0.3, 1.0), random_seed=4)
    assert abs(len(cycles(segment(walk, typical_duration=0.55))) - 25) <= 2


@settings(max_examples=3)
@given(st.floats(1e-3, 1e3), st.floats(-100, 100))
def test_units_and_redundant_channels_change_nothing(walk, strides, scale, offset):
    values = scale * walk.values[0] + offset
    values = np.column_stack([values, values[:, 1], np.ones(len(values))])
    np.testing.assert_array_equal(cycles(segment(bm.as_trials(values, rate=100))), cycles(strides))


def test_the_prior_probability_of_cycles_enters_their_posterior():
    short = cyclic_movement(2, 2, random_seed=0)
    method = segment(short, priors=bm.CyclePriors(cyclic=1e-9))["method"]
    odds = 1e-9 * np.exp(method["log_bayes_factor"].item())
    assert method["cyclic_probability"].item() == pytest.approx(odds / (1 + odds))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"example": (3, 99)}, "must lie in the first recording"),
        ({"example": np.ones((50, 3))}, "has 3 channels, not 4"),
        ({"example": (1, 2, 3)}, "or the frames of one cycle"),
        ({"example": (1, 1.02)}, "at least 5 observed frames"),
        ({"example": (1, 2), "typical_duration": 1}, "no other duration"),
        ({"min_duration": 2, "max_duration": 1}, "must be in that order"),
        ({"min_duration": 60}, "room to occur twice"),
        ({"typical_duration": -1}, "typical_duration must be"),
        ({"order": 3}, "do not apply"),
        ({"priors": bm.BinningPriors()}, "CyclePriors"),
    ],
)
def test_bad_input_is_refused(walk, options, message):
    with pytest.raises(ValueError, match=message):
        segment(walk, **options)


def test_the_command_writes_the_cycles_as_trials(walk, strides, tmp_path):
    bm.write(walk, tmp_path / "walk.csv")
    arguments = ["segment", tmp_path / "walk.csv", "--scale", "cycle", "--cut", tmp_path / "cut.nc"]
    assert main([*map(str, arguments), "--quiet"]) == 0
    trials = bm.read(tmp_path / "cut.nc")
    np.testing.assert_allclose(trials["start_frame"], cycles(strides)[:, 0], atol=2)


@pytest.mark.parametrize("foot", ["left", "right"])
def test_a_real_walk_with_a_turn(data_dir, foot):
    sensors = pd.read_csv(data_dir / "gait/imu_sample.csv", header=[0, 1], index_col=0)
    borders = pd.read_csv(data_dir / "gait/stride_borders_sample.csv")
    truth = borders.loc[borders["foot"] == foot, ["start", "end"]].to_numpy()
    found = cycles(segment(bm.as_trials(sensors[f"{foot}_sensor"].to_numpy(), rate=204.8)))
    errors = found[:, None] - truth
    hits = max((np.abs(errors + shift).max(axis=2) <= 10).sum() for shift in range(-110, 110))
    assert 2 * hits / (len(found) + len(truth)) >= 0.95
