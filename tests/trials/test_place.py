import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import bayesmotion as bm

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
