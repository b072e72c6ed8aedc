"""The activity model's priors, and the settings of the step that comes before it."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from bayesmotion.checks import check_count, check_positive


@dataclass(frozen=True, kw_only=True)
class ActivityPriors:
    """Priors of `segment(scale="activity")`. For more or fewer activities, change `sensitivity`.

    Durations are in *ticks*, which `ActivityFeatures` defines.

    Parameters
    ----------
    sensitivity
        What a frame counts for, as a multiple of the weight that would cancel the dispersion. The
        dispersion is how much neighbouring windows differ, as a log-likelihood ratio.
    effective_parameters
        The evidence is tempered to that of a model with this many parameters.
    pose_weight
        What the distribution of poses counts for, beside the dynamics.
    prior_frames
        The weight of each segment's conjugate prior, which is white noise of variance 1.
    drift_ticks
        Within an activity the baseline is a random walk, which in this many ticks moves by about
        the activity's own SD. Lower it if drift is taken for a change of activity.
    typical_ticks
        The median and the SD of the logarithm of the typical duration of an activity.
    typical_duration_sd
        That SD when `typical_duration` gives the median.
    duration_spread
        The SD of the logarithms of durations around the typical one.
    bout_ticks
        Bouts of one activity differ, so for labelling no bout counts for more than these ticks:
        the first among the bouts of all recordings, the second among those of its own.
    label_concentration, most_labels
        The Dirichlet prior of the labels' frequencies: the sum of its parameters, and their number.
    """

    sensitivity: float = 3.3
    effective_parameters: float = 6.0
    pose_weight: float = 0.45
    prior_frames: float = 2.0
    drift_ticks: float = 10_000.0
    typical_ticks: tuple[float, float] = (200.0, 0.5)
    typical_duration_sd: float = 0.1
    duration_spread: float = 0.5
    bout_ticks: tuple[float, float] = (33.0, 300.0)
    label_concentration: float = 4.0
    most_labels: int = 40

    def __post_init__(self) -> None:
        _check_fields(self)

    def tempering(self, dispersion: Any, n_parameters: float) -> tuple[Any, Any]:
        """The weight of a frame's log-likelihood, and the power of a segment's evidence.

        Under a correct model the dispersion would be half the number of a segment's parameters.
        It may be a number or a PyMC variable. With None, nothing is tempered.
        """
        if dispersion is None:
            return 1.0, 1.0
        weight = self.sensitivity * n_parameters / 2 / dispersion
        return weight, min(self.effective_parameters / n_parameters, 1.0)


@dataclass(frozen=True, kw_only=True)
class ActivityFeatures:
    """Settings of the label-free step that turns recordings into what `ActivityModel` observes.

    Time is counted in *ticks*. A tick is the time in which standardised channels change by
    `resolution`, so that fast and slow movement are treated alike.

    Parameters
    ----------
    most_axes
        More channels are projected on principal axes. With fewer, a pose is predicted from as many
        earlier poses as hold this many values.
    offset_share
        The share of each recording's mean pose that is kept. The rest is put down to the person's
        build and to where the markers or sensors were placed.
    resolution
        Differences count for little below this share of the poses' SD, and below this share of
        the SD of their steps over a tick.
    most_ticks_per_second
        Faster signals, such as raw EMG, get this many ticks, if the frame rate is known.
    window
        Ticks in a window, which is also the shortest activity.
    typical_windows
        The fewest windows in a typical activity, and the most if `typical_duration` is given.
    tail_freedom
        Degrees of freedom of the Student weights that discount sudden jumps and outliers.
    least_dispersion
        Nats that are added to the dispersion, since the largest of many chance differences lies
        above their mean. It is `resolution ** 2` for each value in a tick, if that is more.
    """

    most_axes: int = 6
    offset_share: float = 0.25
    resolution: float = 0.41
    most_ticks_per_second: float = 30.0
    window: float = 16.0
    typical_windows: tuple[float, float] = (2.0, 4.0)
    tail_freedom: float = 4.0
    least_dispersion: float = 4.0

    def __post_init__(self) -> None:
        _check_fields(self)
        if self.typical_windows[0] > self.typical_windows[1]:
            raise ValueError(f"typical_windows must be (fewest, most), not {self.typical_windows}")


def _check_fields(settings: ActivityPriors | ActivityFeatures) -> None:
    """Refuse values that are not positive, or not of their default's kind."""
    for field in fields(settings):
        value, is_pair = getattr(settings, field.name), isinstance(field.default, tuple)
        if isinstance(field.default, int):
            check_count(field.name, value)
        elif np.shape(value) != (2,) * is_pair:
            kind = "pair of numbers" if is_pair else "number"
            raise ValueError(f"{field.name} must be a positive {kind}, not {value!r}")
        else:
            for number in np.ravel(value):
                check_positive(field.name, number)
