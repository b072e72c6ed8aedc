"""A skeleton's points in space, drawn flat as a stick figure."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from bayesmotion.arrays import Floats
from bayesmotion.trials.skeleton import AXES, Skeleton

_TURN = 20.0  # degrees away from the clearest view, so that a near limb does not hide the far one
_FLAT = 1e-6  # a skeleton this thin, relative to its width, is planar


def can_draw(trials: xr.DataArray) -> bool:
    """Whether trials have a skeleton, and still have all the channels that drive it."""
    channels = set(trials["channel"].values)
    return "skeleton" in trials.attrs and channels.issuperset(Skeleton.of(trials).channels)


def flatten(points: Floats, skeleton: Skeleton, azimuth: float | None = None) -> Floats:
    """`(figure, time, point, 3)` positions as seen from the side, with each figure centred."""
    up = AXES.index(skeleton.up)
    level, height = np.delete(points, up, axis=-1), np.ma.masked_invalid(points[..., up])
    level = np.ma.masked_invalid(level)
    level = level - level.mean(axis=(1, 2), keepdims=True)
    if azimuth is None:
        extent, axes = np.linalg.eigh(_moments(level))
        turn = 0.0
        if extent[0] > _FLAT * extent[1]:
            change = level - level.mean(axis=0 if len(level) > 1 else 1, keepdims=True)
            axes, turn = np.linalg.eigh(_moments(change))[1], _TURN
        x, y = axes[:, 1] * np.sign(axes[np.abs(axes[:, 1]).argmax(), 1])
        azimuth = np.degrees(np.arctan2(y, x)) + turn
    across = level.filled(np.nan) @ [np.cos(np.radians(azimuth)), np.sin(np.radians(azimuth))]
    return np.stack([across, height.filled(np.nan)], axis=-1)


def frame_axes(ax: Axes, flat: Floats) -> None:
    """Bare axes at true proportions, that hold all of these `(..., 2)` points."""
    points = flat.reshape(-1, 2)
    points = points[~np.isnan(points).any(axis=1)]
    low, high = (points.min(axis=0), points.max(axis=0)) if len(points) else np.zeros((2, 2))
    margin = 0.05 * (high - low).max() or 1.0
    ax.set(xlim=(low[0] - margin, high[0] + margin), ylim=(low[1] - margin, high[1] + margin))
    ax.set_aspect("equal")
    ax.set_axis_off()


def draw(ax: Axes, pose: Floats, skeleton: Skeleton, color: str, width: float = 2.2) -> Line2D:
    """One `(point, 2)` pose."""
    x, y = strokes(pose, skeleton).T
    look = {"marker": "o", "markersize": 1.6 * width, "solid_capstyle": "round"}
    return ax.plot(x, y, color=color, lw=width, **look)[0]  # type: ignore[arg-type]


def strokes(pose: Floats, skeleton: Skeleton) -> Floats:
    """The bones as one line, broken by NaN. A marker without a bone is a dot."""
    bones = skeleton.bones
    joined = {point for bone in bones for point in bone}
    bones += [(point, point) for point in range(len(pose)) if point not in joined]
    return np.insert(pose[np.array(bones)], 2, np.nan, axis=1).reshape(-1, 2)


def _moments(level: np.ma.MaskedArray) -> Floats:
    points = level.filled(0).reshape(-1, 2)
    return points.T @ points
