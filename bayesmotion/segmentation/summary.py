"""What `summary` says of a result of `segment`."""

import numpy as np
import pandas as pd
import xarray as xr

from bayesmotion.display.fit_summary import describe_data
from bayesmotion.display.text import counted, frame_text
from bayesmotion.io.results import group, settings_of
from bayesmotion.segmentation.cycles.summary import cycle_methods, describe_cycles

_MOST_ROWS = 12
_UNSURE = 0.9  # a boundary less probable than this is counted as uncertain
_NOUNS = {"move": ("move", "moves"), "activity": ("activity", "activities")}


def describe(result: xr.DataTree) -> str:
    """The segments, how sure they are, the model, and how it departed from the exact one."""
    if settings_of(result).get("scale") == "cycle":
        return describe_cycles(result)
    segments, method = group(result, "segments"), group(result, "method")
    n_segments = segments.sizes["segment"]
    noun = _NOUNS.get(settings_of(result).get("scale", ""), ("segment", "segments"))[
        n_segments != 1
    ]
    totals = group(result, "posterior")["n_segments"].sum("trial").values
    low, high = np.quantile(totals, [0.025, 0.975], method="nearest")
    lines = [f"{n_segments:,} {noun} (95% interval {low:,} to {high:,})", *describe_data(result)]
    forms = " or ".join(np.unique(method["covariance"].values))
    model = f"Polynomials of order {int(method['order'])}"
    if "orders" in result and result["orders"].sizes["order"] > 1:
        share = group(result, "orders")["probability"].sel(order=method["order"].item()).sum()
        model += f" (probability {float(share):.2f})"
    lines += [f"{model}, with {forms} covariance.", "", _table(result, segments), ""]
    if n_unsure := int((segments["probability"] < _UNSURE).sum()):
        lines.append(f"Boundaries with a probability below {_UNSURE}: {n_unsure:,}.")
    lines += _departures(method) + method.attrs.get("notes", "").splitlines()
    return "\n".join(lines).rstrip()


def methods(result: xr.DataTree) -> str:
    """A paragraph for a paper's methods section."""
    return cycle_methods(result) if settings_of(result).get("scale") == "cycle" else ""


def _table(result: xr.DataTree, segments: xr.Dataset) -> str:
    rows = segments.to_dataframe().head(_MOST_ROWS)
    rates = group(result, "observed_data")["rate"].values
    timed = not np.isnan(rates).any()
    unit = "s" if timed else "frame"

    def shown(column: str) -> pd.Series:
        frames = rows[column]
        return (
            (frames / rates[rows["recording"]]).map("{:.2f}".format) if timed else frames.map(str)
        )

    inner = rows["start"] > 0
    table = pd.DataFrame(
        {
            "recording": rows["recording"],
            f"start ({unit})": shown("start"),
            f"stop ({unit})": shown("stop"),
            "start's 95% interval": (shown("start_lower") + " to " + shown("start_upper")).where(
                inner, ""
            ),
            "probability": rows["probability"].map("{:.2f}".format).where(inner, ""),
        }
    )
    text = frame_text(table.iloc[:, int(len(rates) == 1) :], index=False)
    if n_more := segments.sizes["segment"] - len(rows):
        text += f"\nand {n_more:,} more: see segment_table(result)"
    return text


def _departures(method: xr.Dataset) -> list[str]:
    def span(name: str, form: str) -> str:
        return " to ".join(
            dict.fromkeys(format(float(f(method[name])), form) for f in (np.min, np.max))
        )

    parts = []
    if "step" in method:
        if method["step"].max() > 1:
            parts.append(f"scored in steps of {span('step', '.0f')} frames")
        if method["correlation_time"].max() > 1:
            parts.append(f"{span('correlation_time', '.1f')} frames count as one observation")
        if method["evidence_power"].min() < 1:
            parts.append(f"evidence raised to the power {span('evidence_power', '.2f')}")
    if n_pruned := int(method["n_pruned"].sum()):
        parts.append(f"{counted(n_pruned, 'start')} pruned")
    return [f"Departures from the exact model: {'; '.join(parts)}."] if parts else []
