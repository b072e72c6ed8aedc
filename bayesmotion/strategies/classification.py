"""`classify`: new trials under strategies that were found before."""

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats, Integers
from bayesmotion.curves.resampling import fill_gaps
from bayesmotion.inference.threads import serial_blas
from bayesmotion.io.results import group, kind_of, settings_of
from bayesmotion.strategies.envelope import Envelope, with_ranges
from bayesmotion.strategies.mixture.classifier import Classifier
from bayesmotion.strategies.mixture.profiles import curves_of
from bayesmotion.strategies.published.classification import assign_published
from bayesmotion.trials.container import TrialsLike, as_trials, with_trial_coords
from bayesmotion.trials.faults import without_glitches
from bayesmotion.trials.prepare.place import remove_place
from bayesmotion.trials.scaling import Scaling


def classify(found: xr.DataTree, trials: TrialsLike, *, leaves: bool = False) -> xr.Dataset:
    """Assign new trials to the strategies of a result, without fitting anything.

    Parameters
    ----------
    found
        A result of `find_strategies`, fresh or loaded.
    trials
        Anything that `as_trials` takes, in the units of the fitted trials. Channels are found by
        name. Unnamed ones are taken in the fitted order.
    leaves
        Also follow each trial down the supported splits of the motion tree.

    Returns
    -------
    xarray.Dataset
        Each trial's `label` and `probability(trial, strategy)`, which assume that it has one of the
        strategies. `unlike` flags a trial that has none: its `distance` from the nearest, in SDs of
        its `farthest_channel`, exceeds `attrs["distance_limit"]`. `filled` is the share of it that
        lay in gaps. With `leaves`, `leaf` is the node that it reaches and `leaf_probability` that
        of the whole path. `attrs["notes"]` names any dead sensors and spikes, which are left out.
    """
    kind_of(found, "strategies")
    settings, scaling = settings_of(found), Scaling.from_dataset(group(found, "scaling"))
    fitted = group(found, "observed_data")["trials"]
    new, notes = without_glitches(_named(as_trials(trials), scaling), like=fitted)
    if "place_heading" in fitted.coords:
        new = remove_place(new, like=fitted)
    published = settings.get("method") == "published"
    with serial_blas():
        curves = curves_of(new, scaling)
        filled = np.isnan(curves).mean(axis=(1, 2))
        if filled.any():
            curves = fill_gaps(curves, curves_of(fitted, scaling))
        variables: dict[str, np.ndarray] = {}
        attrs: dict[str, str | float] = {"notes": "\n".join(notes)}
        if published:
            probability, unlike = assign_published(found, curves)
        else:
            stored = group(found, "classifier")
            classifier = Classifier.from_dataset(stored)
            rows = classifier.profiler.rows(curves)
            probability = classifier.probability(rows)
            envelope = Envelope.from_dataset(stored)
            distances = envelope.nearest(with_ranges(classifier.profiler.profiles(rows), curves))
            variables["distance"] = distances.max(axis=1)
            variables["farthest_channel"] = np.tile(scaling.channel[scaling.kept], 2)[
                distances.argmax(axis=1)
            ]
            attrs["distance_limit"] = envelope.limit
            unlike = variables["distance"] > envelope.limit
        if leaves:
            variables["leaf"], variables["leaf_probability"] = _descend(found, curves, published)
    variables |= {"unlike": unlike, "filled": filled}
    result = xr.Dataset(
        {
            "label": ("trial", probability.argmax(axis=1)),
            "probability": (("trial", "strategy"), probability),
            **{name: ("trial", values) for name, values in variables.items()},
        },
        {"strategy": np.arange(probability.shape[1])},
        attrs,
    )
    return with_trial_coords(result, new)


def _named(trials: xr.DataArray, scaling: Scaling) -> xr.DataArray:
    """Trials whose channels have no names, under those of the fitted trials."""
    names, fitted = trials["channel"].values.tolist(), scaling.channel.tolist()
    unnamed = names == [f"channel_{i}" for i in range(len(names))]
    picked_by_name = set(fitted) <= set(names) and fitted != names[: len(fitted)]
    if not unnamed or picked_by_name or names == fitted:
        return trials
    if len(names) != len(fitted):
        raise ValueError(
            f"these trials have {len(names)} unnamed channels, "
            f"and the strategies were found in {len(fitted)}"
        )
    return trials.assign_coords(channel=fitted)


def _descend(found: xr.DataTree, curves: Floats, published: bool) -> tuple[Integers, Floats]:
    """The node that each curve reaches by its likeliest turns, and the probability of them all."""
    tree = group(found, "tree")
    parents = np.where(tree["supported"].values, tree["parent_node"].values, -1)
    node, path = np.zeros(len(curves), dtype=np.int64), np.ones(len(curves))
    for parent in np.unique(parents[parents >= 0]):  # parents are numbered before their children
        here = np.flatnonzero(node == parent)
        if not len(here):
            continue
        if published:
            probability = assign_published(found, curves[here], parent)[0]
        else:
            classifier = Classifier.from_dataset(group(found, f"nodes/{parent}"))
            probability = classifier.probability(classifier.profiler.rows(curves[here]))
        node[here] = np.flatnonzero(parents == parent)[probability.argmax(axis=1)]
        path[here] *= probability.max(axis=1)
    return node, path
