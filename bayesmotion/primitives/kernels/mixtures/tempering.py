"""The evidence of few signals, whose posterior is too far from Gaussian for Laplace's method."""

import math
from typing import NamedTuple

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.inference.threads import stop_if_cancelled
from bayesmotion.primitives.kernels.mixtures import instantaneous, rotation
from bayesmotion.primitives.kernels.mixtures.design import Design, Shared
from bayesmotion.primitives.kernels.mixtures.gaussian import Gaussian
from bayesmotion.primitives.kernels.mixtures.particles import grid_size
from bayesmotion.primitives.kernels.mixtures.rows import passes, spread_scores

_FEW_VALUES = 1500  # with no more, the posterior is too far from Gaussian to go uncorrected
_FEW_ROWS = 50  # Laplace errs a little at each column, the more the fewer rows there are
_MOST_COLUMNS = 300  # a step's cost grows with their square
_FEW_GRID_POINTS = 96  # over all sources. Sharper delays would make the correction take minutes
_N_DRAWS = 8  # of a row's delays, over which its gradient is averaged
_MOVE = 0.2  # of a particle at the last step, in SDs of the Gaussian
_ACCEPTED = 0.7  # the share of moves that their length is tuned to, where the likelihood is exact
_STEEPEST = 3.0  # RMS of a gradient in SDs. Steeper ones are cut, or a move could overflow


class _Plan(NamedTuple):
    n_particles: int
    n_steps: int
    n_leaps: int  # of Hamilton's dynamics, in one move
    width: float  # at the start, over that of Laplace's Gaussian: more takes in the tails


_EXACT = _Plan(12, 25, 4, 1.0)
# A sampled likelihood's own noise would spoil longer moves. The wide start reaches the other modes
# that delays bring.
_SAMPLED = _Plan(20, 500, 1, 2.5)
_STEPS_PER_SQUARE, _MOST_STEPS = 3, 300  # three leave an error of about half a nat


def correctable(design: Design, shared: Shared) -> bool:
    """Whether the problem is small enough to need tempering, and to afford it."""
    n_rows, n_columns = design.rows.shape
    if design.rows.size > _FEW_VALUES:
        return n_rows <= _FEW_ROWS and n_columns <= _MOST_COLUMNS and not design.sampled
    n_points = len(shared.innovations) * grid_size(design, design.mixture(shared))
    return n_points <= _FEW_GRID_POINTS or not design.delayed


def log_mean_ratio(
    design: Design, shared: Shared, gaussian: Gaussian, rng: np.random.Generator
) -> float:
    """The log of the posterior's integral over the volume of `gaussian`, which is around `shared`.

    The error's variance is about the square of the path's length over the number of steps, so a
    short run says how many are needed.
    """
    if design.sampled:
        return _temper(design, shared, gaussian, _SAMPLED, rng)[0]
    total, length = _temper(design, shared, gaussian, _EXACT, rng)
    n_steps = int(min(_STEPS_PER_SQUARE * length**2, _MOST_STEPS))
    if n_steps <= _EXACT.n_steps:
        return total
    return _temper(design, shared, gaussian, _EXACT._replace(n_steps=n_steps), rng)[0]


def _temper(
    design: Design, shared: Shared, gaussian: Gaussian, plan: _Plan, rng: np.random.Generator
) -> tuple[float, float]:
    """`log_mean_ratio` by sequential Monte Carlo, and the path's length in SDs of the log ratio.

    A move follows the Gaussian's own orbit exactly, and is kicked by the gradient of the
    posterior's ratio to it.
    """
    n_particles, n_steps, n_leaps, width = plan

    def log_ratios(white: Floats) -> tuple[Floats, Floats]:
        draws = design.split(shared.flat() + width * gaussian.coloured(white))
        with np.errstate(all="ignore"):
            if design.sampled:
                values, gradients = _sampled_posterior(design, draws, rng)
            else:
                fit = instantaneous.regress(design, design.mixture(draws))
                values, gradients = instantaneous.log_posterior(design, draws, fit)
            slopes = width * gaussian.per_sd(gradients) + white
            if design.rotates:
                values += rotation.log_stretch(draws.innovations, shared.innovations)
        values = np.nan_to_num(values + np.vecdot(white, white) / 2, nan=-1e30, neginf=-1e30)
        sizes = np.sqrt((slopes**2).mean(axis=1, keepdims=True))
        return values, np.nan_to_num(slopes / np.maximum(sizes / _STEEPEST, 1))

    particles, total = gaussian.white(n_particles, rng), gaussian.size * math.log(width)
    (ratios, slopes), move, length = log_ratios(particles), _MOVE, 0.0
    powers = np.linspace(0, 1, n_steps + 1) ** 2
    for power, step in zip(powers[1:], np.diff(powers), strict=True):
        stop_if_cancelled()
        length += step * ratios.std()
        shares = np.exp(step * (ratios - ratios.max()))
        total += step * ratios.max() + math.log(shares.mean())
        points = (np.arange(n_particles) + rng.random()) * shares.mean()
        kept = np.searchsorted(np.cumsum(shares)[:-1], points)
        particles, ratios, slopes = particles[kept], ratios[kept], slopes[kept]

        sine = min(move / math.sqrt(power), 1) if design.sampled else move
        cosine, kick = math.sqrt(1 - sine**2), power * math.asin(sine) / 2
        moved, velocity, pull = particles, gaussian.white(n_particles, rng), slopes
        energy = (moved**2 + velocity**2).sum(axis=1) / 2 - power * ratios
        for _ in range(n_leaps):
            velocity = velocity + kick * pull
            moved, velocity = cosine * moved + sine * velocity, cosine * velocity - sine * moved
            proposed, pull = log_ratios(moved)
            velocity += kick * pull
        energy -= (moved**2 + velocity**2).sum(axis=1) / 2 - power * proposed
        taken = energy > -rng.standard_exponential(n_particles)
        particles[taken], ratios[taken], slopes[taken] = moved[taken], proposed[taken], pull[taken]
        if not design.sampled:
            move = min(move * math.exp((taken.mean() - _ACCEPTED) / 3), math.sin(2 / n_leaps))
    return total, length


def _sampled_posterior(
    design: Design, draws: Shared, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """As `instantaneous.log_posterior`, but noisy. A particle keeps its noise until it moves."""
    values, gradients = [], []
    for shared in map(design.split, draws.flat()):
        mixture = design.mixture(shared)
        (drawn,) = passes(design, mixture, rng, 1, n_draws=_N_DRAWS)
        squares = (design.filled - drawn.fitted) ** 2 / np.outer(drawn.variances, mixture.variances)
        by_column = (design.seen * (squares - 1)).sum(axis=0) / 2
        by_spread = spread_scores(design, shared, drawn).sum(axis=0)
        values.append(drawn.log_likelihood.sum())
        gradients.append(
            np.concatenate([drawn.gradients.sum(axis=0).ravel(), by_column, by_spread])
        )
    prior, by_prior = design.log_prior(draws)
    return prior + values, by_prior + design.pull_back(draws, np.array(gradients))
