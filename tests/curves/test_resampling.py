import numpy as np
import pytest

from bayesmotion.curves.resampling import fill_gaps, resample


@pytest.mark.parametrize("length", [2, 7, 48, 301])
def test_a_ramp_resamples_alike_at_any_length(length):
    ramp = np.linspace(0, 1, length)[:, None]
    np.testing.assert_allclose(resample(ramp, 12)[:, 0], (np.arange(12) + 0.5) / 12)


def test_resampling_does_not_widen_a_gap():
    values = np.ones((101, 1))
    values[40:61] = np.nan
    np.testing.assert_array_equal(np.flatnonzero(np.isnan(resample(values, 10))), [4, 5])


def test_a_gap_takes_the_shape_of_its_own_kind():
    wave = np.sin(np.linspace(0, np.pi, 30))[:, None] * np.ones(2)
    whole = np.array([sign * wave + 0.01 * i for i, sign in enumerate([1, -1] * 5)])
    curves = whole.copy()
    curves[0, 8:22] = curves[1, :, 1] = np.nan
    np.testing.assert_allclose(fill_gaps(curves, curves), whole, atol=0.05)
