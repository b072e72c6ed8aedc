"""One set of trials divided into strategies: the fit behind `StrategyMixture` and each node."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import xarray as xr
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_softmax, logit, softmax

from bayesmotion.models.strategy_mixture.profiles import Profiler, channel_scale
from bayesmotion.models.strategy_mixture.search import Search
from bayesmotion.numerics.compiled import Flags, Floats, Integers
from bayesmotion.numerics.curves import RESOLUTION, isolated, spaced
from bayesmotion.numerics.factor_mixture import Mixture, fit_mixture, start_mixture
from bayesmotion.numerics.gap import balanced_folds, measure_gap
from bayesmotion.numerics.gpdm_fit import GPDMFit

_MOST_SEARCHED = 600  # trials in the search and the gap test; the mixture then takes them all
_MOST_AXES, _TRIALS_PER_AXIS, _FEATURES_PER_AXIS = 6, 15, 4
_TOLERANCE, _ITERATIONS = 1e-5, 200  # memberships settle long before the last digits do
_MOST_TEMPERATURE, _FOLDS = 1e4, 5


@dataclass(frozen=True)
class Classifier:
    """All that it takes to assign any curves to a node's children."""

    profiler: Profiler
    mixture: Mixture
    temperature: float = 1.0

    def probability(self, rows: Floats) -> Floats:
        """Calibrated `(trial, child)` memberships of the profiler's rows."""
        return softmax(self.mixture.log_joint(rows) / self.temperature, axis=1)

    def to_dataset(self) -> xr.Dataset:
        """The form in which a result stores it."""
        shape, dims = self.profiler.centre.shape, ("state", "kept_channel")
        mixture, n_axes = self.mixture, self.mixture.loadings.shape[1]
        return self.profiler.to_dataset().assign(
            mixture_share=("child", mixture.shares),
            mixture_mean=(("child", *dims), mixture.means.reshape(-1, *shape)),
            mixture_variance=(("child", *dims), mixture.variances.reshape(-1, *shape)),
            mixture_loading=((*dims, "axis"), mixture.loadings.reshape(*shape, n_axes)),
            temperature=self.temperature,
        )

    @classmethod
    def from_dataset(cls, stored: xr.Dataset | xr.DataTree) -> "Classifier":
        """The inverse of `to_dataset`."""
        shares = np.asarray(stored["mixture_share"])
        means = np.asarray(stored["mixture_mean"]).reshape(len(shares), -1)
        mixture = Mixture(
            shares,
            means,
            np.asarray(stored["mixture_variance"]).reshape(means.shape),
            np.asarray(stored["mixture_loading"]).reshape(means.shape[1], -1),
        )
        return cls(Profiler.from_dataset(stored), mixture, float(np.asarray(stored["temperature"])))


@dataclass(frozen=True)
class Profiled:
    """Curves with their phases found. Outliers have rows, but shape nothing."""

    profiler: Profiler
    gpdm: GPDMFit | None  # of the trials at `typical`, in that order
    rows: Floats
    outlier: Flags
    typical: Integers  # the other trials, in an order that does not depend on the given one
    units: Floats  # what turns each feature into its channel's SDs

    @classmethod
    def of(
        cls, curves: Floats, n_latent: int | None, n_states: int | None = None, least: int = 1
    ) -> "Profiled":
        """Profile complete curves, setting outliers aside if `least` trials remain."""
        order = np.argsort(
            ((curves - np.median(curves, axis=0)) ** 2).sum(axis=(1, 2)), kind="stable"
        )
        outlier = np.empty(len(curves), dtype=bool)
        outlier[order] = isolated(curves[order])
        typical = order[~outlier[order]] if (~outlier).sum() >= least else order
        profiler, gpdm = Profiler.fit(curves[typical], n_latent, n_states)
        units = (profiler.spread / channel_scale(curves[typical])).ravel()
        return cls(profiler, gpdm, profiler.rows(curves), outlier, typical, units)

    @property
    def n_axes(self) -> int:
        """How many axes of continuous variation the trials can determine."""
        affordable = len(self.typical) // _TRIALS_PER_AXIS, len(self.units) // _FEATURES_PER_AXIS
        return max(1, min(_MOST_AXES, *affordable))


@dataclass(frozen=True)
class Split:
    """Strategies, numbered by size and then by first trial, and the evidence that they differ."""

    classifier: Classifier
    probability: Floats  # (trial, strategy)
    support: float  # the probability that they are distinct, rather than one continuum
    gap: float
    converged: bool

    @property
    def labels(self) -> Integers:
        """Each trial's most probable strategy."""
        return self.probability.argmax(axis=1)


def undivided(profiled: Profiled) -> Split:
    """The mixture with one strategy."""
    labels = np.zeros(len(profiled.typical), dtype=np.int64)
    start = start_mixture(profiled.rows[profiled.typical], labels, profiled.n_axes)
    mixture, converged, _ = fit_mixture(
        profiled.rows[profiled.typical], start, _TOLERANCE, _ITERATIONS
    )
    probability = np.ones((len(profiled.rows), 1))
    return Split(Classifier(profiled.profiler, mixture), probability, 0.0, np.nan, converged)


def divide(profiled: Profiled, n_strategies: int | None, people: Integers) -> Split | None:
    """The best split, into `n_strategies` (2 or more) if given. None if the trials allow none."""
    rows = profiled.rows[profiled.typical]
    if np.ptp(profiled.profiler.profiles(rows), axis=0).max() < RESOLUTION:
        return None
    chosen = profiled.typical[spaced(len(rows), _MOST_SEARCHED)]
    searched = profiled.rows[chosen]
    search = Search(
        searched, profiled.units.reshape(profiled.profiler.centre.shape), people[chosen]
    )
    partition = search.choose_exactly(n_strategies) if n_strategies else search.choose()
    if partition is None:
        return None
    start = start_mixture(searched, partition.labels, profiled.n_axes)
    mixture, converged, _ = fit_mixture(rows, start, _TOLERANCE, _ITERATIONS)
    n_groups = len(mixture.shares)
    if len(np.unique(mixture.log_joint(searched).argmax(axis=1))) < n_groups:
        # The mixture explains a cut continuum by its axes, and empties a group. The cut stands.
        mixture, converged = start, False
    labels = mixture.log_joint(profiled.rows).argmax(axis=1)
    if len(np.unique(labels[chosen])) < n_groups:
        return None
    order = np.lexsort((np.unique(labels, return_index=True)[1], -np.bincount(labels)))
    mixture, labels = mixture.reordered(order), np.argsort(order)[labels]

    held_out = _held_out_memberships(searched, labels[chosen])
    temperature = _temperature(searched, labels[chosen], held_out, profiled.n_axes)
    classifier = Classifier(profiled.profiler, mixture, temperature)
    probability = classifier.probability(profiled.rows)
    probability[chosen] = _favouring(held_out, labels[chosen])
    support = float(expit(partition.log_odds))
    return Split(classifier, probability, support, partition.gap, converged)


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
    """Where the held-out score contradicts the mixture, call it a tie, in the mixture's favour."""
    own = np.eye(probability.shape[1], dtype=bool)[labels]
    capped = np.where(own, probability, np.minimum(probability, 0.999 * probability[own][:, None]))
    return capped / capped.sum(axis=1, keepdims=True)


def _temperature(rows: Floats, labels: Integers, target: Floats, n_axes: int) -> float:
    """What to divide the mixture's log odds for a new trial by, found by cross-validation."""
    if np.bincount(labels).min() < 2:
        return 1.0
    folds, log_joint = balanced_folds(labels, _FOLDS), np.empty_like(target)
    for fold in np.unique(folds):
        held = folds == fold
        log_joint[held] = start_mixture(rows[~held], labels[~held], n_axes).log_joint(rows[held])

    def loss(log_temperature: float) -> float:
        return -float((target * log_softmax(log_joint / np.exp(log_temperature), axis=1)).sum())

    return float(np.exp(minimize_scalar(loss, bounds=(0, np.log(_MOST_TEMPERATURE))).x))
