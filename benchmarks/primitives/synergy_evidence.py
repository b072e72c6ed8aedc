"""NMF's `lap` and draws at order 2, beside importance sampling with the weights integrated exactly.

Run `python -m benchmarks.primitives.synergy_evidence`. The data are drawn from the model's priors.
"""

from dataclasses import replace

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtr, owens_t
from scipy.stats import halfnorm, multivariate_t, norm

import bayesmotion as bm

N_FRAMES, N_CHANNELS, N_SAMPLES = 40, 4, 15_000


def orthant(h: np.ndarray, k: np.ndarray, rho: np.ndarray) -> np.ndarray:
    """The bivariate normal distribution function, by Owen's formula."""
    root = np.sqrt(1 - rho**2)
    wedges = owens_t(h, (k / h - rho) / root) + owens_t(k, (h / k - rho) / root)
    mass = (ndtr(h) + ndtr(k)) / 2 - wedges - 0.5 * (h * k < 0)
    return np.where(mass > 1e-13, mass, 1e-300)  # below that, it is rounding error


def log_joint(free: np.ndarray, x: np.ndarray, sd: float) -> np.ndarray:
    """`free` holds pairs: each channel's log loadings, then the locations. Last is the level."""
    sources = np.exp(free[:, :-3]).reshape(len(free), -1, 2)
    location, variance = free[:, None, -3:-1], np.exp(free[:, -1, None, None]) + 1e-5
    covariance = np.linalg.inv(sources.mT @ sources / variance + np.eye(2) / sd**2)
    linear = x @ sources / variance + location / sd
    mean, sds = linear @ covariance, np.sqrt(np.einsum("nii->ni", covariance))[:, None]
    frames = np.log(orthant(*np.moveaxis(mean / sds, -1, 0), covariance[:, :1, 1] / sds.prod(-1)))
    frames += 0.5 * (np.linalg.slogdet(covariance / sd**2)[1][:, None] + (mean * linear).sum(-1))
    frames -= (location**2 / 2 + log_ndtr(location)).sum(-1)
    frames -= 0.5 * (x**2 / variance + np.log(2 * np.pi * variance)).sum(-1)
    prior = (halfnorm.logpdf(sources) + np.log(sources)).sum((1, 2))
    return frames.sum(1) + prior + norm.logpdf(free[:, -3:], [0, 0, -2], 2).sum(1)


def shape(free: np.ndarray) -> np.ndarray:
    """The sources at unit length."""
    sources = np.exp(free[:, :-3]).reshape(len(free), -1, 2)
    return (sources / np.linalg.norm(sources, axis=1, keepdims=True)).reshape(len(free), -1)


def compare(noise: float, rng: np.random.Generator) -> str:
    clean = np.abs(rng.normal(size=(N_FRAMES, 2))) @ np.abs(rng.normal(size=(2, N_CHANNELS)))
    problem = bm.NMF(2).bind(
        bm.as_trials(clean + noise * clean.std() * rng.normal(size=clean.shape))
    )
    problem.share = 1.0  # these frames are independent, whatever their spectrum happens to be
    problem.search = replace(problem.search, noise=replace(problem.search.noise, share=1.0))
    found = problem.laplace(problem.find_mode(rng, lambda _: None), (1, 2000), rng)
    draws = {name: values[0].reshape(2000, -1) for name, values in found.draws.items()}
    ours = np.hstack(
        [np.log(draws["sources"].clip(1e-3)), draws["weight_location"], draws["noise_level"]]
    )
    swap = np.append(np.arange(ours.shape[1] - 1) ^ 1, ours.shape[1] - 1)
    free, weights = ours, np.ones(len(ours))
    for _ in range(4):  # each round's proposal is fitted to the last round's weighted sample
        moments = np.average(free, 0, weights), np.cov(free.T, aweights=weights)
        proposal = multivariate_t(*moments, df=5, seed=rng)
        free = proposal.rvs(N_SAMPLES).clip(-25, 6)
        own, other = proposal.logpdf(free), proposal.logpdf(free[:, swap])
        with np.errstate(all="ignore"):
            joint = log_joint(free, problem.data.values[0], problem.structure.prior_sds["weights"])
        ratios = np.nan_to_num(joint, nan=-np.inf) - np.logaddexp(own, other) + np.log(2)
        free = np.where((other > own)[:, None], free[:, swap], free)
        weights = np.exp(ratios - ratios.max())
    exact = logsumexp(ratios) - np.log(N_SAMPLES) + problem.data.log_jacobian.sum()
    lap = found.statistics["lap"] + found.statistics["redundancy"]
    ratio = np.median(
        shape(ours).std(0) / np.sqrt(np.diag(np.cov(shape(free).T, aweights=weights)))
    )
    ess = weights.sum() ** 2 / np.sum(weights**2)
    return f"{noise:5} {exact:9.1f} {lap - exact:10.1f} {ratio:9.2f} {ess:6.0f}"


if __name__ == "__main__":
    print("noise  sampling  lap's gap  SD ratio    ESS")
    for i, noise in enumerate([0.05, 0.05, 0.15, 0.15, 0.3, 0.3]):
        print(compare(noise, np.random.default_rng(i)), flush=True)
