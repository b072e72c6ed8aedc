"""What the posterior of synergies leaves out: other rotations, and differences between units.

Adding some of one primitive to another changes nothing in the signals, if the weights undo it. Only
the bounds at zero limit that. Within them the posterior follows the prior of the weights, and with
thousands of weights it is sure of whichever rotation makes them look most like that prior. So the
draws are spread over the whole range that the bounds leave. A time-varying pattern can
likewise move, if its delays undo it.
"""

from itertools import permutations

import numpy as np
from scipy.special import ndtri, stdtrit

from bayesmotion.arrays import Floats, Integers
from bayesmotion.inference.threads import stop_if_cancelled
from bayesmotion.primitives.kernels import orthant
from bayesmotion.primitives.kernels.synergies.errors import (
    LEVEL,
    MIN_UNITS,
    missing_spread,
    noise_sds,
    student,
)
from bayesmotion.primitives.kernels.synergies.fit import TINY
from bayesmotion.primitives.kernels.synergies.posterior import Posterior
from bayesmotion.primitives.kernels.synergies.shifts import Shifted
from bayesmotion.primitives.kernels.synergies.structures import Scale, Squares, Structure

_MOST_GROUPS = 64  # more units are pooled at random, which still gives each SD to 9%
_HALVINGS = 12  # of the search for a range's end
_REFITTING_SWEEPS = 10  # they start near their goal, from the weights that undo the mixing


def widened(
    posterior: Posterior,
    draws: dict[str, Floats],
    units: Integers,
    people: Integers,
    rng: np.random.Generator,
) -> dict[str, Floats]:
    """`draws`, each `(draw, block, size)`, with both kinds of spread.

    `units` numbers the independent unit of each trial. Trials with one number in `people` are taken
    to have the same primitives.
    """
    structure, plain, draws = posterior.ascent.structure, draws, dict(draws)
    n_draws, spreads = len(draws["weights"]), {}
    groups = rng.permutation(units.max() + 1)[units] % _MOST_GROUPS
    white = rng.normal(size=(n_draws, groups.max() + 2))
    for name, *_ in structure.scales:
        root = missing_spread(posterior, name, groups)
        draws[name] = draws[name] + np.tensordot(white[:, : len(root)], root, 1)
        spreads[name] = np.linalg.norm(root, axis=0)
    if isinstance(structure, Shifted):  # with delays of their own, primitives cannot be mixed
        draws |= _reanchored(structure, draws, units, rng)
    else:
        for scale in structure.scales:
            ranges = _ranges(posterior, scale, spreads[scale.factor], people)
            mixing = _mixings(*ranges, n_draws, rng)
            draws[scale.factor] = draws[scale.factor] @ mixing
            columns = _by_primitive(scale)
            undoing = np.zeros((n_draws, columns.size, columns.size))
            undoing[:, columns[:, :, None], columns[:, None, :]] = np.linalg.inv(mixing).mT[:, None]
            draws["weights"] = draws["weights"] @ undoing
    draws |= {name: np.maximum(draws[name], TINY) for name in structure.shapes}
    if not isinstance(structure, Shifted):
        _refit_weights(structure, plain, draws)
    return draws


def _refit_weights(
    structure: Structure, plain: dict[str, Floats], draws: dict[str, Floats]
) -> None:
    """Move each draw's weights, in place, to those that best give its `plain` draw's signals.

    Weights that undo a mixing can fall below zero. Merely cut off there, they would overshoot.
    """
    for i, weights in enumerate(draws["weights"]):
        stop_if_cancelled()
        old, new = ({name: d[name][i] for name in structure.shapes} for d in (plain, draws))
        gram = np.ascontiguousarray(structure.gram("weights", Squares(new, {}), 1.0))
        linear = np.ascontiguousarray(structure.project("weights", new, structure.combine(old)))
        moved = orthant.climb(gram, linear, np.ascontiguousarray(weights), _REFITTING_SWEEPS)
        np.maximum(moved, TINY, out=weights)


def _by_primitive(scale: Scale) -> Integers:
    """The weights' columns, as `(set, primitive)`: those of a set mix with each other."""
    return np.argsort(scale.weight_columns, kind="stable").reshape(scale.columns.max() + 1, -1).T


def _ranges(
    posterior: Posterior, scale: Scale, spread: Floats, people: Integers
) -> tuple[Floats, Floats]:
    """At `[j, i]`, how much of primitive `j` can be taken from primitive `i`, and added to it.

    Taking is limited by the primitive's own values, and adding by the weights of `j`. People's
    primitives differ, so their pooled weights would leave less room than a typical person's do.
    """
    state, columns = posterior.state, _by_primitive(scale)
    sources, weights = state.means[scale.factor], state.means["weights"]
    source_sds = np.hypot(noise_sds(posterior, scale.factor), spread)
    weight_sds = noise_sds(posterior, "weights")
    owners = np.repeat(people, len(weights) // len(people) * len(columns))
    weights, weight_sds = (a[:, columns].reshape(len(owners), -1) for a in (weights, weight_sds))
    sizes = np.linalg.norm(sources, axis=0)
    taken, added = np.zeros((2, len(sizes), len(sizes)))
    for j, i in permutations(range(len(sizes)), 2):
        stop_if_cancelled()
        most, as_one = sizes[i] / sizes[j], np.zeros(len(sources), dtype=np.int64)
        taken[j, i] = _room(sources[:, i], sources[:, j], source_sds[:, i], as_one, most)
        added[j, i] = _room(weights[:, j], weights[:, i], weight_sds[:, j], owners, most)
    return taken, added


def _room(values: Floats, other: Floats, sds: Floats, groups: Integers, most: float) -> float:
    """The multiple of `other`, up to `most`, that `values` can lose in the median group.

    Errors put true zeros below zero by one SD, in root mean square. That is how far these may go.
    With enough groups, it is the upper confidence limit of that median.
    """
    values, other, step = values / sds, other / sds, most / 2
    room = np.full(groups.max() + 1, step)
    for _ in range(_HALVINGS):
        left, step = values - room[groups] * other, step / 2
        excess = np.bincount(groups, (left < 0) * (left**2 - 1))
        room += np.where(excess > 0, -step, step)
    if len(room) < MIN_UNITS:
        return float(np.median(room))
    error = np.sqrt(np.pi / 2 / len(room)) * room.std(ddof=1)  # of a median
    return float(min(np.median(room) + stdtrit(len(room) - 1, LEVEL) * error, most))


def _mixings(taken: Floats, added: Floats, n_draws: int, rng: np.random.Generator) -> Floats:
    """Products of shears, each with the fit as its median and its range as its 90% interval."""
    mixing = np.tile(np.eye(len(taken)), (n_draws, 1, 1))
    for j, i in permutations(range(len(taken)), 2):
        places = rng.normal(size=n_draws) / ndtri(LEVEL)
        shears = places * np.where(places > 0, added[j, i], taken[j, i])
        mixing[:, :, i] += shears[:, None] * mixing[:, :, j]
    return mixing


def _reanchored(
    structure: Shifted, draws: dict[str, Floats], units: Integers, rng: np.random.Generator
) -> dict[str, Floats]:
    """Each pattern moved to where the mean delay of all such units may be, and its delays back."""
    delays, n_units = draws["delays"], int(units.max()) + 1
    by_unit = np.array([delays[:, units == unit].mean(axis=(0, 1)) for unit in range(n_units)])
    spread: Floats = np.full(structure.order, structure.delay_sd)
    if n_units >= MIN_UNITS:
        spread = by_unit.std(axis=0, ddof=1) * student(n_units)
    shifts = rng.normal(by_unit.mean(axis=0), spread / np.sqrt(n_units), delays[:, 0].shape)
    sources = structure.later(draws["sources"], shifts)
    return {"sources": sources, "delays": delays - shifts[:, None]}
