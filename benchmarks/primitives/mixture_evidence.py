"""`lap` beside sequential Monte Carlo, and the integral over delays beside quadrature.

python -m benchmarks.primitives.mixture_evidence [small | delays] [DATA_SETS]

The references are written from the model's page, and share no likelihood with the package.
"""

import math
import sys
from itertools import product

import numba
import numpy as np
from scipy.special import logsumexp

from bayesmotion.primitives.kernels.mixtures import rows as each_row
from bayesmotion.primitives.models import AMM, ICA, PPCA, SIM
from bayesmotion.simulate import mixture

SEED = 7300  # no seed from here on was used in designing the method
FAMILIES = {"ppca": PPCA, "ica": ICA, "sim": SIM, "amm": AMM}
N_PARTICLES, N_TEMPERATURES = 48, (1400, 1400, 1400, 11_000)  # by family: delays mix slowly
RATE = 2.93235  # gives the density sqrt(sech(RATE * x)) an SD of 1
QUIET = {"random_seed": 0, "progressbar": False}


@numba.njit(cache=True)
def between(free, low, high):
    return low * (high / low) ** (1 / (1 + math.exp(-1.5 * free)))


@numba.njit(cache=True, fastmath=True)
def row_densities(state, y, functions, cycles, family, first, last, out):
    """Rows `first` to `last` under two sources. `state` holds each variable at unit scale."""
    size, n = functions.shape
    hyper, delays = state[2 * size :], state[2 * size + 5 + n :]
    shape = np.ones(size)
    if family >= 2:
        shape = 1 / (1 + (cycles / between(hyper[1], 0.5, n / 4)) ** between(hyper[2], 4.0, 16.0))
        shape /= shape.sum()
    coefficients = (
        state[: 2 * size].copy().reshape(2, size) * np.sqrt(shape) * math.exp(hyper[0] - 0.7)
    )
    precision = 1 / (1e-5 + np.exp(2 * hyper[4] - 2 + hyper[5 : 5 + n]))
    constant = math.lgamma(2 + n / 2) - n / 2 * math.log(4 * math.pi) + np.log(precision).sum() / 2
    spread, half = between(hyper[3], 0.01, 0.4), size // 2
    regressors, gram = np.ones((4, n)), np.empty((4, 4))
    for i in range(first, last):
        for j in range(2 if family == 3 or i == first else 0):
            turned = coefficients[j].copy()
            for h in range(1, half + 1 if family == 3 else 0):
                phase = 2 * math.pi * cycles[h] * spread * delays[2 * i + j]
                even, odd, cos, sin = turned[h], turned[half + h], math.cos(phase), math.sin(phase)
                turned[h], turned[half + h] = even * cos - odd * sin, even * sin + odd * cos
            for t in range(n):
                regressors[j, t] = 0
                for k in range(size):
                    regressors[j, t] += turned[k] * functions[k, t]
        for t in range(n):
            regressors[3, t] = y[i, t]
        # Eliminating the two weights and the offset leaves the determinant and the misfit.
        for a in range(4):
            for b in range(a + 1):
                value = 1.0 if a == b < 3 else 0.0
                for t in range(n):
                    value += regressors[a, t] * regressors[b, t] * precision[t]
                for k in range(b):
                    value -= gram[a, k] * gram[b, k] / gram[k, k]
                gram[a, b] = value
        out[i] = constant - math.log(gram[0, 0] * gram[1, 1] * gram[2, 2]) / 2
        out[i] -= (2 + n / 2) * math.log1p(gram[3, 3] / 4)


@numba.njit(cache=True)
def metropolis(states, densities, power, y, functions, cycles, family, rng):
    """One update of each variable of each particle."""
    size, n = functions.shape
    first_delay, trial = 2 * size + 5 + n, np.empty(len(y))
    for state, density in zip(states, densities):  # noqa: B905  (Numba has no strict)
        for k in range(len(state)):
            old, first, last = state[k], 0, len(y)
            state[k] = new = old + rng.standard_normal() * 2 * 0.05 ** rng.random()
            gain = (old**2 - new**2) / 2
            if k >= first_delay:
                gain, first = old**4 - new**4, (k - first_delay) // 2
                last = first + 1
            elif family == 1 and k < 2 * size:
                gain = math.log(math.cosh(RATE * old) / math.cosh(RATE * new)) / 2
            row_densities(state, y, functions, cycles, family, first, last, trial)
            if -rng.standard_exponential() < gain + power * (trial - density)[first:last].sum():
                density[first:last] = trial[first:last]
            else:
                state[k] = old


def smc(design, family, rng):
    """The log evidence of the standardised rows, by tempering from the prior."""
    y, basis = np.ascontiguousarray(design.rows), design.basis
    functions = basis.values(np.eye(basis.size))
    states = rng.standard_normal((N_PARTICLES, 2 * basis.size + 5 + y.shape[1]))
    if family == 1:
        shape = (N_PARTICLES, 2 * basis.size)
        states[:, : shape[1]] = np.log(rng.gamma(0.25, size=shape) / rng.gamma(0.25, size=shape))
        states[:, : shape[1]] /= 2 * RATE
    if family == 3:
        shape = (N_PARTICLES, 2 * len(y))
        states = np.hstack(
            [states, rng.gamma(0.25, size=shape) ** 0.25 * rng.choice([-1, 1], shape)]
        )
    densities, data = np.empty((N_PARTICLES, len(y))), (y, functions, basis.cycles, family)
    for state, density in zip(states, densities, strict=True):
        row_densities(state, *data, 0, len(y), density)
    powers, log_weights = np.linspace(0, 1, N_TEMPERATURES[family]) ** 3, np.zeros(N_PARTICLES)
    for power, step in zip(powers[1:], np.diff(powers), strict=True):
        log_weights += step * densities.sum(axis=1)
        shares = np.exp(log_weights - logsumexp(log_weights))
        if 1 / (shares @ shares) < N_PARTICLES / 2:
            kept = np.searchsorted(
                shares.cumsum(), (np.arange(N_PARTICLES) + rng.random()) / N_PARTICLES
            )
            states, densities = states[kept], densities[kept]
            log_weights[:] = logsumexp(log_weights) - math.log(N_PARTICLES)
        metropolis(states, densities, power, *data, rng)
    return logsumexp(log_weights) - math.log(N_PARTICLES)


def small(n_data_sets):
    print("family  data set      SMC  lap - SMC")
    sizes = {"n_trials": 4, "n_channels": 5, "n_frames": 14, "cutoff": 2.0}
    for repeat, (family, (name, model)) in product(range(n_data_sets), enumerate(FAMILIES.items())):
        trials = mixture(name, 2, **sizes, random_seed=SEED + repeat)
        problem = model(2).bind(trials)
        reference = smc(problem.design, family, np.random.default_rng(repeat))
        reference += problem.layout.thinned.log_jacobian.sum()
        lap = float(model(2).fit(trials, "laplace", draws=2, **QUIET)["fit/lap"])
        print(f"{name:6} {repeat:9} {reference:8.1f} {lap - reference:10.1f}", flush=True)


def quadrature(design, fitted, n_grid):
    """The rows' log-likelihood, summed over every combination of delays on a grid."""
    n_sources, n = len(fitted.coefficients), design.rows.shape[1]
    grid = np.linspace(-1.8, 1.8, n_grid)
    log_prior = -(grid**4) - logsumexp(-(grid**4))
    inverse = np.linalg.inv(np.diag(fitted.variances) + 1)  # with the offset
    shifted = design.basis.delayed(fitted.coefficients[:, None], fitted.spread * grid)
    shifted = design.basis.values(shifted).reshape(-1, n)
    picks = np.indices((n_grid,) * n_sources).reshape(n_sources, -1).T
    at = picks + n_grid * np.arange(n_sources)
    gram = (shifted @ inverse @ shifted.T)[at[:, :, None], at[:, None]] + np.eye(n_sources)
    whitener = np.linalg.inv(np.linalg.cholesky(gram)).transpose(1, 2, 0).copy()
    base = log_prior[picks].sum(axis=1) - np.linalg.slogdet(gram)[1] / 2
    base += (
        math.lgamma(2 + n / 2) - n / 2 * math.log(4 * math.pi) + np.linalg.slogdet(inverse)[1] / 2
    )
    total = 0.0
    for y in design.rows:
        explained = (np.einsum("jkg,kg->jg", whitener, (shifted @ inverse @ y)[at.T]) ** 2).sum(
            axis=0
        )
        total += logsumexp(base - (2 + n / 2) * np.log1p((y @ inverse @ y - explained) / 4))
    return total


def delays(n_data_sets):
    print("sources  noise  reference  mean and SD of the package's error, on 250 signals")
    for repeat, (n_sources, noise) in product(
        range(n_data_sets), ((2, 0.05), (3, 0.25), (4, 0.15))
    ):
        trials = mixture("amm", n_sources, noise=noise, random_seed=SEED + repeat)
        problem, rng = AMM(n_sources, n_restarts=2).bind(trials), np.random.default_rng(repeat)
        design = problem.design
        fitted = design.mixture(problem.search.solve(n_sources, rng).shared)
        if n_sources < 4:
            reference = quadrature(design, fitted, {2: 400, 3: 64}[n_sources])
        else:  # beyond quadrature, so by the same sampler with 1,000 passes
            reference = each_row.log_likelihoods(design, fitted, rng, 1000).sum()
        errors = [
            each_row.log_likelihoods(design, fitted, rng, 24).sum() - reference for _ in range(10)
        ]
        error = f"{np.mean(errors):5.1f} {np.std(errors):4.1f}"
        print(f"{n_sources:7} {noise:6} {reference:10.1f} {error}", flush=True)


if __name__ == "__main__":
    {"small": small, "delays": delays}[sys.argv[1]](int(sys.argv[2]) if len(sys.argv) > 2 else 3)
