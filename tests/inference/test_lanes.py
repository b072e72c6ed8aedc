import numba
import numpy as np
import pytest

from bayesmotion.inference import lanes


@numba.njit
def compute(values):
    out = lanes.rows(6)
    x = lanes.load(values, 1)
    logarithm = lanes.log(x)
    lanes.store(out, 0, logarithm)
    lanes.store(out, 1, (2 - x) / (x + 1.5) * x)
    lanes.store(out, 2, lanes.if_positive(x - 1, x, -1))
    lanes.store(out, 3, lanes.exp(logarithm))
    lanes.store(out, 4, lanes.shift_up(x, lanes.lane(x, 3)))
    lanes.store(out, 5, lanes.shift_down(x, 7))
    return out


def test_lanes_compute_what_numpy_does():
    rng = np.random.default_rng(0)
    for spread in (1e-9, 1.0, 100.0):
        values = np.exp(spread * rng.normal(size=(2, lanes.WIDTH)))
        x = values[1]
        expected = [np.log(x), (2 - x) / (x + 1.5) * x, np.where(x > 1, x, -1)]
        found = compute(values)
        np.testing.assert_allclose(found[:3], expected, rtol=1e-15 * 4)
        np.testing.assert_allclose(found[3], x, rtol=1e-13)
        np.testing.assert_array_equal(found[4:], [[x[3], *x[:-1]], [*x[1:], 7]])


@pytest.mark.parametrize("n_rows", range(1, 7))
@pytest.mark.parametrize("n_columns", [1, 16, 40])
def test_the_product_is_numpys_and_leaves_other_rows_alone(n_rows, n_columns):
    rng = np.random.default_rng(0)
    left, right, out = (
        rng.normal(size=(n_rows, 5)),
        lanes.new_table(5, n_columns),
        lanes.new_table(9, n_columns),
    )
    right[:], out[:] = rng.normal(size=right.shape), rng.normal(size=out.shape)
    expected = out + np.pad(left @ right, ((0, 9 - n_rows), (0, 0)))
    lanes.add_product(left, right, out)
    np.testing.assert_allclose(out, expected, atol=1e-14)
