"""Each family's density, fit and evidence, against independent calculations."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import dirichlet, gamma, multivariate_t, norm

import bayesmotion as bm
from bayesmotion.primitives.fit import laplace as search
from bayesmotion.primitives.fit.laplace import Packing
from bayesmotion.primitives.fit.orders import solve, solve_orders
from bayesmotion.primitives.kernels.densities import TOTAL_SHAPE, LogShares

QUIET = {"random_seed": 0, "progressbar": False}
MODELS = {
    "ppca": bm.PPCA(2),
    "ica": bm.ICA(2),
    "synchronous_ica": bm.ICA(2, form="synchronous"),
    "positive_sim": bm.SIM(2, nonnegative=True),
    "amm": bm.AMM(2, n_restarts=1),
    "nmf": bm.NMF(2),
    "nmf_by_level": bm.NMF(2, by="level"),
    "temporal_nmf": bm.NMF(2, form="temporal"),
    "constant_noise": bm.NMF(2, form="temporal", noise="constant"),
    "time_varying": bm.TimeVaryingSynergies(2, n_basis=6, n_restarts=1),
    "space_by_time": bm.SpaceByTime(2, 2, n_restarts=1),
}


def envelopes(gaps=True):
    rng, phase = np.random.default_rng(0), np.linspace(0, 1, 16)[:, None]
    bursts = np.exp(-0.5 * ((phase - [0.3, 0.7]) / 0.12) ** 2) * rng.uniform(0.5, 1.5, (6, 1, 2))
    values = bursts @ [[1, 0.6, 0.1, 0, 0.3], [0, 0.2, 0.8, 1, 0.5]] + rng.normal(
        0, 0.03, (6, 16, 5)
    )
    if gaps:
        values[1, 3:6, 2] = np.nan
    return bm.as_trials(values, subject=[0, 0, 1, 1, 1, 2], level=list("abaabb"))


def somewhere(problem, rng):
    vector = problem.packing.vector(problem.form.start(rng))
    return vector + 0.05 * rng.normal(size=len(vector))


@pytest.mark.parametrize("name", MODELS)
def test_every_variables_gradient_is_that_of_finite_differences(name):
    problem, rng = MODELS[name].bind(envelopes()), np.random.default_rng(1)
    packing, vector = problem.packing, somewhere(problem, rng)
    gradient = problem.log_density(packing.point(vector))[1]
    for variable, shape in packing.shapes.items():
        step = 1e-6 * packing.vector({variable: rng.normal(size=shape)})
        ahead, behind = (problem.log_density(packing.point(vector + s))[0] for s in (step, -step))
        expected = pytest.approx((ahead - behind) / 2e-6, rel=1e-3, abs=1e-2)
        assert packing.vector(gradient) @ step / 1e-6 == expected, variable


@pytest.mark.parametrize("name", ["ica", "amm", "nmf_by_level"])
def test_the_fast_density_is_the_pymc_models(name):
    problem = MODELS[name].bind(envelopes())
    point = problem.packing.point(somewhere(problem, np.random.default_rng(2)))
    model = problem.declare()
    logp = model.compile_fn(model.logp(), inputs=model.value_vars, mode="FAST_COMPILE")
    assert logp(point) == pytest.approx(problem.log_density(point)[0])


def test_the_sizes_of_synergies_are_a_gamma_total_times_dirichlet_shares():
    prior, sizes = LogShares(0.0, 0.7**-0.5, (3,)), np.array([0.1, 0.8, 1.7])
    total, shares = gamma(TOTAL_SHAPE, scale=3 / TOTAL_SHAPE), dirichlet([0.7] * 3)
    jacobian = np.log(sizes).sum() - 2 * np.log(sizes.sum())
    expected = total.logpdf(sizes.sum()) + shares.logpdf(sizes / sizes.sum()) + jacobian
    assert prior.log_density(np.log(sizes)).sum() == pytest.approx(expected)
    draws = np.exp(prior.draw(np.random.default_rng(0), (20_000, 3)))
    assert draws.sum(axis=1).var() == pytest.approx(total.var(), rel=0.05)
    assert (draws.T / draws.sum(axis=1)).var(axis=1) == pytest.approx(shares.var(), rel=0.05)


def test_the_likelihood_is_a_dense_multivariate_t_of_each_signal():
    problem = bm.PPCA(2).bind(envelopes(gaps=False))
    form, point = problem.form, problem.packing.point(somewhere(problem, np.random.default_rng(3)))
    noise, share = form.whitening(point), 1 / (1 + np.exp(-point["noise_ends"][0]))
    spectrum, angles = noise.spectrum.values, np.pi * (np.arange(16)[:, None] + 0.5) / 16
    cosines, sines = np.cos(angles * np.arange(16)), np.sin(angles * np.arange(1, 17))
    cosines, sines = (waves / np.linalg.norm(waves, axis=0) for waves in (cosines, sines))
    shape = share * cosines * spectrum @ cosines.T
    shape += (1 - share) * sines * np.r_[spectrum[1:], spectrum[-1]] @ sines.T
    shape *= np.sqrt(np.outer(noise.frames.values, noise.frames.values))
    shape += point["sources"].T @ point["sources"]
    expected = multivariate_t(shape=shape + np.exp(2 * point["log_offset_sd"]), df=4).logpdf(
        form.values
    )
    np.testing.assert_allclose(form.evaluate(point).by_trial, expected.sum(1) * form.signals.counts)


def test_the_information_about_modules_is_that_of_a_dense_gaussian():
    problem = bm.SpaceByTime(3, 2, noise="constant").bind(envelopes(gaps=False)[:, ::3])
    form, packing = problem.form, problem.packing
    vector = somewhere(problem, np.random.default_rng(3))

    def moments(vector):
        rows = form.evaluate(packing.point(vector)).rows
        sources = rows.sources[0]
        return sources.sum(axis=0), np.eye(sources.shape[1]) + rows.gains[0] * sources.T @ sources

    (mean, covariance), point = moments(vector), packing.point(vector)
    found = form.source_information(point, form.evaluate(point))[0]
    moved = [moments(vector + 1e-6 * step) for step in np.eye(packing.size)[: len(found)]]
    means = np.array([own - mean for own, _ in moved]) / 1e-6
    spreads = np.linalg.solve(covariance, [own - covariance for _, own in moved]) / 1e-6
    expected = means @ np.linalg.solve(covariance, means.T)
    expected += np.einsum("aij,bji->ab", spreads, spreads) / 2
    expected *= form.signals.counts.sum()
    np.testing.assert_allclose(found, expected, atol=1e-3 * expected.max())


@pytest.mark.parametrize("name", ["ppca", "nmf", "time_varying", "space_by_time"])
def test_the_fit_is_a_mode_in_all_of_its_variables(name):
    problem = MODELS[name].bind(envelopes(gaps=False))
    point = problem.solution.point
    form = problem.form
    volume = form.volume_term(point, problem.information)(point, form.evaluate(point))[1]
    gradient = Packing.of(form).summed([problem.log_density(problem.declared(point))[1], volume])
    assert gradient @ problem.information.solve(gradient) / 2 < 0.5  # nats that Newton would gain


@pytest.mark.parametrize(
    ("model", "copies"),
    [(bm.PPCA(1, noise="constant"), 2), (bm.NMF(1), 1), (bm.PPCA(1, form="synchronous"), 2)],
)
def test_the_evidence_is_that_of_importance_sampling(model, copies):
    rng = np.random.default_rng(4)
    shared = rng.gamma(4, size=(40, 5, 1))
    if model.form == "temporal":
        shared = rng.normal(size=(40, 1, 4)) * rng.normal(size=(5, 1))
    problem = model.bind(
        bm.as_trials(shared * [1, 0.8, 0.6, 0.9] + 0.6 * rng.normal(size=(40, 5, 4)))
    )
    packing, signals = problem.packing, problem.form.signals
    centre, spread = packing.vector(problem.solution.point), 0.3 * np.eye(packing.size)
    root = problem.information.colour(np.eye(Packing.of(problem.form).size))
    spread[: len(root), : len(root)] = 1.5 * root.T @ root
    for count in (500, 500, 1000):  # the proposal adapts to the draws before it
        proposal = multivariate_t(centre, spread, df=8, seed=rng)
        draws = proposal.rvs(count)
        logs = np.array(
            [problem.log_density(packing.point(v))[0] for v in draws]
        ) - proposal.logpdf(draws)
        weights = np.exp(0.7 * (logs - logs.max()))
        centre = np.average(draws, axis=0, weights=weights)
        spread = 0.6 * spread + 0.6 * np.cov(draws.T, aweights=weights)
    expected = logsumexp(logs) + np.log(copies / count) + signals.counts @ signals.log_jacobian
    assert problem.solution.evidence.lap == pytest.approx(expected, abs=4)


def test_laplaces_synergies_are_those_of_nuts():
    rng = np.random.default_rng(5)
    values = rng.gamma(1, size=(6, 20, 2)) @ [[1, 0.7, 0.4, 0.1, 0.1], [0.1, 0.1, 0.5, 0.8, 1]]
    values += 0.15 * rng.normal(size=values.shape)
    laplace = bm.NMF(2).fit(values, "laplace", draws=300, **QUIET)["posterior/sources"]
    with pytest.warns(bm.FitWarning):  # so short a run has too few effective draws
        nuts = bm.NMF(2).fit(values, "nuts", draws=100, tune=100, chains=1, **QUIET)[
            "posterior/sources"
        ]
    over = ("chain", "draw")
    assert (abs(laplace.mean(over) - nuts.mean(over)) < 2 * nuts.std(over)).all()
    assert 0.6 < float((laplace.std(over) / nuts.std(over)).median()) < 1.7


def test_gaps_integrate_out_as_in_the_marginal_of_the_observed_frames():
    trials = envelopes()
    fit = bm.PPCA(2, noise="constant").fit(trials, **QUIET)
    point, form = fit["mode"], bm.PPCA(2, noise="constant").bind(trials).form
    sources, level = point["sources"].values, 1e-5 + np.exp(point["noise_spectrum"].item())
    covariance = (
        sources.T @ sources + np.exp(2 * point["log_offset_sd"].item()) + level * np.eye(16)
    )
    expected = form.signals.log_jacobian[1]
    for signal in form.signals.modelled[1]:
        seen = np.isfinite(signal)
        root = np.linalg.cholesky(covariance[np.ix_(seen, seen)])
        expected += (
            norm.logpdf(np.linalg.solve(root, signal[seen])).sum() - np.log(np.diag(root)).sum()
        )
    assert bm.project_primitives(fit)["log_likelihood"][1] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("name", MODELS)
def test_a_fit_explains_its_trials_in_the_users_units_and_fills_their_gaps(name):
    trials = 1000 * envelopes()
    fit = bm.extract_primitives(trials, MODELS[name], draws=10, **QUIET)
    projected = bm.project_primitives(fit)
    assert fit["fit/vaf"] > 0.97 and np.isfinite(projected["log_likelihood"]).all()
    assert abs(projected["reconstruction"] - 1000 * envelopes(gaps=False))[1, 3:6, 2].max() < 150
    assert 15 < fit["posterior/noise_sd"].median() < 70  # the truth is 30
    if MODELS[name].is_synergy:
        assert fit["posterior/sources"].min() >= 0 and fit["posterior/weights"].min() >= 0


@pytest.mark.parametrize("model", [bm.SIM(2), bm.NMF(2, pooled=True)])
def test_units_copies_and_constants_change_the_evidence_only_by_the_jacobian(model):
    values = envelopes(gaps=False).values
    scales = np.array([1, 10, 100, 0.1, 1000])
    padded = np.dstack([values * scales, values[..., :1], np.ones_like(values[..., :1])])
    plain, other = (model.bind(bm.as_trials(v)) for v in (values, padded))
    jacobian = plain.form.signals.counts.sum() * 16 * np.log(scales).sum()
    assert other.solution.evidence.lap + jacobian == pytest.approx(
        plain.solution.evidence.lap, abs=0.5
    )


@pytest.mark.parametrize("seed", [0, 1])
def test_harmonics_that_the_sources_lack_cost_no_evidence(seed):
    trials = bm.simulate.mixture("sim", 3, n_trials=12, n_frames=60, noise=0.15, random_seed=seed)
    free, limited = (bm.SIM(3, max_cycles=n).bind(trials).solution for n in (None, 10))
    assert free.evidence.lap == pytest.approx(limited.evidence.lap, abs=10)


def test_delayed_sources_are_recovered():
    trials, truth = bm.simulate.mixture(
        "amm", 3, n_trials=42, n_frames=32, return_truth=True, random_seed=0
    )
    fit = bm.AMM(3, n_restarts=1).fit(trials, **QUIET)
    matched = bm.match_primitives(truth, fit)
    assert matched["mean_similarity"] > 0.98
    delays = fit["posterior/delays"].values[0, 0][..., matched["match"].values]
    assert np.corrcoef(delays.ravel(), truth["delays"].values.ravel())[0, 1] > 0.6


def test_the_quick_fit_of_synergies_is_scikit_learns_least_squares():
    from sklearn.decomposition import NMF

    trials = abs(envelopes(gaps=False))
    matrix, posterior = trials.values.reshape(-1, 5), bm.NMF(2).fit(trials, **QUIET)["posterior"]
    error = np.linalg.norm(
        trials.values - posterior["weights"].values[0, 0] @ posterior["sources"].values[0, 0]
    )
    assert error == pytest.approx(
        NMF(2, tol=1e-8, max_iter=2000).fit(matrix).reconstruction_err_, rel=1e-3
    )


def test_people_have_synergies_of_their_own_around_the_populations():
    rng = np.random.default_rng(6)
    population = np.array(
        [[1, 0.8, 0.5, 0.3, 0.05, 0.05, 0.05, 0.4], [0.05, 0.05, 0.05, 0.4, 0.6, 1, 0.7, 0.3]]
    )
    own = population * np.exp(0.3 * rng.normal(size=(8, 2, 8)))
    values = rng.gamma(0.5, size=(16, 30, 2)) @ own.repeat(2, axis=0) + rng.normal(
        0, 0.03, (16, 30, 8)
    )
    trials = bm.as_trials(values).assign_coords(who=("trial", list("aabbccddeeffgghh")))
    fit = bm.extract_primitives(trials, "nmf", 2, subject="who", draws=100, **QUIET)
    order = bm.match_primitives(population, fit)["match"].values
    found = fit["posterior/person_sources"].mean(("chain", "draw"))[:, order]
    assert abs(found - own / np.sqrt(np.mean(own**2, axis=2, keepdims=True))).mean() < 0.05
    assert 0.2 < fit["posterior/between_people_sd"].median() < 0.42
    known, unknown = (
        bm.project_primitives(fit, new, subject="who")
        for new in (trials[:2], trials[:2].assign_coords(who=("trial", ["z", "z"])))
    )
    assert (known["vaf"] > unknown["vaf"]).all()
    assert (known["log_likelihood"] > unknown["log_likelihood"]).all()


def test_a_hierarchys_evidence_does_not_depend_on_where_the_search_stops(monkeypatch):
    rng = np.random.default_rng(7)
    own = rng.random((2, 8)) ** 2 * rng.lognormal(0, 0.2, (10, 2, 8))
    values = rng.normal(rng.gamma(0.7, size=(10, 20, 2)) @ own, 0.1)
    signals = bm.NMF(1).signals(bm.as_trials(values, subject=np.arange(10)))
    forms = [bm.NMF(order).on(signals) for order in (1, 2, 3)]
    usual = [solution.evidence.lap for solution in solve_orders(forms, 0)]
    monkeypatch.setattr(search, "_TOLERANCE", 1e-4)
    assert [s.evidence.lap for s in solve_orders(forms, 1)] == pytest.approx(usual, abs=2)
    assert np.argmax(usual) == 1


def test_noise_that_grows_with_the_signal_does_not_stand_in_for_a_synergy():
    rng, phase = np.random.default_rng(0), np.linspace(0, 1, 40)[:, None]
    bursts = np.exp(-0.5 * ((phase - np.linspace(0.15, 0.85, 4)) / 0.07) ** 2)
    clean = bursts @ rng.random((10, 4, 10)) ** 2
    trials = bm.as_trials(rng.normal(clean, np.hypot(0.15 * clean, 0.01)))
    fits = [bm.NMF(order, form="temporal").bind(trials).solution for order in (3, 4, 5)]
    assert np.argmax([fit.evidence.lap for fit in fits]) == 1


def test_no_source_copies_one_of_a_few_long_signals():
    sizes = {"n_trials": 1, "n_channels": 12, "n_frames": 60}
    trials = bm.simulate.mixture("ppca", 2, random_seed=1, **sizes)
    found = bm.select_model(trials, "ppca", [1, 2, 3], method="map", **QUIET)
    assert found["comparison"].attrs["best_order"] == 2
    assert (found["best/posterior/noise_sd"] / trials.std("time")).min() > 0.15  # the truth is 0.39


def test_copies_of_a_trial_count_as_one():
    one = envelopes(gaps=False)[:1].drop_vars("subject")
    model, rng = bm.SIM(1), np.random.default_rng(0)
    once, thrice = (model.bind(bm.as_trials(one.values.repeat(n, axis=0))).form for n in (1, 3))
    assert solve(thrice, rng).evidence.lap == pytest.approx(solve(once, rng).evidence.lap, abs=1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bm.NMF(2).fit(-envelopes()), "non-negative signals"),
        (lambda: bm.NMF(6).fit(envelopes()), "number of channels"),
        (lambda: bm.PPCA(1).fit(np.random.default_rng(0).random((2, 8, 1100))), "1,024 channels"),
        (lambda: bm.PPCA(1).fit(envelopes()[:, :3]), "at least 4"),
        (lambda: bm.AMM(1, fitter="fada").fit(envelopes()), "no gaps"),
        (lambda: bm.AMM(1, nonnegative=True), "no non-negative form"),
        (lambda: replace(bm.PrimitivePriors(), source_size=0), "source_size must be a positive"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
