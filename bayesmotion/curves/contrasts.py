"""Means of groups of trials and their differences, with people or trials as the independent units.

Under the reference prior such a mean has Student's t for its posterior. Each unit's influence on
it is kept, and carries the correlations between channels and between phases of the movement.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from bayesmotion.arrays import Flags, Floats, Integers

_MOST_UNITS = 400  # more are pooled, which costs no precision that matters and keeps time linear
_MOST_FOLDS = 50  # of a jackknife
_SIGN_FLIPS = 1000
_LIMITS = 200  # that are tried for a band, from the pointwise one to Bonferroni's


@dataclass(frozen=True)
class Estimate:
    """A mean or a difference of means, of any shape."""

    value: Floats
    influence: Floats  # (unit, ...): its squares sum to the variance of `value`
    freedom: float

    @property
    def error(self) -> Floats:
        """The standard error."""
        return np.sqrt((self.influence**2).sum(axis=0))

    def interval(self, probability: float) -> tuple[Floats, Floats]:
        """The central credible interval of each element."""
        reach = stdtrit(self.freedom, (1 + probability) / 2) * self.error
        return self.value - reach, self.value + reach

    def band(self, probability: float, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """For `(time, channel)`, limits that hold each channel's whole curve with `probability`.

        The largest t statistic over time gets its distribution from flipping the units' signs.
        That overstates it for groups of unequal size, so it is capped by Hunter's bound.
        """
        n_units, n_times = self.influence.shape[:2]
        error = self.error
        signs = rng.choice([-1.0, 1.0], (_SIGN_FLIPS, n_units))
        unit = (self.influence / np.where(error > 0, error, 1)).transpose(2, 0, 1).copy()
        largest = np.array([np.quantile(np.abs(signs @ u).max(axis=1), probability) for u in unit])
        n = self.freedom + 1
        critical = largest * np.sqrt(self.freedom / np.maximum(n - largest**2, 1e-12))
        tail = (1 - probability) / 2
        pointwise, bonferroni = stdtrit(self.freedom, [1 - tail, 1 - tail / n_times])
        t = np.geomspace(pointwise, bonferroni, _LIMITS)
        # To pass `t`, a curve starts above it or crosses it, which takes turning the influences.
        steps = np.minimum(np.linalg.norm(np.diff(unit), axis=1) / 2, 1)
        turns = np.arcsin(steps).sum(axis=1) / np.pi
        per_turn = (1 + t**2 / self.freedom) ** ((1 - self.freedom) / 2)
        bound = np.interp(turns, (tail - stdtr(self.freedom, -t)) / per_turn, t)
        reach = np.clip(critical, t[0], bound) * error
        return self.value - reach, self.value + reach

    def errors(self, n_draws: int, rng: np.random.Generator) -> Floats:
        """`(draw, ...)` posterior deviations from `value`."""
        noise = rng.standard_normal((n_draws, len(self.influence)))
        noise *= np.sqrt(self.freedom / rng.chisquare(self.freedom, (n_draws, 1)))
        return np.tensordot(noise, self.influence, 1)


@dataclass(frozen=True)
class Contrast:
    """One group's mean, or a second group's less the first's, as a linear map of the trials."""

    weights: Floats  # (trial,)
    residuals: Floats  # (unit, trial): from the trials to each unit's influence
    units: Integers  # (trial,)
    paired: bool
    by_person: tuple[bool, ...]  # for each group, whether its units are people rather than trials
    most_freedom: float = np.inf

    @classmethod
    def of(
        cls,
        member: Flags,
        probability: Floats,
        people: Integers,
        people_are_units: bool,
        pair: bool = True,
    ) -> "Contrast":
        """From the `(group, trial)` members of one or two groups, and their probabilities.

        Two groups are paired if at least half of the people, and at least two, are in both.
        Then only those people count. Wherever people are paired or are the units, each counts
        the same, however many trials they have.
        """
        present = [np.unique(people[own]) for own in member]
        both, either = np.intersect1d(present[0], present[-1]), np.union1d(present[0], present[-1])
        paired = pair and len(member) == 2 and len(both) >= max(2, len(either) / 2)
        if paired:
            present = [both, both]
            # A person's single trial shows no spread of its own.
            people_are_units |= any(np.bincount(people[own])[both].min() < 2 for own in member)
        by_person = tuple(people_are_units and len(ids) > 1 for ids in present)
        pooled = member[list(by_person)].any(axis=0)
        labels = np.where(
            pooled | all(by_person), people, people.max() + 1 + np.arange(len(people))
        )
        units = np.unique(labels, return_inverse=True)[1] % _MOST_UNITS

        weights, residuals = np.zeros(len(people)), np.zeros((units.max() + 1, len(people)))
        signs = (1.0,) if len(member) == 1 else (-1.0, 1.0)
        for sign, weight, ids, between in zip(signs, probability, present, by_person, strict=True):
            cells = weight * (people == ids[:, None]) if between or paired else weight[None]
            cells = cells / cells.sum(axis=1, keepdims=True)
            weights += sign * cells.mean(axis=0)
            n = len(cells)
            if between:
                own = units[[np.flatnonzero((people == i) & (weight > 0))[0] for i in ids]]
                np.add.at(
                    residuals, own, sign * (cells - cells.mean(axis=0)) / np.sqrt(n * (n - 1))
                )
                continue
            for cell in cells:
                share = sign * cell / n / np.sqrt(max(1 - cell @ cell, 1e-12))
                residuals[units, np.arange(len(units))] += share
                residuals -= np.outer(np.bincount(units, share, len(residuals)), cell)
        # Against one person, the error comes mostly from how the others differ.
        mixed = any(by_person) and not all(by_person)
        most_freedom = max(map(len, present)) - 1.0 if mixed else np.inf
        return cls(weights, residuals, units, paired, by_person, most_freedom)

    @property
    def freedom(self) -> float:
        """Satterthwaite's degrees of freedom, from the design alone."""
        gram = self.residuals @ self.residuals.T
        freedom = np.trace(gram) ** 2 / max((gram**2).sum(), 1e-300)
        return float(np.clip(freedom, 1.0, self.most_freedom))

    def estimate(self, values: Floats) -> Estimate:
        """The contrast of `(trial, ...)` values."""
        value, influence = (np.tensordot(m, values, 1) for m in (self.weights, self.residuals))
        return Estimate(value, influence, self.freedom)


def folds_of(units: Integers, most: int = _MOST_FOLDS) -> Integers:
    """A fold for each trial, numbered from 0, that keeps every unit whole.

    Units are shuffled first: dealt out in a study's own order, the folds would be too alike.
    """
    numbers = np.unique(units, return_inverse=True)[1]
    return np.random.default_rng(0).permutation(numbers.max() + 1)[numbers] % most


def jackknife(statistic: Callable[[Flags], Floats], n_folds: int) -> Estimate:
    """A smooth statistic of the folds that are flagged, with its error from leaving out each."""
    value = statistic(np.ones(n_folds, dtype=bool))
    if n_folds < 2:
        return Estimate(value, np.full((1, *value.shape), np.nan), 1.0)
    without = np.array([statistic(kept) for kept in ~np.eye(n_folds, dtype=bool)])
    influence = (without - without.mean(axis=0)) * np.sqrt((n_folds - 1) / n_folds)
    return Estimate(value, influence, n_folds - 1.0)
