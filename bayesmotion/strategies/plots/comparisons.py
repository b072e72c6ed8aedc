"""Comparisons drawn: by joint, over the movement, and against the latent variables."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from bayesmotion.display import style
from bayesmotion.display.panels import channel_panels
from bayesmotion.display.rows import draw_intervals, row_panels
from bayesmotion.inference.model import check_choice, check_count
from bayesmotion.strategies.comparisons.subjects import ranked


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
    _check(comparison, "comparison", "compare_strategies or compare_groups")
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
        From `compare_strategies`, `compare_groups`, `compare_nodes`, `compare_extremes` or
        `compare_subjects`.
    channels
        By default, the six whose differences are largest beside their uncertainty, or as many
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
    if getattr(comparison, "attrs", {}).get("kind") == "subjects":
        comparison = _one_person(comparison, subject)
        title = f"subject {comparison['subject'].item()} less the others"
    else:
        _check(comparison, "comparison", "compare_strategies or compare_groups")
        if subject is not None:
            raise ValueError("subject takes a result of compare_subjects")
        title = _title(comparison, "less")
    difference, phase = comparison["difference"], comparison["phase"].values
    # The end away from zero, since the other may have been stretched to reach it.
    outer = comparison["difference_upper"].where(difference > 0, comparison["difference_lower"])
    reach = abs(outer - difference).mean("phase")
    interest = abs(difference).max("phase") / reach.where(reach > 0)
    if "score" in comparison:  # first the channel that the summary names
        leading = comparison["peak_channel"].values[comparison["score"].fillna(0).values.argmax()]
        interest = interest.where(interest["channel"] != leading, interest.max() + 1)
    shown, axes = channel_panels(comparison, channels, interest.values, axes)
    level, color = f"{comparison.attrs['ci_prob']:.0%}", style.color(0)
    for c, ax in zip(shown, axes, strict=True):
        own = comparison.isel(channel=c)
        ax.axhline(0, color=style.MUTED, lw=0.8)
        key: dict[str, object] = {"difference": ax.plot(phase, own["difference"], color=color)[0]}
        for name, label, alpha in (
            ("difference", f"{level} at each phase", 0.3),
            ("band", f"{level} for the whole curve", 0.13),
        ):
            limits = own[f"{name}_lower"], own[f"{name}_upper"]
            key[label] = ax.fill_between(phase, *limits, color=color, alpha=alpha, lw=0)
        differs, step = own["differs"].values, 1 / len(phase)
        key["credibly different"] = ax.broken_barh(
            [(middle - step / 2, step) for middle in phase[differs]],
            (0, 0.025),
            transform=ax.get_xaxis_transform(),
            facecolor=style.color(1),
            antialiased=False,
        )
        ax.margins(y=0.1)
    style.label_panels(axes, title, comparison, key)
    return axes


def plot_correlations(
    correlations: xr.Dataset,
    variable: str = "correlation",
    *,
    most: int = 30,
    axes: style.Panels = None,
) -> np.ndarray:
    """Draw each latent variable's correlation with the channels or joints, with intervals.

    Parameters
    ----------
    correlations
        From `correlate_latents`.
    variable
        `"correlation"`, `"trial_correlation"` or `"pair_correlation"`.
    most
        Channels or joints to show: the most strongly correlated, in their own order.
    axes
        Axes for each latent variable to draw in, or an empty figure. By default, a new figure.

    Returns
    -------
    numpy.ndarray
        The axes.
    """
    _check(correlations, "correlations", "correlate_latents")
    check_choice("variable", variable, ("correlation", "trial_correlation", "pair_correlation"))
    check_count("most", most)
    by = correlations.attrs["by"]
    strength = abs(correlations[variable]).max("latent_dim").values
    shown = correlations.isel({by: np.sort(np.argsort(-strength, kind="stable")[:most])})
    axes = row_panels(shown[by].values, len(strength), shown.sizes["latent_dim"], axes)
    signed = by == "channel" or variable == "pair_correlation"
    name = "multiple " * (not signed) + variable.replace("_", " ")
    for dim, ax in enumerate(axes):
        own = shown.isel(latent_dim=dim)
        draw_intervals(ax, own, variable, style.color(dim))
        ax.axvline(0, color=style.MUTED, lw=0.8)
        ax.set(xlim=(-1.0 * signed, 1), xticks=np.linspace(-1.0 * signed, 1, 5))
        title = f"latent {dim}: {float(own['progress']):.0%} progress"
        style.set_panel_title(ax, title)
        ax.set_xlabel(f"{name} ({shown.attrs['ci_prob']:.0%} interval)", fontsize=style.SMALL)
    style.label_panels(axes, f"Latent variables against {by}s", correlations)
    return axes


def _check(data: xr.Dataset, kind: str, maker: str) -> None:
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
