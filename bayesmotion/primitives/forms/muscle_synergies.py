"""Synchronous NMF, whose synergies may differ between people and between groups or conditions."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import helmert

from bayesmotion.arrays import Floats, Integers
from bayesmotion.inference.supports import Point
from bayesmotion.primitives.forms.base import Evaluation, Labelled, VolumeTerm
from bayesmotion.primitives.forms.channel_patterns import ChannelPatterns
from bayesmotion.primitives.kernels.curvature import BlockCurvature, loading_log_volume
from bayesmotion.primitives.kernels.densities import Normal

_BETWEEN_PEOPLE_LOG_SD = 0.75  # differences between people lie within about fourfold of the median
_FAINT = -2.5  # the log size from which a surplus synergy is searched


@dataclass(frozen=True, kw_only=True)
class MuscleSynergies(ChannelPatterns):
    """A set of trials is one person at one level of the coordinate `by`.

    Its parameters are the population's plus the person's `deviations`. With levels, the `effects`
    of their contrasts are added too, and each person also deviates from those.
    """

    positive_sources: bool = True
    positive_weights: bool = True
    pooled: bool = False
    by: str | None = None

    @cached_property
    def _people(self) -> Integers:
        people = None if self.pooled else self.signals.people
        return np.zeros(len(self.values), dtype=np.int64) if people is None else people

    @cached_property
    def hierarchical(self) -> bool:
        """Whether each person has synergies of their own."""
        return bool(self._people.any())

    @cached_property
    def _sets(self) -> tuple[Integers, Integers]:
        """Each set's person and level, and each trial's set."""
        levels = self.signals.levels(self.by)[0] if self.by else np.zeros_like(self._people)
        return np.unique([self._people, levels], axis=1, return_inverse=True)

    @cached_property
    def trial_set(self) -> Integers:
        return self._sets[1]

    @cached_property
    def contrasts(self) -> Floats:
        """`(level, term)`: ones, then contrasts. Two levels differ by a vector of length 1."""
        n_levels = self._sets[0][1].max() + 1
        return np.column_stack([np.ones(n_levels), helmert(n_levels).T / math.sqrt(2)])

    @cached_property
    def _design(self) -> Floats:
        """`(set, person, term)`."""
        people, levels = self._sets[0]
        return np.eye(people.max() + 1)[people, :, None] * self.contrasts[levels, None]

    @cached_property
    def _shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the population's parameters."""
        return {name: prior.shape for name, prior in super().source_priors(None).items()}

    @cached_property
    def _kinds(self) -> Integers:
        """Whether each of those is a log loading (0), a log size (1) or part of the mixing (2)."""
        return np.repeat(np.arange(3), list(map(math.prod, self._shapes.values())))

    @property
    def n_hyperparameters(self) -> int:
        return (6 if self.by else 3) * self.hierarchical

    def between_people(self, hyperparameters: Any, xp: Any = np) -> Any:
        """The SD of people's deviations in each kind of parameter, then in the effects on each."""
        return self.priors.between_people * xp.exp(_BETWEEN_PEOPLE_LOG_SD * hyperparameters)

    def source_priors(self, hyperparameters: Any, xp: Any = np) -> dict[str, Normal]:
        priors, (_, n_people, n_terms) = super().source_priors(None), self._design.shape
        if self.by:
            priors["effects"] = Normal(0.0, self.priors.effect_sd, (n_terms - 1, len(self._kinds)))
        if self.hierarchical:
            kinds = np.r_[self._kinds, np.tile(3 + self._kinds, n_terms - 1)]
            sd = self.between_people(hyperparameters, xp)[kinds]
            priors["deviations"] = Normal(0.0, sd, (n_people, len(kinds)))
        return priors

    def _terms(self, point: Point) -> Floats:
        """`(person, term, parameter)`, with the population in place of a last person."""
        shared = np.concatenate(
            [point[n].ravel() for n in (*self._shapes, "effects") if n in point]
        )
        deviations = point.get("deviations", np.zeros((1, len(shared))))
        terms = np.vstack([shared + deviations, shared])
        return terms.reshape(len(terms), len(self.contrasts), len(self._kinds))

    def _named(self, parameters: Floats) -> Point:
        return {
            name: parameters[..., self._kinds == kind].reshape(parameters.shape[:-1] + shape)
            for kind, (name, shape) in enumerate(self._shapes.items())
        }

    def set_parameters(self, point: Point) -> Point:
        return self._named(np.tensordot(self._design, self._terms(point)[:-1]))

    def set_parameters_back(self, by_parameters: Point) -> Point:
        by_set = np.hstack([values.reshape(self.n_sets, -1) for values in by_parameters.values()])
        by_terms = np.tensordot(self._design, by_set, (0, 0))
        shared = by_terms.sum(axis=0)
        return self._named(shared[0]) | {"effects": shared[1:], "deviations": by_terms}

    def source_information(self, point: Point, at: Evaluation) -> Floats:
        informations = super().source_information(point, at)
        if not self.by:
            return informations
        people, levels = self._sets[0]
        size = len(self.contrasts) * len(self._kinds)
        by_person = np.zeros((people.max() + 1, size, size))
        for person, row, matrix in zip(people, self.contrasts[levels], informations, strict=True):
            by_person[person] += np.kron(np.outer(row, row), matrix)
        return by_person

    def volume_term(self, start: Point, curvature: BlockCurvature) -> VolumeTerm:
        """Small loadings and unlike synergies leave the log loadings more room.

        The joint mode ignores that, and so has synergies that are too alike.
        """
        variance = 1 / (self.priors.loading_shape * self.n_sets)
        if self.hierarchical:
            variance = self.between_people(start["hyperparameters"])[0] ** 2

        def term(point: Point, at: Evaluation) -> tuple[float, Point]:
            factors, rows, noise = self.factors(point), at.rows, at.noise
            powers = variance * rows.counts * rows.gains
            totals = np.bincount(rows.source_set, powers)
            scales = noise.channels.inverse_sd[:, None] * np.sqrt(totals)[:, None, None]
            value, by_scaled, by_mixings = loading_log_volume(
                factors.sized * scales, factors.mixings
            )
            by_logs = (by_scaled * factors.sized * scales).sum(axis=1) / 2
            noise.channels.by_log -= by_logs
            by_gains = powers * (by_logs.sum(axis=1) / totals)[rows.source_set]
            gradient = self.factors_back(factors, by_scaled * scales, by_mixings)
            gradient |= self.spectra_back(point, noise, by_gains)
            return value, gradient | {n: g - at.gradient[n] for n, g in noise.gradient().items()}

        return term if self.order else super().volume_term(start, curvature)

    def with_faint_synergy(self, point: Point) -> Point:
        """From a point of the order below: its synergies, after a flat and faint one."""
        is_old = np.concatenate(
            [np.arange(self.order).repeat(self.n_columns), np.arange(self.order), self._triangle[1]]
        ).astype(bool)
        shared = np.where(self._kinds == 1, _FAINT, 0.0)
        shared[self._kinds == 0] = self.source_priors(point["hyperparameters"])["log_sources"].mean
        shared[is_old] = np.concatenate([point[name].ravel() for name in self._shapes])
        point = point | self._named(shared)
        for name in point.keys() & {"effects", "deviations"}:
            old = point[name]
            n_terms = len(self.contrasts) if name == "deviations" else 1
            new = np.zeros((len(old), n_terms, len(is_old)))
            new[..., is_old] = old.reshape(len(old), n_terms, is_old.sum())
            point[name] = new.reshape(len(old), -1)
        return point

    def of_one_person(self, point: Point, person: int | None) -> tuple[ChannelPatterns, Point]:
        known = person is not None and self.hierarchical
        own = {name: point[name] for name in point.keys() - {"effects", "deviations"}}
        own |= self._named(self._terms(point)[person if known else -1, 0])
        if "channel_noise" in point:
            sets = self._sets[0][0] == person if known else slice(None)
            own["channel_noise"] = point["channel_noise"][sets].mean(axis=0, keepdims=True)
        return replace(self, pooled=True, by=None), own

    def _synergies(self, parameters: Floats) -> tuple[Floats, Floats]:
        """In the user's units with a root mean square of 1, and the one that each had."""
        loadings = self.in_user_units(np.exp(self._named(parameters)["log_sources"]))
        sizes = np.sqrt(np.mean(loadings**2, axis=-1, keepdims=True))
        return loadings / sizes, sizes

    def level_synergies(self, point: Point) -> Floats:
        """The population's at each level, as `(level, source, channel)`."""
        return self._synergies(self.contrasts @ self._terms(point)[-1])[0]

    def draw_factors(self, point: Point, rng: np.random.Generator | None) -> Labelled:
        terms, dims = self._terms(point), ("source", "channel")
        sizes = self._synergies(np.tensordot(self._design, terms[:-1]))[1]
        synergies, weights = self._synergies(terms[:, 0])[0], self.draw_weights(point, rng)
        offsets, people = (
            self.baselines(self.factors(point).loadings, weights),
            self._design[..., 0],
        )
        drawn: Labelled = {
            "sources": (dims, synergies[-1]),
            "weights": (("trial", "time", "source"), weights * sizes[self.trial_set].mT),
            "offset": (("channel",), offsets.mean(axis=0)),
        }
        if self.hierarchical:
            drawn["person_sources"] = ("person", *dims), synergies[:-1]
            drawn["person_offset"] = (
                ("person", "channel"),
                people.T @ offsets / people.sum(0)[:, None],
            )
            drawn["between_people_sd"] = (), self.between_people(point["hyperparameters"])[0]
        if self.by:
            drawn["level_sources"] = ("level", *dims), self.level_synergies(point)
        return drawn | self.noise_summary(self.whitening(point))
