import matplotlib.pyplot as plt
import numpy as np
import pytest

import bayesmotion as bm


@pytest.mark.parametrize("method", ["map", "laplace"])
def test_each_state_is_drawn_at_its_level_over_its_share(method):
    rng, steps = np.random.default_rng(0), np.repeat([0.0, 10, 4], [10, 20, 10])
    values = rng.normal(0, 0.3, (6, 40, 2)) + np.c_[0 * steps, steps]
    trials = bm.as_trials(values, channels=["noise", "knee"], units="deg")
    fit = bm.HMM(3).fit(trials, method, draws=50, random_seed=0, progressbar=False)
    ax, _ = bm.plot_states(fit)
    assert ax.get_title("left") == "knee (°)"
    lines, means = (np.array(drawn.get_segments()) for drawn in ax.collections)
    np.testing.assert_allclose(lines[..., 1], values[..., 1], atol=1e-9)
    np.testing.assert_allclose(means[..., 0], [[0, 0.25], [0.25, 0.75], [0.75, 1]], atol=0.01)
    np.testing.assert_allclose(means[:, 0, 1], [0, 10, 4], atol=0.2)
    assert len(ax.patches) == (method == "laplace")
    plt.close(ax.figure)
