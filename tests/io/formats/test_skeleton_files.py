import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from bayesmotion.io.reading import read
from bayesmotion.trials.skeleton import Skeleton

ORDERS = st.sampled_from(["XYZ", "XZY", "YXZ", "YZX", "ZXY", "ZYX"])


def text(values):
    return " ".join(map(repr, np.ravel(values).tolist()))


def bvh(offsets, values, root="ZXY", knee="XYZ", frame_time="0.00833333"):
    turns = [" ".join(f"{axis}rotation" for axis in order) for order in (root, knee)]
    return (
        f"HIERARCHY\nROOT rig:hip\n{{\nOFFSET {text(offsets[0])}\n"
        f"CHANNELS 6 Xposition Yposition Zposition {turns[0]}\n"
        f"JOINT rig:left knee {{\n\tOFFSET {text(offsets[1])}\n\tCHANNELS 3 {turns[1]}\n"
        f"\tEnd Site\n\t{{ OFFSET {text(offsets[2])} }}\n}}\n}}\n"
        f"MOTION\nFrames: {len(values)}\nFrame Time: {frame_time}\n"
        + "".join(text(row) + " \n" for row in values)
    )


@given(st.integers(0, 999), ORDERS, ORDERS)
def test_bvh_reads_back_and_matches_scipy_kinematics(tmp_path_factory, seed, root, knee):
    rng = np.random.default_rng(seed)
    offsets, values = rng.normal(size=(3, 3)), rng.uniform(-180, 180, (4, 9))
    path = tmp_path_factory.mktemp("bvh") / "a.bvh"
    path.write_text(bvh(offsets, values, root, knee))
    trials = read(path)
    np.testing.assert_array_equal(trials[0], values)
    assert (trials.rate, trials.channel[6]) == (120, f"left knee_r{knee[0].lower()}")
    hip = Rotation.from_euler(root, values[:, 3:6], degrees=True)
    shank = hip * Rotation.from_euler(knee, values[:, 6:], degrees=True)
    expected = np.cumsum([values[:, :3], hip.apply(offsets[1]), shank.apply(offsets[2])], axis=0)
    positions = Skeleton.of(trials).positions(trials[0])
    np.testing.assert_allclose(positions, expected.swapaxes(0, 1), atol=1e-9)


@pytest.mark.parametrize(
    ("frame_time", "rate"),
    [
        (".0083333", 120),
        ("0.033333", 30),
        ("0.016683", 59.94),
        ("0.01", 100),
        ("0.008", 125),
        ("0.0167", 60),
    ],
)
def test_bvh_rates(tmp_path, frame_time, rate):
    (tmp_path / "a.bvh").write_text(bvh(np.eye(3), np.ones((2, 9)), frame_time=frame_time))
    assert read(tmp_path / "a.bvh").rate == rate


def test_bvh_files_must_share_their_rotation_order(tmp_path):
    (tmp_path / "a.bvh").write_text(bvh(np.eye(3), np.ones((2, 9))))
    (tmp_path / "b.bvh").write_text(bvh(2 * np.eye(3), np.ones((2, 9))))
    both = read(tmp_path)
    assert "bones differ" in both.attrs["notes"]
    assert list(both.coords["skeleton"]) == list(both.file)
    assert "skeleton" not in read(tmp_path, channels="hip").attrs
    (tmp_path / "b.bvh").write_text(bvh(np.eye(3), np.ones((2, 9)), knee="ZYX"))
    with pytest.raises(ValueError, match=r"b\.bvh: left knee turns .* another order"):
        read(tmp_path)


def test_no_truncated_bvh_passes_as_whole(tmp_path):
    whole = bvh(np.eye(3), np.ones((3, 9)))
    for size in range(0, len(whole) - 6, 3):
        (tmp_path / "a.bvh").write_text(whole[:size])
        with pytest.raises(ValueError, match=r"a\.bvh: .*(empty|truncated)"):
            read(tmp_path / "a.bvh")


def write_acclaim(folder, vectors, axes, values, order="XYZ"):
    dofs = " ".join(f"r{axis.lower()}" for axis in order)
    bones = "".join(
        f"begin\nid {i}\nname {name}\ndirection {text(vectors[i] / 2)}\nlength 2\n"
        f"axis {text(axes[i])} {order}\ndof {dof}\nlimits (-9 9)\n(-9 9)\nend\n"
        for i, (name, dof) in enumerate([("femur", dofs), ("tibia", "rx")])
    )
    (folder / "s1.asf").write_text(
        ":units\nangle deg\n:root\norder TX TY TZ RX RY RZ\naxis XYZ\nposition 0 0 0\n"
        f"orientation 0 0 0\n:bonedata\n{bones}:hierarchy\nbegin\nroot femur\nfemur tibia\nend\n"
    )
    (folder / "s1_walk.amc").write_text(
        ":FULLY-SPECIFIED\n:DEGREES\n"
        + "".join(
            f"{i + 1}\nroot {text(row[:6])}\nfemur {text(row[6:9])}\ntibia {text(row[9])}\n"
            for i, row in enumerate(values)
        )
    )
    return folder / "s1_walk.amc"


@given(st.integers(0, 999), ORDERS)
def test_amc_reads_back_and_matches_scipy_kinematics(tmp_path_factory, seed, order):
    rng = np.random.default_rng(seed)
    vectors, axes = rng.normal(size=(2, 3)), rng.uniform(-90, 90, (2, 3))
    values = rng.uniform(-180, 180, (4, 10))
    trials = read(
        write_acclaim(tmp_path_factory.mktemp("amc"), vectors, axes, values, order).parent
    )
    np.testing.assert_array_equal(trials[0], values)

    fixed = order.lower()  # SciPy's lower case is about the room's axes
    rest = Rotation.from_euler(fixed, axes[:, ["xyz".index(a) for a in fixed]], degrees=True)
    root = Rotation.from_euler("xyz", values[:, 3:6], degrees=True)
    femur = (
        root * rest[0] * Rotation.from_euler(fixed, values[:, 6:9], degrees=True) * rest[0].inv()
    )
    tibia = femur * rest[1] * Rotation.from_euler("x", values[:, 9:], degrees=True) * rest[1].inv()
    foot = values[:, :3] + femur.apply(vectors[0]) + tibia.apply(vectors[1])
    positions = Skeleton.of(trials).positions(trials[0])
    np.testing.assert_allclose(positions.sel(point="tibia_end"), foot, atol=1e-9)


def test_amc_with_a_cut_a_wrong_skeleton_or_none(tmp_path):
    path = write_acclaim(tmp_path, np.eye(3), np.zeros((2, 3)), np.ones((3, 10)))
    asf = tmp_path / "s1.asf"
    whole, skeleton = path.read_text(), asf.read_text()
    path.write_text(whole[:-12])
    with pytest.raises(ValueError, match=r"walk\.amc: frame 3 .*truncated"):
        read(path)
    path.write_text(whole)
    for changed, cause in [
        (skeleton[:-10], r"s1\.asf: .*truncated"),
        (skeleton.replace("dof rx\n", "dof rx ry\n"), "1 values for tibia"),
        (skeleton.replace("femur tibia", "femur tibia femur"), "femur twice"),
    ]:
        asf.write_text(changed)
        with pytest.raises(ValueError, match=cause):
            read(path)
    asf.unlink()
    trials = read(path)
    assert list(trials.channel[5:7]) == ["root_rz", "femur_1"]
    assert "No ASF" in trials.attrs["notes"] and "skeleton" not in trials.attrs


def test_a_real_walker_keeps_a_foot_planted(data_dir):
    """With a wrong rotation order or axis, the stance foot would slide or leave the floor."""
    trials = read(data_dir / "cmu" / "35_01.amc")
    positions = Skeleton.of(trials).positions(trials[0])
    feet = positions.sel(point=["ltoes", "rtoes"]).values
    speeds = np.linalg.norm(np.diff(feet, axis=0), axis=2)
    pace = np.linalg.norm(np.diff(positions.sel(point="root"), axis=0), axis=1).mean()
    assert np.median(speeds.min(axis=1)) < 0.15 * pace
    assert np.ptp(feet[..., 1].min(axis=1)) < 0.05 * positions.sel(point="root", axis="y").mean()


def test_a_real_bvh_matches_a_walk_down_its_text(data_dir):
    path = data_dir / "formats" / "cmu_kick.bvh"
    trials = read(path)
    row, stack, expected = iter(trials.values[0, 200]), [(np.zeros(3), Rotation.identity())], []
    pattern = r"OFFSET([^A-Z}]+)(?:CHANNELS \d([^\n]+))?|\}"
    for match in re.finditer(pattern, path.read_text().partition("MOTION")[0]):
        if match[0] == "}":
            stack.pop()
            continue
        (place, turn), step = stack[-1], np.array(match[1].split(), float)
        own = Rotation.identity()
        for word in (match[2] or "").split():
            if word.endswith("position"):
                step["XYZ".index(word[0])] = next(row)
            else:
                own = own * Rotation.from_euler(word[0], next(row), degrees=True)
        stack.append((place + turn.apply(step), turn * own))
        expected.append(stack[-1][0])
    np.testing.assert_allclose(Skeleton.of(trials).positions(trials[0, 200]), expected, atol=1e-9)
