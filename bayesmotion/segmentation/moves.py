"""Moves: polynomial segments, with the noise's correlation time, order and scales from the data."""

import math
from dataclasses import replace

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.segmentation.binning.groups import order_group
from bayesmotion.segmentation.binning.streams import (
    mostly_whole,
    partial_note,
    partly_missing,
    whole_frames,
)
from bayesmotion.segmentation.kernels.correlation_time import (
    movement_time,
    noise_time,
    residual_time,
)
from bayesmotion.segmentation.kernels.evidence import Binning
from bayesmotion.segmentation.kernels.hyperparameters import (
    ASYMMETRY,
    MAX_ORDER,
    NOISE,
    ODDS,
    SCALARS,
    SYMMETRIC,
    BinningPriors,
)
from bayesmotion.segmentation.kernels.polynomials import least_squares_curve
from bayesmotion.segmentation.kernels.projection import bridge_gaps, principal_axes, projected
from bayesmotion.segmentation.kernels.search import (
    Estimate,
    most_evident,
    rough_start,
    search,
    search_all,
    search_both,
)
from bayesmotion.segmentation.kernels.stream import Stream, allowed_counts
from bayesmotion.segmentation.plan import Options, Plan, Task, coarsened, with_shortest

MOST_CHANNELS = 16  # more are projected: a body's channels repeat each other, and would count twice
# An axis with less than this share of the variance, and of one channel's, is ripple. Once
# standardised it would count as much as the movement.
_LEAST_SHARE, _LEAST_OF_CHANNEL = 0.01, 0.5
_PILOT_ORDER = 5  # of a minimum-jerk move
_OBSERVATIONS_PER_MOVEMENT = 12  # the first guess of the correlation time: twice what order 5 needs
_PILOT_ROUNDS, _STEADY = 5, 0.7  # it is estimated again while it falls below this share
_LEAST_OF_PLATEAU = 0.67  # low-passed noise levels off at up to 1.5 correlation times
_SHORTEST = 4  # frames, or two correlation times if that is more: anything less is a glitch
# Scored frames per correlation time: to estimate it, to choose the order, and in the final pass.
_PILOT_DENSITY, _CHOICE_DENSITY, _FINAL_DENSITY = 3, 5, 8
_FRAMES_PER_MOVE = 60  # that thinning leaves to a typical move, where it is only to save time
_FITTED_FRAMES = 3000  # scored frames that hyperparameters are fitted on; longer data are sampled
_EXCERPT = 750
# Beforehand a recording more probably has no boundary than any; a few clear ones overrule that.
_BOUNDARIES_EXPECTED, _ODDS_SD = 0.05, 2.0
_FEW_MOVES = 6


def plan_moves(streams: list[Stream], options: Options) -> Plan:
    """Learn the model from all the recordings together."""
    forms = [options.covariance == "full"]
    project = options.project and streams[0].values.shape[1] > MOST_CHANNELS
    if options.covariance == "auto" and (project or mostly_whole(streams)):
        forms.append(True)
    recorded = streams  # time scales come from these, since whitened minor axes would set the pace
    if project:
        streams, notes = _components(streams)
    else:
        streams, notes = whole_frames(streams) if any(forms) else (streams, partial_note(streams))
        recorded = streams

    pilot, time, typical = _pilot(streams, recorded, options)
    streams = _tempered(streams, time, options)
    total = sum(len(stream) * stream.spacing for stream in streams)
    spacing = max(
        time / _CHOICE_DENSITY, min(math.ceil(total / _FITTED_FRAMES), typical / _FRAMES_PER_MOVE)
    )
    sample = [coarse for _, coarse, _ in _sample(streams, spacing, options)]
    if sum(len(stream) * stream.spacing for stream in sample) < 0.9 * total:
        notes.append("The order and the scales were fitted on evenly spaced excerpts.")

    # A full covariance can pass off a straight move's whole time course as noise along its line,
    # which hides the order. So the order is chosen first, and then the form at that order.
    priors = BinningPriors(boundary_odds=(_BOUNDARIES_EXPECTED / max(map(len, streams)), _ODDS_SD))
    orders = range(MAX_ORDER + 1) if options.order == "auto" else [options.order]
    candidates = [Binning(sample, order, forms[0], priors, prune=options.prune) for order in orders]
    estimates = search_all(candidates, pilot.theta)
    if typical * _FEW_MOVES > max(map(len, streams)):
        estimates = list(map(_or_uncut, candidates, estimates))
    best = most_evident(estimates)
    if len(forms) > 1:
        candidates.append(replace(candidates[best], full=True))
        estimates.append(search(candidates[-1], estimates[best].theta))
        best = most_evident(estimates)

    theta, tasks = estimates[best].theta, []
    for stream in streams:
        own_time = 1 / stream.weight
        coarse, step = coarsened(stream, int(own_time / _FINAL_DENSITY) if options.thin else 1)
        if options.temper and candidates[best].order > 2 and theta[ASYMMETRY] < math.log(SYMMETRIC):
            # Symmetry then places the boundaries, and every channel repeats the one time course.
            coarse = replace(
                coarse, power=min(own_time / min(len(theta[NOISE]), MOST_CHANNELS), 1.0)
            )
        log_odds = float(theta[ODDS]) + math.log(coarse.spacing)
        tasks.append(Task(coarse, candidates[best].segment_prior(theta), log_odds, step, own_time))
    scales = dict(zip(SCALARS, np.exp(theta), strict=False))
    hyperparameters = xr.Dataset(scales | {"noise": ("component", np.exp(theta[NOISE]))})
    groups = {"orders": order_group(candidates, estimates, 0.0), "hyperparameters": hyperparameters}
    return Plan(tasks, notes, groups)


def _or_uncut(binning: Binning, estimate: Estimate) -> Estimate:
    """Search again from no boundary at all, which is a mode that a search can miss."""
    if all(len(posterior.best()) == 2 for posterior in estimate.posteriors):
        return estimate
    whole = [replace(s, shortest=len(s)) if s.longest is None else s for s in binning.streams]
    uncut = search(binning, search(replace(binning, streams=whole), estimate.theta).theta)
    return max(estimate, uncut, key=lambda found: found.log_evidence)


def _components(streams: list[Stream]) -> tuple[list[Stream], list[str]]:
    """The streams on their standardised principal axes, and what to say of that."""
    sequences, notes = [stream.values for stream in streams], []
    if n_partial := sum(int(partly_missing(values).sum()) for values in sequences):
        sequences = bridge_gaps(sequences, MOST_CHANNELS)
        notes.append(
            f"Partly missing frames were completed from their other channels: {n_partial:,}."
        )
    axes = principal_axes(sequences, MOST_CHANNELS, lag=1)
    scores = [projected(values, axes) for values in sequences]
    scale = np.nanstd(np.concatenate(scores), axis=0)
    major = scale**2 > min(_LEAST_SHARE * np.sum(scale**2), _LEAST_OF_CHANNEL)
    components = [
        replace(stream, values=own[:, major] / scale[major])
        for stream, own in zip(streams, scores, strict=True)
    ]
    return components, [*notes, f"{len(axes)} channels were projected on {major.sum()} axes."]


def _tempered(streams: list[Stream], time: float, options: Options) -> list[Stream]:
    """Streams whose frames count as one observation per correlation time."""
    tempered = []
    for stream in streams:
        frames = max(time / stream.spacing, 1.0) if time > 1 else 1.0
        stream = replace(stream, weight=1 / frames)
        if options.min_duration is None:
            stream = with_shortest(stream, max(_SHORTEST, 2 * frames))
        tempered.append(stream)
    return tempered


def _sample(
    streams: list[Stream], spacing: float, options: Options
) -> list[tuple[Stream, Stream, int]]:
    """Excerpts to fit on, each with its thinned form and the step of that."""
    if not options.thin:
        return [(stream, stream, 1) for stream in streams]
    steps = [max(int(spacing / stream.spacing), 1) for stream in streams]
    pieces = list(zip(streams, steps, strict=True))
    if (n_scored := sum(len(stream) // step for stream, step in pieces)) > _FITTED_FRAMES * 1.25:
        parts = [
            (replace(stream, values=values), step)
            for stream, step in pieces
            for values in np.array_split(
                stream.values, max(len(stream) // max(_EXCERPT * step, 10 * stream.shortest), 1)
            )
        ]
        parts = [(s, step) for s, step in parts if s.blocks and allowed_counts(s)] or pieces
        n_kept = math.ceil(len(parts) * _FITTED_FRAMES / n_scored)
        pieces = [parts[int((i + 0.5) * len(parts) / n_kept)] for i in range(n_kept)]
    sample = []
    for stream, step in pieces:
        coarse, step = coarsened(stream, step)
        sample.append((stream, replace(coarse, weight=min(coarse.weight, 1.0)), step))
    return sample


def _pilot(
    streams: list[Stream], recorded: list[Stream], options: Options
) -> tuple[Estimate, float, float]:
    """A first fit, its residuals' correlation time, and the length of a typical move.

    The time is approached from above. From below, short polynomials would trace filtered noise, and
    leave residuals that seem to confirm them.
    """
    reference = [stream.values for stream in recorded if stream.spacing == 1]
    time, least = 1.0, 1.0
    if options.temper:
        noise = noise_time(reference) or 1.0
        time = max(noise, movement_time(reference) / _OBSERVATIONS_PER_MOVEMENT)
        least = max(noise * _LEAST_OF_PLATEAU, 1.0)
    theta: Floats | None = None
    for _ in range(_PILOT_ROUNDS):
        sample = _sample(_tempered(streams, time, options), time / _PILOT_DENSITY, options)
        binning = Binning(
            [coarse for _, coarse, _ in sample], _PILOT_ORDER, False, prune=options.prune
        )
        estimate = search_both(binning, rough_start(binning) if theta is None else theta)
        theta, residuals = estimate.theta, []
        lengths: list[float] = []
        for (stream, _, step), posterior in zip(sample, estimate.posteriors, strict=True):
            edges = np.append(posterior.best()[:-1] * step, len(stream))
            lengths.extend(np.diff(edges) * stream.spacing)
            residual = stream.values - least_squares_curve(stream.values, edges, _PILOT_ORDER)
            residuals.append((stream.spacing, residual))
        if not options.temper:
            break
        spacing = min((spacing for spacing, _ in residuals), key=lambda s: abs(math.log(s)))
        frames = residual_time([residual for own, residual in residuals if own == spacing])
        before, time = time, max(frames * spacing if frames > 1 else 1.0, least)
        if _STEADY < time / before < 1 / _STEADY:
            break
    return estimate, time, float(np.median(lengths))
