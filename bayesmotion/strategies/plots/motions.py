"""Motions as stick figures, side by side: in a few poses, or animated."""

from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.animation import FuncAnimation
from matplotlib.lines import Line2D

from bayesmotion.arrays import Floats
from bayesmotion.checks import check_count
from bayesmotion.display import style
from bayesmotion.display.stick_figures import draw, flatten, frame_axes, strokes
from bayesmotion.io.results import group
from bayesmotion.strategies.comparisons.exemplary import as_exemplars
from bayesmotion.trials.container import TrialsLike, as_trials, trial_name
from bayesmotion.trials.skeleton import Skeleton

MOST_FIGURES = 12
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
    style.label_panels(axes, "Poses through the movement", trials)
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
    style.label_panels(axes, "Motions", trials)

    def show(frame: int) -> list[Line2D]:
        for line, poses in zip(lines, flat, strict=True):
            line.set_data(*strokes(poses[frame], skeleton).T)
        return lines

    if "inline" in plt.get_backend():  # or a notebook would show the first frame as well
        plt.close(figure)
    return _Animation(figure, show, len(clock), interval=1000 / _FRAME_RATE)


class _Animation(FuncAnimation):
    def _repr_html_(self) -> str:
        return self.to_jshtml()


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
