"""From the trials' conditions to the columns of a regression."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, compress, product

import numpy as np
import pandas as pd
import xarray as xr

from bayesmotion.arrays import Flags, Floats, Integers
from bayesmotion.curves.formulas import FormulaDesign, RandomTerm, table_of
from bayesmotion.strategies.comparisons.metadata import condition, levels_of, people_of
from bayesmotion.strategies.comparisons.multilevel import HABIT_SD, SLOPE_SD, Grouping
from bayesmotion.trials.subjects import subject_name

_MOST_TERMS = 30
PEOPLE = "subject_sd", "slope_sd"  # the SDs of people's habits and of their responses


@dataclass(frozen=True)
class CentredTerms:
    """An intercept, then a centred column for each term."""

    terms: list[str]
    conditions: list[str]  # that each term is part of
    matrix: Floats  # (trial, 1 + term)
    step: Floats  # (term,) how much of the user's unit makes 1 in the matrix
    # For each term, the `(2, trial, 1 + term)` matrix with all trials at its low and high value.
    # None for an interaction.
    settings: list[Floats | None]

    @classmethod
    def of(cls, trials: xr.DataArray, conditions: Sequence[str]) -> "CentredTerms":
        """From names of coordinates, and interactions such as ``"load:brace"``."""
        if not conditions:
            raise ValueError("name at least one condition, such as 'brace'")
        parts = [[c] if c in trials.coords else str(c).split(":") for c in conditions]
        coded = {name: _coded(trials, name) for names in parts for name in names}
        terms = [
            list(zip(names, labels, strict=True))
            for names in parts
            for labels in product(*(coded[name][0] for name in names))
        ]
        if len(terms) > _MOST_TERMS:
            raise ValueError(f"the conditions make {len(terms)} terms; the limit is {_MOST_TERMS}")

        def matrix(given: dict[str, Floats]) -> Floats:
            columns = [np.ones(len(trials))]
            for term in terms:
                factors = [
                    given.get(label, coded[n][0][label]) - coded[n][0][label].mean()
                    for n, label in term
                ]
                columns.append(np.prod(factors, axis=0))
            return np.stack(columns, axis=1)

        def settings(name: str, label: str) -> Floats:
            columns, step = coded[name]
            if step is not None:
                return np.stack([matrix({}), matrix({label: columns[label] + 1 / step})])
            base = {other: np.zeros(len(trials)) for other in columns}
            return np.stack([matrix(base), matrix(base | {label: np.ones(len(trials))})])

        names = [":".join(label for _, label in term) for term in terms]
        if np.linalg.matrix_rank(matrix({})) <= len(terms):
            raise ValueError(f"these trials cannot tell apart the effects of {', '.join(names)}")
        return cls(
            names,
            [":".join(name for name, _ in term) for term in terms],
            matrix({}),
            np.array([np.prod([coded[name][1] or 1.0 for name, _ in term]) for term in terms]),
            [settings(*term[0]) if len(term) == 1 else None for term in terms],
        )

    def varying_within(self, level: Integers) -> Flags:
        """For each term, whether it varies within any of these levels."""
        first = np.unique(level, return_index=True)[1][level]
        return (self.matrix != self.matrix[first]).any(axis=0)[1:]


def multilevel_design(
    trials: xr.DataArray, conditions: str | Sequence[str]
) -> tuple[CentredTerms, list[Grouping]]:
    """The terms of a formula or a list of conditions, and which vary between which groups.

    Unless a formula names the people, each has an intercept and every slope that they can have.
    """
    random: list[RandomTerm] = []
    products: dict[str, list[str]] = {}
    if not isinstance(conditions, str):
        terms = CentredTerms.of(trials, conditions)
    elif conditions in trials.coords or all(n in trials.coords for n in conditions.split(":")):
        terms = CentredTerms.of(trials, [conditions])
    else:
        design = FormulaDesign(conditions, table_of(trials))
        random, (columns, products) = design.random, _products(design)
        listed = list(dict.fromkeys(name for names in products.values() for name in names))
        terms = CentredTerms.of(trials.assign_coords(columns), listed)

    people, subject = people_of(trials)[0], subject_name(trials)
    factors = {t.factor: (people if t.factor == subject else t.level, set[str]()) for t in random}
    for term in random:
        if (slope := term.name.split("|")[0]) != "1":
            if slope not in products:
                raise ValueError(f"{term.name} takes {slope} among the formula's fixed terms")
            factors[term.factor][1].update(products[slope])
    if subject is not None and people.any():
        factors.setdefault(subject, (people, set(terms.conditions)))

    groupings = []
    for factor, (level, slopes) in sorted(factors.items(), key=lambda item: -item[1][0].max()):
        names = PEOPLE if factor == subject else (f"sd_{factor}", f"slope_sd_{factor}")
        groupings.append(Grouping(names[0], HABIT_SD, level, np.zeros(1, dtype=np.int64)))
        varies = terms.varying_within(level) & np.isin(terms.conditions, list(slopes))
        varying = list(dict.fromkeys(compress(terms.conditions, varies)))
        for name in varying:
            own = 1 + np.flatnonzero(varies & (np.array(terms.conditions) == name))
            groupings.append(Grouping(names[1], SLOPE_SD, level, own, name * (len(varying) > 1)))
    return terms, groupings


def _products(design: FormulaDesign) -> tuple[dict[str, tuple], dict[str, list[str]]]:
    """Coordinates for a formula's variables and calls, and each term as products of them.

    An interaction brings the lower terms that its columns span, as `a / x` brings `x`.
    """
    columns: dict[str, tuple] = {}
    products: dict[str, list[str]] = {}
    for term, parts in design.components().items():
        columns |= {name: ("trial", v) for part in parts for name, v in part.items()}
        lower = (own for size in range(1, len(parts)) for own in combinations(parts, size))
        products[term] = [
            ":".join(names)
            for own in [*filter(design.spans, lower), parts]
            for names in product(*own)
        ]
    return columns, products


def _coded(trials: xr.DataArray, name: str) -> tuple[dict[str, Floats], float | None]:
    """A condition's columns by name, and the user's units in 1 of them if it is a quantity."""
    values = condition(trials, name)
    if name == subject_name(trials):
        raise ValueError(f"{name} is not a condition: every subject has an effect already")
    quantity = values.dtype.kind in "iuf"
    missing = ~np.isfinite(values) if quantity else pd.isna(values)
    if missing.any():
        raise ValueError(f"{name} is missing in {missing.sum()} of the trials")
    levels = levels_of(values)
    if len(levels) == 1:
        raise ValueError(f"{name} is {levels[0]!r} in all these trials, so it can have no effect")
    if quantity and len(levels) > 2:
        step = 2 * float(values.std())  # then it spreads like a balanced switch
        return {name: values / step}, step
    codes, switch = pd.factorize(values, sort=True)[0], levels == [0, 1]
    return {
        name if switch else f"{name}[{level}]": 1.0 * (codes == code)
        for code, level in enumerate(levels[1:], 1)
    }, None
