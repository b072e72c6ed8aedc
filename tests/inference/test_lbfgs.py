import numpy as np
from scipy.optimize import rosen, rosen_der

from bayesmotion.inference.lbfgs import maximise


def climb(objective, start, max_iterations=500):
    return maximise(
        objective, start, lambda point: np.copy, max_iterations=max_iterations, tolerance=1e-12
    )


def valley(point):
    return -rosen(point), -rosen_der(point)


def test_finds_the_end_of_rosenbrocks_valley():
    found = climb(valley, np.zeros(6))
    assert found.converged
    np.testing.assert_allclose(found.point, 1, atol=1e-5)


def test_says_when_it_ran_out_of_iterations():
    assert not climb(valley, np.zeros(6), max_iterations=5).converged


def test_backs_away_from_points_without_a_value():
    def objective(x):
        return (np.log(x[0]) - 100 * x[0], 1 / x - 100) if x[0] > 0 else (-np.inf, 0 * x)

    np.testing.assert_allclose(climb(objective, np.array([0.5])).point, 0.01, rtol=1e-5)


def test_a_wrong_gradient_is_not_convergence():
    assert not climb(lambda x: (-x @ x, x), np.ones(2)).converged
