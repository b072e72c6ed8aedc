"""A planar two-link arm that passes through full reach and then bends its elbow up or down."""

from typing import Literal

import numpy as np
import xarray as xr

from bayesmotion.checks import check_choice, check_count
from bayesmotion.trials.container import as_trials
from bayesmotion.trials.skeleton import Dof, Joint, Skeleton

N_FRAMES = 60
FULL_REACH_FRAME = 30
SHORTEST_LINK = 0.4  # keeps both links real when v is large
START_REACH_LIMITS = (0.5, 0.95)  # of full reach: the arm starts bent, but not folded

SKELETON = Skeleton(
    (
        Joint("shoulder", rotations=(Dof("z", "shoulder"),)),
        Joint("elbow", "shoulder", (1, 0, 0), (Dof("z", "elbow"),), scale="upper_arm_length"),
        Joint("hand", "elbow", (1, 0, 0), scale="forearm_length"),
    ),
    length_unit="",
    up="y",
)


def two_link(
    d: float | tuple[float, float] = 0.75,
    v: float = 0.1,
    n_trials: int = 100,
    *,
    strategy: Literal["both", "up", "down"] = "both",
    random_seed: int | np.random.Generator | None = None,
) -> xr.DataArray:
    """Simulate reaches by a two-link arm, with two strategies that share the hand's path.

    The hand moves linearly in polar coordinates, elbow up, to full reach. It then comes back to a
    share `d` of that reach with the elbow either up or down (Choudry's thesis, section 5.1.1).

    Parameters
    ----------
    d
        Final reach as a share of full reach. The strategies coincide at 1 and grow apart below it.
        A pair ``(low, high)`` draws it uniformly for each trial, which gives a continuum.
    v
        SD of the link lengths (whose mean is 1) and of the hand's three directions (in radians).
    n_trials
        Number of trials.
    strategy
        ``"both"`` gives half of the trials to each strategy, in random order.
    random_seed
        Seed or generator.

    Returns
    -------
    DataArray
        Trials of 60 frames of ``shoulder`` and ``elbow`` angle in degrees, with a skeleton. The
        truth is in the coordinates ``strategy``, ``final_reach``, ``upper_arm_length`` and
        ``forearm_length``.
    """
    check_count("n_trials", n_trials)
    check_choice("strategy", strategy, ("both", "up", "down"))
    limits = np.atleast_1d(np.asarray(d, dtype=float))
    if limits.shape not in ((1,), (2,)) or not 0 < limits[0] <= limits[-1] <= 1:
        raise ValueError(f"d must lie in (0, 1], or be a range (low, high) within it, not {d!r}.")
    if not 0 <= v < np.inf:
        raise ValueError(f"v is a standard deviation, so it cannot be {v!r}.")

    rng = np.random.default_rng(random_seed)
    upper, fore = np.maximum(1 + v * rng.standard_normal((2, n_trials, 1)), SHORTEST_LINK)
    start_reach = np.clip(0.7 + 0.25 * v * rng.standard_normal(n_trials), *START_REACH_LIMITS)
    final_reach = rng.uniform(limits[0], limits[-1], n_trials)
    directions = np.array([np.pi / 2, np.pi / 4, 0.0]) + v * rng.standard_normal((n_trials, 3))
    strategies = ["up", "down"] if strategy == "both" else [strategy]
    labels = rng.permutation(np.resize(strategies, n_trials))

    frames = np.arange(N_FRAMES)
    knots = [0, FULL_REACH_FRAME, N_FRAMES - 1]
    blend = np.array([np.interp(frames, knots, row) for row in np.eye(3)])  # (knot, time)
    reach = (upper + fore) * (np.c_[start_reach, np.ones(n_trials), final_reach] @ blend)
    bend = np.arccos(np.clip((reach**2 - upper**2 - fore**2) / (2 * upper * fore), -1, 1))
    elbow = np.where((labels == "down")[:, None] & (frames > FULL_REACH_FRAME), bend, -bend)
    shoulder = directions @ blend - np.arctan2(fore * np.sin(elbow), upper + fore * np.cos(elbow))

    trials = as_trials(
        np.degrees(np.stack([shoulder, elbow], axis=-1)),
        channels=["shoulder", "elbow"],
        units="deg",
        strategy=labels,
        final_reach=final_reach,
        upper_arm_length=upper[:, 0],
        forearm_length=fore[:, 0],
    )
    return trials.assign_attrs(source="simulated two-link arm", skeleton=SKELETON.to_json())
