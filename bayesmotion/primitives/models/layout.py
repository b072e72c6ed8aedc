"""From trials to the rows and columns of a mixture, and back to the user's terms."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from scipy.interpolate import make_interp_spline
from scipy.ndimage import uniform_filter1d

from bayesmotion.arrays import Floats
from bayesmotion.primitives.kernels.mixtures.basis import Basis
from bayesmotion.primitives.kernels.mixtures.design import Mixture, Own
from bayesmotion.primitives.models.signals import Signals
from bayesmotion.trials.container import with_trial_coords

OPEN_PERIOD = 1.5  # trials: room for delays of a quarter of a trial either way, with no wrapping
_BAND_LOSS = 0.002  # of the noise's variance: what may be left of the signal beyond the band
_BAND_SMOOTHING = 6  # half cycles
_NARROWEST_BAND = 5  # cycles
_BAND_MARGIN = 1  # cycles, since many signals together show more than their mean spectrum does


@dataclass(frozen=True)
class Layout:
    """Rows are signals and columns frames or, if `synchronous`, frames and channels."""

    full: Signals
    thinned: Signals
    synchronous: bool
    centred: bool
    period: float = 1.0  # in trials
    n_harmonics: int = 0  # 0 where sources are not smooth

    @cached_property
    def basis(self) -> Basis:
        """At the columns that the likelihood counts."""
        return self._basis_at(self.thinned)

    @property
    def baseline(self) -> Floats:
        """What is added to each standardised channel."""
        return self.full.baseline * (not self.centred)

    def rows(self, signals: Signals) -> Floats:
        """The `(row, column)` matrix."""
        values = signals.values + self.baseline
        values = values if self.synchronous else values.transpose(0, 2, 1)
        return values.reshape(-1, values.shape[2])

    def as_trials(self, rows: Floats) -> Floats:
        """The inverse of `rows`, after any leading axes."""
        values = rows.reshape(*rows.shape[:-2], len(self.full.values), -1, rows.shape[-1])
        return (values if self.synchronous else values.mT) - self.baseline

    def per_trial(self, log_densities: Floats) -> Floats:
        """The rows' log densities summed by trial, for data in the user's units."""
        by_trial = log_densities.reshape(len(self.full.values), -1).sum(axis=1)
        return by_trial + self.thinned.log_jacobian

    def between(self, values: Floats, axis: int, positions: Floats | None = None) -> Floats:
        """From the counted frames along `axis` to all frames, or to `positions`, by lines."""
        if positions is None and self.thinned is self.full:
            return values
        known = self.thinned.positions
        wanted = np.clip(
            self.full.positions if positions is None else positions, known[0], known[-1]
        )
        return make_interp_spline(known, values, 1, axis=axis, check_finite=False)(wanted)

    def detail(self, mixture: Mixture, own: Own) -> Floats:
        """What `between` misses of whatever is free at each frame: the least-squares rest."""
        if self.n_harmonics or self.thinned is self.full:
            return np.zeros(())
        missed = np.nan_to_num(self.full.values - self.between(self.thinned.values, 1))
        if self.synchronous:
            sd = np.sqrt(mixture.variances)
            return _ridge((mixture.coefficients / sd).T, (missed / sd).mT).mT
        sd = np.sqrt(own.variances)[:, None]
        return _ridge(own.weights / sd, missed.mT.reshape(len(sd), -1) / sd)

    def sources(self, coefficients: Floats, detail: Floats) -> Floats:
        """Standardised sources at every frame, or at every kept channel."""
        if self.synchronous:
            return coefficients
        if self.n_harmonics:
            return self._basis_at(self.full).values(coefficients)
        return self.between(coefficients, -1) + detail

    def weights(self, weights: Floats, detail: Floats) -> Floats:
        """As `(..., trial, frame or kept channel, source)`."""
        weights = weights.reshape(*weights.shape[:-2], len(self.full.values), -1, weights.shape[-1])
        return self.between(weights, -2) + detail if self.synchronous else weights

    def reconstruction(self, coefficients: Floats, own: Own, detail: Floats) -> Floats:
        """Like `full.values`."""
        if self.n_harmonics:
            rows = self._basis_at(self.full).mix(coefficients, own.weights, own.delays)
        else:
            weights = self.weights(own.weights, detail).reshape(-1, len(coefficients))
            rows = weights @ self.sources(coefficients, detail)
        return self.as_trials(rows if self.synchronous else rows + own.offsets[:, None])

    def primitives(
        self, sources: Floats, weights: Floats, own: Own, leading: tuple[str, ...] = ()
    ) -> xr.Dataset:
        """Sources of RMS 1, and the weights, delays and offsets that mix them, in users' units."""
        scaling = self.full.scaling
        offset: tuple[tuple[str, ...], Floats]
        if self.synchronous:
            sources, within, over = scaling.scale * sources[..., scaling.source], "time", "channel"
            offset = (("channel",), scaling.restore(-self.baseline))
        else:
            weights = scaling.scale[:, None] * weights[..., scaling.source, :]
            within, over = "channel", "time"
            offsets = self.as_trials(own.offsets[..., None])[..., 0, :]
            offset = ((*leading, "trial", "channel"), scaling.restore(offsets))
        sizes = np.sqrt((sources**2).mean(axis=-1))
        per_signal = (*leading, "trial", within, "source")
        variables: dict[str, tuple[Any, ...]] = {
            "sources": ((*leading, "source", over), sources / np.where(sizes, sizes, 1)[..., None]),
            "weights": (per_signal, weights * sizes[..., None, None, :]),
            "offset": offset,
        }
        if own.delays.any():
            delays = self.weights(own.delays, np.zeros(()))[..., scaling.source, :]
            variables["delays"] = (per_signal, delays * self.full.n_frames, {"units": "frames"})
        coords = {"source": np.arange(sizes.shape[-1]), "time": np.arange(self.full.n_frames)}
        dataset = xr.Dataset(variables, coords | scaling.coords())
        dataset["offset"] = (
            dataset["offset"]
            .broadcast_like(dataset["sources"].isel({"source": 0, over: 0}, drop=True))
            .transpose(*leading, ...)
        )
        return dataset

    def noise(self, columns: Floats, rows: Floats) -> dict[str, tuple[tuple[str, ...], Floats]]:
        """From draws of the variances, two factors whose product is the noise's SD."""
        scaling, leading = self.full.scaling, ("chain", "draw")
        typical = columns.mean(axis=-1, keepdims=True)
        rows = np.sqrt(rows).reshape(*rows.shape[:-1], len(self.full.values), -1)
        sd: tuple[str, ...]
        by_frame: tuple[str, ...]
        if self.synchronous:
            sd, by_frame = ("channel",), ("trial", "time")
            spread, profile = np.sqrt(columns), rows
        else:
            sd, by_frame = ("trial", "channel"), ("time",)
            spread, profile = rows * np.sqrt(typical)[..., None], np.sqrt(columns / typical)
        return {
            "noise_sd": ((*leading, *sd), scaling.restore_spread(spread)),
            "noise_profile": ((*leading, *by_frame), self.between(profile, -1)),
        }

    def labelled(self, dataset: xr.Dataset) -> xr.Dataset:
        """With the trials' own coordinates."""
        return with_trial_coords(dataset, self.full.trials)

    def _basis_at(self, signals: Signals) -> Basis:
        if not self.n_harmonics:
            return Basis.columns(signals.values.shape[2 if self.synchronous else 1])
        return Basis.fourier(signals.positions / signals.n_frames, self.period, self.n_harmonics)


def band(signals: Signals, *, periodic: bool) -> int:
    """The cycles a trial beyond which the mean spectrum is no higher than its floor of noise."""
    power = signals.spectrum
    if periodic and not np.isnan(signals.values).any():  # cosines alone would leak at the ends
        power = (np.abs(np.fft.rfft(signals.values, axis=1, norm="ortho")) ** 2).mean(axis=(0, 2))
        power = np.repeat(power[1:], 2)
    top = power[-max(len(power) // 4, 1) :]
    # Smoothed, since a few white sources give a spectrum that is flat but ragged.
    excess = np.maximum(uniform_filter1d(power, _BAND_SMOOTHING) - top.mean() - 3 * top.std(), 0)
    beyond = np.cumsum(excess[::-1])[::-1]
    cycles = math.ceil(np.sum(beyond > _BAND_LOSS * top.mean() * len(power)) / 2)
    return max(cycles + _BAND_MARGIN, _NARROWEST_BAND)


def _ridge(regressors: Floats, targets: Floats) -> Floats:
    gram = regressors.T @ regressors + np.eye(regressors.shape[1])
    return np.linalg.solve(gram, regressors.T) @ targets
