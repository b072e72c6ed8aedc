"""What a node's latent variables stand for, in the recorded channels and joints."""

from typing import Literal

import numpy as np
import xarray as xr

from bayesmotion.arrays import Flags, Floats, Integers
from bayesmotion.curves.resampling import spaced
from bayesmotion.inference.adjustment import independent_units
from bayesmotion.inference.intervals import check_probability, with_interval
from bayesmotion.inference.threads import serial_blas
from bayesmotion.strategies.comparisons.jackknife import JackknifeEstimate, folds_of, jackknife
from bayesmotion.strategies.comparisons.metadata import source_of
from bayesmotion.strategies.comparisons.nodes import Tree, at_phases
from bayesmotion.strategies.comparisons.sample import Sample

_MOST_PAIRED = 400  # trials whose pairs are compared
_LARGEST = 1 - 1e-12  # correlation, so that Fisher's z is finite


def correlate_latents(
    found: xr.DataTree,
    by: Literal["channel", "joint"] = "channel",
    *,
    node: int = 0,
    ci_prob: float = 0.9,
) -> xr.Dataset:
    """Correlate each latent variable with each channel or joint.

    Parameters
    ----------
    found
        A result of `find_strategies`, fresh or loaded.
    by
        For a channel the correlations are Pearson's. For a joint they are multiple correlations
        with its channels together, which have no sign.
    node
        The node whose latent space is described.
    ci_prob
        The probability of the intervals, which take subjects or trials as the units, never frames.

    Returns
    -------
    xarray.Dataset
        Over `latent_dim` and `channel` or `joint`, each with `_lower` and `_upper`:
        `correlation` over all frames; `trial_correlation`, without the mean time course, so that
        only differences between trials count; and `pair_correlation`, between how far two trials
        are apart on the variable and in that part of the body. `progress(latent_dim)` is the share
        of a variable's variance that merely follows the movement's progress.
    """
    check_probability(ci_prob)
    tree = Tree.of(found)
    positions, latent = tree.latent(node)
    sample = Sample.within(found, positions)
    names, blocks = sample.blocks(by)
    curves = at_phases(tree.as_modelled(sample.curves, positions), latent.shape[1])
    unit, units = independent_units(sample.trials)
    folds, signed = folds_of(units), by == "channel"
    own_latent, own_curves = latent - latent.mean(axis=0), curves - curves.mean(axis=0)
    with serial_blas():
        estimates = {
            "correlation": _over_frames(latent, curves, folds, blocks, signed),
            "trial_correlation": _over_frames(own_latent, own_curves, folds, blocks, signed),
            "pair_correlation": _over_pairs(latent, curves, folds, blocks),
        }
    variables = {"progress": ("latent_dim", 1 - own_latent.var((0, 1)) / latent.var((0, 1)))}
    for name, z in estimates.items():
        values = np.tanh([z.value, *z.interval(ci_prob)])
        if name != "pair_correlation" and signed:
            values = values * np.sign(sample.scaling.scale)  # a mirrored copy's ends swap
            values[1:] = np.sort(values[1:], axis=0)
        elif name != "pair_correlation":
            values = np.maximum(values, 0)
        variables |= with_interval(name, ("latent_dim", by), *values)
    coords = sample.scaling.coords() if signed else {"joint": names}
    return xr.Dataset(variables, {"latent_dim": np.arange(latent.shape[2]), **coords}).assign_attrs(
        kind="correlations",
        by=by,
        node=node,
        ci_prob=ci_prob,
        independent_unit=unit,
        notes="\n".join(sample.notes()),
        **source_of(sample.trials),
    )


def _fisher(covariance: Floats, variances: Floats) -> Floats:
    """Fisher's z of a correlation, which is 0 where something does not vary."""
    correlation = covariance / np.sqrt(np.maximum(variances, 1e-300))
    return np.arctanh(np.clip(np.where(variances > 1e-24, correlation, 0), -_LARGEST, _LARGEST))


def _over_frames(
    latent: Floats, curves: Floats, folds: Integers, blocks: list[Integers], signed: bool
) -> JackknifeEstimate:
    n_latent = latent.shape[2]
    frames = np.concatenate([np.ones((*latent.shape[:2], 1)), latent, curves], axis=2)
    parts = (frames[folds == fold].reshape(-1, frames.shape[2]) for fold in range(folds.max() + 1))
    moments = np.array([part.T @ part for part in parts])

    def statistic(kept: Flags) -> Floats:
        total = moments[kept].sum(axis=0)
        total /= total[0, 0]
        covariance = total[1:, 1:] - np.outer(total[0, 1:], total[0, 1:])
        own, z = np.diag(covariance)[:n_latent], np.zeros((n_latent, len(blocks)))
        for i, block in enumerate(blocks):
            cross = covariance[:n_latent, n_latent + block]
            among = covariance[np.ix_(n_latent + block, n_latent + block)]
            if signed and len(block):
                z[:, i] = _fisher(cross[:, 0], own * among[0, 0])
            elif len(block):
                explained = (cross @ np.linalg.pinv(among, hermitian=True) * cross).sum(axis=1)
                z[:, i] = _fisher(np.sqrt(np.maximum(explained, 0)), own)
        return z

    return jackknife(statistic, len(moments))


def _over_pairs(
    latent: Floats, curves: Floats, folds: Integers, blocks: list[Integers]
) -> JackknifeEstimate:
    from scipy.spatial.distance import pdist

    chosen = spaced(len(curves), _MOST_PAIRED)
    folds = folds_of(folds[chosen])
    n_folds, (first, second) = folds.max() + 1, np.triu_indices(len(chosen), 1)
    cell = folds[first] * n_folds + folds[second]

    def totals(values: Floats) -> Floats:
        return np.bincount(cell, values, n_folds**2).reshape(n_folds, n_folds)

    xs = [pdist(path) for path in np.moveaxis(latent[chosen], 2, 0)]
    of_x = np.array([[totals(x), totals(x * x)] for x in xs])
    of_y, crossed = [], []
    for block in blocks:
        y = pdist(curves[chosen][:, :, block].reshape(len(chosen), -1)) if len(block) else 0 * xs[0]
        of_y.append([totals(y), totals(y * y)])
        crossed.append([totals(x * y) for x in xs])
    sums = totals(np.ones(len(cell))), of_x, np.array(of_y), np.array(crossed)

    def statistic(kept: Flags) -> Floats:
        count, *rest = (values @ kept @ kept for values in sums)
        x, y, xy = (values.T / max(count, 1) for values in rest)
        variances = np.outer(x[1] - x[0] ** 2, y[1] - y[0] ** 2)
        return _fisher(xy - np.outer(x[0], y[0]), variances)

    return jackknife(statistic, int(n_folds))
