"""The settings that every model of primitives has."""

import copy
from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import xarray as xr

from bayesmotion.checks import check_choice, check_count
from bayesmotion.inference.model import Method, Model
from bayesmotion.primitives.fit.laplace import Solution
from bayesmotion.primitives.fit.problem import LeastSquaresProblem, PrimitiveProblem
from bayesmotion.primitives.forms.base import NOISE_KINDS, Form, NoiseKind
from bayesmotion.primitives.priors import PrimitivePriors
from bayesmotion.primitives.signals import Signals
from bayesmotion.trials.container import TrialsLike

if TYPE_CHECKING:
    import pymc as pm


@dataclass(frozen=True)
class PrimitiveModel(Model):
    """A model whose order can be chosen, and whose primitives can be applied to new trials.

    Parameters
    ----------
    noise
        `"signal_dependent"` is the noise of real recordings: smooth in time, and with levels that
        differ between signals. `"constant"` is white, with one level on the standardised channels.
    priors
        The priors' parameters.
    n_restarts
        Starts of the search, where it has local maxima.
    max_iterations
        Of the optimiser.
    """

    kind: ClassVar[str] = "primitives"
    is_synergy: ClassVar[bool] = False
    # What `fit` hands to `bind`. These are not settings, so they are set on a copy.
    _solved: ClassVar[tuple[Signals, Solution] | None] = None
    _by_least_squares: ClassVar[bool] = False

    _: KW_ONLY
    noise: NoiseKind = "signal_dependent"
    priors: PrimitivePriors = field(default_factory=PrimitivePriors)
    n_restarts: int = 4
    max_iterations: int = 2000

    def __post_init__(self) -> None:
        check_choice("noise", self.noise, NOISE_KINDS)
        for name in ("n_restarts", "max_iterations"):
            check_count(name, getattr(self, name))
        if not isinstance(self.priors, PrimitivePriors):
            raise ValueError(f"priors must be a PrimitivePriors, not {self.priors!r}")

    @abstractmethod
    def _form(self, signals: Signals, **shared: Any) -> Form:
        """The family's form, given the arguments that all forms take."""

    @property
    def most_frames(self) -> int:
        """Of each trial that the likelihood takes. Sources over time cost their number cubed."""
        return 256

    def with_order(self, order: int) -> Self:
        """The same settings with another number of primitives."""
        return replace(self, n_sources=order)  # type: ignore[call-arg]

    def signals(self, trials: xr.DataArray) -> Signals:
        """The trials as this model sees them."""
        return Signals.of(trials, self.most_frames, keep_mirrors=self.is_synergy)

    def on(self, signals: Signals) -> Form:
        """The model on these signals. It refuses those that it cannot fit."""
        shared = {
            name: getattr(self, name)
            for name in ("noise", "priors", "n_restarts", "max_iterations")
        }
        form = self._form(signals, **shared)
        if form.nonnegative:
            signals.check_nonnegative()
        form.check_order()
        return form

    def bind(self, trials: xr.DataArray) -> PrimitiveProblem:
        signals, solution = self._solved or (self.signals(trials), None)
        problem = (
            LeastSquaresProblem if self.is_synergy and self._by_least_squares else PrimitiveProblem
        )
        return problem(self.on(signals), _declare, solution, as_demixed=self._by_least_squares)

    def fit(self, trials: TrialsLike, method: Method = "map", **options: Any) -> xr.DataTree:  # type: ignore[override]
        """Fit the model. The arguments are those of any model's `fit`.

        For synergies, `method="map"` gives the least-squares factorisation that the field reports.
        That has no prior, predictions or levels, so with `groups` or `NMF(by=...)` it gives the
        model's own mode.
        """
        needs_model = options.get("groups") or getattr(self, "by", None)
        plain = method == "map" and not (self.is_synergy and needs_model)
        return Model.fit(self._with("_by_least_squares", plain), trials, method, **options)

    def solved(self, signals: Signals, solution: Solution) -> Self:
        """The same model, whose `fit` of these signals' trials need not search again."""
        return self._with("_solved", (signals, solution))

    def _with(self, name: str, value: object) -> Self:
        model = copy.copy(self)
        object.__setattr__(model, name, value)
        return model


def _declare(form: Form) -> "pm.Model":
    from bayesmotion.primitives.model.declaration import declare

    return declare(form)
