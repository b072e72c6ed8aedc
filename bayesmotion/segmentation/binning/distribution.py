"""The likelihood of polynomial segments as a term of a PyMC model."""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesmotion.arrays import Floats
from bayesmotion.inference.ops import KernelOp
from bayesmotion.segmentation.binning.kernels.evidence import Binning
from bayesmotion.segmentation.binning.kernels.polynomials import draw_values
from bayesmotion.segmentation.binning.kernels.segmentation_prior import draw_edges
from bayesmotion.segmentation.binning.priors import ODDS, BinningPriors, StrokePriors
from bayesmotion.segmentation.kernels.stream import Stream

_FIXED = ("noise_freedom", "noise_floor", "signal_floor", "asymmetry_floor")


def evidence_and_gradient(
    theta: Floats,
    correlation_time: Floats,
    precision: Floats,
    power: Floats,
    values: Floats,
    seen: Floats,
    clocks: Floats,
    form: Floats,
    weights: Floats,
) -> tuple[Floats, Floats]:
    """`Binning.log_likelihood`, from the arrays that a graph can hold."""
    streams = []
    for i, (n_frames, spacing, fewest, most) in enumerate(clocks):
        own = i, slice(int(n_frames))
        frames = np.where(seen[own] > 0, values[own], np.nan)
        weight, limits = 1 / correlation_time[i], (int(fewest), int(most))
        streams.append(Stream(frames, spacing, weight, *limits, precision[own], power[i]))
    order, full, prune, strokes, *fixed = form
    priors = (StrokePriors if strokes else BinningPriors)(**dict(zip(_FIXED, fixed, strict=True)))
    counts = weights if weights.any() else None
    binning = Binning(streams, int(order), bool(full), priors, counts, bool(prune))
    return binning.log_likelihood(theta)


_evidence = KernelOp(evidence_and_gradient, shared=(True,))


def _as_data(name: str, binning: Binning, centre: Floats, scale: Floats) -> list[Any]:
    """The padded values, and the kernel's other inputs. As data, one compiled graph serves all."""
    streams, weights = binning.streams, binning.count_weights
    padded = np.full((len(streams), max(map(len, streams)), len(centre)), np.nan)
    for i, stream in enumerate(streams):
        padded[i, : len(stream)] = centre + scale * stream.values
    fixed = [getattr(binning.priors, field) for field in _FIXED]
    arrays = {
        "values": np.nan_to_num(padded),
        "seen": ~np.isnan(padded),  # PyMC would impute NaN, so gaps are zeros that this hides
        "clocks": [(len(s), s.spacing, s.shortest, s.longest or len(s)) for s in streams],
        "form": (binning.order, binning.full, binning.prune, binning.strokes, *fixed),
        "count_weights": [0.0] if weights is None else weights,
    }
    return [pm.Data(f"{name}_{part}", np.array(array, float)) for part, array in arrays.items()]


def TemperedSegments(
    name: str, theta: Any, binning: Binning, *, correlation_time: Any, precision: Any, power: Any
) -> Any:
    """The streams' likelihood as a potential, since a tempered one is no distribution.

    `correlation_time` and `power` are for each stream, and `precision` is `(stream, frame)`.
    """
    size = binning.streams[0].values.shape[1]
    data = _as_data(name, binning, np.zeros(size), np.ones(size))
    return pm.Potential(name, _evidence(theta, correlation_time, precision, power, *data))


def PolynomialSegments(
    name: str, theta: Any, binning: Binning, centre: Floats, scale: Floats, dims: tuple[str, ...]
) -> Any:
    """Observe `centre + scale * streams`, with segmentations, polynomials and noise summed out."""
    filled, *constants = _as_data(name, binning, centre, scale)
    constants += [pm.Data(f"{name}_centre", centre), pm.Data(f"{name}_scale", scale)]
    return pm.CustomDist(
        name,
        pt.broadcast_to(theta, (filled.shape[0], theta.shape[0])),
        pt.zeros((filled.shape[1], filled.shape[2])),  # tells PyMC the shape of a recording
        logp=partial(_logp, constants=constants),
        random=partial(_random, binning=binning, centre=centre, scale=scale),
        signature="(h),(t,d)->(t,d)",
        observed=filled,
        dims=dims,
    )


def _logp(value: Any, theta: Any, _shape: Any, constants: list[Any]) -> Any:
    seen, *others, centre, scale = constants
    ones = pt.ones((seen.shape[0], seen.shape[1]))  # nothing is tempered
    evidence = _evidence(
        theta[0], ones[:, 0], ones, ones[:, 0], (value - centre) / scale, seen, *others
    )
    return evidence - seen.sum(axis=1) @ pt.log(scale)


def _random(
    theta: Floats,
    shape: Floats,
    rng: np.random.Generator,
    size: Any = None,
    *,
    binning: Binning,
    centre: Floats,
    scale: Floats,
) -> Floats:
    values = np.zeros((len(theta), *shape.shape[-2:]))
    for row, own, stream in zip(values, theta, binning.streams, strict=True):
        log_odds = float(own[ODDS] + np.log(stream.spacing))
        edges = draw_edges(stream, log_odds, binning.count_weights, rng)
        row[: len(stream)] = draw_values(binning.segment_prior(own), edges, rng)
    return centre + scale * values
