"""What `summary` says of latent variables, latent spaces and the coherence of clusters."""

import numpy as np
import xarray as xr

from bayesmotion.display.labels import credited
from bayesmotion.display.text import interval, table

_STRONGEST = 3  # joints or channels named for each latent variable


def describe(result: xr.Dataset) -> str:
    """A table of estimates with their intervals, and notes."""
    attrs = result.attrs
    parts = {"correlations": _correlations, "coherence": _coherence, "latent_spaces": _spaces}
    heading, rows = parts[attrs["kind"]](result)
    heading = credited(f"{heading}, with {attrs['ci_prob']:.0%} intervals", result)
    return "\n".join([heading, "", *table(rows), *attrs.get("notes", "").splitlines()])


def _correlations(result: xr.Dataset) -> tuple[str, list[list[str]]]:
    by = result.attrs["by"]
    rows = [["latent", "progress", by, "between trials", "over all frames"]]
    for dim in result["latent_dim"].values:
        own = result.sel(latent_dim=dim)
        lead = [str(dim), f"{float(own['progress']):.0%}"]
        for i in np.argsort(-abs(own["trial_correlation"].values), kind="stable")[:_STRONGEST]:
            part = own.isel({by: i})
            cells = interval(part, "trial_correlation"), interval(part, "correlation")
            rows.append([*lead, str(part[by].item()), *cells])
            lead = ["", ""]
    return f"The strongest correlations of node {result.attrs['node']}'s latent variables", rows


def _coherence(result: xr.Dataset) -> tuple[str, list[list[str]]]:
    rows = [["node", "trials", "distance (SD)", "over its parent's"]]
    for node in result["node"].values:
        own = result.sel(node=node)
        cells = [interval(own, "distance"), f"{float(own['relative']):.2f}"]
        cells = ["too few trials", ""] if own["distance"].isnull() else cells
        rows.append([str(node), str(own["n_trials"].item()), *cells])
    return "How far each node's trials lie from their mean", rows


def _spaces(result: xr.Dataset) -> tuple[str, list[list[str]]]:
    rows = [[f"{s} (SD)", interval(result.sel(space=s), "error")] for s in result["space"].values]
    rows.append(["local over global", interval(result, "ratio")])
    return f"The error of reconstructing node {result.attrs['node']} from each latent space", rows
