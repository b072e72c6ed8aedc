"""Synchronous, temporal, time-varying and space-by-time synergies."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Literal, Self

from bayesmotion.checks import check_choice, check_count
from bayesmotion.primitives.forms.base import Form
from bayesmotion.primitives.forms.channel_patterns import MOST_FRAMES
from bayesmotion.primitives.forms.muscle_synergies import MuscleSynergies
from bayesmotion.primitives.forms.time_courses import TimeCourses
from bayesmotion.primitives.forms.whole_trials import DelayedPatterns, ModuleProducts
from bayesmotion.primitives.kernels.bases import SplineBasis
from bayesmotion.primitives.model.base import PrimitiveModel
from bayesmotion.primitives.signals import Signals


@dataclass(frozen=True, kw_only=True)
class SynergyModel(PrimitiveModel):
    """A model whose sources and weights are all non-negative."""

    is_synergy: ClassVar[bool] = True

    n_restarts: int = 6
    max_iterations: int = 3000


@dataclass(frozen=True)
class NMF(SynergyModel):
    """Non-negative matrix factorisation: synchronous synergies, or temporal ones.

    Parameters
    ----------
    n_sources
        The number of synergies.
    form
        `"synchronous"` sources are patterns over channels, with a weight at each frame.
        `"temporal"` ones are patterns over time, with a weight in each trial's channel.
    pooled
        Give all people the same synchronous synergies. By default each has their own, around the
        population's.
    by
        A coordinate of the trials, whose levels have synchronous synergies of their own.
        `compare_primitives` fits this model, and reports the differences. `vaf` and
        `project_primitives` use the synergies midway between the levels.
    noise, priors, n_restarts, max_iterations
        See `PrimitiveModel`.
    """

    n_sources: int
    _: KW_ONLY
    form: Literal["synchronous", "temporal"] = "synchronous"
    pooled: bool = False
    by: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("n_sources", self.n_sources, least=0)
        check_choice("form", self.form, ("synchronous", "temporal"))
        check_choice("pooled", self.pooled, (True, False))
        if self.by is not None and self.form == "temporal":
            raise ValueError("by= is for synchronous synergies: regress temporal ones' weights")

    @property
    def most_frames(self) -> int:
        return MOST_FRAMES if self.form == "synchronous" else super().most_frames

    def _form(self, signals: Signals, **shared: Any) -> Form:
        shared |= {"signals": signals, "order": self.n_sources}
        if self.form == "temporal":
            return TimeCourses(positive_sources=True, positive_weights=True, **shared)
        return MuscleSynergies(pooled=self.pooled, by=self.by, **shared)


@dataclass(frozen=True)
class TimeVaryingSynergies(SynergyModel):
    """Patterns over time and channels, each with an amplitude and a delay in each trial.

    Parameters
    ----------
    n_sources
        The number of synergies.
    n_basis
        Cubic splines in each channel of a synergy. The default follows bursts down to about an
        eighth of the movement in length.
    delay_sd
        The prior SD of the delays, as a share of the movement.
    periodic
        Whether a delayed synergy wraps around. By default the signals' ends decide.
    noise, priors, n_restarts, max_iterations
        See `PrimitiveModel`.
    """

    n_sources: int
    _: KW_ONLY
    n_basis: int = 18
    delay_sd: float = 0.1
    periodic: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("n_sources", self.n_sources, least=0)
        check_count("n_basis", self.n_basis, least=4)
        check_choice("periodic", self.periodic, (None, True, False))
        if not 0 < self.delay_sd <= 0.5:
            raise ValueError(f"delay_sd must be above 0 and at most 0.5, not {self.delay_sd}")

    def _form(self, signals: Signals, **shared: Any) -> Form:
        periodic = signals.periodic if self.periodic is None else self.periodic
        splines = SplineBasis(min(self.n_basis, signals.n_frames), periodic)
        return DelayedPatterns(
            signals=signals, order=self.n_sources, splines=splines, delay_sd=self.delay_sd, **shared
        )


@dataclass(frozen=True)
class SpaceByTime(SynergyModel):
    """Temporal and spatial modules, with a weight for each pair of them in each trial.

    Parameters
    ----------
    n_temporal, n_spatial
        The numbers of modules.
    order_of
        Which of the two numbers `select_model` varies: `"both"`, `"temporal"` or `"spatial"`.
    noise, priors, n_restarts, max_iterations
        See `PrimitiveModel`.
    """

    n_temporal: int
    n_spatial: int
    _: KW_ONLY
    order_of: Literal["both", "temporal", "spatial"] = "both"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("n_temporal", self.n_temporal, least=0)
        check_count("n_spatial", self.n_spatial, least=0)
        check_choice("order_of", self.order_of, ("both", "temporal", "spatial"))

    def with_order(self, order: int) -> Self:
        return replace(
            self,
            n_temporal=self.n_temporal if self.order_of == "spatial" else order,
            n_spatial=self.n_spatial if self.order_of == "temporal" else order,
        )

    def _form(self, signals: Signals, **shared: Any) -> Form:
        any_pairs = bool(self.n_temporal and self.n_spatial)
        shared |= {"order": self.n_temporal * any_pairs, "n_spatial": self.n_spatial * any_pairs}
        return ModuleProducts(signals=signals, **shared)
