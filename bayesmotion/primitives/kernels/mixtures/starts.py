"""Where the fitters start: from the data, from a neighbouring order, or from FADA."""

from dataclasses import replace

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.primitives.kernels.mixtures import fada
from bayesmotion.primitives.kernels.mixtures.annealing import spectrum_step
from bayesmotion.primitives.kernels.mixtures.densities import SPREADS, unbounded
from bayesmotion.primitives.kernels.mixtures.design import Design, Own, Shared
from bayesmotion.primitives.kernels.mixtures.instantaneous import regress
from bayesmotion.primitives.kernels.mixtures.rows import residuals

_FIRST_SPREAD = 0.1  # of a trial. From much more, a few sources with wide delays mimic the rest
_FAINT = 0.1  # the size of an added source, beside its prior


def principal(design: Design, n_sources: int, previous: Shared | None = None) -> Shared:
    """Principal components, of rows weighted by the noise of a lower order if there is one."""
    rows = design.centred if design.offset_variance else design.filled
    sd = np.ones(design.rows.shape[1])
    if previous is not None:
        mixture = design.mixture(previous)
        fit, sd = regress(design, mixture), np.sqrt(mixture.variances)
        rows = rows * np.sqrt(fit.dof / fit.misfit)[:, None]
    _, strengths, axes = np.linalg.svd(rows / sd / np.sqrt(len(rows)), full_matrices=False)
    values = strengths[:n_sources, None] * axes[:n_sources] * sd
    if design.positive_sources or design.positive_weights:
        values = _extreme_rows(rows @ axes[:n_sources].T @ axes[:n_sources], n_sources)
        values *= np.sqrt(np.mean(rows**2) / n_sources)
        if not design.positive_weights:
            values *= np.sign(values.sum(axis=1, keepdims=True))
    coefficients = design.basis.fitted(values)
    if previous is None:
        noise = design.noise_at(max((strengths[n_sources:] ** 2).sum() / len(sd), 0.01))
        spread = np.full(design.sizes[2], unbounded(_FIRST_SPREAD, SPREADS))
        previous = Shared(coefficients, np.zeros(design.sizes[0]), noise, spread)
    if design.smooth:  # what the prior would shrink away would otherwise start far in its tail
        coefficients *= 1 - design.scales(previous.spectrum)[1] ** -2.0
    return design.with_sources(previous, coefficients)


def shuffled(design: Design, shared: Shared, rng: np.random.Generator) -> Shared:
    """Another start that spans the same signals."""
    n_sources = len(shared.innovations)
    if design.positive_sources or design.positive_weights:
        mixing = 0.7 * np.eye(n_sources) + 0.3 * rng.dirichlet(np.ones(n_sources), n_sources)
    else:
        mixing = np.linalg.qr(rng.standard_normal((n_sources, n_sources)))[0]
    return shared._replace(innovations=mixing @ shared.innovations)


def resized(design: Design, shared: Shared, n_sources: int, rng: np.random.Generator) -> Shared:
    """With the weakest sources dropped, or faint ones added."""
    strongest = np.argsort(-design.basis.values(design.coefficients(shared)).var(axis=1))
    added = rng.standard_normal((max(n_sources - len(strongest), 0), design.basis.size))
    added *= _FAINT * design.scales(shared.spectrum)[1]
    return shared._replace(
        innovations=np.vstack([shared.innovations[strongest[:n_sources]], added])
    )


def transferred(shared: Shared, source: Design, target: Design) -> Shared:
    """The same parameters for a design with other rows."""
    ratio = source.scales(shared.spectrum)[0] / target.scales(shared.spectrum)[0]
    return shared._replace(innovations=shared.innovations * ratio)


def without_delays_or_constraints(design: Design) -> Design:
    """The design whose rows integrate out exactly."""
    return replace(design, delayed=False, sparse_weights=False, positive_weights=False)


def spectra(design: Design) -> tuple[Floats, fada.Spectra]:
    """Each row's mean and its complex Fourier coefficients, for FADA."""
    if len(design.seen) > 1:
        raise ValueError("FADA and the general demixer take no gaps: use the default fitter")
    functions = design.basis.values(np.eye(design.basis.size))
    coefficients = np.linalg.lstsq(functions.T, design.rows.T)[0].T
    even, odd = np.split(coefficients[:, 1:], 2, axis=1)
    return coefficients[:, 0], even - 1j * odd


def from_demixed(design: Design, found: fada.Demixed, means: Floats) -> tuple[Shared, Own]:
    """FADA's solution as it is, with the noise and the priors that suit it."""
    sizes = np.maximum(np.sqrt((found.weights**2).mean(axis=0)), 1e-12)
    sources = found.sources * sizes[:, None]
    coefficients = np.column_stack([np.zeros(len(sources)), sources.real, -sources.imag])
    own = Own(found.weights / sizes, found.delays, means, np.ones(len(means)))
    spectrum = np.zeros(design.sizes[0])
    for _ in range(20):
        spectrum = spectrum_step(design, coefficients, spectrum)
    spread = np.array([unbounded(np.sqrt(3) * found.delays.std() + SPREADS[0], SPREADS)])
    shared = design.with_sources(
        Shared(coefficients, spectrum, design.noise_at(1), spread), coefficients
    )
    variance = float(np.mean(residuals(design, design.mixture(shared), own) ** 2))
    return shared._replace(noise=design.noise_at(variance)), own


def _extreme_rows(rows: Floats, count: int) -> Floats:
    """Rows near the edges of the cone that all lie in, by successive projection, at RMS 1."""
    left, picks = rows.copy(), []
    for _ in range(count):
        picks.append(int(np.argmax((left**2).sum(axis=1))))
        left -= (
            np.outer(left @ left[picks[-1]], left[picks[-1]]) / (left[picks[-1]] ** 2 + 1e-12).sum()
        )
    return rows[picks] / np.sqrt((rows[picks] ** 2).mean(axis=1, keepdims=True))
