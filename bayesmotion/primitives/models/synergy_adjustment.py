"""The adjusted posterior of synergies, and the record of it."""

from typing import Any

import numpy as np
import xarray as xr

from bayesmotion.inference.adjustment import independent_units
from bayesmotion.inference.supports import Point
from bayesmotion.primitives.kernels.synergies.errors import MIN_UNITS
from bayesmotion.primitives.kernels.synergies.posterior import Posterior
from bayesmotion.primitives.kernels.synergies.widening import widened
from bayesmotion.trials.subjects import subjects_of


def adjusted(
    trials: xr.DataArray, posterior: Posterior, draws: Point, rng: np.random.Generator
) -> tuple[Point, dict[str, Any]]:
    """Spread Laplace's draws over equally good factorisations, and as far as the units differ."""
    unit, units = independent_units(trials)
    subjects, n_units = subjects_of(trials), int(units.max()) + 1
    people = np.zeros_like(units) if subjects is None else subjects
    flat = {name: v.reshape(-1, *v.shape[2:]) for name, v in draws.items()}
    wide = widened(posterior, flat, units, people, rng)

    structure = posterior.ascent.structure
    text = f"the range of equally good {'timings' if structure.delay_sd else 'factorisations'}"
    if n_units < MIN_UNITS:
        text += f" (the spread between trials takes {MIN_UNITS} of them)"
    else:
        text += f" and the spread between {n_units} {unit}s"
        if unit == "trial" and people.any():
            text += f", so they are about these {people.max() + 1} people alone"
    ratios = [
        (wide[scale.factor].std(axis=0) / flat[scale.factor].std(axis=0).clip(1e-300)).ravel()
        for scale in structure.scales
    ]
    record = {"adjustment": text, "sd_inflation": float(np.median(np.concatenate(ratios)))}
    return {name: wide[name].reshape(v.shape) for name, v in draws.items()}, record
