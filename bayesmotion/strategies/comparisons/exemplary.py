"""A motion to show for each strategy: its mean, and the recorded trial nearest to that."""

from typing import Any

import numpy as np
import xarray as xr

from bayesmotion.curves.found import probability_distinct
from bayesmotion.curves.resampling import fill_gaps
from bayesmotion.curves.study import population_mean
from bayesmotion.inference.intervals import CI_PROB, check_probability
from bayesmotion.inference.threads import serial_blas
from bayesmotion.io.results import group, kind_of, make_result
from bayesmotion.strategies.comparisons.metadata import people_of
from bayesmotion.strategies.comparisons.nodes import Tree
from bayesmotion.strategies.comparisons.sample import Sample
from bayesmotion.trials.container import as_trials
from bayesmotion.trials.prepare import normalise_time
from bayesmotion.trials.skeleton import Skeleton


def exemplars(
    found: xr.DataTree, *, node: int | None = None, ci_prob: float = CI_PROB
) -> xr.DataTree:
    """Generate each strategy's mean motion with a band, and pick its most typical trial.

    Trials are stretched to their strategy's median length. The mean is that of `regress` with no
    terms, so people are the units.

    Parameters
    ----------
    found
        A result of `find_strategies`, fresh or loaded.
    node
        Give the exemplars of this node's children, or of the node itself if it has none.
    ci_prob
        The probability of the band. Where the strategies may be parts of one, it is widened to
        hold their common mean.

    Returns
    -------
    xarray.DataTree
        Trials, one for each strategy, with your units, rate and skeleton. `generated` has the mean
        `motion`, its credible band `lower` and `upper`, and the SD between trials, `spread`.
        `observed_data/trials` are the most typical recorded ones.
    """
    check_probability(ci_prob)
    tree = Tree.of(found)
    nodes = tree.strategies(node)
    member = tree.members(nodes)[0]
    used = tree.member[nodes].any(axis=0)
    member = np.where(member.any(axis=1, keepdims=True), member, tree.member[nodes])[:, used]
    sample = Sample.within(found, used)
    trials, scaling = sample.trials, sample.scaling
    people = people_of(trials)[0]
    distinct = probability_distinct(found, nodes)
    maybe_one = bool(1 - distinct > (1 - ci_prob) / 2)

    motions, typical, rates = [], [], []
    with serial_blas():
        for own in member:
            lengths, counted = trials["n_frames"].values[own], own | maybe_one
            n_frames = round(np.median(lengths))
            curves = np.array(scaling.apply(normalise_time(trials.isel(trial=counted), n_frames)))
            curves = fill_gaps(curves, curves)
            mean, *ends = population_mean(curves[own[counted]], people[own], ci_prob)
            limits = scaling.restore(np.array(ends + [curves.mean(axis=0)] * int(maybe_one)))
            squares = (curves[own[counted]] - mean) ** 2
            spread = scaling.restore_spread(np.sqrt(squares.mean(axis=0)))
            motions.append([scaling.restore(mean), limits.min(0), limits.max(0), spread])
            typical.append(np.flatnonzero(own)[squares.mean(axis=(1, 2)).argmin()])
            rates.append(np.median(trials["rate"].values[own] * (n_frames - 1) / (lengths - 1)))
    if nodes == tree.strategies(None):  # as `summary` names them
        typical = group(found, "strategies")["typical_trial"].values.tolist()

    labels: dict[str, Any] = {
        "node": nodes,
        "name": [tree.name(n) for n in nodes],
        "n_trials": member.sum(axis=1),
    }
    for name in _body_scales(trials):
        labels[name] = [trials[name].values[own].mean() for own in member]
    motion = as_trials([m[0] for m in motions], rate=rates, **labels).assign_coords(
        scaling.coords()
    )
    motion.attrs = {name: value for name, value in trials.attrs.items() if name != "notes"}
    generated = motion.to_dataset(name="motion")
    for i, name in enumerate(("lower", "upper", "spread"), 1):
        generated[name] = motion.copy(data=np.full(motion.shape, np.nan))
        for padded, parts in zip(generated[name].values, motions, strict=True):
            padded[: len(parts[i])] = parts[i]
    recorded = as_trials(trials.isel(trial=typical)).to_dataset(name="trials")
    groups = {
        "generated": generated.assign_attrs(notes="\n".join(sample.notes())),
        "observed_data": recorded,
        "scaling": scaling.to_dataset(),
    }
    return make_result("exemplars", {"node": node, "ci_prob": ci_prob}, groups)


def as_exemplars(result: xr.DataTree, node: int | None) -> xr.DataTree:
    """A result of `exemplars`, given one or a result of `find_strategies`."""
    if kind_of(result, "strategies", "exemplars") == "strategies":
        return exemplars(result, node=node)
    if node is not None:
        raise ValueError("these are exemplars already: give node to exemplars()")
    return result


def _body_scales(trials: xr.DataArray) -> list[str]:
    """The coordinates that size the skeleton."""
    joints = Skeleton.of(trials).joints if "skeleton" in trials.attrs else ()
    return sorted({joint.scale for joint in joints if joint.scale and joint.scale in trials.coords})
