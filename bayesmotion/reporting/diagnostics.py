"""The numbers that describe a fit, each with what it means."""

from collections.abc import Iterator

import xarray as xr

MEANINGS = {
    "converged": "Whether the fit ended by its own criterion and passed its checks",
    "n_iterations": "Of the optimiser",
    "n_observations": "The number of independent observations that BIC counts",
    "n_parameters": "The number of free parameters that AIC and BIC count",
    "log_likelihood": "At the posterior mode. Higher is better, on the same data",
    "aic": "Akaike's criterion. Lower is better, on the same data",
    "bic": "Schwarz's criterion. Lower is better, on the same data",
    "lap": "The log evidence, by Laplace's method. Higher is better, on the same data",
    "lap_importance": "The log evidence by importance sampling, to use if Pareto k is below 0.7",
    "valid": "Whether the posterior has a peak at the mode, as Laplace's method needs",
    "pareto_k": "Below 0.7, Laplace's Gaussian is close enough to the joint posterior",
    "importance_ess": "How many exact draws the draws from that Gaussian are worth",
    "scale_ess": "How many values of the SDs carry the posterior. With any SDs it should pass 10",
    "r_hat": "The largest over the parameters. The limit is 1.01, or 1.1 for short Gibbs chains",
    "ess_bulk": "The smallest effective sample size. 100 places a mean, and 400 an interval's ends",
    "divergences": "Steps at which NUTS failed. There should be none",
    "n_modes": "How many different optima the starts reached. The result describes the best",
    "n_sampled_modes": "How many optima NUTS sampled together",
    "adjustment": "How intervals allow for the dependence within trials and people",
    "sd_inflation": "How many times as wide that made a typical interval",
    "vaf": "The share of the variance that the primitives account for",
    "probability_distinct": "That the strategies are distinct, and not parts of one",
    "reallocation_converged": "Whether the trials stopped moving between clusters",
}


def explained(result: xr.DataTree | xr.Dataset) -> Iterator[tuple[str, object, str]]:
    """The name, value and meaning of each diagnostic of a fit, or of a motion tree's root."""
    nodes = result.subtree if isinstance(result, xr.DataTree) else ()
    fits = [node for node in nodes if node.name == "fit" or node.path == "/nodes/0"]
    for name, meaning in MEANINGS.items():
        yield from ((name, fit[name].item(), meaning) for fit in fits if _is_single(fit, name))


def _is_single(fit: xr.DataTree, name: str) -> bool:
    return name in fit.data_vars and not fit[name].dims
