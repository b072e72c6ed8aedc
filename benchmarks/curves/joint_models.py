"""False positives of four conjugate models of whole curves, beside those of `regress`.

python -m benchmarks.curves.joint_models

Each compares two equal groups of people's mean curves, where its posterior is exact. A study is a
false positive if the 90% band of that posterior excludes zero somewhere.
"""

import numpy as np
from scipy.fft import dct

import bayesmotion as bm
from bayesmotion.curves.strata import independent_phases, pooled_prior, unit_vectors
from benchmarks.curves.accuracy import effect_of_x, recorded, show
from benchmarks.curves.studies import bursts, smooth

N_DRAWS, SEEDS = 400, range(5000, 5200)


def cosines(n_phases):
    return dct(np.eye(n_phases), axis=0, norm="ortho").T


def inverse_wishart(residuals, rng, by_channel):
    """Errors and their scale, under a prior that is centred on a stationary covariance."""
    dof, n_phases, n_channels = residuals.shape
    squares, unit = (residuals**2).mean(axis=0) + 1e-9, unit_vectors(residuals)
    pooling = bm.CurvePriors().pooling
    prior_dof, centre = pooled_prior(
        squares, np.ones_like(squares), dof, independent_phases(unit), pooling
    )
    prior_dof, n_blocks = (prior_dof, n_channels) if by_channel else (np.median(prior_dof), 1)
    basis = cosines(n_phases)
    spectrum = ((basis.T @ unit) ** 2).sum(axis=0)
    stationary = basis @ (np.sqrt(spectrum) * rng.normal(size=(N_DRAWS, n_phases, n_channels)))
    errors = np.sqrt(prior_dof * centre / (basis**2 @ spectrum)) * stationary
    errors += (rng.normal(size=(n_blocks, N_DRAWS, dof)) @ residuals.transpose(2, 0, 1)).transpose(
        1, 2, 0
    )
    errors /= np.sqrt(rng.chisquare(dof + prior_dof, (N_DRAWS, 1, n_blocks)))
    return errors, np.sqrt((dof * squares + prior_dof * centre) / (dof + prior_dof))


def independent_coefficients(residuals, rng, basis):
    """The same, if each coefficient on a `(channel, phase, function)` basis has its own model."""
    sds = np.sqrt(((residuals.transpose(2, 0, 1) @ basis) ** 2).mean(axis=1))
    errors = basis @ (sds[..., None] * rng.standard_t(len(residuals), (*sds.shape, N_DRAWS)))
    return errors.T, np.sqrt(np.matvec(basis**2, sds**2)).T


def alarms(curves, rng):
    n = len(curves)
    curves = curves - curves.mean(axis=0)
    curves, x = curves / curves.std(axis=(0, 1)), 1 * (np.arange(n) < n // 2)
    rotation = np.linalg.qr(np.c_[np.ones(n), x], mode="complete")[0]
    _, effect, *rest = np.tensordot(rotation.T, curves, 1)
    residuals = np.array(rest)
    components = np.linalg.svd(curves.transpose(2, 0, 1), full_matrices=False)[2].mT
    posteriors = (
        inverse_wishart(residuals, rng, by_channel=False),
        inverse_wishart(residuals, rng, by_channel=True),
        independent_coefficients(residuals, rng, cosines(curves.shape[1])),
        independent_coefficients(residuals, rng, components),
    )
    return [
        np.abs(effect / sd).max() > np.quantile(np.abs(errors / sd).max(axis=(1, 2)), 0.9)
        for errors, sd in posteriors
    ] + [effect_of_x(bm.as_trials(curves, x=x, subject=np.arange(n)))["differs"].any().item()]


def simulated(generator):
    def study(n, rng):
        curves = generator(rng, n, np.linspace(0, 1, 21), 20, rng)
        return curves + 0.03 * rng.normal(size=curves.shape)

    return study


if __name__ == "__main__":
    muscles = recorded()["sit-to-stand, 12 muscles"].groupby("subject").mean().values
    studies = {
        "stationary, 20 channels": simulated(smooth),
        "bursts, 20 channels": simulated(bursts),
        "sit-to-stand, 12 muscles": lambda n, rng: rng.choice(muscles, n, replace=False),
    }
    show("curves", "people", "Wishart", "Wishart by channel", "cosines", "components", "regress")
    for name, study in studies.items():
        for n_people in 6, 16:
            rngs = map(np.random.default_rng, SEEDS)
            show(name, n_people, *np.mean([alarms(study(n_people, rng), rng) for rng in rngs], 0))
