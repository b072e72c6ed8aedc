"""New trials under the models of the published method."""

import numpy as np
import xarray as xr
from scipy.spatial.distance import cdist

from bayesmotion.arrays import Flags, Floats
from bayesmotion.curves.resampling import RESOLUTION, resample
from bayesmotion.hmm.kernels.em import Chain
from bayesmotion.io.results import group, settings_of
from bayesmotion.strategies.published.divisive import PublishedMethod
from bayesmotion.strategies.published.space import Space

_UNLIKE = 2.0  # times as far from a strategy's mean as the farthest fitted trial


def assign_published(found: xr.DataTree, curves: Floats, node: int = 0) -> tuple[Floats, Flags]:
    """Give each complete, standardised curve to the child whose HMM makes it likeliest.

    Returns one-hot `(trial, child)` assignments, with one column if the node is undivided, and
    which curves lie far from every strategy. The thesis has no such flag: it is a plain distance.
    """
    method = PublishedMethod(**settings_of(found)["constants"])
    tree = group(found, "tree")
    children = np.flatnonzero(tree["parent_node"].values == node)
    root = group(found, "nodes/0")
    means = root["strategy_curve"].values.reshape(root.sizes["strategy"], -1)
    reach = max(root["reach"].item(), RESOLUTION * np.sqrt(means.shape[1]))
    unlike = cdist(curves.reshape(len(curves), -1), means).min(axis=1) > _UNLIKE * reach
    if not len(children):
        return np.ones((len(curves), 1)), unlike
    stored = group(found, f"nodes/{node}")
    parts = (stored[f"child_{name}"].values for name in ("state_mean", "state_precision", "stay"))
    chains = [Chain(*chain) for chain in zip(*parts, strict=True)]
    short = np.array([resample(curve, method.n_frames) for curve in curves])
    scores = method.score(Space.from_dataset(stored).paths(short), chains)
    return np.eye(len(chains))[scores.argmax(axis=1)], unlike
