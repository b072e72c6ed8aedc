"""A segmented recording as a strip of its key poses."""

import numpy as np
import xarray as xr

from bayesmotion.display import stick_figures, style
from bayesmotion.segmentation.description import key_poses
from bayesmotion.segmentation.plots.segments import in_recording, one_recording
from bayesmotion.trials.skeleton import Skeleton

MOST_POSES, _POSES_PER_ROW = 60, 10
_MOST_NAMED = 12  # channels beside a row of poses


def plot_key_poses(
    result: xr.DataTree,
    recording: int = 0,
    *,
    poses: slice | None = None,
    azimuth: float | None = None,
    axes: style.Panels = None,
) -> np.ndarray:
    """Draw the strip of key poses: stick figures or, without a skeleton, each channel's level.

    Parameters
    ----------
    result
        Of `segment` or `BayesianBinning`.
    recording
        Its position.
    poses
        Which of its key poses, up to 60. By default the first 60.
    azimuth
        Degrees around the vertical. By default, the view in which the poses differ most.
    axes
        Axes for each pose to draw in, or an empty figure. By default, a new figure.

    Returns
    -------
    numpy.ndarray
        The axes.
    """
    trials, strip = one_recording(result, recording), key_poses(result)
    strip = strip.isel(pose=strip["recording"] == recording)
    n_all, strip = len(strip), strip.isel(pose=poses or slice(MOST_POSES))
    if not 0 < len(strip) <= MOST_POSES:
        raise ValueError(f"poses must choose 1 to {MOST_POSES} of the {n_all} key poses")
    n_rows, n_columns = -(-len(strip) // _POSES_PER_ROW), min(len(strip), _POSES_PER_ROW)
    size = (max(1.2 * n_columns, 6.4), 1.8 * n_rows + 0.5)
    axes = style.styled_panels(axes, style.grid(len(strip), n_columns), size)
    title = f"Key poses{in_recording(result, recording)}"
    title += f", {len(strip)} of {n_all:,}" * (len(strip) < n_all)
    if stick_figures.can_draw(trials):
        skeleton, body = Skeleton.of(trials), trials.isel(trial=0)["trial"].coords
        scaled = strip.assign_coords({n: c for n, c in body.items() if n not in strip.coords})
        flat = stick_figures.flatten(skeleton.positions(scaled).values[:, None], skeleton, azimuth)
        for ax, pose in zip(axes, flat[:, 0], strict=True):
            stick_figures.frame_axes(ax, flat)
            stick_figures.draw(ax, pose, skeleton, style.color(0), width=1.4)
    else:
        title += ": each channel against the middle of its range"
        _draw_levels(axes, strip, trials)
    for ax, frame, seconds in zip(
        axes, strip["frame"].values, strip["seconds"].values, strict=True
    ):
        when = f"frame {frame}" if np.isnan(seconds) else f"{seconds:.2f} s"
        ax.set_title(when, fontsize=style.SMALL, color=style.INK)
    style.label_panels(axes, title, trials)
    return axes


def _draw_levels(axes: np.ndarray, strip: xr.DataArray, trials: xr.DataArray) -> None:
    low, high = np.fmin.reduce(trials.values[0]), np.fmax.reduce(trials.values[0])
    levels = (strip.values - low) / np.where(high > low, high - low, np.nan) - 0.5
    for ax, level in zip(axes, levels, strict=True):
        ax.barh(range(len(level)), level, color=style.color(0))
        ax.axvline(0, color=style.MUTED, lw=0.6)
        ax.set(xlim=(-0.55, 0.55), ylim=(len(level) - 0.5, -0.5), xticks=[], yticks=[])
        ax.spines[:].set_visible(False)
    for ax in axes[::_POSES_PER_ROW]:
        style.name_ticks(ax.yaxis, trials["channel"].values, _MOST_NAMED)
