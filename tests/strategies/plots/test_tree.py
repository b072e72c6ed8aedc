from itertools import combinations

import matplotlib.pyplot as plt
import pytest

import bayesmotion as bm


def texts(ax):
    return [text.get_text() for text in ax.texts]


def test_shows_each_node_its_size_and_its_support(planted):
    ax = bm.plot_tree(planted(40))
    assert {"node 0 (n=40)", "strategy 1 (n=20)", "node 14 (n=5)"} <= set(texts(ax))
    assert [texts(ax).count(p) for p in (">.99", ".87", ".20")] == [1, 2, 4]
    assert "simulated" in ax.get_title("left")


def test_unsupported_splits_are_dashed_or_left_out(planted):
    found = planted(40)
    assert sum(line.is_dashed() for line in bm.plot_tree(found).lines) == 8
    lines = bm.plot_tree(found, unsupported=False).lines
    assert len(lines) == 7 and not any(line.is_dashed() for line in lines)


def test_one_strategy_shows_only_the_split_that_was_rejected(planted):
    ax = bm.plot_tree(planted(40, supported_levels=0))
    assert [line.is_dashed() for line in ax.lines] == [False, True, True]
    assert "strategy 0 (n=40)" in texts(ax)


def test_a_folded_branch_is_marked_and_can_be_opened(planted):
    found = planted(40, supported_levels=3)
    assert texts(bm.plot_tree(found, max_depth=1)).count("+ ") == 2
    names = {text.split(" (")[0] for text in texts(bm.plot_tree(found, node=3)) if "n=" in text}
    assert names == {"node 3", "node 7", "node 8"}


@pytest.mark.parametrize("size", [None, (7, 4)])
@pytest.mark.parametrize(("n", "branching"), [(2, ()), (400, (2,) * 7), (400, (2, 10, 2, 2))])
def test_no_text_overlaps_or_leaves_the_figure(planted, n, branching, size):
    given = None if size is None else plt.subplots(figsize=size, layout="constrained")[1]
    ax = bm.plot_tree(planted(n, branching, supported_levels=5), by="file", ax=given)
    assert given in (None, ax)
    ax.figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in ax.texts]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert all(ax.figure.bbox.contains(box.x1, box.y1) for box in boxes)


def test_names_are_not_read_as_formulas_and_settings_are_untouched(planted):
    before = dict(plt.rcParams)
    ax = bm.plot_tree(planted(2), by="subject")
    ax.figure.draw_without_rendering()
    assert r"\$s_0^\$ (1), \$s_1^\$ (1)" in texts(ax)
    assert dict(plt.rcParams) == before


@pytest.mark.parametrize(
    ("options", "message"), [({"node": 99}, "no node 99"), ({"by": "age"}, "age.*subject")]
)
def test_a_bad_option_says_what_there_is(planted, options, message):
    with pytest.raises(ValueError, match=message):
        bm.plot_tree(planted(8), **options)
