"""The loops over rows: sampling delays on a grid, and conditioning weights on them."""

import math

import numpy as np

from bayesmotion.arrays import Floats, Integers, kernel
from bayesmotion.primitives.kernels.mixtures.densities import (
    SPARSE_CONSTANT,
    SPARSE_POWER,
    SPARSE_RATE,
)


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
def sample_delays(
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


@kernel
def _normal_above(bound: float, rng: np.random.Generator) -> tuple[float, float]:
    """A standard normal draw above `bound`, and the log probability of being there."""
    if bound < 30:
        log_mass = math.log(math.erfc(bound / math.sqrt(2)) / 2)
    else:
        log_mass = -(bound**2 + math.log(2 * math.pi * bound**2)) / 2
    rate = (bound + math.sqrt(bound**2 + 4)) / 2
    for _ in range(1000):  # each try succeeds at least half of the time, unless the bound is NaN
        if bound < 0:
            value = rng.standard_normal()
            if value > bound:
                return value, log_mass
        else:
            value = bound + rng.standard_exponential() / rate
            if 2 * rng.standard_exponential() > (value - rate) ** 2:
                return value, log_mass
    return bound, log_mass


@kernel
def condition(
    shifted: Floats,
    weighted: Floats,
    turns: Floats,
    picks: Integers,
    projections: Floats,
    energies: Floats,
    power: int,
    positive: bool,
    sparse: bool,
    rng: np.random.Generator,
) -> tuple[Floats, Integers, Floats, Floats, Floats]:
    """Given draws of each row's delays, the gradient in the sources and one draw of the rest.

    Arguments are as in `sample_delays`, at its last stage; `turns` (grid, 2, harmonic) holds each
    delay's cosines and sines. Gives for each row the gradient (source, coefficient) averaged over
    the draws, which draw was chosen, its weights and its variance. Weights that are `positive`
    (by the Geweke-Hajivassiliou-Keane sampler) or `sparse` reweigh the Gaussian's draws, and the
    last result is the log of the mean of those factors.
    """
    n_rows, n_draws, n_sources = picks.shape
    n_grid, n_harmonics, size = len(turns), turns.shape[2], shifted.shape[1]
    gradients, chosen = np.zeros((n_rows, n_sources, size)), np.zeros(n_rows, np.int64)
    weights, variances = np.empty((n_rows, n_sources)), np.empty(n_rows)
    log_factors = np.zeros(n_rows)
    gram, inverse = np.empty((n_sources, n_sources)), np.zeros((n_sources, n_sources))
    solved, mean, draw = np.empty(n_sources), np.empty(n_sources), np.empty(n_sources)
    at, residual, gradient = np.empty(n_sources, np.int64), np.empty(size), np.empty(size)
    for i in range(n_rows):
        top, total = -np.inf, 0.0
        for p in range(n_draws):
            for j in range(n_sources):
                at[j], value = j * n_grid + picks[i, p, j], 0.0
                for c in range(size):
                    value += shifted[at[j], c] * projections[i, c]
                solved[j] = value
                for k in range(j + 1):
                    value = 0.0
                    for c in range(size):
                        value += shifted[at[j], c] * weighted[at[k], c]
                    gram[j, k] = value
                gram[j, j] += 1
            misfit = energies[i] - _cholesky(gram, solved, n_sources)[1]
            variance = misfit / (2 * rng.standard_gamma(power / 2))
            sd, log_share = math.sqrt(variance), 0.0
            for j in range(n_sources - 1, -1, -1):
                centre = value = solved[j]
                for k in range(j + 1, n_sources):
                    centre -= gram[k, j] * mean[k]
                    value -= gram[k, j] * draw[k]
                if positive:
                    noise, log_mass = _normal_above(-value / sd, rng)
                    log_share += log_mass + math.log(2)
                else:
                    noise = rng.standard_normal()
                mean[j], draw[j] = centre * gram[j, j], (value + sd * noise) * gram[j, j]
                if sparse:  # the sparse density over the Gaussian one
                    reach = abs(draw[j]) / sd
                    fall = SPARSE_RATE * reach + math.log1p(math.exp(-2 * SPARSE_RATE * reach))
                    log_share += SPARSE_CONSTANT - SPARSE_POWER * fall
                    log_share += (reach**2 + math.log(2 * math.pi)) / 2
            if log_share > top:
                fade = math.exp(top - log_share)
                top, total = log_share, total * fade
                for j in range(n_sources):
                    for c in range(size):
                        gradients[i, j, c] *= fade
            share = math.exp(log_share - top)
            total += share
            if rng.random() * total <= share:
                chosen[i], variances[i] = p, variance
                for j in range(n_sources):
                    weights[i, j] = draw[j]

            precision = 1 / variance if positive or sparse else power / misfit
            for j in range(n_sources):
                if positive or sparse:  # no closed form, so the draw stands in for the moments
                    mean[j] = draw[j]
                    continue
                for k in range(j + 1):
                    value = 1.0 if k == j else 0.0
                    for m in range(k, j):
                        value -= gram[j, m] * inverse[m, k]
                    inverse[j, k] = value * gram[j, j]
            for j in range(n_sources):
                factor = precision * mean[j]
                for c in range(size):
                    residual[c] = factor * projections[i, c]
                for k in range(n_sources):
                    value = factor * mean[k]
                    for m in range(max(j, k), n_sources):
                        value += inverse[m, j] * inverse[m, k]
                    for c in range(size):
                        residual[c] -= value * weighted[at[k], c]
                for c in range(size):
                    gradient[c] = residual[c]
                for h in range(n_harmonics):
                    cosine, sine = turns[picks[i, p, j], 0, h], turns[picks[i, p, j], 1, h]
                    even, odd = residual[1 + h], residual[1 + n_harmonics + h]
                    gradient[1 + h] = even * cosine + odd * sine
                    gradient[1 + n_harmonics + h] = odd * cosine - even * sine
                for c in range(size):
                    gradients[i, j, c] += share * gradient[c]
        for j in range(n_sources):
            for c in range(size):
                gradients[i, j, c] /= total
        log_factors[i] = top + math.log(total / n_draws)
    return gradients, chosen, weights, variances, log_factors
