"""One set of trials divided into strategies: the fit behind `StrategyMixture` and each node."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.special import expit, logit, softmax

from bayesmotion.arrays import Floats, Integers
from bayesmotion.curves.resampling import RESOLUTION, spaced
from bayesmotion.strategies.kernels.factor_mixture import start_mixture
from bayesmotion.strategies.kernels.gap import measure_gap
from bayesmotion.strategies.mixture.classifier import Classifier, fit_classifier
from bayesmotion.strategies.mixture.cuts import Cutter, Partition
from bayesmotion.strategies.mixture.performers import Performers
from bayesmotion.strategies.mixture.profiled import Profiled
from bayesmotion.strategies.mixture.search import choose, choose_exactly
from bayesmotion.strategies.published.subtractive import by_size

_MOST_SEARCHED = 800  # trials in the search and the gap test; the mixture then takes them all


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
    profiled: Profiled, n_strategies: int | None, performers: Performers, top: bool = True
) -> Split | None:
    """The best split, into `n_strategies` (2 or more) if given. None if the trials allow none."""
    rows = profiled.rows[profiled.typical]
    alike = np.ptp(profiled.profiler.profiles(rows), axis=0).max() < RESOLUTION
    if alike or len(rows) < (n_strategies or 2):
        return None
    chosen = profiled.typical[spaced(len(rows), _MOST_SEARCHED)]
    searched = profiled.rows[chosen]
    # A channel that hardly moves has a small SD, in which a slight difference would look large.
    units = profiled.units * profiled.moving
    cutter = Cutter(searched, units, profiled.excursions[chosen], performers.among(chosen), top)
    partition = choose_exactly(cutter, n_strategies) if n_strategies else choose(cutter)
    if partition is None:
        return None
    labels = by_size(_assign(profiled, partition, chosen, performers.bundles)[profiled.first])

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
