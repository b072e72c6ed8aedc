"""`StrategyMixture`: its settings, and its PyMC declaration. See models/strategy-mixture.md."""

import json
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import xarray as xr

from bayesmotion.checks import check_count
from bayesmotion.inference.model import Method, Model
from bayesmotion.io.results import settings_of
from bayesmotion.strategies.description import N_FRAMES
from bayesmotion.strategies.fit import StrategyProblem
from bayesmotion.strategies.kernels.state import (
    OUTLIER_FREEDOM,
    SCALE_UNCERTAINTY,
    Observations,
    outlier_variances,
)
from bayesmotion.strategies.mixture import MAX_ITERATIONS, MixtureSettings
from bayesmotion.strategies.preparation import Study, order_of
from bayesmotion.strategies.priors import StrategyPriors
from bayesmotion.trials.container import TrialsLike

if TYPE_CHECKING:
    import pymc as pm


def declare_mixture(data: Observations, priors: StrategyPriors, n_components: int) -> "pm.Model":
    """The priors, and then the likelihood of the descriptions, with the labels summed out."""
    import pymc as pm
    import pytensor.tensor as pt

    (n_trials, n_axes), n_cosines = data.scores.shape, data.cosines.shape[1]
    sizes = {"trial": n_trials, "component": n_components, "person": data.n_people}
    sizes |= {"axis": n_axes, "axis_bis": n_axes, "cosine": n_cosines}

    def spread_and_precision(prefix: str, *dims: str) -> Any:
        median, uncertainty = np.log(priors.spread), priors.spread_uncertainty
        spread = pm.LogNormal(f"{prefix}spread", median, uncertainty, dims=dims)
        dims = (*dims, "axis", "axis_bis")
        shape = pm.Wishart(
            f"{prefix}shape", data.covariance.freedom, scale_chol=identity, dims=dims
        )
        return shape / data.covariance.divisor(spread)

    def scale(name: str, median: float) -> Any:
        return pm.LogNormal(name, np.log(median), SCALE_UNCERTAINTY)

    with pm.Model(coords={name: np.arange(size) for name, size in sizes.items()}) as model:
        identity = pm.Data("identity", np.eye(n_axes))  # PyTensor fails on it as a constant
        shares = pt.ones((n_trials, n_components))
        if n_components > 1:
            concentration = np.full(n_components, priors.concentration)
            share = pm.Dirichlet("component_share", concentration, dims="component")
            if data.has_people:
                own = scale("flexibility", priors.flexibility) * share
                share = pm.Dirichlet("preference", own, dims=("person", "component"))[data.person]
            shares *= share

        sds = np.sqrt(data.location_variances)
        location = pm.Normal("location", 0, sds, dims=("component", "axis"))
        precision = spread_and_precision("", "component")
        mean = pt.zeros((n_trials, 1, 1)) + location
        if data.has_people:
            between = spread_and_precision("person_")
            person = pm.MvNormal("person_effect", 0, tau=between, dims=("person", "axis"))
            interaction = pm.Normal("z_interaction", dims=("person", "component", "axis"))
            interaction *= scale("interaction_sd", priors.interaction)
            mean += (person[:, None] + interaction)[data.person]
        if n_cosines:
            drift = pm.Normal("z_drift", dims=("cosine", "person", "axis"))
            drift *= scale("drift_sd", priors.drift) * np.sqrt(data.variances)
            mean += (data.cosines.T[:, :, None] * drift[:, data.person]).sum(axis=0)[:, None]

        wide = np.diag(np.sqrt(outlier_variances(data.variances)))
        root = pt.linalg.cholesky(pt.linalg.inv(precision))
        parts = [
            pm.MvStudentT.dist(priors.tail_freedom, mu=mean[:, k], chol=root[k])
            for k in range(n_components)
        ] + [pm.MvStudentT.dist(OUTLIER_FREEDOM, mu=np.zeros_like(data.scores), chol=wide)]
        outliers = np.full((n_trials, 1), priors.outlier_share)
        weights = pt.concatenate([(1 - outliers) * shares, outliers], axis=1)
        pm.Mixture("description", weights, parts, observed=data.scores, dims=("trial", "axis"))
    return model


@dataclass(frozen=True)
class StrategyMixture(Model):
    """A hierarchical mixture of the trials' descriptions, whose modes are the strategies.

    `find_strategies` is this model's fit, with the number of strategies and the tree's depth open.

    Parameters
    ----------
    n_strategies
        The number of strategies, which then have one component each. None infers it.
    n_latent
        Dimensions of the latent space in which trials are aligned. None aligns the channels.
    n_states
        States of the aligning HMM. By default, as many as the movement needs.
    max_iterations
        Most iterations of the variational fit, from which sampling starts.
    remove_place
        Whether to remove each trial's place in the room first, where channels are positions.
    priors
        See `StrategyPriors`.
    max_depth
        Levels of the motion tree. Each further level fits the model again within each strategy.
    order
        The coordinate that orders each person's repetitions, if it is not `repetition`.
    clean
        Whether tracking glitches are left out as gaps.
    """

    kind: ClassVar[str] = "strategies"
    methods: ClassVar[tuple[Method, ...]] = ("gibbs", "map", "laplace", "nuts")

    n_strategies: int | None = 2
    n_latent: int | None = 3
    n_states: int | None = None
    max_iterations: int = MAX_ITERATIONS
    remove_place: bool = True
    _: KW_ONLY
    priors: StrategyPriors = field(default_factory=StrategyPriors)
    max_depth: int | None = 1
    order: str | None = None
    clean: bool = True

    def __post_init__(self) -> None:
        check_count("max_iterations", self.max_iterations)
        for name in ("n_strategies", "n_latent", "n_states", "max_depth"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        if (self.n_states or 0) > N_FRAMES // 2:
            raise ValueError(f"n_states can be at most {N_FRAMES // 2}, not {self.n_states}")
        if not isinstance(self.priors, StrategyPriors):
            raise ValueError(f"priors must be a StrategyPriors, not {self.priors!r}")

    def bind(self, trials: xr.DataArray) -> StrategyProblem:
        order = order_of(trials, self.order)
        study = Study.of(trials, self.n_strategies, self.remove_place, self.clean)
        settings = MixtureSettings(
            study, order, self.priors, self.n_latent, self.n_states, self.max_iterations
        )
        return StrategyProblem(settings, declare_mixture, self.n_strategies, self.max_depth)

    def fit(self, trials: TrialsLike, method: Method = "gibbs", **options: Any) -> xr.DataTree:
        """Fit the model as `Model.fit` does. The default is four Gibbs chains of 200 draws."""
        if method == "gibbs":
            options.setdefault("draws", 200)
        found = super().fit(trials, method, **options)
        # The published method shares this kind of result, and keeps its settings at the top level.
        settings = settings_of(found)
        found.attrs["settings"] = json.dumps(settings.pop("specification") | settings)
        return found
