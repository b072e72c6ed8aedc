"""A mixture's data, priors and shared parameters, for the fitters and the PyMC model alike.

Row `i` is `y_i(t) = offset_i + sum_j weight_ij source_j(t - delay_ij) + noise`. Its weights, offset
and noise all scale with the row's own SD. The *shared* parameters, which are those of the sources
and of the priors, form one unconstrained vector.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, gammaln

from bayesmotion.arrays import Flags, Floats
from bayesmotion.primitives.kernels.mixtures.basis import Basis
from bayesmotion.primitives.kernels.mixtures.densities import (
    COMPLEX_STEP,
    SPARSE_SCALE_INFORMATION,
    SPREADS,
    bounded,
    sparse_derivatives,
    sparse_log_density,
)
from bayesmotion.primitives.kernels.mixtures.noise import FLOOR, LEVEL_MEAN, LEVEL_SD, Noise

AMPLITUDE = (-0.7, 1.0)  # mean and SD of the sources' log RMS, on channels of SD 1
SLOWEST_CUTOFF = 0.5  # cycles a trial
SLOPES = (4.0, 16.0)  # of the spectrum past the cutoff: Butterworth orders 2 to 8
SHARPNESS = 8.0  # of the softplus that keeps sources non-negative: linear above about 0.3 SD
_TYPICAL_PRECISION = 2.0  # of a value about a source. It sets the coordinates, not the prior


class Shared(NamedTuple):
    """The shared parameters, each with a standard normal prior but for the first."""

    innovations: Floats  # (source, coefficient), scaled as `Design.scales` says
    spectrum: Floats  # amplitude, then the cutoff if it is inferred, then the slope if smooth
    noise: Floats  # level, then one for each column if they differ
    spread: Floats  # of delays; empty where there are none

    def flat(self) -> Floats:
        """As one vector, after any leading axes."""
        leading = self.spectrum.shape[:-1]
        return np.concatenate([self.innovations.reshape(*leading, -1), *self[1:]], axis=-1)


class Mixture(NamedTuple):
    """The shared parameters as the likelihood sees them."""

    coefficients: Floats  # (source, coefficient)
    variances: Floats  # (column,): of the noise
    spread: float  # 0 for no delays


class Own(NamedTuple):
    """Each row's own parameters."""

    weights: Floats  # (row, source)
    delays: Floats  # (row, source), in trials
    offsets: Floats  # (row,)
    variances: Floats  # (row,): multiplies the variance of the noise, weights and offset


@dataclass(frozen=True)
class Design:
    """Everything about a mixture but its order."""

    rows: Floats  # (row, column), NaN at gaps
    basis: Basis
    noise: Noise
    offset_variance: float = 1.0  # 0 for no offsets
    sparse_sources: bool = False
    sparse_weights: bool = False
    delayed: bool = False
    cutoff: float | None = None  # cycles a trial; inferred if None
    positive_sources: bool = False
    positive_weights: bool = False

    @cached_property
    def seen(self) -> Flags:
        """Where there are data. It has one row if there are no gaps."""
        seen = ~np.isnan(self.rows)
        return seen[:1] if seen.all() else seen

    @cached_property
    def filled(self) -> Floats:
        """The rows, with 0 at gaps."""
        return np.nan_to_num(self.rows)

    @property
    def centred(self) -> Floats:
        """`filled`, with each row at mean 0."""
        means = self.filled.sum(axis=1) / np.maximum(self.seen.sum(axis=1), 1)
        return (self.filled - means[:, None]) * self.seen

    @property
    def smooth(self) -> bool:
        """Whether sources are Fourier series."""
        return self.basis.functions is not None

    @property
    def sampled(self) -> bool:
        """Whether a row's own parameters cannot all be integrated out in closed form."""
        return self.delayed or self.positive_weights or self.sparse_weights

    @property
    def rotates(self) -> bool:
        """Whether the likelihood is the same for any rotation of the sources."""
        return not (self.sampled or self.positive_sources)

    @property
    def cutoffs(self) -> tuple[float, float]:
        """The range of the cutoff. It ends at half of Nyquist's, so white sources are outside."""
        return SLOWEST_CUTOFF, self.rows.shape[1] / 4

    @cached_property
    def sizes(self) -> tuple[int, int, int]:
        """Of `spectrum`, `noise` and `spread`."""
        spectrum = 1 + self.smooth * (1 + (self.cutoff is None))
        return spectrum, 1 + self.rows.shape[1] * (self.noise.column_sd > 0), int(self.delayed)

    def split(self, vector: Floats) -> Shared:
        """The inverse of `Shared.flat`."""
        ends = np.cumsum([vector.shape[-1] - sum(self.sizes), *self.sizes[:-1]])
        first, *rest = np.split(vector, ends, axis=-1)
        return Shared(first.reshape(*vector.shape[:-1], -1, self.basis.size), *rest)

    def smoothness(self, spectrum: Any, xp: Any = np) -> tuple[Any, Any]:
        """The cutoff and the slope, each with a last axis of length 1."""
        slope = bounded(spectrum[..., -1:], SLOPES, xp)
        if self.cutoff is None:
            return bounded(spectrum[..., 1:2], self.cutoffs, xp), slope
        return self.cutoff + 0 * slope, slope

    def source_variances(self, spectrum: Any, xp: Any = np) -> Any:
        """The prior variance of each coefficient."""
        power = xp.exp(2 * (AMPLITUDE[0] + AMPLITUDE[1] * spectrum[..., :1]))
        if not self.smooth:
            return power * np.ones(self.basis.size)
        cutoff, slope = self.smoothness(spectrum, xp)
        shape = 1 / (1 + (np.maximum(self.basis.cycles, 1e-9) / cutoff) ** slope)
        return power * shape / shape.sum(axis=-1, keepdims=True)

    def scales(self, spectrum: Any, xp: Any = np) -> tuple[Any, Any]:
        """What multiplies innovations to give coefficients, and the innovations' prior SD.

        The first is about the posterior SD, so coefficients that the data fix are centred and the
        others are not. That leaves no funnel, and the mode of `spectrum` is near its marginal one.
        """
        variances = self.source_variances(spectrum, xp)
        n_values = self.rows.size if self.smooth else len(self.rows)
        prior_sd = xp.sqrt(1 + variances * _TYPICAL_PRECISION * n_values)
        return xp.sqrt(variances) / prior_sd, prior_sd

    def n_informed(self, spectrum: Floats) -> float:
        """How many coefficients of a source the data decide, rather than the prior."""
        return min(float((1 - self.scales(spectrum)[1] ** -2.0).sum()), self.rows.shape[1])

    def scale_derivatives(self, spectrum: Floats) -> tuple[Floats, Floats]:
        """Of the logs of `scales`, as `(..., spectrum, coefficient)`, by the complex step."""
        steps = 1j * COMPLEX_STEP * np.eye(self.sizes[0])
        scale, prior_sd = self.scales(spectrum[..., None, :] + steps)
        return (
            scale.imag / scale.real / COMPLEX_STEP,
            prior_sd.imag / prior_sd.real / COMPLEX_STEP,
        )

    def column_variances(self, noise: Any, xp: Any = np) -> Any:
        """The noise variance at each column, for a row of scale 1."""
        columns = noise[..., 1:] if self.noise.column_sd else np.zeros(self.rows.shape[1])
        level = LEVEL_MEAN + LEVEL_SD * noise[..., :1]
        return FLOOR + xp.exp(level + self.noise.column_sd * columns)

    def noise_at(self, variance: float) -> Floats:
        """The `noise` that gives each column about this variance."""
        level = (math.log(max(variance, FLOOR)) - LEVEL_MEAN) / LEVEL_SD
        return np.concatenate([[level], np.zeros(self.sizes[1] - 1)])

    @cached_property
    def nodes(self) -> tuple[Basis, Floats]:
        """The points at which the softplus acts, and the map from values there to coefficients."""
        if not self.smooth:
            return self.basis, np.eye(self.basis.size)
        n_nodes = 4 * self.basis.size
        nodes = Basis.fourier(np.arange(n_nodes) / n_nodes, 1.0, len(self.basis.frequencies))
        return nodes, nodes.project(np.eye(n_nodes)) / n_nodes

    def constrained(self, latent: Any, xp: Any = np) -> Any:
        """The sources' coefficients, from those that have the prior."""
        if not self.positive_sources:
            return latent
        nodes, inverse = self.nodes
        return xp.logaddexp(0, SHARPNESS * nodes.values(latent)) / SHARPNESS @ inverse

    def through_constraint(self, latent: Floats, gradient: Floats) -> Floats:
        """A gradient in the result of `constrained` as one in `latent`."""
        if not self.positive_sources:
            return gradient
        nodes, inverse = self.nodes
        return nodes.project(gradient @ inverse.T * expit(SHARPNESS * nodes.values(latent)))

    def coefficients(self, shared: Shared) -> Floats:
        """The sources, as `(..., source, coefficient)`."""
        return self.constrained(shared.innovations * self.scales(shared.spectrum)[0][..., None, :])

    def mixture(self, shared: Shared) -> Mixture:
        """What the likelihood needs of `shared`."""
        spread = float(bounded(shared.spread[0], SPREADS)) if self.delayed else 0.0
        return Mixture(self.coefficients(shared), self.column_variances(shared.noise), spread)

    def with_sources(self, shared: Shared, coefficients: Floats) -> Shared:
        """`shared` with sources near these."""
        if self.positive_sources:
            nodes, inverse = self.nodes
            lifted = SHARPNESS * np.maximum(nodes.values(coefficients), 0.1 / SHARPNESS)
            coefficients = (lifted + np.log(-np.expm1(-lifted))) / SHARPNESS @ inverse
        return shared._replace(innovations=coefficients / self.scales(shared.spectrum)[0])

    def source_prior(self, values: Floats, prior_sd: Floats) -> tuple[Floats, Floats]:
        """The log density of each innovation, and its derivative."""
        if self.sparse_sources:
            density = sparse_log_density(values, prior_sd)
            slope = sparse_derivatives(values, prior_sd)[0]
        else:
            density = -((values / prior_sd) ** 2 + math.log(math.tau)) / 2 - np.log(prior_sd)
            slope = -values / prior_sd**2
        return density, slope

    def weight_prior(self, values: Floats) -> tuple[Floats, Floats, Floats]:
        """The log density of weights in a row of scale 1, its slope, and minus its curvature."""
        folded = self.positive_weights * math.log(2)
        if self.sparse_weights:
            return sparse_log_density(values, 1.0) + folded, *sparse_derivatives(values, 1.0)
        return folded - (values**2 + math.log(math.tau)) / 2, -values, np.ones_like(values)

    def log_prior(self, shared: Shared) -> tuple[Any, Floats]:
        """The prior of the shared parameters, and its gradient, after any leading axes."""
        values, prior_sd = shared.innovations, self.scales(shared.spectrum)[1][..., None, :]
        density, slope = self.source_prior(values, prior_sd)
        pull = (-1 - values * slope).sum(axis=-2, keepdims=True)
        by_sd = np.vecdot(self.scale_derivatives(shared.spectrum)[1], pull)
        rest = np.concatenate(shared[1:], axis=-1)
        value = density.sum(axis=(-2, -1)) - (rest**2 + math.log(math.tau)).sum(axis=-1) / 2
        gradient = Shared(slope, by_sd - shared.spectrum, -shared.noise, -shared.spread)
        return value, gradient.flat()

    def pull_back(self, shared: Shared, gradient: Floats) -> Floats:
        """From gradients in coefficients, log column variances and `spread` to ones in `shared`.

        Those three are joined along the last axis of `gradient`. Leading axes broadcast.
        """
        shape, n_columns = shared.innovations.shape[-2:], self.rows.shape[1]
        size = math.prod(shape)
        by_source, by_column, by_spread = np.split(gradient, [size, size + n_columns], axis=-1)
        scale = self.scales(shared.spectrum)[0][..., None, :]
        by_source = by_source.reshape(*gradient.shape[:-1], *shape)
        by_source = scale * self.through_constraint(shared.innovations * scale, by_source)
        by_scale = np.einsum("...jk,...jk->...k", by_source, shared.innovations)
        by_column = by_column * (1 - FLOOR / self.column_variances(shared.noise))
        by_level = LEVEL_SD * by_column.sum(axis=-1, keepdims=True)
        by_noise = np.concatenate([by_level, self.noise.column_sd * by_column], axis=-1)
        by_spectrum = np.vecdot(by_scale[..., None, :], self.scale_derivatives(shared.spectrum)[0])
        return Shared(by_source, by_spectrum, by_noise[..., : self.sizes[1]], by_spread).flat()

    def spectrum_information(self, spectrum: Floats, n_sources: int) -> Floats:
        """The curvature of the prior in `spectrum`, as expected under that prior."""
        slopes = self.scale_derivatives(spectrum)[1]
        per_value = SPARSE_SCALE_INFORMATION if self.sparse_sources else 2.0
        return per_value * n_sources * slopes @ slopes.T + np.eye(len(slopes))

    def row_constant(self, n_seen: Any) -> Any:
        """The normaliser of a row's Student density, given as `(1 + misfit / dof)` to a power."""
        dof = self.noise.dof
        return gammaln((dof + n_seen) / 2) - gammaln(dof / 2) - n_seen / 2 * math.log(math.pi * dof)
