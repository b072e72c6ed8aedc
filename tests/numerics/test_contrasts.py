import numpy as np
import pytest
from scipy import stats

from bayesmotion.numerics.contrasts import Contrast, jackknife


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


def test_a_band_holds_whole_curves_at_its_rate():
    rng = np.random.default_rng(2)
    curves = rng.normal(size=(12, 30, 600)).cumsum(axis=1)
    result = estimate(curves, np.arange(12) % 2 == 1, np.arange(12) // 2, True)
    held, pointwise = (
        ((lower < 0) & (upper > 0)).all(axis=0).mean()
        for lower, upper in (result.band(0.9, rng), result.interval(0.9))
    )
    assert 0.85 < held < 0.96 and pointwise < 0.7


def test_the_jackknife_of_a_mean_is_its_standard_error():
    values = np.random.default_rng(3).normal(size=(9, 2))
    result = jackknife(lambda kept: values[kept].mean(axis=0), 9)
    np.testing.assert_allclose(result.error, stats.sem(values))
