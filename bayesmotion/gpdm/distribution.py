"""The GPDM's two factors as PyMC distributions, on the code that the fast fit runs.

Everything that depends on the trials enters as `pm.Data`, so that compiled graphs are reused.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesmotion.arrays import Floats
from bayesmotion.gpdm.kernels.density import ChannelMapping, LatentDynamics
from bayesmotion.gpdm.kernels.draws import draw_channels, draw_latent
from bayesmotion.inference.ops import KernelOp

type Outputs = tuple[Floats, Floats, Floats]


def latent_paths(
    name: str, logs: Any, dynamics: LatentDynamics, start: Floats, dims: tuple[str, str]
) -> Any:
    """Declare latents `(frame, latent)` that follow `dynamics`. Samplers begin at `start`."""
    reference_scales = [*dynamics.persistence, dynamics.step_sd, dynamics.prediction_error]
    constants = _data(
        name,
        start=start,
        time=dynamics.time,
        reference_scales=reference_scales,
        clusters=dynamics.clusters,
    )

    def logp(value: Any, logs: Any, _start: Any, *constants: Any) -> Any:
        return KernelOp(_dynamics_kernel, shared=(True, True))(value, logs, *constants)[0]

    def dist(
        logs: Any, start: Any, time: Any, reference_scales: Any, clusters: Any, _size: Any
    ) -> Any:
        return _drawn(_latent_draw, start.shape, logs, start, time, reference_scales, clusters)

    return pm.CustomDist(
        name,
        logs,
        *constants,
        logp=logp,
        dist=dist,
        support_point=lambda variable, size, logs, start, *rest: start,
        signature="(k),(n,q),(n),(j),(m)->(n,q)",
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
    values, *constants = _data(
        name,
        values=centre + scale * mapping.targets.values,  # PyMC would impute NaN; `seen` hides gaps
        centre=centre,
        scale=scale,
        seen=~np.isnan(mapping.values),
        clusters=mapping.clusters,
    )

    def logp(value: Any, latent: Any, logs: Any, *constants: Any) -> Any:
        return KernelOp(_mapping_kernel, shared=(True, True))(latent, logs, value, *constants)[0]

    def dist(latent: Any, logs: Any, centre: Any, scale: Any, seen: Any, _: Any, _size: Any) -> Any:
        return _drawn(_channel_draw, seen.shape, latent, logs, centre, scale)

    return pm.CustomDist(
        name,
        latent,
        logs,
        *constants,
        logp=logp,
        dist=dist,
        signature="(n,q),(k),(d),(d),(n,d),(m)->(n,d)",
        observed=values,
        dims=dims,
    )


def _data(name: str, **arrays: Any) -> list[Any]:
    return [pm.Data(f"{name}_{key}", np.asarray(array, float)) for key, array in arrays.items()]


def _drawn(kernel: Any, shape: Any, *inputs: Any) -> Any:
    """A draw that `kernel` makes from a random seed, in which it has a gradient of zero."""
    seed = pm.Uniform.dist(0, 2.0**53, shape=(1,))
    return pt.reshape(KernelOp(kernel, shared=(False,))(seed, *inputs), shape, ndim=2)


def _latent_draw(
    seed: Floats, logs: Floats, start: Floats, *constants: Floats
) -> tuple[Floats, Floats]:
    rng = np.random.default_rng(int(seed[0]))
    return draw_latent(_dynamics(*constants), logs, start.shape[1], rng).ravel(), 0 * seed


def _channel_draw(
    seed: Floats, latent: Floats, logs: Floats, centre: Floats, scale: Floats
) -> tuple[Floats, Floats]:
    rng = np.random.default_rng(int(seed[0]))
    return (centre + scale * draw_channels(latent, logs, rng)).ravel(), 0 * seed


def _dynamics(time: Floats, reference_scales: Floats, clusters: Floats) -> LatentDynamics:
    step_sd, error = reference_scales[2:]
    return LatentDynamics(
        time.astype(int), reference_scales[:2], step_sd, error, clusters.astype(int)
    )


def _dynamics_kernel(latent: Floats, logs: Floats, *constants: Floats) -> Outputs:
    return _evaluate(_dynamics(*constants), latent, logs)


def _mapping_kernel(latent: Floats, logs: Floats, values: Floats, *constants: Floats) -> Outputs:
    centre, scale, seen, clusters = constants
    mapping = ChannelMapping(
        np.where(seen, (values - centre) / scale, np.nan), clusters.astype(int)
    )
    value, d_latent, d_logs = _evaluate(mapping, latent, logs)
    return value - seen.sum(axis=0) @ np.log(scale), d_latent, d_logs


def _evaluate(factor: LatentDynamics | ChannelMapping, latent: Floats, logs: Floats) -> Outputs:
    """A factor in the form that `KernelOp` takes. A proposal that breaks it has density 0."""
    try:
        with np.errstate(all="ignore"):
            value, d_latent, d_logs, _ = factor(latent, logs)
    except np.linalg.LinAlgError:
        value, d_latent, d_logs = -np.inf, np.zeros_like(latent), np.zeros_like(logs)
    return np.array([value]), d_latent[None], d_logs[None]
