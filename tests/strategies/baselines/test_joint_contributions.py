from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from scipy.spatial.distance import pdist
from sklearn.metrics import adjusted_rand_score

import bayesmotion as bm
from bayesmotion.trials.skeleton import Dof, Joint


@pytest.fixture(scope="module")
def arm():
    return bm.simulate.two_link(0.5, 0.05, 20, random_seed=0)


@pytest.fixture(scope="module")
def lifts():
    return bm.simulate.lifts(4, random_seed=0)


def percent(trials, **options):
    return bm.jcv(trials, n_strategies=1, **options)["contributions/percent"]


def test_two_links_against_trigonometry(arm):
    upper, fore = (arm[name].values[:, None] for name in ("upper_arm_length", "forearm_length"))

    def hand(shoulder, elbow):
        return upper * np.exp(1j * shoulder) + fore * np.exp(1j * (shoulder + elbow))

    a, b = np.radians(arm.values).transpose(2, 0, 1)
    moved = np.trapezoid(hand(a, b) - [hand(a[:, :1], b), hand(a, b[:, :1])]).T
    expected = np.stack([moved.real, moved.imag], axis=1)
    result = bm.jcv(arm)
    table = result["contributions"]
    np.testing.assert_allclose(table["contribution"][:, :2], expected)
    shares = 100 * expected / np.abs(expected).sum(axis=2, keepdims=True)
    np.testing.assert_allclose(table["percent"][:, :2], shares)
    assert not table["percent"].sel(axis="z").any()
    assert adjusted_rand_score(result["strategies/label"], arm["strategy"]) == 1


def test_a_fixed_foot_is_the_chain_grown_from_that_foot():
    def joint(name, parent, offset, sign=1):
        return Joint(name, parent, offset, (Dof("x", name, sign),))

    head = Joint("head", "back", (0, 0, 0.6))
    from_pelvis = (
        joint("tilt", None, (0, 0, 1)),
        joint("hip", "tilt", (0, 0, 0)),
        joint("knee", "hip", (0, 0, -0.4)),
        joint("ankle", "knee", (0, 0, -0.5)),
        joint("back", "tilt", (0, 0, 0.1)),
        head,
    )
    from_foot = (
        joint("ankle", None, (0, 0, 0), -1),
        joint("knee", "ankle", (0, 0, 0.5), -1),
        joint("hip", "knee", (0, 0, 0.4), -1),
        joint("back", "hip", (0, 0, 0.1)),
        head,
    )
    angles = np.random.default_rng(0).normal(0, 10, (3, 20, 5)).cumsum(axis=1)
    angles[:, 0, 0] = -angles[:, 0, 1:4].sum(axis=1)  # the foot starts flat
    trials = bm.as_trials(angles, channels=["tilt", "hip", "knee", "ankle", "back"])
    fixed = percent(trials, skeleton=bm.Skeleton(from_pelvis), fixed="ankle", end_effector="head")
    grown = percent(trials, skeleton=bm.Skeleton(from_foot))
    assert "tilt" not in fixed["channel"]
    xr.testing.assert_allclose(fixed, grown.sel(channel=fixed["channel"]))


@pytest.mark.parametrize(
    ("by", "axes", "shape"), [("dof", "yz", (2, 12)), ("joint", "xyz", (3, 4))]
)
def test_tells_squats_from_stoops(lifts, by, axes, shape):
    result = bm.jcv(lifts, n_strategies=2, by=by, axes=axes, end_effector="neck", random_seed=0)
    assert result["contributions/percent"].shape[1:] == shape
    assert adjusted_rand_score(result["strategies/label"], lifts["strategy"]) == 1


def test_the_default_end_effector_moves_farthest(lifts):
    assert "shoulder along" in bm.summary(bm.jcv(lifts))
    assert "right_knee" in percent(lifts, by="joint", fixed="right_ankle")["joint"]


def test_units_order_and_wraps_do_not_matter(arm):
    changed = bm.as_trials(np.radians(arm % 360)[::-1, :, ::-1], units="rad")
    np.testing.assert_allclose(percent(changed)[::-1], percent(arm), atol=1e-8)


def test_gaps_are_skipped_and_reported(arm):
    gapped = arm.copy()
    gapped[0, 10:13, 0] = np.nan
    np.testing.assert_allclose(percent(gapped), percent(arm), atol=0.1)
    assert "In 1 of the trials" in bm.summary(bm.jcv(gapped))


def test_the_map_keeps_distances_and_the_result_saves(arm, tmp_path):
    result = bm.jcv(arm)
    true = pdist(result["contributions/percent"].values.reshape(20, -1))
    error = np.linalg.norm(pdist(result["strategies/embedding"]) - true) / np.linalg.norm(true)
    assert error < 0.05 and float(result["strategies/stress"]) == pytest.approx(error, rel=1e-4)
    bm.save(result, tmp_path / "jcv.nc")
    xr.testing.assert_identical(bm.load(tmp_path / "jcv.nc"), result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"end_effector": "nose"}, "end_effector must be one of"),
        ({"end_effector": "shoulder"}, "no channel moves shoulder"),
        ({"axes": "xx"}, "axes must name"),
        ({"axes": "z"}, "does not move along z"),
        ({"by": "limb"}, "by must be one of"),
        ({"n_strategies": 21}, "at least 21 trials"),
    ],
)
def test_bad_options(arm, options, message):
    with pytest.raises(ValueError, match=message):
        bm.jcv(arm, **options)


def test_trials_that_give_no_chain(arm):
    markers = bm.Skeleton([replace(j, absolute=True) for j in bm.Skeleton.of(arm).joints])
    with pytest.raises(ValueError, match="takes joint angles"):
        bm.jcv(arm, skeleton=markers)
    with pytest.raises(ValueError, match="no skeleton"):
        bm.jcv(arm.values)
    with pytest.raises(ValueError, match="lack: shoulder"):
        bm.jcv(arm.sel(channel=["elbow"]))
    with pytest.raises(ValueError, match="differ too little"):
        bm.jcv(arm[[0, 0, 0]], n_strategies=2)
