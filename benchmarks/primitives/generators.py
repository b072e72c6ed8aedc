"""Simulated trials that are unlike the models' own assumptions."""

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter1d
from scipy.signal import butter, filtfilt

import bayesmotion as bm

N_FRAMES, N_CHANNELS = 60, 10
PHASE = np.linspace(0, 1, N_FRAMES)[:, None]
ACTIVATIONS = {  # of shape (trial, time, synergy)
    "gamma": lambda rng, shape: rng.gamma(2, size=shape),
    "bursts": lambda rng, shape: (
        bursts(np.linspace(0.15, 0.85, shape[2]) + rng.normal(0, 0.02, (shape[0], 1, shape[2])))
        * rng.uniform(0.5, 1.5, (shape[0], 1, shape[2]))
    ),
}


def bursts(centres: np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * ((PHASE - centres) / 0.07) ** 2)


def noise(kind: str, rng: np.random.Generator) -> np.ndarray:
    """Ten trials of 50 frames and 6 channels, filtered with a random width.

    They are cut from longer ones, except for the two kinds that show the filter's ends.
    """
    white = rng.normal(size=(10, 150, 6))
    if kind == "gaussian filter":
        white = gaussian_filter1d(white, rng.uniform(1, 4), axis=1)
    elif kind == "reflected ends":
        return gaussian_filter1d(white[:, :50], rng.uniform(1, 4), axis=1)
    elif kind == "padded ends":
        return filtfilt(*butter(2, rng.uniform(0.1, 0.5)), white[:, :50], axis=1)
    elif kind == "butterworth":
        white = filtfilt(*butter(2, rng.uniform(0.1, 0.5)), white, axis=1)
    return white[:, 50:100]


def smooth_residuals(clean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Filtered noise whose SD is 10% to 30% of the signals', at random for each channel."""
    smooth = gaussian_filter1d(rng.normal(size=clean.shape), 1.5, axis=1)
    return smooth / smooth.std() * clean.std() * rng.uniform(0.1, 0.3, clean.shape[2])


def people(
    order: int, rng: np.random.Generator, n_people: int = 8, n_each: int = 3, change: str = ""
) -> tuple[xr.DataArray, np.ndarray, np.ndarray]:
    """EMG of bursts with smooth residuals, the population's synergies, and each person's.

    People's loadings differ from the population's by 20%, their activations by 20% in size and 2%
    of the movement in timing. In the second half of the people, `change` can be "doubled" or
    "tripled", of the first synergy's third largest loading, or "activation", which makes that
    synergy 2.5 times as strong.
    """
    population = rng.random((order, N_CHANNELS)) ** 2
    own = population * rng.gamma(25, 1 / 25, (n_people, order, N_CHANNELS))
    sizes, group = rng.gamma(25, 1 / 25, (n_people, order)), np.arange(n_people) >= n_people // 2
    own[group, 0, np.argsort(population[0])[-3]] *= {"doubled": 2, "tripled": 3}.get(change, 1)
    sizes[group, 0] *= 2.5 if change == "activation" else 1
    person, shape = np.arange(n_people).repeat(n_each), (n_people * n_each, 1, order)
    centres = np.linspace(0.15, 0.85, order) + rng.normal(0, 0.02, (n_people, 1, order))[person]
    activations = bursts(centres + rng.normal(0, 0.02, shape)) * rng.uniform(0.7, 1.3, shape)
    clean = activations * sizes[person, None] @ own[person]
    values = np.maximum(clean + smooth_residuals(clean, rng), 0)
    return bm.as_trials(values, subject=person, group=group[person]), population, own


def repeated_courses(order: int, rng: np.random.Generator) -> xr.DataArray:
    """Bursts in time with signed weights that five people each repeat, and smooth residuals."""
    person = np.arange(5).repeat(4)
    weights = rng.normal(size=(5, order, N_CHANNELS))[person]
    weights += 0.2 * rng.normal(size=weights.shape)
    clean = bursts(np.linspace(0.15, 0.85, order) + rng.normal(0, 0.03, order)) @ weights
    return bm.as_trials(clean + smooth_residuals(clean, rng), subject=person)


def synergies(kind: str, order: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Twenty trials of one kind of synergies with noise of 15% of each value, and their sources."""
    muscles, centres = rng.random((order, N_CHANNELS)) ** 2, np.linspace(0.15, 0.85, order)
    if kind.startswith("nmf"):
        activations = ACTIVATIONS[kind.split()[1]](rng, (20, N_FRAMES, order))
        clean, sources = activations @ muscles, muscles
    elif kind == "temporal_nmf":
        clean = bursts(centres) @ rng.random((20, order, N_CHANNELS)) ** 2
        sources = bursts(centres).T
    elif kind == "space_by_time":
        clean = bursts(centres) @ rng.random((20, order, order)) ** 2 @ muscles
        sources = np.einsum("tp,qc->pqtc", bursts(centres), muscles).reshape(-1, *clean.shape[1:])
    else:
        peaks, shape = rng.uniform(0.3, 0.7, (order, 1, N_CHANNELS)), (20, order, 1, 1)
        delays = rng.uniform(-0.12, 0.12, shape)
        patterns = muscles[:, None] * bursts(peaks + delays)
        clean = (rng.uniform(0.2, 1.5, shape) * patterns).sum(1)
        sources = muscles[:, None] * bursts(peaks + delays.mean(axis=0))  # as fits report them
    return clean + np.hypot(0.15 * clean, 0.01) * rng.normal(size=clean.shape), sources
