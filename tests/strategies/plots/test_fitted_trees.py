"""The figures of trees that the model grew, which group strategies and end in people."""

from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pytest

import bayesmotion as bm

QUICK = {"draws": 10, "random_seed": 0, "progressbar": False}


def movements(n_strategies, n_each):
    rng, n_trials = np.random.default_rng(0), n_strategies * n_each
    waves = np.sin(np.linspace(0, np.pi, 20)[:, None] * np.arange(1, 5))
    weights = rng.normal(size=(n_strategies, 4, 4)).repeat(n_each, axis=0)
    weights += rng.normal(0, 0.1, weights.shape)
    return waves @ weights + rng.normal(0, 0.1, (n_trials, 20, 4))


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def people():
    """Two strategies, each of which is used by 12 people."""
    names = [f"$P{i % 12}^$" for i in range(48)]
    return bm.find_strategies(bm.as_trials(movements(2, 24), subject=names), **QUICK)


@pytest.fixture(scope="module")
def many():
    """Nine strategies."""
    return bm.find_strategies(movements(9, 5), n_strategies=9, max_depth=1, **QUICK)


def texts(ax):
    ax.figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in ax.texts]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert all(ax.figure.bbox.contains(box.x1, box.y1) for box in boxes)
    return [text.get_text() for text in ax.texts]


def test_people_are_counted_and_named_when_their_strategy_is_opened(people):
    assert texts(bm.plot_tree(people)).count("12 people") == 2
    assert "12 people" not in texts(bm.plot_tree(people, unsupported=False))
    assert sum(t.startswith("12 people: ") for t in texts(bm.plot_tree(people, by="subject"))) == 2
    named = [text for text in texts(bm.plot_tree(people, node=1)) if ", subject" in text]
    assert len(named) == 12
    for text in named:
        member = people["tree/member"].values[int(text.split(",")[0].removeprefix("node "))]
        (person,) = set(people["tree"]["subject"].values[member])
        assert text.replace("\\", "").endswith(f"subject {person} (n=2)")


def test_every_strategy_is_shown_however_they_group(many):
    names = [f"strategy {k} (n=5)" for k in range(9)]
    assert set(names) <= set(texts(bm.plot_tree(many)))
    assert [text.get_text() for text in bm.plot_latent(many).get_legend().get_texts()][:-1] == names
    assert all(f"strategy {k} (node " in bm.summary(many) for k in range(9))


def test_the_bars_are_the_probabilities_of_the_counts(people):
    heights = [bar.get_height() for bar in bm.plot_strategy_count(people).patches]
    np.testing.assert_allclose(heights, people["counts/probability"])
    assert "The probability of each number of strategies" in bm.report(people)


def test_a_result_without_counts_is_refused(planted):
    with pytest.raises(ValueError, match="no probabilities of counts"):
        bm.plot_strategy_count(planted(8))
