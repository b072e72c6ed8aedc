"""The GPDM: its settings, and its PyMC declaration. See models/gpdm.md."""

from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, ClassVar, Literal

import xarray as xr

from bayesmotion.checks import check_count
from bayesmotion.gpdm.fit import GPDMProblem, choose_dimension
from bayesmotion.gpdm.priors import GPDMPriors
from bayesmotion.inference.model import Model
from bayesmotion.trials.prepare.timing import on_one_clock

if TYPE_CHECKING:
    import pymc as pm

_EXACT_FRAMES, _INDUCING = 200, 50  # the meaning of `n_inducing="auto"`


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
        The most iterations of the optimiser.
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
        trials, n_inducing = on_one_clock(trials), self.n_inducing
        if n_inducing == "auto":
            n_inducing = None if trials["n_frames"].sum() <= _EXACT_FRAMES else _INDUCING
        problem = GPDMProblem(
            trials,
            declare_gpdm,
            n_latent=1 if self.n_latent == "auto" else self.n_latent,
            n_inducing=n_inducing,
            priors=self.priors,
            max_iterations=self.max_iterations,
        )
        return choose_dimension(problem, self.max_latent) if self.n_latent == "auto" else problem


def declare_gpdm(problem: GPDMProblem) -> "pm.Model":
    """The priors, on standardised channels, and then the likelihood, in the user's units."""
    import pymc as pm

    from bayesmotion.gpdm.distribution import latent_paths, observe_channels

    density, priors, scaling = problem.density, problem.priors, problem.scaling
    with pm.Model(coords=problem.coords()) as model:
        # The amplitudes, length scales and noise SDs of both Gaussian processes are log-normal.
        log_dynamics = pm.Normal("log_dynamics", *priors.dynamics(), dims="dynamics_term")
        mean, sd = priors.mapping(density.start.size, density.start_noise)
        log_mapping = pm.Normal("log_mapping", mean, sd, dims="mapping_term")

        # latent[t] ~ Normal(f(latent[t - 1], latent[t - 2]), process_noise), with f a GP
        latent = latent_paths(
            "latent", log_dynamics, density.dynamics, density.start, ("frame", "latent_dim")
        )

        # y[t, c] ~ Normal(g[c](latent[t]), channel_noise[c]), with each g[c] a GP
        centre, scale = scaling.centre[scaling.kept], scaling.scale[scaling.kept]
        observe_channels(
            "y", latent, log_mapping, density.mapping, centre, scale, ("frame", "channel")
        )
    return model
