"""Draws of the strategies' shares and mean curves, given the memberships."""

import numpy as np

from bayesmotion.arrays import Floats, Integers

_LEAST_UNITS = 3  # in a strategy; with fewer, its trials are the units


def draw_shares(weights: Floats, units: Integers, n: int, rng: np.random.Generator) -> Floats:
    """`(draw, strategy)` from a Dirichlet whose counts are divided by the design effect."""
    counts = weights.sum(axis=0)
    residuals = weights - weights.sum(axis=1, keepdims=True) * counts / counts.sum()
    between = (_totals(residuals, units) ** 2).sum()
    design_effect = max(1.0, between / max((residuals**2).sum(), 1e-12))
    return rng.dirichlet(counts / design_effect + 1, n)


def draw_means(
    rows: Floats, weights: Floats, units: Integers, n: int, rng: np.random.Generator
) -> Floats:
    """`(draw, strategy, feature)`: Student's t about each strategy's weighted mean.

    With a unit per trial and certain memberships, each feature has the posterior of a normal mean
    under the reference prior. The units' residuals carry the correlations between features and,
    where people use several strategies, between strategies.
    """
    paired = rng.standard_normal((n, units.max() + 1))
    draws = []
    for weight in weights.T:
        mean = weight @ rows / weight.sum()
        residuals = weight[:, None] * (rows - mean) / weight.sum()
        totals, noise = _totals(residuals, units), paired
        n_units = len(np.unique(units[weight > 0.5]))
        if n_units < _LEAST_UNITS:
            totals, noise = residuals, rng.standard_normal((n, len(rows)))
            n_units = int(np.count_nonzero(weight > 0.5))
        if n_units < 2:  # one trial shows no spread, so that of all trials stands in
            totals, n_units = (rows - rows.mean(axis=0)) / np.sqrt(len(rows)), len(rows)
        scale = np.sqrt(n_units / rng.chisquare(n_units - 1, (n, 1)))
        draws.append(mean + scale * (noise @ totals))
    return np.stack(draws, axis=1)


def _totals(values: Floats, units: Integers) -> Floats:
    totals = np.zeros((units.max() + 1, values.shape[1]))
    np.add.at(totals, units, values)
    return totals
