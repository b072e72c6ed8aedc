"""`find_strategies`: from trials to a motion tree with probabilities."""

from collections.abc import Collection
from dataclasses import asdict
from typing import Any

import xarray as xr

from bayesmotion.inference.running import RandomSeed, resolve_seed
from bayesmotion.inference.threads import serial_blas
from bayesmotion.io.results import make_result
from bayesmotion.strategies.model import StrategyMixture
from bayesmotion.strategies.preparation import Study
from bayesmotion.strategies.priors import StrategyPriors
from bayesmotion.strategies.published.divisive import PublishedMethod
from bayesmotion.strategies.published.tree import find_published
from bayesmotion.trials.container import TrialsLike, as_trials
from bayesmotion.trials.subjects import with_subject


def find_strategies(
    trials: TrialsLike,
    *,
    n_strategies: int | None = None,
    max_depth: int | None = None,
    n_latent: int | None = 3,
    method: str | PublishedMethod = "bayesian",
    priors: StrategyPriors | None = None,
    subject: str | None = None,
    order: str | None = None,
    remove_place: bool = True,
    clean: bool = True,
    groups: Collection[str] = (),
    random_seed: RandomSeed = None,
    progressbar: bool = True,
    **sample_options: Any,
) -> xr.DataTree:
    """Find the distinct ways in which a movement was performed, and the ways within those.

    This is the fit of `StrategyMixture`. Its strategies form the top level of the motion tree, and
    the model is fitted again within each of them.

    Parameters
    ----------
    trials
        Anything that `as_trials` takes.
    n_strategies
        The number of strategies. By default it is inferred, and may be one.
    max_depth
        Levels of fits. With 1 there are only the strategies, and how they group.
    n_latent
        Dimensions of each latent space, at most one per channel. None fits no GPDM, and aligns the
        channels themselves.
    method
        ``"bayesian"`` samples the posterior by Gibbs sampling, and ``"nuts"`` by NUTS.
        ``"published"`` runs Choudry's algorithm, which gives no probabilities. A `PublishedMethod`
        changes its constants.
    priors
        See `StrategyPriors`.
    subject
        The coordinate that names the people, if it is not `subject` or a usual name for it. Without
        one, each person's trials can pass for a strategy.
    order
        The coordinate that orders each person's repetitions, if it is not `repetition`. Without
        one, slow drift can pass for a change of strategy.
    remove_place
        Whether to remove each trial's starting place in the room and its heading, where channels
        are positions. Turn it off if the place is part of the strategy.
    clean
        Whether tracking glitches are left out as gaps.
    groups
        Any of `"prior"`, `"prior_predictive"` and `"posterior_predictive"`.
    random_seed
        Seeds the posterior draws. The number of strategies does not depend on it.
    progressbar
        Whether to show the work.
    **sample_options
        `draws` and `chains`, and for NUTS those of `pm.sample`.

    Returns
    -------
    xarray.DataTree
        `counts` has the probability of each number of strategies, `strategies` each trial's `label`
        and `probability`, and `posterior` the strategies' shares and mean curves. `tree` has every
        node's `member` trials and the `support` of its split, and `nodes/<id>` its latents.
    """
    if not isinstance(method, PublishedMethod) and method not in ("bayesian", "nuts", "published"):
        raise ValueError(f'method must be "bayesian", "nuts" or "published", not {method!r}')
    model = StrategyMixture(
        n_strategies,
        n_latent,
        remove_place=remove_place,
        priors=priors or StrategyPriors(),
        max_depth=max_depth,
        order=order,
        clean=clean,
    )
    if method in ("bayesian", "nuts"):
        return model.fit(
            trials,
            "nuts" if method == "nuts" else "gibbs",
            subject=subject,
            groups=groups,
            random_seed=random_seed,
            progressbar=progressbar,
            **sample_options,
        )
    if priors or order or groups or sample_options:
        raise ValueError("the published method takes no priors, order, groups or sampling options")
    constants = method if isinstance(method, PublishedMethod) else PublishedMethod()
    recorded = with_subject(as_trials(trials), subject)
    with serial_blas():
        study = Study.of(recorded, n_strategies, remove_place, clean)
        found = find_published(study, constants, n_strategies, max_depth, n_latent, progressbar)
    names = ("n_strategies", "max_depth", "n_latent", "remove_place", "clean")
    settings = {name: getattr(model, name) for name in names}
    settings |= {"method": "published", "constants": asdict(constants), "subject": subject}
    settings["random_seed"] = resolve_seed(random_seed)
    found["observed_data"] = recorded.to_dataset(name="trials")
    return make_result("strategies", settings, found)
