"""`StrategyMixture`'s settings."""

from dataclasses import dataclass
from typing import ClassVar

import xarray as xr

from bayesmotion.inference.model import Model, check_count
from bayesmotion.strategies.mixture.problem import MixtureProblem
from bayesmotion.strategies.mixture.profiled import MAX_ITERATIONS
from bayesmotion.strategies.mixture.profiles import N_FRAMES


@dataclass(frozen=True)
class StrategyMixture(Model):
    """A given number of strategies, within which trials vary along shared continuous axes.

    Its data are the trials' profiles: their means in each channel and each state of an HMM in a
    GPDM's latent space, and each channel's extents. It observes the labels that the search of
    `find_strategies` gives, and its mode is the mixture that each node of a motion tree stores.
    `posterior` is this model's, while `strategies`, `support` and `gap` are the search's, whatever
    the method of inference.

    Parameters
    ----------
    n_strategies
        Number of strategies.
    n_latent
        Dimensions of the latent space in which trials are aligned. None aligns the channels.
    n_states
        States of the aligning HMM. By default, as many as the movement needs.
    max_iterations
        Most EM steps.
    remove_place
        Whether to remove each trial's place in the room first, where channels are positions.
    sum_labels
        Sum the labels out, so that the search gives only the start. The intervals then allow for
        uncertain memberships, but the mode can explain overlapping strategies by an axis.
    """

    n_strategies: int = 2
    n_latent: int | None = 3
    n_states: int | None = None
    max_iterations: int = MAX_ITERATIONS
    remove_place: bool = True
    sum_labels: bool = False

    kind: ClassVar[str] = "strategy_mixture"

    def __post_init__(self) -> None:
        check_count("n_strategies", self.n_strategies)
        check_count("max_iterations", self.max_iterations)
        for name in ("n_latent", "n_states"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        if (self.n_states or 0) > N_FRAMES // 2:
            raise ValueError(f"n_states can be at most {N_FRAMES // 2}, not {self.n_states}")

    def bind(self, trials: xr.DataArray) -> MixtureProblem:
        """The model on these trials, which have passed through `as_trials`."""
        return MixtureProblem(self, trials)
