"""Motions as stick figures, side by side: in a few poses, or animated."""

from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from bayesmotion.inference.model import check_count
from bayesmotion.io.results import group
from bayesmotion.numerics.compiled import Floats
from bayesmotion.plots import style
from bayesmotion.strategies.analysis.exemplary import as_exemplars
from bayesmotion.trials.container import TrialsLike, as_trials, trial_name
from bayesmotion.trials.skeleton import AXES, Skeleton

MOST_FIGURES = 12
_TURN = 20.0  # degrees away from the clearest view, so that a near limb does not hide the far one
_FLAT = 1e-6  # a skeleton this thin, relative to its width, is planar
_FRAME_RATE = 25.0
_UNKNOWN_DURATION = 2.0  # seconds that a motion without a rate takes


def plot_poses(
    motions: xr.DataTree | TrialsLike,
    *,
    node: int | None = None,
    typical: bool = False,
    n_poses: int = 6,
    azimuth: float | None = None,
    axes: style.Panels = None,
) -> np.ndarray:
    """Draw a row of stick figures through the movement for each strategy or trial.

    Parameters
    ----------
    motions
        A result of `find_strategies` or of `exemplars`, or up to 12 trials, with a skeleton.
    node
        Draw the children of this node of the motion tree.
    typical
        Draw each strategy's most typical recorded trial in place of its mean motion.
    n_poses
        In each row, evenly spaced from the first frame to the last.
    azimuth
        Degrees around the vertical. By default, the view in which the motions differ most.
    axes
        Axes for each pose, row by row, to draw in, or an empty figure. By default, a new figure.

    Returns
    -------
    numpy.ndarray
        The axes, with a row for each motion.
    """
    check_count("n_poses", n_poses)
    trials, names = _motions(motions, node, typical)
    skeleton, phases = Skeleton.of(trials), np.linspace(0, 1, n_poses)
    flat = flatten(_positions(trials, skeleton, [phases] * len(trials)), skeleton, azimuth)
    size = (max(1.35 * n_poses + 0.6, 4), 1.9 * len(trials) + 0.6)
    places = style.grid(len(trials) * n_poses, n_poses)
    axes = style.styled_panels(axes, places, size).reshape(-1, n_poses)
    for (row, column), ax in np.ndenumerate(axes):
        frame_axes(ax, flat)
        draw(ax, flat[row, column], skeleton, style.color(row))
    for ax, phase in zip(axes[0], phases, strict=True):
        ax.set_title(f"{phase:.0%}", fontsize=style.SMALL, color=style.INK)
    for ax, name in zip(axes[:, 0], names, strict=True):
        ax.text(-0.08, 0.5, name, transform=ax.transAxes, rotation=90, ha="right", va="center")
    style.label_panels(axes, "Poses through the movement", trials.attrs)
    return axes


def animate(
    motions: xr.DataTree | TrialsLike,
    *,
    node: int | None = None,
    typical: bool = False,
    azimuth: float | None = None,
    speed: float = 1.0,
) -> FuncAnimation:
    """Play strategies or trials side by side as stick figures, each at its own pace.

    `motions`, `node`, `typical` and `azimuth` are as in `plot_poses`, and a `speed` of 0.5 is
    slow motion. A notebook shows the animation by itself, and `.save("lifts.gif")` writes it.
    """
    if not 0 < speed < np.inf:
        raise ValueError(f"speed must be above 0, not {speed!r}")
    trials, names = _motions(motions, node, typical)
    skeleton, durations = Skeleton.of(trials), (trials["n_frames"] / trials["rate"]).values
    durations = np.nan_to_num(durations, nan=_UNKNOWN_DURATION) / speed
    clock = np.arange(np.ceil(durations.max() * _FRAME_RATE) + 1) / _FRAME_RATE
    phases = [np.minimum(clock / duration, 1) for duration in durations]
    flat = flatten(_positions(trials, skeleton, phases), skeleton, azimuth)
    size = (max(2.4 * len(trials), 4), 3.6)
    axes = style.styled_panels(None, style.grid(len(trials), len(trials)), size)
    figure, lines = axes[0].figure, []
    for k, (ax, name) in enumerate(zip(axes, names, strict=True)):
        frame_axes(ax, flat)
        ax.set_title(name, fontsize=style.SMALL + 1, color=style.INK)
        lines.append(draw(ax, flat[k, 0], skeleton, style.color(k)))
    style.label_panels(axes, "Motions", trials.attrs)

    def show(frame: int) -> list[Line2D]:
        for line, poses in zip(lines, flat, strict=True):
            line.set_data(*_strokes(poses[frame], skeleton).T)
        return lines

    if "inline" in plt.get_backend():  # or a notebook would show the first frame as well
        plt.close(figure)
    return _Animation(figure, show, len(clock), interval=1000 / _FRAME_RATE)


class _Animation(FuncAnimation):
    def _repr_html_(self) -> str:
        return self.to_jshtml()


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
    x, y = _strokes(pose, skeleton).T
    look = {"marker": "o", "markersize": 1.6 * width, "solid_capstyle": "round"}
    return ax.plot(x, y, color=color, lw=width, **look)[0]  # type: ignore[arg-type]


def _strokes(pose: Floats, skeleton: Skeleton) -> Floats:
    """The bones as one line, broken by NaN. A marker without a bone is a dot."""
    bones = skeleton.bones
    joined = {point for bone in bones for point in bone}
    bones += [(point, point) for point in range(len(pose)) if point not in joined]
    return np.insert(pose[np.array(bones)], 2, np.nan, axis=1).reshape(-1, 2)


def _moments(level: np.ma.MaskedArray) -> Floats:
    points = level.filled(0).reshape(-1, 2)
    return points.T @ points


def _positions(trials: xr.DataArray, skeleton: Skeleton, phases: Sequence[Floats]) -> Floats:
    frames = (
        np.round(p * (n - 1)).astype(int)
        for p, n in zip(phases, trials["n_frames"].values, strict=True)
    )
    return np.array([skeleton.positions(trials[i, own]).values for i, own in enumerate(frames)])


def _motions(
    motions: xr.DataTree | TrialsLike, node: int | None, typical: bool
) -> tuple[xr.DataArray, list[str]]:
    if isinstance(motions, xr.DataTree):
        result = as_exemplars(motions, node)
        generated, recorded = group(result, "generated"), group(result, "observed_data")["trials"]
        trials, names = (
            recorded if typical else generated["motion"],
            generated["name"].values.tolist(),
        )
        if typical:
            names = [f"{name}\n{trial_name(trials, i)}" for i, name in enumerate(names)]
    else:
        trials = as_trials(motions)
        names = [trial_name(trials, i) for i in range(len(trials))]
    if len(trials) > MOST_FIGURES:
        raise ValueError(f"up to {MOST_FIGURES} motions fit side by side, not {len(trials)}")
    return trials, [style.literal(name) for name in names]
