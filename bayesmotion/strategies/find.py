"""`find_strategies`: from trials to a motion tree with probabilities."""

import numpy as np
import xarray as xr

from bayesmotion.inference.model import check_count
from bayesmotion.inference.running import RandomSeed, progress, resolve_seed
from bayesmotion.io.results import make_result
from bayesmotion.models.strategy_mixture.study import Study, indivisible
from bayesmotion.numerics.parallel import serial_blas
from bayesmotion.strategies.groups import result_groups
from bayesmotion.strategies.tree import grow_tree
from bayesmotion.trials.container import TrialsLike, as_trials


def find_strategies(
    trials: TrialsLike,
    *,
    n_strategies: int | None = None,
    max_depth: int | None = None,
    n_latent: int | None = 3,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Find the distinct ways in which a movement was performed, and the ways within those.

    Each node of the motion tree gets a GPDM latent space, an HMM that aligns its trials there,
    and a `StrategyMixture` that splits them. A split is supported when there is more probably a gap
    between its parts than one strategy that varies continuously.

    Parameters
    ----------
    trials
        Anything that `as_trials` takes. With a `subject` coordinate, choices that several people
        make are found before the differences between people.
    n_strategies
        Number of strategies at the top level. By default the evidence decides, and may say one.
    max_depth
        Most levels of splits. By default the evidence decides.
    n_latent
        Dimensions of each latent space, at most one per channel. None fits no GPDM, and aligns the
        channels themselves.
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
    settings = {"n_strategies": n_strategies, "max_depth": max_depth, "n_latent": n_latent}
    for name, value in settings.items():
        if value is not None:
            check_count(name, value)
    seed = resolve_seed(random_seed)
    with serial_blas():
        study = Study.of(as_trials(trials), n_strategies)
        with progress("Finding strategies", len(study.curves), progressbar) as advance:
            nodes = grow_tree(
                study.curves, study.people, n_strategies, max_depth, n_latent, advance
            )
        if n_strategies is not None and n_strategies > 1 and nodes[0].split is None:
            raise indivisible(n_strategies)
        groups = result_groups(study, nodes, np.random.default_rng(seed))
    return make_result("strategies", settings | {"random_seed": seed}, groups)
