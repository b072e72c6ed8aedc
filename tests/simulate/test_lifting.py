import numpy as np
import pytest

from bayesmotion.simulate import body, lifts
from bayesmotion.simulate.lifter import Lifter, smooth_noise
from bayesmotion.trials.skeleton import Skeleton


@pytest.fixture(scope="module")
def angles():
    return lifts(random_seed=0)


@pytest.fixture(scope="module")
def markers():
    return lifts(4, 3, directions=True, load=True, brace=True, output="markers", random_seed=0)


def test_the_default_is_shaped_like_the_thesis_data(angles):
    assert (angles.sizes["trial"], angles.sizes["channel"]) == (60, 21)
    assert list(angles["joint"].to_series().value_counts()) == [3] * 7
    assert set(angles["unit"].values) == {"deg"} and "simulated" in angles.attrs["source"]
    assert 80 < angles["n_frames"].mean() < 120 and angles["n_frames"].std() > 5
    design = angles["trial"].to_dataframe(name="i").value_counts(["subject", "strategy", "stance"])
    assert list(design) == [2] * 30


@pytest.mark.parametrize("braced", [False, True])
@pytest.mark.parametrize(("strategy", "stance"), [("squat", "wide"), ("stoop", "normal")])
def test_forward_kinematics_of_the_angles_gives_back_the_body(strategy, stance, braced):
    rng = np.random.default_rng(0)
    posture = Lifter.draw(rng).lift(
        rng, strategy=strategy, stance=stance, direction="left-to-right", heavy=True, braced=braced
    )
    points, frames = body.pose_body(posture, 1.05, 0.97, braced)
    channels = [dof.channel for *_, dofs in body.JOINTS.values() for dof in dofs]
    values = dict(zip(channels, body.joint_angles(frames).T, strict=True))
    from_foot, _ = body.ANGLE_SKELETON.forward(values, {"leg_scale": 1.05, "trunk_scale": 0.97})
    expected = np.stack([points[name] for name in body.ANGLE_SKELETON.names], axis=1)
    in_room = points["left_toe"][:, None] + from_foot @ frames["left_foot"].mT
    np.testing.assert_allclose(in_room, expected, atol=1e-9)


def test_squats_bend_the_knees_and_wide_ones_spread_the_hips(angles):
    start = angles.isel(time=0).groupby("stance").mean()
    for side in ("left", "right"):
        knee = start.sel(channel=f"{side}_knee_flexion")
        assert 95 < knee.sel(stance="narrow") < 130 and 10 < knee.sel(stance="normal") < 45
        abduction = start.sel(channel=f"{side}_hip_abduction")
        assert abduction.sel(stance="wide") > abduction.sel(stance="narrow") + 15


def test_feet_stay_planted_and_the_lifter_stands_up(markers):
    points = Skeleton.of(markers).positions(markers)
    moved = points.std("time")
    assert moved.sel(point=["left_toe", "left_ankle"]).max() < 0.003
    assert moved[~markers["brace"].values].sel(point=["right_toe", "right_ankle"]).max() < 0.003
    neck = points.sel(point="neck", axis="z")
    assert (neck.isel(time=markers["n_frames"] - 1) > 1.3).all()
    assert neck.isel(time=0).mean() < 1.0


def test_the_lifter_leans_towards_the_box_and_turns_to_where_it_goes(markers):
    origin, destination = np.array([d.split("-to-") for d in markers["direction"].values]).T
    start = markers.sel(channel="neck_x", time=0)
    assert start[origin == "left"].mean() < -0.1 and start[origin == "right"].mean() > 0.1
    end = markers.isel(time=markers["n_frames"] - 1)
    turned_left = end.sel(channel="right_shoulder_y") > end.sel(channel="left_shoulder_y")
    np.testing.assert_array_equal(turned_left, destination == "left")


def test_the_brace_stills_the_right_ankle_and_the_load_slows_the_lift():
    trials = lifts(6, 4, strategy="squat", load=True, brace=True, random_seed=0)
    motion = trials.std("time").groupby("brace").mean()
    kept = motion.sel(brace=True) / motion.sel(brace=False)
    assert kept.sel(channel="right_ankle_flexion") < 0.4 < kept.sel(channel="left_ankle_flexion")
    light, heavy = trials["n_frames"].groupby("load").mean()
    assert 1.04 < heavy / light < 1.13


@pytest.mark.parametrize(("effect", "low", "high"), [(0.0, -0.15, 0.15), (3.0, 0.25, 0.7)])
def test_a_planted_brace_effect_shifts_a_free_choice(effect, low, high):
    trials = lifts(
        12, 10, strategy="free", brace=True, brace_effect=effect, output="markers", random_seed=0
    )
    free, braced = (trials["strategy"] == "stoop").groupby("brace").mean()
    assert low < braced - free < high


def test_variation_is_that_of_real_squats(data_dir):
    def spreads(bottoms):  # (subject, repetition, channel)
        return bottoms.mean(axis=1).std(axis=0, ddof=1), bottoms.std(axis=1, ddof=1).mean(axis=0)

    files = sorted(data_dir.glob("uiprmd/m01_*_e0[1-4]_angles.txt.gz"))
    real = np.array(
        [np.loadtxt(file, delimiter=",")[:, [45, 57, 69]].max(axis=0) for file in files]
    )
    trials = lifts(30, 4, strategy="squat", stance="narrow", random_seed=0)
    channels = [f"left_{joint}_flexion" for joint in ("hip", "knee", "ankle")]
    simulated = trials.sel(channel=channels).max("time").values
    ratio = np.divide(spreads(simulated.reshape(30, 4, 3)), spreads(real.reshape(10, 4, 3)))
    assert np.all((ratio > 0.5) & (ratio < 2))


def test_one_seed_gives_the_same_lifts_as_angles_and_as_markers():
    angles, again, markers = (
        lifts(2, 5, strategy="free", output=output, random_seed=3)
        for output in ("angles", "angles", "markers")
    )
    assert angles.identical(again)
    assert angles["trial"].identical(markers["trial"])


def test_calibration_removes_a_constant_from_each_persons_markers_and_changes_no_lift():
    placed, exact = (
        lifts(2, 3, output="markers", calibrated=c, random_seed=3) for c in (False, True)
    )
    offsets = (placed - exact).groupby("subject")
    assert offsets.std(["trial", "time"]).max() < 1e-12
    assert 0.005 < offsets.mean(["trial", "time"]).std() < 0.012


def test_calibration_removes_the_rotation_that_misplaced_markers_give_the_knee():
    placed, exact = (lifts(12, 1, calibrated=c, random_seed=3) for c in (False, True))
    knees = [own.sel(channel="left_knee_rotation").mean("time").std() for own in (placed, exact)]
    assert knees[1] < knees[0] / 3


def test_noise_has_unit_variance_from_its_first_frame():
    noise = smooth_noise(np.random.default_rng(0), 20, 4000, seconds=0.1)
    np.testing.assert_allclose(noise.std(axis=1), 1, atol=0.05)
    assert np.corrcoef(noise[0], noise[1])[0, 1] > 0.95


@pytest.mark.parametrize(
    "option",
    [
        {"n_subjects": 0},
        {"n_repetitions": 2.5},
        {"strategy": "kneel"},
        {"output": "emg"},
        {"load": 12.7},
    ],
)
def test_a_bad_option_is_named(option):
    with pytest.raises(ValueError, match=f"^{next(iter(option))} "):
        lifts(**option)
