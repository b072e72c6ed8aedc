"""The GPDM's posterior in the coordinates that NUTS samples.

In the model's own coordinates the rotations bend the posterior into a ring, which no mass matrix
fits. Here they are fixed, and the rest is whitened by the Hessian at the mode.
"""

from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import pymc as pm

from bayesmotion.inference.ops import KernelOp
from bayesmotion.numerics.compiled import Floats
from bayesmotion.numerics.gpdm.hessian import GPDMGaussian

# A kernel takes arrays alone. It finds the rest here, so that one compiled graph serves all fits.
_IN_USE: WeakValueDictionary[int, GPDMGaussian] = WeakValueDictionary()


def whitened_model(gaussian: GPDMGaussian) -> pm.Model:
    """A model of the vector `white`, which serves as long as `gaussian` is kept."""
    _IN_USE[id(gaussian)] = gaussian
    with pm.Model(coords={"coordinate": np.arange(len(gaussian.point))}) as model:
        white = pm.Flat("white", dims="coordinate")
        key = pm.Data("key", np.array([float(id(gaussian))]))
        pm.Potential("joint", KernelOp(_kernel, shared=(True,))(white, key)[0])
    return model


def _kernel(white: Floats, key: Any) -> tuple[Floats, Floats]:
    with np.errstate(all="ignore"):
        value, gradient = _IN_USE[int(key[0])].log_density(white)
    return np.array([value]), gradient[None]
