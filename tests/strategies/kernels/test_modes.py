from itertools import permutations

import numpy as np
import pytest

from bayesmotion.strategies.kernels.modes import join_components


def chain(links):
    distances = np.full((len(links) + 1,) * 2, 10.0) * (1 - np.eye(len(links) + 1))
    for k, distance in enumerate(links):
        distances[k, k + 1] = distances[k + 1, k] = distance
    return distances


@pytest.mark.parametrize(
    ("widths", "expected"),
    [([0.4, 0.6, 0.7, 0.4], [0, 0, 1, 1]), ([0.4, 0.5, 0.5, 0.4], [0, 0, 0, 0])],
    ids=["two peaks whose loose parts touch", "an even continuum"],
)
def test_components_join_unless_the_density_dips_between_them(widths, expected):
    distances, widths, expected = chain([3.0, 2.5, 2.4]), np.array(widths), np.array(expected)
    for order in map(list, permutations(range(4))):
        found = join_components(
            distances[order][:, order], widths[order], np.ones(4, bool), 4.8, 1.4
        )
        np.testing.assert_array_equal(
            found[:, None] == found, expected[order, None] == expected[order]
        )
