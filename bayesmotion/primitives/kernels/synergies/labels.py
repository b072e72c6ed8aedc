"""The numbering of primitives, which the signals leave open."""

from dataclasses import replace

import numpy as np

from bayesmotion.arrays import Floats, Integers
from bayesmotion.primitives.kernels.similarity import match
from bayesmotion.primitives.kernels.synergies.fit import State
from bayesmotion.primitives.kernels.synergies.structures import Factors, Scale, Structure


def powers(scale: Scale, factors: Factors) -> Floats:
    """What each primitive contributes to the signals' mean square, taken by itself."""
    own = np.bincount(scale.columns, np.mean(factors[scale.factor] ** 2, axis=0))
    return own * np.bincount(scale.weight_columns, np.mean(factors["weights"] ** 2, axis=0))


def by_power(structure: Structure, state: State) -> State:
    """With the primitives numbered from the one that contributes most."""
    for scale in structure.scales:
        order = np.argsort(-powers(scale, state.means), kind="stable")
        moves = relabelling(structure, scale, order)
        state = replace(
            state,
            means=_moved(state.means, moves, 1),
            covariances=_moved(_moved(state.covariances, moves, 1), moves, 2),
            sites=_moved(state.sites, moves, 1),
            locations=state.locations[moves["weights"]],
        )
    return state


def _moved(arrays: Factors, moves: dict[str, Integers], axis: int) -> dict[str, Floats]:
    return {n: a.take(moves[n], axis) if n in moves else a for n, a in arrays.items()}


def relabelling(structure: Structure, scale: Scale, order: Integers) -> dict[str, Integers]:
    """By factor, the columns to take so that primitive `order[i]` becomes primitive `i`."""
    moves = {}
    for name, columns in ((scale.factor, scale.columns), ("weights", scale.weight_columns)):
        moves[name] = np.empty_like(columns)
        for new, old in enumerate(order):
            moves[name][columns == new] = np.flatnonzero(columns == old)
    return moves | ({"delays": moves["weights"]} if structure.delay_sd else {})


def nearest_order(scale: Scale, reference: Floats, factor: Floats) -> Integers:
    """Which primitive of `factor` is each of the reference's."""
    order = int(scale.columns.max()) + 1
    first, second = (values.T.reshape(order, -1) for values in (reference, factor))
    return match(first, second, "none", centre=False).second
