import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

import bayesmotion as bm
from bayesmotion.cli import main
from bayesmotion.segmentation.hits import count_hits
from bayesmotion.trials.events import encode_events, events_of

QUIET = {"random_seed": 0, "progressbar": False}


@pytest.fixture(scope="module")
def stream():
    trials = bm.simulate.minimum_jerk(6, 4, rate=50, random_seed=0)
    events = [encode_events([("beep", 3.0)])]
    return bm.as_trials(trials, joints=["arm", "arm", "leg", "leg"], subject="=A1", events=events)


@pytest.fixture(scope="module")
def result(stream):
    return bm.segment(stream, **QUIET)


def test_cut_gives_every_frame_once_with_its_labels(stream, result):
    cuts = bm.cut(stream, result)
    frames = np.concatenate(
        [v[:n] for v, n in zip(cuts.values, cuts["n_frames"].values, strict=True)]
    )
    np.testing.assert_array_equal(frames, stream.values[0])
    assert set(cuts["subject"].values) == {"=A1"} and (cuts["rate"] == 50).all()
    beeps = [
        t + start
        for own, start in zip(events_of(cuts), cuts["start_time"].values, strict=True)
        for _, t in own
    ]
    assert beeps == [pytest.approx(3.0)]
    with pytest.raises(ValueError, match="were segmented"):
        bm.cut(stream.isel(time=slice(100)), result)


def test_a_stream_becomes_strategies():
    reach = np.linspace(0, 1, 30, endpoint=False)[:, None]
    reach = reach**3 * (10 - 15 * reach + 6 * reach**2)
    rng = np.random.default_rng(0)
    poses = np.tile([[0.0, 0.0], [1.0, 2.0]], (11, 1))[:21] + rng.normal(0, 0.05, (21, 2))
    values = np.concatenate(poses[:-1, None] + np.diff(poses, axis=0)[:, None] * reach)
    values += rng.normal(0, 0.005, values.shape)
    cuts = bm.cut(values, bm.segment(values, **QUIET))
    label = bm.find_strategies(cuts, n_latent=None, max_depth=1, **QUIET)["strategies"][
        "label"
    ].values
    assert len(label) == 20 and (label[::2] == label[0]).all() and (label[1::2] != label[0]).all()


def test_the_description_reconstructs_the_motion_down_to_its_noise(stream, result):
    description = bm.compress(result)
    error = np.sqrt(((bm.reconstruct(description) - stream) ** 2).mean(("trial", "time")))
    np.testing.assert_allclose(error, description["rmse"])
    np.testing.assert_allclose(error, 0.01, rtol=0.15)
    assert description["n_values"] == 6 * (6 * 4 + 1)
    assert description["compression"] == stream.size / 150
    assert bm.compress(result, order=0)["variance_explained"] < description["variance_explained"]
    poses = bm.key_poses(result)
    assert poses["frame"].values.tolist() == [
        *result["segments"]["start"].values,
        stream.sizes["time"] - 1,
    ]
    np.testing.assert_allclose(poses[:-1], description["pose"], atol=0.04)


@given(*[st.lists(st.integers(0, 60), max_size=8)] * 2)
def test_hits_are_a_largest_matching(found, reference):
    near = np.abs(np.subtract.outer(found, reference)) <= 4
    assert count_hits(found, reference, 4) == near[linear_sum_assignment(near, maximize=True)].sum()


def test_scores_count_hits_misses_and_false_positives(stream, result):
    scores = bm.score_boundaries(result, [0, 20, *stream.attrs["boundaries"][:3]])
    assert [int(scores[name]) for name in ("hits", "misses", "false_positives")] == [3, 1, 2]
    assert scores["f1"] == pytest.approx(2 / 3)
    with pytest.raises(ValueError, match="whole frames"):
        bm.score_boundaries(result, [1.5, 2.7])


def test_the_hit_analysis_finds_the_order_and_the_joints(stream):
    stream = stream.copy()
    stream.values[..., 2:] = np.random.default_rng(0).normal(size=stream[..., 2:].shape)
    sets = {"arms": ["arm"], "legs": "leg"}
    f1 = bm.hit_analysis(stream, stream.attrs["boundaries"], orders=[0, 5], joints=sets, **QUIET)[
        "f1"
    ]
    assert f1.sel(joints="arms", order=5) == 1 and (f1 > 0.6).sum() == 1
    with pytest.raises(ValueError, match="no joint or channel"):
        bm.hit_analysis(stream, [10], joints={"tails": ["tail"]})


def test_the_table_takes_another_probability_for_its_intervals(stream):
    noise = np.random.default_rng(0).normal(0, 0.2, stream.shape)
    result = bm.segment(stream + noise, order=5, draws=4000, **QUIET)
    pd.testing.assert_frame_equal(bm.segment_table(result, ci_prob=0.9), bm.segment_table(result))
    drawn, shares = result["segmentations"]["start"].values, []
    for ci_prob in (0.5, 0.99):
        table = bm.segment_table(result, ci_prob=ci_prob)[1:]
        inside = [(low < drawn) & (drawn <= high) for low, high in table.iloc[:, 4:6].values]
        shares.append(np.sum(inside) / np.count_nonzero(drawn))
    assert 0.5 < shares[0] < 0.85 and shares[1] > 0.98
    with pytest.raises(ValueError, match="between 0 and 1"):
        bm.segment_table(result, ci_prob=95)


def test_exported_text_stays_text(result, tmp_path):
    bm.export_segments(result, tmp_path / "moves.csv")
    table = pd.read_csv(tmp_path / "moves.csv")
    np.testing.assert_allclose(table["start_seconds"], result["segments"]["start"] / 50)
    assert set(table["subject"]) == {"'=A1"}


def test_plots_show_the_result(stream, result):
    signals = bm.plot_segments(result, channels=["channel_1"])
    np.testing.assert_array_equal(signals[0].lines[0].get_ydata(), stream.values[0, :, 1])
    np.testing.assert_array_equal(
        signals[1].lines[0].get_ydata(), result["boundaries"]["probability"][0]
    )
    given = plt.subplots(2)[1]
    assert list(bm.plot_segments(result, channels="channel_1", span=(0, 0.1), axes=given)) == [
        *given
    ]
    assert given[0].get_xlim() == (0, 0.1) and given[1].get_ylim()[1] >= 0.05
    for plot, best in ((bm.plot_segment_count, 6), (bm.plot_segment_order, 5)):
        assert max(plot(result).patches, key=lambda bar: bar.get_height()).get_center()[
            0
        ] == pytest.approx(best)
    assert sum(bool(ax.patches) for ax in bm.plot_key_poses(result)) == 7
    lift = bm.segment(bm.simulate.lifts(1, random_seed=0)[:1], order=2, **QUIET)
    assert sum(len(ax.lines) for ax in bm.plot_key_poses(lift)) == len(bm.key_poses(lift))
    plt.close("all")


def test_the_command_writes_its_files_and_spares_recordings(stream, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("stream.csv", stream.values[0], delimiter=",")
    command = ["segment", "stream.csv", "--rate", "50", "--order", "5", "-o", "moves.nc", "--csv"]
    assert (
        main([*command, "moves.csv", "--figure", "moves.png"]) == main([*command, "moves.csv"]) == 0
    )
    assert "6 moves" in capsys.readouterr().out and (tmp_path / "moves.png").exists()
    assert (
        pd.read_csv("moves.csv")["start"].tolist()
        == bm.load("moves.nc")["segments"]["start"].values.tolist()
    )
    assert main([*command, "stream.csv"]) == 1
    assert np.loadtxt("stream.csv", delimiter=",").shape == stream.shape[1:]
