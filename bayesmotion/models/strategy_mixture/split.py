"""One set of trials divided into strategies: the fit behind `StrategyMixture` and each node."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.special import expit, logit, softmax

from bayesmotion.models.strategy_mixture.classifier import Classifier, fit_classifier
from bayesmotion.models.strategy_mixture.cuts import Cutter, Partition
from bayesmotion.models.strategy_mixture.profiles import Profiler, channel_scale
from bayesmotion.models.strategy_mixture.search import choose, choose_exactly
from bayesmotion.numerics.compiled import Flags, Floats, Integers
from bayesmotion.numerics.curves import RESOLUTION, isolated, spaced
from bayesmotion.numerics.factor_mixture import Mixture, start_mixture
from bayesmotion.numerics.gap import measure_gap
from bayesmotion.numerics.gpdm.fit import GPDMFit
from bayesmotion.numerics.labelled_mixture import fit_labelled

MAX_ITERATIONS = 10_000  # of EM
_MOST_SEARCHED = 800  # trials in the search and the gap test; the mixture then takes them all
_MOST_AXES, _TRIALS_PER_AXIS, _FEATURES_PER_AXIS = 6, 15, 4


def first_copies(curves: Floats) -> Integers:
    """For each curve, the position of the first that is exactly the same: mostly its own."""
    seen: dict[bytes, int] = {}
    return np.array([seen.setdefault(curve.tobytes(), i) for i, curve in enumerate(curves)])


@dataclass(frozen=True)
class Profiled:
    """Curves with their phases found. Outliers and duplicates have rows, but shape nothing."""

    profiler: Profiler
    gpdm: GPDMFit | None  # of the trials at `typical`, in that order
    rows: Floats
    outlier: Flags
    typical: Integers  # the other trials, in an order that does not depend on the given one
    units: Floats  # (state, channel): turns the state means into their channel's SDs
    moving: Floats  # (channel,) the share of that SD that is movement within trials
    first: Integers  # (trial,) the trial that it duplicates, or else itself

    @classmethod
    def of(
        cls,
        curves: Floats,
        n_latent: int | None,
        n_states: int | None = None,
        least: int = 1,
        subjects: Integers | None = None,
    ) -> "Profiled":
        """Profile complete curves, setting outliers aside if `least` trials remain."""
        first = first_copies(curves)
        # Copies of a single trial cannot be split, and phases take two trials to fit.
        order = np.unique(first) if first.any() else np.arange(len(curves))
        distances = ((curves[order] - np.median(curves[order], axis=0)) ** 2).sum(axis=(1, 2))
        order = order[np.argsort(distances, kind="stable")]
        outlier = np.zeros(len(curves), dtype=bool)
        outlier[order] = isolated(curves[order])
        typical = order[~outlier[order]] if (~outlier).sum() >= least else order
        profiler, gpdm = Profiler.fit(
            curves[typical], n_latent, n_states, None if subjects is None else subjects[typical]
        )
        scale = channel_scale(curves[typical])
        units = profiler.spread / scale
        moving = np.hypot(np.sqrt(curves[typical].var(axis=1).mean(axis=0)), RESOLUTION) / scale
        return cls(
            profiler, gpdm, profiler.rows(curves), outlier[first], typical, units, moving, first
        )

    @property
    def n_axes(self) -> int:
        """How many axes of continuous variation the trials can determine."""
        affordable = len(self.typical) // _TRIALS_PER_AXIS, self.units.size // _FEATURES_PER_AXIS
        return max(1, min(_MOST_AXES, *affordable))

    def mode(
        self, labels: Integers, max_iterations: int = MAX_ITERATIONS
    ) -> tuple[Mixture, bool, int]:
        """The mode of `StrategyMixture` given each trial's label, if it converged, and steps."""
        rows = self.rows[self.typical]
        return fit_labelled(rows, labels[self.typical], self.n_axes, max_iterations)


@dataclass(frozen=True)
class Split:
    """Strategies, numbered by size and then by first trial, and the evidence that they differ."""

    profiled: Profiled
    calibrated: Classifier  # on the groups' moments, which are quick to cross-validate
    probability: Floats  # (trial, strategy)
    support: float  # the probability that they are distinct, rather than one continuum
    gap: float

    @property
    def labels(self) -> Integers:
        """Each trial's most probable strategy."""
        return self.probability.argmax(axis=1)

    @cached_property
    def classifier(self) -> Classifier:
        """The posterior mode given the labels, with that calibration."""
        return replace(self.calibrated, mixture=self.profiled.mode(self.labels)[0])


def undivided(profiled: Profiled) -> Split:
    """The mixture with one strategy."""
    labels = np.zeros(len(profiled.typical), dtype=np.int64)
    mixture = start_mixture(profiled.rows[profiled.typical], labels, profiled.n_axes)
    probability = np.ones((len(profiled.rows), 1))
    return Split(profiled, Classifier(profiled.profiler, mixture), probability, 0.0, np.nan)


def divide(
    profiled: Profiled,
    n_strategies: int | None,
    people: Integers,
    bundles: Integers,
    top: bool = True,
) -> Split | None:
    """The best split, into `n_strategies` (2 or more) if given. None if the trials allow none."""
    rows = profiled.rows[profiled.typical]
    if np.ptp(profiled.profiler.profiles(rows), axis=0).max() < RESOLUTION or len(rows) < (
        n_strategies or 2
    ):
        return None
    chosen = profiled.typical[spaced(len(rows), _MOST_SEARCHED)]
    searched = profiled.rows[chosen]
    # A channel that hardly moves has a small SD, in which a slight difference would look large.
    cutter = Cutter(
        searched, profiled.units * profiled.moving, people[chosen], bundles[chosen], top
    )
    partition = choose_exactly(cutter, n_strategies) if n_strategies else choose(cutter)
    if partition is None:
        return None
    labels = _assign(profiled, partition, chosen, bundles)[profiled.first]
    order = np.lexsort((np.unique(labels, return_index=True)[1], -np.bincount(labels)))
    labels = np.argsort(order)[labels]

    held_out = _held_out_memberships(searched, labels[chosen])
    classifier = fit_classifier(
        profiled.profiler, searched, labels[chosen], held_out, profiled.n_axes
    )
    probability = classifier.probability(profiled.rows)
    probability[chosen] = held_out
    support = float(expit(partition.log_odds))
    probability = _favouring(probability[profiled.first], labels)
    return Split(profiled, classifier, probability, support, partition.gap)


def _assign(
    profiled: Profiled, partition: Partition, chosen: Integers, bundles: Integers
) -> Integers:
    """Every trial's group, including outliers and others that the search did not see.

    The search's labels stand. Left free, EM hands a tight group's odd trials to a looser one, and
    explains overlapping groups by an axis.
    """
    mixture = start_mixture(profiled.rows[chosen], partition.labels, profiled.n_axes)
    labels = mixture.log_joint(profiled.rows).argmax(axis=1)
    if partition.whole:
        side = np.full(bundles.max() + 1, -1)
        side[bundles[chosen]] = partition.labels
        labels = np.where(side[bundles] < 0, labels, side[bundles])
    labels[chosen] = partition.labels
    return labels


def _held_out_memberships(rows: Floats, labels: Integers) -> Floats:
    """`(trial, strategy)` probabilities from each trial's held-out score against each rival.

    Every trial helped to place its own strategy in hundreds of features, so the mixture is too sure
    of it. Held-out scores have no such bias.
    """
    log_odds = np.where(np.eye(labels.max() + 1, dtype=bool)[labels], 0.0, -np.inf)
    for a, b in combinations(np.flatnonzero(np.bincount(labels) >= 2), 2):
        pair = np.flatnonzero((labels == a) | (labels == b))
        second = labels[pair] == b
        for_second = logit(np.clip(measure_gap(rows[pair], second).probability(), 1e-6, 1 - 1e-6))
        log_odds[pair, np.where(second, a, b)] = np.where(second, -for_second, for_second)
    return softmax(log_odds, axis=1)


def _favouring(probability: Floats, labels: Integers) -> Floats:
    """Where the held-out score contradicts a label, call it a tie, in the label's favour."""
    own = np.eye(probability.shape[1], dtype=bool)[labels]
    probability = probability + 1e-300 * own
    capped = np.where(own, probability, np.minimum(probability, 0.999 * probability[own][:, None]))
    return capped / capped.sum(axis=1, keepdims=True)
