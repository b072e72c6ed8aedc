import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import KMeans

from bayesmotion.strategies.published.subtractive import by_size, hard_c_means, subtractive_centres


def one_candidate_at_a_time(points, radius):
    distance = np.linalg.norm(points[:, None] - points, axis=2)
    distance /= radius * distance.max()
    potential = np.exp(-4 * distance**2).sum(axis=1)
    first, centres = potential.max(), []
    while (peak := potential.max()) >= 0.15 * first:
        k = potential.argmax()
        if peak <= 0.5 * first and distance[k, centres].min() + peak / first < 1:
            potential[k] = 0
            continue
        centres.append(k)
        potential = potential - peak * np.exp(-4 * (distance[k] / 1.5) ** 2)
    return centres


@given(st.integers(0, 1000), st.integers(1, 3), st.sampled_from([0.1, 0.2, 0.5]))
def test_centres_follow_chius_rule_in_any_units(seed, n_dims, radius):
    points = np.random.default_rng(seed).normal(size=(300, n_dims))
    expected = one_candidate_at_a_time(points, radius)
    assert subtractive_centres(points, radius).tolist() == expected
    assert subtractive_centres(1e-6 * points + 3, radius).tolist() == expected


@pytest.mark.parametrize(("apart", "count"), [(0, 1), (10, 3)])
def test_three_gaussians(apart, count):
    points = np.random.default_rng(0).normal(size=300) + apart * (np.arange(300) % 3)
    assert len(subtractive_centres(points[:, None])) == count


def test_more_centres_on_request_are_distinct_points():
    points = np.repeat([0.0, 0.01, 1.0], 5)[:, None]
    assert len(subtractive_centres(points)) == 2
    assert sorted(points[subtractive_centres(points, least=5), 0]) == [0, 0.01, 1]
    assert len(subtractive_centres(np.ones((4, 2)), least=2)) == 1


def test_hard_c_means_is_k_means():
    points = np.random.default_rng(1).normal(size=(200, 2))
    expected = KMeans(4, init=points[:4], n_init=1, tol=0).fit_predict(points)
    np.testing.assert_array_equal(hard_c_means(points, points[:4]), expected)


def test_groups_are_numbered_by_size_then_first_member():
    assert by_size(np.array([7, 2, 5, 5, 2, 9])).tolist() == [2, 0, 1, 1, 0, 3]
