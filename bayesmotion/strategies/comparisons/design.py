"""From the trials' conditions to the columns of a regression."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.curves.formulas import FormulaDesign, table_of
from bayesmotion.strategies.comparisons.metadata import condition, levels_of
from bayesmotion.trials.subjects import subject_name

_MOST_TERMS = 30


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


def expanded(
    trials: xr.DataArray, conditions: str | Sequence[str]
) -> tuple[xr.DataArray, list[str], set[str] | None]:
    """A formula as a list of conditions, with coordinates for any functions that it calls.

    Also returns the conditions in which people differ, if the formula says which.
    """
    if not isinstance(conditions, str):
        return trials, list(conditions), None
    if conditions in trials.coords:
        return trials, [conditions], None
    design, subject = FormulaDesign(conditions, table_of(trials)), subject_name(trials)
    if others := [term.name for term in design.random if term.factor != subject]:
        raise ValueError(f"strategy_effects has random terms for people only, and not {others[0]}")
    products: dict[str, list[str]] = {}
    columns: dict[str, tuple] = {}
    for term, parts in design.components().items():
        columns |= {name: ("trial", v) for part in parts for name, v in part.items()}
        products[term] = [":".join(names) for names in product(*parts)]
    slopes = {name for t in design.random for name in products.get(t.name.split("|")[0], [])}
    listed = [name for names in products.values() for name in names]
    return trials.assign_coords(columns), listed, slopes if design.random else None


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
