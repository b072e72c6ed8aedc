import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.colors import to_hex

import bayesmotion as bm
from bayesmotion.display import style


def key(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_each_trial_is_one_path_in_its_strategys_colour(planted):
    found = planted(8)
    _, given = plt.subplots()
    assert bm.plot_latent(found, dims=(2, 0), ax=given) is given
    lines = given.collections[0]
    drawn = {
        path.tobytes(): to_hex(color).upper()
        for path, color in zip(lines.get_segments(), lines.get_colors(), strict=True)
    }
    paths = found["nodes/0"]["latent"].values.reshape(8, 12, 3)[..., [2, 0]]
    labels = found["strategies"]["label"].values
    assert drawn == {p.tobytes(): style.color(k) for p, k in zip(paths, labels, strict=True)}
    assert key(given) == ["strategy 0 (n=4)", "strategy 1 (n=4)", "start"]


def test_a_node_shows_its_own_trials_and_only_a_supported_split(planted):
    found = planted(40)
    assert key(bm.plot_latent(found, node=2)) == ["node 5 (n=10)", "node 6 (n=10)", "start"]
    assert key(bm.plot_latent(found, node=5)) == ["all trials (n=10)", "start"]


def test_colouring_by_names_by_numbers_and_by_too_many_names(planted):
    found = planted(400)
    ax = bm.plot_latent(found, by="subject")
    ax.figure.draw_without_rendering()
    looks = {(line.get_color(), line.get_linestyle()) for line in ax.get_legend().get_lines()[:-1]}
    assert len(looks) == 10
    assert bm.plot_latent(found, by="mass").figure.axes[1].get_ylabel() == "mass"
    assert key(bm.plot_latent(found, by="file")) == ["start"]


def test_one_dimension_is_drawn_against_time(planted):
    ax = bm.plot_latent(planted(2, n_latent=1))
    np.testing.assert_array_equal(ax.collections[0].get_segments()[0][:, 0], np.arange(12))


def test_draws_a_gpdm_fit():
    fit = bm.GPDM(2).fit(bm.simulate.two_link(n_trials=4, random_seed=0)[:, ::4], progressbar=False)
    assert key(bm.plot_latent(fit, by="strategy")) == ["down (n=2)", "up (n=2)", "start"]


@pytest.mark.parametrize(
    ("options", "message"), [({"node": 6}, "no latent space"), ({"dims": (0, 3)}, "0 to 2")]
)
def test_a_bad_option_says_what_there_is(planted, options, message):
    with pytest.raises(ValueError, match=message):
        bm.plot_latent(planted(8), **options)
