from itertools import product

import numpy as np
from sklearn.metrics import adjusted_rand_score

from bayesmotion.strategies.kernels.bundles import find_bundles, find_performers, whole_bisections

TIME = np.linspace(0, 1, 48)[:, None]


def test_people_are_found_beneath_larger_variation_that_all_share():
    rng, people = np.random.default_rng(0), np.arange(120) % 6
    depth = rng.normal(size=(120, 1, 1)) * np.sin(np.pi * TIME) * rng.normal(size=12)
    curves = depth + 0.2 * rng.normal(size=(6, 1, 12))[people] + rng.normal(0, 0.1, depth.shape)
    assert adjusted_rand_score(find_performers(curves), people) > 0.95


def test_a_person_is_divided_by_a_second_movement_and_not_by_one_odd_trial():
    rng, people = np.random.default_rng(1), np.repeat([0, 1], 12)
    other = np.isin(np.arange(24), [0, 1, 2, 3, 4, 5, 23])
    curves = other[:, None, None] * np.sin(np.pi * TIME) + rng.normal(0, 0.05, (24, 48, 3))
    assert adjusted_rand_score(find_bundles(curves, people), np.repeat([0, 1, 2], [6, 6, 12])) == 1


def test_the_first_cut_is_the_best_of_all_that_keep_bundles_whole():
    rng = np.random.default_rng(2)
    means = rng.normal(size=(4, 5))
    means = np.vstack([means, -means]) / np.tile(np.linalg.norm(means, axis=1), 2)[:, None]
    bundles = np.repeat(np.arange(8), 3)
    cuts = [np.array((0, *rest)) for rest in product((0, 1), repeat=7) if any(rest)]
    best = max(cuts, key=lambda cut: ((cut @ means) ** 2).sum() / cut.var())
    np.testing.assert_array_equal(whole_bisections(means[bundles], bundles)[0], best[bundles])
