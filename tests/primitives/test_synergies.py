from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import nnls
from scipy.special import logsumexp
from scipy.stats import halfnorm, norm, t

import bayesmotion as bm
from bayesmotion.primitives import project_primitives
from bayesmotion.primitives.kernels.similarity import similarity
from bayesmotion.primitives.models import NMF, SpaceByTime, TimeVaryingSynergies

PHASE = np.linspace(0, 1, 30)[:, None]
MUSCLES = np.array([[1, 0.8, 0.1, 0.0, 0.4], [0.0, 0.2, 1, 0.7, 0.4]])
QUIET = {"random_seed": 0, "progressbar": False}
MODELS = [
    NMF(2),
    NMF(2, form="temporal"),
    SpaceByTime(2, 2),
    TimeVaryingSynergies(2, n_basis=12, n_restarts=2),
]
NAMES = ["synchronous", "temporal", "space_by_time", "time_varying"]


def emg(seed=0, n_trials=6, delays=None, noise=0.02):
    rng = np.random.default_rng(seed)
    centres = np.array([0.3, 0.7]) + (0 if delays is None else delays[:, None])
    bursts = np.exp(-0.5 * ((PHASE - centres) / 0.1) ** 2)
    clean = (bursts * rng.uniform(0.3, 1.5, (n_trials, 1, 2))) @ MUSCLES
    return clean + noise * rng.normal(size=clean.shape)


def rebuilt(fit):
    posterior = fit["posterior"].to_dataset().isel(chain=0, draw=0)
    product = (posterior["sources"] * posterior["weights"]).sum("source")
    return (product + posterior.get("offset", 0)).transpose("trial", "time", "channel").values


@pytest.mark.parametrize(
    "model",
    [*MODELS[::2], MODELS[3], NMF(2, form="temporal", noise="signal_dependent")],
    ids=["synchronous", "space_by_time", "time_varying", "signal_dependent"],
)
def test_the_fast_fit_is_a_mode_of_the_pymc_model(model):
    import pytensor
    from pymc.model.transform.conditioning import remove_value_transforms

    values = emg(n_trials=3, noise=0.05)[:, ::2]
    values[0, 3:6, 1] = np.nan
    problem = model.bind(bm.as_trials(values))
    problem.search = replace(problem.search, tolerance=1e-8)
    mode = problem.find_mode(np.random.default_rng(0), lambda _: None)
    plain = remove_value_transforms(problem.model)
    held = ("weight", "noise") if model.noise != "constant" else ("weight",)
    free = [v for v in plain.value_vars if v.name.split("_")[0] not in held]
    outputs = [plain.observedlogp, *pytensor.grad(plain.logp(), free)]
    evaluate = plain.compile_fn(outputs, inputs=plain.value_vars, mode="FAST_COMPILE")
    log_likelihood, *gradients = evaluate(mode.point)
    expected = problem.share * (log_likelihood + problem.data.log_jacobian.sum())
    assert mode.log_likelihood == pytest.approx(expected)
    for variable, gradient in zip(free, gradients, strict=True):
        at_bound = np.abs(mode.point[variable.name]) < 1e-7
        slack = 2 if variable.name == "delays" else 0.1  # a delay's curvature is about 1e4
        assert np.abs(np.where(at_bound, np.maximum(gradient, 0), gradient)).max() < slack


def test_the_evidence_matches_brute_force_where_most_weights_are_at_their_bound():
    rng = np.random.default_rng(0)
    values = np.abs(rng.normal(size=(12, 1)) ** 2 * [1, 0.5] + 0.3 * rng.normal(size=(12, 2)))
    problem = NMF(1).bind(bm.as_trials(values))
    assert problem.share == 1
    x, n = problem.data.values[0], 400_000
    sources = halfnorm.rvs(size=(n, 2), random_state=rng)
    location, variance = rng.normal(0, 2, (n, 1)), np.exp(rng.normal(-2, 2, (n, 1))) + 1e-5
    precision = 1 + (sources**2).sum(axis=1, keepdims=True) / variance
    z = (sources @ x.T / variance + location) / np.sqrt(precision)
    by_frame = norm.logcdf(z) - norm.logcdf(location) + (z**2 - location**2 - np.log(precision)) / 2
    by_frame -= (x**2).sum(axis=1) / (2 * variance) + np.log(2 * np.pi * variance)
    exact = logsumexp(by_frame.sum(axis=1)) - np.log(n) + problem.data.log_jacobian.sum()
    lap = NMF(1).fit(values, "laplace", draws=2, **QUIET)["fit"]["lap"]
    assert float(lap) == pytest.approx(exact, abs=1.5)


@pytest.mark.parametrize("model", MODELS, ids=NAMES)
def test_results_are_in_the_users_units_and_explain_new_trials(model, tmp_path):
    values = 1000 * emg()
    fit = model.fit(values, **QUIET)
    bm.save(fit, tmp_path / "fit.nc")
    new = project_primitives(bm.load(tmp_path / "fit.nc"), 1000 * emg(1, n_trials=3))
    assert np.abs(new["reconstruction"] - 1000 * emg(1, n_trials=3, noise=0)).mean() < 12
    again = project_primitives(fit)
    np.testing.assert_allclose(again["weights"], fit["posterior"]["weights"][0, 0], atol=10)
    if "delays" not in again:
        assert np.abs(rebuilt(fit) - 1000 * emg(noise=0)).mean() < 12


def test_weights_for_new_trials_are_non_negative_least_squares():
    fit, new = NMF(2).fit(emg(), **QUIET), emg(1, n_trials=1)
    expected = [nnls(fit["posterior"]["sources"].values[0, 0].T, frame)[0] for frame in new[0]]
    np.testing.assert_allclose(project_primitives(fit, new)["weights"][0], expected, atol=1e-5)


def test_delays_between_frames_are_found():
    delays = np.random.default_rng(1).uniform(-0.08, 0.08, (10, 2))
    fit = MODELS[3].fit(emg(n_trials=10, delays=delays), "laplace", draws=200, **QUIET)
    draws = fit["posterior"]["delays"].values[0]
    draws = draws[
        ...,
        np.argsort(
            fit["posterior"]["sources"].mean(("chain", "draw", "channel")).argmax("time").values
        ),
    ]
    draws = draws - draws.mean(axis=1, keepdims=True)
    errors = draws.mean(axis=0) - 29 * (delays - delays.mean(axis=0))
    assert errors.std() < 0.2  # rounding to whole frames would give 0.29
    assert 0.01 < draws.std(axis=0).mean() < 0.2


def test_draws_keep_to_the_bounds_and_centre_on_the_truth():
    posterior = NMF(2).fit(emg(), "laplace", draws=200, **QUIET)["posterior"]
    assert posterior["sources"].min() > 0 and posterior["weights"].min() > 0
    assert similarity(MUSCLES, posterior["sources"].values[0].mean(axis=0), "none") > 0.995
    assert float(posterior["noise_sd"].mean()) == pytest.approx(0.02, rel=0.15)


def best_order(values, orders):
    return bm.select_model(values, "nmf", orders, method="map", **QUIET)["choices/order"][0, 0]


@pytest.mark.parametrize("gaps", [0, 0.1])
def test_noise_that_grows_with_each_value_is_not_taken_for_a_synergy(gaps):
    rng = np.random.default_rng(0)
    muscles = np.kron(np.eye(2), np.ones(4)) * rng.uniform(0.5, 1, 8)
    values = rng.gamma(2, size=(10, 60, 2)) @ muscles * rng.normal(1, 0.2, (10, 60, 8))
    assert best_order(np.where(rng.random(values.shape) < gaps, np.nan, values), [1, 2, 3]) == 2


def test_the_clipped_noise_of_silent_muscles_is_not_taken_for_a_synergy():
    rng = np.random.default_rng(0)
    clean = rng.gamma(2, size=(10, 60, 3)) @ (rng.random((3, 10)) ** 2 * (np.arange(10) > 1))
    assert best_order(np.maximum(rng.normal(clean, 0.1 * clean.std()), 0), [2, 3, 4, 5]) == 3


def test_more_synergies_than_distinct_channels_are_charged_and_have_intervals():
    values = np.concatenate([emg()[..., :2], 2 * emg()[..., :2]], axis=2)
    fit = NMF(3).fit(values, "laplace", draws=20, **QUIET)
    assert fit["fit/redundancy"] > 0 and np.isfinite(fit["posterior/sources"]).all()


def covered(fit, group, truth):
    draws = fit[group]["sources"].values[0]
    order = bm.match_primitives(truth, draws.mean(axis=0), shifts="none", chance=0)["match"].values
    low, high = np.quantile(draws[:, order], [0.05, 0.95], axis=0)
    truth = truth / np.sqrt(np.mean(truth.reshape(2, -1) ** 2, axis=1)).reshape(
        2, *truth[0].ndim * [1]
    )
    return np.mean((low < truth) & (truth < high), where=truth > 0.1)


def test_intervals_cover_synergies_whose_rotation_the_data_leave_open():
    shares = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        muscles = rng.random((2, 8)) ** 2
        clean = rng.gamma(2, size=(15, 40, 2)) @ muscles
        values = clean * rng.normal(1, 0.15, clean.shape)
        fit = NMF(2).fit(values, "laplace", draws=200, **QUIET)
        shares.append([covered(fit, g, muscles) for g in ("unadjusted_posterior", "posterior")])
    plain, adjusted = np.mean(shares, axis=0)
    assert plain < 0.6 and adjusted > 0.8


def test_each_adjusted_draw_is_a_factorisation_of_the_signals(data_dir):
    cycles = np.load(data_dir / "emg-sit-to-stand/V_cycles.npy")
    subjects = pd.read_csv(data_dir / "emg-sit-to-stand/cycle_metadata.csv")["subject_id"]
    trials = bm.as_trials(cycles).assign_coords(subject=("trial", subjects.to_numpy()))
    posterior = NMF(4).fit(trials, "laplace", draws=30, **QUIET)["posterior"]
    fitted = posterior["weights"].values[0] @ posterior["sources"].values[0, :, None]
    assert np.mean((fitted - cycles) ** 2) < 0.2 * np.mean(cycles**2)  # at the mode, 0.07


def test_the_spread_between_people_is_the_standard_error_of_their_mean():
    rng = np.random.default_rng(0)
    loadings = rng.normal(1, 0.1, (12, 1, 6))
    values = rng.uniform(0.9, 1.1, (48, 30, 1)) * loadings.repeat(4, axis=0)
    trials = bm.as_trials(values + rng.normal(0, 0.01, values.shape))
    trials = trials.assign_coords(subject=("trial", np.arange(48) // 4))
    fit = NMF(1).fit(trials, "laplace", **QUIET)
    own = loadings[:, 0] / np.sqrt(np.mean(loadings**2, axis=2))
    expected = own.std(axis=0, ddof=1) / np.sqrt(12) * t.ppf(0.95, 11) / norm.ppf(0.95)
    np.testing.assert_allclose(fit["posterior/sources"].std("draw")[0, 0], expected, rtol=0.15)
    assert "12 subjects" in fit["fit/adjustment"].item()


@pytest.mark.parametrize("model", MODELS, ids=NAMES)
def test_the_adjustment_can_be_skipped_and_keeps_the_fit_to_the_signals(model):
    values = emg(delays=np.random.default_rng(1).uniform(-0.05, 0.05, (6, 2)))
    fit, plain = (model.fit(values, "laplace", draws=20, adjust=a, **QUIET) for a in (True, False))
    assert "adjustment" not in plain["fit"] and fit["fit/sd_inflation"] > 1
    assert fit["fit/lap"] == plain["fit/lap"] and fit["primitives"].equals(plain["primitives"])
    xr.testing.assert_equal(fit["unadjusted_posterior"].dataset, plain["posterior"].dataset)
    if "delays" not in fit["posterior"]:
        errors = [np.std(rebuilt(result) - values) for result in (fit, plain)]
        assert errors[0] < 1.5 * errors[1]


def test_one_trial_with_gaps_is_adjusted_and_says_what_is_missing():
    values = emg(n_trials=1)
    values[0, 5:12, 0] = np.nan
    fit = NMF(2).fit(values, "laplace", draws=20, chains=2, **QUIET)
    assert np.isfinite(fit["posterior/sources"]).all() and "takes 3" in bm.summary(fit)


@settings(max_examples=3)
@given(st.permutations(range(5)), st.permutations(range(6)), st.sampled_from([1e-6, 1e3]))
def test_units_and_the_order_of_channels_and_trials_do_not_matter(channels, trials, unit):
    first = NMF(2).fit(emg(), "laplace", draws=2, **QUIET)["fit"]
    second = NMF(2).fit(unit * emg()[trials][..., channels], "laplace", draws=2, **QUIET)["fit"]
    shift = float(first["n_observations"]) * np.log(unit)
    assert float(second["lap"]) + shift == pytest.approx(float(first["lap"]), abs=1)
    assert float(second["vaf"]) == pytest.approx(float(first["vaf"]), abs=1e-5)


def test_constant_and_copied_channels_change_nothing_and_are_restored():
    values = emg()
    extra = np.concatenate([values, 2 * values[..., :1], np.full((6, 30, 1), 0.3)], axis=2)
    plain, padded = (rebuilt(NMF(2).fit(v, **QUIET)) for v in (values, extra))
    np.testing.assert_allclose(padded[..., :5], plain, atol=1e-8)
    np.testing.assert_allclose(padded[..., 5], 2 * plain[..., 0], atol=1e-8)
    np.testing.assert_allclose(padded[..., 6], 0.3)


@pytest.mark.parametrize("model", MODELS, ids=NAMES)
def test_a_mirrored_channel_gets_non_negative_loadings(model):
    values = emg()
    extra = np.concatenate([1.6 - values[..., :1], values, 2 * values[..., 1:2]], axis=2)
    fit = model.with_order(3).fit(extra, **QUIET)
    assert fit["posterior/sources"].min() >= 0 and fit["posterior/weights"].min() >= 0
    assert np.abs(project_primitives(fit)["reconstruction"] - extra).mean() < 0.05


def test_a_mirrored_channel_leaves_the_comparison_of_families_alone():
    values = emg()
    extra = np.concatenate([values, 1000 * (1.6 - values[..., :1])], axis=2)
    plain, mirrored = (
        bm.select_model(v, "nmf", [1, 2, 3], folds=2, draws=2, **QUIET) for v in (values, extra)
    )
    np.testing.assert_allclose(mirrored["comparison/lap"], plain["comparison/lap"])
    assert mirrored["best/posterior/sources"].min() > 0
    # Scoring the channel in its thousandfold unit would cost about 900 nats.
    assert abs(mirrored["comparison/held_out"].max() - plain["comparison/held_out"].max()) < 400


def test_a_silent_muscle_is_not_taken_for_a_signed_signal():
    values = emg()
    values[..., 4] = np.random.default_rng(1).normal(0, 0.02, (6, 30))
    fit = NMF(2, noise="signal_dependent").fit(values, **QUIET)
    assert fit["posterior/sources"][..., 4].max() < 0.05
    with pytest.raises(ValueError, match="non-negative signals"):
        NMF(2, noise="signal_dependent").fit(values - 0.3)


def test_gaps_are_filled_and_unequal_lengths_are_reported():
    values = emg()
    values[0, 5:12, 0] = values[1, :3] = np.nan
    assert np.abs(rebuilt(NMF(2).fit(values, **QUIET)) - emg(noise=0))[0, 5:12, 0].max() < 0.1
    fit = NMF(2).fit([values[2], values[3, ::2], values[4]], **QUIET)
    assert "time-normalised to 30" in bm.summary(fit)


def test_draws_with_swapped_labels_are_aligned():
    problem = MODELS[3].bind(bm.as_trials(emg()))
    mode = problem.find_mode(np.random.default_rng(0), lambda _: None)
    swapped = {n: np.roll(v, v.shape[-1] // 2, -1) if v.ndim else v for n, v in mode.point.items()}
    aligned = problem.align({name: value[None, None] for name, value in swapped.items()}, mode)
    for name, value in mode.point.items():
        np.testing.assert_array_equal(aligned[name][0, 0], value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: NMF(2).fit(emg() - 0.3), "non-negative signals"),
        (lambda: NMF(6).fit(emg()), "more than the number of channels, 5"),
        (lambda: NMF(2).fit(emg()[:, :3]), "at least 4"),
        (lambda: NMF(0), "n_sources"),
        (
            lambda: NMF(99, noise="signal_dependent").fit(
                np.random.default_rng(0).random((200, 99))
            ),
            "limit",
        ),
        (lambda: NMF(2, noise="white"), "noise must be one of"),
        (lambda: TimeVaryingSynergies(2, delay_sd=0), "delay_sd"),
        (lambda: NMF(2).fit(emg(), "laplace", draws=10**7), "ask for draws="),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_sit_to_stand_reaches_its_processors_vaf(data_dir):
    cycles = np.load(data_dir / "emg-sit-to-stand/V_cycles.npy")
    for rank, reported in ((1, 0.741), (4, 0.934)):
        errors = cycles - rebuilt(NMF(rank).fit(cycles, **QUIET))
        assert 1 - np.sum(errors**2) / np.sum(cycles**2) > reported - 0.002


def test_the_evidence_of_walking_does_not_depend_on_the_sampling(data_dir):
    table = pd.read_csv(data_dir / "emg-walking/envelopes.csv")
    cycle = table.iloc[:200, 2:].to_numpy()
    laps = [
        [
            float(NMF(k).fit(cycle[::stride], "laplace", draws=2, **QUIET)["fit"]["lap"])
            for k in (2, 5, 9)
        ]
        for stride in (1, 2)
    ]
    np.testing.assert_allclose(*np.diff(laps), atol=25)  # surplus synergies have many optima
    assert np.argmax(laps[0]) == 1


def test_the_search_finds_optima_that_least_squares_does_not_lead_to(data_dir):
    table = pd.read_csv(data_dir / "emg-walking/envelopes.csv")
    gains, rng = [], np.random.default_rng(0)
    for cycle in table.iloc[:, 2:].to_numpy().reshape(15, 200, 13)[[3, 7]]:
        for order in (3, 4, 5):
            search = NMF(order, noise="signal_dependent").bind(bm.as_trials(cycle)).search
            scouts = search.scout(6, rng, lambda: None)
            plain = max(search.posterior(scout).objective for scout in scouts)
            gains.append(search.best_posterior(scouts, rng).objective - plain)
    assert sum(gains) > 10
