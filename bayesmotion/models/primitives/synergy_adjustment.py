"""The adjusted posterior of synergies, and the record of it."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from bayesmotion.inference.adjustment import independent_units
from bayesmotion.inference.groups import sample_groups
from bayesmotion.inference.problem import Inference, Problem
from bayesmotion.numerics.synergies.posterior import Posterior
from bayesmotion.numerics.synergies.widening import MIN_UNITS, widened
from bayesmotion.trials.container import subjects_of


@dataclass(frozen=True, kw_only=True)
class Adjusted(Inference):
    """`draws` stay the model's own, for predictive checks. `posterior` is the group to report."""

    posterior: xr.Dataset


def adjusted(
    problem: Problem, posterior: Posterior, inference: Inference, rng: np.random.Generator
) -> Adjusted:
    """Spread Laplace's draws over equally good factorisations, and as far as the units differ."""
    unit, units = independent_units(problem.trials)
    subjects, n_units = subjects_of(problem.trials), int(units.max()) + 1
    people = np.zeros_like(units) if subjects is None else subjects
    flat = {name: v.reshape(-1, *v.shape[2:]) for name, v in inference.draws.items()}
    wide = widened(posterior, flat, units, people, rng)
    draws = {name: wide[name].reshape(v.shape) for name, v in inference.draws.items()}
    group = sample_groups("posterior", problem, draws)["posterior"].assign_attrs(method="laplace")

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
    return Adjusted(
        inference.draws, inference.statistics | record, inference.problems, posterior=group
    )
