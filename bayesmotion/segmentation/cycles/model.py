"""The cyclic HMM: its settings, and its declaration in PyMC."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.inference.model import check_count
from bayesmotion.inference.running import RandomSeed, progress, resolve_seed
from bayesmotion.inference.threads import serial_blas
from bayesmotion.segmentation.cycles.chain import RingChain, RingParameters
from bayesmotion.segmentation.cycles.em import hyperparameters, likelihood_with_gradients
from bayesmotion.segmentation.cycles.features import UnbrokenStretch
from bayesmotion.segmentation.cycles.fit import CycleFit, Example, fit_cycles
from bayesmotion.segmentation.cycles.priors import CyclePriors
from bayesmotion.segmentation.cycles.results import cycle_result
from bayesmotion.trials.container import TrialsLike, as_trials

if TYPE_CHECKING:
    import pymc as pm


def declare_ring(
    chain: RingChain, stretches: list[UnbrokenStretch], spread: Floats, name: str = ""
) -> "pm.Model":
    """The model of these features, with the path of states summed out."""
    import pymc as pm
    import pytensor.tensor as pt

    from bayesmotion.inference.ops import KernelOp

    priors, hyper, n_axes = chain.priors, hyperparameters(chain, spread), len(spread)
    with pm.Model(name) as model:
        given = RingParameters(
            harmonics=pm.Normal("harmonics", 0, hyper.harmonic_sd),
            intercept=pm.Normal("intercept", 0, 1, shape=(2, n_axes)),
            roots=pm.Uniform("roots", hyper.roots[:, 0], hyper.roots[:, 1], shape=(2, 3, n_axes)),
            precision=pm.Gamma("precision", hyper.shape, hyper.rate),
            sector_precision=pm.Gamma(
                "sector_precision", hyper.shape, hyper.shape, shape=chain.n_sectors
            ),
            advance=pm.Dirichlet("advance", hyper.advance),
            onset=pm.Uniform("onset", *hyper.onset),
            stop=pm.Uniform("stop", *hyper.stop),
        )
        moves = (given.harmonics[1:] ** 2).sum() / 2 >= priors.least_amplitude**2
        rests = (given.precision[1] >= priors.most_still_noise**-2).all()
        pm.Potential("support", pt.switch(moves & rests, 0.0, -np.inf))

        likelihood = KernelOp(likelihood_with_gradients, shared=(True,) * 5)
        lagged = pm.Data("lagged", np.concatenate([stretch.lagged for stretch in stretches]))
        seen = np.concatenate([stretch.seen for stretch in stretches])
        bounds = np.cumsum([0, *(len(stretch.seen) for stretch in stretches)])
        terms = chain.terms(given, pt)
        pm.Potential("y", likelihood(*terms, lagged, seen, bounds, *chain.structure))
    return model


@dataclass(frozen=True, kw_only=True)
class CycleModel:
    """The model behind `segment(scale="cycle")`, which describes these settings."""

    typical_duration: float | None = None
    min_duration: float | None = None
    max_duration: float | None = None
    clean: bool = True
    priors: CyclePriors = field(default_factory=CyclePriors)

    def __post_init__(self) -> None:
        if not isinstance(self.priors, CyclePriors):
            raise ValueError(f"cycles take CyclePriors, not {type(self.priors).__name__}")
        for name in ("typical_duration", "min_duration", "max_duration"):
            if (value := getattr(self, name)) is not None and not 0 < value < np.inf:
                raise ValueError(f"{name} must be a positive number of seconds, not {value!r}")

    def build(self, recording: TrialsLike, example: Example | None = None) -> "pm.Model":
        """The PyMC model of the ring that the evidence chooses, starting at its posterior mode.

        If the recordings need several rings, they are the submodels `ring_0`, `ring_1` and so on.
        """
        import pymc as pm

        if not (rings := self._find(as_trials(recording), example).rings):
            raise ValueError("nothing repeats in these recordings, so there is no ring to declare")
        with pm.Model() as model:
            for number, (features, ring, *_) in enumerate(rings):
                prefix = f"ring_{number}" if len(rings) > 1 else ""
                own = declare_ring(ring.chain, features.stretches, features.spread, prefix)
                for name, value in ring.parameters._asdict().items():
                    model.set_initval(own[name], value)
        return model

    def fit(
        self,
        recording: TrialsLike,
        example: Example | None = None,
        *,
        draws: int = 1000,
        random_seed: RandomSeed = None,
        progressbar: bool = True,
    ) -> xr.DataTree:
        """The result of `segment`: the parameters' mode by EM, and exact draws of the cycles."""
        check_count("draws", draws)
        trials, seed = as_trials(recording), resolve_seed(random_seed)
        settings = {"scale": "cycle", **asdict(self), "example": example is not None}
        with progress("Finding cycles", None, progressbar):
            fit = self._find(trials, example)
            return cycle_result(fit, settings | {"draws": draws, "random_seed": seed})

    def _find(self, trials: xr.DataArray, example: Example | None) -> CycleFit:
        durations = self.min_duration, self.typical_duration, self.max_duration
        with serial_blas():
            return fit_cycles(trials, example, durations, self.priors, clean=self.clean)
