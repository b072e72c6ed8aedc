"""Bayesian binning: its settings, and its PyMC declaration. See models/bayesian-binning.md."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from bayesmotion.checks import check_choice, check_count
from bayesmotion.inference.model import Model
from bayesmotion.inference.running import RandomSeed, resolve_seed
from bayesmotion.io.results import make_result
from bayesmotion.segmentation.binning.fit import BinningProblem
from bayesmotion.segmentation.binning.priors import SCALARS, BinningPriors
from bayesmotion.segmentation.results import count_draws
from bayesmotion.segmentation.settings import Covariance, Order, check_durations, check_order
from bayesmotion.trials.container import TrialsLike, as_trials

if TYPE_CHECKING:
    import pymc as pm


@dataclass(frozen=True)
class BayesianBinning(Model):
    """Polynomial segments with independent Gaussian noise, summed over all segmentations.

    This is the exact model. Filtered recordings break its assumption of independent noise, and get
    too many boundaries: `segment` allows for that.

    Parameters
    ----------
    order
        Of each segment's polynomial, from 0 to 7, or `"auto"` to choose it by evidence.
    covariance
        Of each segment's noise: `"full"`, `"diagonal"`, or `"auto"` to choose it by evidence.
    min_duration, max_duration
        Of a segment, in seconds. The prior is normalised over the segmentations that they allow.
    count_prior
        Weights of 1, 2, 3, ... segments, each shared equally by its segmentations. By default
        every frame starts a segment with the same odds.
    priors
        See `BinningPriors`.
    prune
        Give up starts that can no longer matter, which keeps the time linear in the length.
    exact_counts
        Compute the posterior of the number of segments exactly even on long recordings, where it
        otherwise comes from the drawn segmentations.
    n_segmentations
        Independent draws of the segmentation to keep.
    max_iterations
        Of the optimiser of the hyperparameters.
    """

    kind: ClassVar[str] = "binning"

    order: Order = "auto"
    _: KW_ONLY
    covariance: Covariance = "auto"
    min_duration: float | None = None
    max_duration: float | None = None
    count_prior: Sequence[float] | None = None
    priors: BinningPriors = field(default_factory=BinningPriors)
    prune: bool = True
    exact_counts: bool = False
    n_segmentations: int = 1000
    max_iterations: int = 500

    def __post_init__(self) -> None:
        check_order(self.order)
        check_choice("covariance", self.covariance, ("auto", "full", "diagonal"))
        check_durations(self.min_duration, self.max_duration)
        for name in ("n_segmentations", "max_iterations"):
            check_count(name, getattr(self, name))
        if self.count_prior is not None:
            weights = np.asarray(self.count_prior, dtype=float)
            if weights.ndim != 1 or not ((weights >= 0).all() and 0 < weights.sum() < np.inf):
                raise ValueError(
                    "count_prior must list weights of 0 or more for 1, 2, ... segments"
                )
            object.__setattr__(self, "count_prior", tuple(weights.tolist()))

    def bind(self, trials: xr.DataArray) -> BinningProblem:
        return BinningProblem(self, trials)

    def declare(self, problem: BinningProblem) -> "pm.Model":
        """The PyMC model, at the order and covariance form with the highest evidence."""
        import pymc as pm

        from bayesmotion.segmentation.binning.distribution import PolynomialSegments

        scaling, kept = problem.scaling, problem.scaling.kept
        coords = {name: problem.trials[name].values for name in ("trial", "time")}
        with pm.Model(coords=coords | {"channel": scaling.channel[kept]}) as model:
            theta = _declare_hyperparameters(self.priors, problem.scalars)
            units = scaling.centre[kept], scaling.scale[kept]
            PolynomialSegments("y", theta, problem.binning, *units, dims=(*coords, "channel"))
        return model

    def given(
        self,
        trials: TrialsLike,
        *,
        noise: ArrayLike,
        random_seed: RandomSeed = None,
        **hyperparameters: float,
    ) -> xr.DataTree:
        """The exact posterior at given hyperparameters, in one pass and with nothing fitted.

        Parameters
        ----------
        trials
            Anything that `as_trials` takes.
        noise
            The scale of the noise in the data's units, for all channels or for each.
        random_seed
            Seeds the drawn segmentations.
        **hyperparameters
            Any of `boundary_odds`, `signal_to_noise`, `decay` and `asymmetry`. The others are their
            priors' medians.

        Returns
        -------
        xarray.DataTree
            Like a result of `segment`, with each recording's `log_evidence` in `method`.
        """
        if "auto" in (self.order, self.covariance):
            raise ValueError('given() needs an order and a covariance form, not "auto"')
        for name in hyperparameters:
            check_choice("a hyperparameter", name, SCALARS)
        problem = self.bind(as_trials(trials))
        scaling, values = problem.scaling, {n: getattr(self.priors, n)[0] for n in SCALARS}
        if np.shape(noise) not in ((), scaling.kept.shape):
            raise ValueError(f"noise has {np.size(noise)} values for {len(scaling.kept)} channels")
        noises = np.broadcast_to(np.asarray(noise, float), scaling.kept.shape)[scaling.kept]
        positive = np.append(
            list((values | hyperparameters).values()), noises / scaling.scale[scaling.kept]
        )
        if not (np.isfinite(positive) & (positive > 0)).all():
            raise ValueError("noise and the other hyperparameters must be positive numbers")
        theta, seed = np.log(positive), resolve_seed(random_seed)
        groups = problem.groups_at(
            theta, problem.binning.posteriors(theta), np.random.default_rng(seed)
        )
        groups["posterior"] = count_draws(problem.trials, groups["segmentations"])
        groups["observed_data"] = problem.observed_data()
        settings = {"specification": asdict(self), "noise": np.asarray(noise), **hyperparameters}
        return make_result("segments", settings | {"random_seed": seed}, groups)


def _declare_hyperparameters(priors: BinningPriors, scalars: Sequence[str]) -> Any:
    """Add the normal priors of the logarithms to the open PyMC model, and return their vector."""
    import pymc as pm
    import pytensor.tensor as pt

    logs = []
    for name in (*scalars, "noise"):
        median, sd = getattr(priors, name)
        dims = "channel" if name == "noise" else None
        logs.append(pm.Normal(f"log_{name}", np.log(median), sd, dims=dims))
    unused = np.zeros(len(SCALARS) - len(scalars))
    return pt.concatenate([unused, pt.stack(logs[:-1]), logs[-1]])
