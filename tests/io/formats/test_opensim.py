import numpy as np
import pytest

from bayesmotion.io.reading import read


def motion(folder, header, names, rows, name="a.mot"):
    lines = [*header.split(), "endheader", "\t".join(["time", *names])]
    (folder / name).write_text("\n".join([*lines, *("\t".join(map(str, r)) for r in rows), ""]))
    return folder / name


KNEE = [(0, 10), (0.01, 40), (0.02, 65)]


@pytest.mark.parametrize(
    "times",
    [
        [0, 0.00001, 0.00006, 0.001, 0.0033, 0.004],
        [0, 0.001, 0.0025, 0.0025, 0.003, 0.5, 0.51, 0.51],
        np.cumsum(np.linspace(0.009, 0.011, 200)),
    ],
    ids=["variable", "repeated and long", "slowly growing"],
)
def test_variable_steps_are_resampled(tmp_path, times):
    rows = [(t, 1000 * (t - times[0])) for t in times]
    trials = read(motion(tmp_path, "Coordinates inDegrees=yes", ["knee_angle_r"], rows, "a.sto"))
    np.testing.assert_allclose(trials[0, :, 0], 1000 * trials.time / trials.rate.item(), atol=1e-9)
    assert trials[0, -1, 0] == pytest.approx(rows[-1][1])
    assert "resampled" in trials.attrs["notes"]


def test_a_repeated_time_or_rounded_times_change_no_value(tmp_path):
    rows = [(round(i / 120, 3), i**2) for i in range(30)]
    trials = read(motion(tmp_path, "Coordinates", ["knee_angle_r"], [*rows[:9], *rows[8:]]))
    assert (trials.values.ravel().tolist(), trials.rate) == ([i**2 for i in range(30)], 120)


def test_a_motion_that_does_not_say_is_in_degrees(tmp_path):
    assert read(motion(tmp_path, "Coordinates nRows=3", ["knee_angle_r"], KNEE)).unit == "deg"


def test_units_of_a_models_own_coordinates(tmp_path):
    units = {
        **{"Leg_rz": "deg", "Leg_rz_u": "deg/s", "q1": "deg", "q1_u": "deg/s", "Box_tx": "m"},
        **{"r_shoulder_elev": "deg", "cart_x": "", "cart_x_u": "", "BRA.activation": ""},
    }
    rows = [(t, *[v] * len(units)) for t, v in KNEE]
    assert list(read(motion(tmp_path, "FWD inDegrees=yes", units, rows)).unit) == [*units.values()]


def test_degrees_that_are_called_radians(tmp_path):
    path = motion(tmp_path, "Coordinates inDegrees=no", ["knee_angle_r"], KNEE, "a.sto")
    with pytest.warns(UserWarning, match="knee_angle_r cannot turn 65 rad"):
        trials = read(path)
    assert (trials.values.ravel().tolist(), trials.unit) == ([10, 40, 65], "")
    assert read(motion(tmp_path, "Coordinates inDegrees=no", ["wheel_angle"], KNEE)).unit == "rad"


@pytest.mark.parametrize(
    ("kind", "parts"), [("Quaternion", ["qw", "qx", "qy", "qz"]), ("Vec3", ["x", "y", "z"])]
)
def test_cells_of_several_numbers(tmp_path, kind, parts):
    values = np.random.default_rng(0).normal(size=(3, 2, len(parts)))
    rows = [(i / 100, *(",".join(map(str, cell)) for cell in row)) for i, row in enumerate(values)]
    trials = read(
        motion(tmp_path, f"DataRate=100.0 DataType={kind}", ["a", "b_imu"], rows, "a.sto")
    )
    np.testing.assert_array_equal(trials[0], values.reshape(3, -1))
    assert list(trials.channel) == [f"{name}_{part}" for name in ("a", "b_imu") for part in parts]
    assert (trials.rate, trials.joint[-1]) == (100, "b_imu")
