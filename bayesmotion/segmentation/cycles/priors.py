"""The parameters of the cyclic HMM's priors, which `model.py` declares."""

from dataclasses import dataclass

from bayesmotion.checks import check_positive

_PROBABILITIES = (
    "cyclic",
    "filtered_noise",
    "hold",
    "resume",
    "linger",
    "set_off",
    "abandon",
    "join",
    "switch",
    "most_onset",
    "rest",
)
_MOST_FREEDOM = 30  # the kernels work with densities, which lighter tails would let underflow


@dataclass(frozen=True)
class CyclePriors:
    """The priors of `segment(scale="cycle")`. Sizes are in SDs of the first principal axis.

    A step is about a ninth of a cycle.

    Parameters
    ----------
    cyclic
        The probability that the recordings hold any cycles.
    filtered_noise
        If they hold none, the probability that the first axis is filtered noise. It is tiny
        because a few swings of such noise cannot be told from cycles. Dozens of them outweigh it.
    amplitude, smoothness
        Harmonic `h` of the mean cycle has the SD `amplitude * h ** -smoothness` times its axis' SD.
    loose_amplitude
        Multiplies that SD for a loose rhythm's later axes, which mostly show how its cycles differ.
    least_amplitude
        The least RMS size of the mean cycle, as a multiple of that of the innovations about it.
    loose_variance, repetition_variance
        The least variance of the mean cycle, for a loose rhythm and for repetitions. Their
        deviations can describe any smooth movement, so the cycle must be a large part of it.
    least_turns
        A ring that is gone round less often than this has found nothing that repeats.
    resolution
        Differences below this size count for little, so that a noiseless rest is not infinitely
        probable.
    degrees_of_freedom
        Of the Student-t innovations: a whole number up to 30.
    cycle_noise, still_noise, free_noise
        The expected size of an innovation within a cycle, at rest and in free movement, as a share
        of its axis' SD.
    noise_weight
        The shape of the gamma priors on their precisions, which is half the steps that those
        guesses are worth. It must exceed 1.
    most_still_noise
        The largest innovation that can count as rest.
    pace_sd, pace_weight
        The expected SD of the log pace at a step, and the number of steps that this is worth.
    hold, resume
        The probabilities, at a step, of holding still within a cycle and of going on from there.
    linger, set_off
        For cycles with a rest: the probability that it is drawn out, and then that it ends at a
        step. A longer stillness is more probably a pause between cycles.
    abandon
        The probability, at a step, of breaking a cycle off.
    join
        The probability that movement which enters the cycle does so part of the way through.
    switch, switch_weight
        The likeliest probability, at a step between cycles, of changing between rest and free
        movement, and the number of steps that this guess is worth.
    most_onset
        The probability that a cycle begins, at a step between cycles, is uniform up to this.
    rest
        For repetitions: the least probability of stopping after one, and that of then being still.
    brief_rest, regular_rest
        Pauses belong to their cycles if they last at most `brief_rest` times the movement, and the
        time from cycle to cycle typically changes by at most the share `regular_rest`.
    """

    cyclic: float = 0.9
    filtered_noise: float = 1e-15
    amplitude: float = 0.8
    smoothness: float = 1.5
    loose_amplitude: float = 0.25
    least_amplitude: float = 1.0
    loose_variance: float = 0.5
    repetition_variance: float = 0.25
    least_turns: float = 1.2
    resolution: float = 0.1
    degrees_of_freedom: int = 4
    cycle_noise: float = 0.2
    still_noise: float = 0.05
    free_noise: float = 0.6
    noise_weight: float = 2.0
    most_still_noise: float = 0.3
    pace_sd: float = 0.3
    pace_weight: float = 10.0
    hold: float = 0.01
    resume: float = 0.15
    linger: float = 0.1
    set_off: float = 0.35
    abandon: float = 0.0001
    join: float = 0.005
    switch: float = 0.001
    switch_weight: float = 300.0
    most_onset: float = 0.15
    rest: float = 0.95
    brief_rest: float = 0.8
    regular_rest: float = 0.08

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            check_positive(name, value)
            if name in _PROBABILITIES and value >= 1:
                raise ValueError(f"{name} must be below 1, not {value!r}")
        if self.noise_weight <= 1:
            raise ValueError(f"noise_weight must exceed 1, not {self.noise_weight!r}")
        if self.degrees_of_freedom not in range(1, _MOST_FREEDOM + 1):
            raise ValueError(f"degrees_of_freedom must be a whole number up to {_MOST_FREEDOM}")
        if self.hold + self.abandon >= 1:
            raise ValueError("hold and abandon must add up to less than 1")
