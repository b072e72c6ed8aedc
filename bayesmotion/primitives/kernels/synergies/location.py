"""Where a primitive's weights lie: the prior `Normal(location, 1)`, cut off below 0.

A fixed shape would not do. With many weights, any misfit of their prior is worth another primitive
to repair. This one runs from exponential (sparse use) through half-normal to Gaussian (tonic use).
Weights are in units of their prior's scale.
"""

import numpy as np
from scipy.special import log_ndtr

from bayesmotion.arrays import Floats
from bayesmotion.primitives.kernels.orthant import truncated_moments

# At -4 the weights are all but exponential, and at 4 their SD is a quarter of their mean.
LOCATION_SD = 2.0
_LONGEST_STEP = 0.5  # scoring is trusted this far


def log_prior_gain(locations: Floats, weights: Floats) -> Floats:
    """Each block's log prior, less that under the half-normal."""
    return weights @ locations - np.sum(locations**2 / 2 + log_ndtr(locations) + np.log(2))


def _information(locations: Floats, count: float, stiffness: Floats) -> tuple[Floats, Floats]:
    """The prior's mean, and Fisher's matrices in each primitive's location and log scale."""
    _, mean, variance = np.array([truncated_moments(z) for z in locations]).T
    matrices = count * np.array([[variance, mean], [mean, 2 + locations * mean]]).transpose(2, 0, 1)
    matrices[:, 0, 0] += LOCATION_SD**-2
    matrices[:, 1, 1] += stiffness
    return mean, matrices


def step(
    locations: Floats, count: float, totals: Floats, slope: Floats, stiffness: Floats
) -> tuple[Floats, Floats]:
    """New locations, and the gain in scale of each primitive, by one step of Fisher scoring.

    Location and scale trade off, so they move together. `count` weights of each primitive sum to
    `totals`. `slope` is the objective's in the log gain under the half-normal, and `stiffness` the
    curvature that the primitive's own prior adds.
    """
    mean, matrices = _information(locations, count, stiffness)
    scores = [totals - count * mean - locations / LOCATION_SD**2, slope - locations * totals]
    steps = np.linalg.solve(matrices, np.transpose(scores)[..., None])[..., 0]
    steps /= np.maximum(np.abs(steps).max(axis=1, keepdims=True) / _LONGEST_STEP, 1)
    return locations + steps[:, 0], np.exp(steps[:, 1])


def variances(locations: Floats, count: float, stiffness: Floats) -> Floats:
    """Of the locations' posterior, with the scales free."""
    return np.linalg.inv(_information(locations, count, stiffness)[1])[:, 0, 0]
