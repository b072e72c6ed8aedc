import struct

import ezc3d
import numpy as np
import pytest

import bayesmotion as bm
from bayesmotion.io.reading import read
from bayesmotion.trials.container import unpad
from bayesmotion.trials.events import events_of


def write_c3d(path, points, labels, *, analog=None, first=0, events=(), **parameters):
    """`points` is (time, point, 3), at 100 Hz."""
    file = ezc3d.c3d()
    file["header"]["points"]["first_frame"] = first
    file["parameters"]["POINT"]["RATE"]["value"] = [100.0]
    file["parameters"]["POINT"]["UNITS"]["value"] = ["mm"]
    file["parameters"]["POINT"]["LABELS"]["value"] = labels
    file["data"]["points"] = np.concatenate([points.T, np.ones_like(points.T[:1])])
    for name, value in parameters.items():
        file.add_parameter("POINT", name, value)
    if analog is not None:
        file["parameters"]["ANALOG"]["RATE"]["value"] = [100.0 * len(analog) / len(points)]
        file["parameters"]["ANALOG"]["LABELS"]["value"] = ["EMG"] * analog.shape[1]
        file["data"]["analogs"] = analog.T[None]
    for context, label, time in events:
        file.add_event([time // 60, time % 60], context, label)
    file.write(str(path))
    return path


def points(n_frames, n_points):
    return np.random.default_rng(0).integers(1, 999, (n_frames, n_points, 3)).astype(float)


def test_angles_stored_as_points_are_in_degrees(tmp_path):
    values = points(5, 3)
    values[0, 1] = 0
    labels = ["Bo:LKNE", "Bo:Hip", "Bo:LKneeMoment"]
    path = write_c3d(tmp_path / "a.c3d", values, labels, ANGLES=["Bo:Hip"])
    trials = read(path)
    assert list(trials.joint) == ["LKNE"] * 3 + ["Hip"] * 3
    assert list(trials.unit) == ["mm"] * 3 + ["deg"] * 3
    np.testing.assert_array_equal(trials[0], values[:, :2].reshape(5, 6))
    assert "moments" in trials.attrs["notes"]
    np.testing.assert_array_equal(read(path, block="angles")[0], values[:, 1])
    np.testing.assert_array_equal(read(path, block="Moments")[0], values[:, 2])
    np.testing.assert_array_equal(read(path, channels="lkne")[0], values[:, 0])
    with pytest.raises(ValueError, match=r"no block 'analog'; it has motion, markers"):
        read(path, block="analog")


def test_repeated_and_over_255_labels_are_all_kept(tmp_path):
    values = points(3, 300)
    labels = ["A", "A", "A_2"] + [f"M{i}" for i in range(297)]
    trials = read(write_c3d(tmp_path / "a.c3d", values, labels))
    assert list(trials.joint[::3]) == ["A", "A_3", "A_2", *labels[3:]]
    np.testing.assert_array_equal(trials[0], values.reshape(3, -1))


def test_occluded_markers_are_missing_never_zero(tmp_path):
    values = points(6, 2)
    values[1, 0], values[3, 1], values[4, 1, 0] = np.nan, 0, 0
    trials = read(write_c3d(tmp_path / "a.c3d", values, ["A", "B"]))
    values[3, 1] = np.nan
    np.testing.assert_array_equal(trials[0], values.reshape(6, 6))


def test_analog_channels_and_events_count_from_the_first_frame(tmp_path):
    analog = np.arange(100.0).reshape(50, 2)
    events = [("Left", "Foot Strike", 61.04), ("General", "Go", 61.01)]
    path = write_c3d(
        tmp_path / "a.c3d", points(10, 1), ["A"], analog=analog, first=6100, events=events
    )
    trials = read(path, block="analog")
    assert (list(trials.channel), trials.rate) == (["EMG", "EMG_2"], 500)
    np.testing.assert_array_equal(trials[0], analog)
    assert (
        events_of(trials) == events_of(read(path)) == [[("Go", 0.01), ("Left Foot Strike", 0.04)]]
    )
    assert events_of(read(path, rate=50))[0][0] == ("Go", 0.02)


def test_unlabelled_points_are_not_matched_between_files(tmp_path):
    write_c3d(tmp_path / "a.c3d", points(4, 2), ["A", "*1"])
    write_c3d(tmp_path / "b.c3d", points(4, 3), ["*0", "*2", "A"])
    trials = read(tmp_path)
    np.testing.assert_array_equal(trials[1], points(4, 3)[:, 2])
    assert "Unlabelled" in trials.attrs["notes"]


@pytest.mark.parametrize("n_frames", [40_000, 70_000])
def test_more_frames_than_the_header_can_count(tmp_path, n_frames):
    values = points(n_frames, 1)
    trials = read(write_c3d(tmp_path / "a.c3d", values, ["A"]))
    np.testing.assert_array_equal(trials[0], values[:, 0])


def test_no_truncated_file_passes_as_whole(tmp_path):
    whole = write_c3d(tmp_path / "a.c3d", points(40, 2), ["A", "B"]).read_bytes()
    end = (struct.unpack_from("<H", whole, 16)[0] - 1) * 512 + 40 * 32
    for size in (*range(0, end, 16), 1, 515, end - 1):
        (tmp_path / "a.c3d").write_bytes(whole[:size])
        with pytest.raises(ValueError, match=r"a\.c3d: .*(empty|truncated|C3D)"):
            read(tmp_path / "a.c3d")


@pytest.mark.parametrize(
    ("after", "offset", "value", "cause"),
    [
        (b"", 0, b"time,hip", "does not start"),
        (b"", 2, b"\xff\xff", "differ in their points"),
        (b"", 16, b"\0\0", "before the parameters"),
        (b"", 515, b"\x07", "processor"),
        (b"LABELS", 3, b"\x07" + b"\xff" * 7, "damaged"),
        (b"LABELS", 0, b"\x01\0", "damaged"),
        (b"RATE", 4, struct.pack("<f", np.nan), "POINT:RATE"),
    ],
)
def test_damaged_headers_are_refused(tmp_path, after, offset, value, cause):
    data = bytearray(write_c3d(tmp_path / "a.c3d", points(40, 2), ["A", "B"]).read_bytes())
    at = data.index(after) + len(after) + offset
    data[at : at + len(value)] = value
    (tmp_path / "a.c3d").write_bytes(data)
    with pytest.raises(ValueError, match=rf"a\.c3d: .*{cause}"):
        read(tmp_path / "a.c3d")


@pytest.mark.parametrize(
    "changed",
    [b"\xce\0\xff\x01\0\xc8" + b"d" * 200, b"\x06\0\xff\0x\0"],
    ids=["long description", "character without dimensions"],
)
def test_unusual_but_valid_parameters(tmp_path, changed):
    path = write_c3d(tmp_path / "a.c3d", points(4, 1), ["A"], events=[("", "Go", 0.01)])
    whole, usual = path.read_bytes(), b"SUBJECTS\x06\0\xff\x01\0\0"
    end = (struct.unpack_from("<H", whole, 16)[0] - 1) * 512
    head = bytearray(whole[:end].replace(usual, b"SUBJECTS" + changed).ljust(end + 512, b"\0"))
    head[16] += 1
    assert usual in whole
    path.write_bytes(head + whole[end:])
    np.testing.assert_array_equal(read(path)[0], points(4, 1)[:, 0])


def test_a_folder_with_gaps_goes_through_find_strategies(tmp_path):
    lifts = bm.simulate.lifts(6, 3, stance="narrow", output="markers", random_seed=1)
    rng = np.random.default_rng(1)
    for i, values in enumerate(unpad(lifts)):
        markers = 1000 * values.reshape(len(values), -1, 3) + [*rng.normal(0, 1000, 2), 0]
        for start in (0, *rng.integers(len(values), size=3)):
            markers[start : start + 8, rng.integers(markers.shape[1])] = np.nan
        markers[:, 0] *= np.nan if i == 3 else 1
        write_c3d(tmp_path / f"lift{i}.c3d", markers, lifts["joint"].values[::3].tolist())
    found = bm.find_strategies(read(tmp_path), max_depth=1, random_seed=0, progressbar=False)
    pairs = set(zip(found["strategies"]["label"].values, lifts["strategy"].values, strict=True))
    assert len(pairs) == len(dict(pairs)) == 2
