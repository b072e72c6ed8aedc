from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesmotion.primitives.kernels.similarity import chance_level, match, normalised, similarity


def smooth(rng, n=4):
    response = (1 + (np.arange(51) / 5) ** 12) ** -0.5
    return np.fft.irfft(np.fft.rfft(rng.normal(size=(n, 100))) * response)


def test_similarity_is_the_best_over_all_pairings_and_shifts():
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(2, 3, 12))
    table = [
        [max(abs(np.corrcoef(a, np.roll(b, lag))[0, 1]) for lag in range(12)) for b in second]
        for a in first
    ]
    best = max(np.mean([table[i][j] for i, j in enumerate(p)]) for p in permutations(range(3)))
    assert similarity(first, second) == pytest.approx(best)


@given(st.integers(0, 1000))
def test_order_sign_scale_and_shift_are_undone(seed):
    rng = np.random.default_rng(seed)
    first = smooth(rng)
    other = [np.roll(s, rng.integers(100)) * rng.choice([-3, 0.01]) for s in rng.permutation(first)]
    found = match(first, np.array(other))
    np.testing.assert_allclose(found.similarity, 1)
    for i, j, _, shift, sign in zip(*found, strict=True):
        assert np.corrcoef(first[i], sign * np.roll(other[j], shift))[0, 1] == pytest.approx(1)


def test_linear_shifts_do_not_wrap_and_spare_or_flat_sources_score_nothing():
    early = np.array([[1.0, 0, 0, 0, 0, 1]])
    late = np.roll(early, 1)
    assert similarity(early, late, "circular", centre=False) == pytest.approx(1)
    assert similarity(early, late, "linear", centre=False) == pytest.approx(0.5)
    assert similarity(np.vstack([early, late]), early, "none") == pytest.approx(0.5)
    assert similarity(early, np.full((1, 6), 0.1)) == 0


def test_the_chance_level_is_that_of_independent_sets():
    rng = np.random.default_rng(0)
    independent = np.mean([similarity(smooth(rng), smooth(rng)) for _ in range(200)])
    estimated = np.mean([chance_level(smooth(rng), rng) for _ in range(5)])
    assert estimated == pytest.approx(independent, abs=0.04)
    assert normalised(independent, independent) == 0 and normalised(1, independent) == 1
