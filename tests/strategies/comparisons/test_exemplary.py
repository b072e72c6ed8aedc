import numpy as np
import xarray as xr

import bayesmotion as bm
from bayesmotion.strategies.comparisons import exemplars
from bayesmotion.strategies.summary.exemplars import describe


def test_mean_motions_are_trials_that_start_where_their_strategy_does(
    lifts, found, loaded, tmp_path
):
    result = exemplars(found)
    generated = result["generated"].to_dataset()
    motion = bm.as_trials(generated["motion"])
    expected = lifts[:, 0].groupby("strategy").mean().transpose(..., "channel")
    np.testing.assert_allclose(motion[:, 0], expected, atol=1.0)
    np.testing.assert_allclose(motion["rate"], 50, rtol=0.02)
    assert (generated["lower"] < generated["upper"])[:, : motion["n_frames"].min().item()].all()
    neck = bm.Skeleton.of(motion).positions(motion).sel(point="neck", axis="z")
    assert (neck[:, 0] < neck.max("time") - 0.25).all()

    typical = found["strategies/typical_trial"].values
    np.testing.assert_array_equal(result["observed_data/trials"][:, :50], lifts[typical, :50])
    assert f"trial {typical[0]}" in describe(result)
    xr.testing.assert_allclose(generated, exemplars(loaded)["generated"].to_dataset())
    bm.save(result, tmp_path / "exemplars.nc")
    assert bm.load(tmp_path / "exemplars.nc")["generated/motion"].attrs["skeleton"]


def test_a_nodes_typical_trials_are_its_childrens(found):
    result = exemplars(found, node=1)
    nodes, trials = result["generated/node"].values, result["observed_data/trial"].values
    assert (found["tree/parent_node"][nodes] == 1).all()
    assert found["tree/member"].values[nodes, trials].all()


def test_the_bands_of_one_strategy_cut_in_two_overlap(cut):
    generated = exemplars(cut)["generated"]
    assert (generated["lower"].max("trial") <= generated["upper"].min("trial") + 1e-9).all()
