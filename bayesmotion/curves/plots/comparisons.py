"""Comparisons drawn: by joint, and over the movement."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from bayesmotion.checks import check_count
from bayesmotion.curves.plots.effects import draw_effect
from bayesmotion.curves.subjects import ranked
from bayesmotion.display import style
from bayesmotion.display.rows import draw_intervals, row_panels


def plot_joint_differences(
    comparison: xr.Dataset, *, most: int = 30, axes: style.Panels = None
) -> np.ndarray:
    """Draw each joint's or channel's included and excluded distance, the most different first.

    Parameters
    ----------
    comparison
        From `compare_strategies`, `compare_groups`, `compare_nodes` or `compare_extremes`.
    most
        Joints or channels to show.
    axes
        Two axes to draw in, or an empty figure. By default, a new figure.

    Returns
    -------
    numpy.ndarray
        The axes.
    """
    check_result(comparison, "comparison", "compare_strategies or compare_groups")
    check_count("most", most)
    by = comparison.attrs["by"]
    shown = comparison.isel({by: np.argsort(-comparison["included"].values, kind="stable")[:most]})
    alone, without = axes = row_panels(shown[by].values, comparison.sizes[by], 2, axes)
    draw_intervals(alone, shown, "included", style.color(0))
    draw_intervals(without, shown, "excluded", style.color(0))
    alone.set_xlabel(f"included: this {by} alone (nats per frame)", fontsize=style.SMALL)
    without.set_xlabel("excluded: all the others (nats per frame)", fontsize=style.SMALL)
    total = without.axvline(float(comparison["total"]), color=style.MUTED, ls="dashed", lw=1)
    for ax in (alone, without):
        ax.set_xlim(left=0)
    interval = f"{comparison.attrs['ci_prob']:.0%} interval"
    key = {interval: alone.collections[-1], "all channels together": total}
    style.label_panels(axes, _title(comparison, "against"), comparison, key)
    return axes


def plot_differences(
    comparison: xr.Dataset,
    channels: str | Sequence[str] | None = None,
    *,
    subject: object = None,
    axes: style.Panels = None,
) -> np.ndarray:
    """Draw the difference over the movement, with its bands and where it is credible.

    Parameters
    ----------
    comparison
        From `compare_strategies`, `compare_groups`, `compare_nodes`, `compare_extremes`,
        `compare_subjects` or `contrast`.
    channels
        By default, the six whose intervals get farthest from zero in your units, or as many
        as there are `axes`.
    subject
        Of `compare_subjects`, whom to draw against the others. By default, who stands out most.
    axes
        Axes for each channel to draw in, or an empty figure. By default, a new figure.

    Returns
    -------
    numpy.ndarray
        The axes.
    """
    kind = getattr(comparison, "attrs", {}).get("kind")
    if kind == "contrast":
        return draw_effect(comparison, comparison.attrs["title"], "difference", channels, axes)
    if kind == "subjects":
        comparison = _one_person(comparison, subject)
        title = f"subject {comparison['subject'].item()} less the others"
    else:
        check_result(comparison, "comparison", "compare_strategies or compare_groups")
        if subject is not None:
            raise ValueError("subject takes a result of compare_subjects")
        title = _title(comparison, "less")
    named = comparison.rename(
        difference="estimate", difference_lower="lower", difference_upper="upper"
    )
    leading = None
    if "score" in comparison:  # first the channel that the summary names
        leading = comparison["peak_channel"].values[comparison["score"].fillna(0).values.argmax()]
    return draw_effect(named, title, "difference", channels, axes, leading)


def check_result(data: xr.Dataset, kind: str, maker: str) -> None:
    """Refuse anything but a dataset of this kind."""
    if not isinstance(data, xr.Dataset) or data.attrs.get("kind") != kind:
        raise ValueError(f"this plot takes what {maker} returns, not this {type(data).__name__}")


def _one_person(result: xr.Dataset, subject: object) -> xr.Dataset:
    result = result if "subject" in result.dims else result.expand_dims("subject")
    if subject is None:
        return ranked(result).isel(subject=0)
    names = result["subject"].values.tolist()
    if subject not in names:
        raise ValueError(f"subject must be one of {', '.join(map(repr, names))}, not {subject!r}")
    return result.isel(subject=names.index(subject))


def _title(comparison: xr.Dataset, relation: str) -> str:
    first, second = comparison["group"].values
    distinct = float(comparison.get("probability_distinct", 1))
    doubt = f", distinct with probability {distinct:.2f}" if distinct < 0.99 else ""
    return f"{second} {relation} {first}{doubt}"
