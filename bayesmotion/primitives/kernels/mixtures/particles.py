"""The likelihood of rows with delays or constrained weights, and draws of those parameters."""

import math
from typing import NamedTuple

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.primitives.kernels.mixtures.densities import delay_log_density
from bayesmotion.primitives.kernels.mixtures.design import Design, Mixture, Own
from bayesmotion.primitives.kernels.mixtures.kernels import condition, sample_delays

_REACH = 1.6  # of the grid, in spreads: the prior has 1 part in 10,000 beyond
_FINEST_GRID = 256
_GRID_STEP = 1.6  # posterior SDs of a typical delay: the sum over a Gaussian is then off by 0.1%
_MOST_POINTS = 1024  # of the grids of all sources together: the tables grow with its square
_LANES = 16  # vectors padded to a multiple of this leave the compiled loops no scalar tail


class Effort(NamedTuple):
    """How finely to integrate a row's delays."""

    n_grid: int
    n_particles: int
    n_draws: int = 1  # over which gradients are averaged
    offset: float = 0.5  # of the grid's points in their cells. Varied, it evens out their error


class Rows(NamedTuple):
    """Each row's likelihood with its gradient, and one draw of its own parameters."""

    log_likelihood: Floats
    gradients: Floats  # (row, source, coefficient)
    particles: Floats  # (row, draw, source): all draws of the delays
    delays: Floats  # (row, source)
    weights: Floats
    variances: Floats
    offsets: Floats
    fitted: Floats  # (row, column)

    @property
    def own(self) -> Own:
        """The draw."""
        return Own(self.weights, self.delays, self.offsets, self.variances)


def integrate(
    design: Design,
    mixture: Mixture,
    rows: Floats,
    effort: Effort,
    rng: np.random.Generator,
) -> Rows:
    """Integrate weights exactly and delays by particles.

    Sources whose delays are not yet drawn stand in as Gaussian noise with their covariance under
    the prior. So early stages already see the whole model, and few particles are enough.
    """
    gaps = np.isnan(rows)
    if not gaps.any():
        return _complete(design, mixture, rows, 1 / mixture.variances, effort, rng)
    patterns, group = np.unique(gaps, axis=0, return_inverse=True)
    parts = [
        _complete(
            design,
            mixture,
            np.nan_to_num(rows[group == g]),
            ~pattern / mixture.variances,
            effort,
            rng,
        )
        for g, pattern in enumerate(patterns)
    ]
    back = np.argsort(np.argsort(group, kind="stable"))
    return Rows(*(np.concatenate(field)[back] for field in zip(*parts, strict=True)))


def grid_size(design: Design, mixture: Mixture, enough: int = _FINEST_GRID) -> int:
    """Points for a step of `_GRID_STEP`, or of up to twice that where it takes over `enough`."""
    slopes = design.basis.values(design.basis.slope(mixture.coefficients))
    sharpness = math.sqrt((slopes**2 / mixture.variances).sum(axis=1).max())
    wanted = 2 * _REACH * mixture.spread * sharpness / _GRID_STEP
    size = min(wanted, max(enough, wanted / 2), _FINEST_GRID, _MOST_POINTS / len(slopes))
    return _LANES * max(1, round(size / _LANES))


def _complete(
    design: Design,
    mixture: Mixture,
    rows: Floats,
    precision: Floats,
    effort: Effort,
    rng: np.random.Generator,
) -> Rows:
    """`integrate` for rows that share their gaps, which `precision` marks by zeros."""
    basis, (n_sources, size) = design.basis, mixture.coefficients.shape
    n_seen, padding = np.count_nonzero(precision), -size % _LANES
    power = int(design.noise.dof + n_seen)
    # The offset is part of the noise: its precision matrix is diagonal less rank one.
    shrinkage = 1 + design.offset_variance * precision.sum()
    constant = precision * math.sqrt(design.offset_variance / shrinkage)
    levels, along, weighted_rows = rows @ constant, basis.project(constant), rows * precision
    metric, projections = np.zeros((size + padding,) * 2), np.zeros((len(rows), size + padding))
    metric[:size, :size] = basis.gram(precision) - np.outer(along, along)
    projections[:, :size] = basis.project(weighted_rows) - np.outer(levels, along)
    energies = design.noise.dof + np.einsum("it,it->i", weighted_rows, rows) - levels**2
    value = design.row_constant(n_seen) + power / 2 * math.log(design.noise.dof)
    value += (np.log(precision[precision > 0]).sum() - math.log(shrinkage)) / 2

    order = rng.permutation(n_sources)
    grid, prior = _grid(mixture.spread, effort)
    shifted = np.zeros((n_sources, len(grid), size + padding))
    shifted[..., :size] = basis.delayed(mixture.coefficients[order, None], grid)
    flat = shifted.reshape(-1, size + padding)
    tables = _stages(shifted, prior, metric, projections, energies)
    picks, log_mean = sample_delays(
        flat, *tables, prior, power, effort.n_particles, effort.n_draws, rng
    )
    phases = np.outer(grid, basis.frequencies)
    turns = np.stack([np.cos(phases), np.sin(phases)], axis=1)
    constraints = design.positive_weights, design.sparse_weights
    gradients, chosen, weights, variances, log_factors = condition(
        flat, tables[0][-1], turns, picks, projections, energies, power, *constraints, rng
    )
    pick, back = picks[np.arange(len(rows)), chosen], np.argsort(order)
    fitted = basis.values((weights[:, None] @ shifted[np.arange(n_sources), pick])[:, 0, :size])
    variance = design.offset_variance / shrinkage
    offsets = variance * ((rows - fitted) @ precision)
    offsets += np.sqrt(variance * variances) * rng.standard_normal(len(rows))
    return Rows(
        value + log_mean + log_factors,
        gradients[:, back, :size],
        grid[picks[..., back]],
        grid[pick[:, back]],
        weights[:, back],
        variances,
        offsets,
        fitted + offsets[:, None],
    )


def _grid(spread: float, effort: Effort) -> tuple[Floats, Floats]:
    if not spread:
        return np.zeros(1), np.ones(1)
    grid = _REACH * spread * (2 * (np.arange(effort.n_grid) + effort.offset) / effort.n_grid - 1)
    prior = np.exp(delay_log_density(grid, spread))
    return grid, prior / prior.sum()


def _stages(
    shifted: Floats, prior: Floats, metric: Floats, projections: Floats, energies: Floats
) -> tuple[Floats, Floats, Floats, Floats, Floats, Floats]:
    """The tables of `sample_delays` by Woodbury's identity."""
    n, _, size = shifted.shape
    waiting = np.zeros((n, size, size))  # the covariance of the sources after each stage's own
    waiting[:-1] = np.cumsum(((shifted[1:].mT * prior) @ shifted[1:])[::-1], axis=0)[::-1]
    filters = np.tile(np.eye(size), (n, 1, 1))
    filters[:-1] = np.linalg.inv(filters[:-1] + waiting[:-1] @ metric)
    filtered = projections @ filters
    energies = energies - np.einsum("sik,ik->si", filtered @ waiting, projections)
    metrics = metric @ filters
    weighted = shifted.reshape(-1, size) @ metrics
    norms = 1 + np.einsum("sgk,sgk->sg", shifted @ metrics, shifted)
    return weighted, weighted @ shifted.mT, norms, filtered, filtered @ shifted.mT, energies
