"""The likelihood of activities as a term of a PyMC model."""

import math
from typing import Any

import numpy as np
import pymc as pm

from bayesmotion.arrays import Floats
from bayesmotion.inference.ops import KernelOp
from bayesmotion.segmentation.activities.features import ActivityData
from bayesmotion.segmentation.activities.kernels.evidence import Regressions
from bayesmotion.segmentation.activities.kernels.sum_product import (
    log_duration_prior,
    score_candidates,
    segment_probabilities,
)


def evidence_and_gradient(
    log_typical: Floats,
    spread: Floats,
    drift_time: Floats,
    weight: Floats,
    power: Floats,
    sums: Floats,
    cells: Floats,
    form: Floats,
    fixed: Floats,
) -> tuple[Floats, Floats]:
    """Each recording's log evidence, and its derivative in the log of the typical duration."""
    prior_frames, prune = fixed.tolist()
    sizes = form[:2].astype(np.int64)
    regressions = Regressions(sizes[0], sizes[1], power * form[2], form[3], prior_frames)
    evidence, gradient = np.empty(len(cells)), np.empty((len(cells), 1))
    ends = np.cumsum(cells[:-1, 0]).astype(int)
    for i, own in enumerate(np.split(weight * sums, ends)):
        _, length, shortest, longest = cells[i]
        in_cells, limits = log_typical[0] - math.log(length), (int(shortest), int(longest))
        log_prior, slopes = log_duration_prior(len(own), in_cells, float(spread))
        found, _ = score_candidates(
            own,
            regressions,
            log_prior[None],
            limits,
            drift=float(length / drift_time),
            prune=bool(prune),
        )
        evidence[i], probability = segment_probabilities(found, log_prior)
        last = (found.stop == len(own)).astype(int)
        gradient[i] = probability @ slopes[last, found.stop - found.start]
    return evidence, gradient


_evidence = KernelOp(evidence_and_gradient, shared=(True,))


def TemperedActivities(
    name: str,
    data: ActivityData,
    *,
    log_typical: Any,
    spread: float,
    drift_time: float,
    weight: Any,
    power: Any,
    prune: bool,
) -> Any:
    """The recordings' likelihood as a potential, since a tempered one is no distribution."""
    arrays = {
        "sums": np.concatenate([cells.sums for cells in data.recordings]),
        "cells": [(len(cells.sums), cells.length, *cells.limits) for cells in data.recordings],
        "form": data.regressions[:4],
        "fixed": (data.regressions.prior_frames, prune),
    }
    constants = [pm.Data(f"{name}_{part}", np.array(own, float)) for part, own in arrays.items()]
    return pm.Potential(
        name, _evidence(log_typical[None], spread, drift_time, weight, power, *constants)
    )
