"""What the non-negative models of synergies share."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from bayesmotion.inference.model import check_choice, check_count
from bayesmotion.inference.supports import Point
from bayesmotion.inference.threads import map_threads
from bayesmotion.io.results import group
from bayesmotion.primitives.kernels.mixtures.noise import NOISE, NoiseKind
from bayesmotion.primitives.kernels.synergies.structures import Structure
from bayesmotion.primitives.models.base import Candidate, PrimitiveModel
from bayesmotion.primitives.models.signals import Signals
from bayesmotion.primitives.models.synergy_data import Envelopes, with_mirrors
from bayesmotion.primitives.models.synergy_problem import SynergyProblem
from bayesmotion.primitives.models.synergy_projection import explain
from bayesmotion.trials.container import as_trials


@dataclass(frozen=True)
class SynergyModel(PrimitiveModel):
    """A subclass says how its factors combine, and how the user sees them."""

    _: KW_ONLY
    noise: NoiseKind = "constant"
    n_restarts: int = 6
    max_iterations: int = 3000

    def __post_init__(self) -> None:
        check_choice("noise", self.noise, NOISE)
        for name in ("n_restarts", "max_iterations"):
            check_count(name, getattr(self, name))

    @property
    def column_axis(self) -> int:
        """Of `(trial, time, channel)`, the axis along which all rows share their noise's scales."""
        return 1

    @abstractmethod
    def structure(self, signals: Signals, n_trials: int) -> Structure:
        """The factors of this many trials like `signals`. Refuses too high an order."""

    @abstractmethod
    def labelled(self, draws: Point, structure: Any, data: Envelopes) -> xr.Dataset:
        """Sources with a root mean square of 1, and weights in the user's units."""

    def symbolic(self, structure: Any, factors: dict[str, Any]) -> Any:
        """The signals, from PyTensor's variables."""
        return structure.combine(factors)

    def bind(self, trials: xr.DataArray) -> SynergyProblem:
        return SynergyProblem(self, *with_mirrors(Signals.from_trials(trials)))

    def ladder(
        self, signals: Signals, orders: Sequence[int], rng: np.random.Generator
    ) -> Iterator[Candidate]:
        """Each order is fitted on its own. Criteria average over the ways to thin the frames.

        As in every family, they leave out mirrored channels, which a candidate's `fit` puts back.
        """
        seed, (whole, _) = int(rng.integers(2**63)), with_mirrors(signals)

        def candidate(order: int) -> Candidate:
            model = self.with_order(order)
            try:
                Envelopes.of(whole, self.noise == "constant")  # refuses what `fit` would
                problem = SynergyProblem(model, signals)
                mode = problem.find_mode(np.random.default_rng([seed, order]), lambda _: None)
                posterior = problem.integrate(mode)
            except (ValueError, FloatingPointError) as error:
                return Candidate(model, failure=str(error))
            mode = replace(mode, converged=mode.converged and posterior.state.converged)
            return Candidate(model, mode, problem.evidence(posterior), problem.vaf(mode))

        yield from map_threads(candidate, orders)

    def project(
        self, fit: xr.DataTree, trials: xr.DataArray, rng: np.random.Generator
    ) -> xr.Dataset:
        problem = self.bind(as_trials(group(fit, "observed_data")["y"]))
        return explain(problem, group(fit, "primitives"), trials)
