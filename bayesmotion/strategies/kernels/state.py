"""What the strategy model is given and what it infers, as the arrays that its kernels take.

Axes: `n` trials, `K` components, `P` people, `d` axes of the description and `Q` cosines of the
drift. Without people, `P` is 1.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln

from bayesmotion.arrays import Floats, Integers
from bayesmotion.strategies.priors import StrategyPriors

SCALE_UNCERTAINTY = 1.0  # SD of the logarithms of flexibility, interaction and drift
OUTLIER_FREEDOM = 1.0  # heavier tails than any strategy's, so that a far enough trial is an outlier
_MOST_COSINES = 8


def normal_grid(size: int) -> tuple[Floats, Floats]:
    """Standard normal scores and their log probabilities, on which a scalar is integrated."""
    scores = np.linspace(-5, 5, size)
    return scores, -(scores**2) / 2 - np.log(np.exp(-(scores**2) / 2).sum())


SPREAD_SCORES, SPREAD_LOG_PRIOR = normal_grid(81)


class CovariancePrior(NamedTuple):
    """A Wishart precision. The mean covariance is `(least_spread^2 + spread^2) I`."""

    weight: float
    least_spread: float
    freedom: float
    spreads: Floats  # (grid,)
    scatters: Floats  # (grid,) the prior's sum of squares along each axis
    log_weights: Floats  # (grid,) the spread's prior times the Wishart's normalising constant

    @classmethod
    def of(cls, priors: StrategyPriors, n_axes: int) -> "CovariancePrior":
        """Worth `priors.roundness` rows that are equally wide along all axes."""
        weight, least = float(priors.roundness), float(priors.least_spread)
        freedom = n_axes + 1 + weight
        spreads = priors.spread * np.exp(priors.spread_uncertainty * SPREAD_SCORES)
        scatters = weight * (least**2 + spreads**2)
        constant = gammaln((freedom - np.arange(n_axes)) / 2).sum()
        log_weights = SPREAD_LOG_PRIOR + freedom * n_axes / 2 * np.log(scatters) - constant
        return cls(weight, least, freedom, spreads, scatters, log_weights)

    def divisor(self, spread: Any) -> Any:
        """A precision is a standard Wishart matrix divided by this. `spread` may be symbolic."""
        scatter = self.weight * (self.least_spread**2 + spread**2)
        return scatter[..., None, None]


class Observations(NamedTuple):
    """The descriptions, who performed each trial and when, and the priors on that scale."""

    scores: Floats  # (n, d)
    variances: Floats  # (d,)
    person: Integers  # (n,)
    cosines: Floats  # (n, Q)
    labels: Integers  # (n,) if they are observed, and otherwise empty
    products: Floats  # (n, (1 + Q) (1 + Q + d)): `[1, cosines]` times `[1, cosines, scores]`
    log_outlier: Floats  # (n,) the joint density of being an outlier and having these scores
    covariance: CovariancePrior  # of the trials in a component, and of the people
    concentration: float
    tail_freedom: float
    outlier_share: float
    flexibility: float
    interaction: float
    drift: float

    @classmethod
    def of(
        cls,
        scores: Floats,
        priors: StrategyPriors,
        people: Integers | None = None,
        order: Floats | None = None,
        labels: Integers | None = None,
    ) -> "Observations":
        """`people` count only if there are several, and one repeats."""
        n_trials, n_axes = scores.shape
        variances = scores.var(axis=0) if scores.any() else np.ones(n_axes)
        person = np.unique(np.zeros(n_trials) if people is None else people, return_inverse=True)[1]
        cosines = np.empty((n_trials, 0)) if order is None else _cosines(order, person)
        terms = np.column_stack([np.ones(n_trials), cosines])
        products = terms[:, :, None] * np.hstack([terms, scores])[:, None]
        wide = outlier_variances(variances)
        half = (OUTLIER_FREEDOM + n_axes) / 2
        outlier = gammaln(half) - gammaln(OUTLIER_FREEDOM / 2) + np.log(priors.outlier_share)
        outlier -= np.log(np.pi * OUTLIER_FREEDOM * wide).sum() / 2
        return cls(
            np.array(scores, order="C"),
            variances,
            person * (person.max() < n_trials - 1),
            cosines,
            np.array([] if labels is None else labels, dtype=np.int64),
            np.ascontiguousarray(products.reshape(n_trials, -1)),
            outlier - half * np.log1p((scores**2 / wide).sum(axis=1) / OUTLIER_FREEDOM),
            CovariancePrior.of(priors, n_axes),
            *(float(getattr(priors, name)) for name in cls._fields[8:]),
        )

    @property
    def n_people(self) -> int:
        """`P`."""
        return int(self.person.max()) + 1

    @property
    def has_people(self) -> bool:
        """Whether the model has effects for people."""
        return self.n_people > 1

    @property
    def location_variances(self) -> Floats:
        """`(d,)` of the locations' prior. People account for most of the minor axes' variance."""
        return self.variances * (self.variances / self.variances.max() if self.has_people else 1)


def _cosines(order: Floats, person: Integers) -> Floats:
    """`(n, Q)`: the leading terms of a random walk about its mean, over each person's order."""
    time, most = np.empty(len(order)), 1
    for own in (person == p for p in range(person.max() + 1)):
        steps, rank = np.unique(order[own], return_inverse=True)
        time[own], most = (rank + 0.5) / len(steps), max(most, len(steps))
    frequency = np.arange(1, min(_MOST_COSINES, most // 2) + 1)
    return np.sqrt(2) * np.cos(np.pi * frequency * time[:, None]) / frequency


def outlier_variances(variances: Floats) -> Floats:
    """Wider than all trials along each axis, and wide along the minor axes too."""
    return 2 * (variances + variances.mean())


# The position of the components' axis in those fields of a `State` that have one.
_COMPONENT_AXIS = {"memberships": -1, "share": -1, "preference": -1, "spread": -1}
_COMPONENT_AXIS |= {"location": -2, "interaction": -2, "precision": -3}


class State(NamedTuple):
    """The model's parameters: their variational means, or draws along a further, leading axis."""

    memberships: Floats  # (n, K + 1), the outliers last
    log_likelihoods: Floats  # (n,)
    share: Floats  # (K,)
    preference: Floats  # (P, K) each person's shares
    location: Floats  # (K, d)
    spread: Floats  # (K,)
    precision: Floats  # (K, d, d)
    person: Floats  # (P, d)
    interaction: Floats  # (P, K, d)
    drift: Floats  # (Q, P, d)
    person_precision: Floats  # (d, d)
    person_spread: Floats  # (), as are the rest
    flexibility: Floats
    interaction_sd: Floats
    drift_sd: Floats

    @property
    def labels(self) -> Integers:
        """Each trial's most probable component."""
        return self.memberships[..., :-1].argmax(axis=-1)

    def at(self, draws: Any) -> "State":
        """Indexed along the leading axis. None adds that axis."""
        return State(*(field[draws, ...] for field in self))

    def packed(self) -> Floats:
        """A copy of all its numbers, as one vector."""
        return np.concatenate(self, axis=None)

    def views(self, packed: Floats) -> "State":
        """Fields like these, which are views of `(..., size)` packed values."""
        fields, end = [], 0
        for field in self:
            start, end = end, end + math.prod(field.shape)
            fields.append(packed[..., start:end].reshape(packed.shape[:-1] + field.shape))
        return State(*fields)

    def reorder(self, order: Integers) -> None:
        """Put the components of one draw in this order."""
        for name, axis in _COMPONENT_AXIS.items():
            values = getattr(self, name).swapaxes(0, axis)
            values[: len(order)] = values[order]


class Assignment(NamedTuple):
    """The trials' labels and weights, expected or drawn, and their sums over each cell.

    A *cell* is one person's trials in one component. A trial's *weight* is its membership times
    its precision under the component's Student's t.
    """

    labels: Integers  # (n,) where they are drawn; `K` is an outlier's
    weights: Floats  # (K, n)
    counts: Floats  # (P, K)
    moments: Floats  # (P, K, m) weighted sums of `Observations.products`

    @classmethod
    def of(cls, data: Observations, labels: Integers, n_components: int) -> "Assignment":
        """A hard partition without outliers."""
        moments = np.zeros((data.n_people, n_components, data.products.shape[1]))
        np.add.at(moments, (data.person, labels), data.products)
        weights = (labels == np.arange(n_components)[:, None]).astype(float)
        return cls(labels.astype(np.int64), weights, moments[..., 0].copy(), moments)
