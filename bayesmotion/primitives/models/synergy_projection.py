"""Fitted synergies, kept in a result and applied to other trials."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.inference.supports import Point
from bayesmotion.primitives.models.signals import Signals
from bayesmotion.primitives.models.synergy_data import Envelopes

if TYPE_CHECKING:
    from bayesmotion.primitives.models.synergy_problem import SynergyMode, SynergyProblem


def shared_group(problem: "SynergyProblem", mode: "SynergyMode", draws: Point) -> xr.Dataset:
    """What trials share, as the fitter has it."""
    mean = {name: values.mean(axis=(0, 1)) for name, values in draws.items()}
    if draws["weights"].shape[1] == 1:
        mean |= problem.search.typical(mode.state).means
        if mode.integrated is None:  # a mode's residuals are smaller than the noise
            spare = max(1 - mode.n_parameters / mode.n_observations, 1 / mode.n_observations)
            mean["noise_level"] = mean["noise_level"] - math.log(spare)
    shared = {
        name: ([f"{name}_{axis}" for axis in range(np.ndim(value))], value)
        for name, value in mean.items()
        if name not in ("weights", "delays", "noise_rows")
    }
    return xr.Dataset(shared)


def explain(problem: "SynergyProblem", shared: xr.Dataset, trials: xr.DataArray) -> xr.Dataset:
    """Other trials, by the primitives in a `shared_group`."""
    fitted = problem.data.signals
    data = Envelopes(
        Signals.from_trials(trials, fitted.scaling, fitted.n_frames), problem.data.units
    )
    structure = problem.specification.structure(fitted, len(data.values))
    kept: dict[str, Floats] = {str(name): shared[name].values for name in shared}
    level, columns = float(kept["noise_level"]), kept.get("noise_columns", 0.0)
    noise = replace(problem.search.noise, level=level, columns=columns)
    search = replace(problem.search, structure=structure, signals=data.values, noise=noise)
    held = {scale.factor: np.ascontiguousarray(kept[scale.factor]) for scale in structure.scales}
    locations = kept.get("weight_location", np.zeros(structure.shapes["weights"][1]))
    (factors, log_likelihood), scored = search.explain(held, locations), data
    if problem.mirrored.size:  # score the channels that every family scores
        values = data.signals.values.copy()
        values[..., problem.mirrored] = np.nan
        scored = replace(data, signals=replace(data.signals, values=values))
        log_likelihood = replace(search, signals=scored.values).explain(held, locations)[1]
    draws = {name: value[None, None] for name, value in factors.items()}
    labelled = problem.specification.labelled(draws, structure, data).isel(chain=0, draw=0)
    return labelled[[name for name in ("weights", "delays") if name in labelled]].assign(
        observed=data.signals.labelled(data.signals.values),
        reconstruction=data.signals.labelled(data.standardised(structure.combine(factors))),
        log_likelihood=("trial", log_likelihood + problem.share * scored.log_jacobian),
    )
