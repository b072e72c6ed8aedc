"""`contrast` and `predict`: what a regression says of given conditions."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import product
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.curves.estimates import Reading, SmallestEffect
from bayesmotion.curves.formulas import FormulaDesign, table_of
from bayesmotion.curves.found import MAYBE_ONE, STRATEGY
from bayesmotion.curves.marginals import Marginals
from bayesmotion.curves.results import outcome_estimates
from bayesmotion.curves.strata import Strata
from bayesmotion.display.labels import source_in
from bayesmotion.inference.threads import serial_blas
from bayesmotion.io.results import group, kind_of, settings_of
from bayesmotion.trials.faults import suspect_notes
from bayesmotion.trials.names import listed
from bayesmotion.trials.subjects import scope_notes, subject_name

_OF_A_LEVEL = ["estimate", "lower", "upper", "band_lower", "band_upper"]


def contrast(
    fit: xr.DataTree,
    /,
    *,
    ci_prob: float | None = None,
    bands: Literal["all", "channel"] | None = None,
    smallest_effect: SmallestEffect | None = None,
    **conditions: Any,
) -> xr.Dataset:
    """Find how the movement differs between two conditions of a regression.

    Parameters
    ----------
    fit
        A result of `regress`, fresh or loaded.
    ci_prob, bands, smallest_effect
        By default, those of the fit.
    **conditions
        A pair of values, as in ``condition=("normal", "fatigued")``, gives the second less the
        first. Two pairs give the difference of differences. A single value fixes a variable, and
        the others are averaged over the trials.

    Returns
    -------
    xarray.Dataset
        What `effects` holds for one term. The effects on duration and timing have the prefixes
        `duration_` and `timing_`.
    """
    fitted = FittedDesign.of(fit)
    pairs = {name: list(v) for name, v in conditions.items() if pd.api.types.is_list_like(v)}
    if not pairs or any(len(pair) != 2 or pair[0] == pair[1] for pair in pairs.values()):
        raise ValueError('give two different values to compare, as in condition=("a", "b")')
    weights = np.zeros(len(fitted.design.terms))
    for sides in product((0, 1), repeat=len(pairs)):
        chosen = {name: pair[side] for (name, pair), side in zip(pairs.items(), sides, strict=True)}
        weights += (-1) ** (len(sides) - sum(sides)) * fitted.mean_row(conditions | chosen)[0]
    if np.abs(weights).max() < 1e-12:
        raise ValueError(f"no term of {fitted.design.formula!r} lets this contrast be other than 0")
    reading = fitted.reading(ci_prob=ci_prob, bands=bands, smallest_effect=smallest_effect)
    real = float(group(fit, "fit").get("probability_distinct", 1)) if STRATEGY in pairs else 1.0
    with serial_blas():
        result = xr.merge(fitted.estimates(weights, reading, real), compat="override", join="exact")
    compared = [f"{name} {second} less {first}" for name, (first, second) in pairs.items()]
    fixed = [f"{name} {value}" for name, value in conditions.items() if name not in pairs]
    title = ", by ".join(compared) + "".join(f", at {text}" for text in fixed)
    return fitted.labelled(
        result, "contrast", title, reading, [MAYBE_ONE] * reading.maybe_zero(real)
    )


def predict(
    fit: xr.DataTree,
    /,
    *,
    new: Literal["mean", "person", "trial"] = "mean",
    ci_prob: float | None = None,
    bands: Literal["all", "channel"] | None = None,
    **conditions: Any,
) -> xr.Dataset:
    """Predict the movement under given conditions.

    Parameters
    ----------
    fit
        A result of `regress`, fresh or loaded.
    new
        What the intervals are to hold: the population's `"mean"` curve, the mean curve of a new
        `"person"`, or one `"trial"` by a new person.
    ci_prob, bands
        By default, those of the fit.
    **conditions
        A value for each variable, or a list of values, which becomes a dimension. The other
        variables are averaged over the trials.

    Returns
    -------
    xarray.Dataset
        `estimate`, `lower`, `upper`, `band_lower` and `band_upper` over `(phase, channel)`, and
        the same of the duration and any timing, with the prefixes `duration_` and `timing_`.
    """
    if new not in ("mean", "person", "trial"):
        raise ValueError(f"new must be 'mean', 'person' or 'trial', not {new!r}")
    fitted = FittedDesign.of(fit)
    reading = fitted.reading(ci_prob=ci_prob, bands=bands, smallest_effect=0.0)

    def at(given: dict[str, Any]) -> xr.Dataset:
        for name, values in given.items():
            if pd.api.types.is_list_like(values):
                taken = name in ("phase", "channel", "joint", "unit", *_OF_A_LEVEL)
                dim = f"given_{name}" if taken else name
                each = [at(given | {name: value}) for value in values]
                return xr.concat(
                    each,
                    pd.Index(values, name=dim),
                    data_vars="all",
                    coords="minimal",
                    compat="override",
                )
        weights, sizes = fitted.mean_row(given)
        parts = fitted.estimates(weights, reading, added=fitted.new_effects(new, sizes))
        merged = xr.merge(parts, compat="override", join="exact")
        names = [
            f"{prefix}{name}" for prefix in ("", "duration_", "timing_") for name in _OF_A_LEVEL
        ]
        return merged[[name for name in names if name in merged]]

    what = {"mean": "The mean", "person": "A new person's mean", "trial": "A new person's trial"}
    fixed = [f"{name} {v}" for name, v in conditions.items() if not pd.api.types.is_list_like(v)]
    with serial_blas():
        result = at(conditions)
    return fitted.labelled(result, "prediction", ", at ".join([what[new], *fixed]), reading, [])


@dataclass(frozen=True)
class FittedDesign:
    """A regression's result, with its formula evaluated again."""

    fit: xr.DataTree
    design: FormulaDesign

    @classmethod
    def of(cls, fit: xr.DataTree) -> "FittedDesign":
        """From a fresh or a loaded result."""
        kind_of(fit, "regression")
        table, attrs = table_of(group(fit, "observed_data")), group(fit, "fit").attrs
        axes = {name: np.array(own) for name, own in json.loads(attrs["axes"]).items()}
        design = FormulaDesign(attrs["formula"], table).led_by(json.loads(attrs["leading"]))
        return cls(fit, design.along(axes))

    @cached_property
    def strata(self) -> Strata:
        """Which random terms each source of variance holds."""
        return Strata.of(self.design)

    @property
    def variables(self) -> list[str]:
        """Those of the fixed terms, in the formula's order."""
        return list(dict.fromkeys(name for own in self.design.variables_of for name in sorted(own)))

    def reading(self, **given: Any) -> Reading:
        """The fit's way of reporting, but for the settings that are given."""
        settings = settings_of(self.fit) | {k: v for k, v in given.items() if v is not None}
        return Reading(**{field.name: settings[field.name] for field in fields(Reading)})

    def mean_row(self, conditions: Mapping[str, Any]) -> tuple[Floats, dict[str, Floats]]:
        """With all trials set to these values: the terms' means, and each random term's columns."""
        table = self.design.table.copy()
        for name, value in conditions.items():
            if name not in self.variables:
                raise ValueError(
                    f"the formula's fixed terms have {listed(self.variables, 12)}, not {name!r}"
                )
            table[name] = _value_for(table[name], value)
        try:
            with np.errstate(all="raise"):
                fixed, random = self.design.rows(table)
        except (ValueError, FloatingPointError) as error:
            raise ValueError(
                f"the formula cannot be evaluated at {dict(conditions)}: {error}"
            ) from error
        return fixed.mean(axis=0), random

    def new_effects(self, new: str, columns: dict[str, Floats]) -> Floats:
        """How much of each source's variance a new person's mean, or their trial, has."""
        if new == "mean":
            return np.zeros(group(self.fit, "variance").sizes["source"])
        terms = self.strata.sources
        if new == "trial":
            sizes = [sum((columns[t.name] ** 2).sum(axis=1).mean() for t in own) for own in terms]
            return np.r_[sizes, 1.0]
        subject = subject_name(group(self.fit, "observed_data"))
        sizes = [
            sum((columns[t.name].mean(axis=0) ** 2).sum() for t in own if t.factor == subject)
            for own in terms
        ]
        # A term that the residual holds, for want of repeated trials, is a person's too.
        held = any(t.factor == subject for t in self.strata.held)
        if not (any(sizes) or held):
            raise ValueError("a new person takes a random term for people, such as (1 | subject)")
        return np.r_[sizes, float(held)]

    def estimates(
        self, weights: Floats, reading: Reading, real: float = 1.0, added: Floats | None = None
    ) -> Iterator[xr.Dataset]:
        """Of a combination of the terms, on each outcome."""
        grid = (
            group(self.fit, "effects")[["estimate"]].isel(term=0, drop=True).drop_vars("estimate")
        )
        for name in self.fit["marginals"].children:
            posterior = Marginals.from_dataset(group(self.fit, f"marginals/{name}"))
            own = outcome_estimates(name, posterior.student(weights, added), grid, reading, real)
            yield own if name == "amplitude" else own.rename({v: f"{name}_{v}" for v in own})

    def labelled(
        self, result: xr.Dataset, kind: str, title: str, reading: Reading, notes: list[str]
    ) -> xr.Dataset:
        """With the attributes that a summary and a plot need."""
        trials = group(self.fit, "observed_data")["trials"]
        return result.drop_attrs().assign_attrs(
            kind=kind,
            title=title,
            formula=self.design.formula,
            axes=group(self.fit, "fit").attrs["axes"],
            method=settings_of(self.fit)["method"],
            priors=json.dumps(settings_of(self.fit)["specification"]["priors"]),
            ci_prob=reading.ci_prob,
            bands=reading.bands,
            smallest_effect=str(reading.smallest_effect or ""),
            duration_unit=group(self.fit, "duration").attrs["unit"],
            scope="".join(scope_notes(trials)),
            notes="\n".join(notes + suspect_notes(trials)),
            **({"source": source} if (source := source_in(self.fit)) else {}),
        )


def _value_for(column: pd.Series, value: Any) -> Any:
    """A number for a covariate, or one of a factor's levels, which may be given as its text."""
    if pd.api.types.is_numeric_dtype(column):
        if not isinstance(value, int | float | np.number | np.bool_) or not np.isfinite(value):
            raise ValueError(f"{column.name} takes a number, not {value!r}")
        return value
    levels = {str(level): level for level in column.unique()}
    if str(value) not in levels:
        raise ValueError(
            f"{column.name} has the values {listed(sorted(levels), 12)}, not {value!r}"
        )
    return levels[str(value)]
