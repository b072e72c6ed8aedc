"""The PyMC model of synergies: priors, then likelihood."""

from typing import TYPE_CHECKING

import numpy as np
import pymc as pm

from bayesmotion.primitives.kernels.synergies.location import LOCATION_SD

if TYPE_CHECKING:
    from bayesmotion.primitives.models.synergy_problem import SynergyProblem


def declare(problem: "SynergyProblem") -> pm.Model:
    """On the scaled signals, without their gaps."""
    structure, prior, factors = problem.structure, problem.prior, {}
    with pm.Model() as model:
        for name, sd in structure.prior_sds.items():
            shape = structure.shapes[name]
            if name == "weights" and structure.located:
                location = pm.Normal("weight_location", 0, LOCATION_SD, shape=shape[1])
                factors[name] = pm.TruncatedNormal(name, sd * location, sd, lower=0, shape=shape)
            else:
                factors[name] = pm.HalfNormal(name, sd, shape=shape)
        if structure.delay_sd:
            shape = structure.shapes["weights"]
            factors["delays"] = pm.Normal("delays", 0, structure.delay_sd, shape=shape)

        noise = {"noise_level": pm.Normal("noise_level", prior.level_mean, prior.level_sd)}
        if prior.column_sd:
            half = prior.dof / 2
            noise["noise_columns"] = pm.Normal("noise_columns", shape=problem.column_shape)
            noise["noise_rows"] = pm.InverseGamma("noise_rows", half, half, shape=problem.row_shape)
        seen = np.flatnonzero(problem.seen)
        sd = (problem.variance(noise) ** 0.5 * np.ones(problem.seen.shape)).ravel()[seen]
        mean = problem.specification.symbolic(structure, factors).ravel()[seen]
        pm.Normal("y", mean, sd, observed=problem.data.values.ravel()[seen])
    return model
