import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.interpolate import make_interp_spline
from scipy.ndimage import gaussian_filter1d
from scipy.signal import resample
from scipy.special import expit

import bayesmotion as bm
from bayesmotion.primitives.kernels.mixtures import instantaneous, rows
from bayesmotion.primitives.kernels.similarity import match, similarity
from bayesmotion.primitives.models import AMM, ICA, PPCA, SIM, points
from bayesmotion.primitives.models.signals import Signals
from bayesmotion.simulate import mixture

QUIET = {"random_seed": 0, "progressbar": False}


def simulated(family="amm", n_sources=2, **options):
    options = {"n_trials": 8, "n_frames": 50, "noise": 0.1, "random_seed": 1} | options
    return mixture(family, n_sources, return_truth=True, **options)


def laps(model, trials, orders=(1, 2, 3, 4)):
    ladder = model.ladder(Signals.from_trials(trials), orders, np.random.default_rng(0))
    return np.array([candidate.evidence.lap for candidate in ladder])


def point(fit):
    return fit["posterior"].to_dataset().isel(chain=0, draw=0)


def test_the_simulator_has_the_noise_and_delays_it_is_asked_for():
    trials, truth = mixture(
        n_sources=1, noise=0.25, max_delay=0.2, random_seed=0, return_truth=True
    )
    assert np.corrcoef(trials.values.ravel(), truth["clean"].values.ravel())[
        0, 1
    ] ** 2 == pytest.approx(0.75, abs=0.02)
    assert 19 < np.abs(truth["delays"]).max() <= 20
    found = match(truth["clean"].values[0, :, :1].T, truth["sources"].values)
    assert abs(found.shift[0] - truth["delays"].values[0, 0, 0]) <= 0.5


def test_the_amm_recovers_sources_weights_and_continuous_delays():
    trials, truth = simulated(n_sources=3, n_trials=12)
    fit = AMM(3, n_restarts=2).fit(trials, **QUIET)
    found = point(fit)
    pairs = match(truth["sources"].values, found["sources"].values)
    assert pairs.similarity.min() > 0.97 and fit["fit/converged"] and fit["fit/periodic"]
    weights = found["weights"].values[..., pairs.second] * pairs.sign
    assert np.median(np.abs(weights - truth["weights"].values)) < 0.06
    errors = (found["delays"].values[..., pairs.second] - truth["delays"].values).reshape(-1, 3)
    assert np.median(np.abs(errors - np.median(errors, axis=0))) < 0.25  # frames
    assert found["delay_spread"] == pytest.approx(5, rel=0.2)


def test_delays_do_not_wrap_in_a_discrete_movement():
    trials, truth = simulated(n_frames=100, max_delay=0.05, cutoff=8)
    part = trials.isel(time=slice(50))
    fit = AMM(2, n_restarts=2).fit(part, **QUIET)
    assert not fit["fit/periodic"]
    assert (
        similarity(truth["sources"].values[:, :50], point(fit)["sources"].values, "linear") > 0.95
    )
    assert fit["fit/vaf"] > AMM(2, periodic=True, n_restarts=2).fit(part, **QUIET)["fit/vaf"] + 0.01


@pytest.mark.parametrize("generator", ["ppca", "ica", "sim", "amm"])
def test_lap_finds_the_family_and_the_order(generator):
    trials, _ = simulated(
        generator, n_trials=5, n_frames=150 if generator in ("ppca", "ica") else 50
    )
    models = {"ppca": PPCA(), "ica": ICA(), "sim": SIM(), "amm": AMM()}
    table = {name: laps(model, trials, (1, 2, 3)) for name, model in models.items()}
    assert max(table, key=lambda name: table[name].max()) == generator
    assert table[generator].argmax() == 1


@pytest.mark.parametrize("model", [PPCA(), SIM(), PPCA(form="synchronous")], ids=repr)
def test_the_order_does_not_climb_with_finer_sampling(model):
    values = gaussian_filter1d(simulated("sim", n_frames=100)[0].values, 2, axis=1, mode="wrap")
    best = [
        laps(model, bm.as_trials(resample(values, n, axis=1)), range(1, 7)).argmax()
        for n in (100, 400)
    ]
    assert best[1] <= best[0]


def test_no_source_copies_one_of_a_few_signals():
    assert laps(SIM(), simulated("sim", noise=0.15)[0][..., :1], (1, 2, 3)).argmax() == 1
    sizes = {"n_trials": 1, "n_channels": 6, "n_frames": 28, "cutoff": 3}
    trials, _ = simulated("sim", noise=0.05, random_seed=3, **sizes)
    # The reference is `smc` in benchmarks/primitives/mixture_evidence.py.
    assert laps(SIM(), trials, (2,))[0] == pytest.approx(-5.2, abs=2)


def test_nearly_exact_delayed_movements_add_no_source():
    rng, times = np.random.default_rng(0), np.linspace(0, 1, 100)[:, None, None]
    since = times - rng.normal([0.2, 0.5, 0.8], 0.04, (12, 1, 6, 3))
    sources = np.where([True, False, False], expit(since / 0.05), np.exp(-((since / 0.09) ** 2)))
    clean = np.vecdot(sources, rng.normal(rng.normal(size=(6, 3)), 0.4, (12, 1, 6, 3)))
    assert laps(AMM(), bm.as_trials(rng.normal(clean, 0.005)), (3, 4)).argmax() == 0


def test_stretched_short_trials_add_no_source():
    rng, trials = np.random.default_rng(0), []
    for length in [100] * 9 + [30] * 3:
        t = np.linspace(0, 1, length)
        sources = np.column_stack([np.sin(7 * t) + np.cos(15 * t), np.sin(11 * t + 1) + t])
        trials.append(sources @ rng.uniform(-1, 1, (2, 8)) * rng.normal(1, 0.3, (length, 8)))
    assert laps(SIM(), bm.as_trials(trials)).argmax() == 1


@pytest.mark.parametrize(("degree", "n_frames"), [(0, 200), (1, 199), (1, 397), (3, 120)])
def test_interpolated_white_noise_adds_no_source(degree, n_frames):
    values = simulated("sim", 3, n_trials=25, n_frames=100)[0].values
    finer = make_interp_spline(range(100), values, degree, axis=1)(np.linspace(0, 99, n_frames))
    assert Signals.from_trials(bm.as_trials(values)).n_independent == 100
    assert laps(SIM(), bm.as_trials(finer), (2, 3, 4, 5)).argmax() == 1


@pytest.mark.parametrize("frames", [slice(40, None), slice(None)], ids=["partway", "throughout"])
def test_a_sensor_that_sticks_adds_no_source(frames):
    values = simulated("sim", 3, n_trials=25, n_frames=100)[0].values
    values[::2, frames, 3] = values[::2, 40:41, 3]
    assert laps(SIM(), bm.as_trials(values), (2, 3, 4, 5)).argmax() == 1
    fit = SIM(3).fit(values, **QUIET)
    assert "dead sensor" in bm.summary(fit)


@pytest.mark.parametrize("model", [PPCA(), SIM()], ids=["ppca", "sim"])
def test_exact_data_have_their_rank(model):
    assert laps(model, simulated("sim", 3, noise=0, n_trials=25)[0], (2, 3, 4, 5)).argmax() == 1


@settings(max_examples=4, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.sampled_from([PPCA(2), ICA(2), SIM(2)]))
def test_units_and_the_order_of_trials_and_channels_do_not_matter(seed, model):
    trials, rng = simulated("ica" if model.sparse else "sim")[0], np.random.default_rng(seed)
    factors = 10 ** rng.uniform(-3, 3, 10)
    other = (factors * (trials + 7)).isel(trial=rng.permutation(8), channel=rng.permutation(10))
    first, second = (model.fit(t, "laplace", draws=2, **QUIET) for t in (trials, other))
    expected = first["fit/lap"] - 8 * 50 * np.log(factors).sum()
    assert float(second["fit/lap"]) == pytest.approx(float(expected), abs=0.1)


def test_constant_and_copied_channels_change_nothing():
    values = simulated("sim")[0].values
    wider = np.concatenate([values, np.full((8, 50, 1), 3.0), -2 * values[..., :1]], axis=2)
    plain, padded = (point(SIM(2).fit(v, **QUIET)) for v in (values, wider))
    np.testing.assert_allclose(padded["sources"], plain["sources"], atol=1e-3)
    np.testing.assert_allclose(padded["weights"][:, -1], -2 * plain["weights"][:, 0], atol=1e-3)
    assert (padded["weights"][:, -2] == 0).all() and (padded["offset"][:, -2] == 3).all()


@pytest.mark.parametrize("model", [ICA(2), AMM(2, n_restarts=1)], ids=["ica", "amm"])
def test_gaps_and_a_frame_where_all_trials_agree(model):
    trials, truth = simulated(type(model).__name__.lower())
    values = trials.values.copy()
    values[0, :9, 1] = values[3, 20:30] = values[5, :, 2] = np.nan
    fit = model.fit(values, "laplace", draws=5, **QUIET)
    assert similarity(truth["sources"].values, point(fit)["sources"].values) > 0.95
    agreeing = model.fit(trials - trials.isel(time=0, drop=True), "laplace", draws=5, **QUIET)
    assert np.isfinite(agreeing["fit/lap"]) and np.isfinite(agreeing["posterior/weights"]).all()


def test_unequal_trials_are_time_normalised_and_the_result_says_so():
    trials, truth = simulated("sim", noise=0.02)
    lengths = (40, 45, 50, 50, 50, 60, 70, 80)
    frames = [np.linspace(0, 49, n) for n in lengths]
    parts = [
        np.stack([np.interp(f, range(50), c) for c in t.T], 1)
        for f, t in zip(frames, trials.values, strict=True)
    ]
    fit = SIM(2).fit(parts, **QUIET)
    assert "time-normalised to 50" in fit["fit"].attrs["notes"]
    sources = point(fit)["sources"].values
    assert (
        np.linalg.lstsq(np.vstack([sources, np.ones(50)]).T, truth["sources"].values.T)[1].max()
        < 0.5
    )


@pytest.mark.parametrize(
    "model",
    [PPCA(2), SIM(2), PPCA(2, form="synchronous"), PPCA(2, nonnegative="weights")],
    ids=repr,
)
def test_the_posterior_rebuilds_the_trials_in_the_users_units(model):
    smooth = gaussian_filter1d(simulated("sim")[0].values, 2, axis=1, mode="wrap")
    trials = bm.as_trials(np.arange(1, 11) * (smooth + 2))
    fit = model.fit(trials, **QUIET)
    assert "share their noise" in fit["fit"].attrs["notes"]
    found = point(fit)
    rebuilt = found["weights"].dot(found["sources"], dim="source") + found["offset"]
    assert float(1 - ((rebuilt - trials) ** 2).sum() / (trials**2).sum()) == pytest.approx(
        float(fit["fit/vaf"]), abs=1e-4
    )
    again = model.project(fit, trials, np.random.default_rng(0))
    np.testing.assert_allclose(again["reconstruction"], rebuilt.transpose(*trials.dims), atol=0.05)


@pytest.mark.parametrize("model", [SIM, AMM])
def test_non_negative_bursts_are_recovered(model):
    rng, times = np.random.default_rng(0), np.arange(50)[:, None, None]
    delays = rng.uniform(-3, 3, (8, 1, 10, 2)) * (model is AMM)
    clean = (
        rng.exponential(size=(8, 1, 10, 2)) * np.exp(-(((times - [15, 32] - delays) / 5) ** 2))
    ).sum(-1)
    fit = model(2, nonnegative=True, n_restarts=1).fit(
        clean + 0.03 * rng.normal(size=clean.shape), **QUIET
    )
    found, bursts = point(fit), np.exp(-(((times[:, 0] - [15, 32]) / 5) ** 2)).T
    assert found["sources"].min() >= 0 and found["weights"].min() >= 0
    assert similarity(bursts, found["sources"].values, "none") > 0.97


def test_synchronous_ica_finds_patterns_with_sparse_activations():
    rng = np.random.default_rng(0)
    patterns = rng.normal(size=(2, 6))
    values = rng.laplace(size=(10, 80, 2)) @ patterns + 0.2 * rng.normal(size=(10, 80, 6))
    fits = [
        m(2, form="synchronous", noise="constant").fit(values, "laplace", draws=2, **QUIET)
        for m in (ICA, PPCA)
    ]
    assert similarity(patterns, point(fits[0])["sources"].values, "none", centre=False) > 0.98
    assert fits[0]["fit/lap"] > fits[1]["fit/lap"]


def test_laplace_bands_cover_the_sources():
    trials, truth = simulated(n_trials=12)
    draws = (
        AMM(2, n_restarts=1)
        .fit(trials, "laplace", draws=100, **QUIET)["posterior/sources"]
        .values[0]
    )
    draws = draws - draws.mean(axis=-1, keepdims=True)
    pairs = match(truth["sources"].values, draws.mean(axis=0))
    draws = draws[:, pairs.second] * pairs.sign[:, None]
    scores = (draws.mean(axis=0) - truth["sources"].values) / draws.std(axis=0)
    assert 0.3 < np.sqrt((scores**2).mean()) < 2


@pytest.mark.parametrize("fitter", ["fada", "general"])
def test_the_least_squares_fitters_find_one_source(fitter):
    trials, truth = simulated(n_sources=1)
    fit = AMM(1, fitter=fitter).fit(trials, **QUIET)
    assert similarity(truth["sources"].values, point(fit)["sources"].values) > 0.98
    assert fit["fit/vaf"] > 0.88


def test_eq_7_as_printed_has_three_terms_and_finds_a_clear_order():
    trials, _ = simulated("sim")
    fit = SIM(2, evidence="printed").fit(trials, "laplace", draws=2, **QUIET)["fit"]
    assert fit["lap"] == pytest.approx(
        fit["lap_log_likelihood"] + fit["lap_log_prior"] + fit["lap_log_volume"]
    )
    assert np.nanargmax(laps(SIM(evidence="printed"), trials, (1, 2, 3))) == 1


@pytest.mark.parametrize(
    "model",
    [ICA(2), AMM(2, n_restarts=1), SIM(2, nonnegative=True), ICA(2, form="synchronous")],
    ids=["ica", "amm", "nonnegative", "synchronous"],
)
def test_the_pymc_model_has_the_fitters_density(model):
    from pymc.model.transform.conditioning import remove_value_transforms

    trials = abs(simulated(n_trials=2, n_channels=4, n_frames=12)[0])
    trials[0, 3, 1] = np.nan
    problem = model.bind(trials)
    mode = problem.find_mode(np.random.default_rng(0), lambda _: None)
    plain = remove_value_transforms(problem.model)
    logp = plain.compile_fn(plain.logp(), inputs=plain.value_vars, mode="FAST_COMPILE")
    design, (shared, own) = problem.design, points.split(mode.point)
    # `log_joint` has the density of the log variance, less its constant 2 log 2.
    by_row = rows.log_joint(design, design.mixture(shared), own) + np.log(4 / own.variances)
    assert logp(mode.point) == pytest.approx(design.log_prior(shared)[0] + by_row.sum())


def test_the_fit_is_the_peak_of_the_pymc_models_marginal_density_times_its_width():
    import pytensor
    from pymc.model.transform.conditioning import remove_value_transforms

    problem, rng = (
        SIM(2).bind(simulated("sim", n_trials=2, n_frames=12, cutoff=2)[0]),
        np.random.default_rng(0),
    )
    shared = points.split(problem.find_mode(rng, lambda _: None).point)[0]
    plain = remove_value_transforms(problem.model)
    wanted = [plain.rvs_to_values[plain[name]] for name in ("innovations", "spectrum", "noise")]
    slope = plain.compile_fn(
        pytensor.grad(plain.logp(), wanted), inputs=plain.value_vars, mode="FAST_COMPILE"
    )
    owns = (
        rows.draw_own(problem.design, problem.design.mixture(shared), rng)[0] for _ in range(150)
    )
    slopes = np.array(
        [
            np.concatenate([g.ravel() for g in slope(points.join(problem.design, shared, own))])
            for own in owns
        ]
    )
    # By Fisher's identity the mean over the rows' posterior is the marginal gradient.
    fit = instantaneous.regress(problem.design, problem.design.mixture(shared))
    slopes += instantaneous.log_width(problem.design, shared, fit)[1]
    assert (np.abs(slopes.mean(axis=0)) < 4 * slopes.std(axis=0) / np.sqrt(150) + 0.01).all()


def test_draws_from_another_copy_of_the_mode_are_aligned():
    problem = AMM(2, n_restarts=1).bind(simulated(n_trials=2, n_frames=20)[0])
    mode = problem.find_mode(np.random.default_rng(0), lambda _: None)
    other = dict(mode.point, innovations=-mode.point["innovations"][::-1])
    other |= {"weights": -other["weights"][:, ::-1], "delays": other["delays"][:, ::-1]}
    aligned = problem.align({name: value[None, None] for name, value in other.items()}, mode)
    for name, value in mode.point.items():
        np.testing.assert_allclose(aligned[name][0, 0], value)


def test_bad_input_is_refused_and_a_ladder_keeps_its_other_orders():
    trials = simulated(n_trials=1, n_channels=3)[0]
    with pytest.raises(ValueError, match="order 4 is above the number of signals, 3"):
        SIM(4).fit(trials)
    with pytest.raises(ValueError, match="3 frames"):
        PPCA(1).fit(trials.isel(time=slice(3)))
    with pytest.raises(ValueError, match="mostly negative"):
        SIM(1, nonnegative=True).fit(trials - 5)
    with pytest.raises(ValueError, match="no gaps"):
        AMM(1, fitter="fada").fit(trials.where(trials["time"] != 4))
    assert list(np.isfinite(laps(PPCA(), trials, (2, 4)))) == [True, False]
