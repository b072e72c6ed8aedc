"""Cycles in words: the finding, and a paragraph for a paper's methods section."""

import numpy as np
import pandas as pd
import xarray as xr

from bayesmotion.arrays import Integers
from bayesmotion.display.fit_summary import describe_data
from bayesmotion.display.labels import probability
from bayesmotion.display.text import counted, frame_text
from bayesmotion.inference.intervals import interval_quantiles
from bayesmotion.io.results import group, settings_of
from bayesmotion.trials.names import listed

_MOST_ROWS, _MOST_RECORDINGS = 12, 40
_UNSURE = 0.9  # a cycle less probable than this is counted as uncertain
_ORDERS = {"rhythm": "first-order", "loose": "second-order", "repetitions": "second-order"}
_LANDMARKS = {
    "pause": "where the movement sets off from its pause",
    "rest": "where the movement sets off from its rest",
    "lowest": "at the lowest point of {channel}'s first harmonic",
    "example": "at the phase at which the example starts",
}


def describe_cycles(result: xr.DataTree) -> str:
    """How many cycles there are, how long they last, where they start, and what lies between."""
    method, segments = group(result, "method"), group(result, "segments")
    rows, level = segments.to_dataframe(), segments.attrs["credible"]
    rates = group(result, "observed_data")["rate"].values[rows["recording"]]
    unit = "frames" if np.isnan(rates).any() else "s"
    times = ["start", "stop", "start_lower", "start_upper", "stop_lower", "stop_upper"]
    rows[times] = rows[times].div(np.nan_to_num(rates, nan=1.0), axis=0)
    durations, is_cycle = rows["stop"] - rows["start"], rows["label"] == 0

    names = method.coords.get("file", method["trial"]).values.astype(str)
    counts = group(result, "posterior")["n_cycles"].values[0]
    low, high = np.quantile(counts.sum(axis=1), interval_quantiles(level), method="nearest")
    count = f"{counted(int(is_cycle.sum()), 'cycle')} ({level:.0%} interval {low:,} to {high:,})"
    surest = float(method["cyclic_probability"].max())
    chance = f"The probability that the movement has cycles is {probability(surest)}."
    if not is_cycle.any():
        advice = "If it has, choose the channels that show them, or " + (
            "check that the example is one whole cycle."
            if settings_of(result)["example"]
            else "give an example of one."
        )
        lines = [count, *describe_data(result), f"{chance} {advice}"]
    else:
        shortest, median, longest = np.quantile(durations[is_cycle], [0, 0.5, 1])
        between, used = durations[~is_cycle], _with_cycles(result)
        lines = [
            f"{count} of {median:.3g} {unit} (median; {shortest:.3g} to {longest:.3g})",
            *describe_data(result),
            f"{chance} Each starts {_landmark(used)}.",
            f"Pauses, parts of cycles and other movement take {between.sum():.3g} {unit}, which is "
            f"{between.sum() / durations.sum():.0%} of the time.",
            "",
            _cycle_table(rows[is_cycle], unit, level)
            if len(names) == 1
            else _recording_table(names, counts, rows[is_cycle], unit, level),
            "",
        ]
        if (n_rings := len(np.unique(used["ring"]))) > 1:
            lines.append(
                f"The recordings differ so much that they have {n_rings} mean cycles. "
                'result["method"]["ring"] says which has which.'
            )
        if len(bare := np.setdiff1d(rows["recording"], rows["recording"][is_cycle])):
            lines.append(f"Recordings without a whole cycle: {listed(names[bare])}.")
        if n_unsure := int((rows["probability"][is_cycle] < _UNSURE).sum()):
            lines.append(f"Cycles with a probability below {_UNSURE}: {n_unsure:,}.")
    return "\n".join(lines + method.attrs["notes"].splitlines()).rstrip()


def _with_cycles(result: xr.DataTree) -> xr.Dataset:
    """`method` for the recordings with a cycle. The others may have a ring that was rejected."""
    segments = group(result, "segments")
    recordings = np.unique(segments["recording"].values[segments["label"].values == 0])
    return group(result, "method").isel(trial=recordings)


def _landmark(method: xr.Dataset) -> str:
    used = zip(method["landmark"].values, method["landmark_channel"].values, strict=True)
    texts = (_LANDMARKS[kind].format(channel=channel) for kind, channel in used if kind)
    return ", or in some recordings ".join(dict.fromkeys(texts))


def _cycle_table(cycles: pd.DataFrame, unit: str, level: float) -> str:
    shown, form = cycles.head(_MOST_ROWS), "{:.2f}" if unit == "s" else "{:.0f}"
    table = pd.DataFrame({"segment": shown.index}, shown.index)
    for end in ("start", "stop"):
        value, lower, upper = (shown[end + s].map(form.format) for s in ("", "_lower", "_upper"))
        table[f"{end} ({unit})"] = value
        table[f"{end}'s {level:.0%} interval"] = lower + " to " + upper
    table["probability"] = shown["probability"].map(probability)
    return _first_rows(table, len(cycles))


def _recording_table(
    names: np.ndarray, counts: Integers, cycles: pd.DataFrame, unit: str, level: float
) -> str:
    durations = (cycles["stop"] - cycles["start"]).groupby(cycles["recording"])
    every, ends = (
        range(len(names)),
        np.quantile(counts, interval_quantiles(level), 0, method="nearest"),
    )
    table = {
        "recording": names,
        "cycles": durations.size().reindex(every, fill_value=0),
        f"{level:.0%} interval": [f"{low} to {high}" for low, high in ends.T],
        f"median duration ({unit})": durations.median()
        .map("{:.3g}".format)
        .reindex(every, fill_value=""),
    }
    return _first_rows(pd.DataFrame(table).head(_MOST_RECORDINGS), len(names))


def _first_rows(table: pd.DataFrame, n_rows: int) -> str:
    more = f"\nand {n_rows - len(table):,} more: see segment_table(result)"
    return frame_text(table, index=False) + more * (n_rows > len(table))


def cycle_methods(result: xr.DataTree) -> str:
    """The model and its fit, as this result has them."""
    method, settings = _with_cycles(result), settings_of(result)
    if not (n_rings := len(np.unique(method["ring"]))):
        start = "from an example" if settings["example"] else "over a range of durations"
        surest = float(group(result, "method")["cyclic_probability"].max())
        return (
            f"Cycles were sought with a cyclic hidden Markov model (bayesmotion) {start}, and no "
            "whole cycle was found. Against models of free movement and of filtered noise, the "
            f"probability of cyclic movement was {probability(surest)}."
        )

    def span(name: str, form: str) -> str:
        ends = method[name].values.min(), method[name].values.max()
        return " to ".join(dict.fromkeys(format(end, form) for end in ends))

    orders = " or ".join(_ORDERS[form] for form in dict.fromkeys(method["form"].values))
    choice = "cycle's duration and the " * (not settings["example"])
    groups = f" It was fitted to each of {n_rings} groups of similar recordings." * (n_rings > 1)
    return (
        f"Cycles were found without events by a cyclic hidden Markov model (bayesmotion).{groups} "
        f"Channels were standardised, averaged over steps of {span('step', '.3g')} frames, and "
        f"reduced to their principal components ({span('n_features', 'd')}). The model had a ring "
        f"of {span('n_phases', 'd')} phases with a Fourier series as its mean, a pace that varied "
        f"from step to step, and {orders} autoregressive deviations with Student-t innovations "
        f"({settings['priors']['degrees_of_freedom']} degrees of freedom). Further states "
        f"described holds, rest and free movement. The {choice}presence of cycles were inferred "
        "from the approximate model evidence at the posterior mode (log Bayes factor against free "
        f"movement and filtered noise {span('log_bayes_factor', ',.0f')}). "
        f"Each cycle started {_landmark(method)}. Parameters and paths were drawn by Gibbs "
        f"sampling, and starts and ends are the medians of {settings['draws']:,} paths."
    )
