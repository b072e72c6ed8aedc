"""Mixtures of known sources, with or without delays, under signal-dependent noise."""

from typing import Literal

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.checks import check_choice, check_count
from bayesmotion.trials.container import as_trials

FILTER_ORDER = 6  # of the Butterworth response that shapes smooth sources


def mixture(
    family: Literal["amm", "sim", "ppca", "ica"] = "amm",
    n_sources: int = 4,
    *,
    noise: float = 0.15,
    max_delay: float = 0.1,
    n_trials: int = 25,
    n_channels: int = 10,
    n_frames: int = 100,
    cutoff: float = 5.0,
    return_truth: bool = False,
    random_seed: int | np.random.Generator | None = None,
) -> xr.DataArray | tuple[xr.DataArray, xr.Dataset]:
    """Simulate trials in which each channel is a weighted sum of the same few sources.

    Sources have mean 0 and variance 1, weights are uniform in [-1, 1], and the noise's SD is
    proportional to the size of the signal at each frame.

    Parameters
    ----------
    family
        `"amm"` has smooth periodic sources, each delayed in each signal, and `"sim"` the same
        without delays. `"ppca"` has white Gaussian sources and `"ica"` white Laplace ones.
    n_sources
        Number of sources.
    noise
        The share of variance that is noise: 1 - R^2 between clean and noisy signals.
    max_delay
        For `"amm"`, delays are circular and uniform within this share of the period, either way.
    n_trials, n_channels, n_frames
        The size of the data. The period is `n_frames`.
    cutoff
        Of smooth sources, in cycles per period.
    return_truth
        Also return a Dataset of `sources`, `weights`, `delays` (in frames) and `clean` signals.
    random_seed
        As in PyMC.
    """
    check_choice("family", family, ("amm", "sim", "ppca", "ica"))
    sizes = {"n_trials": n_trials, "n_channels": n_channels, "n_sources": n_sources}
    for name, value in sizes.items():
        check_count(name, value)
    check_count("n_frames", n_frames)
    if n_frames < 2 or not (0 <= noise < 1 and 0 <= max_delay <= 0.5 and cutoff > 0):
        raise ValueError(
            "mixture needs n_frames >= 2, noise in [0, 1), max_delay in [0, 0.5] and cutoff > 0."
        )
    rng = np.random.default_rng(random_seed)
    sources = _sources(family, (n_sources, n_frames), cutoff, rng)
    weights = rng.uniform(-1, 1, tuple(sizes.values()))
    delays = rng.uniform(-1, 1, weights.shape) * (max_delay * n_frames if family == "amm" else 0)
    turns = np.exp(-2j * np.pi * delays[..., None] * np.fft.rfftfreq(n_frames))
    spectra = np.einsum("ncj,ncjk,jk->nkc", weights, turns, np.fft.rfft(sources))
    clean = np.fft.irfft(spectra, n_frames, axis=1)
    relative_sd = np.sqrt(noise / (1 - noise))
    trials = as_trials(clean + relative_sd * np.abs(clean) * rng.standard_normal(clean.shape))
    trials.attrs["source"] = f"simulated: {family} mixture of {n_sources} sources"
    if not return_truth:
        return trials
    per_signal = ("trial", "channel", "source")
    truth = {
        "sources": (("source", "time"), sources),
        "weights": (per_signal, weights),
        "delays": (per_signal, delays),
        "clean": (trials.dims, clean),
    }
    return trials, xr.Dataset(truth, trials.coords).assign_coords(source=np.arange(n_sources))


def _sources(
    family: str, shape: tuple[int, int], cutoff: float, rng: np.random.Generator
) -> Floats:
    sources = rng.laplace(size=shape) if family == "ica" else rng.standard_normal(shape)
    if family in ("amm", "sim"):
        gain = (1 + (np.arange(shape[1] // 2 + 1) / cutoff) ** (2 * FILTER_ORDER)) ** -0.5
        sources = np.fft.irfft(np.fft.rfft(sources) * gain, shape[1])
    sources = sources - sources.mean(axis=1, keepdims=True)
    return sources / sources.std(axis=1, keepdims=True)
