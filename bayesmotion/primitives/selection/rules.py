"""The customary rules that choose an order from the variance accounted for (VAF).

As in the literature, they do not consider order 0.
"""

import numpy as np
import xarray as xr

VAF_THRESHOLD = 0.9  # the commonest choice in the literature, and as arbitrary as any other


def vaf_threshold(vaf: xr.DataArray, threshold: float = VAF_THRESHOLD) -> xr.DataArray:
    """The lowest order whose VAF reaches `threshold`, or NaN if none does.

    `vaf` has an `order` coordinate, as `select_model(...)["comparison"]["vaf"]` has.
    """
    if not 0 < threshold <= 1:
        raise ValueError(f"threshold is a share, above 0 and at most 1, not {threshold}")
    return vaf["order"].where((vaf >= threshold) & (vaf["order"] > 0)).min("order")


def vaf_knee(vaf: xr.DataArray) -> xr.DataArray:
    """The order at which the VAF is farthest above the line between its first and last values.

    It is NaN where the curve has fewer than three points or does not bend. The knee moves with the
    range of orders, and is never at either end.
    """
    vaf = vaf.where(vaf["order"] > 0)
    orders = vaf["order"].where(vaf.notnull())
    first, last = orders.min("order"), orders.max("order")
    low, high = (vaf.where(orders == end).max("order") for end in (first, last))
    with np.errstate(invalid="ignore"):
        height = vaf - low - (high - low) * (orders - first) / (last - first)
    return orders.where((height == height.max("order")) & (height > 1e-12)).min("order")
