import numpy as np
import pytest

from bayesmotion.simulate import two_link
from bayesmotion.trials.skeleton import Skeleton


def polar_hand(trials):
    x, y, _ = Skeleton.of(trials).positions(trials).sel(point="hand").transpose("axis", ...).values
    full_reach = (trials["upper_arm_length"] + trials["forearm_length"]).values[:, None]
    return np.hypot(x, y) / full_reach, np.arctan2(y, x)


def test_both_strategies_move_the_hand_along_the_stated_path():
    reach, direction = polar_hand(two_link(0.6, 0.0, 4, random_seed=0))
    frames, knots = np.tile(np.arange(60), (4, 1)), [0, 30, 59]
    np.testing.assert_allclose(reach, np.interp(frames, knots, [0.7, 1, 0.6]))
    expected = np.interp(frames, knots, [np.pi / 2, np.pi / 4, 0])
    np.testing.assert_allclose(direction, expected, atol=1e-12)


def test_half_of_the_elbows_end_above_the_hand_and_all_start_alike():
    trials = two_link(0.5, 0.01, random_seed=0)
    height = Skeleton.of(trials).positions(trials).sel(time=59, axis="y")
    is_up = height.sel(point="elbow") > height.sel(point="hand")
    np.testing.assert_array_equal(is_up, trials["strategy"] == "up")
    assert is_up.sum() == 50
    assert (trials.sel(channel="elbow")[:, :30] < 0).all()


def test_v_is_the_sd_of_the_lengths_and_directions():
    trials = two_link(0.9, 0.1, 4000, random_seed=0)
    reach, direction = polar_hand(trials)
    spreads = [*direction[:, [0, 30, 59]].std(axis=0), trials["forearm_length"].std()]
    np.testing.assert_allclose([*spreads, 4 * reach[:, 0].std()], 0.1, rtol=0.05)


def test_large_variation_stays_finite():
    trials = two_link(0.5, 0.6, 500, random_seed=0)
    assert np.isfinite(trials).all() and trials["upper_arm_length"].min() == 0.4


def test_one_strategy_with_a_range_of_reaches_is_a_continuum():
    trials = two_link((0.5, 0.95), 0.05, strategy="up", random_seed=0)
    final = polar_hand(trials)[0][:, -1]
    assert set(trials["strategy"].values) == {"up"}
    np.testing.assert_allclose(final, trials["final_reach"])
    assert 0.5 <= final.min() < 0.55 and 0.9 < final.max() <= 0.95


def test_the_seed_decides_the_trials():
    assert two_link(random_seed=1).identical(two_link(random_seed=1))
    assert not two_link(random_seed=1).equals(two_link(random_seed=2))
    assert "simulated" in two_link().attrs["source"]


@pytest.mark.parametrize(
    "option", [{"d": 1.2}, {"d": (0.9, 0.5)}, {"v": -1}, {"n_trials": 0}, {"strategy": "left"}]
)
def test_a_bad_option_is_named(option):
    with pytest.raises(ValueError, match=f"^{next(iter(option))} "):
        two_link(**option)
