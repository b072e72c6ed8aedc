"""The log evidence of a mixture: Laplace over the shared parameters, the rest integrated first."""

import math
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag, cholesky, solve_triangular
from scipy.special import xlogy

from bayesmotion.numerics.compiled import Floats
from bayesmotion.numerics.log_evidence import Evidence
from bayesmotion.numerics.mixtures import instantaneous, rotation
from bayesmotion.numerics.mixtures.densities import DELAY_SHAPE, SPARSE_INFORMATION, spread_slope
from bayesmotion.numerics.mixtures.design import Design, Mixture, Shared
from bayesmotion.numerics.mixtures.particles import Rows, grid_size
from bayesmotion.numerics.mixtures.rows import log_likelihoods, passes, pooled, simulate
from bayesmotion.numerics.parallel import stop_if_cancelled

_SIMULATED = 600  # rows at least, and `_PER_PARAMETER` for each coefficient that the data inform
_PER_PARAMETER = 6
_FEW_VALUES = 1500  # with no more, the posterior is too far from Gaussian to go uncorrected
_FEW_GRID_POINTS = 96  # over all sources. Sharper delays would make that correction take minutes
_TEMPERING = {False: (48, 400), True: (8, 250)}  # particles and steps, by whether rows are sampled
_PASSES = {True: 3, False: 24}  # over the rows' delays, by whether the evidence may be rough
_PLAIN_ORDER = 4  # up to which a surplus delayed source costs far more than it can gain
_WIDER = 1.5  # than Laplace's Gaussian at the start, to take in the posterior's tails
_MOVE = 0.2  # of a particle at the last step, in SDs of the Gaussian


class Gaussian:
    """A Gaussian around a mode, across the orbit of its rotations, and the volume of all copies.

    `precision` is that of the innovations and of any parameters after them. Raises `LinAlgError`
    unless it is positive definite across that orbit.
    """

    def __init__(
        self, design: Design, innovations: Floats, prior_sd: Floats, precision: Floats
    ) -> None:
        n_sources = len(innovations)
        signed = not (design.positive_sources or design.positive_weights)
        self.log_volume = math.lgamma(n_sources + 1) + signed * n_sources * math.log(2)
        self.rotations, self._along = None, np.zeros((0, len(precision)))
        if design.rotates:
            along, log_sweep = rotation.tangents(innovations)
            self._along = np.pad(along, ((0, 0), (0, len(precision) - innovations.size)))
            precision = self._across(self._across(precision).T) + self._along.T @ self._along
            if design.sparse_sources:
                self.rotations = rotation.SparseRotations(innovations / prior_sd)
                self.log_volume += self.rotations.log_volume + log_sweep
            else:
                self.log_volume = rotation.log_group_volume(n_sources) + log_sweep
        if not np.isfinite(precision).all():
            raise np.linalg.LinAlgError("the curvature is not finite")
        self._factor = cholesky(precision, lower=True, check_finite=False)
        self.size = len(precision) - len(self._along)
        self.log_volume += self.size * math.log(math.tau) / 2 - np.log(np.diag(self._factor)).sum()

    def deviations(self, n_draws: int, rng: np.random.Generator) -> Floats:
        """Draws less the mode."""
        white = rng.standard_normal((len(self._factor), n_draws))
        return self._across(solve_triangular(self._factor, white, lower=True, trans="T").T)

    def distances(self, deviations: Floats) -> Floats:
        """Squared, in SDs."""
        return ((deviations @ self._factor) ** 2).sum(axis=1)

    def _across(self, vectors: Floats) -> Floats:
        return vectors - vectors @ self._along.T @ self._along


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
        log_likelihood, charge = float(pooled(runs).sum()), design.delayed * redundancy(runs)
    else:
        log_likelihood = float(log_likelihoods(design, mixture, rng).sum())
    log_prior, log_volume = design.log_prior(shared)[0], gaussian.log_volume
    if not rough and correctable(design, shared):
        log_volume += _tempered(design, shared, gaussian, rng) - log_likelihood - log_prior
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


def correctable(design: Design, shared: Shared) -> bool:
    """Whether the problem is small enough to need tempering, and to afford it."""
    n_points = len(shared.innovations) * grid_size(design, design.mixture(shared))
    return design.rows.size <= _FEW_VALUES and (n_points <= _FEW_GRID_POINTS or not design.delayed)


def draw_shared(
    design: Design, shared: Shared, n_draws: int, rng: np.random.Generator
) -> list[Shared]:
    """Draws from `approximate`, all at the copy of the mode that `shared` is."""
    gaussian = approximate(design, shared, rng)
    draws = [design.split(v) for v in shared.flat() + gaussian.deviations(n_draws, rng)]
    if gaussian.rotations is None:
        return draws
    return [d._replace(innovations=gaussian.rotations.draw(rng) @ d.innovations) for d in draws]


def _tempered(
    design: Design, shared: Shared, gaussian: Gaussian, rng: np.random.Generator
) -> float:
    """The log of the posterior's integral over the Gaussian's volume.

    By sequential Monte Carlo from a wider Gaussian, with moves that leave that one as it is.
    """

    def log_ratios(deviations: Floats) -> Floats:
        vectors = shared.flat() + _WIDER * deviations
        draws = design.split(vectors)
        if design.sampled:
            mixtures = [design.mixture(design.split(vector)) for vector in vectors]
            values = np.array([log_likelihoods(design, m, rng, 1).sum() for m in mixtures])
        else:
            mixture = Mixture(design.coefficients(draws), design.column_variances(draws.noise), 0)
            values = instantaneous.regress(design, mixture).log_likelihood.sum(axis=1)
        prior_sd, rest = (
            design.scales(draws.spectrum)[1][:, None],
            np.concatenate(draws[1:], axis=1),
        )
        values += design.source_prior(draws.innovations, prior_sd)[0].sum(axis=(1, 2))
        values -= (rest**2 + math.log(math.tau)).sum(axis=1) / 2
        if design.rotates:
            values += rotation.log_stretch(draws.innovations, shared.innovations)
        return np.nan_to_num(values + gaussian.distances(deviations) / 2, nan=-1e30, neginf=-1e30)

    n_particles, n_steps = _TEMPERING[design.sampled]
    particles, total = gaussian.deviations(n_particles, rng), gaussian.size * math.log(_WIDER)
    ratios = log_ratios(particles)
    powers = np.linspace(0, 1, n_steps + 1) ** 2
    for power, step in zip(powers[1:], np.diff(powers), strict=True):
        stop_if_cancelled()
        shares = np.exp(step * (ratios - ratios.max()))
        total += step * ratios.max() + math.log(shares.mean())
        points = (np.arange(n_particles) + rng.random()) * shares.mean()
        kept = np.searchsorted(np.cumsum(shares)[:-1], points)
        particles, ratios, move = particles[kept], ratios[kept], min(_MOVE / math.sqrt(power), 1)
        moved = math.sqrt(1 - move**2) * particles + move * gaussian.deviations(n_particles, rng)
        proposed = log_ratios(moved)
        accepted = power * (proposed - ratios) > -rng.standard_exponential(n_particles)
        particles[accepted], ratios[accepted] = moved[accepted], proposed[accepted]
    return total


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
    if design.delayed:
        penalties = np.abs(drawn.particles / mixture.spread) ** DELAY_SHAPE
        by_spread = spread_slope(shared.spread) * (DELAY_SHAPE * penalties - 1).mean(axis=1)
        scores = np.column_stack([scores, by_spread.sum(axis=1)])
    left = share * max(1 - (n_sources * (1 + design.delayed) + 1) / n_columns, 0.1)
    n = design.noise.dof + n_columns
    noise = (n * np.diag(left) - np.outer(left, left)) / (2 * n + 4)
    whole = n_rows * block_diag(share.mean() * scores.T @ scores / len(rows), noise)
    order = np.r_[:size, scores.shape[1] : len(whole), size : scores.shape[1]]
    return whole[np.ix_(order, order)]
