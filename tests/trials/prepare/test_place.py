import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import bayesmotion as bm
from bayesmotion.trials.skeleton import Dof, Joint

LIFTS = bm.simulate.lifts(3, 4, output="markers", random_seed=0)[:, ::4]
LIFTS = bm.as_trials(LIFTS)


def scattered(trials, seed=0):
    """The same movements, all over the room and facing every way."""
    rng = np.random.default_rng(seed)
    points = trials.values.reshape(len(trials), trials.sizes["time"], -1, 3)
    turns = Rotation.from_euler("z", rng.uniform(-3, 3, (len(trials), 1))).as_matrix()
    moved = points @ turns[:, None].mT + rng.normal(size=(len(trials), 1, 1, 3)) * [3, 3, 0]
    return trials.copy(data=moved.reshape(trials.shape))


def distances(trials):
    """Between all trials' markers: the same for any common place and heading."""
    points = trials.values[:, 8].reshape(-1, 3)
    return np.linalg.norm(points[:, None] - points, axis=2)


@pytest.mark.parametrize("unit", ["m", ""])
def test_place_and_heading_leave_no_trace(unit):
    moved = bm.as_trials(scattered(LIFTS), units=unit)
    placed = bm.prepare.remove_place(moved)
    np.testing.assert_allclose(
        distances(placed), distances(bm.prepare.remove_place(LIFTS)), atol=1e-4
    )
    assert placed["place_x"].std() > 1 and "heading about z" in placed.attrs["notes"]


def test_trials_that_share_a_place_hardly_move_and_new_ones_join_them():
    placed = bm.prepare.remove_place(LIFTS)
    assert abs(placed - LIFTS).mean() < 0.03
    again = bm.prepare.remove_place(scattered(LIFTS[:2], seed=1), like=placed)
    np.testing.assert_allclose(again, placed[:2, : again.sizes["time"]], atol=1e-9)


def test_gaps_stay_and_the_vertical_is_found():
    y_up = scattered(LIFTS)
    y_up.values[:] = np.roll(y_up.values.reshape(*y_up.shape[:2], -1, 3), -1, axis=3).reshape(
        y_up.shape
    )
    y_up.attrs.clear()
    y_up[0, :, 15:18] = y_up[1, :3] = y_up[2, 4:9, :3] = np.nan
    placed = bm.prepare.remove_place(y_up)
    np.testing.assert_array_equal(placed.isnull(), y_up.isnull())
    assert "heading about y" in placed.attrs["notes"] and placed[:, 5].std("trial").max() < 0.3


def test_angles_are_left_alone():
    angles = bm.simulate.lifts(3, 4, random_seed=0)
    names = [f"{joint}_{axis}" for joint in "abcdefg" for axis in "xyz"]
    for trials in (angles, bm.as_trials(angles.values, channels=names)):
        assert bm.prepare.remove_place(trials).identical(trials)


def test_an_opensim_pelvis_starts_at_the_origin_facing_forwards():
    t = np.linspace(0, 1, 40)
    local = Rotation.from_euler("ZXY", np.column_stack([10 + 5 * t, 3 * t, 200 * t]), degrees=True)
    path = np.column_stack([2 * t, 0.9 + 0.1 * t, 0.2 * t**2])
    names = ["pelvis_tilt", "pelvis_list", "pelvis_rotation", "pelvis_tx", "pelvis_ty", "pelvis_tz"]
    walks = []
    for heading, shift in [(0, [0, 0, 0]), (150, [4, 0, -2])]:
        turn = Rotation.from_euler("y", heading, degrees=True)
        walks.append(
            np.hstack([(turn * local).as_euler("ZXY", degrees=True), turn.apply(path) + shift])
        )
    placed = bm.prepare.remove_place(bm.as_trials(walks, channels=names))
    np.testing.assert_allclose(placed[1], placed[0], atol=1e-9)
    np.testing.assert_allclose(placed[0, :, 3:], path, atol=1e-9)
    np.testing.assert_allclose(placed["place_heading"], [0, 150], atol=1e-9)


def turned_root(trial, order, heading, columns=(3, 4, 5), slides=(0, 1, 2)):
    """A y-up recording elsewhere in the room. `columns` hold the root's intrinsic rotations."""
    values, turn = trial.values[0].copy(), Rotation.from_euler("y", heading, degrees=True)
    root = Rotation.from_euler(order, values[:, columns], degrees=True)
    values[:, columns] = (turn * root).as_euler(order, degrees=True)
    values[:, slides] = turn.apply(values[:, slides]) + np.array([heading, 0, -heading])
    return trial.copy(data=values[None])


def assert_alike(trials):
    placed = bm.prepare.remove_place(trials)
    np.testing.assert_allclose(placed[1], placed[0], atol=1e-6)
    return placed


@pytest.mark.parametrize("channels", [None, ["hip", "rThigh"]])
def test_a_reference_pose_or_a_choice_of_channels_does_not_hide_the_heading(data_dir, channels):
    kick = bm.read(data_dir / "formats/cmu_kick.bvh", channels=channels)[:, :40]
    other = turned_root(kick, "ZYX", 130)
    other[0, 0, 3:6] = kick[0, 0, 3:6]  # the first frame is a T-pose, which always faces forwards
    placed = assert_alike([kick, other])
    assert placed["place_heading"].diff("trial").item() == pytest.approx(130)


def test_an_acclaim_root_is_known_without_its_skeleton(data_dir, tmp_path):
    walk = bm.read(data_dir / "cmu/35_01.amc", rate=120)[:, :40]
    bm.write([walk, turned_root(walk, "ZYX", 170, (5, 4, 3))], tmp_path / "walks.csv")
    assert_alike(bm.read(tmp_path / "walks.csv"))


def test_opensim_states_name_the_pelvis_by_its_path(data_dir):
    walk = bm.read(data_dir / "formats/opencap_walk.mot")
    paths = [f"/jointset/a_joint/{name}/value" for name in walk["channel"].values]
    assert_alike(
        bm.as_trials([walk, turned_root(walk, "ZXY", 180, (0, 1, 2), (3, 4, 5))], channels=paths)
    )


def free_body(joint, parent=None):
    dofs = {k: tuple(Dof(axis, f"{joint}_{k}{axis}") for axis in "xyz") for k in "tr"}
    return Joint(joint, parent, rotations=dofs["r"], translations=dofs["t"])


def wandering(*joints):
    """A body whose last joint travels, and whose first six channels are that joint's."""
    names = [dof.channel for joint in joints[::-1] for dof in joint.translations + joint.rotations]
    values = np.linspace(0, 1, 30)[:, None] * [3, 0.2, 1, 10, 40, 5, *[0] * (len(names) - 6)]
    skeleton = bm.Skeleton(joints, up="y").to_json()
    return bm.as_trials(values, channels=names).assign_attrs(skeleton=skeleton)


def test_the_hips_are_placed_below_a_root_that_stays_at_the_origin():
    body = wandering(free_body("reference"), free_body("hips", "reference"))
    assert_alike([body, turned_root(body, "XYZ", 100)])


def test_heading_is_no_strategy_to_the_baselines():
    body = wandering(free_body("hips"))
    skeleton = bm.Skeleton((free_body("hips"), Joint("hand", "hips", (1, 1, 0))), up="y")
    bodies = bm.as_trials([turned_root(body, "XYZ", heading) for heading in (0, 0, 170, 170)])
    percent = bm.jcv(bodies, skeleton=skeleton, n_strategies=1)["contributions/percent"]
    np.testing.assert_allclose(percent[2], percent[0], atol=1e-6)

    here, anywhere = (
        bm.kinematic_synergies(t, n_strategies=2, random_seed=0) for t in (LIFTS, scattered(LIFTS))
    )
    np.testing.assert_array_equal(anywhere["strategies/label"], here["strategies/label"])
    assert "place_heading" in anywhere["strategies"].coords
    assert "place in the room" in str(bm.summary(anywhere))


def test_a_second_pass_keeps_the_vertical_and_the_record():
    once = bm.prepare.remove_place(scattered(LIFTS).drop_attrs(), up="x")
    assert "heading about z" not in bm.prepare.remove_place(once).attrs["notes"]
    once = bm.prepare.remove_place(scattered(LIFTS))
    twice = bm.prepare.remove_place(once)
    for name in ("place_x", "place_y", "place_heading"):
        np.testing.assert_allclose(twice[name], once[name], atol=1e-3)


def test_a_marker_on_the_wall_changes_nothing():
    moved = scattered(LIFTS)
    wall = np.where(moved.isnull()[..., :3], np.nan, [5.0, 1.0, 2.0])
    names = [*moved["channel"].values, "wall_x", "wall_y", "wall_z"]
    both = bm.as_trials(np.concatenate([moved, wall], axis=2), channels=names, units="m")
    placed = bm.prepare.remove_place(both)
    np.testing.assert_allclose(placed[..., :-3], bm.prepare.remove_place(moved), atol=1e-9)
    np.testing.assert_array_equal(placed[..., -3:], wall)


def repeated(data_dir, markers, error):
    """Twenty copies of a real lift, in metres, whose markers were put on with that error."""
    lift = bm.read(data_dir / "formats/stoop_lift.c3d", channels=markers)
    values = lift.values / 1000 + np.random.default_rng(0).normal(0, error, (20, 1, lift.shape[2]))
    return bm.as_trials(values, channels=lift["channel"].values, units="m")


def test_a_slender_pose_is_turned_only_if_the_trials_face_different_ways(data_dir):
    legs = repeated(data_dir, ["RASI", "RKNE", "RANK"], 0.01)
    placed = bm.prepare.remove_place(legs)
    assert not placed["place_heading"].any() and "no trial was turned" in placed.attrs["notes"]
    assert bm.prepare.remove_place(scattered(legs))["place_heading"].std() > 60


def test_the_vertical_of_feet_is_not_their_length(data_dir):
    feet = repeated(data_dir, ["RANK", "RHEE", "RTOE", "LANK", "LHEE", "LTOE"], 0.002)
    placed = bm.prepare.remove_place(scattered(feet[:3]))
    assert placed.attrs["up"] == "z" and placed.std("trial").max() < 0.01
