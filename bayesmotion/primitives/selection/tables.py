"""The tables of a selection."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from bayesmotion.primitives.selection.candidates import CRITERIA, SCORES, Candidate
from bayesmotion.primitives.selection.rules import vaf_knee, vaf_threshold


def tabulate(
    fitted: Mapping[tuple[int, int], Sequence[Candidate]],
    families: Sequence[str],
    cutoffs: Sequence[float],
    orders: Sequence[int],
) -> xr.Dataset:
    """Every candidate's scores, over `(family, smoothness, order)`."""
    coords = {"family": list(families), "smoothness": list(cutoffs), "order": list(orders)}
    shape = len(families), len(cutoffs), len(orders)
    columns = {name: np.full(shape, np.nan) for name in (*SCORES, "cutoff")}
    converged, failure = np.zeros(shape, dtype=bool), np.full(shape, "", dtype=object)
    for cell, candidates in fitted.items():
        for position, candidate in enumerate(candidates):
            index, row = (*cell, position), dict(candidate.scores)
            row["cutoff"] = getattr(candidate.model, "smoothness", None) or np.nan
            failure[index] = candidate.failure
            for name, value in row.items():
                columns[name][index] = value
            converged[index] = candidate.solution is not None and candidate.solution.converged
    flags = {
        "valid": np.isfinite(columns["lap"]),
        "converged": converged,
        "failure": failure.astype(str),
    }
    return xr.Dataset({name: (tuple(coords), v) for name, v in (columns | flags).items()}, coords)


def over_smoothness(full: xr.Dataset) -> xr.Dataset:
    """Over `(family, order)`: the evidence averaged over cutoffs, and the rest at the best one.

    Valid models are equally probable beforehand.
    """
    lap = full["lap"].fillna(-np.inf)
    table = full.drop_vars("smoothness").isel(smoothness=lap.argmax("smoothness"))
    table = table.rename(cutoff="smoothness").transpose("family", "order")
    averaged = lap.reduce(logsumexp, "smoothness") - np.log(full["valid"].sum("smoothness").clip(1))
    table["log_prior"] = table["log_prior"] + (averaged - table["lap"]).fillna(0)
    table["lap"] = averaged.where(table["valid"])
    return table.assign(probability=np.exp(averaged - logsumexp(averaged.values)))


def choices(table: xr.Dataset) -> xr.Dataset:
    """The order that each rule picks in each family, or NaN. Only the best has a recommendation."""
    signs = CRITERIA | ({"held_out": 1} if "held_out" in table else {})
    chosen = {name: (sign * table[name]).idxmax("order") for name, sign in signs.items()}
    chosen |= {"vaf_threshold": vaf_threshold(table["vaf"]), "vaf_knee": vaf_knee(table["vaf"])}
    is_best = table["family"] == table.attrs["best_family"]
    chosen["recommended"] = xr.where(is_best, table.attrs["recommended_order"], np.nan)
    stacked = xr.Dataset(chosen).astype(float).to_dataarray("rule")
    return stacked.transpose("family", "rule").to_dataset(name="order")


def is_still_rising(table: xr.Dataset) -> bool:
    """Whether the best model has the highest of several orders that its family could fit."""
    best = table["lap"].max("order").argmax("family")
    lap = table["lap"].isel(family=best).dropna("order")
    return bool((lap["order"] > 0).sum() > 1 and lap.argmax("order") == lap.size - 1)


def problems(table: xr.Dataset, family: str, order: int) -> list[str]:
    """What the user should know before trusting that this family and order are the best."""
    found, orders = [], table["order"].values
    fitted = orders[table["valid"].sel(family=family).values]
    edge = f"The best order of {family}, {order}, is at the edge of the range"
    asked = orders[orders > 0]
    if len(asked) > 1 and order == fitted[-1] > 0:
        found.append(
            edge + (": try higher orders." if order == orders[-1] else " that could be fitted.")
        )
    elif len(asked) > 1 and order <= asked[0] > 1:
        found.append(edge + (": try lower orders." if order else f": try orders below {asked[0]}."))
    for name in table["family"].values:
        row = table.sel(family=name)
        if (failed := ~row["valid"].values).any():
            reason = row["failure"].values[failed][0].rstrip(".")
            found.append(
                f"{name} failed at {_listed(orders[failed])}, and is left out there: {reason}."
            )
        if (unsettled := ~failed & ~row["converged"].values).any():
            found.append(
                f"{name} did not converge at {_listed(orders[unsettled])}: its LAP may be low."
            )
    return found


def _listed(orders: np.ndarray) -> str:
    return f"order{'s' if len(orders) > 1 else ''} {', '.join(map(str, orders))}"
