"""The steps before the model, which use no labels: common phases, smoothing and registration."""

from functools import cache

import numpy as np
from scipy.interpolate import BSpline
from scipy.linalg import orth
from scipy.ndimage import gaussian_filter1d, uniform_filter1d

from bayesmotion.arrays import Flags, Floats, Integers
from bayesmotion.curves.resampling import fill_gaps

_BASIS_SIZES = (10, 14, 20, 28, 40, 56)  # of the splines that are tried
_FINEST = 0.7  # of the phases: what a spline of this size misses measures the white noise
_WHITE = 1.25  # times that noise is the most that smoothing may remove from the trials
_PEAK_WIDTHS = np.array([0.5, 1.0, 2.0])  # SDs in phases, of the peaks that a spline may miss
_WARP_SIZE = 6  # cosines in a warp's log speed
_BLURS = (0.12, 0.06, 0.03, 0.01)  # of the movement: broad ones first, to reach distant peaks
_WARP_ITERATIONS = 5  # at each blur
_WARP_SD = 0.4  # of the first cosine; the k-th has this over k


def on_phases(sequence: Floats, n_phases: int) -> Floats:
    """A `(time, channel)` trial at evenly spaced phases from its first frame to its last.

    Frames are interpolated, after averaging over each phase's share of a much longer trial.
    """
    if (width := (len(sequence) // n_phases - 1) // 2 * 2 + 1) > 1:
        seen = ~np.isnan(sequence)
        sums, shares = (
            uniform_filter1d(values, width, axis=0, mode="nearest")
            for values in (np.nan_to_num(sequence), 1.0 * seen)
        )
        sequence = sums / np.where(shares > 0.5 / width, shares, np.nan)
    return at_times(sequence[None], np.linspace(0, 1, n_phases)[None])[0]


def at_times(curves: Floats, times: Floats, cyclic: bool = False) -> Floats:
    """`(trial, time, channel)` curves at `(trial, phase)` times from 0 to 1."""
    last = curves.shape[1] - 1
    position = np.round((times % 1 if cyclic else times.clip(0, 1)) * last, 9)
    trial = np.arange(len(curves))[:, None]
    left, right = (curves[trial, end(position).astype(np.int64)] for end in (np.floor, np.ceil))
    return left + (position % 1)[..., None] * (right - left)


@cache
def _spline_basis(n_phases: int, size: int, cyclic: bool) -> Floats:
    """Orthonormal columns that span the cubic splines, which are periodic if `cyclic`."""
    n_intervals = size if cyclic else size - 3
    knots = np.arange(-3, n_intervals + 4) / n_intervals
    basis = BSpline.design_matrix(np.linspace(0, 1, n_phases), knots, 3).toarray()
    if cyclic:
        basis[:, :3] += basis[:, size:]
    return np.linalg.qr(basis[:, :size])[0]


@cache
def _peaks(n_phases: int, size: int, cyclic: bool) -> tuple[Floats, Flags]:
    """`(phase, peak)`: what the splines miss of narrow peaks at length 1, and where each lies."""
    distance = np.subtract.outer(np.arange(n_phases), np.arange(n_phases))
    in_sds = np.hstack([distance / width for width in _PEAK_WIDTHS])
    basis, peaks = _spline_basis(n_phases, size, cyclic), np.exp(-(in_sds**2) / 2)
    missed = peaks - basis @ (basis.T @ peaks)
    return missed / np.linalg.norm(missed, axis=0), np.abs(in_sds) <= 3


def smoothed(curves: Floats, cyclic: bool) -> tuple[Floats, Integers]:
    """Curves without their white noise, and the size of each channel's basis. Gaps stay gaps."""
    result, sizes = fill_gaps(curves, curves), np.full(curves.shape[2], curves.shape[1])
    for c in range(curves.shape[2]):
        if (basis := _best_basis(np.ascontiguousarray(result[..., c]), cyclic)) is not None:
            result[..., c], sizes[c] = result[..., c] @ basis @ basis.T, basis.shape[1]
    return np.where(np.isnan(curves), np.nan, result), sizes


def _best_basis(curves: Floats, cyclic: bool) -> Floats | None:
    """For one channel's `(trial, phase)` curves: splines, and the single phases of any sharp peak.

    A basis must miss nothing of the trials but white noise. Akaike's criterion for the mean curve
    chooses among such bases, and `None` if it is better not to smooth.
    """
    n, n_phases = curves.shape
    finest = int(_FINEST * n_phases)
    sizes = [size for size in _BASIS_SIZES if size < finest]
    if not sizes:
        return None
    mean = curves.mean(axis=0)
    # `rows' rows` is the trials' covariance, in no more rows than phases.
    rows = np.linalg.qr(curves - mean, mode="r") / np.sqrt(max(n - 1, 1))

    def noise_beyond(basis: Floats) -> float:
        return ((rows - rows @ basis @ basis.T) ** 2).sum() / (n_phases - basis.shape[1]) + 1e-30

    white = noise_beyond(_spline_basis(n_phases, finest, cyclic))
    best, least = None, 0.0
    for size in reversed(sizes):
        basis, (peaks, near) = _spline_basis(n_phases, size, cyclic), _peaks(n_phases, size, cyclic)
        # A peak's log likelihood ratio, from the mean curve and from the trials' spread, must pay
        # for its place among all peaks and, as in Schwarz's criterion, for its height.
        spread = np.maximum(((rows @ peaks) ** 2).sum(axis=0) / white, 1)
        gain = n * (mean @ peaks) ** 2 / white + (n - 1) * (spread - 1 - np.log(spread))
        sharp = near[:, gain / 2 > np.log(peaks.shape[1] * np.sqrt(n))].any(axis=1)
        if size + sharp.sum() >= finest:
            break
        if sharp.any():
            basis = orth(np.c_[basis, np.eye(n_phases)[:, sharp]])
        noise, error = noise_beyond(basis), n * ((mean - mean @ basis @ basis.T) ** 2).sum()
        criterion = error / noise - 2 * (n_phases - basis.shape[1])
        if criterion < least and noise < _WHITE * white:
            best, least = basis, criterion
    return best


def warps(curves: Floats, cyclic: bool) -> Floats:
    """`(trial, phase)`: when each curve reaches each phase of the mean movement.

    A warp is smooth, increasing, shared by the channels, and on average the identity. Each trial's
    offset and gain in each channel are fitted with it, so that amplitude is not taken for timing.
    A cycle may also start early or late.
    """
    curves, (n, n_phases, _) = fill_gaps(curves, curves), curves.shape
    phase, orders = np.linspace(0, 1, n_phases), np.arange(1, _WARP_SIZE + 1)
    cosines = np.cos(np.pi * orders[:, None] * (phase[1:] + phase[:-1]) / 2)
    precision = np.r_[orders / _WARP_SD, [1 / _WARP_SD] * cyclic] ** 2
    coefficients = np.zeros((n, len(precision)))

    def times_of(coefficients: Floats) -> Floats:
        elapsed = np.exp(coefficients[:, :_WARP_SIZE] @ cosines).cumsum(axis=1)
        start = coefficients[:, _WARP_SIZE:].sum(axis=1, keepdims=True)
        return start + np.c_[np.zeros(n), elapsed / elapsed[:, -1:]]

    for blur in _BLURS:
        mode = "wrap" if cyclic else "nearest"
        blurred = gaussian_filter1d(curves, blur * n_phases, axis=1, mode=mode)
        speeds = np.gradient(blurred, phase, axis=1)
        for _ in range(_WARP_ITERATIONS):  # of Gauss and Newton's method
            times = times_of(coefficients)
            nudged = [times_of(coefficients + 1e-5 * step) for step in np.eye(len(precision))]
            jacobian = (np.stack(nudged, axis=2) - times[..., None]) / 1e-5
            aligned, speed = (at_times(values, times, cyclic) for values in (blurred, speeds))
            aligned -= aligned.mean(axis=1, keepdims=True)
            shape = aligned.mean(axis=0)
            shape /= np.linalg.norm(shape, axis=0) + 1e-12
            error = aligned - shape * (shape * aligned).sum(axis=1, keepdims=True)
            # The curvature without what a change of offset or gain would absorb.
            offsets, gains = speed.mT @ jacobian / np.sqrt(n_phases), (speed * shape).mT @ jacobian
            curvature = jacobian.mT @ ((speed**2).sum(axis=2, keepdims=True) * jacobian)
            curvature -= offsets.mT @ offsets + gains.mT @ gains
            slope = jacobian.mT @ (speed * error).sum(axis=2, keepdims=True)
            # Blurred errors are correlated, and count as one value in each span of the blur.
            noise = (error**2).mean() * max(3.5 * blur * n_phases, 1) + 1e-12
            slope = slope / noise + (precision * coefficients)[..., None]
            step = np.linalg.solve(curvature / noise + np.diag(precision), slope)[..., 0]
            coefficients -= step / np.maximum(np.abs(step).max(axis=1, keepdims=True) / _WARP_SD, 1)
            coefficients -= coefficients.mean(axis=0)
    return times_of(coefficients)
