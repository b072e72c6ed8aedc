import numpy as np
import pytest
import xarray as xr
from scipy import stats
from scipy.spatial.distance import pdist

import bayesmotion as bm
from bayesmotion.strategies.comparisons import (
    cluster_coherence,
    compare_latent_spaces,
    correlate_latents,
)
from bayesmotion.strategies.comparisons.nodes import Tree, at_phases
from bayesmotion.strategies.comparisons.sample import Sample
from bayesmotion.strategies.summary.latents import describe


def arrays(found):
    positions, latent = Tree.of(found).latent(0)
    curves = Sample.within(found, positions).curves
    subject = found["observed_data/subject"].values[positions]
    for name in np.unique(subject):
        curves[subject == name] -= curves[subject == name].mean(axis=(0, 1))
    return latent, at_phases(curves, latent.shape[1])


def test_each_table_has_a_summary_that_survives_saving(found, tmp_path):
    correlations = correlate_latents(found)
    strongest = abs(correlations["trial_correlation"][0]).idxmax().item()
    assert strongest in describe(correlations).splitlines()[3]
    for result, name in (
        (correlations, "correlation"),
        (cluster_coherence(found), "distance"),
        (compare_latent_spaces(found, 1), "ratio"),
    ):
        bm.save(result, path := tmp_path / f"{name}.nc")
        assert any(f"{v:.3g} (" in describe(bm.load(path)) for v in result[name].values.flat)


def test_correlations_are_pearsons(found, loaded):
    result, (latent, curves) = correlate_latents(found), arrays(found)
    xr.testing.assert_identical(result, correlate_latents(loaded))
    x, y = latent[..., 1], curves[..., 6]
    for name, pair in {
        "correlation": (x.ravel(), y.ravel()),
        "trial_correlation": ((x - x.mean(0)).ravel(), (y - y.mean(0)).ravel()),
        "pair_correlation": (pdist(x), pdist(y)),
    }.items():
        assert float(result[name][1, 6]) == pytest.approx(np.corrcoef(*pair)[0, 1])
        assert (result[f"{name}_lower"] < result[name]).all()
        assert (result[name] < result[f"{name}_upper"]).all()


def test_a_joints_correlation_is_that_of_the_best_regression(found):
    latent, curves = arrays(found)
    x, y = (
        np.c_[curves[..., :3].reshape(-1, 3), np.ones(latent[..., 0].size)],
        latent[..., 0].ravel(),
    )
    expected = np.corrcoef(x @ np.linalg.lstsq(x, y)[0], y)[0, 1]
    assert float(correlate_latents(found, "joint")["correlation"][0, 0]) == pytest.approx(expected)


def test_intervals_leave_out_whole_people(lifts, found):
    latent, curves = arrays(found)
    subject = lifts["subject"].values[Tree.of(found).latent(0)[0]]
    without = [
        np.corrcoef(latent[subject != s, :, 0].ravel(), curves[subject != s, :, 4].ravel())[0, 1]
        for s in np.unique(subject)
    ]
    result = correlate_latents(found).isel(latent_dim=0, channel=4)
    reach = np.arctanh(result["correlation_upper"]) - np.arctanh(result["correlation"])
    assert float(reach) == pytest.approx(stats.t.ppf(0.95, 9) * 3 * np.arctanh(without).std())


def test_coherence_is_the_rms_distance_from_the_mean_trajectory(found):
    result, tree = cluster_coherence(found), Tree.of(found)
    curves = Sample.within(found, tree.member[0]).curves[tree.member[1] & (tree.probability(0) > 0)]
    assert float(result["distance"][1]) == pytest.approx(np.sqrt(curves.var(0, ddof=1).mean()))
    assert (result["relative"][1:3] < 1).all()
    assert (result["latent_distance_lower"] < result["latent_distance_upper"])[:3].all()


def test_a_local_space_reconstructs_its_trials_better_and_a_copy_of_the_global_does_not(found):
    stoops = Tree.of(found).strategies(None)[1]
    result = compare_latent_spaces(found, stoops)
    assert result["ratio_lower"] < result["ratio"] < 1
    assert float(result["ratio"]) == pytest.approx(float(result["error"][1] / result["error"][0]))
    same = found.copy()
    same[f"nodes/{stoops}"] = found["nodes/0"].to_dataset()
    assert float(compare_latent_spaces(same, stoops)["ratio"]) == pytest.approx(1)
    with pytest.raises(ValueError, match="global one"):
        compare_latent_spaces(found, 0)
