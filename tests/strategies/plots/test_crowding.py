import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import bayesmotion as bm
from bayesmotion.display.panels import channel_panels


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_many_trials_weights_are_summarised_by_channel():
    trials = bm.simulate.mixture("ppca", 1, n_trials=50, n_channels=40, n_frames=16, random_seed=0)
    fit = bm.PPCA(1).fit(trials, progressbar=False)
    (ax,) = bm.plot_weights(fit)
    median = fit["posterior/weights"].median("trial").squeeze()
    np.testing.assert_allclose(ax.lines[0].get_ydata(), median)
    assert "median" in ax.figure.get_suptitle() and len(ax.get_xticklabels()) == 20


@pytest.mark.parametrize(
    ("units", "title"),
    [("mV mV", "Weights in mV ("), ("mV N", "Weights in the channels' units (")],
)
def test_weights_name_their_unit(units, title):
    trials = bm.simulate.mixture("ppca", 1, n_trials=4, n_channels=2, n_frames=16, random_seed=0)
    fit = bm.PPCA(1).fit(trials.assign_coords(unit=("channel", units.split())), progressbar=False)
    assert bm.plot_weights(fit)[0].figure.get_suptitle().startswith(title)


def test_a_copy_of_a_channel_gives_way_to_other_channels():
    data = xr.Dataset(coords={"channel": list("abc"), "unit": ("channel", [""] * 3)})
    assert channel_panels(data, None, np.array([2.0, 2.0, 1.0]), plt.subplots(2)[1])[0] == [0, 2]


def test_key_poses_without_a_skeleton_name_their_channels():
    trials = bm.as_trials([np.random.default_rng(0).normal(size=(40, 2))], channels=["hip", "knee"])
    first = bm.plot_key_poses(bm.BayesianBinning(0).fit(trials, progressbar=False))[0]
    assert [label.get_text() for label in first.get_yticklabels()] == ["hip", "knee"]
