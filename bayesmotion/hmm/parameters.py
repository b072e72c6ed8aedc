"""The HMM's parameters as the kernel, the PyMC model and a saved result each hold them."""

import numpy as np
import xarray as xr

from bayesmotion.hmm.kernels.em import Chain, Expectations, Sequences
from bayesmotion.hmm.kernels.gradient import gradients_from_sums
from bayesmotion.hmm.kernels.priors import log_prior
from bayesmotion.hmm.priors import HMMPriors
from bayesmotion.inference.supports import Point


def to_point(chain: Chain, diagonal: bool) -> Point:
    """The PyMC model's free variables."""
    precisions = np.einsum("kii->ki", chain.precisions).copy() if diagonal else chain.precisions
    point = {"z_mean": chain.means, "z_precision": precisions}
    return point | {"stay": chain.stay} if len(chain.stay) else point


def to_chain(point: Point) -> Chain:
    """The inverse of `to_point`."""
    precisions = point["z_precision"]
    if precisions.ndim == 2:
        precisions = precisions[:, :, None] * np.eye(precisions.shape[1])
    parts = (point["z_mean"], precisions, point.get("stay", np.empty(0)))
    return Chain(*map(np.ascontiguousarray, parts))


def gradient(data: Sequences, priors: HMMPriors, chain: Chain, expected: Expectations) -> Point:
    """The gradient of the log posterior in the free variables, given the E-step's expectations."""
    of_likelihood = gradients_from_sums(
        expected.sums[None], expected.last[None], chain.means[None], *chain[1:], data.pairs
    )
    of_prior = log_prior(*chain, priors.constants(), data.diagonal)[1:]
    total = (part[0] + prior for part, prior in zip(of_likelihood, of_prior, strict=True))
    return to_point(Chain(*total), data.diagonal)


def to_dataset(chain: Chain) -> xr.Dataset:
    """A result's `mode` group, on the standardised channels that were kept."""
    return xr.Dataset(
        {
            "z_mean": (("state", "kept_channel"), chain.means),
            "z_precision": (("state", "kept_channel", "kept_channel_bis"), chain.precisions),
            "stay": ("state", np.append(chain.stay, 1.0)),
        }
    )


def from_dataset(stored: xr.Dataset | xr.DataTree) -> Chain:
    """The inverse of `to_dataset`."""
    means, precisions, stay = (
        np.array(stored[name].values) for name in ("z_mean", "z_precision", "stay")
    )
    return Chain(means, precisions, stay[:-1])
