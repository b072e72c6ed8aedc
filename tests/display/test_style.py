import matplotlib.pyplot as plt
import pytest
import xarray as xr
from matplotlib.figure import Figure

from bayesmotion.display import style


def test_panels_fill_an_empty_figure_and_too_few_axes_are_refused():
    figure = Figure()
    axes = style.styled_panels(figure, style.grid(3, 2), (4, 4), "x")
    assert list(axes) == figure.axes
    assert [ax.xaxis.get_tick_params()["labelbottom"] for ax in axes] == [False, True, True]
    assert style.styled_panels(axes[1], [(0, 0)], (4, 4)).tolist() == [axes[1]]
    with pytest.raises(ValueError, match="needs 4 axes, not 3"):
        style.styled_panels(axes, style.grid(4, 2), (4, 4))


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ("simulated: amm mixture of 3 sources", "simulated: amm mixture of 3 sources"),
        ("UI-PRMD: Vakanski, Jun, Paul and Baker (2018), doi:10.3390/data3010002", "UI-PRMD"),
        ("CMU Graphics Lab Motion Capture Database (mocap.cs.cmu.edu), funded", "Database"),
        ("costs $^$ and more " * 20, "…"),
    ],
)
def test_a_credit_stays_inside_the_figure(source, shown):
    axes = style.styled_panels(None, [(0, 0)], (4, 3))
    style.label_panels(axes, "Number of segments", xr.Dataset(attrs={"source": source}))
    figure = axes[0].figure
    figure.draw_without_rendering()
    assert figure.get_suptitle().endswith(f"{shown})")
    assert figure.texts[0].get_window_extent().x1 <= figure.bbox.x1
    plt.close(figure)
