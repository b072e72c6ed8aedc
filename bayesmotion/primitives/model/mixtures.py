"""PPCA, ICA, SIM and AMM: one mixture, with different priors on its sources and delays."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from bayesmotion.checks import check_choice, check_count
from bayesmotion.primitives.forms.base import Form
from bayesmotion.primitives.forms.channel_patterns import MOST_FRAMES, ChannelPatterns
from bayesmotion.primitives.forms.delayed import DelayedCourses
from bayesmotion.primitives.forms.time_courses import TimeCourses
from bayesmotion.primitives.kernels.bases import FourierBasis
from bayesmotion.primitives.model.base import PrimitiveModel
from bayesmotion.primitives.signals import Signals

_OPEN_PERIOD = 1.5  # trials: room for delays of a quarter of a trial either way, with no wrapping
_MOST_CYCLES = 64  # a trial, for smooth sources, unless the user asks for more
_MOST_DELAYED_CYCLES = 24  # the search's cost grows with the square


@dataclass(frozen=True)
class MixtureModel(PrimitiveModel):
    """The settings that all four families have.

    Parameters
    ----------
    n_sources
        The number of primitives.
    nonnegative
        `"sources"`, `"weights"` or `True` for both. Channels then keep their recorded zero.
    noise, priors, n_restarts, max_iterations
        See `PrimitiveModel`.
    """

    n_sources: int = 4
    _: KW_ONLY
    nonnegative: bool | Literal["sources", "weights"] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("n_sources", self.n_sources, least=0)
        check_choice("nonnegative", self.nonnegative, (False, True, "sources", "weights"))

    @property
    def _own(self) -> dict[str, Any]:
        signs = {
            f"positive_{part}": self.nonnegative in (True, part) for part in ("sources", "weights")
        }
        return {"order": self.n_sources, **signs}


@dataclass(frozen=True, kw_only=True)
class PPCA(MixtureModel):
    """Probabilistic PCA: Gaussian sources that are independent from frame to frame.

    Parameters
    ----------
    n_sources, nonnegative, noise, priors, n_restarts, max_iterations
        See `MixtureModel`.
    form
        `"temporal"` sources are time courses with a weight for each trial's channel.
        `"synchronous"` ones are patterns over channels with a weight for each frame.
    """

    sparse: ClassVar[bool] = False

    form: Literal["temporal", "synchronous"] = "temporal"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("form", self.form, ("temporal", "synchronous"))

    @property
    def most_frames(self) -> int:
        return MOST_FRAMES if self.form == "synchronous" else super().most_frames

    def _form(self, signals: Signals, **shared: Any) -> Form:
        form = ChannelPatterns if self.form == "synchronous" else TimeCourses
        return form(signals=signals, sparse=self.sparse, **self._own, **shared)


@dataclass(frozen=True)
class ICA(PPCA):
    """Independent components: as `PPCA`, but what varies over time has heavy tails."""

    sparse: ClassVar[bool] = True


@dataclass(frozen=True, kw_only=True)
class SIM(MixtureModel):
    """The smooth instantaneous mixture: sources are Gaussian processes with a low-pass spectrum.

    Parameters
    ----------
    n_sources, nonnegative, noise, priors, n_restarts, max_iterations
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

    def _form(self, signals: Signals, **shared: Any) -> Form:
        periodic = signals.periodic if self.periodic is None else self.periodic
        fourier = _fourier(signals, self.max_cycles or _MOST_CYCLES, periodic=periodic)
        return TimeCourses(
            signals=signals, fourier=fourier, cutoff=self.smoothness, **self._own, **shared
        )


@dataclass(frozen=True, kw_only=True)
class AMM(SIM):
    """The anechoic mixture: as `SIM`, and each source has a delay of its own in each signal.

    Parameters
    ----------
    n_sources, noise, priors, n_restarts, max_iterations
        See `MixtureModel`.
    smoothness, periodic, max_cycles
        See `SIM`.
    fitter
        `"annealed"` maximises the posterior with weights and delays integrated out. `"fada"` is
        the chapter's least-squares algorithm, and `"general"` least squares with no band limit.
        Those two take trials as periodic, and allow no gaps.
    """

    fitter: Literal["annealed", "fada", "general"] = "annealed"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("fitter", self.fitter, ("annealed", "fada", "general"))
        if self.fitter != "annealed" and self.periodic is False:
            raise ValueError(f"fitter={self.fitter!r} is for periodic sources")
        if self.nonnegative:
            raise ValueError("AMM has no non-negative form: use TimeVaryingSynergies, or SIM")

    def _form(self, signals: Signals, **shared: Any) -> Form:
        periodic = self.fitter != "annealed" or (
            signals.periodic if self.periodic is None else self.periodic
        )
        cycles = min(signals.n_cycles(periodic=periodic), _MOST_DELAYED_CYCLES)
        cycles = self.max_cycles or (signals.n_frames if self.fitter == "general" else cycles)
        return DelayedCourses(
            signals=signals,
            fourier=_fourier(signals, cycles, periodic=periodic),
            cutoff=self.smoothness,
            fitter=self.fitter,
            **self._own,
            **shared,
        )


def _fourier(signals: Signals, cycles: int, *, periodic: bool) -> FourierBasis:
    """The series stops below half the number of modelled frames."""
    period = 1.0 if periodic else _OPEN_PERIOD
    return FourierBasis(int(min(cycles, (len(signals.frames) - 1) // 2) * period), period)
