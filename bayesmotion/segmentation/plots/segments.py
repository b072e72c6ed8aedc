"""Segmentations: the signals with their boundaries, and the posteriors."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtri

from bayesmotion.checks import check_count
from bayesmotion.display import style
from bayesmotion.display.text import counted
from bayesmotion.inference.intervals import CI_PROB, interval_quantiles
from bayesmotion.io.results import group, settings_of
from bayesmotion.segmentation.tables import recordings_of
from bayesmotion.trials.prepare.series import continuous

MOST_CHANNELS, _DEFAULT_CHANNELS = 24, 6
_BAND = ndtri(interval_quantiles()[1])  # SDs
_VISIBLE = 1e-3  # the least probability of a count that its axis shows
_LEAST_TOP = 0.05  # of the probability's axis, so that no boundary at all looks flat
_NARROWEST_NUMBERED = 0.012  # of the plot's width
_MOST_TIMELINES = 40
_HATCHES = ("", "///", "...", "xxx", "\\\\\\", "ooo")  # tell labels apart once the colours repeat
_MOST_POINTS = 20_000  # of a curve, which is several to a pixel


def one_recording(result: xr.DataTree, recording: int) -> xr.DataArray:
    """That recording of a segmentation, as one trial without padding."""
    trials = recordings_of(result)
    check_count("recording", recording, least=0)
    if recording >= len(trials):
        raise ValueError(f"recording must be below {len(trials)}, not {recording}")
    return trials.isel(trial=[recording], time=slice(int(trials["n_frames"][recording])))


def counted_kind(result: xr.DataTree) -> str:
    """What a result counts: "cycle", which leaves out what lies between them, or "segment"."""
    return "cycle" if settings_of(result).get("scale") == "cycle" else "segment"


def in_recording(result: xr.DataTree, recording: int) -> str:
    """The end of a title that names one of several recordings, by its file if it has one."""
    trials = recordings_of(result)
    if len(trials) == 1:
        return ""
    name = trials.coords.get("file", trials["trial"]).values[recording]
    return f" in {name}" if "file" in trials.coords else f" in recording {name}"


def plot_segments(
    result: xr.DataTree,
    recording: int = 0,
    *,
    channels: Sequence[str] | None = None,
    span: tuple[float, float] | None = None,
    axes: style.Panels = None,
) -> np.ndarray:
    """Draw the signals with the fitted curve and its 90% band, above the boundary probability.

    Activities are coloured and numbered by their label, and what lies between cycles is grey.

    Parameters
    ----------
    result
        Of `segment` or `BayesianBinning`.
    recording
        Its position.
    channels
        Up to 24 names. By default six, spread over those that vary.
    span
        The part to show, in seconds, or in frames if the rate is unknown.
    axes
        Axes for each channel and one more to draw in, or an empty figure. By default, a new figure.

    Returns
    -------
    numpy.ndarray
        The axes.
    """
    trials = one_recording(result, recording)
    values, names = continuous(trials)[0], list(trials["channel"].values)
    if channels is None:
        varying = np.flatnonzero(np.fmax.reduce(values) > np.fmin.reduce(values))
        parts = np.array_split(varying, _DEFAULT_CHANNELS)
        columns = [part[0] for part in parts if len(part)] or [0]
    else:
        channels = [channels] if isinstance(channels, str) else list(channels)
        if unknown := [name for name in channels if name not in names]:
            raise ValueError(f"the recording has no channel {unknown[0]!r}")
        if not 0 < len(channels) <= MOST_CHANNELS:
            raise ValueError(f"choose 1 to {MOST_CHANNELS} channels, not {len(channels)}")
        columns = [names.index(name) for name in channels]
    rate = float(trials["rate"][0])
    per_unit, unit = (1.0, "frame") if np.isnan(rate) else (rate, "time (s)")
    time = np.arange(len(values)) / per_unit
    first, last = span or (time[0], time[-1])
    if not len(frames := np.flatnonzero((time >= first) & (time <= last))):
        raise ValueError(f"span must overlap the recording, which runs from 0 to {time[-1]:g}")
    drawn = frames[:: -(-len(frames) // _MOST_POINTS)]

    places = style.grid(len(columns) + 1, 1)
    axes = style.styled_panels(axes, places, (11, len(columns) + 2), "x")
    curve, segments = group(result, "curve").isel(trial=recording), group(result, "segments")
    own = segments.isel(segment=segments["recording"] == recording)
    inner = own.isel(segment=own["start"] > 0)
    for ax, column in zip(axes, columns, strict=False):
        fitted, sd = (curve[name].values[drawn, column] for name in ("fitted", "sd"))
        ax.plot(time[drawn], values[drawn, column], color=style.MUTED, lw=0.8, label="recorded")
        ax.plot(
            time[drawn], fitted, color=style.color(0), lw=1.2, label=f"fit, with {CI_PROB:.0%} band"
        )
        band = fitted - _BAND * sd, fitted + _BAND * sd
        ax.set_ylim(ax.get_ylim())  # the band of a long gap must not flatten the signal
        ax.fill_between(time[drawn], *band, color=style.color(0), alpha=0.25, lw=0)
        label = style.unit_label(names[column], str(trials["unit"].values[column]))
        ax.set_ylabel(label, fontsize=style.SMALL, rotation=0, ha="right", va="center")
    probability = group(result, "boundaries")["probability"].values[recording, frames]
    axes[-1].plot(time[frames], probability, color=style.INK, lw=0.9, drawstyle="steps-mid")
    axes[-1].set_ylabel(
        "boundary\nprobability\nper frame",
        fontsize=style.SMALL,
        rotation=0,
        ha="right",
        va="center",
    )
    axes[-1].set(xlabel=unit, ylim=(0, 1.05 * max(probability.max(), _LEAST_TOP)))
    low, start, high = (inner[n].values / per_unit for n in ("start_lower", "start", "start_upper"))
    for ax in axes:
        look = {"color": style.color(1), "transform": ax.get_xaxis_transform()}
        ax.set_xlim(first, last)
        ax.broken_barh(list(zip(low, high - low, strict=True)), (0, 1), alpha=0.15, lw=0, **look)
        if ax is not axes[-1]:
            label = f"boundary, with {segments.attrs['credible']:.0%} interval"
            ax.vlines(start, 0, 1, lw=0.8, label=label, **look)
    if "label" in own:
        _shade_labels(axes, own, per_unit, numbered="activities" in result)
    handles, labels = axes[0].get_legend_handles_labels()
    kind = counted_kind(result)
    count = int((own["label"] == 0).sum()) if kind == "cycle" else own.sizes["segment"]
    title = counted(count, kind) + in_recording(result, recording)
    style.label_panels(axes, title, trials, dict(zip(labels, handles, strict=True)))
    return axes


def _shade_labels(axes: np.ndarray, own: xr.Dataset, per_unit: float, *, numbered: bool) -> None:
    """Shade each activity in its colour, or only the stretches that have the label -1."""
    start, stop, labels = (
        own["start"].values / per_unit,
        own["stop"].values / per_unit,
        own["label"],
    )
    for label in np.unique(labels) if numbered else [-1]:
        spans = np.transpose([start, stop - start])[labels.values == label].tolist()
        color = style.color(label) if numbered else style.MUTED
        for ax in axes[:-1] if spans else ():
            where = ax.get_xaxis_transform()
            ax.broken_barh(spans, (0, 1), color=color, alpha=0.16, lw=0, transform=where, zorder=0)
    first, last = axes[0].get_xlim()
    start, stop = np.maximum(start, first), np.minimum(stop, last)
    if numbered:
        wide = stop - start > _NARROWEST_NUMBERED * (last - first)
        numbers = axes[0].secondary_xaxis("top")
        numbers.set_ticks((start + stop)[wide] / 2, [str(label) for label in labels.values[wide]])
        numbers.tick_params(length=0, labelsize=style.SMALL, labelcolor=style.INK)
        numbers.spines["top"].set_visible(False)


def plot_activities(result: xr.DataTree, *, ax: Axes | None = None) -> Axes:
    """Draw a timeline of the labelled activities for each recording, up to the first 40.

    A segment's height is the probability of its label.
    """
    trials = recordings_of(result)[:_MOST_TIMELINES]
    if "activities" not in result:
        raise ValueError("this result has no labelled activities: segment(scale='activity') does")
    table = group(result, "segments").to_dataframe().query(f"recording < {len(trials)}")
    timed = not trials["rate"].isnull().any()
    rates = trials["rate"].values[table["recording"]] if timed else 1.0
    table["left"], table["width"] = table["start"] / rates, (table["stop"] - table["start"]) / rates
    ax = style.styled_axes(ax, (11, 1.8 + 0.4 * len(trials)))
    for label, own in table.groupby("label"):
        number = int(str(label))
        ax.barh(
            own["recording"],
            own["width"],
            0.8 * own["label_probability"],
            own["left"],
            color=style.color(number),
            hatch=_HATCHES[number // len(style.PALETTE) % len(_HATCHES)],
            edgecolor="white",
            linewidth=0.5,
            label=str(label),
        )
    ax.set(
        xlabel="time (s)" if timed else "frame", ylabel="recording", ylim=(len(trials) - 0.5, -0.5)
    )
    ax.set_yticks(range(len(trials)))
    n_columns = -(-table["label"].nunique() // (3 + 2 * len(trials)))
    ax.legend(
        title="activity", loc="upper left", bbox_to_anchor=(1, 1), ncols=n_columns, **style.LEGEND
    )
    style.set_title(ax, "Activities", result)
    return ax


def plot_segment_count(result: xr.DataTree, recording: int = 0, *, ax: Axes | None = None) -> Axes:
    """Draw the posterior of one recording's number of segments, or of cycles if it has those."""
    one_recording(result, recording)
    if (kind := counted_kind(result)) == "cycle":
        draws = group(result, "posterior")["n_cycles"].values[0, :, recording]
        probability = np.bincount(draws) / len(draws)
        counts = np.arange(len(probability))
    else:
        own = group(result, "counts")["probability"].isel(trial=recording)
        counts, probability = own["n_segments"].values, own.values
    shown = probability > _VISIBLE * probability.max()
    counts, ax = counts[shown], style.styled_axes(ax, (5.6, 3.2))
    ax.bar(counts, probability[shown], color=style.color(0))
    limits = max(counts[0] - 1.5, -0.5), counts[-1] + 1.5
    ax.set(xlabel=f"{kind}s", ylabel="probability", xlim=limits)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    style.set_title(ax, f"Number of {kind}s{in_recording(result, recording)}", result)
    return ax


def plot_segment_order(result: xr.DataTree, *, ax: Axes | None = None) -> Axes:
    """Draw the posterior of the order and covariance form. A label is the nats behind the best."""
    recordings_of(result)
    if "orders" not in result:
        raise ValueError("this result compared no orders: segment(scale='move') does")
    orders, ax = group(result, "orders"), style.styled_axes(ax, (5.6, 3.2))
    behind = orders["log_evidence"] - orders["log_evidence"].max()
    forms = orders["covariance"].values
    for k, form in enumerate(forms):
        places = orders["order"].values + (k - (len(forms) - 1) / 2) * 0.8 / len(forms)
        heights = orders["probability"].values[:, k]
        bars = ax.bar(places, heights, 0.8 / len(forms), color=style.color(k), label=form)
        labels = [f"{nats:,.0f}" if nats <= -1 else "" for nats in behind.values[:, k]]
        ax.bar_label(bars, labels, fontsize=style.SMALL, color=style.MUTED, rotation=90, padding=3)
    ax.set(xlabel="order", ylabel="probability", xticks=orders["order"].values, ylim=(0, 1.05))
    ax.legend(title="covariance", **style.LEGEND)
    style.set_title(ax, "Polynomial order", result)
    return ax
