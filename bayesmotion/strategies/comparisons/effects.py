"""`strategy_effects`: how conditions shift the choice of strategy, or a latent variable."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import xarray as xr

from bayesmotion.checks import check_choice, check_count
from bayesmotion.curves.found import placed_trials
from bayesmotion.inference.groups import numbered
from bayesmotion.inference.model import FitWarning
from bayesmotion.inference.nuts import nuts
from bayesmotion.inference.running import RandomSeed, progress, resolve_seed
from bayesmotion.inference.threads import serial_blas
from bayesmotion.io.results import make_result
from bayesmotion.strategies.comparisons.design import multilevel_design
from bayesmotion.strategies.comparisons.metadata import people_of, source_of
from bayesmotion.strategies.comparisons.multilevel import Choice, Score
from bayesmotion.strategies.comparisons.nodes import Tree
from bayesmotion.strategies.comparisons.regression import Regression, Units
from bayesmotion.strategies.tree import SUPPORTED
from bayesmotion.trials.container import with_trial_coords
from bayesmotion.trials.subjects import with_subject

if TYPE_CHECKING:
    import pymc as pm


def strategy_effects(
    result: xr.DataTree,
    conditions: str | Sequence[str],
    *,
    latent: int | None = None,
    node: int | None = None,
    subject: str | None = None,
    reference: int = 0,
    method: Literal["laplace", "nuts"] = "laplace",
    draws: int = 1000,
    chains: int = 4,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
    **sample_options: Any,
) -> xr.DataTree:
    """Estimate how conditions such as load or a brace shift the choice of strategy.

    A multinomial regression in which each trial's strategy is summed out, so that an uncertain
    trial counts for less. With a `subject` coordinate, each person has their own habit and their
    own response to the conditions.

    Parameters
    ----------
    result
        A result of `find_strategies`, fresh or loaded.
    conditions
        A formula as in `regress`, such as ``"load * brace + (1 + brace | subject)"``, or a list
        of coordinates and interactions. Text, and numbers with two values, are compared with
        their first value in sorted order. Other numbers get a slope per unit.
    latent
        Explain each trial's mean on this latent variable, in place of its strategy.
    node
        Explain the choice among this node's children, or a variable of its latent space.
    subject
        The coordinate that names the people, if it has no usual name such as `subject`.
    reference
        The strategy that the log odds are against.
    method
        `"laplace"` draws from a nested Laplace approximation, and compiles nothing. `"nuts"`
        samples the PyMC model, which `effects_model` returns.
    draws, chains, random_seed, progressbar
        As in PyMC.
    **sample_options
        For `pm.sample`.

    Returns
    -------
    xarray.DataTree
        ArviZ data. `posterior.effect(term, strategy)` is the change in a typical person's log odds
        of that strategy against the reference, or in the latent variable.
        `predictions.share_change(term, strategy)` is the change in each strategy's share.
    """
    check_choice("method", method, ("laplace", "nuts"))
    check_count("chains", chains)
    check_count("draws", draws, least=2)
    if sample_options and method != "nuts":
        raise TypeError(f"method={method!r} does not take {', '.join(sample_options)}")
    problem, observed, notes = _regression(result, conditions, latent, node, reference, subject)
    seed = resolve_seed(random_seed)
    rng, shape = np.random.default_rng(seed), (chains, draws)
    if method == "nuts":
        start = problem.find_mode(rng, lambda amount: None)
        inference = nuts(problem, start, shape, seed, progressbar, sample_options)
    else:
        with serial_blas(), progress("Fitting the effects", 1, progressbar) as advance:
            inference = problem.approximate(shape, rng, advance)
    for text in inference.problems:
        warnings.warn(text, FitWarning, stacklevel=2)

    observed = with_trial_coords(observed, problem.trials)
    pointwise = ("chain", "draw", "trial"), problem.log_likelihood(inference.draws)
    texts = {"warnings": "\n".join(inference.problems), "notes": "\n".join(notes)}
    groups = {
        "posterior": numbered(problem.posterior(inference.draws)).assign_attrs(method=method),
        "observed_data": observed.assign_attrs(source_of(problem.trials)),
        "log_likelihood": numbered(
            xr.Dataset({"y": pointwise}, {"trial": observed["trial"].values})
        ),
        "fit": xr.Dataset(inference.statistics, attrs=texts),
        **inference.groups,
    }
    if latent is None:
        groups["predictions"] = numbered(problem.share_changes(inference.draws))
    settings = {
        "conditions": [conditions] if isinstance(conditions, str) else list(conditions),
        "latent": latent,
        "node": node,
        "reference": reference,
        "method": method,
        "chains": chains,
        "draws": draws,
        "random_seed": seed,
        "sample_options": {name: repr(value) for name, value in sample_options.items()},
    }
    return make_result("effects", settings, groups)


def effects_model(
    result: xr.DataTree,
    conditions: str | Sequence[str],
    *,
    latent: int | None = None,
    node: int | None = None,
    subject: str | None = None,
) -> "pm.Model":
    """The PyMC model of `strategy_effects`, to extend or to sample with plain PyMC."""
    return _regression(result, conditions, latent, node, 0, subject)[0].declare()


def _regression(
    found: xr.DataTree,
    conditions: str | Sequence[str],
    latent: int | None,
    node: int | None,
    reference: int,
    subject: str | None = None,
) -> tuple[Regression, xr.Dataset, list[str]]:
    """The model, the outcome as a result keeps it, and notes."""
    tree, notes = Tree.of(found), []
    outcome: Choice | Score
    if latent is None:
        nodes = tree.strategies(node)
        if len(nodes) == 1:
            raise ValueError(
                "there is only one strategy, so no choice to explain: try latent=0, latent=1, ..."
            )
        check_choice("reference", reference, range(len(nodes)))
        member, probability = tree.members(nodes)
        positions = np.flatnonzero(member.any(axis=0))
        probability = (probability[:, positions] / probability[:, positions].sum(axis=0)).T
        # Memberships are posteriors under the overall shares, which the regression replaces.
        outcome = Choice(probability / np.maximum(probability.mean(axis=0), 1e-12))
        units = Units(reference)
        observed = xr.Dataset({"y": (("trial", "strategy"), probability)})
        if (support := tree.support[node or 0]) <= SUPPORTED:
            notes.append(
                f"The strategies are distinct with probability {support:.2f}. If they are not, "
                "these are effects on which side of a cut a trial falls."
            )
    else:
        positions, scores = tree.scores(node or 0, latent)
        # A path's errors are taken as fully correlated, which cannot understate them.
        errors = np.zeros(len(scores))
        if "latent_sd" in tree.fitted(node or 0):  # the published method has none
            errors = tree.scores(node or 0, latent, "latent_sd")[1]
        units = Units(centre=scores.mean(), scale=scores.std() or 1.0)
        outcome = Score((scores - units.centre) / units.scale, errors / units.scale)
        observed = xr.Dataset({"y": ("trial", scores)})
    if n_outliers := tree.member[node or 0].sum() - len(positions):
        notes.append(f"Outlying or duplicate trials left out: {n_outliers}.")
    trials = with_subject(placed_trials(found).isel(trial=positions), subject)
    terms, groupings = multilevel_design(trials, conditions)
    people = people_of(trials)[0]
    between = np.array(terms.terms)[~terms.varying_within(people)]
    repeated = 0 < people.max() < len(people) - 1
    if latent is not None and tree.is_within_subjects and repeated and len(between):
        raise ValueError(
            f"{between[0]} differs only between subjects, whose mean postures the "
            "latent space leaves out: use compare_groups"
        )
    return Regression(trials, terms, outcome, units, groupings), observed, notes
