"""Simulated studies for the strategy model, none of which that model generates."""

from collections.abc import Callable

import numpy as np
import xarray as xr
from scipy.interpolate import CubicSpline

import bayesmotion as bm

N_WAYS = 5  # in which trials vary

type Study = tuple[xr.DataArray, np.ndarray]  # trials, and their true strategies


def perform(
    rng: np.random.Generator, amounts: np.ndarray, powers: np.ndarray | None = None
) -> list:
    """Trials of one random movement through six postures, each varied by `N_WAYS` amounts.

    A trial's `power` warps its time. Lengths vary, and there is sensor noise.
    """
    n_channels, knots = rng.integers(3, 10), np.linspace(0, 1, 6)
    postures = rng.normal(0, 20, (6, n_channels))
    ways = rng.normal(0, 3, (N_WAYS, 6, n_channels)) * np.linspace(1, 0.4, N_WAYS)[:, None, None]
    trials = []
    for i, amount in enumerate(amounts):
        time = np.linspace(0, 1, rng.integers(60, 100)) ** (1 if powers is None else powers[i])
        curve = CubicSpline(knots, postures + np.tensordot(amount, ways, 1), bc_type="natural")(
            time
        )
        trials.append(curve + rng.normal(0, 0.6, curve.shape))
    return trials


def _one(trials: list | xr.DataArray, **metadata: np.ndarray) -> Study:
    return bm.as_trials(trials, **metadata), np.zeros(len(trials), dtype=int)


def _normal(rng: np.random.Generator, n: int) -> np.ndarray:
    return rng.normal(size=(n, N_WAYS))


def heavy_tails(rng: np.random.Generator, n: int) -> Study:
    return _one(perform(rng, rng.standard_t(3, (n, N_WAYS))))


def skew(rng: np.random.Generator, n: int) -> Study:
    return _one(perform(rng, rng.gamma(2, 0.7, (n, N_WAYS))))


def warps(rng: np.random.Generator, n: int) -> Study:
    return _one(perform(rng, _normal(rng, n) / 2, rng.lognormal(0, 0.25, n)))


def cuts(rng: np.random.Generator, n: int) -> Study:
    trials = perform(rng, _normal(rng, n) / 2)
    return _one([trial[rng.integers(12) : len(trial) - rng.integers(12)] for trial in trials])


def continuum(rng: np.random.Generator, n: int) -> Study:
    amounts = _normal(rng, n) / 2
    amounts[:, 0] = rng.uniform(-5, 5, n)
    return _one(perform(rng, amounts))


def _people(rng: np.random.Generator, n_people: int) -> tuple[np.ndarray, np.ndarray]:
    subject = np.arange(n_people).repeat(rng.integers(4, 11))
    return subject, 1.4 * _normal(rng, n_people)[subject] + 0.45 * _normal(rng, len(subject))


def population(rng: np.random.Generator, n: int) -> Study:
    """6 to 30 people, whatever `n` is."""
    subject, amounts = _people(rng, rng.integers(6, 31))
    return _one(perform(rng, amounts), subject=subject)


def wandering(rng: np.random.Generator, n: int) -> Study:
    amounts = 0.3 * _normal(rng, n) + 3 / np.sqrt(n) * _normal(rng, n).cumsum(axis=0)
    return _one(perform(rng, amounts), repetition=np.arange(n))


def timing(rng: np.random.Generator, n: int) -> Study:
    late = np.arange(n) % 2
    powers = np.where(late, 1.5, 1 / 1.5) * rng.lognormal(0, 0.05, n)
    return bm.as_trials(perform(rng, _normal(rng, n), powers)), late


def rare(rng: np.random.Generator, n: int) -> Study:
    """Five of 100 trials lie 10 SDs from the rest, whatever `n` is."""
    amounts, few = _normal(rng, 100), rng.permutation(100) < 5
    amounts[:, rng.integers(3)] += 10 * few
    return bm.as_trials(perform(rng, amounts)), few.astype(int)


def between_people(rng: np.random.Generator, n: int) -> Study:
    """Half of 10 to 30 people lie 10 SDs of the population from the others."""
    subject, amounts = _people(rng, rng.integers(10, 31))
    amounts[:, 1] += 14 * (subject % 2)
    return bm.as_trials(perform(rng, amounts), subject=subject), subject % 2


def within_people(rng: np.random.Generator, n: int) -> Study:
    """Everyone uses two strategies, 10 SDs of their repetitions apart."""
    subject, amounts = _people(rng, rng.integers(6, 31))
    choice = rng.integers(2, size=len(subject))
    amounts[:, 1] += 4.5 * choice
    return bm.as_trials(perform(rng, amounts), subject=subject), choice


def separated(rng: np.random.Generator, n: int, n_strategies: int, gap: float) -> Study:
    """Strategies of unequal shares and spreads, each `gap` SDs along a way of its own."""
    shares = rng.dirichlet(np.full(n_strategies, 8))
    labels = np.searchsorted(shares.cumsum(), (np.arange(n) + 0.5) / n)
    amounts = _normal(rng, n) * rng.uniform(0.7, 1.3, n_strategies)[labels, None]
    amounts += gap * np.eye(N_WAYS + 1)[labels, 1:]
    return bm.as_trials(perform(rng, amounts)), labels


def overlapping(gap: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Two strategies whose means lie `gap` SDs apart, along an axis on which trials also vary."""
    time = np.linspace(0, 1, 50)[:, None]
    rng, truth = np.random.default_rng(seed), np.arange(200) % 2
    amount = (gap * truth + rng.normal(size=200))[:, None, None]
    trials = np.sin(np.pi * time + np.arange(6)) * rng.normal(1, 0.05, (200, 1, 6))
    trials += 0.1 * amount * np.sin(np.pi * time) ** 2 * rng.normal(size=6)
    trials += rng.normal(0, 0.05, (200, 1, 6)) + rng.normal(0, 0.02, trials.shape)
    return trials, truth


type Generator = Callable[[np.random.Generator, int], Study]

ONE_STRATEGY: list[Generator] = [heavy_tails, skew, warps, cuts, continuum]
PEOPLE: list[Generator] = [population, wandering]
TWO_STRATEGIES: list[Generator] = [timing, rare, between_people, within_people]
