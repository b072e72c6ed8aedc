import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

import bayesmotion as bm


@pytest.fixture(scope="module")
def arm():
    return bm.simulate.two_link(0.75, 0.05, 20, random_seed=0)


def bursts(sizes):
    """A channel for each burst, and no two bursts at once."""
    shapes = np.repeat(np.eye(len(sizes)), 48 // len(sizes), axis=0) * sizes
    return shapes * np.random.default_rng(0).uniform(0.8, 1, (8, 1, len(sizes)))


@pytest.mark.parametrize("sizes", [(1, 1), (1, 1, 1, 1), (1, 1, 0.1)])
def test_the_rule_counts_bursts_even_in_a_small_channel(sizes):
    assert bm.kinematic_synergies(bursts(sizes))["synergies"].sizes["synergy"] == len(sizes)


def test_vaf_is_that_of_the_stored_factors_and_near_the_svds(arm):
    table = bm.kinematic_synergies(arm, n_synergies=2)["synergies"]
    means, weights, activation = (table[n].values for n in ("state_mean", "weights", "activation"))
    assert min(weights.min(), activation.min(), means.min()) >= 0 and means.max() <= 1
    vaf = 1 - ((means - activation @ weights) ** 2).sum() / (means**2).sum()
    power = np.linalg.svd(np.hstack(list(means)), compute_uv=False) ** 2
    assert table["vaf"].item() == pytest.approx(vaf)
    assert 0 <= power[:2].sum() / power.sum() - vaf < 0.005


def test_finds_strategies_and_saves(arm, tmp_path):
    result = bm.kinematic_synergies(arm)
    assert adjusted_rand_score(result["strategies/label"], arm["strategy"]) == 1
    bm.save(result, tmp_path / "synergies.nc")
    loaded = bm.load(tmp_path / "synergies.nc")
    xr.testing.assert_identical(loaded, result)
    assert "Kinematic synergies: 2, by the VAF rule" in bm.summary(loaded)


@settings(max_examples=3)
@given(st.integers(0, 100))
def test_units_order_and_idle_channels_do_not_matter(arm, seed):
    order = np.random.default_rng(seed).permutation(20)
    changed = np.dstack([np.radians(arm.values)[order, :, ::-1], np.ones((20, 60, 1))])
    expected = bm.kinematic_synergies(arm)["synergies/weights"].values[order, :, ::-1]
    weights = bm.kinematic_synergies(changed)["synergies/weights"]
    np.testing.assert_allclose(weights, expected, atol=1e-3)


def test_short_trials_and_gaps(arm):
    values = arm.values.copy()
    values[0, 20:30, 1] = np.nan
    trials = [trial[:: (1, 8)[i % 2]] for i, trial in enumerate(values)]
    result = bm.kinematic_synergies(trials, n_strategies=2, random_seed=0)
    assert adjusted_rand_score(result["strategies/label"], arm["strategy"]) == 1
    assert "Gaps in 1" in bm.summary(result)


def test_bad_requests(arm):
    with pytest.raises(ValueError, match="at most 10"):
        bm.kinematic_synergies(arm, n_synergies=11)
    with pytest.raises(ValueError, match="at least 2 trials"):
        bm.kinematic_synergies(arm[:1])
