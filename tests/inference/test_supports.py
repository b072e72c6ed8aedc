import numpy as np
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms
from scipy.optimize import approx_fprime

from bayesmotion.inference import supports

CASES = {
    "positive": (supports.Positive(), transforms.log),
    "interval": (supports.Interval(-1, 3), transforms.Interval(-1, 3)),
    "simplex": (supports.Simplex(), transforms.simplex),
    "matrix": (supports.PositiveDefinite(3), transforms.CholeskyCovTransform(3)),
}


@pytest.mark.parametrize("case", CASES)
def test_each_support_is_pymcs_transform_with_its_gradient(case):
    support, transform = CASES[case]
    rng = np.random.default_rng(0)
    free = rng.normal(size=(2, 6))
    value = support.constrain(free)
    np.testing.assert_allclose(value, transform.backward(free).eval(mode="FAST_COMPILE"))
    np.testing.assert_allclose(support.unconstrain(value), free)
    log_jacobian = transform.log_jac_det(pt.as_tensor(free)).sum().eval(mode="FAST_COMPILE")
    assert support.log_jacobian(free) == pytest.approx(log_jacobian)

    slope = rng.normal(size=value.shape)

    def density(flat):
        moved = flat.reshape(free.shape)
        return np.sum(slope * support.constrain(moved)) + support.log_jacobian(moved)

    expected = approx_fprime(free.ravel(), density)
    np.testing.assert_allclose(support.pull_back(free, slope).ravel(), expected, atol=1e-4)
