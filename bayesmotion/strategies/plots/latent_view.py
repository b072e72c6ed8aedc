"""What makes a latent space readable: a plane that shows the strategies, their regions, poses."""

from itertools import combinations

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from scipy.linalg import eigh
from scipy.ndimage import maximum_filter

from bayesmotion.arrays import Floats, Integers
from bayesmotion.display import stick_figures, style
from bayesmotion.strategies.comparisons.nodes import at_phases
from bayesmotion.trials.skeleton import Skeleton

_PHASES = 24
_WEAK = 1.0  # a variate along which the mean paths vary less than the trials around them
_GRID = 160
_SURE = 0.75  # probability from which a place is shaded as one strategy's
_REACH = 3.0  # SDs from a mean path, beyond which nothing is shaded
_MOST_POSES = 8
_POSE_BAND = 0.27  # of the axes' height


def separating_view(
    paths: list[Floats], strategy: Integers, people: Integers | None
) -> tuple[list[Floats], list[str]]:
    """The paths in the plane of their first two canonical variates, and the axes' labels.

    The classes are the strategies at each phase. The plane is turned so that the strategies part
    vertically, and scaled to SDs between trials. If the second variate shows only how trials
    vary, the movement's progress takes its place.
    """
    curves, centred = _curves(paths), ""
    if people is not None and (offsets := _offsets(curves, strategy, people)) is not None:
        paths = [path - offset for path, offset in zip(paths, offsets, strict=True)]
        curves, centred = curves - offsets[:, None], "\nwithout each subject's offset"
    means = _means(curves, strategy)
    within = _scatter(curves - means[strategy])
    within += 1e-3 * np.trace(_scatter(curves)) * np.eye(len(within))
    strengths, directions = eigh(_scatter(means), within)
    plane, apart = directions[:, -2:], means - means.mean(axis=0)
    parting = "latent direction that best parts the strategies (SD)" + centred
    paths = [path - curves.mean(axis=(0, 1)) for path in paths]
    if strengths[-2] < _WEAK:
        axis = eigh(_scatter(apart), within)[1][:, -1]
        axis *= -1 if (apart[0] @ axis).mean() < 0 else 1
        percent = (100 * (np.arange(len(path)) + 0.5) / len(path) for path in paths)
        flat = [np.c_[x, path @ axis] for x, path in zip(percent, paths, strict=True)]
        return flat, ["% of the movement", parting]
    plane = plane @ np.linalg.eigh(_scatter(apart @ plane))[1]
    course, first = means.mean(axis=0) @ plane, apart[0] @ plane
    plane *= np.where([course[-1, 0] < course[0, 0], first[:, 1].mean() < 0], -1, 1)
    return [path @ plane for path in paths], ["latent direction across that (SD)", parting]


def draw_regions(ax: Axes, paths: list[Floats], strategy: Integers) -> None:
    """Shade where each strategy is the probable one, and draw the boundaries."""
    curves = _curves(paths)
    means = _means(curves, strategy)
    limits = ax.get_xlim(), ax.get_ylim()
    grid = np.stack(np.meshgrid(*(np.linspace(*ends, _GRID) for ends in limits)), axis=-1)
    floor = np.diag((np.diff(limits).ravel() / 40) ** 2)
    density, nearest = np.zeros((len(means), _GRID, _GRID)), np.full((_GRID, _GRID), np.inf)
    residuals = curves - means[strategy]
    for k, phase in np.ndindex(means.shape[:2]):
        covariance = _scatter(residuals[:, phase]) + floor
        offset = grid - means[k, phase]
        squares = (offset @ np.linalg.inv(covariance) * offset).sum(axis=-1)
        density[k] += np.exp(-squares / 2) / np.sqrt(np.linalg.det(covariance))
        nearest = np.minimum(nearest, squares)
    probability = density / np.maximum(density.sum(axis=0), 1e-300)
    x, y, distance = grid[..., 0], grid[..., 1], np.sqrt(nearest)
    sure = np.minimum(probability - _SURE, _REACH - distance)
    # Where the strategies coincide, which of them leads is noise: no boundary is drawn there.
    beside = maximum_filter(sure > 0, size=(1, _GRID // 5, _GRID // 5))
    for a, b in combinations(range(len(means)), 2):
        shown = (
            beside[a] & beside[b] & (probability[a] + probability[b] > 2 / 3) & (distance < _REACH)
        )
        lead = np.ma.array(probability[a] - probability[b], mask=~shown)
        if shown.any() and lead.min() < 0 < lead.max():
            ax.contour(x, y, lead, [0], colors=style.INK, linewidths=0.8, linestyles="dashed")
    for k, margin in enumerate(sure):
        ax.contourf(x, y, margin, [0, 1], colors=[style.color(k)], alpha=0.09, zorder=0)
    ax.set(xlim=limits[0], ylim=limits[1])


def draw_mean_paths(ax: Axes, paths: list[Floats], group: Integers) -> None:
    """Each group's mean path, with an arrow for its direction where it is fastest."""
    curves = _curves(paths)
    for k in np.unique(group).tolist():
        mean, color = curves[group == k].mean(axis=0), style.color(k)
        ax.plot(*mean.T, color="white", lw=4.5, zorder=4)
        ax.plot(*mean.T, color=color, ls=style.line_style(k), lw=2.5, zorder=4)
        step = (np.diff(mean[: _PHASES // 2], axis=0) ** 2).sum(axis=1).argmax()
        arrow = {"arrowstyle": "-|>", "fc": color, "ec": "white", "mutation_scale": 24, "lw": 0}
        ax.annotate("", tuple(mean[step + 1]), tuple(mean[step]), arrowprops=arrow, zorder=5)


def draw_poses(
    ax: Axes,
    paths: list[Floats],
    strategy: Integers | None,
    trials: xr.DataArray,
    times: list[Integers],
) -> None:
    """A row of recorded poses above the paths, each tied to its place in the latent space."""
    points, frames = np.concatenate(paths), np.concatenate(times)
    owner = np.repeat(np.arange(len(paths)), [len(path) for path in paths])
    if strategy is None:
        chosen = np.unique([points.argmin(axis=0), points.argmax(axis=0)])
    else:
        chosen = _key_frames(points, owner, _means(_curves(paths), strategy), strategy)
    chosen = chosen[np.argsort(points[chosen, 0])]
    skeleton = Skeleton.of(trials)
    poses = np.array([skeleton.positions(trials[owner[i], frames[i]]).values for i in chosen])
    sides = np.zeros(len(chosen), dtype=np.int64) if strategy is None else strategy[owner[chosen]]
    flat = stick_figures.flatten(poses[:, None], skeleton)[:, 0]

    bottom, top = ax.get_ylim()
    ax.set_ylim(bottom, bottom + (top - bottom) / (1 - _POSE_BAND))
    ax.set_yticks([tick for tick in ax.get_yticks() if bottom <= tick <= top])
    ax.spines["left"].set_bounds(bottom, top)
    width = 1 / len(chosen)
    for slot, (i, pose, side) in enumerate(zip(chosen, flat, sides, strict=True)):
        color = style.INK if strategy is None else style.color(int(side))
        inset = ax.inset_axes((slot * width, 1.02 - _POSE_BAND, width, _POSE_BAND - 0.02))
        stick_figures.frame_axes(inset, flat)
        stick_figures.draw(inset, pose, skeleton, color, width=1.4)
        ax.annotate(
            "",
            tuple(points[i]),
            ((slot + 0.5) * width, 1.02 - _POSE_BAND),
            textcoords="axes fraction",
            arrowprops={"arrowstyle": "-", "color": style.MUTED, "lw": 0.6, "shrinkB": 3},
        )
    x, y = points[chosen].T
    ax.scatter(x, y, s=36, facecolors="none", edgecolors=style.INK, zorder=4)


def _key_frames(points: Floats, owner: Integers, means: Floats, strategy: Integers) -> Integers:
    """Frames on each mean path: where the strategies differ most, and farthest from there."""
    means = means[:_MOST_POSES]
    apart = int(means.var(axis=0).sum(axis=1).argmax())
    away = int(((means - means[:, [apart]]) ** 2).sum(axis=(0, 2)).argmax())
    place = np.arange(len(owner)) - np.searchsorted(owner, owner)
    phases = (place + 0.5) / np.bincount(owner)[owner]
    chosen = []
    for k, path in enumerate(means):
        own = np.flatnonzero(strategy[owner] == k)
        for phase in (apart, away)[: _MOST_POSES // len(means)]:
            lag = np.abs(phases[own] - (phase + 0.5) / _PHASES)
            then = own[lag <= lag.min() + 1 / _PHASES]
            chosen.append(then[((points[then] - path[phase]) ** 2).sum(axis=1).argmin()])
    return np.unique(chosen)


def _offsets(curves: Floats, strategy: Integers, people: Integers) -> Floats | None:
    """Each trial's person's offset in an additive fit, if most people use several strategies."""
    used = np.unique(np.c_[people, strategy], axis=0)[:, 0]
    if people.max() == 0 or np.mean(np.bincount(used) > 1) < 0.5:
        return None
    design = np.c_[np.eye(people.max() + 1)[people], np.eye(strategy.max() + 1)[strategy]]
    return np.linalg.lstsq(design, curves.mean(axis=1))[0][people]


def _curves(paths: list[Floats]) -> Floats:
    return np.array([at_phases(path, _PHASES) for path in paths])


def _means(curves: Floats, strategy: Integers) -> Floats:
    return np.array([curves[strategy == k].mean(axis=0) for k in range(strategy.max() + 1)])


def _scatter(values: Floats) -> Floats:
    return np.cov(values.reshape(-1, values.shape[-1]), rowvar=False, bias=True)
