import numpy as np
import pytest
from scipy.ndimage import uniform_filter1d

from bayesmotion.strategies.duplicates import first_near_copies

TIME = np.linspace(0, 1, 48)[:, None]


def performances(rng, n):
    return np.sin(np.pi * TIME + rng.normal(size=(n, 1, 4)))


@pytest.mark.parametrize(
    "change",
    [
        lambda curves: curves.astype(np.float32),
        lambda curves: curves.round(2),
        lambda curves: uniform_filter1d(curves, 3, axis=1),
    ],
    ids=["single precision", "rounded", "filtered"],
)
def test_a_copy_points_to_its_original(change):
    rng = np.random.default_rng(0)
    curves = performances(rng, 12) + rng.normal(0, 0.02, (12, 48, 4))
    both = np.concatenate([curves, change(curves[3:])])
    np.testing.assert_array_equal(first_near_copies(both), np.r_[0:12, 3:12])


def test_repetitions_with_their_own_noise_are_no_copies():
    rng = np.random.default_rng(1)
    curves = performances(rng, 10).repeat(4, axis=0) + rng.normal(0, 0.005, (40, 48, 4))
    np.testing.assert_array_equal(first_near_copies(curves), np.arange(40))


def test_neighbours_on_a_noiseless_continuum_are_no_copies():
    amounts = np.r_[np.linspace(0, 1, 20), 0.003, 0.997]
    curves = np.sin(np.pi * TIME + np.arange(4) + amounts[:, None, None])
    np.testing.assert_array_equal(first_near_copies(curves), np.arange(22))


def test_a_rare_and_tight_strategy_is_no_set_of_copies():
    phases = np.random.default_rng(2).normal(0, 0.003, (24, 1, 4)) + np.arange(4)
    phases[:3] += 1
    np.testing.assert_array_equal(first_near_copies(np.sin(np.pi * TIME + phases)), np.arange(24))
