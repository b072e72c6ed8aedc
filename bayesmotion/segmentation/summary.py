"""What `summary` and `report` say of a result of `segment` or `BayesianBinning`."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesmotion.display import fit_summary
from bayesmotion.display.labels import probability
from bayesmotion.display.text import counted, frame_text
from bayesmotion.inference.intervals import CI_PROB, interval_quantiles
from bayesmotion.io.results import group, settings_of
from bayesmotion.segmentation.binning.kernels.strokes import LOWEST_ORDER
from bayesmotion.segmentation.cycles.summary import cycle_methods, describe_cycles

_MOST_ROWS = 12
_UNSURE = 0.9  # a boundary or a label less probable than this is counted as uncertain


def describe(result: xr.DataTree) -> str:
    """The segments, how sure they are, each activity's time and bouts, and the model."""
    if settings_of(result).get("scale") == "cycle":
        return describe_cycles(result)
    segments, method = group(result, "segments"), group(result, "method")
    fitted = "fit" in result  # by BayesianBinning, whose account has the data and the notes
    account = [fit_summary.describe(result)] if fitted else fit_summary.describe_data(result)
    lines = [_finding(result), *account, ""]
    if "activities" in result:
        lines += [_activity_table(group(result, "activities")), ""]
    lines += [_segment_table(result, segments), ""]
    for name, what in (("probability", "Boundaries"), ("label_probability", "Labels")):
        if name in segments and (n_unsure := int((segments[name] < _UNSURE).sum())):
            lines.append(f"{what} with a probability below {_UNSURE}: {n_unsure:,}.")
    lines += [_model(result), *_departures(method)]
    lines += [] if fitted else method.attrs.get("notes", "").splitlines()
    return "\n".join(lines).rstrip()


def _finding(result: xr.DataTree) -> str:
    """The number of segments with its interval, and how long they last."""
    segments, scale = group(result, "segments"), settings_of(result).get("scale")
    totals = np.bincount(group(result, "segmentations")["draw"].values)
    low, high = np.quantile(totals, interval_quantiles(), method="nearest")
    text = counted(segments.sizes["segment"], "move" if scale == "move" else "segment")
    text += f" ({CI_PROB:.0%} interval {low:,} to {high:,})"
    if "activities" in result:
        n_labels = result["activities"].sizes["label"]
        text += f" of {n_labels:,} {'activity' if n_labels == 1 else 'activities'}"
    rates = group(result, "observed_data")["rate"].values[segments["recording"].values]
    lengths, unit = (segments["stop"] - segments["start"]).values, "frames"
    if not np.isnan(rates).any():
        lengths, unit = lengths / rates, "s"
    median = np.format_float_positional(np.median(lengths), 3, fractional=False, trim="-")
    return f"{text}, lasting {'a median of ' * (len(lengths) > 1)}{median} {unit}"


def _activity_table(activities: xr.Dataset) -> str:
    """Each activity's total time, its share and its bouts, for those that take longest."""
    timed = bool(np.isfinite(activities["seconds"]).all())
    time = activities["seconds" if timed else "frames"].sum("trial").to_series()
    bouts, unit = activities["n_bouts"].sum("trial").to_series(), "s" if timed else "frames"
    number = "{:,.1f}".format if timed else "{:,.0f}".format
    table = pd.DataFrame(
        {
            "activity": time.index,
            f"time ({unit})": time.map(number),
            "share": (time / time.sum()).map("{:.0%}".format),
            "bouts": bouts,
            f"mean bout ({unit})": (time / bouts).map(number),
        }
    )
    if activities.sizes["trial"] > 1:
        table["recordings"] = (activities["n_bouts"] > 0).sum("trial").values
    text = frame_text(table.loc[time.nlargest(_MOST_ROWS).index.sort_values()], index=False)
    if (n_more := len(table) - _MOST_ROWS) > 0:
        text += f'\nand {n_more:,} more: see result["activities"]'
    return text


def _segment_table(result: xr.DataTree, segments: xr.Dataset) -> str:
    rows = segments.to_dataframe().head(_MOST_ROWS)
    rates = group(result, "observed_data")["rate"].values
    timed = not np.isnan(rates).any()
    unit = "s" if timed else "frame"

    def shown(column: str) -> pd.Series:
        frames = rows[column]
        return (
            (frames / rates[rows["recording"]]).map("{:.2f}".format) if timed else frames.map(str)
        )

    inner, interval = rows["start"] > 0, shown("start_lower") + " to " + shown("start_upper")
    table = pd.DataFrame(
        {
            "recording": rows["recording"],
            f"start ({unit})": shown("start"),
            f"stop ({unit})": shown("stop"),
            f"start's {segments.attrs['credible']:.0%} interval": interval.where(inner, ""),
            "probability": rows["probability"].map(probability).where(inner, ""),
        }
    )
    if "label_probability" in rows:
        table["activity"] = rows["label"]
        table["its probability"] = rows["label_probability"].map(probability)
    text = frame_text(table.iloc[:, int(len(rates) == 1) :], index=False)
    if n_more := segments.sizes["segment"] - len(rows):
        text += f"\nand {n_more:,} more: see segment_table(result)"
    return text


def _forms(method: xr.Dataset) -> str:
    return " or ".join(np.unique(method["covariance"].values))


def _span(values: xr.DataArray, form: str) -> str:
    """`3`, or `3 to 5` if the recordings differ."""
    return " to ".join(dict.fromkeys(format(float(f(values)), form) for f in (np.min, np.max)))


def _has_strokes(result: xr.DataTree) -> bool:
    order = int(group(result, "method")["order"])
    return "bend" in settings_of(result).get("priors", {}) and order >= LOWEST_ORDER


def _model(result: xr.DataTree) -> str:
    method = group(result, "method")
    if "n_lags" in method:
        typical = group(result, "posterior")["typical_duration"]
        low, middle, high = (
            np.format_float_positional(value, 3, fractional=False, trim="-")
            for value in np.quantile(typical, np.insert(interval_quantiles(), 1, 0.5))
        )
        return (
            f"Poses and an autoregression of order {int(method['n_lags'])}, with {_forms(method)} "
            f"covariance. The typical duration is {middle} {typical.attrs['units']} "
            f"({low} to {high})."
        )
    shape = "Strokes" if _has_strokes(result) else "Polynomials"
    model = f"{shape} of order {int(method['order'])}"
    if "orders" in result and result["orders"].sizes["order"] > 1:
        share = group(result, "orders")["probability"].sel(order=method["order"].item()).sum()
        model += f" (probability {probability(float(share))})"
    return f"{model}, with {_forms(method)} covariance."


def _departures(method: xr.Dataset) -> list[str]:
    parts = []
    if "step" in method:
        if method["step"].max() > 1:
            parts.append(f"scored in steps of {_span(method['step'], '.0f')} frames")
        if not np.allclose(time := method["correlation_time"], 1):
            parts.append(f"{_span(time, '.2g' if time.max() < 1 else '.1f')} frames count as one")
            parts[-1] += " observation"
        if method["evidence_power"].min() < 1:
            parts.append(f"evidence raised to the power {_span(method['evidence_power'], '.2f')}")
    if n_pruned := int(method["n_pruned"].sum()):
        parts.append(f"{counted(n_pruned, 'start')} pruned")
    return [f"Departures from the exact model: {'; '.join(parts)}."] if parts else []


def methods(result: xr.DataTree) -> str:
    """The model, its priors and its fit, as this result's settings have them."""
    method, settings = group(result, "method"), settings_of(result)
    if settings.get("scale") == "cycle":
        return cycle_methods(result)
    if "n_lags" in method:
        sentences = _activity_methods(method, settings)
    else:
        sentences = _move_methods(result, method, settings)
    sentences += _departures(method) + method.attrs.get("notes", "").splitlines()
    credible = group(result, "segments").attrs["credible"]
    return " ".join([*sentences, f"Boundaries are given with {credible:.0%} credible intervals."])


def _move_methods(result: xr.DataTree, method: xr.Dataset, settings: dict[str, Any]) -> list[str]:
    order, priors = int(method["order"]), settings.get("priors", {})
    shape = f"a polynomial of order {order}"
    if _has_strokes(result):
        shape = (
            f"a stroke from rest to rest, a bend and {shape}, of which the recording's ends could "
            "cut off a part"
        )
    sentences = [
        f"Standardised channels were segmented by Bayesian binning. Each segment was {shape}. "
        f"Each had normal coefficients and its own {_forms(method)} noise covariance with an "
        "inverse Wishart prior, and all segmentations were summed over by dynamic programming."
    ]
    if "hyperparameters" in result:
        sentences.append(
            "The priors' scales and the rate of boundaries had log-normal priors, and were fitted "
            "by EM."
        )
    else:
        sentences += _binning_methods(result, settings)
    if "orders" in result and result["orders"].sizes["order"] > 1:
        how = "Orders were averaged by their" if "bend" in priors else "The order had the highest"
        sentences.append(f"{how} evidence, under Laplace's approximation.")
    if settings.get("temper") and priors:
        measured = "given" if priors["correlation_time"] else "measured before the fit"
        sentences.append(
            f"The likelihood was tempered by the noise's correlation time, which was {measured}, "
            "and outlying frames were discounted as under Student noise with "
            f"{priors['tail_freedom']:g} degrees of freedom."
        )
    return sentences


def _binning_methods(result: xr.DataTree, settings: dict[str, Any]) -> list[str]:
    """The prior of the segmentation, and where the hyperparameters came from."""
    if "specification" not in settings:
        return []
    prior = "Every frame had the same prior odds of starting a segment."
    if weights := settings["specification"]["count_prior"]:
        prior = f"The number of segments had a given prior on 1 to {len(weights):,}."
    if "fit" not in result:
        return [prior, "The hyperparameters were fixed."]
    return [
        prior,
        "The hyperparameters had log-normal priors. The segments are conditional on their "
        "posterior mode, which was found by EM and L-BFGS.",
        *fit_summary.inference_sentences(result),
    ]


def _activity_methods(method: xr.Dataset, settings: dict[str, Any]) -> list[str]:
    priors, given = settings["priors"], settings["typical_duration"]
    median = "that was inferred"
    if given:
        unit = "frames" if method["rate"].isnull().all() else "s"
        median = f"whose prior was centred on {given:g} {unit}"
    tempering = (
        "The likelihood was tempered by the dispersion between neighbouring windows, with a "
        f"sensitivity of {priors['sensitivity']:g}, and sudden jumps were given Student weights. "
        "Both were measured before the fit, without labels."
    )
    return [
        "Standardised channels were segmented by a Bayesian change-point model in which each "
        "segment had its own Gaussian distribution of poses and its own autoregression of order "
        f"{int(method['n_lags'])}, with conjugate priors and {_forms(method)} covariance.",
        "Within a segment, the baseline could drift as a Gaussian random walk.",
        *[tempering] * settings["temper"],
        f"Durations were log-normal, with a log SD of {priors['duration_spread']:g} around a "
        f"median {median}.",
        "Segmentations were summed over by dynamic programming, and the median by quadrature.",
        "Given the segments, recurring activities were labelled by Gibbs sampling of a mixture of "
        "the same segment models without drift, with a sparse Dirichlet prior on their "
        "frequencies.",
    ]
