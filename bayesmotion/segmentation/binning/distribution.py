"""Bayesian binning's likelihood as a PyMC distribution."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesmotion.arrays import Floats
from bayesmotion.inference.ops import KernelOp
from bayesmotion.segmentation.kernels.evidence import Binning
from bayesmotion.segmentation.kernels.hyperparameters import ODDS, BinningPriors
from bayesmotion.segmentation.kernels.segment_prior import draw_values
from bayesmotion.segmentation.kernels.segmentation_prior import draw_edges
from bayesmotion.segmentation.kernels.stream import Stream


def evidence_and_gradient(
    theta: Floats, values: Floats, seen: Floats, clocks: Floats, form: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    """`Binning.log_likelihood`, from the arrays that a graph can hold."""
    streams = [
        Stream(np.where(own > 0, z, np.nan)[: int(n)], spacing, 1.0, int(fewest), int(most))
        for z, own, (n, spacing, fewest, most) in zip(values, seen, clocks, strict=True)
    ]
    order, full, prune, freedom, floor = form
    priors = replace(BinningPriors(), noise_freedom=freedom, noise_floor=floor)
    counts = weights if weights.any() else None
    return Binning(streams, int(order), bool(full), priors, counts, bool(prune)).log_likelihood(
        theta
    )


_evidence = KernelOp(evidence_and_gradient, shared=(True,))


def PolynomialSegments(
    name: str, theta: Any, binning: Binning, centre: Floats, scale: Floats, dims: tuple[str, ...]
) -> Any:
    """Observe `centre + scale * streams`, with segmentations, polynomials and noise summed out."""
    streams, priors = binning.streams, binning.priors
    padded = np.full((len(streams), max(map(len, streams)), len(centre)), np.nan)
    for row, stream in zip(padded, streams, strict=True):
        row[: len(stream)] = centre + scale * stream.values
    weights = binning.count_weights
    arrays = {
        "seen": ~np.isnan(padded),  # PyMC would impute NaN, so gaps are zeros that this hides
        "clocks": [(len(s), s.spacing, s.shortest, s.longest or len(s)) for s in streams],
        "form": (
            binning.order,
            binning.full,
            binning.prune,
            priors.noise_freedom,
            priors.noise_floor,
        ),
        "count_weights": [0.0] if weights is None else weights,
        "centre": centre,
        "scale": scale,
        "values": np.nan_to_num(padded),
    }
    # As data rather than constants, so that one compiled graph serves any recordings.
    *constants, filled = (pm.Data(f"{name}_{n}", np.array(a, float)) for n, a in arrays.items())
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
    seen, clocks, form, weights, centre, scale = constants
    evidence = _evidence(theta[0], (value - centre) / scale, seen, clocks, form, weights)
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
