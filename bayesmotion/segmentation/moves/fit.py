"""The fit of moves: the order and scales on a sample of the frames, then one pass over them all."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy.special import softmax

from bayesmotion.arrays import Floats
from bayesmotion.inference.threads import map_threads
from bayesmotion.segmentation import results
from bayesmotion.segmentation.binning.curve import fitted_curve
from bayesmotion.segmentation.binning.fit import order_group
from bayesmotion.segmentation.binning.kernels.evidence import Binning
from bayesmotion.segmentation.binning.kernels.search import (
    Estimate,
    most_evident,
    search,
    search_from_uncut,
)
from bayesmotion.segmentation.kernels.projection import principal_scores
from bayesmotion.segmentation.kernels.segmentations import mixture
from bayesmotion.segmentation.kernels.stream import Stream
from bayesmotion.segmentation.moves.noise import FITTED_FRAMES, PILOT_ORDER, MoveNoise
from bayesmotion.segmentation.moves.priors import SCALARS, MovePriors
from bayesmotion.segmentation.recordings import (
    Recordings,
    check_unpruned,
    completed,
    mostly_whole,
    partial_note,
    whole_frames,
)
from bayesmotion.segmentation.settings import MAX_ORDER, SegmentSettings

# Scored frames per correlation time: to choose the order, and in the final pass.
_CHOICE_DENSITY, _FINAL_DENSITY = 5, 8
_FRAMES_PER_MOVE = 40  # that thinning leaves to a typical move, where it is only to save time
_FEW_MOVES = 6  # with more than these, a search from no boundary at all is not worth its time
_TOLERANCE = 1e-9  # segments less probable than this are not listed
_LEAST_PROBABLE = 0.01  # orders less probable than this are left out of the average


class Candidate(NamedTuple):
    """One order and covariance form on the scored frames, with its fitted hyperparameters."""

    binning: Binning
    theta: Floats
    probability: float


@dataclass(frozen=True)
class MoveFit:
    """The model that the recordings got, and its fitted hyperparameters."""

    recordings: Recordings
    models: list[Candidate]  # the orders and forms that are averaged, the most probable first
    steps: list[int]  # recorded frames per scored one
    orders: xr.Dataset
    notes: list[str]

    @property
    def binning(self) -> Binning:
        """The most probable order and covariance form."""
        return self.models[0].binning

    @property
    def theta(self) -> Floats:
        """Its hyperparameters."""
        return self.models[0].theta

    def segmentations(self, advance: Callable[[float], None]) -> list[results.Found]:
        """Each recording's posterior over segmentations."""
        by_model = [
            one.binning.posteriors(one.theta, _TOLERANCE, lambda n: advance(n / len(self.models)))
            for one in self.models
        ]
        weights = np.array([one.probability for one in self.models])
        posteriors = [mixture(parts, weights) for parts in zip(*by_model, strict=True)]
        lengths = map(len, self.recordings.streams)
        return list(map(results.Found, posteriors, lengths, self.steps))

    def groups(self, found: list[results.Found], rng: np.random.Generator) -> dict[str, xr.Dataset]:
        """`orders`, `hyperparameters` and `curve`."""
        recordings, prior = self.recordings, self.binning.segment_prior(self.theta)
        of_stroke = prior.stroke_gain, prior.bend_gain
        parts = [
            (stream.values, own, prior.gain, scored.weight, rng.spawn(1)[0], of_stroke)
            for stream, own, scored in zip(
                recordings.streams, found, self.binning.streams, strict=True
            )
        ]
        curves = map_threads(lambda part: fitted_curve(*part), parts)
        scales = dict(zip(SCALARS, np.exp(self.theta), strict=False))
        noise = {"noise": ("component", np.exp(self.theta[len(SCALARS) :]))}
        return {
            "orders": self.orders,
            "hyperparameters": xr.Dataset(scales | noise),
            "curve": results.curve_group(recordings.trials, recordings.scaling, curves),
        }

    def method(self, found: list[results.Found]) -> dict[str, Any]:
        """What the result records of the model."""
        streams, n = self.binning.streams, len(found)
        pairs = list(zip(streams, self.steps, strict=True))
        return {
            "covariance": [results.form_name(self.binning.full)] * n,
            "step": self.steps,
            "correlation_time": [step / stream.weight for stream, step in pairs],
            "evidence_power": [stream.power for stream in streams],
            "n_features": [stream.values.shape[1] for stream in streams],
            "shortest": [stream.shortest * step for stream, step in pairs],
            "n_pruned": [one.posterior.n_pruned for one in found],
            "order": self.binning.order,
        }


def fit_moves(recordings: Recordings, settings: SegmentSettings, priors: MovePriors) -> MoveFit:
    """Learn the noise, the order and the scales from all the recordings together."""
    streams = recorded = recordings.streams
    if not settings.prune:
        check_unpruned(streams)
    forms = [settings.covariance == "full"]
    project = settings.project and streams[0].values.shape[1] > priors.most_axes
    if settings.covariance == "auto" and (project or mostly_whole(streams)):
        forms.append(True)
    if project:  # time scales still come from the channels: whitened minor axes would set the pace
        streams, notes = _components(streams, priors)
    else:
        streams, notes = whole_frames(streams) if any(forms) else (streams, partial_note(streams))
        recorded = streams

    noise = MoveNoise(settings, priors, recordings.typical, recorded)
    start, time, median = noise.pilot(streams)
    streams, lengths = noise.tempered(streams, time), [len(s) * s.spacing for s in streams]
    to_save_time = min(math.ceil(sum(lengths) / FITTED_FRAMES), median / _FRAMES_PER_MOVE)
    excerpts = noise.sample(streams, max(time / _CHOICE_DENSITY, to_save_time))
    sample = [scored for _, scored, _ in excerpts]
    if sum(len(stream) * stream.spacing for stream in sample) < 0.9 * sum(lengths):
        notes.append("The order and the scales were fitted on evenly spaced excerpts.")

    # A full covariance can pass off a straight move's whole time course as noise along its line,
    # which hides the order. So the order is chosen first, and then the form at that order.
    own = priors.for_binning(max(lengths), recordings.typical)
    orders = range(MAX_ORDER + 1) if settings.order == "auto" else [settings.order]
    candidates = [Binning(sample, order, forms[0], own, prune=settings.prune) for order in orders]
    estimates = _search_orders(candidates, start)
    if median * _FEW_MOVES > max(lengths):
        estimates = list(map(search_from_uncut, candidates, estimates))
    best = most_evident(estimates)
    if len(forms) > 1:
        candidates.append(replace(candidates[best], full=True))
        estimates.append(search(candidates[-1], estimates[best].theta))
        best = most_evident(estimates)

    final = [noise.scored(stream, int(1 / stream.weight / _FINAL_DENSITY)) for stream in streams]
    scored, steps = map(list, zip(*final, strict=True))
    probability = softmax([estimate.log_evidence for estimate in estimates])
    models = [
        Candidate(replace(candidates[i], streams=scored), estimates[i].theta, probability[i])
        for i in np.argsort(-probability)
        if probability[i] > _LEAST_PROBABLE
    ]
    return MoveFit(recordings, models, steps, order_group(candidates, estimates, 0.0), notes)


def _search_orders(candidates: list[Binning], start: Floats) -> list[Estimate]:
    """Fit the order nearest the pilot's, and from there the others, as long as they might win."""
    lead = min(candidates, key=lambda one: abs(one.order - PILOT_ORDER))
    first = search(lead, start)
    return map_threads(
        lambda one: first if one is lead else search(one, first.theta, first.log_density),
        candidates,
    )


def _components(streams: list[Stream], priors: MovePriors) -> tuple[list[Stream], list[str]]:
    """The streams on their standardised principal axes, and what to say of that."""
    streams, notes = completed(streams, priors.most_axes)
    scores = principal_scores([stream.values for stream in streams], priors.most_axes, lag=1)
    scale = np.nanstd(np.concatenate(scores), axis=0)
    major = scale**2 > min(priors.least_axis_share * np.sum(scale**2), 0.5)
    notes.append(f"{streams[0].values.shape[1]} channels were projected on {major.sum()} axes.")
    pairs = zip(streams, scores, strict=True)
    return [replace(stream, values=own[:, major] / scale[major]) for stream, own in pairs], notes
