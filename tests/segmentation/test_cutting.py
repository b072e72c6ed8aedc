import numpy as np
import pytest

import bayesmotion as bm
from bayesmotion.trials.events import encode_events, events_of

T = np.arange(400) / 100


def test_cutting_at_labels_and_at_times():
    events = encode_events(
        [("Strike", 0.5), ("Off", 1.1), ("Strike", 1.5), ("Off", 2.0), ("Strike", 2.7)]
    )
    walk = bm.as_trials(T, rate=100, events=events, subject="a")
    cycles = bm.cut(walk, "strike")
    assert (
        list(cycles["n_frames"].values) == [100, 120]
        and list(cycles["subject"].values) == ["a"] * 2
    )
    np.testing.assert_allclose(cycles[:, 0, 0], cycles["start_time"])
    assert events_of(cycles)[1] == [("Strike", 0), ("Off", pytest.approx(0.5))]
    stances = bm.cut(walk[:, 100::2], "Strike", "Off")
    assert stances[:, 0, 0].item() == 1.5 and stances["n_frames"].item() == 25
    assert list(bm.cut(walk, [1, 2, 4])["n_frames"].values) == [100, 200]
    with pytest.raises(ValueError, match="the labels are: Off, Strike"):
        bm.cut(walk, "Heel")


def test_cutting_keeps_the_recordings_name_and_clock():
    trials = bm.as_trials(np.ones((2, 50, 1)), rate=10, recording=["walk", "run"])
    twice = bm.cut(bm.cut(trials, [1, 4]), [0.5, 2])
    assert list(twice["recording"]) == ["walk", "run"] and list(twice["start_time"]) == [1.5, 1.5]
    assert list(twice["start_frame"]) == [15, 15]
