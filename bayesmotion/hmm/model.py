"""The HMM's settings."""

from dataclasses import KW_ONLY, dataclass, field
from typing import ClassVar, Literal

import xarray as xr

from bayesmotion.hmm.priors import HMMPriors
from bayesmotion.hmm.problem import HMMProblem
from bayesmotion.hmm.selection import choose_states
from bayesmotion.inference.model import Model, check_choice, check_count
from bayesmotion.trials.prepare.timing import on_one_clock


@dataclass(frozen=True)
class HMM(Model):
    """A left-to-right hidden Markov model with Gaussian emissions, for acyclic movements.

    Parameters
    ----------
    n_states
        The number of states, or `"auto"` to choose it by `criterion`.
    covariance
        `"full"` or `"diagonal"`.
    covariance_floor
        The least variance of a state in any direction, as a share of each channel's overall
        variance. A floor is for MAP fits only: it is no basis for uncertainty.
    criterion
        How `"auto"` chooses: leave-one-trial-out `"cross_validation"`, or Laplace's `"evidence"`.
    max_states
        The most states that `"auto"` tries.
    priors
        See `HMMPriors`.
    n_restarts
        Starts of EM. The first cuts each trial into equal parts, as the thesis does. Each further
        one also buys up to eight perturbations of the best mode, fewer on large data.
    max_iterations
        Of EM, from each start.
    """

    kind: ClassVar[str] = "hmm"

    n_states: int | Literal["auto"] = 10
    _: KW_ONLY
    covariance: Literal["full", "diagonal"] = "full"
    covariance_floor: float = 0.0
    criterion: Literal["cross_validation", "evidence"] = "cross_validation"
    max_states: int = 30
    priors: HMMPriors = field(default_factory=HMMPriors)
    n_restarts: int = 4
    max_iterations: int = 2000

    def __post_init__(self) -> None:
        if self.n_states != "auto":
            check_count("n_states", self.n_states)
        for name in ("max_states", "n_restarts", "max_iterations"):
            check_count(name, getattr(self, name))
        check_choice("covariance", self.covariance, ("full", "diagonal"))
        check_choice("criterion", self.criterion, ("cross_validation", "evidence"))
        if not self.covariance_floor >= 0:
            raise ValueError(f"covariance_floor must be 0 or more, not {self.covariance_floor}")

    def bind(self, trials: xr.DataArray) -> HMMProblem:
        trials = on_one_clock(trials)
        if self.n_states == "auto":
            return choose_states(self, trials)
        return HMMProblem(self, trials, self.n_states)
