"""The figures that a report shows of a segmentation."""

import xarray as xr

from bayesmotion.display.style import Figures
from bayesmotion.io.results import group
from bayesmotion.segmentation.plots.segments import (
    counted_kind,
    plot_activities,
    plot_segment_count,
    plot_segment_order,
    plot_segments,
)

_MOST_RECORDINGS = 4


def figures(found: xr.DataTree) -> Figures:
    """Draw the figures of a report one at a time, each with its caption."""
    n_recordings = group(found, "boundaries").sizes["trial"]
    kind = counted_kind(found)
    if "activities" in found:
        yield "The activities. A bar's height is its label's probability.", plot_activities(found)
    for i in range(min(n_recordings, _MOST_RECORDINGS)):
        which = f"Recording {i + 1} of {n_recordings}" if n_recordings > 1 else "The recording"
        yield f"{which}, its fit and the probability of a boundary.", plot_segments(found, i)
        yield f"The posterior of its number of {kind}s.", plot_segment_count(found, i)
    if "orders" in found and found["orders"]["probability"].size > 1:
        yield "The posterior of the polynomials' order.", plot_segment_order(found)
