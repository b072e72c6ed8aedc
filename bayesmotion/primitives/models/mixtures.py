"""PPCA, ICA, SIM and AMM: one mixture, with different priors on its sources and delays."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.inference.model import check_choice, check_count
from bayesmotion.inference.threads import serial_blas
from bayesmotion.io.results import group
from bayesmotion.primitives.kernels.mixtures import rows
from bayesmotion.primitives.kernels.mixtures.design import Design, Mixture, Own
from bayesmotion.primitives.kernels.mixtures.noise import NOISE, NoiseKind
from bayesmotion.primitives.models.base import Candidate, PrimitiveModel
from bayesmotion.primitives.models.layout import OPEN_PERIOD, Layout, band
from bayesmotion.primitives.models.mixture_problem import MixtureProblem
from bayesmotion.primitives.models.signals import Signals
from bayesmotion.trials.container import as_trials
from bayesmotion.trials.scaling import Scaling

_MOST_CYCLES = 64  # a trial, for smooth sources, unless the user asks for more
_MOST_DELAYED_CYCLES = 24  # the search's cost grows with the square


@dataclass(frozen=True)
class MixtureModel(PrimitiveModel):
    """The settings that all four families have.

    Parameters
    ----------
    n_sources
        The number of primitives.
    noise
        `"signal_dependent"` gives each signal and each frame a noise scale, and `"constant"` has
        one for all. Compare only models that share it.
    nonnegative
        `"sources"`, `"weights"` or `True` for both. Signals then have no offsets.
    evidence
        `"integrated"` integrates each signal's weights, delays and scale before Laplace's
        approximation. `"printed"` is eq. 7, with all of them in one Hessian.
    n_restarts
        Starts of the search, where it has local maxima.
    max_iterations
        Of the optimiser, from each start.
    """

    sparse: ClassVar[bool] = False
    delayed: ClassVar[bool] = False

    n_sources: int = 4
    _: KW_ONLY
    noise: NoiseKind = "signal_dependent"
    nonnegative: bool | Literal["sources", "weights"] = False
    evidence: Literal["integrated", "printed"] = "integrated"
    n_restarts: int = 4
    max_iterations: int = 2000

    def __post_init__(self) -> None:
        for name in ("n_sources", "n_restarts", "max_iterations"):
            check_count(name, getattr(self, name))
        check_choice("noise", self.noise, tuple(NOISE))
        check_choice("nonnegative", self.nonnegative, (False, True, "sources", "weights"))
        check_choice("evidence", self.evidence, ("integrated", "printed"))
        if self.nonnegative and self.evidence == "printed":
            raise ValueError('evidence="printed" has no Hessian at a bound: drop it or nonnegative')

    @property
    def synchronous(self) -> bool:
        """Whether sources are over channels rather than over time."""
        return False

    def layout(self, signals: Signals) -> Layout:
        """How the signals become rows and columns."""
        return Layout(signals, signals.thinned(), self.synchronous, not self.nonnegative)

    def design(self, layout: Layout) -> Design:
        """The rows with this family's priors."""
        if self.nonnegative is True and (layout.baseline < 0).any():
            scaling = layout.full.scaling
            name = scaling.channel[scaling.kept][layout.baseline < 0][0]
            raise ValueError(
                f"channel {name} is mostly negative, so nonnegative=True cannot fit it"
            )
        return Design(
            layout.rows(layout.thinned),
            layout.basis,
            NOISE[self.noise],
            offset_variance=float(layout.centred and not layout.synchronous),
            sparse_sources=self.sparse and not layout.synchronous,
            sparse_weights=self.sparse and layout.synchronous,
            delayed=self.delayed,
            cutoff=getattr(self, "smoothness", None),
            positive_sources=self.nonnegative in (True, "sources"),
            positive_weights=self.nonnegative in (True, "weights"),
        )

    def bind(self, trials: xr.DataArray) -> MixtureProblem:
        return MixtureProblem(self, self.layout(Signals.from_trials(trials)))

    def ladder(
        self, signals: Signals, orders: Sequence[int], rng: np.random.Generator
    ) -> Iterator[Candidate]:
        with serial_blas():
            problem, failures = MixtureProblem(self, self.layout(signals)), {}
            for order in orders:
                try:
                    problem.check_order(order)
                    problem.check_size(order)
                except ValueError as error:
                    failures[order] = str(error)
            found = problem.candidates([n for n in orders if n not in failures], rng)
        for n in orders:
            failure = failures.get(n, "the search diverged")
            yield found.get(n) or Candidate(self.with_order(n), failure=failure)

    def project(
        self, fit: xr.DataTree, trials: xr.DataArray, rng: np.random.Generator
    ) -> xr.Dataset:
        stored, scaling = group(fit, "mixture"), Scaling.from_dataset(group(fit, "scaling"))
        signals = Signals.from_trials(as_trials(trials), scaling, int(stored["n_frames"]))
        thinned = signals.thinned(int(stored["n_counted"]))
        series = float(stored["period"]), int(stored["n_harmonics"])
        layout = Layout(signals, thinned, self.synchronous, not self.nonnegative, *series)
        design, coefficients = self.design(layout), stored["coefficients"].values
        mixture = Mixture(coefficients, stored["variances"].values, float(stored["spread"]))
        with serial_blas():
            own = rows.best_own(design, mixture, rng)
            log_likelihood = layout.per_trial(rows.log_likelihoods(design, mixture, rng))
        detail = stored["detail"].values if "detail" in stored else layout.detail(mixture, own)
        dims = ("trial", "time", "channel")
        dataset = self.primitives(layout, coefficients, own, detail).assign(
            observed=(dims, scaling.restore(signals.values)),
            reconstruction=(
                dims,
                scaling.restore(layout.reconstruction(coefficients, own, detail)),
            ),
            log_likelihood=("trial", log_likelihood),
        )
        return layout.labelled(dataset.drop_vars("sources"))

    def primitives(
        self,
        layout: Layout,
        coefficients: Floats,
        own: Own,
        detail: Floats,
        leading: tuple[str, ...] = (),
    ) -> xr.Dataset:
        """Sources and what mixes them, at every frame."""
        sources, weights = layout.sources(coefficients, detail), layout.weights(own.weights, detail)
        # Between the points at which they are constrained, both can dip just below zero.
        if self.nonnegative in (True, "sources"):
            sources = np.maximum(sources, 0)
        if self.nonnegative in (True, "weights"):
            weights = np.maximum(weights, 0)
        return layout.primitives(sources, weights, own, leading)


@dataclass(frozen=True, kw_only=True)
class PPCA(MixtureModel):
    """Probabilistic PCA: Gaussian sources that are independent from frame to frame.

    Parameters
    ----------
    n_sources, noise, nonnegative, evidence, n_restarts, max_iterations
        See `MixtureModel`.
    form
        `"temporal"` sources are time courses with a weight for each trial's channel.
        `"synchronous"` ones are patterns over channels with a weight for each frame.
    """

    form: Literal["temporal", "synchronous"] = "temporal"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("form", self.form, ("temporal", "synchronous"))

    @property
    def synchronous(self) -> bool:
        return self.form == "synchronous"


@dataclass(frozen=True)
class ICA(PPCA):
    """Independent components: as `PPCA`, but what varies over time has heavy tails."""

    sparse: ClassVar[bool] = True


@dataclass(frozen=True, kw_only=True)
class SIM(MixtureModel):
    """The smooth instantaneous mixture: sources are Gaussian processes with a low-pass spectrum.

    Parameters
    ----------
    n_sources, noise, nonnegative, evidence, n_restarts, max_iterations
        See `MixtureModel`.
    smoothness
        The sources' cutoff, in cycles per trial. By default it is inferred.
    periodic
        Whether each trial is one period of a cycle. By default the trials' ends decide.
    max_cycles
        The band limit, in cycles per trial. By default it is set from the data.
    """

    smoothness: float | None = None
    periodic: bool | None = None
    max_cycles: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("periodic", self.periodic, (None, True, False))
        if self.max_cycles is not None:
            check_count("max_cycles", self.max_cycles)
        if self.smoothness is not None and not 0 < self.smoothness < np.inf:
            raise ValueError(
                f"smoothness must be a positive number of cycles, not {self.smoothness}"
            )

    def layout(self, signals: Signals) -> Layout:
        thinned, periodic = signals.thinned(), self._is_periodic(signals)
        cycles = self.max_cycles or self._default_cycles(signals, periodic=periodic)
        period = 1.0 if periodic else OPEN_PERIOD
        n_harmonics = int(min(cycles, (len(thinned.positions) - 1) // 2) * period)
        return Layout(signals, thinned, False, not self.nonnegative, period, n_harmonics)

    def _is_periodic(self, signals: Signals) -> bool:
        return signals.periodic if self.periodic is None else self.periodic

    def _default_cycles(self, signals: Signals, *, periodic: bool) -> int:
        return _MOST_CYCLES


@dataclass(frozen=True, kw_only=True)
class AMM(SIM):
    """The anechoic mixture: as `SIM`, and each source has a delay of its own in each signal.

    Parameters
    ----------
    n_sources, noise, nonnegative, evidence, n_restarts, max_iterations
        See `MixtureModel`.
    smoothness, periodic, max_cycles
        See `SIM`.
    fitter
        `"annealed"` maximises the posterior with weights and delays integrated out. `"fada"` is
        the chapter's least-squares algorithm, and `"general"` least squares with no band limit.
        Those two take trials as periodic, and allow neither gaps nor constraints.
    """

    delayed: ClassVar[bool] = True

    fitter: Literal["annealed", "fada", "general"] = "annealed"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("fitter", self.fitter, ("annealed", "fada", "general"))
        if self.fitter != "annealed" and (self.nonnegative or self.periodic is False):
            raise ValueError(f"fitter={self.fitter!r} is for periodic, unconstrained sources")

    def _is_periodic(self, signals: Signals) -> bool:
        return self.fitter != "annealed" or super()._is_periodic(signals)

    def _default_cycles(self, signals: Signals, *, periodic: bool) -> int:
        if self.fitter == "general":
            return signals.n_frames
        return min(band(signals, periodic=periodic), _MOST_DELAYED_CYCLES)
