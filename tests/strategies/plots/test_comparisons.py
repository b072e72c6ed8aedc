import matplotlib.pyplot as plt
import numpy as np
import pytest

import bayesmotion as bm
from bayesmotion import (
    plot_correlations,
    plot_differences,
    plot_joint_differences,
)
from bayesmotion.strategies.comparisons import compare_strategies, correlate_latents, exemplars
from bayesmotion.strategies.plots.exemplars import plot_exemplars
from bayesmotion.strategies.plots.motions import animate, plot_poses


@pytest.fixture(scope="module")
def found():
    lifts = bm.simulate.lifts(stance="narrow", n_repetitions=4, random_seed=0)
    yield bm.find_strategies(lifts, n_strategies=2, max_depth=1, progressbar=False)
    plt.close("all")


def test_joints_are_drawn_by_their_distance_and_the_title_says_simulated(found):
    comparison = compare_strategies(found)
    ax, _ = plot_joint_differences(comparison, most=3)
    top = comparison.sortby("included", ascending=False).isel(joint=slice(3))
    assert [label.get_text() for label in ax.get_yticklabels()] == top["joint"].values.tolist()
    np.testing.assert_array_equal(ax.lines[0].get_xdata(), top["included"])
    assert "simulated" in ax.figure.get_suptitle()


def test_differences_and_exemplars_are_drawn_in_the_channels_units(found):
    comparison, name = compare_strategies(found), "left_knee_flexion"
    (ax,) = plot_differences(comparison, name)
    np.testing.assert_array_equal(
        ax.lines[1].get_ydata(), comparison["difference"].sel(channel=name)
    )
    assert ax.get_title("left") == "left_knee_flexion (°)"
    for axes in (plot_differences(comparison), plot_exemplars(found)):
        assert "knee_flexion" in axes[0].get_title("left")
    result = exemplars(found)
    (ax,) = plot_exemplars(result, name)
    for line, drawn in zip(ax.lines, ("generated/motion", "observed_data/trials"), strict=False):
        np.testing.assert_allclose(line.get_ydata()[:50], result[drawn].sel(channel=name)[0, :50])
    with pytest.raises(ValueError, match="channels must be among"):
        plot_differences(comparison, "elbow")
    with pytest.raises(ValueError, match="compare_strategies"):
        plot_differences(found)


def test_each_latent_variable_has_a_panel(found):
    correlations = correlate_latents(found, "joint")
    axes = plot_correlations(correlations, "pair_correlation")
    drawn = [ax.lines[0].get_xdata() for ax in axes]
    np.testing.assert_array_equal(drawn, correlations["pair_correlation"])


def test_a_planar_arm_is_drawn_at_its_true_lengths():
    arm = bm.simulate.two_link(0.6, 0.1, n_trials=2, random_seed=0)
    for ax in plot_poses(arm, n_poses=3)[0]:
        bones = ax.lines[0].get_xydata().reshape(-1, 3, 2)
        expected = arm["upper_arm_length"][0], arm["forearm_length"][0]
        np.testing.assert_allclose(np.linalg.norm(bones[:, 1] - bones[:, 0], axis=1), expected)
    with pytest.raises(ValueError, match="no skeleton"):
        plot_poses(arm.drop_attrs())


def test_the_animation_stands_the_lifters_up(found, tmp_path):
    from PIL import Image

    movie = animate(found, speed=12)
    lines = [ax.lines[0] for ax in movie._fig.axes]
    before = [np.nanmax(line.get_ydata()) for line in lines]
    movie.save(tmp_path / "lifts.gif", writer="pillow", dpi=30)
    assert all(np.nanmax(a.get_ydata()) > b + 0.25 for a, b in zip(lines, before, strict=True))
    with Image.open(tmp_path / "lifts.gif") as image:
        assert image.n_frames > 3


def test_the_default_latent_view_parts_the_strategies_and_shows_poses(found):
    ax = bm.plot_latent(found)
    lines = ax.collections[0]
    starts = np.array([path[0, 1] for path in lines.get_segments()])
    first = (lines.get_colors() == lines.get_colors()[starts.argmax()]).all(axis=1)
    assert starts[first].min() > starts[~first].max()
    assert len(ax.child_axes) == 4
    plain = bm.plot_latent(found, boundaries=False, poses=False)
    assert not plain.child_axes and len(plain.collections) < len(ax.collections)
    assert bm.plot_latent(found, by="subject").child_axes
    assert "without each subject's mean posture" in bm.plot_latent(found, dims=(0, 1)).get_ylabel()


@pytest.mark.parametrize(
    ("plot", "count"),
    [
        (lambda found, axes: plot_joint_differences(compare_strategies(found), axes=axes), 2),
        (lambda found, axes: plot_differences(compare_strategies(found), axes=axes), 4),
        (lambda found, axes: plot_correlations(correlate_latents(found), axes=axes), 3),
        (lambda found, axes: plot_exemplars(found, axes=axes), 4),
        (lambda found, axes: plot_poses(found, n_poses=2, axes=axes), 4),
    ],
)
def test_panels_are_drawn_in_the_given_axes_and_nowhere_else(found, plot, count):
    figure, (other, *given) = plt.subplots(1, 5)
    figures, drawn = plt.get_fignums(), plot(found, given)
    assert list(drawn.flat) == given[:count] and all(ax.lines for ax in drawn.flat)
    assert "simulated" in given[0].get_title("left") and plt.get_fignums() == figures
    assert not (other.lines or figure.legends or figure.get_suptitle())


@pytest.mark.parametrize("latent", [None, 0])
def test_effects_are_drawn_at_their_posterior_quantiles(found, latent):
    found = found.copy()
    found["observed_data"] = (
        found["observed_data"].to_dataset().assign_coords(late=("trial", np.arange(40) % 2))
    )
    effects = bm.strategy_effects(found, "late", latent=latent, draws=50, random_seed=0)
    (ax,) = bm.plot_effects(effects)
    low, middle, high = np.quantile(effects["posterior/effect"], [0.05, 0.5, 0.95])
    np.testing.assert_allclose(ax.lines[0].get_xdata(), [middle])
    np.testing.assert_allclose(ax.collections[0].get_segments()[0][:, 0], [low, high])
