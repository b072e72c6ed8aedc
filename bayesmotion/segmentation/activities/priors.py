"""The priors of the activity model: every number that can change which activities are found."""

from dataclasses import asdict, dataclass

import numpy as np


@dataclass(frozen=True)
class ActivityPriors:
    """Priors of `segment(scale="activity")`.

    Channels are standardised. Time is counted in *ticks*: a tick is the time in which the pose
    changes by `change_per_tick`, so that fast and slow movement are treated alike.

    Parameters
    ----------
    change_per_tick
        Half the mean squared change of a channel over one tick. 0.085 is 1/15 of a sine's period.
    most_ticks_per_second
        Faster signals, such as raw EMG, get this many ticks, if the frame rate is known.
    typical_ticks
        The median and the SD of the logarithm of the typical duration of an activity.
    typical_duration_sd
        That SD when `typical_duration` gives the median.
    duration_spread
        The SD of the logarithms of durations around the typical one.
    shortest
        The shortest activity, in windows.
    dynamics_resolution, pose_resolution
        The SD of differences that are too small to tell activities apart: in how a pose follows
        from the earlier ones, and in the distribution of poses.
    pose_weight
        What the distribution of poses counts for, beside the dynamics.
    prior_frames
        The weight of each segment's conjugate prior, which is white noise of variance 1.
    tail_freedom
        Degrees of freedom of the Student weights that discount sudden jumps and outliers.
    window
        Ticks in the neighbouring windows whose differences measure the dispersion.
    window_share
        The window as a share of `typical_duration`, if that is given.
    dispersion_emphasis
        The dispersion is a mean of those differences, each weighted by this power of itself, so
        that regular activities do not hide how much an irregular one varies.
    least_dispersion
        Nats for each axis and frame of a tick that are added to the dispersion, so that noiseless
        data have some.
    dispersion_margin
        Nats that are also added. With few parameters, the largest of many chance differences lies
        further above their mean.
    sensitivity
        What a frame counts for, as a multiple of the weight that would cancel the dispersion.
    effective_parameters
        The evidence is tempered to that of a model with this many parameters.
    most_axes
        More channels are projected on principal axes.
    n_regressors, most_lags
        The earlier values that a pose is predicted from. The lags are these over the axes: at
        least 1, and at most `most_lags`.
    offset_share
        The share of each recording's mean pose that is kept. The rest is put down to the person's
        build and to where the markers or sensors were placed.
    bout_ticks
        Bouts of one activity differ, so for labelling no bout counts for more than these ticks:
        the first among the bouts of all recordings, the second among those of its own.
    label_concentration, most_labels
        The Dirichlet prior of the labels' frequencies: the sum of its parameters, and their number.
    """

    change_per_tick: float = 0.085
    most_ticks_per_second: float = 30.0
    typical_ticks: tuple[float, float] = (200.0, 0.5)
    typical_duration_sd: float = 0.05
    duration_spread: float = 0.5
    shortest: float = 0.9
    dynamics_resolution: float = 0.17
    pose_resolution: float = 0.4
    pose_weight: float = 0.45
    prior_frames: float = 2.0
    tail_freedom: float = 4.0
    window: float = 16.0
    window_share: float = 0.3
    dispersion_emphasis: float = 0.25
    least_dispersion: float = 0.15
    dispersion_margin: float = 2.0
    sensitivity: float = 3.3
    effective_parameters: float = 4.0
    most_axes: int = 6
    n_regressors: int = 6
    most_lags: int = 6
    offset_share: float = 0.25
    bout_ticks: tuple[float, float] = (35.0, 300.0)
    label_concentration: float = 4.0
    most_labels: int = 40

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            numbers, shape = (
                np.asarray(value),
                (2,) if name in ("typical_ticks", "bout_ticks") else (),
            )
            whole = name in ("most_axes", "n_regressors", "most_lags", "most_labels")
            if not (
                numbers.shape == shape
                and numbers.dtype.kind in ("iu" if whole else "iuf")
                and (np.isfinite(numbers) & (numbers > 0)).all()
            ):
                kind = "whole number" if whole else "pair of numbers" if shape else "number"
                raise ValueError(f"{name} must be a positive {kind}, not {value!r}")
