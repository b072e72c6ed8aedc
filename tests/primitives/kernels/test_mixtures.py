from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

from bayesmotion.inference.curvature import negative_hessian
from bayesmotion.primitives.kernels.mixtures import (
    evidence,
    fada,
    instantaneous,
    printed,
    rotation,
    rows,
)
from bayesmotion.primitives.kernels.mixtures.basis import Basis
from bayesmotion.primitives.kernels.mixtures.densities import (
    SPARSE_INFORMATION,
    SPARSE_SCALE_INFORMATION,
    draw_delays,
    draw_sparse,
    sparse_log_density,
)
from bayesmotion.primitives.kernels.mixtures.design import Design, Shared
from bayesmotion.primitives.kernels.mixtures.gaussian import Gaussian
from bayesmotion.primitives.kernels.mixtures.noise import NOISE
from bayesmotion.primitives.kernels.mixtures.particles import Effort, integrate
from bayesmotion.primitives.kernels.similarity import similarity

N_COLUMNS = 9


def case(n_rows=5, n_sources=2, smooth=True, gaps=False, **options):
    rng = np.random.default_rng(0)
    times = np.arange(N_COLUMNS) / N_COLUMNS
    basis = Basis.fourier(times, 1.5, 3) if smooth else Basis.columns(N_COLUMNS)
    design = Design(np.zeros((n_rows, N_COLUMNS)), basis, NOISE["signal_dependent"], **options)
    shared = design.split(0.4 * rng.standard_normal(n_sources * basis.size + sum(design.sizes)))
    spread = 2.5 * design.scales(shared.spectrum)[1]
    shared = shared._replace(innovations=shared.innovations * spread)
    values = rows.simulate(design, design.mixture(shared), n_rows, rng)
    if gaps:
        values[0, 2:5] = values[3, 7] = np.nan
    return replace(design, rows=values), shared, rng


def student(design, mixture, row, delays):
    sources = design.basis.values(design.basis.delayed(mixture.coefficients, np.asarray(delays)))
    scale = np.diag(mixture.variances) + sources.T @ sources + design.offset_variance
    seen = ~np.isnan(row)
    return stats.multivariate_t(shape=scale[np.ix_(seen, seen)], df=4).logpdf(row[seen])


def differences(function, vector, step=1e-6):
    steps = step * np.eye(len(vector))
    return np.array([function(vector + s) - function(vector - s) for s in steps]) / (2 * step)


def test_a_delay_moves_a_source_later():
    times, coefficients = np.linspace(0, 1, 20), np.arange(7.0)
    basis, earlier = Basis.fourier(times, 1.5, 3), Basis.fourier(times - 0.13, 1.5, 3)
    moved = basis.values(basis.delayed(coefficients, np.array(0.13)))
    np.testing.assert_allclose(moved, earlier.values(coefficients))


def test_priors_draw_from_their_densities():
    rng = np.random.default_rng(0)
    assert stats.kstest(draw_delays(0.2, rng, 5000), stats.gennorm(4, scale=0.2).cdf).pvalue > 0.01
    axis = np.linspace(-20, 20, 4001)
    mass = np.exp(sparse_log_density(axis, 1.0)) / 100
    assert (mass.sum(), mass @ axis**2) == pytest.approx((1, 1))
    slope = np.gradient(sparse_log_density(axis, 1.0), axis)
    information = mass @ slope**2, mass @ (1 + axis * slope) ** 2
    assert information == pytest.approx((SPARSE_INFORMATION, SPARSE_SCALE_INFORMATION), rel=1e-3)
    by_draws = stats.kstest(draw_sparse(rng, 5000), lambda x: np.interp(x, axis, mass.cumsum()))
    assert by_draws.pvalue > 0.01


@pytest.mark.parametrize("gaps", [False, True])
def test_rows_without_delays_are_student_t(gaps):
    design, shared, rng = case(gaps=gaps)
    mixture = design.mixture(shared)
    expected = [student(design, mixture, row, [0, 0]) for row in design.rows]
    np.testing.assert_allclose(instantaneous.regress(design, mixture).log_likelihood, expected)
    by_particles = integrate(design, mixture, design.rows, Effort(1, 1), rng)
    np.testing.assert_allclose(by_particles.log_likelihood, expected)


@pytest.mark.parametrize(
    "options",
    [{}, {"gaps": True}, {"smooth": False, "sparse_sources": True}, {"positive_sources": True}],
)
@pytest.mark.parametrize("term", [instantaneous.log_posterior, instantaneous.log_width])
def test_the_gradient_matches_differences(options, term):
    design, shared, _ = case(**options)

    def at(vector):
        moved = design.split(vector)
        return term(design, moved, instantaneous.regress(design, design.mixture(moved)))

    expected = differences(lambda vector: at(vector)[0], shared.flat())
    np.testing.assert_allclose(at(shared.flat())[1], expected, atol=1e-6)


@pytest.mark.parametrize("options", [{"gaps": True}, {"smooth": False, "sparse_sources": True}])
def test_a_batch_has_the_densities_and_gradients_of_its_members(options):
    design, shared, rng = case(**options)
    vectors = shared.flat() + 0.1 * rng.standard_normal((3, len(shared.flat())))

    def at(vector):
        moved = design.split(vector)
        fit = instantaneous.regress(design, design.mixture(moved))
        return instantaneous.log_posterior(design, moved, fit)

    for together, apart in zip(at(vectors), zip(*map(at, vectors), strict=True), strict=True):
        np.testing.assert_allclose(together, apart)


def test_the_information_is_the_mean_curvature():
    design, shared, _ = case(n_rows=20_000, n_sources=1, smooth=False)
    mixture = design.mixture(shared)

    def total(vector):
        moved = mixture._replace(coefficients=vector[None, :9], variances=np.exp(vector[9:]))
        return instantaneous.regress(design, moved).log_likelihood.sum()

    at = np.concatenate([mixture.coefficients[0], np.log(mixture.variances)])
    information = instantaneous.information(design, mixture)
    for step in 1e-3 * np.random.default_rng(1).standard_normal((4, 18)):
        curvature = 2 * total(at) - total(at + step) - total(at - step)
        assert curvature == pytest.approx(step @ information @ step, rel=0.05)


def test_particles_match_quadrature_over_delays_in_value_and_gradient():
    design, shared, rng = case(n_rows=4, gaps=True, delayed=True)
    mixture, grid = design.mixture(shared), np.linspace(-1.7, 1.7, 15)
    prior = -(grid**4) - logsumexp(-(grid**4))

    def exact(coefficients, row):
        moved = mixture._replace(coefficients=coefficients)
        pairs = product(range(len(grid)), repeat=2)
        return logsumexp(
            [
                student(design, moved, row, mixture.spread * grid[[a, b]]) + prior[a] + prior[b]
                for a, b in pairs
            ]
        )

    found = integrate(design, mixture, design.rows, Effort(32, 4000, 4000), rng)
    expected = [exact(mixture.coefficients, row) for row in design.rows]
    np.testing.assert_allclose(found.log_likelihood, expected, atol=0.01)
    step = 1e-5 * rng.standard_normal(mixture.coefficients.shape)
    gain = exact(mixture.coefficients + step, design.rows[0]) - expected[0]
    assert (found.gradients[0] * step).sum() == pytest.approx(gain, rel=0.05)


def test_passes_on_a_grid_too_coarse_for_one_match_a_fine_grid(monkeypatch):
    design, shared, rng = case(n_rows=20, delayed=True)
    sharp = design.mixture(shared)._replace(variances=np.full(N_COLUMNS, 1e-3), spread=0.3)
    design = replace(design, rows=rows.simulate(design, sharp, 20, rng))
    fine = integrate(design, sharp, design.rows, Effort(512, 2000), rng).log_likelihood
    monkeypatch.setattr(rows, "grid_size", lambda *_: 8)
    one, many = (
        np.abs(rows.log_likelihoods(design, sharp, rng, n) - fine).mean() for n in (1, 400)
    )
    assert many < 0.1 < 0.3 < one


@pytest.mark.parametrize(
    ("n_sources", "dof", "charged"), [(6, 6, True), (8, 40, True), (6, 2, False), (4, 40, False)]
)
def test_only_narrow_ratios_of_signal_to_noise_are_charged(n_sources, dof, charged):
    ratios = np.random.default_rng(0).chisquare(dof, 300) / dof
    weights = np.outer(np.sqrt(3 * ratios), np.ones(n_sources))
    run = SimpleNamespace(weights=weights, variances=np.full(300, 3.0))
    own, plain = (stats.chi2(n, scale=1 / n).logpdf(ratios).sum() for n in (n_sources, 4))
    assert evidence.redundancy([run, run]) == pytest.approx(charged * (own - plain))
    assert (own > plain) == charged


def test_few_particles_are_unbiased():
    design, shared, rng = case(n_rows=1, n_sources=3, delayed=True)
    mixture, copies = design.mixture(shared), np.repeat(design.rows, 20_000, axis=0)
    many = integrate(design, mixture, design.rows, Effort(16, 20_000), rng).log_likelihood
    few = integrate(design, mixture, copies, Effort(16, 2), rng).log_likelihood
    assert np.exp(few - many).mean() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("option", ["positive_weights", "sparse_weights"])
def test_non_gaussian_weights_match_quadrature(option):
    design, shared, rng = case(n_rows=1, offset_variance=0.0, **{option: True})
    mixture, axis = design.mixture(shared), (np.arange(-150, 150) + 0.5) / 25
    weights = np.array(list(product(axis[axis > 0] if "positive" in option else axis, repeat=2)))
    prior = (
        stats.halfnorm.logpdf(weights) if "positive" in option else sparse_log_density(weights, 1)
    )
    fitted, logs = weights @ design.basis.values(mixture.coefficients), np.linspace(-4, 4, 33)
    by_scale = [
        logsumexp(
            stats.norm.logpdf(design.rows, sd * fitted, sd * np.sqrt(mixture.variances)).sum(axis=1)
            + prior.sum(axis=1)
        )
        for sd in np.exp(logs / 2)
    ]
    expected = logsumexp(by_scale + stats.invgamma(2, scale=2).logpdf(np.exp(logs)) + logs)
    found = integrate(design, mixture, design.rows, Effort(1, 1, 20_000), rng).log_likelihood
    assert found[0] == pytest.approx(expected + np.log(0.25 / 25**2), abs=0.03)


@pytest.mark.parametrize("n_sources", [2, 3])
def test_the_orbit_of_rotations_has_the_right_volume(n_sources):
    # exp(-n |Z Z' - I|^2 / 4) is sharp and invariant, and its integral is a Wishart normaliser.
    n, size = 1e6, n_sources * N_COLUMNS
    design, *_ = case(smooth=False)
    sources = np.eye(n_sources, N_COLUMNS)

    def gradient(vector):
        z = vector.reshape(sources.shape)
        return (-n * (z @ z.T - np.eye(n_sources)) @ z).ravel()

    hessian = negative_hessian(gradient, sources.ravel())
    outside = np.tile(np.arange(N_COLUMNS) >= n_sources, n_sources)  # held by a unit Gaussian
    found = Gaussian(design, sources, np.ones(1), hessian + np.diag(outside)).log_volume
    wishart = stats.wishart(n_sources, np.eye(n_sources)).logpdf(np.eye(n_sources))
    per_gram = wishart - stats.norm.logpdf(np.eye(n_sources)).sum()
    n_pairs = n_sources * (n_sources - 1) / 2
    expected = per_gram + (n_sources * np.log(4 * np.pi / n) + n_pairs * np.log(2 * np.pi / n)) / 2
    assert found == pytest.approx(
        expected + (size - n_sources**2) * np.log(2 * np.pi) / 2, abs=1e-3
    )


def test_an_indefinite_curvature_is_refused():
    design, shared, _ = case(delayed=True)
    with pytest.raises(np.linalg.LinAlgError):
        Gaussian(design, shared.innovations, np.ones(1), np.diag([-1e-9] + [1.0] * 13))


def test_the_sparsest_rotation_unmixes_sparse_sources():
    rng = np.random.default_rng(0)
    mixing = stats.ortho_group.rvs(3, random_state=rng)
    found = rotation.sparsest(mixing @ rng.laplace(size=(3, 2000))) @ mixing
    assert np.abs(found).max(axis=1).min() > 0.99


@pytest.mark.parametrize("options", [{"delayed": True}, {"smooth": False, "sparse_sources": True}])
def test_the_printed_hessian_matches_differences(options):
    design, shared, rng = case(gaps=True, **options)
    own = rows.draw_own(design, design.mixture(shared), rng)[0]
    gradient, own_gradient, sources, cross, blocks = printed._derivatives(design, shared, own)
    step = 1e-4 * rng.standard_normal(shared.innovations.shape)
    own_step = 1e-4 * rng.standard_normal(own_gradient.shape)

    def at(sign):
        moved = Shared(shared.innovations + sign * step, *shared[1:])
        return sum(printed._density(design, moved, rows.moved(design, own, sign * own_step)))

    flat = step.ravel()
    slope = gradient @ flat + (own_gradient * own_step).sum()
    bend = flat @ sources @ flat + 2 * np.einsum("ip,ipk,k", own_step, cross, flat)
    bend += np.einsum("ip,ipq,iq", own_step, blocks, own_step)
    assert (at(1) - at(-1)) / 2 == pytest.approx(slope, rel=1e-4)
    assert 2 * at(0) - at(1) - at(-1) == pytest.approx(bend, rel=1e-4)


@pytest.mark.parametrize("free", [False, True])
def test_fada_recovers_one_delayed_source(free):
    rng = np.random.default_rng(0)
    source, delays = rng.normal(size=6) + 1j * rng.normal(size=6), rng.uniform(-0.1, 0.1, 30)
    signals = (
        rng.uniform(0.5, 1, (30, 1)) * np.exp(-2j * np.pi * np.outer(delays, range(1, 7))) * source
    )
    found = fada.demix(signals, 1, rng, 200, free=free)
    assert found.converged and found.error < 1e-3 * (np.abs(signals) ** 2).sum()
    assert np.ptp(found.delays[:, 0] - delays) < 1e-3


def test_fada_separates_sources_where_eq_4_is_exact():
    # Sources that share no harmonic have no cross terms.
    rng, harmonics = np.random.default_rng(0), np.arange(1, 9)
    sources = np.exp(2j * np.pi * rng.random(8)) * [harmonics <= 4, harmonics > 4]
    turns = np.exp(-2j * np.pi * rng.uniform(-0.1, 0.1, (60, 2, 1)) * harmonics)
    signals = (rng.uniform(-1, 1, (60, 2, 1)) * turns * sources).sum(axis=1)
    found = min(
        (fada.demix(signals, 2, rng, 200, free=False) for _ in range(4)), key=lambda d: d.error
    )
    in_time = (np.fft.irfft(np.pad(s, ((0, 0), (1, 0))), 400) for s in (sources, found.sources))
    assert similarity(*in_time) > 0.99
