import os
import warnings

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter1d

import bayesmotion as bm
from bayesmotion import NMF, SpaceByTime
from bayesmotion.cli import main
from bayesmotion.primitives import (
    extract_primitives,
    held_out_likelihood,
    match_primitives,
    reconstruct,
    select_model,
    vaf_knee,
    vaf_threshold,
)

QUIET = {"random_seed": 0, "progressbar": False}
BURSTS = np.exp(-0.5 * ((np.linspace(0, 1, 24)[:, None] - [0.3, 0.7]) / 0.12) ** 2)


def emg(n_trials=6):
    rng = np.random.default_rng(0)
    clean = BURSTS @ rng.random((n_trials, 2, 5)) ** 2
    return bm.as_trials(
        clean + 0.02 * rng.normal(size=clean.shape), subject=np.arange(n_trials) // 2
    )


@pytest.fixture(scope="module")
def selection():
    families = {"temporal": "temporal_nmf", "modules": SpaceByTime(1, 1, noise="signal_dependent")}
    return select_model(emg(), families, range(1, 4), draws=50, **QUIET)


def test_the_table_finds_the_generator_and_adds_up(selection):
    table = selection["comparison"]
    assert table["lap"].dims == ("family", "order") and table["valid"].all()
    assert table["probability"].sel(family="temporal", order=2) > 0.99
    assert float(table["probability"].sum()) == pytest.approx(1)
    xr.testing.assert_allclose(
        table["lap"], table["log_likelihood"] + table["log_prior"] + table["log_volume"]
    )
    assert float(selection["best/fit/lap"]) == pytest.approx(float(table["lap"].max()))
    assert match_primitives(BURSTS.T, selection, shifts="none")["mean_similarity"] > 0.99
    assert len(az.summary(selection["best"], var_names="sources", kind="stats")) == 2 * 24


def test_a_loaded_selection_serves_like_a_fresh_one(selection, tmp_path):
    bm.save(selection, tmp_path / "selection.nc")
    loaded = bm.load(tmp_path / "selection.nc")
    xr.testing.assert_identical(loaded, selection)
    assert "temporal with 2 primitives" in bm.summary(loaded)
    assert float(abs(reconstruct(loaded) - emg()).mean()) < 0.02


def test_a_family_does_not_depend_on_its_company(selection):
    alone = select_model(emg(), {"temporal": "temporal_nmf"}, range(1, 4), method="map", **QUIET)
    np.testing.assert_array_equal(alone["comparison/lap"][0], selection["comparison/lap"][0])


@pytest.mark.parametrize("families", [["temporal_nmf"], ["ppca", "space_by_time"]])
def test_a_mirrored_channel_adds_no_evidence_and_is_reconstructed(families):
    values = emg().values
    mirrored = np.dstack([values, 2 - values[..., :1]])
    without, found = (select_model(v, families, [2], draws=5, **QUIET) for v in (values, mirrored))
    np.testing.assert_allclose(found["comparison/lap"], without["comparison/lap"])
    assert np.abs(reconstruct(found).values - mirrored)[..., -1].mean() < 0.3


@pytest.mark.parametrize(("orders", "advice"), [([1, 2], "higher"), ([2, 3], "lower")])
def test_a_best_order_at_the_edge_is_warned_about(orders, advice):
    with pytest.warns(bm.FitWarning, match=f"edge of the range: try {advice}"):
        found = select_model(emg(), "temporal_nmf", orders, method="map", **QUIET)
    assert "edge" in bm.summary(found)


def test_failed_fits_are_marked_and_the_rest_kept():
    with pytest.warns(bm.FitWarning, match="nmf failed at order 6"):
        table = select_model(emg(), "nmf", [1, 2, 6], method="map", **QUIET)["comparison"]
    assert table["valid"].values.tolist() == [[True, True, True, False]]
    assert table["probability"].values[0, 3] == 0
    assert "number of channels" in table["failure"].values[0, 3]


@pytest.mark.parametrize("width", [0.01, 2.0])
def test_noise_has_no_primitives(width, tmp_path):
    noise = gaussian_filter1d(np.random.default_rng(0).normal(size=(10, 90, 6)), width, axis=1)
    families = ["ppca", "ica", "sim", "amm", "synchronous_ppca"]
    found = select_model(noise[:, 20:70], families, [1, 2], draws=10, **QUIET)
    assert found["comparison"].attrs["best_order"] == found["posterior"].sizes["source"] == 0
    bm.save(found, tmp_path / "noise.nc")
    assert bm.summary(loaded := bm.load(tmp_path / "noise.nc")).startswith("No primitives")
    assert (
        not bm.plot_sources(loaded)[0].lines and (bm.project_primitives(loaded)["vaf"] < 0.5).all()
    )
    plt.close("all")


def test_rectified_noise_has_no_synergies_however_faint():
    noise = gaussian_filter1d(np.random.default_rng(1).normal(size=(10, 90, 6)), 2.0, axis=1)
    found = select_model(abs(noise[:, 20:70]), "nmf", [1, 2, 3], method="map", **QUIET)
    assert found["comparison/probability"].sel(order=0) > 0.8


def test_synergies_are_counted_through_smooth_noise_that_differs_by_muscle():
    rng = np.random.default_rng(0)
    bursts = np.exp(
        -0.5
        * ((np.linspace(0, 1, 60)[:, None] - rng.normal([0.2, 0.5, 0.8], 0.03, (8, 1, 3))) / 0.08)
        ** 2
    )
    noise = gaussian_filter1d(rng.normal(size=(8, 60, 10)), 1.5, axis=1) * rng.uniform(
        0.03, 0.2, 10
    )
    found = select_model(
        bursts @ rng.random((3, 10)) ** 2 + noise, "nmf", range(1, 6), method="map", **QUIET
    )
    assert (
        found["comparison"].attrs["best_order"]
        == found["comparison"].attrs["recommended_order"]
        == 3
    )
    # A surplus synergy has more evidence where it is faint than where least squares starts it.
    fresh = NMF(5).bind(bm.as_trials(found["best/observed_data/y"])).solution.evidence.lap
    assert found["comparison/lap"].sel(order=5) > fresh + 1
    vaf = found["comparison/vaf"].sel(family="nmf", order=3)
    assert float(vaf) == pytest.approx(float(found["best/fit/vaf"]), abs=1e-3)


def test_where_the_evidence_keeps_rising_a_small_order_is_recommended():
    rng, sizes = np.random.default_rng(0), np.array([1, 0.7, 0.08, 0.06, 0.04, 0.03])
    values = (rng.normal(size=(40, 6)) * sizes) @ rng.normal(size=(8, 6, 12))
    with pytest.warns(bm.FitWarning, match="edge"):
        found = select_model(
            values + 1e-3 * rng.normal(size=values.shape),
            "ppca",
            range(1, 5),
            method="map",
            **QUIET,
        )
    assert found["choices/order"].sel(
        family="ppca", rule=["lap", "recommended"]
    ).values.tolist() == [4, 2]
    text = bm.summary(found)
    assert "still rising" in text and "Recommended: 2 primitives" in text and "1.00" not in text
    np.testing.assert_array_equal(
        bm.plot_prediction(found).lines[0].get_ydata(), found["prediction/explained"]
    )
    plt.close("all")


def test_a_summary_claims_no_more_than_was_compared():
    rng = np.random.default_rng(0)
    own = rng.random((2, 8)) ** 2 * rng.lognormal(0, 0.1, (6, 2, 8))
    values = BURSTS @ own + rng.normal(0, 0.02, (6, 24, 8))
    values[..., -1] = abs(rng.normal(0, 0.7, (6, 24)))  # a large muscle that acts alone
    trials = bm.as_trials(values, subject=np.arange(6))
    found, pooled = (
        select_model(trials, NMF(1, pooled=pooled), [1, 2, 3], method="map", **QUIET)
        for pooled in (False, True)
    )
    lap, lines = found["comparison/lap"].values[0], bm.summary(found).splitlines()
    assert 0 < lap[2] - lap[3] < 10 < lap[2] - lap[1]
    assert "probability" not in lines[0] and lines[1].startswith("Orders 2 and 3 remain plausible")
    text = bm.summary(pooled)
    assert "2 primitives (probability" in text and text.count("probability") == 1
    assert "A VAF of 90% takes 3" in text
    assert "2 to 2" not in text and "Orders above the evidence's best are not considered" in text


def test_a_nonnegative_synergy_is_never_flipped():
    synergies = np.array([[1, 1, 0, 0, 0.2], [0, 0.5, 1, 0.5, 0]])
    found = match_primitives(
        synergies[:1], np.array([1 - synergies[0], [1, 0.3, 0.3, 0, 0]]), shifts="none"
    )
    assert found["match"].item() == found["sign"].item() == 1


@pytest.mark.parametrize("family", ["sim", "synchronous_ppca", "nmf"])
def test_arviz_summarises_a_selection_by_its_best_sources(family):
    rng = np.random.default_rng(0)
    values = BURSTS * rng.uniform(0.5, 1.5, (6, 1, 2)) @ rng.random((2, 5)) ** 2
    found = select_model(rng.normal(values, 0.02), family, [2], draws=20, **QUIET)
    assert az.summary(found).index.str.startswith("sources").any()
    assert found["posterior/sources"].equals(found["best/posterior/sources"])


def test_a_study_scores_fadas_own_solution():
    sizes = {"n_sources": 3, "orders": [3], "n_trials": 8, "n_frames": 40}
    study = bm.order_study("amm", 0.05, 1, families=["fada", "amm"], **sizes, **QUIET)
    assert study["similarity"].sel(family="fada") < 0.7 < study["similarity"].sel(family="amm")


def test_mixtures_are_compared_over_smoothness_beside_a_family_that_cannot_fit():
    trials = bm.simulate.mixture("sim", 2, n_trials=6, n_frames=40, cutoff=3, random_seed=0)
    with pytest.warns(bm.FitWarning, match="non-negative"):
        found = select_model(
            trials, ["ppca", "sim", "nmf"], [1, 2, 3], smoothness=[3, 12], method="map", **QUIET
        )
    best = found["comparison"].to_dataset().sel(family="sim", order=2)
    assert best["probability"] > 0.9 and best["smoothness"] == 3
    by_cutoff = found["smoothness/lap"].sel(family="sim", order=2).values
    assert float(best["lap"]) == pytest.approx(np.logaddexp(*by_cutoff) - np.log(2))


def test_held_out_likelihood_peaks_at_the_truth_and_keeps_people_together():
    scores = held_out_likelihood(NMF(1, form="temporal"), emg(), [1, 2, 4], folds=3, **QUIET)
    assert scores.sum("trial").idxmax() == 2
    assert (scores["fold"].values[::2] == scores["fold"].values[1::2]).all()
    with warnings.catch_warnings(action="ignore"):
        found = select_model(emg(), "temporal_nmf", [1, 2], folds=2, method="map", **QUIET)
    assert found["choices/order"].sel(rule="held_out") == 2


def test_the_vaf_rules():
    curves = [
        [0.5, 0.75, 0.92, 0.93, 0.94],
        [0.1, 0.2, 0.3, 0.4, 0.5],
        [np.nan, 0.5, 0.6, 0.9, 0.91],
        [np.nan] * 5,
    ]
    vaf = xr.DataArray(curves, dims=("family", "order"), coords={"order": range(1, 6)})
    np.testing.assert_array_equal(vaf_threshold(vaf), [3, np.nan, 4, np.nan])
    np.testing.assert_array_equal(vaf_knee(vaf), [3, np.nan, 4, np.nan])


def test_matching_goes_by_channel_names_and_reports_the_unmatched():
    values = np.random.default_rng(0).random((3, 6))
    first = xr.DataArray(values, dims=("source", "channel"), coords={"channel": list("abcdef")})
    found = match_primitives(first, 5 * first[[2, 0], ::-1])
    assert found["match"].values.tolist() == [1, -1, 0]
    assert float(found["mean_similarity"]) == pytest.approx(2 / 3)
    assert match_primitives(BURSTS.T, np.roll(BURSTS.T, 2, axis=1))["normalised_similarity"] > 0.999


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: select_model(emg(), ["pca"]), "a family must be one of"),
        (lambda: select_model(emg(), ["nmf", NMF(1)]), "two families are called 'nmf'"),
        (lambda: select_model(emg(), NMF), "not the class NMF"),
        (lambda: select_model(emg(), bm.HMM(2)), "a family is a name .* not HMM"),
        (lambda: select_model(emg(), "nmf", "1-3"), "not '1-3'"),
        (lambda: select_model(emg(), "nmf", folds=2.5), "folds must be a whole number"),
        (lambda: match_primitives(BURSTS.T, xr.Dataset()), "needs the variable sources"),
        (lambda: select_model(emg(), "nmf", [-1, 1]), "each of orders"),
        (lambda: select_model(emg(), "nmf", range(1, 10**12)), "up to 100"),
        (lambda: select_model(emg(), "nmf", smoothness=3), "none of the families"),
        (lambda: select_model(emg(), "nmf", folds=7), "at least 7 trials"),
        (lambda: select_model(-emg(), "nmf"), "no model could be fitted: synergies need"),
        (lambda: extract_primitives(emg(), "nmf"), "give n_sources"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_plots_show_the_results_numbers(selection):
    evidence = selection["comparison/lap"].values
    np.testing.assert_allclose(
        bm.plot_criteria(selection).lines[0].get_ydata(), evidence[0] - evidence.max()
    )
    assert ">.99" in [text.get_text() for text in bm.plot_probabilities(selection).texts]
    mean = selection["best/posterior/sources"].mean(("chain", "draw"))
    np.testing.assert_allclose(bm.plot_sources(selection)[1].lines[0].get_ydata(), mean[1])
    given = plt.subplots(len(mean))[1]
    assert list(bm.plot_sources(selection, axes=given)) == [*given] and given[1].lines
    assert len(bm.plot_weights(selection)[0].lines[0].get_xdata()) == 6 * 5
    with pytest.raises(ValueError, match="no delays"):
        bm.plot_delays(selection)
    delayed = extract_primitives(emg(), "time_varying", 1, n_basis=6, draws=20, **QUIET)
    assert len(bm.plot_delays(delayed)) == len(bm.plot_sources(delayed)[0].images) == 1
    plt.close("all")


def test_the_command_saves_a_selection_and_its_figure(tmp_path, capsys):
    for i, trial in enumerate(emg().values):
        pd.DataFrame(trial, columns=list("abcde")).to_csv(tmp_path / f"{i}.csv", index=False)
    result, figure = (os.fspath(tmp_path / name) for name in ("out.nc", "out.png"))
    options = ["--families", "temporal_nmf", "--orders", "1-3", "-o", result, "--figure", figure]
    assert main(["primitives", f"{tmp_path}/*.csv", *options]) == 0
    assert "temporal_nmf with 2 primitives" in capsys.readouterr().out
    assert bm.load(result)["best/posterior"].sizes["source"] == 2
    assert plt.imread(figure).std() > 0


@pytest.mark.parametrize(("settings", "n_pairs"), [({}, 9), ({"n_spatial": 2}, 6)])
def test_space_by_time_by_name_has_the_modules_asked_for(settings, n_pairs):
    trials = np.random.default_rng(0).random((6, 20, 5))
    fit = bm.extract_primitives(trials, "space_by_time", 3, method="map", **settings, **QUIET)
    assert fit["posterior"].sizes["source"] == n_pairs
