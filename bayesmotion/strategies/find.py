"""`find_strategies`: from trials to a motion tree with probabilities."""

from dataclasses import asdict
from typing import Any

import numpy as np
import xarray as xr

from bayesmotion.inference.model import check_count
from bayesmotion.inference.running import RandomSeed, resolve_seed
from bayesmotion.inference.threads import serial_blas
from bayesmotion.io.results import make_result
from bayesmotion.strategies.groups import result_groups
from bayesmotion.strategies.mixture.study import Study
from bayesmotion.strategies.published.divisive import PublishedMethod
from bayesmotion.strategies.published.tree import find_published
from bayesmotion.strategies.splits import split_nodes
from bayesmotion.trials.container import TrialsLike, as_trials


def find_strategies(
    trials: TrialsLike,
    *,
    n_strategies: int | None = None,
    max_depth: int | None = None,
    n_latent: int | None = 3,
    method: str | PublishedMethod = "bayesian",
    remove_place: bool = True,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Find the distinct ways in which a movement was performed, and the ways within those.

    Each node of the motion tree gets a GPDM latent space and an HMM that aligns its trials there.
    A search among the aligned channels then splits them, and the split is supported when there is
    more probably a gap between its parts than one strategy that varies continuously. Given those
    labels, the node stores the posterior mode of `StrategyMixture`, which `classify` uses.

    Parameters
    ----------
    trials
        Anything that `as_trials` takes. Choices that several people make are found before the
        differences between people, most reliably with a `subject` coordinate.
    n_strategies
        Number of strategies at the top level. By default the evidence decides, and may say one.
    max_depth
        Most levels of splits. By default the evidence decides.
    n_latent
        Dimensions of each latent space, at most one per channel. None fits no GPDM, and aligns the
        channels themselves.
    method
        ``"published"`` runs Choudry's algorithm, which gives no probabilities. A `PublishedMethod`
        changes its constants.
    remove_place
        Whether to remove each trial's starting place in the room and its heading, where channels
        are positions. Turn it off if the place is part of the strategy.
    random_seed
        Seeds the posterior draws. The tree itself is not random.
    progressbar
        Whether to show the work.

    Returns
    -------
    xarray.DataTree
        `strategies` has each trial's `label` and `probability` at the top level, and `posterior`
        those strategies' shares and mean curves. `tree` has every node's `member` trials and the
        `support` of its split, and `nodes/<id>` its latents and fitted models.
    """
    settings: dict[str, Any] = {
        "n_strategies": n_strategies,
        "max_depth": max_depth,
        "n_latent": n_latent,
    }
    for name, value in settings.items():
        if value is not None:
            check_count(name, value)
    seed = resolve_seed(random_seed)
    if not isinstance(method, PublishedMethod) and method not in ("bayesian", "published"):
        raise ValueError(f'method must be "bayesian" or "published", not {method!r}')
    settings |= {"method": method, "remove_place": remove_place, "random_seed": seed}
    with serial_blas():
        study = Study.of(as_trials(trials), n_strategies, remove_place)
        if method == "bayesian":
            nodes = split_nodes(study, n_strategies, max_depth, n_latent, progressbar)
            groups = result_groups(study, nodes, np.random.default_rng(seed))
        else:
            constants = method if isinstance(method, PublishedMethod) else PublishedMethod()
            settings |= {"method": "published", "constants": asdict(constants)}
            groups = find_published(
                study, constants, n_strategies, max_depth, n_latent, progressbar
            )
    return make_result("strategies", settings, groups)
