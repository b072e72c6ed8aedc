"""A regression drawn: effects with their bands, and each group's mean curves."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesmotion.checks import check_choice
from bayesmotion.curves.contrasts import FittedDesign, predict
from bayesmotion.curves.formulas import INTERCEPT
from bayesmotion.display import style
from bayesmotion.display.labels import source_in
from bayesmotion.display.panels import channel_panels
from bayesmotion.io.results import group, kind_of, settings_of

type Channels = str | Sequence[str] | None

_MOST_LEVELS = 7  # of a number; with more, its low, middle and high values are drawn


def plot_effect_curves(
    fit: xr.DataTree,
    term: str | None = None,
    channels: Channels = None,
    *,
    timing: bool = False,
    axes: style.Panels = None,
) -> np.ndarray:
    """Draw a term's effect over the movement, with its bands and where it is credible.

    Parameters
    ----------
    fit
        From `regress`.
    term
        By default, the first after the intercept.
    channels
        By default, the six whose intervals get farthest from zero in your units, or as many as
        there are `axes`.
    timing
        Draw the effect on timing, of a fit with `align=True`.
    axes
        Axes for each channel to draw in, or an empty figure. By default, a new figure.

    Returns
    -------
    numpy.ndarray
        The axes.
    """
    kind_of(fit, "regression")
    if timing and "timing" not in fit:
        raise ValueError("the effect on timing takes a fit with align=True")
    effects = group(fit, "timing" if timing else "effects")
    terms = effects["term"].values.tolist()
    term = next((t for t in terms if t != INTERCEPT), INTERCEPT) if term is None else term
    check_choice("term", term, terms)
    own = effects.sel(term=term, drop=True)
    if timing:
        own = own.assign({name: 100 * own[name] for name in own if name != "differs"})
        own = own.expand_dims(channel=["later by"], axis=-1)
        own = own.assign_coords(unit=("channel", ["% of the movement"]))
    own = own.assign_attrs(ci_prob=settings_of(fit)["ci_prob"], source=source_in(fit))
    return draw_effect(own, f"Effect of {term}" + " on timing" * timing, "effect", channels, axes)


def draw_effect(
    effect: xr.Dataset,
    title: str,
    noun: str,
    channels: Channels,
    axes: style.Panels,
    leading: str | None = None,
) -> np.ndarray:
    """Panels of `(phase, channel)` estimates. By default the channel `leading` comes first."""
    estimate, phase = effect["estimate"], effect["phase"].values
    # The end away from zero, since the other may have been stretched to reach it.
    reach = abs(effect["upper"].where(estimate > 0, effect["lower"]) - estimate)
    # What the effect is at least, and where that is nothing, what it may be.
    size = ((abs(estimate) - reach).clip(0) + 1e-3 * abs(estimate)).max("phase")
    size = size.where(size["channel"] != (leading or ""), np.inf)
    shown, axes = channel_panels(effect, channels, size.values, axes)
    level, color = f"{effect.attrs['ci_prob']:.0%}", style.color(0)
    step = phase[1] - phase[0] if len(phase) > 1 else 1.0
    for c, ax in zip(shown, axes, strict=True):
        own = effect.isel(channel=c)
        ax.axhline(0, color=style.MUTED, lw=0.8)
        key: dict[str, object] = {noun: ax.plot(phase, own["estimate"], color=color)[0]}
        for prefix, label, alpha in (
            ("", f"{level} at each phase", 0.3),
            ("band_", f"{level} for the whole curve", 0.13),
        ):
            limits = own[f"{prefix}lower"], own[f"{prefix}upper"]
            key[label] = ax.fill_between(phase, *limits, color=color, alpha=alpha, lw=0)
        key["credibly different"] = ax.broken_barh(
            [(middle - step / 2, step) for middle in phase[own["differs"].values]],
            (0, 0.025),
            transform=ax.get_xaxis_transform(),
            facecolor=style.color(1),
            antialiased=False,
        )
        ax.margins(y=0.1)
    style.label_panels(axes, title, effect, key)
    return axes


def plot_mean_curves(
    result: xr.DataTree | xr.Dataset,
    by: str | None = None,
    channels: Channels = None,
    *,
    axes: style.Panels = None,
) -> np.ndarray:
    """Draw the mean curves of each group or condition, with their intervals.

    Parameters
    ----------
    result
        From `regress`, or from `predict`.
    by
        The variable whose values are drawn: by default the formula's first. A covariate is drawn
        at its 10th, 50th and 90th percentiles. The other variables are averaged over.
    channels, axes
        As in `plot_effect_curves`.

    Returns
    -------
    numpy.ndarray
        The axes.
    """
    if kind_of(result, "regression", "prediction") == "regression":
        assert isinstance(result, xr.DataTree)
        fitted = FittedDesign.of(result)
        names = fitted.variables[:1] if by is None else [by]
        for name in names:
            check_choice("by", name, fitted.variables)
        result = predict(
            result, **{name: _values_to_draw(fitted.design.table[name]) for name in names}
        )
    assert isinstance(result, xr.Dataset)
    dims = [dim for dim in result["estimate"].dims if dim not in ("phase", "channel")]
    means = result["estimate"]
    size = (means.max(dims) - means.min(dims)).max("phase") if dims else means.std("phase")
    shown, axes = channel_panels(result, channels, size.values, axes)
    key = {}
    for k, position in enumerate(np.ndindex(*(result.sizes[dim] for dim in dims))):
        own = result.isel(dict(zip(dims, position, strict=True)))
        label = ", ".join(f"{dim} {_shortened(own[dim].item())}" for dim in dims) or "estimate"
        for c, ax in zip(shown, axes, strict=True):
            curve, color = own.isel(channel=c), style.color(k)
            ax.fill_between(
                own["phase"], curve["lower"], curve["upper"], color=color, alpha=0.2, lw=0
            )
            (key[label],) = ax.plot(
                own["phase"], curve["estimate"], color=color, ls=style.line_style(k)
            )
    title = f"{result.attrs['title']}, with {result.attrs['ci_prob']:.0%} intervals"
    style.label_panels(axes, title, result, key)
    return axes


def _shortened(value: Any) -> str:
    """A number to three decimals, or three digits if it is below 1; anything else as it is."""
    if not isinstance(value, float):
        return str(value)
    return np.format_float_positional(value, 3, fractional=abs(value) >= 1, trim="-")


def _values_to_draw(column: pd.Series) -> Any:
    if pd.api.types.is_numeric_dtype(column) and column.nunique() > _MOST_LEVELS:
        return list(dict.fromkeys(np.quantile(column, [0.1, 0.5, 0.9], method="nearest").tolist()))
    return sorted(column.unique().tolist())
