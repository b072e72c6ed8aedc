"""A stream of minimum-jerk moves between random poses, with known boundaries."""

import numpy as np
import xarray as xr

from bayesmotion.checks import check_count
from bayesmotion.trials.container import as_trials

FILTER_ORDER = 4  # of the Butterworth filter, which runs forwards and backwards as in most labs
SETTLING_CYCLES = 10  # of the cutoff, drawn beyond each end so that the noise is stationary


def minimum_jerk(
    n_moves: int = 27,
    n_channels: int = 12,
    *,
    rate: float = 120.0,
    duration: tuple[float, float] = (0.8, 2.2),
    noise: float = 0.01,
    cutoff: float | None = None,
    random_seed: int | np.random.Generator | None = None,
) -> xr.DataArray:
    """Simulate one recording of moves from rest to rest, each a polynomial of order 5.

    Parameters
    ----------
    n_moves, n_channels
        The moves join standard normal poses.
    rate
        Frames per second.
    duration
        Each move lasts a uniform number of seconds in this range.
    noise
        SD of the added noise, after any filter.
    cutoff
        Low-pass the noise at this many Hz. By default it is white.
    random_seed
        Seed or generator.

    Returns
    -------
    DataArray
        One trial. `attrs["boundaries"]` has the first frame of every move but the first.
    """
    check_count("n_moves", n_moves)
    check_count("n_channels", n_channels)
    if not (rate > 0 and 1 <= duration[0] * rate <= duration[1] * rate < np.inf):
        raise ValueError(f"duration must be (shortest, longest), of a frame or more: {duration}.")
    if not noise >= 0:
        raise ValueError(f"noise must be 0 or more, not {noise}.")
    if cutoff is not None and not 0 < cutoff < rate / 2:
        raise ValueError(f"cutoff must lie between 0 and half the rate, not at {cutoff}.")
    rng = np.random.default_rng(random_seed)
    lengths = np.round(rate * rng.uniform(*duration, n_moves)).astype(int)
    poses = rng.standard_normal((n_moves + 1, n_channels))
    move = np.repeat(np.arange(n_moves), lengths)
    phase = np.concatenate([np.arange(length) / length for length in lengths])[:, None]
    values = poses[move]
    values += np.diff(poses, axis=0)[move] * phase**3 * (10 - 15 * phase + 6 * phase**2)
    values += noise * unit_noise(values.shape, None if cutoff is None else cutoff / rate, rng)
    trials = as_trials(values, rate=rate)
    return trials.assign_attrs(source="simulated", boundaries=np.cumsum(lengths)[:-1])


def unit_noise(
    shape: tuple[int, ...], cutoff: float | None, rng: np.random.Generator
) -> np.ndarray:
    """`(time, channel)` noise of SD 1: white, or low-passed at `cutoff` cycles per frame."""
    if cutoff is None:
        return rng.standard_normal(shape)
    from scipy.signal import butter, sosfiltfilt

    margin = round(SETTLING_CYCLES / cutoff)
    white = rng.standard_normal((shape[0] + 2 * margin, shape[1]))
    sections = butter(FILTER_ORDER, 2 * cutoff, output="sos")
    smooth = sosfiltfilt(sections, white, axis=0)[margin:-margin]
    return smooth / np.sqrt(np.mean(smooth**2))
