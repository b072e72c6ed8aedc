"""From the user's channels to the standardised ones that models see, and back."""

from collections.abc import Iterator
from dataclasses import dataclass, fields

import numpy as np
import xarray as xr

from bayesmotion.arrays import Flags, Floats, Integers
from bayesmotion.trials.angles import may_wrap, unwrap, unwrap_channels, wrapping_period
from bayesmotion.trials.container import unpad
from bayesmotion.trials.names import listed

_CONSTANT = 1e-10  # an SD this small beside the values is rounding error
_COPY = 1e-3  # RMS difference, in SDs, of copies that were rounded separately in a file
_MIN_FRAMES_FOR_COPY = 8  # on fewer, unrelated channels can be proportional by chance
_BLOCK = 256  # channels that are searched for copies at once, which bounds the memory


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
        units = trials["unit"].values
        sequences, period = unwrap_channels(unpad(trials), units)
        frames = np.concatenate(sequences)
        seen = ~np.isnan(frames).all(axis=0)
        centre, scale = np.full(len(units), np.nan), np.zeros(len(units))
        centre[seen], scale[seen] = np.nanmean(frames[:, seen], 0), np.nanstd(frames[:, seen], 0)
        varies = scale > _CONSTANT * np.abs(centre)
        if not varies.any():
            raise ValueError(
                "every channel is constant or missing, so there is no movement to model"
            )
        scale[~varies] = 0
        original, slope, shift = _originals((frames[:, varies] - centre[varies]) / scale[varies])
        centre[varies] += scale[varies] * shift
        scale[varies] *= slope
        kept = varies.copy()
        kept[varies] = original == np.arange(len(original))
        source = np.zeros(len(units), dtype=np.int64)
        source[varies] = (np.cumsum(kept[varies]) - 1)[original]
        labels = (trials[name].values.astype(str) for name in ("channel", "joint", "unit"))
        channel, joint, unit = labels
        return cls(channel, joint, unit, centre, scale, period, source, kept)

    def check_width(self, most: int, model: str) -> None:
        """Refuse more than `most` kept channels, for a model whose cost grows with their square."""
        if (n_kept := int(self.kept.sum())) > most:
            raise ValueError(
                f"{model} takes up to {most:,} channels, and these trials have {n_kept:,} that are "
                "neither constant nor copies: choose some, or use their principal components"
            )

    def apply(self, trials: xr.DataArray) -> list[Floats]:
        """Each trial's kept channels, standardised and unpadded. Channels are found by name."""
        names, units = trials["channel"].values, trials["unit"].values
        columns = trials.indexes["channel"].get_indexer(self.channel[self.kept])
        if (columns < 0).any():
            missing = self.channel[self.kept][columns < 0]
            raise ValueError(f"these trials lack the channels {', '.join(missing)}")
        for column, expected in zip(columns, self.unit[self.kept], strict=True):
            unit = units[column]
            if unit and expected and unit != expected:
                raise ValueError(
                    f"channel {names[column]} is in {unit}, but was fitted in {expected}"
                )
        centre, scale, period = (a[self.kept] for a in (self.centre, self.scale, self.period))
        recorded = unpad(trials)
        frames = np.concatenate(recorded).take(columns, axis=1)
        sequences = np.split(frames, np.cumsum(list(map(len, recorded)))[:-1])  # views
        # New trials can wrap where the fitted ones did not: inside a trial, or as a whole.
        reach = np.fmax(np.fmax.reduce(frames), centre) - np.fmin(np.fmin.reduce(frames), centre)
        fitted_units = self.unit[self.kept]
        for c in may_wrap(reach * np.isnan(period), fitted_units):
            series = [centre[c, None], *(values[:, c] for values in sequences)]
            period[c] = wrapping_period(series, str(fitted_units[c]))
        for c in np.flatnonzero(~np.isnan(period)):
            for values in sequences:
                values[:, c] = unwrap(values[:, c], period[c], centre[c])
        frames -= centre
        frames /= scale
        return sequences

    def restore(self, standardised: Floats) -> Floats:
        """Values `(..., kept channel)` as `(..., channel)` in the user's units."""
        return self.centre + self.scale * standardised[..., self.source]

    def restore_spread(self, standardised: Floats) -> Floats:
        """Standard deviations `(..., kept channel)` as `(..., channel)` in the user's units."""
        return np.abs(self.scale) * standardised[..., self.source]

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
        return [f"{what}: {listed(self.channel[w])}." for what, w in changes.items() if w.any()]

    def to_dataset(self) -> xr.Dataset:
        """The form in which a result stores it, as its `scaling` group."""
        names = ("centre", "scale", "period", "source", "kept")
        return xr.Dataset({name: ("channel", getattr(self, name)) for name in names}, self.coords())

    @classmethod
    def from_dataset(cls, stored: xr.Dataset | xr.DataTree) -> "Scaling":
        """The inverse of `to_dataset`."""
        return cls(**{field.name: np.asarray(stored[field.name].values) for field in fields(cls)})


def _originals(z: Floats) -> tuple[Integers, Floats, Floats]:
    """For each standardised column, the one that it copies (or itself), with the slope and shift.

    A copy has no frame that its original lacks, and is compared on the frames that it has.
    """
    size, z = z.shape[1], np.asfortranarray(z)  # whole columns are picked below
    filled = np.where(seen := ~np.isnan(z), z, 0)
    counts = seen.sum(axis=0)
    fullest_first = np.argsort(-counts, kind="stable")
    rank = np.argsort(fullest_first)
    original, slope, shift = np.arange(size), np.ones(size), np.zeros(size)
    for copies, others in _candidates(filled, counts):
        others = others[np.argsort(rank[others])]
        n_frames, values = counts[copies, None], filled[:, others]
        alike = (rank[others] < rank[copies, None]) & (n_frames >= _MIN_FRAMES_FOR_COPY)
        # [copy, other]: the other's mean and variance over the frames of the copy
        means, variances = np.zeros(alike.shape), np.ones(alike.shape)
        if not seen[:, copies].all():
            weights = seen[:, copies].T.astype(float)
            alike &= weights @ seen[:, others] == n_frames
            means = weights @ values / n_frames
            variances = np.maximum(weights @ values**2 / n_frames - means**2, _CONSTANT)
        slopes = filled[:, copies].T @ values / n_frames / variances
        alike &= 1 - slopes**2 * variances < _COPY**2
        rows = np.flatnonzero(alike.any(axis=1))
        first = alike[rows].argmax(axis=1)
        original[copies[rows]], slope[copies[rows]] = others[first], slopes[rows, first]
        shift[copies[rows]] = -slopes[rows, first] * means[rows, first]
    for column in fullest_first:  # a near copy of a near copy is a channel of its own
        if original[original[column]] != original[column]:
            original[column], slope[column], shift[column] = column, 1, 0
    return original, slope, shift


def _candidates(filled: Floats, counts: Integers) -> Iterator[tuple[Integers, Integers]]:
    """A few columns at a time, with all the columns that they could be copies of.

    Complete copies have nearly the same projection on any direction, up to its sign, so only
    neighbours in that order are compared. A column with gaps is compared with every fuller one.
    """
    direction = np.random.default_rng(0).choice([-1.0, 1.0], len(filled))
    key = np.abs(direction @ filled) / len(filled)
    complete = np.flatnonzero(counts == len(filled))
    complete = complete[np.argsort(key[complete])]
    for start in range(0, len(complete), _BLOCK):
        copies = complete[start : start + _BLOCK]
        low, high = np.searchsorted(key[complete], key[copies[[0, -1]]] + [-2 * _COPY, 2 * _COPY])
        yield copies, complete[low:high]
    gapped = np.flatnonzero(counts < len(filled))
    gapped = gapped[np.argsort(counts[gapped])]
    for start in range(0, len(gapped), _BLOCK):
        copies = gapped[start : start + _BLOCK]
        yield copies, np.flatnonzero(counts >= counts[copies[0]])
