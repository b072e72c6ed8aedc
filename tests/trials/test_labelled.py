"""Arrays with the dimensions and attributes that movement and pyomeca give them."""

import numpy as np
import pytest
import xarray as xr

import bayesmotion as bm

VALUES = np.random.default_rng(0).normal(size=(6, 2, 2, 2))  # time, space, keypoint, individual


def poses(fps, plural=""):
    coords = {
        "time": np.arange(6) / fps if fps else np.arange(6),
        "space": ["x", "y"],
        f"keypoint{plural}": ["nose", "tail"],
        f"individual{plural}": ["ann", "bo"],
    }
    position = xr.DataArray(VALUES, coords)
    attrs = {"fps": fps, "source_software": None}
    return xr.Dataset(
        {"position": position, "confidence": position[:, 0].drop_vars("space")}, attrs=attrs
    )


@pytest.mark.parametrize("plural", ["", "s"])
@pytest.mark.parametrize("fps", [30, 0.5, None])
def test_poses_of_movement(fps, plural):
    trials = bm.as_trials(poses(fps, plural))
    np.testing.assert_array_equal(trials.sel(channel="bo_nose_y")[0], VALUES[:, 1, 0, 1])
    np.testing.assert_equal((trials.shape, trials.rate.item()), ((1, 6, 8), fps or np.nan))


def test_each_individual_as_a_trial():
    trials = bm.as_trials([poses(30).sel(individual=name) for name in ("ann", "bo")])
    assert list(trials.channel) == ["nose_x", "nose_y", "tail_x", "tail_y"]
    assert list(trials.individual) == ["ann", "bo"]
    np.testing.assert_array_equal(trials[1, :, 2], VALUES[:, 0, 1, 1])


@pytest.mark.parametrize("timed", [True, False])
def test_markers_and_analogs_of_pyomeca(timed):
    values = np.concatenate([VALUES.reshape(3, 2, 8), np.ones((1, 2, 8))])
    coords = {"axis": ["x", "y", "z", "ones"], "channel": ["LASI", "RASI"]}
    coords |= {"time": np.arange(8) / 200} if timed else {}
    markers = xr.DataArray(
        values, coords, ("axis", "channel", "time"), attrs={"rate": 200.0, "units": "mm"}
    )
    trials = bm.as_trials(markers)
    assert (trials.shape, trials.rate, trials.unit[0], trials.joint[3]) == (
        (1, 8, 6),
        200,
        "mm",
        "RASI",
    )
    np.testing.assert_array_equal(trials.sel(channel="RASI_z")[0], values[2, 1])
    analogs = bm.as_trials(markers[0].drop_vars("axis"))
    np.testing.assert_array_equal(analogs[0], values[0].T)
    assert analogs.rate == 200


def test_other_dimensions_and_data_sets_are_refused():
    with pytest.raises(ValueError, match="dims"):
        bm.as_trials(xr.DataArray(VALUES[0], dims=("draw", "time", "channel")))
    with pytest.raises(ValueError, match="select one of its own: confidence"):
        bm.as_trials(poses(30).drop_vars("position"))
