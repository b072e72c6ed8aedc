"""The regression's PyMC model: a linear mixed model at each phase and channel.

`models/curve-regression.md` has its equations. A *point* is a phase of a channel.
"""

from typing import TYPE_CHECKING

import numpy as np

from bayesmotion.curves.outcomes import Outcome

if TYPE_CHECKING:
    import pymc as pm


def declare(outcome: Outcome) -> "pm.Model":
    """The model of standardised curves, on terms that are made orthogonal."""
    import pymc as pm
    import pytensor.tensor as pt

    priors, strata, (y, weights, dof, centre) = outcome.priors, outcome.strata, outcome.by_point
    fixed, seen = outcome.design.standardised, np.nonzero(~np.isnan(y))
    with pm.Model(coords={"point": np.arange(len(y)), "source": strata.names}) as model:
        # The prior is on the mean squares that the variances imply, one for each stratum.
        variance = pm.HalfFlat("variance", dims=("point", "source"))
        mean_square = variance @ strata.expectation.T
        pm.Potential(
            "pooling", pm.logp(pm.InverseGamma.dist(dof / 2, dof * centre / 2), mean_square)
        )
        pm.Potential("shares", (outcome.share_power - 1) * pt.log(variance / mean_square))

        coefficient = pm.Normal("coefficient", 0, priors.effect_sd, shape=(len(y), fixed.shape[1]))
        mean, sd = coefficient @ fixed.T, pt.sqrt(variance)
        for r, random in enumerate(strata.matrices):
            deviation = pm.Normal(f"deviation_{r}", shape=(len(y), random.shape[1]))
            mean += (sd[:, r, None] * deviation) @ random.T
        pm.Normal("y", mean[seen], sd[seen[0], -1] / np.sqrt(weights[seen]), observed=y[seen])
    return model
