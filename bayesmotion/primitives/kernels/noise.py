"""The noise of every model of primitives, and the transform that makes it white.

One signal's noise over time has the covariance `channel * F @ U.T @ diag(spectrum) @ U @ F`, where
`U` is the cosine transform and `F = diag(sqrt(frames))`. Cosines are flat at a trial's ends, which
sources over time would notice, so for those a share of the variance is in sines. Equal shares give
stationary noise. Arrays have time as their last axis.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.fft import dct, dst, idct
from scipy.linalg.lapack import dtrtri
from scipy.special import expit, log_expit

from bayesmotion.arrays import Floats, Integers

N_RAMPS = 12  # straight pieces of a log spectrum, which is enough to follow a filter's edge
_SHARPNESS = 4.0  # of the softplus that keeps a spectrum from rising
# The least variances, which keep exact data, silent channels and frames where all agree finite.
_SPECTRUM_FLOOR, _SCALE_FLOOR = 1e-5, 1e-3


def spectrum_ramps(n_frames: int, frames_per_ramp: int = 2) -> Floats:
    """`(ramp, frequency)`: each rises by 1 over its own band and has mean 0.

    The bands are even in the square root of the frequency, so they are narrower at the slow end.
    """
    n_ramps = min(N_RAMPS, max(n_frames // frames_per_ramp, 1))
    position = np.sqrt(np.arange(n_frames) + 1) - 1
    ramps = np.clip(position / position[-1] * n_ramps - np.arange(n_ramps)[:, None], 0, 1)
    return ramps - ramps.mean(axis=1, keepdims=True)


@dataclass
class _Variances:
    """Variances above a floor, and the gradient that has been gathered in their logarithms."""

    logs: Floats
    floor: float

    def __post_init__(self) -> None:
        self.values = self.floor + np.exp(self.logs)
        self.inverse_sd = self.values**-0.5
        self.by_log = np.zeros_like(self.values)

    @property
    def slope(self) -> Floats:
        """The derivative of `log(values)` in `logs`."""
        return 1 - self.floor / self.values


class Whitening:
    """The noise at one value of its parameters. Each `*_back` call adds to `gradient()`."""

    def __init__(
        self, parameters: dict[str, Floats], ramps: Floats, shape: tuple[int, int], *, falling: bool
    ) -> None:
        """`shape` is `(set, channel)`. A `falling` spectrum's rises are smoothly made zero."""
        self._parameters, n_frames = parameters, ramps.shape[1]
        basis = np.vstack([np.ones(n_frames), ramps])[: len(parameters["noise_spectrum"])]
        steps = parameters["noise_spectrum"].copy()
        self._slopes = basis.copy()  # of the log spectrum, in its parameters
        if falling:
            self._slopes[1:] *= expit(-_SHARPNESS * steps[1:, None])
            steps[1:] = log_expit(_SHARPNESS * steps[1:]) / _SHARPNESS
        self.spectrum = _Variances(steps @ basis, _SPECTRUM_FLOOR)
        self.frames = self._scales("frame_noise", (n_frames,))
        self.channels = self._scales("channel_noise", shape)
        self.growth = _Variances(np.zeros((1, 1, 1)), 0.0)

    def grow(self, log_powers: Floats) -> None:
        """Let the variance of each `(trial, channel, frame)` grow with the signal's power there."""
        self.growth = _Variances(self._parameters["noise_growth"] + log_powers, 1.0)

    @property
    def scales(self) -> Floats:
        """What evens out the noise over `(1 or trial, channel, 1 or frame)`, ahead of `in_time`."""
        return self.growth.inverse_sd * self.channels.inverse_sd[..., None]

    def scales_back(self, by_log_scales: Floats) -> None:
        """Add a gradient in `log(scales)`, over `(1 or trial, channel, frame)`."""
        self.channels.by_log -= by_log_scales.sum(axis=(0, 2)) / 2
        if "noise_growth" in self._parameters:
            self.growth.by_log -= by_log_scales / 2

    def _scales(self, name: str, shape: tuple[int, ...]) -> _Variances:
        if name in self._parameters:
            return _Variances(self._parameters[name], _SCALE_FLOOR)
        return _Variances(np.zeros(shape), 0.0)

    def in_time(self, values: Floats) -> Floats:
        """Whiten along the last axis."""
        return dct(values * self.frames.inverse_sd, norm="ortho") * self.spectrum.inverse_sd

    def in_time_back(self, values: Floats, white: Floats, by_white: Floats) -> Floats:
        """From a gradient in `white = in_time(values)` to the gradient in `values`."""
        by_values = idct(by_white * self.spectrum.inverse_sd, norm="ortho") * self.frames.inverse_sd
        self.spectrum.by_log -= _by_last_axis(white, by_white) / 2
        self.frames.by_log -= _by_last_axis(values, by_values) / 2
        return by_values

    def coloured(self, white: Floats) -> Floats:
        """The inverse of `in_time`."""
        return idct(white / self.spectrum.inverse_sd, norm="ortho") / self.frames.inverse_sd

    @property
    def log_determinant(self) -> float:
        """Of the covariance over time."""
        return float(np.log(self.spectrum.values).sum() + np.log(self.frames.values).sum())

    def log_determinant_back(self, factor: float) -> None:
        """Add the gradient of `factor * log_determinant`."""
        self.spectrum.by_log += factor
        self.frames.by_log += factor

    def gradient(self) -> dict[str, Floats]:
        """In the noise's parameters."""
        parts = {
            "noise_spectrum": self._slopes @ (self.spectrum.by_log * self.spectrum.slope),
            "frame_noise": self.frames.by_log * self.frames.slope,
            "channel_noise": self.channels.by_log * self.channels.slope,
            "noise_growth": np.array([np.vdot(self.growth.by_log, self.growth.slope)]),
        }
        return {name: part for name, part in parts.items() if name in self._parameters}

    def information(self, counts: Floats) -> Floats:
        """Fisher's information of so many values of noise at each `(set, channel, frequency)`."""
        basis, n_frames = self._slopes * self.spectrum.slope, counts.shape[2]
        halves, total = counts.reshape(-1, n_frames) / 2, counts.sum() / (2 * n_frames)
        blocks = [[basis * halves.sum(axis=0) @ basis.T]]  # the lower triangle
        by_channel = [halves @ basis.T]
        if "frame_noise" in self._parameters:
            cosines = dct(np.eye(n_frames), norm="ortho")  # (frame, frequency)
            covariance = (cosines * self.spectrum.values) @ cosines.T
            precision = (cosines / self.spectrum.values) @ cosines.T
            own = (np.eye(n_frames) + covariance * precision) / 2
            blocks.append([total * cosines**2 @ basis.T, total * own])
            by_channel.append(halves)
        if "channel_noise" in self._parameters:
            blocks.append([*by_channel, np.diag(halves.sum(axis=1))])
        indices = range(len(blocks))
        return np.block(
            [[blocks[i][j] if j <= i else blocks[j][i].T for j in indices] for i in indices]
        )


class OpenEndedWhitening(Whitening):
    """Noise in both cosines and sines, whitened by a Cholesky factor.

    The likelihood must not change when the whitened frames are rotated.
    """

    def __init__(self, parameters: dict[str, Floats], ramps: Floats, n_channels: int) -> None:
        super().__init__(parameters, ramps, (1, n_channels), falling=False)
        self._waves, self._frequencies = _cosines_and_sines(ramps.shape[1])
        self._share = float(expit(parameters["noise_ends"][0]))
        shares = np.repeat([self._share, 1 - self._share], ramps.shape[1])
        self._variances = shares * self.spectrum.values[self._frequencies]
        covariance = (self._waves.T * self._variances) @ self._waves
        self._factor = np.linalg.cholesky(covariance)
        self._inverse = dtrtri(self._factor, lower=True)[0]
        self._operator = self._inverse * self.frames.inverse_sd
        self._by_covariance = np.zeros_like(covariance)  # in whitened coordinates

    def in_time(self, values: Floats) -> Floats:
        return (values.reshape(-1, values.shape[-1]) @ self._operator.T).reshape(values.shape)

    def in_time_back(self, values: Floats, white: Floats, by_white: Floats) -> Floats:
        by_rows = by_white.reshape(-1, values.shape[-1])
        by_values = (by_rows @ self._operator).reshape(values.shape)
        self._by_covariance -= by_rows.T @ white.reshape(by_rows.shape) / 2
        self.frames.by_log -= _by_last_axis(values, by_values) / 2
        return by_values

    def coloured(self, white: Floats) -> Floats:
        return white @ self._factor.T / self.frames.inverse_sd

    @property
    def log_determinant(self) -> float:
        return float(2 * np.log(np.diag(self._factor)).sum() + np.log(self.frames.values).sum())

    def log_determinant_back(self, factor: float) -> None:
        self._by_covariance += factor * np.eye(len(self._factor))
        self.frames.by_log += factor

    def gradient(self) -> dict[str, Floats]:
        waves = self._waves @ self._inverse.T
        by_logs = self._variances * np.vecdot(waves @ self._by_covariance, waves)
        by_cosines, by_sines = by_logs.reshape(2, -1).sum(axis=1)
        gradient = super().gradient()
        gradient["noise_spectrum"] += self._slopes @ (
            np.bincount(self._frequencies, by_logs) * self.spectrum.slope
        )
        by_ends = (1 - self._share) * by_cosines - self._share * by_sines
        return gradient | {"noise_ends": np.array([by_ends])}

    def information(self, counts: Floats) -> Floats:
        waves = self._waves @ self._inverse.T
        slopes = self._variances * np.repeat([1 - self._share, -self._share], len(self._factor))
        matrix = np.pad(super().information(counts), (0, 1))
        matrix[-1, -1] = counts[..., 0].sum() / 2 * np.sum(((waves.T * slopes) @ waves) ** 2)
        return matrix


@cache
def _cosines_and_sines(n_frames: int) -> tuple[Floats, Integers]:
    """Two orthonormal bases, as `(wave, frame)`, and each wave's place in the spectrum."""
    waves = np.vstack(
        [transform(np.eye(n_frames), norm="ortho", axis=0) for transform in (dct, dst)]
    )
    return waves, np.r_[:n_frames, 1:n_frames, n_frames - 1]


def _by_last_axis(first: Floats, second: Floats) -> Floats:
    size = first.shape[-1]
    return np.einsum("it,it->t", first.reshape(-1, size), second.reshape(-1, size))
