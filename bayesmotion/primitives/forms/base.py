"""What the forms of all families share: the noise, the gaps and the joint density."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.fft import dct
from scipy.interpolate import make_interp_spline
from scipy.linalg import block_diag

from bayesmotion.arrays import Flags, Floats, Integers
from bayesmotion.inference.supports import Point
from bayesmotion.primitives.kernels.curvature import BlockCurvature, PopulationCurvature
from bayesmotion.primitives.kernels.densities import LogGamma, Normal
from bayesmotion.primitives.kernels.likelihood import RowFit, Rows
from bayesmotion.primitives.kernels.noise import Whitening, spectrum_ramps
from bayesmotion.primitives.priors import PrimitivePriors
from bayesmotion.primitives.signals import Signals, bridged

type NoiseKind = Literal["signal_dependent", "constant"]
type Labelled = dict[str, tuple[tuple[str, ...], Floats]]  # by name, dimensions and values
type VolumeTerm = Callable[[Point, "Evaluation"], tuple[float, Point]]  # a value and its gradient

NOISE_KINDS = ("signal_dependent", "constant")
NOISE_LEVEL = (-2.0, 2.0)  # mean and SD of the log variance: from 0.2% of a channel's to all of it
_MOST_ENTRIES = 40_000_000  # of the information matrices: 320 MB
_GAP_SD = 100.0  # of a missing value's prior, which is flat beside the data
_GAUSSIAN_DOF = 2**20
_FILLINGS = 12  # of gaps by the least-squares fit, in turn with fitting it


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

    signals: Signals
    order: int
    noise: NoiseKind = "signal_dependent"
    priors: PrimitivePriors = field(default_factory=PrimitivePriors)
    positive_sources: bool = False
    positive_weights: bool = False
    n_restarts: int = 4
    max_iterations: int = 2000

    @abstractmethod
    def source_priors(self, hyperparameters: Any, xp: Any = np) -> dict[str, Normal]:
        """Of the sources' parameters. `xp` is NumPy or `pytensor.tensor`."""

    @abstractmethod
    def evaluate(self, point: Point, values: Floats | None = None) -> Evaluation:
        """The likelihood of the modelled values, or of others like them, and its gradient."""

    @abstractmethod
    def simulate(self, point: Point, rng: np.random.Generator) -> Floats:
        """Values like the modelled ones, with new weights and new noise."""

    @abstractmethod
    def noise_counts(self, at: Evaluation) -> Floats:
        """How many values of pure noise each `(set, channel, frequency)` is worth."""

    @abstractmethod
    def gap_precision(self, at: Evaluation, trial: int, channel: int, frames: Integers) -> Floats:
        """Of one signal's values at these frames, were its trial to count in full."""

    @abstractmethod
    def volume_term(self, start: Point, curvature: BlockCurvature) -> VolumeTerm:
        """How the log of the sources' posterior volume changes near `start`.

        The search adds it to the log density. So it finds where the posterior's mass lies, which
        is not where its density peaks.
        """

    @abstractmethod
    def source_information(self, point: Point, at: Evaluation) -> Floats:
        """The information about the sources' parameters, as `(1 or person, size, size)`."""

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
        n_sets = self.n_sets
        if max(n_sets * size**2, (n_sets * self.values.shape[1]) ** 2) > _MOST_ENTRIES:
            raise ValueError(
                f"the sources have {size:,} parameters for each of {n_sets:,} people, "
                "which is too many: use fewer sources, channels or people"
            )

    def loading_prior(self, rms: float, shape: tuple[int, ...], *, over_time: bool) -> LogGamma:
        """Of the logarithms of non-negative loadings that have this root mean square."""
        evenness = self.priors.burst_shape if over_time else self.priors.loading_shape
        return LogGamma(math.log(rms) - math.log1p(1 / evenness) / 2, evenness**-0.5, shape)

    @property
    def n_hyperparameters(self) -> int:
        """How many standard normal variables `source_priors` depends on."""
        return 0

    def scale_priors(self) -> dict[str, Normal]:
        """Of the ways in which noise that is not constant varies, beside its spectrum."""
        shape = self.n_sets, self.values.shape[1]
        return {"channel_noise": Normal(0.0, self.priors.noise_scale_sd, shape)}

    def other_priors(self) -> dict[str, Normal]:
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

    @property
    def nonnegative(self) -> bool:
        """Whether this is a model of synergies, whose signals cannot be negative."""
        return self.positive_sources and self.positive_weights

    @property
    def keeps_zero(self) -> bool:
        """Whether channels keep their recorded zero, and are not centred."""
        return self.positive_sources or self.positive_weights

    @property
    def noise_share(self) -> float:
        """The share of a signal's density that depends on the model's noise."""
        return 1.0

    @property
    def dof(self) -> int:
        """Of each row's Student t."""
        return _GAUSSIAN_DOF if self.noise == "constant" else int(self.priors.noise_dof)

    @cached_property
    def trial_set(self) -> Integers:
        """Each trial's set of sources and noise levels."""
        return np.zeros(len(self.signals.values), dtype=np.int64)

    @property
    def n_sets(self) -> int:
        """How many such sets there are."""
        return int(self.trial_set.max()) + 1

    @cached_property
    def zero(self) -> Floats:
        """What is added to the standardised values: non-negative models keep the recorded zero."""
        return self.signals.baseline * self.keeps_zero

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

    def noise_priors(self) -> dict[str, Normal]:
        """Of the noise, then of the form's further variances, then of the gaps."""
        n_steps = len(self.ramps) * (self.noise != "constant")
        mean = np.r_[NOISE_LEVEL[0], np.zeros(n_steps)]
        sd = np.r_[NOISE_LEVEL[1], np.full(n_steps, self.priors.spectrum_step_sd)]
        priors = {"noise_spectrum": Normal(mean, sd, mean.shape)}
        priors |= self.scale_priors() if n_steps else {}
        priors |= self.other_priors()
        if self.gaps.any():
            priors["gaps"] = Normal(0.0, _GAP_SD, (int(self.gaps.sum()),))
        return priors

    def all_priors(self, hyperparameters: Any, xp: Any = np) -> dict[str, Normal]:
        """Of every variable but the hyperparameters and any delays of single signals."""
        return self.source_priors(hyperparameters, xp) | self.noise_priors()

    def whitening(self, point: Point) -> Whitening:
        """The noise at `point`."""
        # Were the spectrum free to rise, sources over channels could fit the few slowest components
        # exactly and leave them no noise.
        return Whitening(point, self.ramps, (self.n_sets, self.values.shape[1]), falling=True)

    def completed(self, point: Point, values: Floats | None = None) -> Floats:
        """The modelled values, with the point's at the gaps."""
        values = self.values if values is None else values
        if "gaps" in point:
            values = values.copy()
            values[self.gaps] = point["gaps"]
        return values

    def gap_log_sd(self, point: Point, shares: Floats) -> tuple[float, Point]:
        """The sum of the noise's log SD at the gaps, with a share for each trial, and its gradient.

        It is about the log of the volume that the gaps take up in the posterior.
        """
        noise, gaps = (
            self.whitening(point),
            self.gaps * self.noise_share * shares[:, None, None] / 2,
        )
        noise.spectrum.by_log += gaps.sum() / gaps.shape[2]
        noise.frames.by_log += gaps.sum(axis=(0, 1))
        noise.channels.by_log += self.by_set(gaps.sum(axis=2))
        noise.growth.by_log += gaps if "noise_growth" in point else 0
        parts = noise.spectrum, noise.frames, noise.channels, noise.growth
        return sum(float(np.vdot(p.by_log, np.log(p.values))) for p in parts), noise.gradient()

    def curvature(
        self, point: Point, at: Evaluation, informations: Floats | None = None
    ) -> BlockCurvature:
        """Fisher's information plus the prior's, without the terms between sources and noise."""
        hyperparameters = point["hyperparameters"]
        sources = {name: p.precision() for name, p in self.source_priors(hyperparameters).items()}
        deviations = sources.pop("deviations", None)
        if informations is None:
            informations = self.source_information(point, at)
        shared = np.concatenate([precision.ravel() for precision in sources.values()])
        variances = block_diag(
            at.noise.information(self.noise_counts(at)), *self.other_information(point, at)
        )
        others = [
            p.precision().ravel() for name, p in self.noise_priors().items() if name != "gaps"
        ]
        blocks = [variances + np.diag(np.concatenate(others)), *self.gap_precisions(at)]
        return BlockCurvature(PopulationCurvature(informations, shared, deviations), blocks)

    def gap_precisions(self, at: Evaluation) -> list[Floats]:
        """The precision of the missing values of each signal that has some."""
        blocks = []
        for trial, channel in np.argwhere(self.gaps.any(axis=2)):
            frames = np.flatnonzero(self.gaps[trial, channel])
            precision = self.gap_precision(at, trial, channel, frames)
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
        level = noise.spectrum.values.mean() * (noise.frames.values * noise.growth.values).mean()
        spread = self.signals.scaling.restore_spread
        summary: Labelled = {}
        if precisions is None:
            typical = np.exp(np.log(noise.channels.values).mean(axis=0))
            summary["noise_sd"] = ("channel",), spread(np.sqrt(level * typical))
        else:
            summary["noise_sd"] = ("trial", "channel"), spread(np.sqrt(level / precisions))
        return summary

    def by_set(self, values: Floats) -> Floats:
        """Sum along the first axis, from trials to their sets."""
        return np.tensordot(self._members, values, 1)

    @cached_property
    def _members(self) -> Floats:
        return np.equal.outer(np.arange(self.n_sets), self.trial_set).astype(float)


def simulated_rows(rows: Rows, dof: float, rng: np.random.Generator) -> Floats:
    """Values for these rows, with new weights and new noise."""
    weights = rng.standard_normal((len(rows.values), rows.sources.shape[1]))
    values = np.vecmat(weights * np.sqrt(rows.gains)[:, None], rows.sources[rows.source_set])
    values += rng.standard_normal(values.shape)
    return values / np.sqrt(rng.gamma(dof / 2, 2 / dof, (len(values), 1)))


def check_sizes(name: str, order: int, **sizes: int) -> None:
    """Refuse an order that is larger than any of the named sizes."""
    for what, size in sizes.items():
        if order > size:
            raise ValueError(f"{name}={order} is more than the number of {what}, {size}")


def by_source(values: Floats) -> Floats:
    """Sum over all axes but the first, and keep them."""
    return values.sum(axis=tuple(range(1, values.ndim)), keepdims=True)


def unit_rms(sources: Floats) -> tuple[Floats, Floats]:
    """Sources with a root mean square of 1, and the one that each had."""
    axes = tuple(range(1, sources.ndim))
    sizes = np.maximum(np.sqrt(np.mean(sources**2, axis=axes, keepdims=True)), 1e-300)
    return sources / sizes, sizes.ravel()
