"""A selection among models of primitives, or a study of such selections, in words."""

import numpy as np
import pandas as pd
import xarray as xr

from bayesmotion.display.fit_summary import describe_data, diagnostics
from bayesmotion.display.labels import probability
from bayesmotion.display.text import counted, frame_text
from bayesmotion.io.results import group

_RULES = {
    "lap": "LAP",
    "aic": "AIC",
    "bic": "BIC",
    "held_out": "held-out",
    "vaf_threshold": "VAF 90%",
    "vaf_knee": "VAF knee",
}


def describe(result: xr.DataTree | xr.Dataset) -> str:
    """The best model, its nearest rival, and what every rule chooses in every family."""
    if isinstance(result, xr.Dataset):
        return _describe_study(result)
    table, best = group(result, "comparison"), result.children["best"]
    ranked = table.to_dataframe().dropna(subset="lap").sort_values("lap", ascending=False)
    (family, order), top = ranked.index[0], ranked.iloc[0]
    cutoff = (
        f", cutoff {top['smoothness']:g} cycles"
        if np.isfinite(top.get("smoothness", np.nan))
        else ""
    )
    lines = [
        f"Best of {counted(len(ranked), 'model')}: {family} with {counted(order, 'primitive')}"
        f"{cutoff} (probability {probability(top['probability'])}, VAF {top['vaf']:.1%})."
    ]
    if len(ranked) > 1:
        behind = top["lap"] - ranked["lap"].iloc[1]
        lines.append("Next is {} with {}, {:,.1f} nats behind.".format(*ranked.index[1], behind))
    lines += describe_data(best)

    chosen = _by_rule(group(result, "choices")["order"])
    shown = chosen.map(lambda value: "-" if np.isnan(value) else f"{value:.0f}")
    gaps = top["lap"] - table["lap"].max("order").values
    shown.insert(0, "nats behind", ["-" if np.isnan(gap) else f"{gap:,.1f}" for gap in gaps])
    shown.insert(
        0, "probability", [probability(p) for p in table["probability"].sum("order").values]
    )
    lines += ["", "Each family, and the order that each rule chooses in it:", frame_text(shown), ""]
    lines += diagnostics(group(best, "fit"))
    lines += [f"Warning: {text}" for text in table.attrs.get("warnings", "").splitlines()]
    return "\n".join(lines).rstrip()


def _describe_study(study: xr.Dataset) -> str:
    lines = [
        f"Simulation study: {int(study['done'].sum()):,} of {study['done'].size:,} data sets done."
    ]
    if shared := [name for name in study["generator"].values if name in study["family"]]:
        own = xr.DataArray(shared, dims="generator")
        at_own = study.sel(generator=shared).sel(family=own).drop_vars("family")
        cell = ("n_sources", "noise", "repetition")
        n_done = at_own["done"].sum(cell).clip(1)
        shares = {
            "Right family:": (at_own["chosen_family"] == own).sum(cell) / n_done,
            "Right order, within the generator's family:": (at_own["order_error"] == 0).sum(cell)
            / n_done,
        }
        for title, share in shares.items():
            table = _by_rule(share.transpose("generator", "criterion"))
            lines += ["", title, frame_text(table.map("{:.0%}".format))]
    if n_failed := int((study["failure"] != "").sum()):
        lines += [
            "",
            f"Warning: {counted(n_failed, 'fit')} of a family failed at some order; see failure.",
        ]
    return "\n".join(lines)


def _by_rule(values: xr.DataArray) -> pd.DataFrame:
    return pd.DataFrame(values.to_pandas()).rename(columns=_RULES)
