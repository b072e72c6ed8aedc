import numpy as np
import pytest

from bayesmotion.primitives.kernels.synergies.shifts import Shifted
from bayesmotion.primitives.kernels.synergies.structures import Product, Squares, Tucker

SHAPE = (3, 7, 4)
STRUCTURES = {
    "synchronous": Product(SHAPE, 2, temporal=False),
    "temporal": Product(SHAPE, 2, temporal=True),
    "space_by_time": Tucker(SHAPE, 2, 3),
    "delayed": Shifted(SHAPE, 2, 5, 0.1, periodic=False),
    "wrapped": Shifted(SHAPE, 2, 5, 0.1, periodic=True),
}


def factors_of(structure, rng):
    factors = {name: rng.random(shape) for name, shape in structure.shapes.items()}
    return factors | ({"delays": rng.normal(0, 0.1, (3, 2))} if structure.delay_sd else {})


@pytest.mark.parametrize("uniform", [True, False])
@pytest.mark.parametrize("kind", STRUCTURES)
def test_gradients_and_curvatures_match_a_numerical_jacobian(kind, uniform):
    structure, rng = STRUCTURES[kind], np.random.default_rng(0)
    factors, signals = factors_of(structure, rng), rng.normal(size=SHAPE)
    precision = 2.0 if uniform else rng.random(SHAPE)
    for name, value in factors.items():
        steps = 1e-7 * np.eye(value.size).reshape(-1, *value.shape)
        moved = np.array([structure.combine(factors | {name: value + step}) for step in steps])
        jacobian = ((moved - structure.combine(factors)) / 1e-7).reshape(*value.shape, *SHAPE)
        gradient = np.einsum("bistc,stc->bi", jacobian, signals)
        np.testing.assert_allclose(structure.project(name, factors, signals), gradient, atol=1e-3)
        curvature = np.einsum("bistc,bjstc->bij", jacobian * precision, jacobian)
        gram = structure.gram(name, Squares(factors, {}), precision)
        np.testing.assert_allclose(np.broadcast_to(gram, curvature.shape), curvature, atol=2e-3)


@pytest.mark.parametrize("kind", STRUCTURES)
def test_expectations_match_enumeration_of_two_point_factors(kind):
    structure, rng = STRUCTURES[kind], np.random.default_rng(1)
    means, precision = factors_of(structure, rng), rng.random(SHAPE)
    steps = {name: rng.normal(size=shape) for name, shape in structure.shapes.items()}
    squares = Squares(means, {n: np.einsum("bi,bj->bij", s, s) for n, s in steps.items()})
    cases = [
        means | {n: means[n] + (2 * bit - 1) * steps[n] for n, bit in zip(steps, bits, strict=True)}
        for bits in np.ndindex(*[2] * len(steps))
    ]
    expected = np.mean([structure.combine(case) ** 2 for case in cases], axis=0)
    np.testing.assert_allclose(structure.mean_square(squares), expected)
    for name in steps:
        grams = [structure.gram(name, Squares(case, {}), precision) for case in cases]
        np.testing.assert_allclose(structure.gram(name, squares, precision), np.mean(grams, axis=0))


@pytest.mark.parametrize("periodic", [True, False])
def test_a_later_pattern_is_the_pattern_at_a_delay(periodic):
    structure = Shifted((1, 50, 1), 2, 24, 0.1, periodic)
    sources = np.exp(-0.5 * ((np.arange(24) - np.array([[10], [13]])) / 2) ** 2).reshape(1, -1)
    shifts = np.array([[0.03, -0.07]])
    moved = structure.patterns(structure.later(sources[None], shifts)[0], 0 * shifts)
    np.testing.assert_allclose(moved, structure.patterns(sources, shifts), atol=0.005)
