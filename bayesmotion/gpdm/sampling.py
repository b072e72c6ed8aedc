"""The GPDM's posterior in the coordinates that NUTS samples.

In the model's own coordinates the rotations bend the posterior into a ring, which no mass matrix
fits. Here they are fixed, and the rest is whitened by the Hessian at the mode.
"""

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.gpdm.kernels.hessian import GPDMGaussian
from bayesmotion.inference.problem import WhiteForm
from bayesmotion.inference.supports import Point

FREE = ("latent", "log_dynamics", "log_mapping")  # the PyMC model's variables

# The many stiff directions turn back early, and would leave the few slow ones to a random walk.
_LEAST_DOUBLINGS = 5
_TUNE = 400
_FRAMES_FOR_THREADS = 200  # smaller gradients hold the GIL, and chains would only queue for it


class WhiteGPDM(WhiteForm):
    """The coordinates of a `GPDMGaussian`."""

    def __init__(self, gaussian: GPDMGaussian) -> None:
        self.gaussian, self.size = gaussian, len(gaussian.point)
        self.options = {"tune": _TUNE, "mindepth": _LEAST_DOUBLINGS}
        if len(gaussian.posterior.density.start) <= _FRAMES_FOR_THREADS:
            self.options["cores"] = 1

    def log_density(self, white: Floats) -> tuple[float, Floats]:
        return self.gaussian.log_density(white)

    def restore(self, white: Floats, rng: np.random.Generator) -> Point:
        points = self.gaussian.colour(white)
        points += self.gaussian.point
        return dict(zip(FREE, self.gaussian.posterior.split(points), strict=True))
