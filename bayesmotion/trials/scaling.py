"""From the user's channels to the standardised ones that models see, and back."""

from dataclasses import dataclass, fields

import numpy as np
import xarray as xr

from bayesmotion.numerics.compiled import Flags, Floats, Integers
from bayesmotion.trials.angles import circular_centre, unwrap, wrapping_period
from bayesmotion.trials.container import unpad

_CONSTANT = 1e-10  # an SD this small beside the values is rounding error
_COPY = 1e-4  # RMS difference, in SDs, of copies that were rounded separately in a file
_MIN_FRAMES_FOR_COPY = 4  # on fewer, unrelated channels can be proportional by chance


@dataclass(frozen=True)
class Scaling:
    """Unwraps angles, drops channels that say nothing new, and standardises the rest.

    A user's channel `c` equals `centre[c] + scale[c] * z[source[c]]`, where `z` holds the kept
    channels with mean 0 and SD 1. A constant channel has scale 0, and a mirrored copy a negative
    one. So no result depends on units, and every channel can be restored.
    """

    channel: np.ndarray
    joint: np.ndarray
    unit: np.ndarray
    centre: Floats
    scale: Floats
    period: Floats  # NaN where the channel is not treated as an angle
    source: Integers
    kept: Flags

    @classmethod
    def fit(cls, trials: xr.DataArray) -> "Scaling":
        """Learn the scaling of `trials`, which must have passed through `as_trials`."""
        sequences, units = unpad(trials), trials["unit"].values
        frames = np.concatenate(sequences)
        seen = ~np.isnan(frames).all(axis=0)
        period = np.full(len(units), np.nan)
        ends = np.cumsum([len(sequence) for sequence in sequences])[:-1]
        span = np.fmax.reduce(frames) - np.fmin.reduce(frames)
        for c in np.flatnonzero(span > np.pi):  # half a turn in radians: less cannot be a wrap
            series = np.split(frames[:, c], ends)
            period[c] = wrapping_period(series, str(units[c]))
            if not np.isnan(period[c]):
                middle = circular_centre(frames[:, c], period[c])
                frames[:, c] = np.concatenate([unwrap(s, period[c], middle) for s in series])

        centre, scale = np.full(len(units), np.nan), np.zeros(len(units))
        centre[seen], scale[seen] = np.nanmean(frames[:, seen], 0), np.nanstd(frames[:, seen], 0)
        varies = scale > _CONSTANT * np.abs(centre)
        if not varies.any():
            raise ValueError(
                "every channel is constant or missing, so there is no movement to model"
            )
        scale[~varies] = 0
        original, sign = _originals((frames[:, varies] - centre[varies]) / scale[varies])
        scale[varies] *= sign
        kept = varies.copy()
        kept[varies] = original == np.arange(len(original))
        source = np.zeros(len(units), dtype=np.int64)
        source[varies] = (np.cumsum(kept[varies]) - 1)[original]
        labels = (trials[name].values.astype(str) for name in ("channel", "joint", "unit"))
        channel, joint, unit = labels
        return cls(channel, joint, unit, centre, scale, period, source, kept)

    def apply(self, trials: xr.DataArray) -> list[Floats]:
        """Each trial's kept channels, standardised and unpadded. Channels are found by name."""
        names = list(trials["channel"].values)
        if missing := [name for name in self.channel[self.kept] if name not in names]:
            raise ValueError(f"these trials lack the channels {', '.join(missing)}")
        columns = [names.index(name) for name in self.channel[self.kept]]
        for column, expected in zip(columns, self.unit[self.kept], strict=True):
            unit = trials["unit"].values[column]
            if unit and expected and unit != expected:
                raise ValueError(
                    f"channel {names[column]} is in {unit}, but was fitted in {expected}"
                )
        centre, scale, period = (a[self.kept] for a in (self.centre, self.scale, self.period))
        sequences = []
        for recorded in unpad(trials):
            values = np.ascontiguousarray(recorded[:, columns])
            for c in np.flatnonzero(~np.isnan(period)):
                values[:, c] = unwrap(values[:, c], period[c], centre[c])
            sequences.append((values - centre) / scale)
        return sequences

    def restore(self, standardised: Floats) -> Floats:
        """Values `(..., kept channel)` as `(..., channel)` in the user's units."""
        return self.centre + self.scale * standardised[..., self.source]

    def restore_spread(self, standardised: Floats) -> Floats:
        """Standard deviations `(..., kept channel)` as `(..., channel)` in the user's units."""
        return np.abs(self.scale) * standardised[..., self.source]

    def standardise(self, values: Floats) -> Floats:
        """The inverse of `restore`."""
        return (values[..., self.kept] - self.centre[self.kept]) / self.scale[self.kept]

    def log_jacobian(self, sequences: list[Floats]) -> Floats:
        """What to add to each standardised trial's log density to have it in the user's units."""
        log_scale = np.log(self.scale[self.kept])
        return np.array([-(~np.isnan(values)).sum(axis=0) @ log_scale for values in sequences])

    def coords(self) -> dict[str, tuple[str, np.ndarray]]:
        """The user's channels, to label restored values with."""
        return {name: ("channel", getattr(self, name)) for name in ("channel", "joint", "unit")}

    def notes(self) -> list[str]:
        """A sentence for each kind of change beyond standardising."""
        changes = {
            "Unwrapped as angles": ~np.isnan(self.period) & self.kept,
            "Left out as constant or missing": self.scale == 0,
            "Left out as copies of another channel": (self.scale != 0) & ~self.kept,
        }
        return [f"{what}: {_listed(self.channel[w])}." for what, w in changes.items() if w.any()]

    def to_dataset(self) -> xr.Dataset:
        """The form in which a result stores it, as its `scaling` group."""
        names = ("centre", "scale", "period", "source", "kept")
        return xr.Dataset({name: ("channel", getattr(self, name)) for name in names}, self.coords())

    @classmethod
    def from_dataset(cls, stored: xr.Dataset | xr.DataTree) -> "Scaling":
        """The inverse of `to_dataset`."""
        return cls(**{field.name: np.asarray(stored[field.name].values) for field in fields(cls)})


def _originals(z: Floats) -> tuple[Integers, Floats]:
    """For each standardised column, the first column that it copies (or itself), and the sign."""
    original, sign = np.arange(z.shape[1]), np.ones(z.shape[1])
    gaps = np.isnan(z)
    counts = len(z) - gaps.sum(axis=0)
    filled = np.where(gaps, 0.0, z) / np.sqrt(counts)
    correlation = filled.T @ filled
    alike = np.tril(1 - np.abs(correlation) < _COPY**2 / 2, k=-1)
    for copy, first in zip(*np.nonzero(alike), strict=True):
        unclaimed = original[copy] == copy and original[first] == first
        enough = counts[copy] >= _MIN_FRAMES_FOR_COPY
        if unclaimed and enough and np.array_equal(gaps[:, copy], gaps[:, first]):
            original[copy], sign[copy] = first, np.sign(correlation[copy, first])
    return original, sign


def _listed(names: np.ndarray, most: int = 6) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
