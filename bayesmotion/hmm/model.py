"""The left-to-right HMM: its settings, and its PyMC declaration. See models/hmm.md."""

from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np
import xarray as xr

from bayesmotion.checks import check_choice, check_count
from bayesmotion.hmm.fit import HMMProblem, choose_states
from bayesmotion.hmm.priors import HMMPriors
from bayesmotion.inference.model import Model
from bayesmotion.trials.prepare.timing import on_one_clock

if TYPE_CHECKING:
    import pymc as pm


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
        variance. It applies to MAP fits only.
    criterion
        How `"auto"` chooses: leave-one-trial-out `"cross_validation"`, or Laplace's `"evidence"`.
    max_states
        The most states that `"auto"` tries.
    priors
        See `HMMPriors`.
    n_restarts
        The number of starts of EM. The first cuts each trial into equal parts. Each further
        start also adds up to eight perturbations of the best mode, or fewer on large data.
    max_iterations
        The most iterations of EM from each start.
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
        problem = HMMProblem(
            on_one_clock(trials),
            declare_hmm,
            n_states=1 if self.n_states == "auto" else self.n_states,
            diagonal=self.covariance == "diagonal",
            priors=self.priors,
            covariance_floor=self.covariance_floor,
            n_restarts=self.n_restarts,
            max_iterations=self.max_iterations,
        )
        if self.n_states == "auto":
            return choose_states(problem, self.criterion, self.max_states)
        return problem


def declare_hmm(problem: HMMProblem) -> "pm.Model":
    """The priors, on standardised channels, and then the likelihood, in the user's units."""
    import pymc as pm

    from bayesmotion.hmm.distribution import LeftToRightHMM

    priors, scaling, by_state = problem.priors, problem.scaling, ("state", "channel")
    with pm.Model(coords=problem.coords()) as model:
        centre = pm.Data("centre", scaling.centre[scaling.kept], dims="channel")
        scale = pm.Data("scale", scaling.scale[scaling.kept], dims="channel")

        z_mean = pm.Normal("z_mean", 0, priors.mean_sd, dims=by_state)
        if problem.diagonal:
            freedom, scatter = priors.wishart(1)
            z_precision = pm.Gamma("z_precision", freedom / 2, scatter / 2, dims=by_state)
            precision = z_precision / scale**2
        else:
            freedom, scatter = priors.wishart(problem.n_channels)
            # This is data, since PyTensor fails to rewrite a solve by a constant diagonal matrix.
            root = pm.Data("prior_scale", np.eye(problem.n_channels) / np.sqrt(scatter))
            z_precision = pm.Wishart(
                "z_precision", freedom, scale_chol=root, dims=(*by_state, "channel_bis")
            )
            precision = z_precision / (scale[:, None] * scale)
        stay = np.empty(0)  # the last state absorbs, so a single state has no transition
        if problem.n_states > 1:
            stay = pm.Beta("stay", priors.stay, priors.leave, dims="transition")

        # y[t] | state k ~ Normal(mean[k], inverse(precision[k])), with the states summed out
        mean = pm.Deterministic("state_mean", centre + scale * z_mean, dims=by_state)
        LeftToRightHMM(
            "y",
            mean,
            precision,
            stay,
            observed=problem.observed_values(),
            lengths=problem.trials["n_frames"].values,
            dims=("trial", "time", "channel"),
        )
    return model
