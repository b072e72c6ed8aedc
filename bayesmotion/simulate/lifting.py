"""A simulated study of floor-to-waist lifts."""

from dataclasses import replace
from itertools import product
from typing import Any, Literal

import numpy as np
import xarray as xr
from scipy.special import expit

from bayesmotion.checks import check_choice, check_count
from bayesmotion.simulate.body import (
    ANGLE_SKELETON,
    JOINTS,
    MARKER_SKELETON,
    joint_angles,
    pose_body,
)
from bayesmotion.simulate.lifter import DIRECTIONS, MISPLACEMENT_SD, RATE, Lifter, smooth_noise
from bayesmotion.trials.container import as_trials

LOADS = {"light": 3.7, "heavy": 12.7}  # kg, as in the thesis' targeted lifts

# What is left of optical capture's noise after the usual low-pass filter at about 6 Hz.
ANGLE_NOISE = 0.2  # degrees
MARKER_NOISE = 0.001  # m
NOISE_TIME = 0.025  # s


def lifts(
    n_subjects: int = 10,
    n_repetitions: int = 6,
    *,
    strategy: Literal["both", "squat", "stoop", "free"] = "both",
    stance: Literal["both", "narrow", "wide"] = "both",
    directions: bool = False,
    load: bool = False,
    brace: bool = False,
    load_effect: float = 0.5,
    brace_effect: float = 1.5,
    output: Literal["angles", "markers"] = "angles",
    calibrated: bool = False,
    random_seed: int | np.random.Generator | None = None,
) -> xr.DataArray:
    """Simulate people lifting a box from the floor to their waist.

    The data are shaped like those of Choudry's thesis (sections 5.3 and 5.4), which are not
    public. People differ in build, tempo, habits and marker placement, and no two lifts are alike.

    Parameters
    ----------
    n_subjects
        Number of people.
    n_repetitions
        Lifts by each person in each combination of direction, load and brace.
    strategy
        ``"both"`` takes each person through the squat in each stance and the stoop, in turn.
        With ``"free"`` they choose at each lift, swayed by preference, load and brace.
    stance
        Of the squats. Stoops have the ``"normal"`` stance, which lies between the two.
    directions
        Lift from the left or right to the left or right, in place of straight ahead.
    load
        Lift a heavy box (12.7 kg) as well as the light one (3.7 kg).
    brace
        Lift with the right ankle braced as well as free.
    load_effect, brace_effect
        What the heavy box and the brace add to a person's log odds of stooping, when the strategy
        is ``"free"``. Their mechanical effects on a lift do not depend on these.
    output
        21 Cardan angles (ankles, knees, hips and lumbar spine) in degrees, or the positions of 13
        markers in metres. The same seed gives the same lifts in both.
    calibrated
        Leave out the errors of marker placement, as if a standing trial had fixed each segment's
        axes exactly. The lifts, the people's habits and the movement of the skin stay the same.
    random_seed
        Seed or generator.

    Returns
    -------
    DataArray
        Trials of about 100 frames at 50 Hz, with a skeleton. The truth is in the coordinates
        ``strategy``, ``stance``, ``subject``, ``direction``, ``load`` (kg), ``brace``,
        ``leg_scale`` and ``trunk_scale``.

    Examples
    --------
    The 480 lifts of the thesis' targeted study:

    >>> lifts(10, 3, strategy="free", directions=True, load=True, brace=True).sizes["trial"]
    480
    """
    check_count("n_subjects", n_subjects)
    check_count("n_repetitions", n_repetitions)
    check_choice("strategy", strategy, ("both", "squat", "stoop", "free"))
    check_choice("stance", stance, ("both", "narrow", "wide"))
    check_choice("output", output, ("angles", "markers"))
    switches = {"directions": directions, "load": load, "brace": brace, "calibrated": calibrated}
    for name, switch in switches.items():
        check_choice(name, switch, (False, True))
    if not np.isfinite([load_effect, brace_effect]).all():
        raise ValueError("load_effect and brace_effect must be finite log odds.")

    squats = [("squat", s) for s in (("narrow", "wide") if stance == "both" else (stance,))]
    stoops = [("stoop", "normal")]
    techniques = {"squat": squats, "stoop": stoops}.get(strategy, squats + stoops)
    paths = [name for name in DIRECTIONS if (name != "straight") == directions]
    conditions = list(product(paths, [False, True][: 1 + load], [False, True][: 1 + brace]))

    arrays: list[np.ndarray] = []
    truth: list[dict[str, Any]] = []
    for person, rng in enumerate(np.random.default_rng(random_seed).spawn(n_subjects)):
        lifter = Lifter.draw(rng)
        (sensor_rng,) = rng.spawn(1)  # its own stream, so that `output` does not change the lifts
        misplacement = sensor_rng.normal(0, MISPLACEMENT_SD, len(MARKER_SKELETON.channels))
        if calibrated:
            lifter = replace(lifter, misalignment=dict.fromkeys(lifter.misalignment, np.eye(3)))
            misplacement[:] = 0
        for (path, heavy, braced), repetition in product(conditions, range(n_repetitions)):
            if strategy == "free":
                log_odds = lifter.preference + load_effect * heavy + brace_effect * braced
                options = stoops if rng.random() < expit(log_odds) else squats
                chosen, feet = options[rng.integers(len(options))]
            else:
                chosen, feet = techniques[(person + repetition) % len(techniques)]
            posture = lifter.lift(
                rng, strategy=chosen, stance=feet, direction=path, heavy=heavy, braced=braced
            )
            points, frames = pose_body(posture, lifter.leg_scale, lifter.trunk_scale, braced)
            if output == "angles":
                values, noise = joint_angles(lifter.measure(sensor_rng, frames)), ANGLE_NOISE
            else:
                values = np.hstack([points[name] for name in MARKER_SKELETON.names]) + misplacement
                noise = MARKER_NOISE
            n_frames, n_channels = values.shape
            values += noise * smooth_noise(sensor_rng, n_frames, n_channels, NOISE_TIME)
            arrays.append(values)
            truth.append(
                {
                    "strategy": chosen,
                    "stance": feet,
                    "subject": f"s{person + 1:02d}",
                    "direction": path,
                    "load": LOADS["heavy" if heavy else "light"],
                    "brace": braced,
                    "leg_scale": lifter.leg_scale,
                    "trunk_scale": lifter.trunk_scale,
                }
            )

    if output == "angles":
        skeleton, unit = ANGLE_SKELETON, "deg"
        joint_of = {dof.channel: joint for joint, (_, _, dofs) in JOINTS.items() for dof in dofs}
    else:
        skeleton, unit = MARKER_SKELETON, "m"
        joint_of = {dof.channel: j.name for j in skeleton.joints for dof in j.translations}
    trials = as_trials(
        arrays,
        rate=RATE,
        channels=list(joint_of),
        joints=list(joint_of.values()),
        units=unit,
        **{name: [row[name] for row in truth] for name in truth[0]},
    )
    return trials.assign_attrs(source="simulated lifts", skeleton=skeleton.to_json())
