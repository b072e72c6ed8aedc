"""Laplace's approximation for the GPDM."""

import math
from typing import Any

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.gpdm.kernels.fit import refine
from bayesmotion.gpdm.kernels.hessian import GPDMGaussian
from bayesmotion.gpdm.kernels.posterior import GPDMPosterior
from bayesmotion.inference.laplace import importance_statistics

AT_MODE = 0.1  # posterior SDs left to the peak, in all directions together: 0.005 nats
_TOLERANCES = (1e-5, 1e-8)  # of the climbs before each attempt; the Hessian needs a sharper mode
_ITERATIONS = 2000
# With many channels on few frames the band explains less, and small fits then use full rank.
_LARGEST_ERROR, _FULL_RANK = 1.0, 1500  # nats, parameters
_WEIGHTED_FRAMES, _FEWEST_WEIGHTS = 200_000, 100  # draws times frames that the diagnostic may cost


def gaussian_at_mode(posterior: GPDMPosterior, point: Floats) -> GPDMGaussian | None:
    """The Gaussian at the mode near `point`, or None if the Hessian there is indefinite."""
    gaussian = None
    for tolerance in _TOLERANCES:
        point = refine(posterior, point, _ITERATIONS, tolerance).point
        try:
            gaussian = GPDMGaussian(posterior, point)
            if gaussian.log_evidence_error > _LARGEST_ERROR and len(point) <= _FULL_RANK:
                gaussian = GPDMGaussian(posterior, point, rank=len(point))
        except np.linalg.LinAlgError:
            gaussian = None  # full rank can find what low rank missed
            continue
        if gaussian.distance < AT_MODE:
            break
    return gaussian


def evidence_statistics(
    gaussian: GPDMGaussian, white: Floats, log_jacobian: float
) -> dict[str, Any]:
    """`lap` in the user's units, and the diagnostics of the draws made from `white`."""
    white = white[: max(_WEIGHTED_FRAMES // len(gaussian.posterior.density.start), _FEWEST_WEIGHTS)]
    proposal = -(np.vecdot(white, white) + white.shape[1] * math.log(math.tau)) / 2
    log_weights = np.nan_to_num(gaussian.log_densities(white) - proposal, nan=-np.inf)
    return {
        "lap": gaussian.log_evidence + log_jacobian,
        "lap_mcse": gaussian.log_evidence_error,
        "valid": True,
        **importance_statistics(log_weights + log_jacobian),
    }
