"""Activities: stretches with one distribution of poses and velocities, however often it cycles.

A segment's covariance holds the cycle, so repeating it costs nothing. Its prior is broad and fixed,
so that a pause within a cycle, or a drift, is not worth a segment of its own. Fitting that prior
would find the moves again. docs/accuracy/segmentation.md shows how little the constants matter.
"""

import math
from dataclasses import replace

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.segmentation.binning.streams import mostly_whole, partial_note, whole_frames
from bayesmotion.segmentation.kernels.correlation_time import movement_time
from bayesmotion.segmentation.kernels.projection import principal_axes, projected
from bayesmotion.segmentation.kernels.segment_prior import SegmentPrior
from bayesmotion.segmentation.kernels.stream import Stream
from bayesmotion.segmentation.plan import Options, Plan, Task, coarsened, with_shortest

BLOCK = 0.1  # seconds averaged into a scored frame: movement has little power above 5 Hz
CORRELATION_TIME = 0.2  # seconds per observation: the period of those 5 Hz
SHORTEST = 2.0  # seconds: an activity holds a few moves
TYPICAL = 20.0  # seconds between boundaries, beforehand
MOVEMENT_TIME = 0.45  # seconds: `movement_time` of everyday movement, which stands in for a rate
MOST_AXES = 6  # of posture; a few seconds hold too few observations for a larger covariance
POSTURE_VARIANCE = 0.2  # of a recording's: the scale of a segment's prior
FREEDOM = 2.0  # that prior's weight, in observations
# Limbs move together and cycles repeat, so the evidence is tempered again: with a full covariance
# to that of about one feature, and with a diagonal one, which sees far less, of four.
FEATURES_COUNTED, DIAGONAL_FEATURES_COUNTED, MOST_DIAGONAL_POWER = 1.25, 4.0, 0.6


def plan_activities(streams: list[Stream], rates: Floats, options: Options) -> Plan:
    """Each recording is standardised and projected on its own."""
    notes, tasks = [], []
    if (unknown := np.isnan(rates)).any():
        unclocked = [stream.values for stream, flag in zip(streams, unknown, strict=True) if flag]
        axes = principal_axes(unclocked, MOST_AXES, lag=1)  # so that twitching fingers set no pace
        guess = movement_time([projected(values, axes) for values in unclocked]) / MOVEMENT_TIME
        rates = np.where(unknown, guess, rates)
        notes.append(
            f"No frame rate was given, and the pace of the movement suggests {guess:.0f} Hz. "
            "Pass the rate if you know it."
        )
    for stream, rate in zip(streams, rates, strict=True):
        if options.min_duration is None:
            stream = with_shortest(stream, SHORTEST * rate)
        block = max(round(BLOCK * rate), 1)
        stream, step = coarsened(stream, block if options.thin else 1, average=True)
        whole = options.covariance == "full" or mostly_whole([stream])
        full = whole and options.covariance != "diagonal"
        values = stream.values[:, ~np.isnan(stream.values).all(axis=0)]
        stream = replace(stream, values=_standardised(values))
        project = options.project and whole and values.shape[1] > MOST_AXES
        if full or project:
            (stream,), left_out = whole_frames([stream])
            notes += ["Partly missing frames were left out."] * len(left_out)
        notes += partial_note([stream])
        poses = stream.values
        if project:
            poses = _unit_scale(projected(poses, principal_axes([poses], MOST_AXES, lag=0)))
            notes.append(f"{values.shape[1]} channels were projected on {poses.shape[1]} axes.")
        features = np.hstack([poses, _unit_scale(_velocity(poses, max(round(block / step), 1)))])
        n_features, time = features.shape[1], max(CORRELATION_TIME * rate, 1.0)
        weight = min(step / time, 1.0)
        if full:
            power = FEATURES_COUNTED / min(n_features, 2 * MOST_AXES)
        else:
            power = min(DIAGONAL_FEATURES_COUNTED / n_features, MOST_DIAGONAL_POWER)
        if not options.temper:
            weight = power = time = 1.0
        order = 0 if options.order == "auto" else options.order
        prior = SegmentPrior(
            gain=np.full(order + 1, 1 / POSTURE_VARIANCE),
            scatter=np.full(n_features, FREEDOM * POSTURE_VARIANCE),
            freedom=FREEDOM,
            full=full,
        )
        scored = replace(stream, values=features, weight=weight, power=power)
        tasks.append(Task(scored, prior, math.log(step / (TYPICAL * rate)), step, time))
    return Plan(tasks, list(dict.fromkeys(notes)))


def _standardised(values: Floats) -> Floats:
    scale = np.nanstd(values, axis=0)
    return (values - np.nanmean(values, axis=0)) / np.where(scale > 1e-9, scale, 1.0)


def _unit_scale(values: Floats) -> Floats:
    """With a mean variance of 1, and the axes' proportions kept."""
    return values / (math.sqrt(np.nanmean(values**2)) or 1.0)


def _velocity(poses: Floats, lag: int) -> Floats:
    """Central differences, one-sided beside a gap or an end, and missing only where poses are."""
    padded = np.pad(poses, ((lag, lag), (0, 0)), constant_values=np.nan)
    sides = np.array([padded[2 * lag :] - poses, poses - padded[: -2 * lag]])
    n_sides = np.maximum((~np.isnan(sides)).sum(axis=0), 1)
    return np.where(np.isnan(poses), np.nan, np.nansum(sides, axis=0) / n_sides)
