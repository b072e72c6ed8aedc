"""The cyclic HMM: its settings, and its declaration in PyMC."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Literal

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.checks import check_choice, check_count, check_positive
from bayesmotion.inference.running import RandomSeed, progress, resolve_seed
from bayesmotion.inference.threads import serial_blas
from bayesmotion.segmentation.cycles.chain import RingChain, RingParameters, make_chain
from bayesmotion.segmentation.cycles.conditionals import (
    ROTATION_SD,
    hyperparameters,
    rotation_weights,
)
from bayesmotion.segmentation.cycles.em import likelihood_with_gradients
from bayesmotion.segmentation.cycles.features import Features, UnbrokenStretch
from bayesmotion.segmentation.cycles.fit import CycleFit, Example, fit_cycles
from bayesmotion.segmentation.cycles.priors import CyclePriors
from bayesmotion.segmentation.cycles.results import cycle_result
from bayesmotion.segmentation.cycles.rivals import noise_log_likelihoods
from bayesmotion.trials.container import TrialsLike, as_trials

if TYPE_CHECKING:
    import pymc as pm

type Rival = Literal["chain", "noise"]


def declare_ring(
    chain: RingChain,
    stretches: list[UnbrokenStretch],
    spread: Floats,
    mode: RingParameters | None = None,
    name: str = "",
) -> "pm.Model":
    """The model of these features, with the path of states summed out.

    A chain with a ring needs the `mode`, which is where it starts and what its rotation is tied to.
    """
    import pymc as pm
    import pytensor.tensor as pt

    from bayesmotion.inference.ops import KernelOp

    hyper, n_axes = hyperparameters(chain, spread), len(spread)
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
            switch=pm.Dirichlet("switch", hyper.switch),
        )
        allowed = (given.precision >= hyper.least_precision).all()
        if mode is not None:
            allowed &= chain.moves(given.harmonics, given.precision)
            rotation = (rotation_weights(chain, mode.harmonics) * given.harmonics).sum()
            pm.Potential("rotation", pm.logp(pm.Normal.dist(0, ROTATION_SD), rotation))
            for variable, value in zip(given, mode, strict=True):
                model.set_initval(variable, value)
        pm.Potential("support", pt.switch(allowed, 0.0, -np.inf))

        likelihood = KernelOp(likelihood_with_gradients, shared=(True,) * 5)
        lagged = pm.Data("lagged", np.concatenate([stretch.lagged for stretch in stretches]))
        seen = np.concatenate([stretch.seen for stretch in stretches])
        bounds = np.cumsum([0, *(len(stretch.seen) for stretch in stretches)])
        terms = chain.terms(given, pt)
        pm.Potential("y", likelihood(*terms, lagged, seen, bounds, *chain.structure))
    return model


def declare_rival(
    features: Features, priors: CyclePriors, rival: Rival, name: str = ""
) -> "pm.Model":
    """A model without cycles: the chain without its ring, or that with noise on the first axis."""
    import pymc as pm
    import pytensor.tensor as pt

    first = int(rival == "noise")
    with pm.Model(name) as model:
        if rival == "noise":
            table = noise_log_likelihoods(features.stretches, priors.resolution)
            n_spectra, n_levels, n_blocks = table.shape
            spectrum = pm.DiscreteUniform("spectrum", 0, n_spectra - 1)
            level = pm.DiscreteUniform("level", 0, n_levels - 1, shape=n_blocks)
            pm.Potential("noise", pt.as_tensor(table)[spectrum, level, np.arange(n_blocks)])
        if len(spread := features.spread[first:]):
            stretches = [stretch.axes_from(first) for stretch in features.stretches]
            declare_ring(make_chain(0, priors), stretches, spread)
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
            if (value := getattr(self, name)) is not None:
                check_positive(name, value)

    def build(
        self, recording: TrialsLike, example: Example | None = None, *, rival: Rival | None = None
    ) -> "pm.Model":
        """The PyMC model of the ring that the evidence chooses, starting at its posterior mode.

        With `rival`, it is a model of the same features without cycles: `"chain"` or `"noise"`.
        If the recordings need several rings, they are the submodels `ring_0`, `ring_1` and so on.
        """
        check_choice("rival", rival, (None, "chain", "noise"))
        import pymc as pm

        if not (rings := self._find(as_trials(recording), example).rings):
            raise ValueError("nothing repeats in these recordings, so there is no ring to declare")
        with pm.Model() as model:
            for number, (features, ring, *_) in enumerate(rings):
                prefix = f"ring_{number}" if len(rings) > 1 else ""
                if rival:
                    declare_rival(features, self.priors, rival, prefix)
                else:
                    stretches, spread = features.stretches, features.spread
                    declare_ring(ring.chain, stretches, spread, ring.parameters, prefix)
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
        """The result of `segment`: the ring is chosen by its evidence, then Gibbs sampled."""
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
