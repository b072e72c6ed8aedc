"""Results saved in earlier formats, brought to the present layout. No stored value is lost."""

from collections.abc import Callable

import xarray as xr

from bayesmotion.io.results import FORMAT, group


def _without_penalty(tree: xr.DataTree) -> xr.DataTree:
    """Format 1 took a `redundancy` from the evidence of primitives, which is given back.

    The values that included it are kept with the prefix `penalised_`.
    """
    for node in tree.subtree:
        if "redundancy" in node.data_vars:
            table = node.to_dataset(inherit=False).rename(redundancy="removed_penalty")
            for name in {"lap", "log_prior", "lap_log_prior"} & set(table.data_vars):
                table[f"penalised_{name}"] = table[name]
                table[name] = table[name] + table["removed_penalty"]
            node.dataset = table
    if "comparison" in tree and "removed_penalty" in tree["comparison"]:
        table, choices = (group(tree, n) for n in ("comparison", "choices"))
        odds = xr.ufuncs.exp(table["lap"] - table["lap"].max()).fillna(0)
        table["penalised_probability"], table["probability"] = (
            table["probability"],
            odds / odds.sum(),
        )
        if odds.sel(family=table.attrs["best_family"], order=table.attrs["best_order"]) < 1:
            note = "The stored best fit was chosen under a penalty, now removed: select again."
            table.attrs["warnings"] = f"{table.attrs['warnings']}\n{note}".strip()
        choices["penalised_order"] = choices["order"].copy()
        choices["order"].loc[{"rule": "lap"}] = table["lap"].idxmax("order").values
        tree["comparison"].dataset, tree["choices"].dataset = table, choices  # type: ignore[union-attr]
    return tree


# For each earlier format, by a result's kind, the function that gives it the next format's layout.
# A kind that is not listed has the same layout in both.
_MIGRATIONS: dict[int, dict[str, Callable[[xr.DataTree], xr.DataTree]]] = {
    1: {
        "primitives": _without_penalty,
        "selection": _without_penalty,
    }
}


def migrated(tree: xr.DataTree) -> xr.DataTree:
    """A loaded file in the present format. `bayesmotion_version` still says what made it."""
    for version in range(int(tree.attrs["bayesmotion_format"]), FORMAT):
        if migrate := _MIGRATIONS[version].get(tree.attrs.get("kind", "")):
            tree = migrate(tree)
    tree.attrs["bayesmotion_format"] = FORMAT
    return tree
