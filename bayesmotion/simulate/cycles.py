"""Cyclic recordings with known starts and ends."""

import numpy as np
import xarray as xr

from bayesmotion.checks import check_count
from bayesmotion.inference.running import RandomSeed, resolve_seed
from bayesmotion.trials.container import as_trials


def cyclic_movement(
    n_cycles: int = 20,
    n_channels: int = 6,
    *,
    duration: float = 1.1,
    harmonics: tuple[float, ...] = (1.0, 0.5, 0.25),
    pauses: tuple[float, float] | None = None,
    speed_up: float = 1.0,
    variability: float = 0.08,
    noise: float = 0.05,
    rate: float = 100.0,
    random_seed: RandomSeed = None,
) -> xr.DataArray:
    """One recording of strides or, with `pauses`, of repetitions.

    Parameters
    ----------
    n_cycles, n_channels
        Each channel has its own shape, which is a Fourier series with random phases.
    duration
        Of a typical cycle, in seconds.
    harmonics
        The series' amplitudes. `(0.4, 1.0)` gives a cycle whose two halves look much alike.
    pauses
        The shortest and longest pause in seconds, before, between and after the cycles. With
        pauses, each cycle sets off from rest and comes to rest. Without, the recording starts and
        ends half way through a cycle.
    speed_up
        How many times faster the last cycle is than the first.
    variability
        The SD of the logarithm of each cycle's duration, and of its amplitude in each channel.
    noise
        The SD of white noise, where the first harmonic's default amplitude is 1.
    rate, random_seed
        Frames per second, and the seed.

    Returns
    -------
    xarray.DataArray
        One trial. `attrs["boundaries"]` is `(cycle, 2)`: the whole cycles' start and stop frames.
    """
    check_count("n_cycles", n_cycles)
    check_count("n_channels", n_channels)
    if not (duration * rate >= 2 and speed_up > 0 and variability >= 0 and noise >= 0):
        raise ValueError("a cycle needs 2 frames, speed_up must be positive, and no SD negative")
    if pauses and not 0 <= pauses[0] <= pauses[1]:
        raise ValueError(f"pauses must be (shortest, longest) in seconds, not {pauses!r}")
    rng = np.random.default_rng(resolve_seed(random_seed))
    shifts = rng.uniform(0, 2 * np.pi, (len(harmonics), n_channels))
    numbers = np.arange(1, len(harmonics) + 1)[:, None]

    n_made = n_cycles if pauses else n_cycles + 2
    trend = np.geomspace(speed_up**0.5, speed_up**-0.5, n_made)
    lengths = np.ceil(duration * rate * trend * rng.lognormal(0, variability, n_made)).astype(int)
    shortest, longest = pauses or (0, 0)
    rests = np.round(rng.uniform(shortest, longest, n_made + 1) * rate).astype(int)
    starts = np.cumsum(rests[:-1] + np.append(0, lengths[:-1]))
    spans = np.column_stack([starts, starts + lengths])

    values = np.zeros((spans[-1, 1] + rests[-1], n_channels))
    for start, stop in spans:
        time = np.arange(stop - start) / (stop - start)
        phase = time - np.sin(2 * np.pi * time) / (2 * np.pi) if pauses else time
        waves = np.cos(2 * np.pi * numbers * phase[:, None, None] + shifts) - np.cos(shifts)
        gains = rng.lognormal(0, variability, n_channels)
        values[start:stop] = gains * (np.array(harmonics) @ waves)
    if not pauses:
        first, last = spans[[0, -1]].sum(axis=1) // 2
        values, spans = values[first:last], spans[1:-1] - first
    recording = as_trials(values + rng.normal(0, noise, values.shape), rate=rate)
    return recording.assign_attrs(source="simulated", boundaries=spans)
