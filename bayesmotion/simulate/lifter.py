"""How simulated people lift: techniques, personal habits and variation from trial to trial.

The means are round figures for floor-to-waist lifts. The spreads follow those of real repeated
squats (UI-PRMD), with which ``benchmarks/simulate/realism.py`` compares them.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import betainc

from bayesmotion.simulate.body import SEGMENTS, soft_floor, turn

RATE = 50.0  # Hz
DURATION = 2.0  # s, for a typical person and a light load


class Spread(NamedTuple):
    """A quantity's SD between people, and between one person's trials."""

    between: float
    within: float


class Feature(NamedTuple):
    """One feature of a posture, in degrees or metres."""

    squat: float  # at the box
    stoop: float  # at the box
    standing: float
    at_box: Spread
    at_end: Spread
    sway: float  # SD of its slow wandering during a lift


# fmt: off
FEATURES = {
    "knee":           Feature(112, 25,  9, Spread(11.0, 3.0),   Spread(5.0, 3.0),    1.0),
    "shank_lean":     Feature( 32, -1,  5, Spread(4.5, 1.3),    Spread(1.5, 0.8),    0.4),
    "pelvis_tilt":    Feature( 25, 50,  4, Spread(7.0, 2.0),    Spread(3.0, 2.0),    0.8),
    "lumbar_flexion": Feature( 33, 50,  0, Spread(9.0, 2.5),    Spread(5.0, 2.0),    0.8),
    "knees_out":      Feature(  4,  0,  0, Spread(6.0, 1.8),    Spread(4.0, 1.5),    0.7),
    "pelvis_turn":    Feature(  0,  0,  0, Spread(2.6, 1.0),    Spread(2.6, 1.1),    0.5),
    "pelvis_drop":    Feature(  0,  0,  0, Spread(1.0, 0.7),    Spread(0.7, 0.5),    0.3),
    "pelvis_shift":   Feature(  0,  0,  0, Spread(0.012, 0.007), Spread(0.01, 0.007), 0.003),
    "lumbar_bend":    Feature(  0,  0,  0, Spread(3.0, 1.2),    Spread(1.7, 0.7),    0.4),
    "lumbar_twist":   Feature(  0,  0,  0, Spread(2.0, 0.8),    Spread(1.7, 0.6),    0.4),
}
# fmt: on

# The feet stay where they are put. Width is between the ankles, in metres; toe-out is in degrees.
STANCES = {
    "narrow": {"stance_width": 0.22, "toe_out": 7.0},
    "normal": {"stance_width": 0.32, "toe_out": 11.0},
    "wide": {"stance_width": 0.58, "toe_out": 27.0},
}
FOOTING = {
    "stance_width": Spread(0.04, 0.015),
    "toe_out": Spread(5.0, 1.5),
    "toe_out_difference": Spread(4.0, 2.0),
    "stagger": Spread(0.015, 0.012),
}
# Timing, with onset and finish as shares of the trial, and the others as logarithms.
TIMING = {
    "tempo": Spread(0.15, 0.045),
    "onset": Spread(0.02, 0.02),
    "finish": Spread(0.02, 0.02),
    "hurry": Spread(0.10, 0.06),  # the whole body is ahead of an even pace, or behind it
    "legs_lead": Spread(0.08, 0.04),  # the legs straighten before the back does
}
PAUSE = 0.06  # typical share of a trial spent still at each end
LEGS_LEAD = 0.12
LEG_FEATURES = ("knee", "shank_lean", "knees_out")

# Where the box is picked up and put down, in degrees to the left of straight ahead.
DIRECTIONS = {
    "straight": (0.0, 0.0),
    "left-to-left": (30.0, 60.0),
    "left-to-right": (30.0, -60.0),
    "right-to-left": (-30.0, 60.0),
    "right-to-right": (-30.0, -60.0),
}
# What a degree to the left adds to each feature, at the box and standing. The arms do the rest.
TURNING = {
    "pelvis_turn": (0.35, 0.42),
    "lumbar_twist": (0.10, 0.20),
    "lumbar_bend": (-0.25, -0.04),
    "pelvis_shift": (-0.0010, -0.0008),
}
TURNING_SPREAD = Spread(0.25, 0.10)  # of the logarithm of each of those gains

STATURE_SD = 0.04  # 7 cm in 1.75 m
PROPORTION_SD = 0.02  # of legs against trunk
REACH_DOWN = 60.0  # degrees of further knee (squat) or hip (stoop) flexion per unit of leg scale
HABIT_CORRELATION = 0.6  # between a person's habits in the squat and in the stoop
STOOP_KNEE_SPREAD = 0.7  # a nearly straight knee has less room to vary
PREFERENCE_SD = 1.5  # of the log odds of stooping: most people favour one technique
STRAIGHTEST_KNEE = 3.0  # degrees
SWAY_TIME = 0.2  # s

HEAVY_SLOWING = 0.08  # logarithm
HEAVY_LEGS_LEAD = 0.06
HEAVY_LEAN_BACK = 3.0  # degrees, standing
BRACED_SHANK_LEAN = 0.8  # share that is left of the shanks' forward lean

# Markers never sit exactly on the anatomy, least of all about a limb's long axis (z). This gives
# each person constant offsets and the cross-talk between angles that recordings have.
MISALIGNMENT_SD = {"x": 4.0, "y": 3.0, "z": 9.0}
FOOT_MISALIGNMENT_SD = {"x": 1.0, "y": 1.0, "z": 4.0}  # the floor shows which way is up
MISPLACEMENT_SD = 0.008  # m
# Skin also slides over the bone, differently in each trial.
SKIN_SD = {"x": 0.8, "y": 0.7, "z": 1.5}
SKIN_TIME = 0.5  # s


@dataclass(frozen=True)
class Lifter:
    """One person: a build, a marker placement, and habits as standard normal scores."""

    leg_scale: float
    trunk_scale: float
    preference: float
    habits: dict[tuple[str, str], float]
    misalignment: dict[str, np.ndarray]

    @classmethod
    def draw(cls, rng: np.random.Generator) -> Self:
        """A person at random."""
        stature, proportion = rng.normal(0, [STATURE_SD, PROPORTION_SD])
        habits = {("any", name): rng.normal() for name in (*FOOTING, *TIMING, *TURNING)}
        for name in FEATURES:
            shared, own = rng.normal(), rng.normal(size=3)
            scores = np.sqrt(HABIT_CORRELATION) * shared + np.sqrt(1 - HABIT_CORRELATION) * own
            for pose, score in zip(("squat", "stoop", "standing"), scores, strict=True):
                habits[pose, name] = score
        misalignment = {}
        for segment in SEGMENTS:
            sds = FOOT_MISALIGNMENT_SD if segment.endswith("foot") else MISALIGNMENT_SD
            x, y, z = (turn(axis, rng.normal(0, sd)) for axis, sd in sds.items())
            misalignment[segment] = x @ y @ z
        scales = np.exp([stature + proportion, stature - proportion])
        return cls(scales[0], scales[1], rng.normal(0, PREFERENCE_SD), habits, misalignment)

    def lift(
        self,
        rng: np.random.Generator,
        *,
        strategy: str,
        stance: str,
        direction: str,
        heavy: bool,
        braced: bool,
    ) -> dict[str, np.ndarray]:
        """The course of each posture feature over one lift, from the box to standing."""

        def vary(name: str, spread: Spread, pose: str = "any") -> float:
            return spread.between * self.habits[pose, name] + spread.within * rng.normal()

        timing = {name: vary(name, spread) for name, spread in TIMING.items()}
        n_frames = round(RATE * DURATION * np.exp(timing["tempo"] + HEAVY_SLOWING * heavy))
        onset, finish = PAUSE + timing["onset"], 1 - PAUSE + timing["finish"]
        phase = np.clip((np.linspace(0, 1, n_frames) - onset) / (finish - onset), 0, 1)
        lead = LEGS_LEAD + HEAVY_LEGS_LEAD * heavy + timing["legs_lead"]

        def progress(ahead: float) -> np.ndarray:
            # The minimum-jerk profile is the Beta(3, 3) distribution function; `ahead` skews it.
            skew = np.exp(timing["hurry"] + ahead)
            return betainc(3 / skew, 3 * skew, phase)

        box = {name: vary(name, f.at_box, strategy) for name, f in FEATURES.items()}
        end = {name: vary(name, f.at_end, "standing") for name, f in FEATURES.items()}
        if strategy == "stoop":
            box["knee"] *= STOOP_KNEE_SPREAD
            box["shank_lean"] *= STOOP_KNEE_SPREAD
        box["knee" if strategy == "squat" else "pelvis_tilt"] += REACH_DOWN * (self.leg_scale - 1)
        # The shank takes its share of any extra knee flexion, which keeps the body over the feet.
        box["shank_lean"] += box["knee"] / 3
        end["shank_lean"] += end["knee"] / 2
        end["lumbar_flexion"] -= HEAVY_LEAN_BACK * heavy
        for name, gains in TURNING.items():
            gain = np.exp(vary(name, TURNING_SPREAD))
            box[name] += gain * gains[0] * DIRECTIONS[direction][0]
            end[name] += gain * gains[1] * DIRECTIONS[direction][1]

        posture = {}
        for name, feature in FEATURES.items():
            first, last = getattr(feature, strategy) + box[name], feature.standing + end[name]
            course = first + (last - first) * progress(lead if name in LEG_FEATURES else -lead)
            posture[name] = course + feature.sway * smooth_noise(rng, n_frames, 1, SWAY_TIME)[:, 0]
        posture["knee"] = soft_floor(posture["knee"], STRAIGHTEST_KNEE, width=1.0)
        if braced:
            posture["shank_lean"] *= BRACED_SHANK_LEAN
        for name, spread in FOOTING.items():
            posture[name] = np.full(n_frames, STANCES[stance].get(name, 0.0) + vary(name, spread))
        return posture

    def measure(
        self, rng: np.random.Generator, frames: dict[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """The segments' orientations as markers on this person's skin show them."""
        seen = {}
        for name, frame in frames.items():
            seen[name] = frame @ self.misalignment[name]
            slides = smooth_noise(rng, len(frame), 3, SKIN_TIME).T
            for (axis, sd), slide in zip(SKIN_SD.items(), slides, strict=True):
                seen[name] = seen[name] @ turn(axis, sd * slide)
        return seen


def smooth_noise(rng: np.random.Generator, n_frames: int, n: int, seconds: float) -> np.ndarray:
    """`n` columns of stationary unit-variance noise, smoothed by a Gaussian of SD `seconds`."""
    width = seconds * RATE
    margin = int(4 * width) + 1
    noise = gaussian_filter1d(rng.standard_normal((n_frames + 2 * margin, n)), width, axis=0)
    return noise[margin:-margin] * np.sqrt(2 * np.sqrt(np.pi) * width)
