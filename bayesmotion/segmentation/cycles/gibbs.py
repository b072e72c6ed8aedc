"""Posterior draws of the cyclic HMM's parameters and paths, by blocked Gibbs sampling."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from bayesmotion.arrays import Flags, Floats, Integers
from bayesmotion.inference.threads import map_threads, stop_if_cancelled
from bayesmotion.segmentation.cycles import kernels
from bayesmotion.segmentation.cycles.chain import GATE, PACE, RingParameters
from bayesmotion.segmentation.cycles.conditionals import (
    PathSums,
    hyperparameters,
    rotation_weights,
    update,
)
from bayesmotion.segmentation.cycles.em import RingFit
from bayesmotion.segmentation.cycles.features import Features, UnbrokenStretch

_CHAINS = 2
_MOST_SWEEPS = 50  # of a chain, after its warm-up
# A long recording leaves the parameters little uncertainty, so a chain keeps fewer sweeps there.
_STEPS_PER_CHAIN = 50_000
_MOST_STATES = 1_000_000  # of the paths that a chain holds at once


def sweeps(
    ring: RingFit, stretches: list[UnbrokenStretch], spread: Floats, rng: np.random.Generator
) -> Iterator[tuple[RingParameters, list[Floats]]]:
    """A chain from the mode: each sweep's parameters, and each stretch's filtered states."""
    chain, parameters = ring.chain, ring.parameters
    hyper, rotation = hyperparameters(chain, spread), rotation_weights(chain, parameters.harmonics)
    lagged = np.concatenate([own.lagged[1:] for own in stretches])
    seen = np.concatenate([own.seen[1:] for own in stretches])
    while True:
        stop_if_cancelled()
        tables = chain.tables(parameters)
        filtered = [kernels.filter_states(tables, *own[2:])[0] for own in stretches]
        yield parameters, filtered
        edges = [
            kernels.draw_paths(tables, *own[2:], states, rng.random((len(states), 1)))[1]
            for own, states in zip(stretches, filtered, strict=True)
        ]
        sums = _path_sums(tables, np.concatenate(edges), lagged, seen, rng)
        parameters, _ = update(chain, hyper, parameters, sums, rng, rotation)


def _path_sums(
    tables: kernels.Tables, edges: Integers, lagged: Floats, seen: Flags, rng: np.random.Generator
) -> PathSums:
    """Draw the Student-t distribution's precision multipliers along a path, and sum it up."""
    emission, lagged, nu = tables.emission[edges[seen]], lagged[seen], tables.degrees_of_freedom
    (n_axes, n_emissions), steps = tables.precision.shape, np.arange(len(emission))
    innovations = np.einsum("tal,alt->at", lagged, tables.filters[..., emission])
    squares = np.sum(tables.precision[:, emission] * (innovations**2 + tables.resolution**2), 0)
    multipliers = rng.gamma((nu + n_axes) / 2, 2 / (nu + squares))
    weights = csr_array((multipliers, (emission, steps)), (n_emissions, len(steps)))
    products = (lagged[..., None] * lagged[..., None, :]).reshape(len(steps), -1)
    return PathSums(
        np.bincount(edges, minlength=len(tables.source)).astype(float),
        np.bincount(emission, minlength=n_emissions).astype(float),
        (weights @ products).reshape(-1, n_axes, 4, 4),
    )


def draw_cycles(
    ring: RingFit, features: Features, draws: Integers, rates: Floats, rng: np.random.Generator
) -> dict[int, Integers]:
    """Each recording's whole cycles, as rows of draw, start frame and stop frame.

    `draws` are the draws' numbers. Each sweep of the parameters gives an equal share of the paths.
    """
    chain, stretches = ring.chain, features.stretches
    n_sweeps = int(np.clip(_STEPS_PER_CHAIN // features.n_steps, 1, _MOST_SWEEPS))
    # A recording that was trimmed to its repetitions often lacks their slow start or end.
    gates = GATE, GATE + PACE * (chain.form == "repetitions")

    def run(task: tuple[Integers, np.random.Generator]) -> list[tuple[int, np.ndarray]]:
        numbers, rng, found = *task, []
        states = sweeps(ring, stretches, features.spread, rng)
        for _ in range(1 + n_sweeps // 5):  # the warm-up
            next(states)
        for share in np.array_split(numbers, min(n_sweeps, len(numbers))):
            parameters, filtered = next(states)
            tables = chain.tables(parameters)
            for own, forward in zip(stretches, filtered, strict=True):
                for batch in np.array_split(share, -(-len(share) * len(forward) // _MOST_STATES)):
                    stop_if_cancelled()
                    uniforms = rng.random((len(forward), len(batch)))
                    paths, _ = kernels.draw_paths(tables, *own[2:], forward, uniforms)
                    rows = kernels.whole_cycles(paths, chain.n_phases, gates, PACE)
                    times = (own.first + rows[:, 1:].clip(0, len(forward))) * features.step
                    rows[:, 1:] = np.round(times * rates[own.recording])
                    rows[:, 0] = batch[rows[:, 0].astype(int)]
                    found.append((own.recording, rows.astype(np.int32)))
        return found

    tasks = zip(np.array_split(draws, _CHAINS), rng.spawn(_CHAINS), strict=True)
    parts: dict[int, list[Integers]] = {}
    for found in map_threads(run, [task for task in tasks if len(task[0])]):
        for recording, rows in found:
            parts.setdefault(recording, []).append(rows)
    return {recording: np.concatenate(rows) for recording, rows in parts.items()}
