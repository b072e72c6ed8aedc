"""The GPDM's settings."""

from dataclasses import KW_ONLY, dataclass, field
from typing import ClassVar, Literal

import xarray as xr

from bayesmotion.gpdm.priors import GPDMPriors
from bayesmotion.gpdm.problem import GPDMProblem
from bayesmotion.gpdm.selection import choose_dimension
from bayesmotion.inference.model import Model, check_count
from bayesmotion.trials.prepare.timing import on_one_clock


@dataclass(frozen=True)
class GPDM(Model):
    """A Gaussian process dynamical model: trials as smooth paths through a small latent space.

    One GP maps latent positions to the channels, and another predicts each position from the two
    before it in the same trial.

    Parameters
    ----------
    n_latent
        The dimension of the latent space, or `"auto"` to choose it on held-out frames.
    n_inducing
        Inducing points for each GP, which make the cost linear in frames. None fits the exact model
        (up to 3,000 frames). `"auto"` is exact up to 200 frames, and takes 50 points beyond.
    max_latent
        The most dimensions that `"auto"` tries.
    priors
        See `GPDMPriors`.
    max_iterations
        Of the optimiser.
    """

    kind: ClassVar[str] = "gpdm"

    n_latent: int | Literal["auto"] = 3
    _: KW_ONLY
    n_inducing: int | Literal["auto"] | None = "auto"
    max_latent: int = 8
    priors: GPDMPriors = field(default_factory=GPDMPriors)
    max_iterations: int = 10_000

    def __post_init__(self) -> None:
        if self.n_latent != "auto":
            check_count("n_latent", self.n_latent)
        check_count("max_latent", self.max_latent)
        check_count("max_iterations", self.max_iterations)
        if self.n_inducing not in ("auto", None):
            check_count("n_inducing", self.n_inducing, least=2)

    def bind(self, trials: xr.DataArray) -> GPDMProblem:
        trials = on_one_clock(trials)
        if self.n_latent == "auto":
            return choose_dimension(self, trials)
        return GPDMProblem(self, trials, self.n_latent)
