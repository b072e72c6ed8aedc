"""What the forms of all families share: the noise, the gaps and the joint density."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from scipy.fft import dct
from scipy.interpolate import make_interp_spline
from scipy.linalg import block_diag

from bayesmotion.arrays import Flags, Floats, Integers
from bayesmotion.inference.supports import Point
from bayesmotion.primitives.kernels.curvature import BlockCurvature, PopulationCurvature
from bayesmotion.primitives.kernels.densities import (
    SPARSE_INFORMATION,
    sparse_log_density,
    sparse_slope,
)
from bayesmotion.primitives.kernels.likelihood import RowFit, Rows, fit_rows
from bayesmotion.primitives.kernels.noise import OpenEndedWhitening, Whitening, spectrum_ramps
from bayesmotion.primitives.priors import PrimitivePriors
from bayesmotion.primitives.signals import Signals, bridged

type NoiseKind = Literal["signal_dependent", "constant"]
type Labelled = dict[str, tuple[tuple[str, ...], Floats]]  # by name, dimensions and values

NOISE_KINDS = ("signal_dependent", "constant")
NOISE_LEVEL = (-2.0, 2.0)  # mean and SD of the log variance: from 0.2% of a channel's to all of it
LOG_LOADING = -1.5  # the prior mean of the logarithm of a non-negative source's values
_MOST_ENTRIES = 40_000_000  # of the information matrices: 320 MB
_ENDS_SD = 3.0  # of the log odds of cosines: filters that reflect a trial's ends leave no sines
_MOST_FITTED = 0.8  # share of the signals: the rest must be left to show the noise
_GAP_SD = 100.0  # of a missing value's prior, which is flat beside the data
_GAUSSIAN_DOF = 2**20
_FILLINGS = 12  # of gaps by the least-squares fit, in turn with fitting it


class Prior(NamedTuple):
    """Independent normal values or, if `sparse`, heavy-tailed ones with that SD."""

    mean: Any
    sd: Any
    shape: tuple[int, ...]
    sparse: bool = False


class Factorisation(NamedTuple):
    """A least-squares fit of `(trial, channel, frame)` values."""

    factors: Point
    fitted: Floats
    converged: bool = True


class Evaluation(NamedTuple):
    """The likelihood at one point."""

    by_trial: Floats  # each trial's log-likelihood, times what the trial counts for
    gradient: Point  # of their sum
    noise: Whitening
    rows: Rows
    fit: RowFit


@dataclass(frozen=True, kw_only=True)
class Form(ABC):
    """One family at one order, on given signals.

    A subclass says what the rows and their sources are, and what priors the sources have. Sources'
    parameters come first in a point, then any deviations of people, then those of the noise.
    """

    sources_span_time: ClassVar[bool] = True
    noise_by_channel: ClassVar[bool] = True

    signals: Signals
    order: int
    noise: NoiseKind = "signal_dependent"
    priors: PrimitivePriors = field(default_factory=PrimitivePriors)
    positive_sources: bool = False
    positive_weights: bool = False
    n_restarts: int = 4
    max_iterations: int = 2000

    @abstractmethod
    def source_priors(self, hyperparameters: Any, xp: Any = np) -> dict[str, Prior]:
        """Of the sources' parameters. `xp` is NumPy or `pytensor.tensor`."""

    @abstractmethod
    def rows(self, point: Point, noise: Whitening, white: Floats) -> Rows:
        """Arrange the whitened `(trial, channel, frequency)` values and their sources."""

    @abstractmethod
    def rows_back(
        self, point: Point, noise: Whitening, rows: Rows, fit: RowFit
    ) -> tuple[Floats, Floats, Point]:
        """Each trial's counted log density, and the gradients in `white` and in the point."""

    @abstractmethod
    def white_from(self, point: Point, rows: Rows) -> Floats:
        """The inverse of `rows`."""

    @abstractmethod
    def source_information(self, point: Point, at: Evaluation) -> Floats:
        """Each person's information about the sources' parameters, as `(person, size, size)`."""

    @abstractmethod
    def factorise(
        self, values: Floats, rng: np.random.Generator, start: Point | None = None
    ) -> Factorisation:
        """The least-squares fit of complete values, from random starts or from `start`."""

    @abstractmethod
    def explain(self, values: Floats, factors: Point) -> Factorisation:
        """Least-squares weights for `values`, which may have gaps, with the sources held."""

    @abstractmethod
    def start_from(self, factors: Point) -> Point:
        """The sources' parameters that are nearest to a factorisation of the modelled values."""

    @abstractmethod
    def labelled(self, factors: Point) -> Labelled:
        """A factorisation's parts with their dimensions. Sources have a root mean square of 1."""

    @abstractmethod
    def draw_factors(self, point: Point, rng: np.random.Generator | None) -> Labelled:
        """Sources and a draw of the weights (without `rng`, their mode), in the user's units."""

    @abstractmethod
    def check_order(self) -> None:
        """Refuse an order that the data cannot hold."""

    def check_memory(self) -> None:
        """Refuse a model whose information matrices are too large."""
        priors = self.source_priors(np.zeros(self.n_hyperparameters))
        size = sum(math.prod(p.shape) for name, p in priors.items() if name != "deviations")
        if (
            max(self.n_people * size**2, (self.n_people * self.values.shape[1]) ** 2)
            > _MOST_ENTRIES
        ):
            raise ValueError(
                f"the sources have {size:,} parameters for each of {self.n_people:,} people, "
                "which is too many: use fewer sources, channels or people"
            )

    @property
    def n_hyperparameters(self) -> int:
        """How many standard normal variables `source_priors` depends on."""
        return 0

    @property
    def hierarchical(self) -> bool:
        """Whether each person has sources of their own."""
        return False

    def other_priors(self) -> dict[str, Prior]:
        """Of the form's further variances."""
        return {}

    def other_information(self, point: Point, at: Evaluation) -> list[Floats]:
        """About each variable of `other_priors`."""
        return []

    def weights_log_density(self, point: Point) -> tuple[float, Point]:
        """The term by which weights are non-negative or sparse, and its gradient."""
        return 0.0, {}

    def log_symmetries(self, point: Point) -> float:
        """The log of how much more volume all equivalent modes have than Laplace gives to one."""
        return math.lgamma(self.order + 1)

    def aligned(self, point: Point, mode: Point) -> Point:
        """The equivalent of `point` that is nearest to `mode`."""
        return point

    def straightened(self, draw: Point, mode: Point) -> Point:
        """A Gaussian draw, with its steps in log loadings taken as steps in the loadings.

        The likelihood is nearly Gaussian in the loadings themselves. The exponential of a step
        would give the small ones a long tail that the posterior does not have.
        """
        draw = dict(draw)
        for name in draw.keys() & {"log_sources", "log_temporal", "log_spatial"}:
            steps, squares = draw[name] - mode[name], np.exp(2 * mode[name])
            axes = tuple(range(1, steps.ndim))
            size = np.sum(squares * steps, axes, keepdims=True) / squares.sum(axes, keepdims=True)
            ratios = 1 + steps - size
            logs = np.log(np.maximum(ratios, 0.5)) + 2 * np.minimum(ratios - 0.5, 0)
            draw[name] = mode[name] + size + logs
        return draw

    def canonical(self, point: Point) -> Point:
        """The equivalent of a mode that is reported."""
        return point

    def notes(self) -> list[str]:
        """What the form took the data to be."""
        return []

    def signal_precision(self, at: Evaluation, trial: int, channel: int, units: Floats) -> Floats:
        """One signal's precision along whitened unit vectors, with its weights integrated out."""
        return units @ units.T * at.fit.precisions[trial]

    def noise_signals(self, at: Evaluation) -> Floats:
        """How many signals' worth of noise each `(person, channel)` has."""
        return self.by_person(self.signal_counts)

    @property
    def nonnegative(self) -> bool:
        """Whether this is a model of synergies, whose signals cannot be negative."""
        return self.positive_sources and self.positive_weights

    @property
    def dof(self) -> int:
        """Of each row's Student t."""
        return _GAUSSIAN_DOF if self.noise == "constant" else int(self.priors.noise_dof)

    @cached_property
    def person(self) -> Integers:
        """Each trial's set of sources and noise levels."""
        if self.hierarchical and self.signals.people is not None:
            return self.signals.people
        return np.zeros(len(self.signals.values), dtype=np.int64)

    @property
    def n_people(self) -> int:
        """How many such sets there are."""
        return int(self.person.max()) + 1

    @cached_property
    def zero(self) -> Floats:
        """What is added to the standardised values: non-negative models keep the recorded zero."""
        return self.signals.baseline * (self.positive_sources or self.positive_weights)

    @cached_property
    def values(self) -> Floats:
        """The modelled `(trial, channel, frame)` values, with a first guess at the gaps."""
        return bridged(self.signals.modelled) + self.zero

    @cached_property
    def signal_counts(self) -> Floats:
        """What each `(trial, channel)` counts for."""
        return self.signals.counts[:, None] * np.ones(self.values.shape[1])

    @cached_property
    def gaps(self) -> Flags:
        """The missing values, each of which is a variable of the model."""
        return np.isnan(self.signals.modelled) & (self.signal_counts > 0)[..., None]

    @cached_property
    def ramps(self) -> Floats:
        """The functions that the noise's log spectrum is the sum of."""
        return spectrum_ramps(self.values.shape[2])

    def noise_priors(self) -> dict[str, Prior]:
        """Of the noise, then of the form's further variances, then of the gaps."""
        (_, n_channels, n_frames), varies = self.values.shape, self.noise != "constant"
        n_steps, scale_sd = len(self.ramps) * varies, self.priors.noise_scale_sd
        mean = np.r_[NOISE_LEVEL[0], np.zeros(n_steps)]
        sd = np.r_[NOISE_LEVEL[1], np.full(n_steps, self.priors.spectrum_step_sd)]
        priors = {"noise_spectrum": Prior(mean, sd, mean.shape)}
        if varies and self.sources_span_time:
            priors["frame_noise"] = Prior(0.0, scale_sd, (n_frames,))
        if varies and self.noise_by_channel:
            priors["channel_noise"] = Prior(0.0, scale_sd, (self.n_people, n_channels))
        if varies and self.sources_span_time:
            priors["noise_ends"] = Prior(0.0, _ENDS_SD, (1,))
        priors |= self.other_priors()
        if self.gaps.any():
            priors["gaps"] = Prior(0.0, _GAP_SD, (int(self.gaps.sum()),))
        return priors

    def all_priors(self, hyperparameters: Any, xp: Any = np) -> dict[str, Prior]:
        """Of every variable but the hyperparameters and any delays of single signals."""
        return self.source_priors(hyperparameters, xp) | self.noise_priors()

    def whitening(self, point: Point) -> Whitening:
        """The noise at `point`."""
        if "noise_ends" in point:
            return OpenEndedWhitening(point, self.ramps, self.values.shape[1])
        # Were the spectrum free to rise, sources over channels could fit the few slowest components
        # exactly and leave them no noise.
        return Whitening(point, self.ramps, self.values.shape[1], falling=True)

    def completed(self, point: Point, values: Floats | None = None) -> Floats:
        """The modelled values, with the point's at the gaps."""
        values = self.values if values is None else values
        if "gaps" in point:
            values = values.copy()
            values[self.gaps] = point["gaps"]
        return values

    def evaluate(self, point: Point, values: Floats | None = None) -> Evaluation:
        """The likelihood of the modelled values, or of others like them, and its gradient."""
        noise, values = self.whitening(point), self.completed(point, values)
        by_channel = noise.channels.inverse_sd[self.person][..., None]
        timed = noise.in_time(values)
        rows = self.rows(point, noise, white := timed * by_channel)
        fit = fit_rows(rows, self.dof)
        by_trial, by_white, gradient = self.rows_back(point, noise, rows, fit)
        by_values = noise.in_time_back(values, timed, by_white * by_channel)

        counts, n_frames = self.signal_counts, values.shape[2]
        log_variances = noise.log_determinant - 2 * n_frames * np.log(by_channel[..., 0])
        by_trial = by_trial - (counts * log_variances).sum(axis=1) / 2
        noise.log_determinant_back(-counts.sum() / 2)
        noise.channels.by_log -= self.by_person(np.vecdot(white, by_white) + n_frames * counts) / 2
        if "gaps" in point:
            gradient["gaps"] = by_values[self.gaps]
        return Evaluation(by_trial, gradient | noise.gradient(), noise, rows, fit)

    def gap_log_sd(self, point: Point, shares: Floats) -> tuple[float, Point]:
        """The sum of the noise's log SD at the gaps, with a share for each trial, and its gradient.

        It is about the log of the volume that the gaps take up in the posterior.
        """
        noise, gaps = self.whitening(point), self.gaps * shares[:, None, None] / 2
        noise.spectrum.by_log += gaps.sum() / gaps.shape[2]
        noise.frames.by_log += gaps.sum(axis=(0, 1))
        noise.channels.by_log += self.by_person(gaps.sum(axis=2))
        parts = noise.spectrum, noise.frames, noise.channels
        return sum(float(np.vdot(p.by_log, np.log(p.values))) for p in parts), noise.gradient()

    def n_fitted_signals(self, point: Point) -> float:
        """How many whole signals the sources have the freedom to copy."""
        return 0.0

    def source_log_sd(self, at: Evaluation, n_fitted: float) -> tuple[float, Point]:
        """How the log of the sources' posterior volume depends on the noise, and its gradient.

        Without it, the mode of few signals is where each source copies one and leaves it no noise.
        """
        noise, n_frames = at.noise, self.values.shape[2]
        half, before = min(n_fitted, _MOST_FITTED * self.signal_counts.sum()) / 2, at.gradient
        noise.log_determinant_back(half)
        noise.channels.by_log += half * n_frames / noise.channels.values.size
        value = half * (noise.log_determinant + n_frames * np.log(noise.channels.values).mean())
        return value, {name: part - before[name] for name, part in noise.gradient().items()}

    def simulate(self, point: Point, rng: np.random.Generator) -> Floats:
        """Values like the modelled ones, with new weights and new noise."""
        noise = self.whitening(point)
        rows = self.rows(point, noise, np.zeros_like(self.values))
        weights = rng.standard_normal((len(rows.values), rows.sources.shape[1]))
        values = np.vecmat(weights * np.sqrt(rows.gains)[:, None], rows.sources[rows.source_set])
        values += rng.standard_normal(values.shape)
        values /= np.sqrt(rng.gamma(self.dof / 2, 2 / self.dof, (len(values), 1)))
        white = self.white_from(point, rows._replace(values=values - rows.values))
        return noise.coloured(white / noise.channels.inverse_sd[self.person][..., None])

    def curvature(
        self, point: Point, at: Evaluation, informations: Floats | None = None
    ) -> BlockCurvature:
        """Fisher's information plus the prior's, without the terms between sources and noise."""
        hyperparameters = point["hyperparameters"]
        sources = {name: _precision(p) for name, p in self.source_priors(hyperparameters).items()}
        deviations = sources.pop("deviations", None)
        if informations is None:
            informations = self.source_information(point, at)
        shared = np.concatenate([precision.ravel() for precision in sources.values()])
        variances = block_diag(
            at.noise.information(self.noise_signals(at)), *self.other_information(point, at)
        )
        others = [
            _precision(p).ravel() for name, p in self.noise_priors().items() if name != "gaps"
        ]
        blocks = [variances + np.diag(np.concatenate(others)), *self.gap_precisions(at)]
        return BlockCurvature(PopulationCurvature(informations, shared, deviations), blocks)

    def gap_precisions(self, at: Evaluation) -> list[Floats]:
        """The precision of the missing values of each signal that has some."""
        blocks = []
        for trial, channel in np.argwhere(self.gaps.any(axis=2)):
            frames = np.flatnonzero(self.gaps[trial, channel])
            units = at.noise.in_time(np.equal.outer(frames, np.arange(self.gaps.shape[2])))
            units *= at.noise.channels.inverse_sd[self.person[trial], channel]
            precision = self.signal_precision(at, trial, channel, units)
            blocks.append(self.signals.counts[trial] * precision + np.eye(len(frames)) / _GAP_SD**2)
        return blocks

    def least_squares(
        self, values: Floats, rng: np.random.Generator, start: Point | None = None
    ) -> Factorisation:
        """As `factorise`, for values that may have gaps."""
        gaps = np.isnan(values)
        found = self.factorise(bridged(values), rng, start)
        for _ in range(_FILLINGS * gaps.any()):
            filled = np.where(gaps, self.explain(values, found.factors).fitted, values)
            found = self.factorise(filled, rng, found.factors)
        return found

    def start(self, rng: np.random.Generator) -> Point:
        """A whole point, from a least-squares fit of the modelled values."""
        found = self.factorise(self.values, rng)
        return self.start_near(found.factors, self.values - found.fitted)

    def start_near(self, factors: Point, residuals: Floats) -> Point:
        """A whole point, from a factorisation of the modelled values and its residuals."""
        hyperparameters = np.zeros(self.n_hyperparameters)
        priors = self.all_priors(hyperparameters)
        point = {name: np.full(prior.shape, prior.mean) for name, prior in priors.items()}
        point["noise_spectrum"] = self.log_spectrum(residuals, self.ramps)[
            : len(point["noise_spectrum"])
        ]
        if "gaps" in point:
            point["gaps"] = self.values[self.gaps]
        return point | self.start_from(factors) | {"hyperparameters": hyperparameters}

    def log_spectrum(self, values: Floats, ramps: Floats) -> Floats:
        """The level and the steps that roughly describe the spectrum of `(trial, any, frame)`."""
        power = np.mean(dct(values, norm="ortho") ** 2, axis=(0, 1))
        # A fit leaves holes at the slow end of its residuals' spectrum, which are filled.
        power = np.maximum.accumulate(np.convolve(power, np.ones(3) / 3, "same")[::-1])[::-1]
        logs = np.log(power + 1e-4)
        steps = np.linalg.solve(ramps @ ramps.T + 0.1 * np.eye(len(ramps)), ramps @ logs)
        return np.r_[logs.mean(), steps]

    def on_all_frames(self, values: Floats, degree: int = 3) -> Floats:
        """Interpolate from the modelled frames, along the last axis."""
        frames = self.signals.frames
        if self.signals.stride == 1:
            return values
        wanted = np.clip(np.arange(self.signals.n_frames), frames[0], frames[-1])
        return make_interp_spline(frames, values, degree, axis=-1, check_finite=False)(wanted)

    def in_user_units(self, loadings: Floats, axis: int = -1) -> Floats:
        """Loadings on the kept channels as loadings on the user's."""
        scaling = self.signals.scaling
        restored = np.moveaxis(loadings, axis, -1)[..., scaling.source] * scaling.scale
        return np.moveaxis(restored, -1, axis)

    def channel_offsets(self) -> Floats:
        """The value of each of the user's channels where the modelled values are 0."""
        offsets = self.signals.scaling.restore(-self.zero[:, 0])
        return np.where(np.abs(offsets) < 1e-9 * np.abs(self.signals.scaling.scale), 0.0, offsets)

    def noise_summary(self, noise: Whitening, precisions: Floats | None = None) -> Labelled:
        """The noise in the user's units. `precisions` are those of each `(trial, channel)`."""
        level = noise.spectrum.values.mean() * noise.frames.values.mean()
        spread = self.signals.scaling.restore_spread
        summary: Labelled = {}
        if precisions is None:
            typical = np.exp(np.log(noise.channels.values).mean(axis=0))
            summary["noise_sd"] = ("channel",), spread(np.sqrt(level * typical))
        else:
            summary["noise_sd"] = ("trial", "channel"), spread(np.sqrt(level / precisions))
        if self.sources_span_time:
            profile = np.sqrt(noise.frames.values / noise.frames.values.mean())
            summary["noise_profile"] = ("time",), self.on_all_frames(profile, 1)
        return summary

    def by_person(self, values: Floats) -> Floats:
        """Sum along the first axis, from trials to people."""
        sums = np.zeros((self.n_people, *values.shape[1:]))
        np.add.at(sums, self.person, values)
        return sums


def log_prior(priors: dict[str, Prior], point: Point) -> tuple[float, Point]:
    """The log density of the variables in `priors`, and its gradient."""
    total, gradient = 0.0, {}
    for name, (mean, sd, _, sparse) in priors.items():
        if sparse:
            density, gradient[name] = (
                sparse_log_density(point[name], sd),
                sparse_slope(point[name], sd),
            )
        else:
            scores = (point[name] - mean) / sd
            density, gradient[name] = (
                -(scores**2 + math.log(math.tau)) / 2 - np.log(sd),
                -scores / sd,
            )
        total += float(density.sum())
    return total, gradient


def check_sizes(name: str, order: int, **sizes: int) -> None:
    """Refuse an order that is larger than any of the named sizes."""
    for what, size in sizes.items():
        if order > size:
            raise ValueError(f"{name}={order} is more than the number of {what}, {size}")


def unit_rms(sources: Floats) -> tuple[Floats, Floats]:
    """Sources with a root mean square of 1, and the one that each had."""
    axes = tuple(range(1, sources.ndim))
    sizes = np.maximum(np.sqrt(np.mean(sources**2, axis=axes, keepdims=True)), 1e-300)
    return sources / sizes, sizes.ravel()


def _precision(prior: Prior) -> Floats:
    return np.full(prior.shape, (SPARSE_INFORMATION if prior.sparse else 1) / np.square(prior.sd))
