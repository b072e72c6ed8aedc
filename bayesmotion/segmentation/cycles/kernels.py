"""Recursions of a hidden Markov model whose edges emit autoregressive Student-t observations.

A stretch of data is `lagged` `(step, axis, 4)`, which holds 1, the value and the two values before
it, with `seen` `(step,)`. An unseen step has likelihood 1, and so has the first, on which the
autoregression is conditioned.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesmotion.arrays import Flags, Floats, Integers, kernel

_NEGLIGIBLE = 1e-12  # posterior probabilities below this are left out of the expected sums
_TINY = 1e-100  # filtered probabilities are flushed to 0 here, since subnormal numbers are slow


class Tables(NamedTuple):
    """A chain's edges, sorted by target, and the emissions that they share."""

    source: Integers  # (edge,)
    target: Integers  # (edge,)
    emission: Integers  # (edge,)
    probability: Floats  # (edge,)
    initial: Floats  # (state,)
    final: Floats  # (state,) the weight of ending there
    filters: Floats  # (axis, 4, emission): times `lagged`, they give the innovation
    precision: Floats  # (axis, emission)
    resolution: float
    degrees_of_freedom: int


@kernel
def _normalisers(tables: Tables) -> Floats:
    n_axes, nu = len(tables.precision), tables.degrees_of_freedom
    constant = math.lgamma((nu + n_axes) / 2) - math.lgamma(nu / 2)
    result = np.full(tables.precision.shape[1], math.exp(constant) / (nu * math.pi) ** (n_axes / 2))
    for c in range(n_axes):
        for e in range(len(result)):
            result[e] *= math.sqrt(tables.precision[c, e])
    return result


@kernel
def _emit(
    tables: Tables, normalisers: Floats, row: Floats, seen: bool, density: Floats, shrink: Floats
) -> None:
    """Fill each emission's `density` at one step, and `shrink`, which is 1 / (1 + q / nu)."""
    nu, filters, precision = tables.degrees_of_freedom, tables.filters, tables.precision
    for e in range(len(density)):
        density[e], shrink[e] = 1.0, 0.0
    if not seen:
        return
    blur = tables.resolution**2
    for c in range(len(row)):
        now, last, before = row[c, 1], row[c, 2], row[c, 3]
        for e in range(len(density)):
            innovation = (
                filters[c, 0, e] + now + filters[c, 2, e] * last + filters[c, 3, e] * before
            )
            shrink[e] += precision[c, e] * (innovation * innovation + blur)
    for e in range(len(density)):
        shrink[e] = nu / (nu + shrink[e])
        density[e] = normalisers[e]
    # The power (nu + axes) / 2 by multiplication, which vectorises where `pow` does not.
    for _ in range((nu + len(row)) // 2):
        for e in range(len(density)):
            density[e] *= shrink[e]
    if (nu + len(row)) % 2:
        for e in range(len(density)):
            density[e] *= math.sqrt(shrink[e])


@kernel
def filter_states(tables: Tables, lagged: Floats, seen: Flags) -> tuple[Floats, Floats]:
    """p(state at t | data up to t), and the factors whose product is the likelihood.

    The last factor is that of the stretch's end.
    """
    n_steps, n_states, normalisers = len(lagged), len(tables.initial), _normalisers(tables)
    filtered, factors = np.zeros((n_steps, n_states)), np.zeros(n_steps + 1)
    density, shrink = np.empty(len(normalisers)), np.empty(len(normalisers))
    source, target = tables.source.view(np.uint64), tables.target.view(np.uint64)
    emission, probability = tables.emission.view(np.uint64), tables.probability
    for t in range(n_steps):
        now = filtered[t]
        if t == 0:
            for s in range(n_states):
                now[s] = tables.initial[s]
        else:
            _emit(tables, normalisers, lagged[t], seen[t], density, shrink)
            last = filtered[t - 1]
            for m in range(len(source)):
                now[target[m]] += last[source[m]] * probability[m] * density[emission[m]]
        for s in range(n_states):
            factors[t] += now[s]
        for s in range(n_states):
            now[s] = now[s] / factors[t] if now[s] > _TINY * factors[t] else 0.0
    for s in range(n_states):
        factors[n_steps] += filtered[n_steps - 1, s] * tables.final[s]
    return filtered, factors


@kernel
def add_expectations(
    tables: Tables,
    lagged: Floats,
    seen: Flags,
    filtered: Floats,
    factors: Floats,
    transitions: Floats,
    counts: Floats,
    moments: Floats,
) -> None:
    """The backward pass, which also overwrites `filtered` with p(state at t | all the data).

    Adds the expected uses of each edge to `transitions`, and of each emission to `counts`. To
    `moments` `(emission, axis * 16)` it adds the outer products of `lagged`, weighted also by the
    expected precision multiplier of the Student-t distribution as a scale mixture.
    """
    n_steps, n_axes, nu = len(lagged), lagged.shape[1], tables.degrees_of_freedom
    n_states, normalisers = len(tables.initial), _normalisers(tables)
    density, shrink = np.empty(len(normalisers)), np.empty(len(normalisers))
    used, products = np.zeros(len(normalisers)), np.empty(n_axes * 16)
    source, target = tables.source.view(np.uint64), tables.target.view(np.uint64)
    emission, probability = tables.emission.view(np.uint64), tables.probability
    future, earlier = tables.final.copy(), np.zeros(n_states)
    for s in range(n_states):
        future[s] /= factors[n_steps]
    for t in range(n_steps - 1, -1, -1):
        for s in range(n_states):
            future[s] = future[s] if filtered[t, s] > 0 else 0.0
            filtered[t, s] *= future[s]
            future[s] /= factors[t]
        if t == 0:
            break
        _emit(tables, normalisers, lagged[t], seen[t], density, shrink)
        last = filtered[t - 1]
        for m in range(len(source)):
            onward = probability[m] * density[emission[m]] * future[target[m]]
            earlier[source[m]] += onward
            transitions[m] += onward * last[source[m]]
            used[emission[m]] += onward * last[source[m]]
        for i in range(len(products)):
            products[i] = lagged[t, i // 16, i // 4 % 4] * lagged[t, i // 16, i % 4]
        for e in range(len(used)):
            if seen[t] and used[e] > _NEGLIGIBLE:
                counts[e] += used[e]
                weight = used[e] * shrink[e] * (nu + n_axes) / nu
                for i in range(len(products)):
                    moments[e, i] += weight * products[i]
            used[e] = 0.0
        for s in range(n_states):
            future[s], earlier[s] = earlier[s], 0.0


@kernel
def draw_paths(
    tables: Tables, lagged: Floats, seen: Flags, filtered: Floats, uniforms: Floats
) -> tuple[Integers, Integers]:
    """Independent posterior paths `(step, draw)`, one for each column of `uniforms`.

    Also returns the first path's edge into each step after the first.
    """
    n_steps, n_states, normalisers = len(lagged), len(tables.initial), _normalisers(tables)
    density, shrink = np.empty(len(normalisers)), np.empty(len(normalisers))
    first = np.zeros(n_states + 1, np.int64)  # of the edges into each state
    for m in range(len(tables.target)):
        first[tables.target[m] + 1] = m + 1
    paths, totals = np.empty(uniforms.shape, np.int64), np.empty(len(tables.source))
    total = 0.0
    for s in range(n_states):
        total += filtered[n_steps - 1, s] * tables.final[s]
        totals[s] = total
    for draw in range(paths.shape[1]):
        paths[n_steps - 1, draw] = _pick(totals, 0, n_states, uniforms[n_steps - 1, draw])
    summed_at, edges = np.zeros(n_states, np.int64), np.empty(n_steps - 1, np.int64)
    for t in range(n_steps - 1, 0, -1):
        _emit(tables, normalisers, lagged[t], seen[t], density, shrink)
        for draw in range(paths.shape[1]):
            s = paths[t, draw]
            if summed_at[s] != t:
                summed_at[s], total = t, 0.0
                for m in range(first[s], first[s + 1]):
                    reach = filtered[t - 1, tables.source[m]] * tables.probability[m]
                    total += reach * density[tables.emission[m]]
                    totals[m] = total
            edge = _pick(totals, first[s], first[s + 1], uniforms[t - 1, draw])
            paths[t - 1, draw] = tables.source[edge]
            if draw == 0:
                edges[t - 1] = edge
    return paths, edges


@kernel
def _pick(totals: Floats, first: int, stop: int, uniform: float) -> int:
    """An index from `first` to `stop`, drawn by the cumulative weights that `totals` has there."""
    level = uniform * totals[stop - 1]
    while first < stop - 1 and totals[first] <= level:
        first += 1
    return first


@kernel
def whole_cycles(paths: Integers, n_phases: int, gates: tuple[int, int], pace: int) -> Floats:
    """A row of draw, start and stop for each passage from one end of the ring to the other.

    Times are in steps, and step `t` has its state at `t + 0.5`. The `gates` are the phases that
    count as an end of the ring: within the paths, and at their edges.
    """
    n_steps, n_draws = paths.shape
    rows, n_rows = np.empty((n_steps * n_draws // 2 + n_draws, 3)), 0
    for draw in range(n_draws):
        start, last = np.nan, -1  # no cycle is under way, and the path is off the ring
        for t in range(n_steps + 1):
            state = paths[t, draw] if t < n_steps else 2 * n_phases
            on_ring = state < 2 * n_phases
            phase = state - n_phases * (state >= n_phases) if on_ring else -1
            gate = gates[0] if 0 < t < n_steps else gates[1]
            if last < 0 and 0 <= phase < gate:
                start = t + 0.5 - (phase + 0.5) / pace
            elif phase < last:
                stop = t - 0.5 + (n_phases - last - 0.5) / pace
                if on_ring and paths[t - 1, draw] >= n_phases:  # it sets off from a hold
                    stop = t + 0.5 - (phase + 0.5) / pace
                elif on_ring:
                    stop = _crossing(paths, draw, t, n_phases)
                if not np.isnan(start) and (on_ring or last >= n_phases - gate):
                    rows[n_rows, 0], rows[n_rows, 1], rows[n_rows, 2] = draw, start, stop
                    n_rows += 1
                start = stop if on_ring else np.nan
            last = phase
    return rows[:n_rows].copy()


@kernel
def _crossing(paths: Integers, draw: int, t: int, n_phases: int) -> float:
    """When a line through the phases around step `t` passes the ring's zero.

    The line goes through two steps on each side, unless the path holds or leaves the ring there.
    """
    reach = 2 if 2 <= t < len(paths) - 1 else 1
    for step in range(t - reach, t + reach):
        reach = reach if paths[step, draw] < n_phases else 1
    first = phase = paths[t - reach, draw] % n_phases + 0.5 - n_phases
    total = first
    for step in range(t - reach + 1, t + reach):
        phase += (paths[step, draw] - paths[step - 1, draw]) % n_phases
        total += phase
    return t - total / (2 * reach) * (2 * reach - 1) / (phase - first)
