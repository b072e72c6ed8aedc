import numpy as np
import pytest
from scipy import stats

from bayesmotion.curves.contrasts import Contrast, jackknife


def estimate(values, second, people, people_are_units):
    member = np.stack([~second, second])
    return Contrast.of(member, 1.0 * member, people, people_are_units).estimate(values)


def test_paired_people_give_the_paired_t_interval():
    values = np.random.default_rng(0).normal(size=(7, 2, 3))
    second, people = np.arange(42) // 3 % 2 == 1, np.arange(42) // 6
    expected = stats.ttest_rel(*values.mean(axis=2).T[::-1]).confidence_interval(0.9)
    assert estimate(values.ravel(), second, people, True).interval(0.9) == pytest.approx(expected)


@pytest.mark.parametrize("people", [np.zeros(20, int), np.arange(20)])
def test_unpaired_groups_have_welchs_error(people):
    values, second = np.random.default_rng(1).normal(size=20), np.arange(20) >= 5
    result = estimate(values, second, people, people.any())
    expected = stats.ttest_ind(values[second], values[~second], equal_var=False)
    assert result.value / result.error == pytest.approx(expected.statistic)
    assert result.freedom == pytest.approx((1 / 5 + 1 / 15) ** 2 / (1 / 100 + 1 / 3150))


def test_one_persons_trials_add_no_certainty_about_four_others():
    rng, people = np.random.default_rng(5), np.arange(100) // 20
    offsets = rng.normal(0, 3, (5, 4000)) * (np.arange(5) < 4)[:, None]
    values = offsets[people] + rng.normal(size=(100, 4000))
    lower, upper = estimate(values, people == 4, people, True).interval(0.9)
    assert 0.88 < ((lower < 0) & (upper > 0)).mean() < 0.93


def test_a_band_holds_whole_curves_at_its_rate():
    rng = np.random.default_rng(2)
    curves = rng.normal(size=(12, 30, 600)).cumsum(axis=1)
    result = estimate(curves, np.arange(12) % 2 == 1, np.arange(12) // 2, True)
    held, pointwise = (
        ((lower < 0) & (upper > 0)).all(axis=0).mean()
        for lower, upper in (result.band(0.9, rng), result.interval(0.9))
    )
    assert 0.85 < held < 0.96 and pointwise < 0.7


def test_a_band_for_unequal_groups_is_not_needlessly_wide():
    rng = np.random.default_rng(4)
    waves = np.sin(np.outer(np.linspace(0, 1, 48), [1, 3, 5]) + 1)
    curves = waves @ rng.normal(size=(10, 3, 600))
    curves[7:] *= 2
    result = estimate(curves, np.arange(10) >= 7, np.arange(10), True)
    lower, upper = result.band(0.9, rng)
    assert 0.86 < ((lower < 0) & (upper > 0)).all(axis=0).mean() < 0.94
    assert ((upper - result.value) / result.error).max() < 6.5  # Bonferroni's is 8.1


def test_the_jackknife_of_a_mean_is_its_standard_error():
    values = np.random.default_rng(3).normal(size=(9, 2))
    result = jackknife(lambda kept: values[kept].mean(axis=0), 9)
    np.testing.assert_allclose(result.error, stats.sem(values))
