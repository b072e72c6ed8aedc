"""`classify`: new trials under strategies that were found before."""

from functools import cached_property

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats, Integers
from bayesmotion.curves.found import placed_trials
from bayesmotion.curves.resampling import fill_gaps
from bayesmotion.inference.threads import serial_blas
from bayesmotion.io.results import group, kind_of, settings_of
from bayesmotion.strategies.classifier import Classifier
from bayesmotion.strategies.description import Curves, Described
from bayesmotion.strategies.growth import Examined
from bayesmotion.strategies.mixture import Mixture, MixtureSettings, Node
from bayesmotion.strategies.novelty import Novelty
from bayesmotion.strategies.preparation import Study, curves_of, with_gaps_filled
from bayesmotion.strategies.priors import StrategyPriors
from bayesmotion.strategies.published.classification import assign_published
from bayesmotion.strategies.results import classifier_group
from bayesmotion.trials.container import TrialsLike, as_trials, with_trial_coords
from bayesmotion.trials.faults import without_glitches
from bayesmotion.trials.prepare.place import remove_place
from bayesmotion.trials.scaling import Scaling

_UNLIKE = 0.005  # the posterior predictive p-value below which a trial is flagged
_MOST_DONORS = 100  # fitted trials, of which the most similar fill a new trial's gaps


def classify(found: xr.DataTree, trials: TrialsLike, *, leaves: bool = False) -> xr.Dataset:
    """Assign new trials to the strategies of a result, by its posterior predictive distribution.

    Parameters
    ----------
    found
        A result of `find_strategies`, fresh or loaded.
    trials
        Anything that `as_trials` takes, in the units of the fitted trials. Channels are found by
        name. Unnamed ones are taken in the fitted order. Each is taken to be a new person's.
    leaves
        Also follow each trial down the supported splits of the motion tree.

    Returns
    -------
    xarray.Dataset
        Each trial's `label` and `probability(trial, strategy)`, which assume that it has one of the
        strategies. `distance` is that from the nearest fitted trial, in SDs of its
        `farthest_channel`, and `p_value` the probability of a larger one. `unlike` flags a p-value
        below 0.005, which is a distance above `attrs["distance_limit"]`. `filled` is the share of
        the trial that lay in gaps. With `leaves`, `leaf` is the node that it reaches and
        `leaf_probability` that of the whole path. `attrs["notes"]` names any glitches left out.
    """
    kind_of(found, "strategies")
    with serial_blas():
        new = _NewTrials(found, as_trials(trials))
        attrs: dict[str, str | float] = {"notes": "\n".join(new.notes)}
        if new.published:
            probability, unlike = assign_published(found, new.curves.averaged)
            variables: dict[str, np.ndarray] = {"unlike": unlike}
        else:
            probability, variables, attrs["distance_limit"] = new.at_root()
        if leaves:
            variables["leaf"], variables["leaf_probability"] = new.descend()
    result = xr.Dataset(
        {
            "label": ("trial", probability.argmax(axis=1)),
            "probability": (("trial", "strategy"), probability),
            **{name: ("trial", values) for name, values in variables.items()},
            "filled": ("trial", new.filled),
        },
        {"strategy": np.arange(probability.shape[1])},
        attrs,
    )
    return with_trial_coords(result, new.trials)


class _NewTrials:
    """Trials prepared as those of a result were."""

    def __init__(self, found: xr.DataTree, trials: xr.DataArray) -> None:
        self.found, self.settings, fitted = found, settings_of(found), placed_trials(found)
        self.published = self.settings["method"] == "published"
        self.priors = StrategyPriors(**self.settings.get("priors", {}))
        self.scaling = Scaling.from_dataset(group(found, "scaling"))
        self.trials, self.notes = _named(trials, self.scaling), list[str]()
        if self.settings.get("clean", True):
            self.trials, self.notes = without_glitches(self.trials, like=fitted)
        if "place_heading" in fitted.coords:
            self.trials = remove_place(self.trials, like=fitted)
        n_sampled = 1 if self.published else int(self._root["n_sampled"])
        averaged, sampled = curves_of(self.trials, self.scaling, n_sampled)
        self.filled = np.isnan(averaged).mean(axis=(1, 2))
        if self.filled.any():
            donors = fitted[
                np.sort(np.random.default_rng(0).permutation(len(fitted))[:_MOST_DONORS])
            ]
            averaged = fill_gaps(averaged, curves_of(donors, self.scaling).averaged)
        self.curves = with_gaps_filled(Curves(averaged, sampled))

    def at_root(self) -> tuple[Floats, dict[str, np.ndarray], float]:
        """The strategies' probabilities, each trial's novelty, and the limit of its distance."""
        probability, described = self._predict(self._root, np.arange(len(self.filled)))
        novelty = Novelty.from_dataset(self._root)
        distances = novelty.distances(described.state_means)
        p_values = novelty.p_values(distances.max(axis=1))
        variables = {
            "unlike": p_values < _UNLIKE,
            "p_value": p_values,
            "distance": distances.max(axis=1),
            "farthest_channel": self.scaling.channel[self.scaling.kept][distances.argmax(axis=1)],
        }
        return probability, variables, novelty.limit(_UNLIKE)

    def descend(self) -> tuple[Integers, Floats]:
        """The node that each trial reaches by its likeliest turns, and that path's probability."""
        tree = group(self.found, "tree")
        parents = np.where(tree["supported"].values, tree["parent_node"].values, -1)
        node, path = np.zeros(len(self.filled), dtype=np.int64), np.ones(len(self.filled))
        strategies: dict[int, Floats] = {}  # each trial's, under the last fit above it
        for parent in np.unique(parents[parents >= 0]):  # parents come before their children
            here, children = np.flatnonzero(node == parent), np.flatnonzero(parents == parent)
            if not len(here):
                continue
            stored = group(self.found, f"nodes/{parent}")
            if self.published:
                chances = assign_published(self.found, self.curves.averaged[here], parent)[0]
            elif "child_strategy" not in stored:
                member = tree["member"].values[children]
                refitted = self._refit(member.any(axis=0), member.argmax(axis=0))
                chances = self._predict(refitted, here)[0]
            else:
                if parent == 0 or "component_grouping" in stored:
                    own = self._predict(stored if parent else self._root, here)[0]
                    strategies |= dict(zip(here.tolist(), own, strict=True))
                chances = (
                    np.array([strategies[i] for i in here.tolist()])
                    @ stored["child_strategy"].values
                )
            node[here] = children[chances.argmax(axis=1)]
            path[here] *= chances.max(axis=1) / chances.sum(axis=1)
        return node, path

    def _predict(self, stored: xr.Dataset, which: Integers) -> tuple[Floats, Described]:
        classifier = Classifier.from_dataset(stored)
        described = classifier.describer.describe(self.curves.at(which))
        return classifier.probability(described.scores, self.priors), described

    @cached_property
    def _root(self) -> xr.Dataset:
        if "component_grouping" in (stored := group(self.found, "classifier")):
            return stored
        labels = group(self.found, "strategies")["label"].values
        return self._refit(np.ones(len(labels), dtype=bool), labels)

    def _refit(self, member: np.ndarray, labels: Integers) -> xr.Dataset:
        """A classifier for a result of format 1, from its stored trials and labels."""
        mixture = Mixture(Node(self._stored_trials, np.flatnonzero(member)), labels)
        return classifier_group(Examined.sampled(mixture, mixture.labelled()))

    @cached_property
    def _stored_trials(self) -> MixtureSettings:
        study = Study.of(group(self.found, "observed_data")["trials"], None, False, clean=False)
        return MixtureSettings(study, None, self.priors, self.settings["n_latent"])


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
