"""The tables of a selection."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from bayesmotion.primitives.ladders import CRITERIA, SCORES, scores
from bayesmotion.primitives.models.base import Candidate
from bayesmotion.primitives.rules import vaf_knee, vaf_threshold


def tabulate(
    ladders: Mapping[tuple[int, int], Sequence[Candidate]],
    families: Sequence[str],
    cutoffs: Sequence[float],
    orders: Sequence[int],
) -> xr.Dataset:
    """Every candidate's scores, over `(family, smoothness, order)`."""
    coords = {"family": list(families), "smoothness": list(cutoffs), "order": list(orders)}
    shape = len(families), len(cutoffs), len(orders)
    columns = {name: np.full(shape, np.nan) for name in (*SCORES, "cutoff")}
    converged, failure = np.zeros(shape, dtype=bool), np.full(shape, "", dtype=object)
    for cell, ladder in ladders.items():
        for position, candidate in enumerate(ladder):
            index, row = (*cell, position), scores(candidate)
            row["cutoff"] = getattr(candidate.model, "smoothness", None) or np.nan
            if not np.isfinite(row["lap"]):
                row["lap"], failure[index] = (
                    np.nan,
                    candidate.failure or "its evidence is not valid",
                )
            for name, value in row.items():
                columns[name][index] = value
            converged[index] = candidate.mode is not None and candidate.mode.converged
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
    """The order that each rule picks in each family, or NaN."""
    signs = CRITERIA | ({"held_out": 1} if "held_out" in table else {})
    chosen = {name: (sign * table[name]).idxmax("order") for name, sign in signs.items()}
    chosen |= {"vaf_threshold": vaf_threshold(table["vaf"]), "vaf_knee": vaf_knee(table["vaf"])}
    stacked = xr.Dataset(chosen).astype(float).to_dataarray("rule")
    return stacked.transpose("family", "rule").to_dataset(name="order")


def problems(table: xr.Dataset, family: str, order: int) -> list[str]:
    """What the user should know before trusting that this family and order are the best."""
    found, orders = [], table["order"].values
    fitted = orders[table["valid"].sel(family=family).values]
    edge = f"The best order of {family}, {order}, is at the edge of the range"
    if len(orders) > 1 and order == fitted[-1]:
        found.append(
            edge + (": try higher orders." if order == orders[-1] else " that could be fitted.")
        )
    elif len(orders) > 1 and order == fitted[0] > 1:
        found.append(edge + ": try lower orders.")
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
