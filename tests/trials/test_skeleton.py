import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import bayesmotion as bm
from bayesmotion.trials.skeleton import Dof, Joint, Skeleton

seeds = st.integers(0, 2**32 - 1)


def random_tree(rng, n_joints=6):
    joints = []
    for i in range(n_joints):
        order = rng.permutation(list("xyz"))[: rng.integers(4)]
        joints.append(
            Joint(
                f"j{i}",
                f"j{rng.integers(i)}" if i else None,
                rng.normal(size=3),
                [Dof(str(axis), f"j{i}_r{axis}", float(rng.choice([-1, 1]))) for axis in order],
                [Dof("y", f"j{i}_ty", 0.01)] if i % 2 == 0 else [],
                *Rotation.random(2, rng).as_matrix(),
                scale="size",
            )
        )
    return Skeleton(joints)


def random_trials(rng, skeleton):
    arrays = [rng.uniform(-180, 180, (n, len(skeleton.channels))) for n in (4, 2, 3)]
    return bm.as_trials(arrays, channels=skeleton.channels, size=[0.9, 1.0, 1.2])


@given(seeds)
def test_matches_a_product_of_homogeneous_transforms(seed):
    rng = np.random.default_rng(seed)
    skeleton = random_tree(rng)
    pose = {name: rng.uniform(-180, 180) for name in skeleton.channels}
    placed = {None: np.eye(4)}
    for joint in skeleton.joints:
        local = np.eye(4)
        turn = Rotation.identity()
        if joint.rotations:
            order = "".join(dof.axis for dof in joint.rotations).upper()
            angles = [dof.factor * pose[dof.channel] for dof in joint.rotations]
            turn = Rotation.from_euler(order, angles, degrees=True)
        local[:3, :3] = np.array(joint.pre) @ turn.as_matrix() @ joint.post
        local[:3, 3] = 1.3 * np.array(joint.offset)
        local[1, 3] += sum(dof.factor * pose[dof.channel] for dof in joint.translations)
        placed[joint.name] = placed[joint.parent] @ local
    expected = np.array([placed[name] for name in skeleton.names])

    positions, orientations = skeleton.forward(pose, {"size": 1.3})
    np.testing.assert_allclose(positions, expected[:, :3, 3], atol=1e-12)
    np.testing.assert_allclose(orientations, expected[:, :3, :3], atol=1e-12)


def test_each_trial_has_its_own_scale_and_padding_stays_missing():
    rng = np.random.default_rng(0)
    skeleton = random_tree(rng)
    trials = random_trials(rng, skeleton)
    positions = skeleton.positions(trials)
    pose = dict(zip(skeleton.channels, trials.values[2, 1], strict=True))
    np.testing.assert_allclose(positions[2, 1], skeleton.forward(pose, {"size": 1.2})[0])
    np.testing.assert_allclose(skeleton.positions(trials[2, 1]), positions[2, 1])
    assert positions[1, 2:].isnull().all() and positions[1, :2].notnull().all()


@given(seeds)
def test_order_of_channels_and_dims_and_the_angle_unit_do_not_matter(seed):
    rng = np.random.default_rng(seed)
    skeleton = random_tree(rng)
    trials = random_trials(rng, skeleton)
    is_angle = np.array(["_r" in name for name in skeleton.channels])
    other = trials.copy(data=np.where(is_angle, np.radians(trials.values), trials.values))
    other = other.assign_coords(unit=("channel", np.where(is_angle, "rad", "cm")))
    other = other.isel(channel=rng.permutation(len(is_angle))).transpose("channel", "time", "trial")
    np.testing.assert_allclose(
        skeleton.positions(other).transpose("trial", ...), skeleton.positions(trials), atol=1e-12
    )


def test_it_travels_with_trials_through_slicing_and_a_file(tmp_path):
    rng = np.random.default_rng(1)
    skeleton = random_tree(rng)
    trials = random_trials(rng, skeleton).assign_attrs(skeleton=skeleton.to_json())
    bm.as_trials(trials[1:, ::2]).to_netcdf(tmp_path / "trials.nc")
    assert Skeleton.of(xr.load_dataarray(tmp_path / "trials.nc")) == skeleton


def test_a_marker_ignores_where_its_parent_is():
    root = Joint("a", offset=(1, 2, 3), rotations=[Dof("z", "turn")])
    skeleton = Skeleton([root, Joint("b", "a", translations=[Dof("x", "b_x")], absolute=True)])
    np.testing.assert_allclose(skeleton.forward({"turn": 90, "b_x": 5})[0], [[1, 2, 3], [5, 0, 0]])
    assert skeleton.bones == [(0, 1)]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Skeleton([Joint("a"), Joint("a")]), "two joints named 'a'"),
        (lambda: Skeleton([Joint("a", "b"), Joint("b", "a")]), "must follow its parent"),
        (lambda: Joint("a", offset=(1, 2)), "offset must be finite"),
        (lambda: Dof("w", "a"), "x, y or z"),
        (lambda: Skeleton.from_json("[1]"), "not a skeleton"),
        (lambda: Skeleton.of(xr.DataArray()), "no skeleton"),
        (lambda: Skeleton([Joint("a", rotations=[Dof("x", "q")])]).forward({}), "missing: q"),
    ],
)
def test_bad_input_names_its_cause(make, message):
    with pytest.raises(ValueError, match=message):
        make()
