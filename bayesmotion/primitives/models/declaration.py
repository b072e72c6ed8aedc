"""The PyMC model of a mixture, with every weight and delay as a variable of its own."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesmotion.arrays import Floats
from bayesmotion.primitives.kernels.mixtures import densities as priors
from bayesmotion.primitives.kernels.mixtures.design import Design


def declare(design: Design, n_sources: int) -> pm.Model:
    """Priors, then the likelihood of the standardised rows."""
    n_rows, basis = len(design.rows), design.basis
    per_row, per_source = (n_rows, n_sources), (n_sources, basis.size)
    with pm.Model() as model:
        spectrum = pm.Normal("spectrum", shape=design.sizes[0])
        scale, prior_sd = design.scales(spectrum, pt)
        innovations = _shrunk("innovations", prior_sd, per_source, sparse=design.sparse_sources)
        coefficients = design.constrained(innovations * scale, pt)
        column_sd = pt.sqrt(design.column_variances(pm.Normal("noise", shape=design.sizes[1]), pt))
        row_sd = pt.ones((n_rows, 1))
        if design.noise.column_sd:
            half = design.noise.dof / 2
            row_sd = pt.sqrt(pm.InverseGamma("row_variance", half, half, shape=n_rows))[:, None]
        weights = _shrunk(
            "weights",
            row_sd,
            per_row,
            sparse=design.sparse_weights,
            positive=design.positive_weights,
        )
        mixed = weights @ coefficients
        if design.delayed:
            spread = priors.bounded(pm.Normal("spread", shape=1), priors.SPREADS, pt)
            delays = pm.CustomDist(
                "delays", spread, logp=_delay_logp, random=priors.draw_delays, shape=per_row
            )
            phases, n = delays[..., None] * basis.frequencies, len(basis.frequencies)
            cosine, sine = (weights[..., None] * wave(phases) for wave in (pt.cos, pt.sin))
            even, odd = coefficients[:, 1 : n + 1], coefficients[:, n + 1 :]
            waves = [
                (even * cosine - odd * sine).sum(axis=1),
                (even * sine + odd * cosine).sum(axis=1),
            ]
            mixed = pt.concatenate([mixed[:, :1], *waves], axis=1)
        mean = basis.values(mixed)
        if design.offset_variance:
            sd = np.sqrt(design.offset_variance) * row_sd[:, 0]
            mean += pm.Normal("offsets", 0, sd, shape=n_rows)[:, None]
        seen = np.flatnonzero(~np.isnan(design.rows))  # PyMC would impute gaps
        values = pm.Data("values", design.rows.ravel()[seen])
        pm.Normal("y", mean.ravel()[seen], (row_sd * column_sd).ravel()[seen], observed=values)
    return model


def _shrunk(
    name: str, sd: Any, shape: tuple[int, int], *, sparse: bool, positive: bool = False
) -> Any:
    """Independent Gaussian or sparse values, folded if they are `positive`."""
    if not sparse:
        return (pm.HalfNormal if positive else pm.Normal)(name, sigma=sd, shape=shape)

    def logp(value: Any, sd: Any) -> Any:
        return priors.sparse_log_density(value, sd, pt) + positive * np.log(2)

    def random(sd: Floats, rng: np.random.Generator, size: Any = None) -> Floats:
        values = sd * priors.draw_sparse(rng, size)
        return np.abs(values) if positive else values

    def support_point(variable: Any, size: Any, sd: Any) -> Any:
        return pt.full(shape, float(positive))

    transform = {"default_transform": pm.distributions.transforms.log} if positive else {}
    return pm.CustomDist(
        name, sd, logp=logp, random=random, support_point=support_point, shape=shape, **transform
    )


def _delay_logp(value: Any, spread: Any) -> Any:
    return priors.delay_log_density(value, spread, pt)
