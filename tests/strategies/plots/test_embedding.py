import matplotlib.pyplot as plt
import numpy as np
import pytest

import bayesmotion as bm


@pytest.fixture(scope="module")
def result():
    arm = bm.simulate.two_link(0.5, 0.05, 30, random_seed=0)
    yield bm.jcv(bm.as_trials(arm, name=[f"${i}^" for i in range(30)], cost=["$^$", "b"] * 15))
    plt.close("all")


def key(ax):
    ax.figure.canvas.draw()
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_each_cluster_is_drawn_at_its_embedding(result):
    ax = bm.plot_embedding(result)
    points, labels = result["strategies/embedding"].values, result["strategies/label"].values
    for k, dots in enumerate(ax.collections):
        np.testing.assert_array_equal(dots.get_offsets(), points[labels == k])
    assert key(ax) == ["0 (n=15)", "1 (n=15)"]
    assert "simulated" in ax.get_title("left")


def test_colouring_by_metadata(result):
    assert key(bm.plot_embedding(result, by="strategy")) == ["down (n=15)", "up (n=15)"]
    assert key(bm.plot_embedding(result, by="cost"))[0] == r"\$^\$ (n=15)"
    assert key(bm.plot_embedding(result, by="name")) == []
    assert bm.plot_embedding(result, by="forearm_length").collections[0].colorbar is not None
    with pytest.raises(ValueError, match="not among"):
        bm.plot_embedding(result, by="age")
