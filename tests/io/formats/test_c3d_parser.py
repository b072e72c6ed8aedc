"""C3D files written byte by byte, as the specification allows and as writers do."""

import struct

import ezc3d
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from bayesmotion.io.reading import read

POINTS = np.arange(1.0, 13).reshape(4, 3)
INTEL, DEC, MIPS = 84, 85, 86


def c3d(
    analog=(0, 1, 2, 3),
    *,
    floats=True,
    processor=INTEL,
    header=(),
    changes=(),
    groups=(),
    integer_order=None,
    description=b"\0",
    points=POINTS,
    tail=b"",
):
    """One marker `A` in 4 frames at 100 Hz, and one analog channel with these stored values."""
    order = ">" if processor == MIPS else "<"

    def reals(values):
        if processor != DEC:
            return np.asarray(values, order + "f4").tobytes()
        return (4 * np.array(values, "<f4", ndmin=1)).view("<u2").reshape(-1, 2)[:, ::-1].tobytes()

    def record(name, group, body):
        link = struct.pack(order + "H", len(body) + 2)
        return struct.pack("bb", len(name), group) + name.encode() + link + body

    def parameter(number, name, value):
        dims = [1] if name in ("LABELS", "OFFSET", "SCALE") and number > 1 else []  # one a channel
        if isinstance(value, str):
            dims = [len(value), *[1] * (name == "LABELS" or (name == "UNITS" and number > 1))]
            return (
                struct.pack("bB", -1, len(dims))
                + bytes(dims)
                + value.encode("cp1252")
                + description
            )
        if isinstance(value, float):
            return bytes([4, len(dims), *dims]) + reals(value) + b"\0"
        stored = struct.pack((integer_order or order) + "H", value % 65536)
        return bytes([2, len(dims), *dims]) + stored + b"\0"

    n_points, samples, scale = points.shape[1] // 3, len(analog) // 4, -1.0 if floats else 1.0
    values = {
        **{"POINT:USED": n_points, "POINT:FRAMES": 4, "POINT:SCALE": scale, "POINT:RATE": 100.0},
        **{"POINT:DATA_START": 4, "POINT:UNITS": "mm", "POINT:LABELS": "A"},
        **{"ANALOG:USED": min(samples, 1), "ANALOG:RATE": 100.0 * max(samples, 1)},
        **{"ANALOG:GEN_SCALE": 1.0, "ANALOG:SCALE": 1.0, "ANALOG:OFFSET": 0},
        **{"ANALOG:LABELS": "C1", "ANALOG:UNITS": "N"},
    } | dict(changes)
    own = {name: {} for name in ("POINT", "ANALOG")}
    for key, value in values.items():
        own[key.partition(":")[0]] |= {} if value is None else {key.partition(":")[2]: value}
    chain = bytes([1, 0x50, 2, processor])
    for number, (group, members) in enumerate([*own.items(), *groups], 1):
        chain += record(group, -number, b"\0")
        chain += b"".join(
            record(name, number, parameter(number, name, v)) for name, v in members.items()
        )
    counts = {"points": n_points, "analog": samples, "first": 1, "last": 4} | dict(header)
    head = b"\2\x50" + struct.pack(order + "5H", *counts.values(), 0) + reals(scale)
    head += struct.pack(order + "2H", 4, samples) + reals(100)
    frames = np.hstack([points, np.zeros((4, n_points)), np.reshape(analog, (4, samples))])
    data = reals(frames) if floats else (frames % 65536).astype(order + "u2").tobytes()
    return head.ljust(512, b"\0") + chain.ljust(1024, b"\0") + (data + tail).ljust(512, b"\0")


UNSIGNED = {"ANALOG:FORMAT": "UNSIGNED"}
COUNT = [0, 1, 2, 3]
VARIANTS = {  # the file, and its analog values
    "plain": (c3d(), COUNT),
    "unsigned floats": (
        c3d(range(32800, 32804), changes=UNSIGNED | {"ANALOG:OFFSET": 32800}),
        COUNT,
    ),
    "unsigned integers": (
        c3d(range(32766, 32770), floats=False, changes=UNSIGNED | {"ANALOG:OFFSET": 32767}),
        [-1, 0, 1, 2],
    ),
    "unsigned, unstated": (
        c3d(range(32766, 32770), floats=False, changes={"ANALOG:OFFSET": 32768}),
        [-2, -1, 0, 1],
    ),
    "negative offset": (c3d(range(-50, -46), floats=False, changes={"ANALOG:OFFSET": -50}), COUNT),
    "scales": (
        c3d(
            floats=False,
            changes={"ANALOG:OFFSET": 1, "ANALOG:SCALE": -2.0, "ANALOG:GEN_SCALE": 0.25},
        ),
        [0.5, 0, -0.5, -1],
    ),
    "scaled points": (c3d(floats=False, points=4 * POINTS, changes={"POINT:SCALE": 0.25}), COUNT),
    "no analog rate": (c3d(changes={"ANALOG:RATE": None}), COUNT),
    "no analog scales": (c3d(changes={"ANALOG:SCALE": None, "ANALOG:OFFSET": None}), COUNT),
    "header counts channels": (c3d(range(8), header={"analog": 1}), list(range(8))),
    "repeated group": (
        c3d(groups=[("PROCESSING", {"Mass": 70.0}), ("PROCESSING", {"Height": 1.7})]),
        COUNT,
    ),
    "DEC": (c3d(processor=DEC), COUNT),
    "big-endian floats": (c3d(processor=MIPS), COUNT),
    "big-endian integers": (c3d(processor=MIPS, floats=False), COUNT),
    "big-endian but for its counts": (c3d(processor=MIPS, integer_order="<"), COUNT),
    "no length of a description": (c3d(description=b""), COUNT),
    "long description": (c3d(description=b"\x82" + b"d" * 130), COUNT),
}


def saved(folder, data):
    (folder / "a.c3d").write_bytes(data)
    return folder / "a.c3d"


@pytest.mark.parametrize("name", VARIANTS)
def test_points_and_analog_values_follow_the_specification(tmp_path, name):
    data, expected = VARIANTS[name]
    markers, analog = (read(saved(tmp_path, data), block=block) for block in (None, "analog"))
    np.testing.assert_array_equal(markers[0], POINTS)
    assert (list(markers.channel), markers.rate) == (["A_x", "A_y", "A_z"], 100)
    assert (analog.values.ravel().tolist(), analog.rate) == (expected, 25 * len(expected))


def test_a_unit_in_windows_text(tmp_path):
    assert read(saved(tmp_path, c3d(changes={"ANALOG:UNITS": "°"})), block="analog").unit == "deg"


@pytest.mark.parametrize("size", [1616, 2048], ids=["unpadded", "padded"])
def test_a_count_of_one_frame_too_many_adds_no_frame(tmp_path, size):
    with pytest.warns(UserWarning, match="says 5 frames and it has 4"):
        trials = read(saved(tmp_path, c3d(changes={"POINT:FRAMES": 5})[:size]))
    np.testing.assert_array_equal(trials[0], POINTS)


def test_a_file_without_parameters_is_named_as_such(tmp_path):
    data = c3d()
    with pytest.raises(ValueError, match="has no parameters"):
        read(saved(tmp_path, data[:516] + bytes(1020) + data[1536:]))


def test_segments_of_a_file_with_rotations_only(tmp_path):
    angles = np.radians([0, 100, 200, 300])
    poses = np.tile(np.eye(4), (4, 1, 1))
    poses[:, :3, :3] = Rotation.from_rotvec(angles[:, None] * [0, 0, 1]).as_matrix()
    poses[:, :3, 3] = [[x, 2, 3] for x in range(1, 5)]
    stored = np.column_stack([poses.swapaxes(1, 2).reshape(4, 16), np.ones(4)]).astype("<f4")
    group = [("ROTATION", {"USED": 1, "DATA_START": 4, "RATIO": 1, "LABELS": "seg_4X4"})]

    def trials():
        return read(
            saved(tmp_path, c3d((), points=np.empty((4, 0)), groups=group, tail=stored.tobytes()))
        )

    expected = np.column_stack(
        [poses[:, :3, 3], np.cos(angles / 2), np.zeros((4, 2)), np.sin(angles / 2)]
    )
    np.testing.assert_allclose(trials()[0], expected, atol=1e-6)
    assert list(trials().channel[2:5]) == ["seg_z", "seg_qw", "seg_qx"]
    stored[1, 16] = -1
    assert trials()[0].isnull().all("channel").values.tolist() == [False, True, False, False]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", ["plain", "scales"])
def test_a_damaged_byte_gives_trials_or_an_error_that_names_the_file(tmp_path, name):
    rng, refused = np.random.default_rng(0), 0
    for at in [*range(24), *rng.integers(512, 830, 60)]:
        data = bytearray(VARIANTS[name][0])
        data[at] = rng.choice([0, 127, 128, 255])
        try:
            read(saved(tmp_path, data), block="analog" if at % 2 else None)
        except ValueError as error:
            assert "a.c3d: " in str(error)
            refused += 1
    assert refused > 20


@pytest.mark.parametrize(
    "name", ["vicon_static", "vicon_walk_gaps", "optitrack_walk", "stoop_lift"]
)
def test_real_points_match_another_parser(data_dir, name):
    path = data_dir / "formats" / f"{name}.c3d"
    expected = ezc3d.c3d(str(path))["data"]["points"][:3].T
    values = read(path, block="points").values[0].reshape(expected.shape)
    seen = (expected != 0).any(axis=2)
    np.testing.assert_allclose(values[seen], expected[seen], rtol=1e-6)
