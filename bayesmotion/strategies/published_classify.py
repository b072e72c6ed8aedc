"""New trials under the models of the published method."""

import numpy as np
import xarray as xr
from scipy.spatial.distance import cdist

from bayesmotion.io.results import group, settings_of
from bayesmotion.models.strategy_mixture.study import Study
from bayesmotion.numerics.compiled import Flags, Floats
from bayesmotion.numerics.curves import RESOLUTION, resample
from bayesmotion.numerics.hmm_divisive import PublishedMethod
from bayesmotion.numerics.hmm_em import Chain
from bayesmotion.strategies.published_space import Space

_UNLIKE = 2.0  # times as far from the fitted trials' mean as the farthest of them


def assign_published(found: xr.DataTree, curves: Floats, node: int = 0) -> tuple[Floats, Flags]:
    """Give each complete, standardised curve to the child whose HMM makes it likeliest.

    Returns one-hot `(trial, child)` assignments, with one column if the node is undivided, and
    which curves lie far from every child. The thesis has no such flag: it is a plain distance.
    """
    method = PublishedMethod(**settings_of(found)["constants"])
    tree = group(found, "tree")
    children = np.flatnonzero(tree["parent_node"].values == node)
    unlike = _unlike(found, curves, tree["member"].values[children if len(children) else [node]])
    if not len(children):
        return np.ones((len(curves), 1)), unlike
    stored = group(found, f"nodes/{node}")
    parts = (stored[f"child_{name}"].values for name in ("state_mean", "state_precision", "stay"))
    chains = [Chain(*chain) for chain in zip(*parts, strict=True)]
    short = np.array([resample(curve, method.n_frames) for curve in curves])
    scores = method.score(Space.from_dataset(stored).paths(short), chains)
    return np.eye(len(chains))[scores.argmax(axis=1)], unlike


def _unlike(found: xr.DataTree, curves: Floats, member: Flags) -> Flags:
    fitted = Study.of(group(found, "observed_data")["trials"], None).curves
    fitted = fitted.reshape(len(fitted), -1)
    means = member @ fitted / member.sum(axis=1, keepdims=True)
    farthest = max(cdist(means, fitted)[member].max(), RESOLUTION * np.sqrt(fitted.shape[1]))
    return cdist(curves.reshape(len(curves), -1), means).min(axis=1) > _UNLIKE * farthest
