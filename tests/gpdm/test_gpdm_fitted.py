import numpy as np
import pytest
import xarray as xr

import bayesmotion as bm

QUIET = {"progressbar": False}
NOISE, PERIOD = 0.5, 20


def cycles(lengths, seed, noise=NOISE):
    """Channels around 100 that bend over circles of several sizes."""
    mixing, offset = np.random.default_rng(0).normal(size=(2, 8)), np.arange(8)
    rng, trials = np.random.default_rng(seed), []
    for n in lengths:
        angle = 2 * np.pi * (np.arange(n) / PERIOD + rng.random())
        path = rng.uniform(0.8, 1.2) * np.c_[np.cos(angle), np.sin(angle)]
        trials.append(100 + 10 * np.sin(path @ mixing + offset) + noise * rng.normal(size=(n, 8)))
    return bm.as_trials(trials, rate=50, units="mm")


def hide(trials):
    shown = trials.copy()
    shown[:, 8:12] = np.nan
    shown[0, :, 2] = shown[1, 15:25, :3] = shown[2, :2] = np.nan
    return shown


@pytest.fixture(scope="module")
def truth():
    return cycles([40, 30, 35, 40, 30, 40], seed=1).assign_coords(trial=list("abcdef"))


@pytest.fixture(scope="module")
def fit(truth):
    return bm.GPDM(2).fit(hide(truth), **QUIET)


@pytest.mark.parametrize("is_new", [False, True])
def test_gaps_are_filled_with_honest_intervals(fit, truth, is_new):
    truth = cycles([30, 40, 35, 30], seed=2) if is_new else truth
    shown = hide(truth)
    result = bm.gpdm.reconstruct(fit, shown if is_new else None, **QUIET)
    gaps, seen = (shown.isnull() & truth.notnull()).values, shown.notnull().values
    for version in ("reconstruction", "filled"):
        errors = (result[version].values - truth.values)[gaps]
        assert errors.std() < 2 * NOISE
        assert 0.8 < np.mean(np.abs(errors) < 1.645 * result[f"{version}_sd"].values[gaps]) < 0.98
        assert (result[version].isnull().values == truth.isnull().values).all()
    assert (result["filled"].values[seen] == truth.values[seen]).all()
    assert not result["filled_sd"].values[seen].any()
    assert np.isfinite(result["sd_inflation"]).all()
    assert bm.as_trials(result["filled"]).shape == truth.shape


def test_a_saved_fit_says_the_same(fit, tmp_path):
    bm.save(fit, tmp_path / "fit.nc")
    new = cycles([12], seed=3)
    for call in (
        lambda f: bm.gpdm.reconstruct(f, adjust=False, **QUIET),
        lambda f: bm.gpdm.project(f, new, **QUIET),
        lambda f: bm.gpdm.generate(f, 2, random_seed=0),
    ):
        xr.testing.assert_allclose(call(bm.load(tmp_path / "fit.nc")), call(fit))


def test_fitted_trials_project_onto_their_own_paths_in_any_channel_order(fit, truth):
    projected = bm.gpdm.project(fit, hide(truth)[:, :, ::-1], **QUIET)
    frames = projected["latent"].values[projected["latent"].notnull().values].reshape(-1, 2)
    assert np.abs(frames - fit["mode"]["latent"].values).max() < 0.05
    assert projected["converged"].all() and list(projected["trial"].values) == list("abcdef")
    assert projected["latent_sd"][:, 9].mean() > projected["latent_sd"][:, 27].mean()


def test_a_movement_played_backwards_is_less_likely(fit):
    forwards = cycles([30], seed=4).values[0]
    scores = bm.gpdm.project(fit, [forwards, forwards[::-1]], **QUIET)["log_likelihood"]
    assert scores[0] > scores[1] + 20


def test_tiny_trials_and_a_channel_that_was_never_recorded(fit):
    truth = cycles([1, 2, 30], seed=5)
    shown = truth.copy()
    shown[:, :, 4] = np.nan
    result = bm.gpdm.reconstruct(fit, shown, **QUIET)
    assert np.nanmax(np.abs(result["filled"].values - truth.values)) < 6 * NOISE
    assert np.isfinite(result["sd_inflation"].sel(kind="missing channel")).all()


def test_constant_and_copied_channels_are_restored():
    trials = [np.c_[t, np.full(len(t), 7.0), -2 * t[:, 0]] for t in cycles([25, 25], 6).values]
    trials[0][5:8] = np.nan
    filled = bm.gpdm.reconstruct(bm.GPDM(2).fit(trials, **QUIET), **QUIET)["filled"].values
    np.testing.assert_allclose(filled[..., 8], 7)
    np.testing.assert_allclose(filled[..., 9], -2 * filled[..., 0])


@pytest.mark.parametrize("wraps_in_fit", [True, False])
@pytest.mark.parametrize(("low", "units"), [(-180, "deg"), (0, "")])
def test_angles_are_filled_on_the_recorded_turn(wraps_in_fit, low, units):
    continuous = cycles([25, 25], 6).values - 100
    continuous[..., 0] += low + 360 - np.median(continuous[..., 0])
    wrapped = continuous.copy()
    wrapped[..., 0] = (wrapped[..., 0] - low) % 360 + low
    shown = wrapped.copy()
    clear = np.abs(continuous[..., 0] - low - 360) > 3  # of the cut, by more than the error
    shown[..., 0][clear & (np.arange(25) % 3 == 1)] = np.nan
    if not wraps_in_fit:
        continuous[..., 0] -= 360 * (continuous[..., 0].mean() > low + 360)
    fitted = bm.as_trials(shown if wraps_in_fit else continuous, units=units)
    fit = bm.GPDM(2).fit(fitted, **QUIET)
    result = bm.gpdm.reconstruct(fit, None if wraps_in_fit else shown, adjust=False, **QUIET)
    for version in ("reconstruction", "filled"):
        assert np.abs(result[version].values - wrapped).max() < 6 * NOISE


def test_left_out_channels_that_new_trials_contradict_are_not_invented():
    def extended(t, constant, source):
        return np.c_[t, np.full(len(t), constant), 2 * t[:, source], -t[:, 0], np.nan * t[:, 0]]

    fit = bm.GPDM(2).fit([extended(t, 7.0, 0) for t in cycles([25, 25], 6).values], **QUIET)
    new = extended(cycles([25], 7).values[0], 3.0, 1)
    new[5:8] = np.nan
    with pytest.warns(bm.FitWarning, match="left out channel_8, channel_9 as"):
        result = bm.gpdm.reconstruct(fit, new, adjust=False, **QUIET)
    for name in ("filled", "filled_sd", "reconstruction", "reconstruction_sd"):
        assert list(np.flatnonzero(result[name][0, 6].isnull())) == [8, 9, 11]
    np.testing.assert_array_equal(result["filled"][0, :5], new[:5])


def test_editing_the_trials_afterwards_leaves_the_fit_alone():
    trials = cycles([15, 15], 6)
    fit = bm.GPDM(2).fit(trials, **QUIET)
    before = bm.gpdm.mean_trajectory(fit)
    trials[0] += 5
    xr.testing.assert_equal(bm.gpdm.mean_trajectory(fit), before)


def test_trajectories_keep_cycling(fit, truth):
    forecast = bm.gpdm.mean_trajectory(fit, 62, trial="d", frame=-2)
    assert forecast.dims == ("time", "channel") and forecast["unit"].values[0] == "mm"
    assert np.std(forecast.values[2:22] - truth.sel(trial="d").values[-PERIOD:]) < 3 * NOISE
    assert forecast[-PERIOD:].std("time").mean() > 0.7 * truth.std("time").mean()
    drawn = bm.gpdm.generate(fit, 20, 15, trial="d", frame=-2, space="latent", random_seed=0)
    spread = drawn.std("trial").mean("latent_dim")
    assert spread[1] < 1e-9 < spread[2] < spread[14]
    random = bm.gpdm.generate(fit, 8, random_seed=0)
    lengths = truth["n_frames"].sel(trial=random["start_trial"].values)
    assert (random["n_frames"].values == lengths.values).all() and (random["rate"] == 50).all()


def test_a_path_that_runs_away_ends_with_a_warning():
    growth = [np.exp(np.arange(20) / 8 + shift)[:, None] ** [1, 1.2, 0.8] for shift in (0, 0.2)]
    fit = bm.GPDM(1).fit(bm.as_trials(growth, units="mm"), **QUIET)
    with pytest.warns(bm.FitWarning, match="left the fitted movements"):
        path = bm.gpdm.mean_trajectory(fit, 5000)
    assert 20 < len(path) < 5000 and np.isfinite(path).all()


def test_kfold_scores_each_trial_under_a_fit_without_it():
    trials = cycles([25] * 4, seed=7).assign_coords(subject=("trial", [0, 0, 1, 1]))
    scored = bm.gpdm.kfold(bm.GPDM(2).fit(trials, **QUIET), by="subject", **QUIET)
    assert len(set(scored["fold"].values[:2])) == 1 and scored["fold"][0] != scored["fold"][2]
    alone = bm.gpdm.project(bm.GPDM(2).fit(trials[:2], **QUIET), trials[2:], **QUIET)
    np.testing.assert_allclose(scored["log_likelihood"][2:], alone["log_likelihood"], atol=15)
    too_small = bm.gpdm.kfold(bm.GPDM(1).fit(trials, **QUIET), by="subject", **QUIET)
    assert scored["elpd"] > too_small["elpd"] and scored["rmse"].mean() < too_small["rmse"].mean()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: bm.gpdm.project(fit, np.ones((5, 3))), "lack the channels"),
        (lambda fit: bm.gpdm.mean_trajectory(fit, trial="z"), "no trial labelled"),
        (lambda fit: bm.gpdm.mean_trajectory(fit, frame=-1), "two fitted frames"),
        (lambda fit: bm.gpdm.generate(fit, space="joint"), "space"),
        (lambda fit: bm.gpdm.generate(fit, 0), "n_trials"),
        (lambda fit: bm.gpdm.kfold(fit, by="subject"), "coordinate"),
        (lambda fit: bm.gpdm.kfold(fit, by="rate"), "two values"),
        (lambda fit: bm.gpdm.reconstruct(fit["mode"]), "result of bayesmotion"),
    ],
)
def test_bad_input_is_refused(fit, call, message):
    with pytest.raises(ValueError, match=message):
        call(fit)
