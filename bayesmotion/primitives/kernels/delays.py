"""Integrating each row's delays by sequential Monte Carlo on a grid."""

import math

import numpy as np

from bayesmotion.arrays import Floats, Integers, kernel
from bayesmotion.primitives.kernels.likelihood import student_constant

VECTOR_LENGTH = 16  # arrays of a multiple of this length leave the compiled loops no scalar tail


def sample_delays(
    rows: Floats,
    rest: tuple[Floats, int],
    shifted: Floats,
    offset: Floats,
    prior: Floats,
    dof: int,
    *,
    n_particles: int,
    n_draws: int,
    rng: np.random.Generator,
) -> tuple[Integers, Floats]:
    """Posterior `(row, draw, source)` grid indices, and each row's log-likelihood.

    The likelihood is that of `fit_rows`, averaged over the delays; its estimate is unbiased.
    `shifted` is `(source, grid, column)`, `prior` has each grid point's probability, and `offset`
    is a further source that is never delayed. Sources whose delays are not yet drawn stand in as
    Gaussian noise with their covariance under the prior, so few particles are enough.
    """
    order = rng.permutation(len(shifted))
    padding = [(0, -rows.shape[1] % VECTOR_LENGTH)]
    size, offset = rows.shape[1] + rest[1], np.pad(offset, padding)
    rows, shifted = np.pad(rows, [(0, 0), *padding]), np.pad(shifted[order], [(0, 0)] * 2 + padding)
    flat = shifted.reshape(-1, len(offset))
    covariances = np.tile(np.eye(len(offset)) + np.outer(offset, offset), (len(shifted), 1, 1))
    covariances[:-1] += np.cumsum(((shifted[1:].mT * prior) @ shifted[1:])[::-1], axis=0)[::-1]
    metrics = np.linalg.inv(covariances)
    weighted, projections = flat @ metrics, rows @ metrics
    tables = (
        weighted,
        weighted @ shifted.mT,
        1 + np.vecdot(shifted @ metrics, shifted),
        projections,
        projections @ shifted.mT,
        dof + rest[0] + np.vecdot(projections, rows),
    )
    picks, log_means = _sample(flat, *tables, prior, dof + size, n_particles, n_draws, rng)
    constant = student_constant(dof, size) + (dof + size) / 2 * math.log(dof)
    return picks[..., np.argsort(order)], log_means + constant - math.log1p(offset @ offset) / 2


@kernel
def _cholesky(matrix: Floats, projections: Floats, size: int) -> tuple[float, float]:
    """In place, with the diagonal inverted, and `projections` solved against the factor.

    Gives the inverse root of the determinant, and the squared norm of the solution.
    """
    shrinkage, explained = 1.0, 0.0
    for j in range(size):
        for k in range(j + 1):
            value = matrix[j, k]
            for m in range(k):
                value -= matrix[j, m] * matrix[k, m]
            matrix[j, k] = value * matrix[k, k] if k < j else 1 / math.sqrt(value)
        value = projections[j]
        for k in range(j):
            value -= matrix[j, k] * projections[k]
        projections[j] = value * matrix[j, j]
        shrinkage *= matrix[j, j]
        explained += projections[j] ** 2
    return shrinkage, explained


@kernel
def _sample(
    shifted: Floats,
    weighted: Floats,
    cross: Floats,
    own: Floats,
    projections: Floats,
    matches: Floats,
    energies: Floats,
    prior: Floats,
    power: int,
    n_particles: int,
    n_draws: int,
    rng: np.random.Generator,
) -> tuple[Integers, Floats]:
    """Sequential Monte Carlo over each row's delays, one source a stage, with weights integrated.

    Each stage weighs every grid point for every particle, and resamples from all of those pairs.

    `shifted` is (source * grid, coefficient). With the stage's metric on the first axis: `weighted`
    is `shifted` times it, `cross` (source * grid, grid) the inner products with the stage's own
    source, `own` (grid) one plus that source's squared norms, `projections` (row, coefficient) and
    `matches` (row, grid) those of the rows, and `energies` (row) their squared norms plus the
    degrees of freedom. Gives `(row, draw, source)` grid indices, and the log of the mean of
    `misfit^(-power / 2) / sqrt(determinant)` under the prior.
    """
    n_sources, n_rows, n_grid = matches.shape
    n_coefficients = shifted.shape[1]
    draws, log_evidence = np.empty((n_rows, n_draws, n_sources), np.int64), np.zeros(n_rows)
    room = n_particles
    paths, grown = np.zeros((room, n_sources), np.int64), np.zeros((room, n_sources), np.int64)
    # Equal particles are stored once. `carried` is their number over their last stage's target.
    carried, counts, targets = np.empty(room), np.empty(room), np.empty(room)
    pool, tops, masses = np.empty((room, n_grid)), np.empty(room), np.empty(room)
    gram, solved = np.empty((n_sources, n_sources)), np.empty(n_sources)
    columns = np.empty((n_sources, n_grid))
    variance, match, ratio = np.empty(n_grid), np.empty(n_grid), np.empty(n_grid)
    negligible = math.exp(-200 / power)  # smaller ratios would underflow, slowly
    for i in range(n_rows):
        n_live, carried[0] = 1, 0.0
        for stage in range(n_sources):
            best = -np.inf
            for p in range(n_live):
                for j in range(stage):
                    at, value = j * n_grid + paths[p, j], 0.0
                    for c in range(n_coefficients):
                        value += shifted[at, c] * projections[stage, i, c]
                    solved[j] = value
                    for k in range(j + 1):
                        other, value = k * n_grid + paths[p, k], 0.0
                        for c in range(n_coefficients):
                            value += shifted[at, c] * weighted[stage, other, c]
                        gram[j, k] = value
                    gram[j, j] += 1
                shrinkage, explained = _cholesky(gram, solved, stage)
                for g in range(n_grid):
                    variance[g], match[g] = own[stage, g], matches[stage, i, g]
                for j in range(stage):
                    at = j * n_grid + paths[p, j]
                    for g in range(n_grid):
                        ratio[g] = cross[stage, at, g]
                    for k in range(j):
                        factor = gram[j, k]
                        for g in range(n_grid):
                            ratio[g] -= factor * columns[k, g]
                    factor, value = gram[j, j], solved[j]
                    for g in range(n_grid):
                        entry = ratio[g] * factor
                        columns[j, g] = entry
                        variance[g] -= entry * entry
                        match[g] -= entry * value
                left = least = energies[stage, i] - explained
                for g in range(n_grid):
                    variance[g] = 1 / variance[g]
                    ratio[g] = left - match[g] ** 2 * variance[g]
                for g in range(n_grid):
                    least = min(least, ratio[g])
                for g in range(n_grid):
                    ratio[g] = max(least / ratio[g], negligible)
                # A whole power by squaring vectorises, which a logarithm and an exponential do not.
                bits = power
                while bits:
                    if bits & 1:
                        for g in range(n_grid):
                            variance[g] *= ratio[g]
                    bits >>= 1
                    if bits:
                        for g in range(n_grid):
                            ratio[g] *= ratio[g]
                mass = 0.0
                for g in range(n_grid):
                    pool[p, g] = math.sqrt(variance[g])
                    mass += pool[p, g] * prior[g]
                tops[p], masses[p] = math.log(shrinkage) - power / 2 * math.log(least), mass
                best = max(best, tops[p] + carried[p])
            total = 0.0
            for p in range(n_live):
                carried[p] = math.exp(tops[p] + carried[p] - best)
                total += carried[p] * masses[p]
            log_evidence[i] += best + math.log(total / (n_particles if stage else 1))

            # Systematic resampling, in one pass over particles and grid points.
            last, start = stage == n_sources - 1, rng.random()
            n_points = n_draws if last else n_particles
            p, g, passed, within, n_grown, previous = 0, 0, 0.0, 0.0, 0, -1
            for m in range(n_points):
                point = (start + m) * total / n_points
                while p < n_live - 1 and passed + carried[p] * masses[p] < point:
                    passed += carried[p] * masses[p]
                    p, g, within = p + 1, 0, 0.0
                point = (point - passed) / carried[p]
                while g < n_grid - 1 and within + pool[p, g] * prior[g] < point:
                    within += pool[p, g] * prior[g]
                    g += 1
                if last:
                    for j in range(stage):
                        draws[i, m, j] = paths[p, j]
                    draws[i, m, stage] = g
                elif previous == p * n_grid + g:
                    counts[n_grown - 1] += 1
                else:
                    for j in range(stage):
                        grown[n_grown, j] = paths[p, j]
                    grown[n_grown, stage], counts[n_grown] = g, 1
                    targets[n_grown] = tops[p] + math.log(pool[p, g])
                    n_grown, previous = n_grown + 1, p * n_grid + g
            n_live = n_grown
            for p in range(n_live):
                carried[p] = math.log(counts[p]) - targets[p]
                for j in range(stage + 1):
                    paths[p, j] = grown[p, j]
    return draws, log_evidence
