"""The strategy model's likelihood, and each block's distribution given the other blocks.

Variational Bayes takes the moments of these distributions and Gibbs sampling draws from them, so
both use one set of formulas. Axes: `n` trials, `K` components, `P` people, `d` axes of the
description and `Q` cosines of the drift.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import digamma, gammaln, log_softmax

from bayesmotion.arrays import Floats, Integers
from bayesmotion.strategies.priors import StrategyPriors

type Random = np.random.Generator | None  # None asks for a mean in place of a draw

SCALE_UNCERTAINTY = 1.0  # SD of the logarithms of flexibility, interaction and drift
OUTLIER_FREEDOM = 1.0  # heavier tails than any strategy's, so that a far enough trial is an outlier
_MOST_COSINES = 8
# Scalars with log-normal priors are integrated on these grids of standard normal scores.
_COARSE, _FINE = np.linspace(-5, 5, 81), np.linspace(-5, 5, 401)
_LOG_TAILS = np.linspace(-10, 3, 40)
_LOG_FINE = log_softmax(-(_FINE**2) / 2)


class Observations:
    """The descriptions, with who performed each trial and when."""

    def __init__(
        self,
        scores: Floats,
        people: Integers | None = None,
        order: Floats | None = None,
        labels: Integers | None = None,
    ) -> None:
        """`people` count only if there are several, and one repeats. `labels` are observed."""
        self.scores, self.labels = scores, labels
        self.variances = scores.var(axis=0) if scores.any() else np.ones(scores.shape[1])
        n_trials = len(scores)
        person = np.unique(np.zeros(n_trials) if people is None else people, return_inverse=True)[1]
        self.has_people = bool(0 < person.max() < n_trials - 1)
        self.cosines = np.empty((n_trials, 0)) if order is None else _cosines(order, person)
        self.person = person if self.has_people else np.zeros(n_trials, dtype=np.int64)
        self.n_people = int(self.person.max()) + 1
        self._sums = csr_array((np.ones(n_trials), (self.person, np.arange(n_trials))))

    def memberships(self, log_joint: Floats) -> tuple[Floats, Floats]:
        """Each trial's probabilities of the labels, and its log likelihood."""
        if self.labels is None:
            return normalised(log_joint)
        known = np.eye(log_joint.shape[1])[self.labels]
        return known, (known * log_joint).sum(axis=1)

    def by_person(self, values: Floats) -> Floats:
        """Sums of `(n, ...)` values over each person's trials."""
        if not self.has_people:
            return values.sum(axis=0, keepdims=True)
        return (self._sums @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])


def _cosines(order: Floats, person: Integers) -> Floats:
    """`(n, Q)`: the leading terms of a random walk about its mean, over each person's order."""
    time, most = np.empty(len(order)), 1
    for own in (person == p for p in range(person.max() + 1)):
        steps, rank = np.unique(order[own], return_inverse=True)
        time[own], most = (rank + 0.5) / len(steps), max(most, len(steps))
    frequency = np.arange(1, min(_MOST_COSINES, most // 2) + 1)
    return np.sqrt(2) * np.cos(np.pi * frequency * time[:, None]) / frequency


def log_student(squares: Floats, log_det: Floats | float, freedom: float, n_axes: int) -> Floats:
    """A multivariate t's log density, from squared distances and the precision's determinant."""
    half = (freedom + n_axes) / 2
    constant = gammaln(half) - gammaln(freedom / 2) - n_axes / 2 * np.log(freedom * np.pi)
    return constant + log_det / 2 - half * np.log1p(squares / freedom)


def log_student_plus_normal(
    residuals: Floats, precision: Floats, covariance: Floats, priors: StrategyPriors
) -> Floats:
    """`(n, K)` log densities of `(K, n, d)` sums of a component's Student's t and a normal."""
    freedom, n_axes, root = priors.tail_freedom, len(covariance), np.linalg.cholesky(precision)
    log_det = np.linalg.slogdet(precision)[1]
    if not covariance.any():
        return log_student(squared_distances(residuals, precision), log_det, freedom, n_axes)
    # Where both covariances are diagonal, the t's gamma weight is integrated numerically.
    added, axes = np.linalg.eigh(root.mT @ covariance @ root)
    variances = added[:, :, None] + np.exp(-_LOG_TAILS)
    log_weights = log_softmax(freedom / 2 * (_LOG_TAILS - np.exp(_LOG_TAILS)))
    squares = (residuals @ root @ axes) ** 2 @ (1 / variances)
    terms = log_weights - (squares + np.log(2 * np.pi * variances).sum(axis=1)[:, None]) / 2
    return normalised(terms)[1].T + log_det / 2


def outlier_variances(variances: Floats) -> Floats:
    """Wider than all trials along each axis, and wide along the minor axes too."""
    return 2 * (variances + variances.mean())


def log_outlier(scores: Floats, variances: Floats, priors: StrategyPriors) -> Floats:
    """The joint log density of being an outlier and having these scores."""
    wide = outlier_variances(variances)
    squares = (scores**2 / wide).sum(axis=1)
    density = log_student(squares, -np.log(wide).sum(), OUTLIER_FREEDOM, len(wide))
    return np.log(priors.outlier_share) + density


def squared_distances(residuals: Floats, precision: Floats) -> Floats:
    """`(n, K)` from `(K, n, d)` residuals."""
    return np.einsum("knd,knd->nk", residuals @ precision, residuals)


def log_joint(
    squares: Floats,
    log_det: Floats,
    log_shares: Floats,
    outlier: Floats,
    priors: StrategyPriors,
    n_axes: int,
) -> Floats:
    """`(n, K + 1)` log densities of each trial with each label. The last label is the outliers'."""
    density = log_student(squares, log_det, priors.tail_freedom, n_axes)
    return np.column_stack([density + log_shares + np.log1p(-priors.outlier_share), outlier])


def normalised(log_weights: Floats) -> tuple[Floats, Floats]:
    """Probabilities along the last axis, and the logarithm of the weights' sum."""
    largest = log_weights.max(axis=-1, keepdims=True)
    weights = np.exp(log_weights - largest)
    total = weights.sum(axis=-1, keepdims=True)
    return weights / total, (largest + np.log(total))[..., 0]


def choose(probabilities: Floats, rng: np.random.Generator) -> Integers:
    """One draw from each distribution along the last axis."""
    below = probabilities.cumsum(axis=-1) < rng.random((*probabilities.shape[:-1], 1))
    return np.minimum(below.sum(axis=-1), probabilities.shape[-1] - 1)


class CovariancePrior:
    """A Wishart precision. The mean covariance is `(least_spread^2 + spread^2) diag(form)`."""

    def __init__(self, priors: StrategyPriors, weight: int, form: Floats) -> None:
        self._least, self._weight, self.n_axes = priors.least_spread, weight, len(form)
        self.freedom, self.units = self.n_axes + 1 + weight, np.sqrt(np.outer(form, form))
        self.spreads = priors.spread * np.exp(priors.spread_uncertainty * _COARSE)
        self.scatters = weight * (self._least**2 + self.spreads**2)
        self.log_form = float(np.log(form).sum())
        self.log_weights = log_softmax(-(_COARSE**2) / 2) + (
            self.freedom * self.n_axes / 2 * np.log(self.scatters)
            - gammaln((self.freedom - np.arange(self.n_axes)) / 2).sum()
        )

    @classmethod
    def within(cls, data: Observations, priors: StrategyPriors) -> "CovariancePrior":
        """Of the trials in a component: a sphere."""
        return cls(priors, priors.roundness, np.ones(len(data.variances)))

    @classmethod
    def between(cls, data: Observations, priors: StrategyPriors) -> "CovariancePrior":
        """Of the people: halfway between a sphere and the shape of all trials."""
        sds = np.sqrt(data.variances)
        return cls(priors, priors.person_roundness, sds / sds.mean())

    def divisor(self, spread: Any) -> Any:
        """A precision is a standard Wishart matrix divided by this. `spread` may be symbolic."""
        return (self._weight * (self._least**2 + spread**2))[..., None, None] * self.units


class CovariancePosterior:
    """Of several precisions and their spreads, given `(K, d, d)` scatters of `(K,)` rows."""

    def __init__(self, prior: CovariancePrior, scatter: Floats, count: Floats) -> None:
        self._prior, self._count, self._freedom = prior, count, prior.freedom + count
        variances, self._axes = np.linalg.eigh(scatter / prior.units)
        self._totals = prior.scatters[:, None] + variances[:, None]  # (K, grid, d)
        self._log_dets = np.log(self._totals).sum(axis=2)
        self._halves = (self._freedom[:, None] - np.arange(prior.n_axes)) / 2
        self._weights, self._log_sum = normalised(
            prior.log_weights - self._freedom[:, None] / 2 * self._log_dets
        )

    def log_evidence(self) -> float:
        """The density of the rows, with the precisions and spreads integrated out."""
        constant = (
            self._count.sum() * (self._prior.n_axes * np.log(np.pi) + self._prior.log_form) / 2
        )
        return float(self._log_sum.sum() + gammaln(self._halves).sum() - constant)

    def means(self) -> tuple[Floats, Floats, Floats]:
        """Of the spreads, the precisions, and the precisions' log determinants."""
        along = self._freedom[:, None, None] * (self._weights[:, None] @ (1 / self._totals))
        log_det = (digamma(self._halves) + np.log(2)).sum(axis=1)
        log_det -= (self._weights * self._log_dets).sum(axis=1)
        precision = self._axes * along @ self._axes.mT / self._prior.units
        return self._weights @ self._prior.spreads, precision, log_det - self._prior.log_form

    def draw(self, rng: np.random.Generator) -> tuple[Floats, Floats, Floats]:
        """The same quantities, by Bartlett's decomposition."""
        at, diagonal = choose(self._weights, rng), np.arange(self._prior.n_axes)
        totals, squares = self._totals[np.arange(len(at)), at], 2 * rng.gamma(self._halves)
        triangle = np.tril(rng.standard_normal(self._axes.shape))
        triangle[:, diagonal, diagonal] = np.sqrt(squares)
        root = self._axes / np.sqrt(totals)[:, None] @ triangle
        log_det = np.log(squares / totals).sum(axis=1) - self._prior.log_form
        return self._prior.spreads[at], root @ root.mT / self._prior.units, log_det


def log_normal_grid(median: float) -> tuple[Floats, Floats]:
    """Values of a scalar with a log-normal prior, and their log prior probabilities."""
    return median * np.exp(SCALE_UNCERTAINTY * _FINE), _LOG_FINE


def on_grid(values: Floats, log_weights: Floats, rng: Random) -> tuple[float, float]:
    """A draw or the geometric mean, and what integrating adds to the log density there."""
    weights, log_sum = normalised(log_weights)
    at = int(choose(weights, rng) if rng else np.rint(weights @ np.arange(len(values))))
    return float(values[at]), float(log_sum - log_weights[at] + _LOG_FINE[at])


def effect_sd(squares: float, count: float, median: float, rng: Random) -> tuple[float, float]:
    """`on_grid` for the SD of `count` normal effects, given their sum of squares."""
    sds, log_prior = log_normal_grid(median)
    return on_grid(sds, log_prior - count * np.log(sds) - squares / (2 * sds**2), rng)


def flexibility_given(
    tables: float, totals: Floats, priors: StrategyPriors, rng: Random
) -> tuple[float, float]:
    """`on_grid` for the concentration of people's shares, given Chinese restaurant tables."""
    values, log_prior = log_normal_grid(priors.flexibility)
    sizes, n_people = np.unique(totals.round(), return_counts=True)
    seating = (gammaln(values[:, None]) - gammaln(values[:, None] + sizes)) @ n_people
    return on_grid(values, log_prior + tables * np.log(values) + seating, rng)


def _gaussian(covariance: Floats, shift: Floats, rng: Random) -> Floats:
    """The mean `covariance @ shift`, or a draw about it."""
    value = covariance @ shift[..., None]
    if rng:
        value += np.linalg.cholesky(covariance) @ rng.standard_normal(value.shape)
    return value[..., 0]


def log_det_sum(matrices: Floats) -> float:
    """The sum of the matrices' log determinants."""
    return float(np.linalg.slogdet(matrices)[1].sum())


def cell_sums(data: Observations, weights: Floats, values: Floats) -> tuple[Floats, Floats]:
    """By person and component, the sums of `(n, K)` weights and of weighted `(n, d)` values."""
    if not data.has_people:
        return weights.sum(axis=0)[None], (weights.T @ values)[None]
    return data.by_person(weights), data.by_person(weights[:, :, None] * values[:, None])


class PersonBlocks:
    """Gaussian elimination of each person's interactions, and then of their own effect."""

    def __init__(
        self, precision: Floats, shift: Floats, person_precision: Floats, interaction_sd: float
    ) -> None:
        """`precision` `(P, K, d, d)` and `shift` `(P, K, d)` come from the likelihood."""
        prior = np.eye(shift.shape[2]) / interaction_sd**2
        self.interaction_covariance = np.linalg.inv(precision + prior)
        self.kept = self.interaction_covariance / interaction_sd**2  # of a change in a cell's prior
        self.precision = prior - self.kept / interaction_sd**2
        self.shift = (self.kept @ shift[..., None])[..., 0]
        self.person_covariance = np.linalg.inv(person_precision + self.precision.sum(axis=1))
        self._own_shift = shift

    def log_integrals(self) -> Floats:
        """`(P,)` what integrating over the effects adds to the log likelihood, less a constant."""
        total = 0.0
        for covariance, shift in (
            (self.interaction_covariance, self._own_shift),
            (self.person_covariance[:, None], self.shift.sum(axis=1, keepdims=True)),
        ):
            squares = (shift * _gaussian(covariance, shift, None)).sum(axis=2)
            total += (squares + np.linalg.slogdet(covariance)[1]).sum(axis=1) / 2
        return np.asarray(total)


class Covariances(NamedTuple):
    """Of the Gaussian over locations and people's effects."""

    cell: Floats  # (P, K, d, d) of each person's mean in each component
    location: Floats  # (K, d, d)
    person: Floats  # (d, d) summed over people
    interaction: float  # the sum of all their variances
    log_det: float  # of the whole covariance matrix


class MeansPosterior:
    """The joint Gaussian of the locations, the person effects and the interactions."""

    def __init__(
        self,
        data: Observations,
        sums: tuple[Floats, Floats],
        precision: Floats,
        person_precision: Floats,
        interaction_sd: float,
        rng: Random,
    ) -> None:
        """`sums` are the `cell_sums` of the scores less their drift."""
        likelihood = sums[0][:, :, None, None] * precision
        shift = (precision @ sums[1][..., None])[..., 0]
        n_people, n_components, n_axes = shift.shape
        prior = np.diag(1 / data.variances)
        self.person, self.interaction = np.zeros((n_people, n_axes)), np.zeros(shift.shape)
        self._blocks = None
        if not data.has_people:
            self._covariance = np.linalg.inv(likelihood[0] + prior)
            self.location = _gaussian(self._covariance, shift[0], rng)
            return
        blocks = self._blocks = PersonBlocks(likelihood, shift, person_precision, interaction_sd)
        coupling = blocks.precision.transpose(0, 2, 1, 3).reshape(n_people, n_axes, -1)
        self._slope = -blocks.person_covariance @ coupling  # of a person's effect on the locations
        slope, each = self._slope.reshape(n_people * n_axes, -1), np.arange(n_components)
        joint = coupling.reshape(slope.shape).T @ slope
        diagonal = joint.reshape(n_components, n_axes, n_components, n_axes)
        diagonal[each, :, each] += blocks.precision.sum(axis=0) + prior
        self._covariance, own = np.linalg.inv(joint), blocks.shift.sum(axis=1)
        stacked = _gaussian(
            self._covariance, blocks.shift.sum(axis=0).ravel() + own.ravel() @ slope, rng
        )
        self.location = stacked.reshape(n_components, n_axes)
        self.person = _gaussian(blocks.person_covariance, own, rng) + self._slope @ stacked
        expected = likelihood @ (self.location + self.person[:, None])[..., None]
        self.interaction = _gaussian(blocks.interaction_covariance, shift - expected[..., 0], rng)

    @property
    def cells(self) -> Floats:
        """`(P, K, d)` each person's mean in each component."""
        return self.location + self.person[:, None] + self.interaction

    def covariances(self) -> Covariances:
        """The second moments that variational Bayes needs."""
        whole, blocks, (n_components, n_axes) = self._covariance, self._blocks, self.location.shape
        if blocks is None:
            return Covariances(whole[None], whole, np.zeros(0), 0.0, log_det_sum(whole))
        location = np.einsum("kakb->kab", whole.reshape(2 * (n_components, n_axes)))
        cross = self._slope @ whole
        person = blocks.person_covariance + cross @ self._slope.mT
        cross = cross.reshape(-1, n_axes, n_components, n_axes).transpose(0, 2, 1, 3)
        both = location + person[:, None] + cross + cross.mT
        own, lost = blocks.interaction_covariance, np.eye(n_axes) - blocks.kept
        return Covariances(
            own + blocks.kept @ both @ blocks.kept,
            location,
            person.sum(axis=0),
            float(np.einsum("pkaa->", own) + (lost @ both * lost).sum()),
            sum(map(log_det_sum, (whole, blocks.person_covariance, own))),
        )


def drift_of(data: Observations, drift: Floats) -> Floats:
    """`(n, d)` each trial's drift, from the `(Q, P, d)` coefficients."""
    return np.einsum("nq,qnd->nd", data.cosines, drift[:, data.person])


def without_drift(data: Observations, drift: Floats) -> Floats:
    """`(n, d)` the scores less their drift."""
    return data.scores - drift_of(data, drift) if len(drift) else data.scores


def residuals_of(data: Observations, cells: Floats, drift: Floats) -> Floats:
    """`(K, n, d)` each trial less its person's mean in each component, and less its drift."""
    scores = without_drift(data, drift)
    return scores - (cells[data.person] if data.has_people else cells).transpose(1, 0, 2)


def update_drift(
    data: Observations,
    drift: Floats,
    cells: Floats,
    weights: Floats,
    precision: Floats,
    drift_sd: float,
    rng: Random,
) -> Floats:
    """Update `drift` in place, a cosine at a time, and return the `(Q, P, d, d)` covariances."""
    (n_cosines, n_people, n_axes), cosines = drift.shape, data.cosines
    pull = np.einsum("nk,knd->nd", weights, residuals_of(data, cells, drift) @ precision)
    slopes = data.by_person(cosines[:, :, None] * pull[:, None])  # (P, Q, d)
    overlap = data.by_person(
        (cosines[:, :, None] * cosines[:, None])[..., None] * weights[:, None, None]
    )
    curvature = overlap @ precision.reshape(len(precision), -1)
    curvature = curvature.reshape(n_people, n_cosines, n_cosines, n_axes, n_axes)
    prior = 1 / (drift_sd**2 * data.variances)
    covariances = np.linalg.inv(np.einsum("pqqab->qpab", curvature) + np.diag(prior))
    noise = _gaussian(covariances, np.zeros(drift.shape), rng)
    for q in range(n_cosines):
        change = _gaussian(covariances[q], slopes[:, q] - prior * drift[q], None) + noise[q]
        drift[q] += change
        slopes -= _gaussian(curvature[:, :, q], change[:, None], None)
    return covariances
