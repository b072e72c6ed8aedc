"""The ArviZ groups of a fit."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import xarray as xr

from bayesmotion.inference.problem import Inference, Mode, Problem, each_draw
from bayesmotion.inference.supports import Point
from bayesmotion.trials.container import trial_coords

OPTIONAL_GROUPS = ("log_prior", "prior", "prior_predictive", "posterior_predictive")
_SAME_MODE = 0.5  # restarts within this many nats of each other count as one mode
_UNCOMPILED = "FAST_COMPILE"  # these graphs run once a draw, which takes less than compiling them
_MAX_PREDICTED = 50_000_000  # values in a predictive group (400 MB); draws are thinned to fit


def fit_group(
    mode: Mode, statistics: Mapping[str, Any], texts: Mapping[str, list[str]]
) -> xr.Dataset:
    """Criteria and diagnostics. AIC and BIC are on the deviance scale, where lower is better."""
    deviance = -2 * mode.log_likelihood
    variables = {
        "log_likelihood": mode.log_likelihood,
        "n_parameters": mode.n_parameters,
        "n_observations": mode.n_observations,
        "aic": deviance + 2 * mode.n_parameters,
        "bic": deviance + mode.n_parameters * math.log(mode.n_observations),
        "n_iterations": mode.n_iterations,
        **statistics,
        "converged": bool(mode.converged and statistics.get("converged", True)),
    }
    if len(mode.restarts):
        variables["restart_log_density"] = ("restart", np.asarray(mode.restarts, dtype=float))
        variables["n_modes"] = 1 + int(np.sum(np.diff(np.sort(mode.restarts)) > _SAME_MODE))
    return xr.Dataset(variables, attrs={name: "\n".join(lines) for name, lines in texts.items()})


def numbered(group: xr.Dataset) -> xr.Dataset:
    """`group` with its chains and draws numbered from 0."""
    return group.assign_coords({dim: np.arange(group.sizes[dim]) for dim in ("chain", "draw")})


def for_arviz(draws: xr.Dataset) -> xr.Dataset:
    """Drop extra coordinates that only some variables have, since `az.summary` fails on them."""
    variables = draws.data_vars.values()
    partial = [
        c for c in draws.coords if c not in draws.dims and not all(c in v.coords for v in variables)
    ]
    return draws.drop_vars(partial)


def sample_groups(name: str, problem: Problem, draws: Point) -> dict[str, xr.Dataset]:
    """The group `name`, and `<name>_hyperparameters` if the model keeps some variables apart."""
    labelled = numbered(problem.posterior(draws))
    if not problem.main_variables:
        return {name: for_arviz(labelled)}
    rest = [variable for variable in labelled.data_vars if variable not in problem.main_variables]
    main = labelled[list(problem.main_variables)]
    return {name: for_arviz(main), f"{name}_hyperparameters": for_arviz(labelled[rest])}


def log_likelihood_group(problem: Problem, inference: Inference) -> xr.Dataset | None:
    """One value per draw and trial, or None where a trial's latents cannot be integrated out."""
    values = inference.pointwise
    if values is None:
        values = problem.pointwise_at(each_draw(inference.draws))
    if values is None:
        return None
    values = values.reshape(*_shape(inference.draws), -1)
    data = {"y": (("chain", "draw", "trial"), values)}
    return numbered(xr.Dataset(data, trial_coords(problem.trials)))


def optional_groups(
    problem: Problem, draws: Point, wanted: Collection[str], seed: int
) -> dict[str, xr.Dataset]:
    """The prior and predictive groups that were asked for, from the PyMC model itself."""
    if not wanted:
        return {}
    import pymc as pm
    from pymc.model.transform.conditioning import remove_value_transforms
    from pytensor.graph import graph_replace

    model, groups = problem.model, {}
    free, observed = model.free_RVs, model.observed_RVs

    def by_pymc(given: Point) -> Point:
        inputs = {variable: variable.type(name=variable.name) for variable in free}
        outputs = graph_replace(observed, inputs, strict=False)
        simulate = pm.compile(
            list(inputs.values()),
            outputs,
            random_seed=seed,
            on_unused_input="ignore",
            mode=_UNCOMPILED,
        )
        return _stacked([simulate(**point) for point in each_draw(given)], observed, given)

    def predicted(given: Point, simulate: Callable[[Point], Point]) -> xr.Dataset:
        n_chains, n_draws = _shape(given)
        stride = math.ceil(n_chains * n_draws * problem.trials.size / _MAX_PREDICTED)
        simulated = simulate({name: values[:, ::stride] for name, values in given.items()})
        labels = {"chain": np.arange(n_chains), "draw": np.arange(0, n_draws, stride)}
        return problem.replicates(simulated).assign_coords(labels)

    if "log_prior" in wanted:
        plain = remove_value_transforms(model)
        terms = plain.logp([plain[variable.name] for variable in free], sum=False)
        density = plain.compile_fn(
            [term.sum() for term in terms], inputs=plain.value_vars, mode=_UNCOMPILED
        )
        values = _stacked([density(point) for point in each_draw(draws)], free, draws)
        groups["log_prior"] = numbered(
            xr.Dataset({name: (("chain", "draw"), value) for name, value in values.items()})
        )
    if "prior" in wanted or "prior_predictive" in wanted:
        n_draws = _shape(draws)[1] if _shape(draws)[1] > 1 else 500
        samples = pm.draw(free, draws=n_draws, random_seed=seed + 1, mode=_UNCOMPILED)
        prior = {variable.name: value[None] for variable, value in zip(free, samples, strict=True)}
        groups |= sample_groups("prior", problem, prior)
        if "prior_predictive" in wanted:
            groups["prior_predictive"] = predicted(prior, by_pymc)
    if "posterior_predictive" in wanted:
        rng = np.random.default_rng(seed)
        groups["posterior_predictive"] = predicted(
            draws, lambda given: problem.posterior_predictive(given, rng) or by_pymc(given)
        )
    return groups


def _shape(draws: Point) -> tuple[int, ...]:
    return next(iter(draws.values())).shape[:2]


def _stacked(outputs: list[Any], variables: list[Any], draws: Point) -> Point:
    """The outputs of a compiled function at each draw, as `(chain, draw, ...)` arrays by name."""
    return {
        variable.name: np.reshape(values, _shape(draws) + np.shape(values[0]))
        for variable, values in zip(variables, zip(*outputs, strict=True), strict=True)
    }
