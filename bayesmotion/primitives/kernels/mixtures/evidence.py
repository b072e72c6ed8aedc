"""The log evidence of a mixture: Laplace over the shared parameters, the rest integrated first."""

import math
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag
from scipy.special import xlogy

from bayesmotion.arrays import Floats
from bayesmotion.primitives.kernels.log_evidence import Evidence
from bayesmotion.primitives.kernels.mixtures import instantaneous, tempering
from bayesmotion.primitives.kernels.mixtures.densities import SPARSE_INFORMATION
from bayesmotion.primitives.kernels.mixtures.design import Design, Mixture, Shared
from bayesmotion.primitives.kernels.mixtures.gaussian import Gaussian
from bayesmotion.primitives.kernels.mixtures.particles import Rows
from bayesmotion.primitives.kernels.mixtures.rows import (
    log_likelihoods,
    passes,
    pooled,
    simulate,
    spread_scores,
)

_SIMULATED = 600  # rows at least, and `_PER_PARAMETER` for each coefficient that the data inform
_PER_PARAMETER = 6
_PASSES = {True: 3, False: 24}  # over the rows' delays, by whether the evidence may be rough
_PLAIN_ORDER = 4  # up to which a surplus delayed source costs far more than it can gain


def approximate(design: Design, shared: Shared, rng: np.random.Generator) -> Gaussian:
    """Laplace's Gaussian for the shared parameters, with Fisher's information as curvature."""
    mixture, (n_sources, _) = design.mixture(shared), shared.innovations.shape
    prior_sd = design.scales(shared.spectrum)[1]
    if design.sampled:
        information = _simulated_information(design, shared, mixture, rng)
    else:
        information = instantaneous.information(design, mixture, design.n_informed(shared.spectrum))
    precision = design.pull_back(shared, design.pull_back(shared, information).T)
    by_prior = (SPARSE_INFORMATION if design.sparse_sources else 1) / prior_sd**2
    size = shared.innovations.size
    spectrum = slice(size, size + len(shared.spectrum))
    precision[spectrum, spectrum] += design.spectrum_information(shared.spectrum, n_sources)
    ones = np.ones(len(shared.noise) + len(shared.spread))
    diagonal = np.concatenate([np.tile(by_prior, n_sources), 0 * shared.spectrum, ones])
    precision[np.diag_indices_from(precision)] += diagonal
    return Gaussian(design, shared.innovations, prior_sd, precision)


def integrated(
    design: Design, shared: Shared, rng: np.random.Generator, *, rough: bool
) -> Evidence:
    """The terms of the log evidence. On few data, and unless `rough`, tempering corrects them."""
    gaussian, mixture, charge = approximate(design, shared, rng), design.mixture(shared), 0.0
    if design.sampled:
        runs = passes(design, mixture, rng, _PASSES[rough])
        log_likelihood = float(pooled(runs).sum())
        charge = redundancy(runs) if design.delayed else 0.0
    else:
        log_likelihood = float(log_likelihoods(design, mixture, rng).sum())
    log_prior, log_volume = float(design.log_prior(shared)[0]), gaussian.log_volume
    if not rough and tempering.correctable(design, shared):
        ratio = tempering.log_mean_ratio(design, shared, gaussian, rng)
        log_volume += ratio - log_likelihood - log_prior
    return Evidence(log_likelihood, log_prior - charge, float(log_volume), charge)


def redundancy(runs: list[Rows]) -> float:
    """The evidence that an order owes to the rows' having much the same ratio of signal to noise.

    Under Gaussian weights that ratio is chi-square, and narrows with each source added. Where
    noise grows with the signal it is narrower still, so a surplus source gains in every row.
    This is how far the evidence falls if the ratio keeps the spread that it has at `_PLAIN_ORDER`.
    """
    n_sources = runs[0].weights.shape[1]
    if n_sources <= _PLAIN_ORDER:
        return 0.0
    ratios = np.array([(run.weights**2).mean(axis=1) / run.variances for run in runs])
    wide, narrow = (
        xlogy(half, half * ratios) - half * ratios - math.lgamma(half)
        for half in (_PLAIN_ORDER / 2, n_sources / 2)
    )
    factors = np.logaddexp.reduce(wide - narrow) - math.log(len(runs))
    return max(-float(factors.sum()), 0.0)


def draw_shared(
    design: Design, shared: Shared, n_draws: int, rng: np.random.Generator
) -> list[Shared]:
    """Draws from `approximate`, all at the copy of the mode that `shared` is."""
    gaussian = approximate(design, shared, rng)
    draws = [design.split(v) for v in shared.flat() + gaussian.deviations(n_draws, rng)]
    if gaussian.rotations is None:
        return draws
    return [d._replace(innovations=gaussian.rotations.draw(rng) @ d.innovations) for d in draws]


def _simulated_information(
    design: Design, shared: Shared, mixture: Mixture, rng: np.random.Generator
) -> Floats:
    """As `instantaneous.information`, and for the spread, from the scores of simulated rows.

    The noise is taken to be independent of the rest, as it is to first order.
    """
    (n_rows, n_columns), n_sources = design.rows.shape, len(mixture.coefficients)
    informed = n_sources * design.n_informed(shared.spectrum)
    rows = simulate(design, mixture, max(_SIMULATED, int(_PER_PARAMETER * informed)), rng)
    (drawn,) = passes(replace(design, rows=rows), mixture, rng, 1, n_draws=16)
    scores = drawn.gradients.reshape(len(rows), -1)
    size, share = scores.shape[1], design.seen.mean(axis=0)
    scores = np.hstack([scores, spread_scores(design, shared, drawn)])
    left = share * max(1 - (n_sources * (1 + design.delayed) + 1) / n_columns, 0.1)
    n = design.noise.dof + n_columns
    noise = (n * np.diag(left) - np.outer(left, left)) / (2 * n + 4)
    whole = n_rows * block_diag(share.mean() * scores.T @ scores / len(rows), noise)
    order = np.r_[:size, scores.shape[1] : len(whole), size : scores.shape[1]]
    return whole[np.ix_(order, order)]
