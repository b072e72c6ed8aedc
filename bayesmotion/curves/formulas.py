"""From a formula and the trials' metadata to the columns of a mixed model."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import formulae
import numpy as np
import pandas as pd
import xarray as xr
from formulae.environment import Environment
from formulae.matrices import DesignMatrices

from bayesmotion.arrays import Floats, Integers
from bayesmotion.trials.container import trial_coords
from bayesmotion.trials.names import listed

MOST_TERMS = 40
INTERCEPT = "Intercept"
_OWN_AXES = 2  # of a random term have a variance each, and the rest share one, to bound the time
# A saved result holds its formula, which `contrast` evaluates. So it can call nothing but these.
_FUNCTIONS = {name: getattr(np, name) for name in ("log", "log2", "log10", "exp", "sqrt", "abs")}
_CALLABLE = (*_FUNCTIONS, "C", "T", "S", "I", "center", "scale", "standardize", "poly", "bs")
_NAMESPACE = Environment([_FUNCTIONS | {"np": SimpleNamespace(**_FUNCTIONS)}])
_QUOTED = re.compile(r"`[^`]*`|'[^']*'|\"[^\"]*\"")


@dataclass(frozen=True)
class RandomTerm:
    """Effects that each level of a factor has, such as each person's slope, with one variance."""

    name: str
    factor: str
    variables: str  # those of its columns, as "a:b"; none for an intercept
    level: Integers  # (trial,)
    columns: Floats  # (trial, column)
    mixing: Floats  # (the formula library's column, column): how they were made

    def dense(self) -> Floats:
        """The `(trial, effect)` matrix, without effects that no trial has."""
        member = self.level[:, None] == np.arange(self.level.max() + 1)
        matrix = (member[:, :, None] * self.columns[:, None]).reshape(len(member), -1)
        return matrix[:, matrix.any(axis=0)]


class FormulaDesign:
    """A formula on a table of trials."""

    def __init__(self, formula: str, table: pd.DataFrame) -> None:
        self.formula = formula
        table = table[_checked_variables(formula, table)].infer_objects()
        self.table = table.astype({name: "str" for name in table if table[name].dtype.kind in "OS"})
        model = parse(formula)
        # The library lets the terms of `a / b` share one `a`, which they then code differently.
        model.common_terms = [deepcopy(term) for term in model.common_terms]
        try:
            with np.errstate(all="ignore"):
                self._matrices = DesignMatrices(model, self.table, _NAMESPACE)
        except Exception as error:  # the library raises many kinds
            raise ValueError(f"the formula {formula!r} cannot be evaluated: {error}") from error
        if (common := self._matrices.common) is None:
            raise ValueError(f"the formula {formula!r} needs an intercept")
        self.terms: list[str] = [label for term in common.terms.values() for label in term.labels]
        if len(self.terms) > MOST_TERMS:
            raise ValueError(
                f"the formula makes {len(self.terms)} terms; the limit is {MOST_TERMS}"
            )
        self.fixed = np.asarray(common.design_matrix, dtype=float)
        self.variables_of: list[set[str]] = [
            term.var_names - {""} for term in common.terms.values() for _ in term.labels
        ]
        self.n_columns = [len(t.labels) for t in common.terms.values() for _ in t.labels]
        # `fixed @ standardiser` has orthogonal columns with a mean square of 1.
        self.standardiser = np.linalg.inv(_checked_triangle(self.fixed, self.terms))
        self.standardised = self.fixed @ self.standardiser
        self.constant = self.standardiser @ self.standardised.mean(axis=0)
        if not np.allclose(self.fixed @ self.constant, 1):
            raise ValueError(f"the formula {formula!r} needs an intercept")
        self.axes: Mapping[str, Floats] = {}
        self.leading: Sequence[str] = ()
        self.random = list(self._random_terms(None))

    def led_by(self, leading: Sequence[str]) -> "FormulaDesign":
        """With the slopes on these `variables` first, in this order. Interactions stay last."""
        design = copy(self)
        design.leading = leading
        design.random = list(design._random_terms(None))
        return design

    def along(self, axes: Mapping[str, Floats]) -> "FormulaDesign":
        """With the named random terms split into a term for each of their leading axes.

        Each matrix takes the place of that term's `mixing`.
        """
        design = copy(self)
        design.axes = axes
        design.random = list(design._random_terms(None))
        return design

    def rows(self, table: pd.DataFrame) -> tuple[Floats, dict[str, Floats]]:
        """The fixed columns, and each random term's, for other values of the variables."""
        fixed = self._matrices.common.evaluate_new_data(table).design_matrix
        random = {term.name: term.columns for term in self._random_terms(table)}
        return np.asarray(fixed, dtype=float), random

    def components(self) -> dict[str, list[dict[str, np.ndarray]]]:
        """For each fixed term, the variables that it multiplies: each as its named columns."""

        def columns(part: Any) -> dict[str, np.ndarray]:
            if part.name in self.table:
                return {part.name: self.table[part.name].to_numpy()}
            if part.kind == "categoric":
                return {part.name: self.table[min(part.var_names & set(self.table))].to_numpy(str)}
            values = np.reshape(part.value, (len(self.table), -1))
            return dict(zip(part.labels, values.T, strict=True))

        terms = self._matrices.common.terms.items()
        return {name: list(map(columns, t.components)) for name, t in terms if name != INTERCEPT}

    def spans(self, parts: Iterable[dict[str, np.ndarray]]) -> bool:
        """Whether the fixed terms can express the product of some of a term's `components`."""
        columns = np.ones((len(self.fixed), 1))
        for part in parts:
            coded = pd.get_dummies(pd.DataFrame(part)).to_numpy(float)
            columns = (columns[:, :, None] * coded[:, None]).reshape(len(coded), -1)
        fitted = self.standardised @ (self.standardised.T @ columns) / len(columns)
        return bool(np.linalg.norm(columns - fitted) <= 1e-8 * np.linalg.norm(columns))

    def varying_within(self, level: Integers) -> list[str]:
        """The fixed terms without their parts that are constant within these levels, as text.

        So `group:load` gives `load`, since a person has one group.
        """
        first = np.unique(level, return_index=True)[1][level]
        slopes = [
            ":".join(
                self._spelled(part)
                for part in term.components
                if (np.asarray(part.value) != np.asarray(part.value)[first]).any()
            )
            for name, term in self._matrices.common.terms.items()
            if name != INTERCEPT
        ]
        return [slope for slope in dict.fromkeys(slopes) if slope]

    def _spelled(self, part: Any) -> str:
        """A variable or a call, with the quotes that the library drops from its names."""
        if part.name in self.table:
            return quoted(part.name)
        names = "|".join(map(re.escape, sorted(part.var_names - {""}, key=len, reverse=True)))
        return re.sub(rf"(?<![\w'\"])({names})(?![\w'\"])", lambda m: quoted(m[0]), part.name)

    def _factor_name(self, factor: Any, n_levels: int) -> str:
        """`site:subject` is the factor `subject` if no person is at two sites."""
        parts = [part.name for part in factor.components if part.name in self.table]
        return next((p for p in parts[::-1] if self.table[p].nunique() == n_levels), factor.name)

    def _in_order(self) -> list[tuple[str, str, Any]]:
        """The library's random terms, with their names and `variables`."""
        terms: dict[str, Any] = self._matrices.group.terms if self._matrices.group else {}
        names = {name: sorted(term.expr.var_names - {""}) for name, term in terms.items()}
        variables = {name: ":".join(own) for name, own in names.items()}
        ranks = [*self.leading, *variables.values()]
        order = sorted(terms, key=lambda name: (len(names[name]), ranks.index(variables[name])))
        return [(name, variables[name], terms[name]) for name in order]

    def _random_terms(self, table: pd.DataFrame | None) -> Iterator[RandomTerm]:
        """Each term's columns are made orthogonal to the earlier ones of its factor.

        So a slope turns about the covariate's mean, and no factor's coding changes the model.
        """
        earlier: dict[str, tuple[Floats, Floats]] = {}
        for name, variables, term in self._in_order():
            level = np.unique(np.argmax(term.factor.data, axis=1), return_inverse=True)[1]
            factor, n = self._factor_name(term.factor, int(level.max()) + 1), len(self.fixed)
            fitted = new = np.asarray(term.expr.data, dtype=float).reshape(n, -1)
            if table is not None:
                new = np.asarray(term.expr.eval_new_data(table), dtype=float).reshape(n, -1)
            size = np.linalg.norm(fitted)
            before, new_before = earlier.get(factor, (fitted[:, :0], new[:, :0]))
            overlap = np.linalg.lstsq(before, fitted)[0]
            fitted, new = fitted - before @ overlap, new - new_before @ overlap
            singular, axes = np.linalg.svd(fitted, full_matrices=False)[1:]
            if not (kept := singular > 1e-8 * size).any():
                continue
            n_reached = (np.abs(fitted) > 1e-8 * np.abs(fitted).max()).any(axis=1).sum()
            whitener = axes[kept].T * np.sqrt(n_reached) / singular[kept]
            mixing = self.axes.get(name, whitener)
            fitted, new = fitted @ mixing, new @ mixing
            earlier[factor] = np.c_[before, fitted], np.c_[new_before, new]
            new, width = np.where(np.abs(new) > 1e-10, new, 0), mixing.shape[1]
            ends = range(1, min(width, _OWN_AXES + 1)) if name in self.axes else []
            for k, own in enumerate(np.split(np.arange(width), ends), 1):
                label = f"{name}, axis {k}{'+' * (len(own) > 1)}" if ends else name
                yield RandomTerm(label, factor, variables, level, new[:, own], mixing[:, own])


def table_of(trials: xr.DataArray | xr.Dataset) -> pd.DataFrame:
    """The trials' metadata, a column for each coordinate. Dates become a factor's levels."""
    shape = trials["trial"].shape
    coords = trial_coords(trials["trial"])
    table = pd.DataFrame({name: np.broadcast_to(c.values, shape) for name, c in coords.items()})
    return table.astype(dict.fromkeys(table.select_dtypes(["datetime", "timedelta"]), "str"))


def quoted(name: str) -> str:
    """A coordinate's name as a formula must spell it."""
    return name if name.isidentifier() and name.isascii() else f"`{name}`"


def parse(formula: str) -> Any:
    """The library's description of a formula's right-hand side."""
    if not isinstance(formula, str) or not formula.strip():
        raise ValueError(f'formula must be text such as "group + (1 | subject)", not {formula!r}')
    plain = _QUOTED.sub("name", formula)
    if "~" in plain:
        raise ValueError(f"the curves are the outcome, so give only what follows ~ in {formula!r}")
    for called in re.findall(r"([\w.]+|[)\]}])\s*\(", plain):
        if called.removeprefix("np.") not in _CALLABLE:
            raise ValueError(f"a formula can call {', '.join(_CALLABLE)}, and not {called!r}")
    try:
        return formulae.model_description(formula)
    except Exception as error:  # the library raises many kinds
        raise ValueError(f"the formula {formula!r} cannot be read: {error}") from error


def variables_in(formula: str) -> set[str]:
    """The coordinates that a formula names."""
    return set(parse(formula).var_names) - {"", "Sum", "Treatment"}


def with_people(formula: str, table: pd.DataFrame, subject: str | None) -> str:
    """A formula that leaves out the people, with their intercepts and every slope they can have."""
    if subject is None or subject in variables_in(formula) or table[subject].nunique() < 2:
        return formula
    slopes = FormulaDesign(formula, table).varying_within(pd.factorize(table[subject])[0])
    return f"{formula} + ({' + '.join(['1', *slopes])} | {quoted(subject)})"


def _checked_variables(formula: str, table: pd.DataFrame) -> list[str]:
    names = sorted(variables_in(formula))
    for name in names:
        if name not in table:
            raise ValueError(
                f"the trials have no coordinate {name!r}, only {listed(table.columns, 12)}"
            )
        values = table[name]
        if n_missing := (values.isna() | values.isin(["", np.inf, -np.inf])).sum():
            raise ValueError(f"{name} is missing in {n_missing} of the trials")
        if values.nunique() == 1:
            raise ValueError(
                f"{name} is {values.tolist()[0]!r} in all these trials, so it can have no effect"
            )
    return names


def _checked_triangle(fixed: Floats, terms: list[str]) -> Floats:
    """`R` of the columns' QR decomposition, if each column adds something to the earlier ones."""
    if not (finite := np.isfinite(fixed).all(axis=0)).all():
        raise ValueError(f"{terms[finite.argmin()]} is not a finite number in every trial")
    if len(fixed) <= len(terms):
        raise ValueError(f"{len(fixed)} trials are too few for the terms {listed(terms, 12)}")
    triangle, sizes = np.linalg.qr(fixed, mode="r"), np.linalg.norm(fixed, axis=0)
    for k in np.flatnonzero(np.abs(np.diag(triangle)) <= 1e-9 * sizes)[:1]:
        if not sizes[k]:
            raise ValueError(f"no trial has {terms[k]}, so its effect cannot be estimated")
        shares = np.abs(np.linalg.solve(triangle[:k, :k], triangle[:k, k])) * sizes[:k]
        others = [terms[j] for j in np.flatnonzero(shares > 1e-6 * sizes[k])]
        others = [name for name in others if name != INTERCEPT] or others
        raise ValueError(
            f"{terms[k]} is confounded with {listed(others, 12)}: "
            "these trials cannot tell apart their effects"
        )
    return triangle * np.sign(np.diag(triangle))[:, None] / np.sqrt(len(fixed))
