"""The mixture's likelihood as a PyMC distribution."""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesmotion.arrays import Floats
from bayesmotion.strategies.kernels.factor_mixture import Mixture


def Profiles(name: str, mixture: Mixture, *, labelled: bool, **options: Any) -> Any:
    """Rows from a mixture of PyTensor variables. If `labelled`, its shares are one-hot rows."""
    return pm.CustomDist(
        name,
        mixture.shares,
        mixture.means,
        mixture.variances,
        mixture.loadings,
        logp=partial(_logp, labelled=labelled),
        random=_random,
        signature="(k),(k,f),(k,f),(f,a)->(f)",
        **options,
    )


def _logp(
    value: Any, chances: Any, means: Any, variances: Any, loadings: Any, labelled: bool
) -> Any:
    each = Mixture(pt.ones(1), *map(_matrix, (means, variances, loadings))).log_joint(value, pt)
    if labelled:
        return (each * chances).sum(axis=1)
    return pt.logsumexp(each + pt.log(chances), axis=1)


def _random(
    chances: Floats,
    means: Floats,
    variances: Floats,
    loadings: Floats,
    rng: np.random.Generator,
    size: Any,
) -> Floats:
    means, variances, loadings = map(_matrix, (means, variances, loadings))
    groups = rng.multinomial(1, chances, size=size).argmax(axis=-1)
    scores = rng.standard_normal((*groups.shape, loadings.shape[1]))
    return rng.normal(means[groups] + scores @ loadings.T, np.sqrt(variances[groups]))


def _matrix(parameter: Any) -> Any:
    """A parameter without the leading axes of length 1 that PyMC adds to broadcast it."""
    return parameter[(0,) * (parameter.ndim - 2)]
