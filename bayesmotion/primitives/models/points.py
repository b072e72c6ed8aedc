"""A mixture's parameters as values of the PyMC model's variables: names, symmetries and count."""

import numpy as np
from scipy.linalg import orthogonal_procrustes
from scipy.optimize import linear_sum_assignment

from bayesmotion.arrays import Floats
from bayesmotion.inference.supports import Point
from bayesmotion.primitives.kernels.mixtures.design import Design, Own, Shared

_INSIDE = 1e-9  # keeps weights off the bound, where a sampler could not start


def join(design: Design, shared: Shared, own: Own) -> Point:
    """The values of the PyMC model's free variables."""
    weights = np.maximum(own.weights, _INSIDE) if design.positive_weights else own.weights
    point = {name: value for name, value in shared._asdict().items() if value.size}
    optional = {
        "row_variance": (own.variances, design.noise.column_sd),
        "delays": (own.delays, design.delayed),
        "offsets": (own.offsets, design.offset_variance),
    }
    return (
        point | {"weights": weights} | {n: value for n, (value, used) in optional.items() if used}
    )


def split(point: Point) -> tuple[Shared, Own]:
    """The inverse of `join`, after any leading axes."""
    weights, nothing = point["weights"], point["spectrum"][..., :0]
    zeros = np.broadcast_to(0.0, weights.shape)
    own = Own(
        weights,
        point.get("delays", zeros),
        point.get("offsets", zeros[..., 0]),
        point.get("row_variance", 1 + zeros[..., 0]),
    )
    return Shared(*(point.get(name, nothing) for name in Shared._fields)), own


def convention(design: Design, shared: Shared) -> Floats:
    """The symmetry that puts the strongest source first, and each one's peak above 0."""
    sources = design.basis.values(design.coefficients(shared))
    turn = np.eye(len(sources))[np.argsort(-(sources**2).sum(axis=1))]
    if design.rotates and not design.sparse_sources:
        turn = np.linalg.svd(sources, full_matrices=False)[0].T
    if design.positive_sources or design.positive_weights:
        return turn
    turned = turn @ sources
    return turn * np.where(turned.max(axis=1) < -turned.min(axis=1), -1, 1)[:, None]


def n_parameters(design: Design, shared: Shared) -> int:
    """Those of the rows, the noise, and the coefficients that smoothness leaves to the data."""
    n_sources, per_source = shared.innovations.shape
    if design.smooth:
        per_source = round(design.n_informed(shared.spectrum))
    n_rows, varied = len(design.rows), design.noise.column_sd > 0
    per_row = n_sources * (1 + design.delayed) + (design.offset_variance > 0) + varied
    redundant = (
        n_sources * (1 + design.delayed) if design.delayed or not design.rotates else n_sources**2
    )
    noise = design.rows.shape[1] - 1 if varied else 1
    return int(n_sources * per_source + n_rows * per_row + noise - redundant)


def aligned(design: Design, draws: Point, mode: Point) -> Point:
    """Each draw moved, along the model's symmetries, to the copy nearest the mode."""
    target = mode["innovations"]
    draws = {name: values.copy() for name, values in draws.items()}
    signed = not (design.positive_sources or design.positive_weights)
    for d in np.ndindex(draws["spectrum"].shape[:2]):
        sources = draws["innovations"][d]
        if design.rotates and not design.sparse_sources:
            turn = orthogonal_procrustes(sources.T, target.T)[0].T
        else:
            overlap, turn = target @ sources.T, np.zeros((len(target),) * 2)
            pairs = linear_sum_assignment(np.abs(overlap) if signed else overlap, maximize=True)
            turn[pairs] = np.sign(overlap[pairs]) if signed else 1
        draws["innovations"][d], draws["weights"][d] = (
            turn @ sources,
            draws["weights"][d] @ turn.T,
        )
        if design.delayed:
            draws["delays"][d] = draws["delays"][d] @ np.abs(turn.T)
    return draws
