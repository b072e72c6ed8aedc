import numpy as np
import pytest

from bayesmotion.inference.lane_tables import add_product, new_table


@pytest.mark.parametrize("n_rows", range(1, 7))
@pytest.mark.parametrize("n_columns", [1, 16, 40])
def test_the_product_is_numpys_and_leaves_other_rows_alone(n_rows, n_columns):
    rng = np.random.default_rng(0)
    left, right, out = (
        rng.normal(size=(n_rows, 5)),
        new_table(5, n_columns),
        new_table(9, n_columns),
    )
    right[:], out[:] = rng.normal(size=right.shape), rng.normal(size=out.shape)
    expected = out + np.pad(left @ right, ((0, 9 - n_rows), (0, 0)))
    add_product(left, right, out)
    np.testing.assert_allclose(out, expected, atol=1e-14)
