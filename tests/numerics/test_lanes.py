import numba
import numpy as np

from bayesmotion.numerics import lanes


@numba.njit
def compute(values):
    out = lanes.rows(3)
    x = lanes.load(values, 1)
    lanes.store(out, 0, lanes.log(x))
    lanes.store(out, 1, (2 - x) / (x + 1.5) * x)
    lanes.store(out, 2, lanes.if_positive(x - 1, x, -1))
    return out


def test_lanes_compute_what_numpy_does():
    rng = np.random.default_rng(0)
    for spread in (1e-9, 1.0, 100.0):
        values = np.exp(spread * rng.normal(size=(2, lanes.WIDTH)))
        x = values[1]
        expected = [np.log(x), (2 - x) / (x + 1.5) * x, np.where(x > 1, x, -1)]
        np.testing.assert_allclose(compute(values), expected, rtol=1e-15 * 4)
