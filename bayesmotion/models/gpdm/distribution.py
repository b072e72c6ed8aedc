"""The GPDM's two factors as PyMC distributions, on the code that the fast fit runs."""

from dataclasses import astuple
from typing import Any

import numpy as np
import pymc as pm

from bayesmotion.inference.ops import KernelOp
from bayesmotion.numerics.compiled import Floats, Integers
from bayesmotion.numerics.gpdm import ChannelMapping, LatentDynamics
from bayesmotion.numerics.gpdm_draws import draw_channels, draw_latent

type Outputs = tuple[Floats, Floats, Floats]


def latent_paths(
    name: str, logs: Any, dynamics: LatentDynamics, start: Floats, dims: tuple[str, str]
) -> Any:
    """Declare latents `(frame, latent)` that follow `dynamics`. Samplers begin at `start`."""

    def logp(value: Any, logs: Any, _start: Any) -> Any:
        return KernelOp(_dynamics_kernel, shared=(True, True))(value, logs, *astuple(dynamics))[0]

    def random(logs: Floats, start: Floats, rng: np.random.Generator, size: Any = None) -> Floats:
        return draw_latent(dynamics, logs, start.shape[1], rng)

    return pm.CustomDist(
        name,
        logs,
        start,
        logp=logp,
        random=random,
        support_point=lambda variable, size, logs, start: start,
        signature="(k),(n,q)->(n,q)",
        dims=dims,
    )


def observe_channels(
    name: str,
    latent: Any,
    logs: Any,
    mapping: ChannelMapping,
    centre: Floats,
    scale: Floats,
    dims: tuple[str, str],
) -> Any:
    """Observe `centre + scale * mapping.values` as GPs over `latent`, leaving gaps out."""
    gaps = np.isnan(mapping.values)
    log_jacobian = -mapping.targets.counts @ np.log(scale)

    def logp(value: Any, latent: Any, logs: Any, _scale: Any) -> Any:
        constants = ((value - centre) / scale, gaps, mapping.clusters)
        standardised = KernelOp(_mapping_kernel, shared=(True, True))(latent, logs, *constants)[0]
        return standardised + log_jacobian

    def random(
        latent: Floats, logs: Floats, scale: Floats, rng: np.random.Generator, size: Any = None
    ) -> Floats:
        return centre + scale * draw_channels(latent, logs, rng)

    return pm.CustomDist(
        name,
        latent,
        logs,
        scale,
        logp=logp,
        random=random,
        signature="(n,q),(k),(d)->(n,d)",
        observed=centre
        + scale * mapping.targets.values,  # PyMC would impute NaN; `gaps` hides them
        dims=dims,
    )


def _dynamics_kernel(latent: Floats, logs: Floats, *constants: Any) -> Outputs:
    return _evaluate(LatentDynamics(*constants), latent, logs)


def _mapping_kernel(
    latent: Floats, logs: Floats, values: Floats, gaps: np.ndarray, clusters: Integers
) -> Outputs:
    return _evaluate(ChannelMapping(np.where(gaps, np.nan, values), clusters), latent, logs)


def _evaluate(factor: LatentDynamics | ChannelMapping, latent: Floats, logs: Floats) -> Outputs:
    """As one unit of a `KernelOp`. A sampler's wildest proposals have no density."""
    try:
        with np.errstate(all="ignore"):
            value, d_latent, d_logs, _ = factor(latent, logs)
    except np.linalg.LinAlgError:
        value, d_latent, d_logs = -np.inf, np.zeros_like(latent), np.zeros_like(logs)
    return np.array([value]), d_latent[None], d_logs[None]
