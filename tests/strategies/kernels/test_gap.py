import numpy as np
import pytest
from scipy.special import expit

from bayesmotion.strategies.kernels.gap import held_out_scores, measure_gap


def embedded(values, rng):
    rows = np.outer(values, rng.normal(size=20)) + rng.normal(0, 0.1, (len(values), 20))
    return (rows - rows.mean(axis=0)) / rows.std(axis=0)


@pytest.mark.parametrize("shape", ["normal", "uniform", "exponential"])
def test_halves_of_a_continuum_have_no_gap(shape):
    rng = np.random.default_rng(0)
    factors = []
    for _ in range(20):
        values = getattr(rng, shape)(size=100)
        gap = measure_gap(embedded(values / values.std(), rng), values > values.mean())
        factors.append(gap.log_bayes_factor)
    assert np.mean(np.array(factors) < 0) >= 0.9


def test_evidence_grows_with_the_gap_which_is_measured_in_sds():
    rng = np.random.default_rng(1)
    second, noise = np.arange(100) % 2 == 1, rng.normal(size=100)
    gaps = [measure_gap(embedded(noise + d * second, rng), second) for d in (5, 8, 12)]
    np.testing.assert_allclose(
        [gap.size for gap in gaps], np.array([5, 8, 12]) / noise.std(), rtol=0.15
    )
    assert 3 < gaps[0].log_bayes_factor < gaps[1].log_bayes_factor < gaps[2].log_bayes_factor


def test_arbitrary_labels_are_not_separated_by_many_features():
    rows = np.random.default_rng(2).normal(size=(20, 500))
    assert measure_gap(rows, np.arange(20) < 10).log_bayes_factor < 0


def test_a_score_does_not_depend_on_its_own_label():
    rows, second = np.random.default_rng(3).normal(size=(12, 30)), np.arange(12) < 6
    flipped = second ^ (np.arange(12) == 3)
    assert held_out_scores(rows, second)[3] == pytest.approx(held_out_scores(rows, flipped)[3])


def test_probabilities_approach_the_true_posterior():
    rng = np.random.default_rng(4)
    values = rng.normal(size=500) + 3 * (np.arange(500) % 2 - 0.5)
    probability = measure_gap(embedded(values, rng), values > 0).probability()
    assert np.abs(probability - expit(3 * values)).mean() < 0.05
