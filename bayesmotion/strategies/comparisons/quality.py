"""How tight the tree's clusters are, and what their own latent spaces gain over the root's."""

import numpy as np
import xarray as xr
from scipy.spatial.distance import cdist

from bayesmotion.arrays import Flags, Floats, Integers
from bayesmotion.curves.resampling import spaced
from bayesmotion.inference.adjustment import independent_units
from bayesmotion.inference.intervals import check_probability, with_interval
from bayesmotion.inference.threads import serial_blas
from bayesmotion.strategies.comparisons.jackknife import JackknifeEstimate, folds_of, jackknife
from bayesmotion.strategies.comparisons.metadata import source_of
from bayesmotion.strategies.comparisons.nodes import Tree, at_phases
from bayesmotion.strategies.comparisons.sample import Sample

_LEAST_TRIALS = 3  # for an interval: without one of them, two must be left to differ
_CENTRES = 30  # of the mapping from latents to channels, as many as a GPDM's inducing points
_RIDGE = 1e-3  # per frame: keeps the mapping smooth between trials
_FOLDS = 10


def cluster_coherence(found: xr.DataTree, *, ci_prob: float = 0.9) -> xr.Dataset:
    """How far each node's trials lie from their mean trajectory. Smaller is more coherent.

    Parameters
    ----------
    found
        A result of `find_strategies`, fresh or loaded.
    ci_prob
        The probability of the intervals. They describe each node as it was cut.

    Returns
    -------
    xarray.Dataset
        Over `node`, with `_lower` and `_upper`: `distance`, the RMS distance in SDs of the
        channels, and `latent_distance`, in the root's latent space. The second grows with
        `n_latent` and the first does not. `relative` is `distance` over the parent's.
    """
    check_probability(ci_prob)
    tree = Tree.of(found)
    sample = Sample.within(found, tree.member[0])
    usual = tree.probability(0) > 0
    spaces = {"distance": (np.arange(len(usual)), sample.curves / np.sqrt(sample.curves.shape[2]))}
    if "latent" in tree.fitted(0):
        spaces["latent_distance"] = tree.latent(0)
    variables: dict[str, tuple] = {}
    for name, (positions, paths) in spaces.items():
        values = np.full((3, len(tree.parent)), np.nan)
        for node, member in enumerate((tree.member & usual)[:, positions]):
            if member.sum() >= _LEAST_TRIALS:
                units = independent_units(sample.trials["trial"][positions[member]])[1]
                log_spread = _log_spread(paths[member], folds_of(units))
                values[:, node] = np.exp([log_spread.value, *log_spread.interval(ci_prob)])
        variables |= with_interval(name, "node", *values)
    distance = variables["distance"][1]
    variables["relative"] = "node", distance / distance[np.maximum(tree.parent, 0)]
    variables["n_trials"] = "node", (tree.member & usual).sum(axis=1)
    attrs = {"kind": "coherence", "ci_prob": ci_prob, **source_of(sample.trials)}
    return xr.Dataset(variables, {"node": np.arange(len(distance))}, attrs)


def _log_spread(paths: Floats, folds: Integers) -> JackknifeEstimate:
    rows = (paths - paths.mean(axis=0)).reshape(len(paths), -1) / np.sqrt(paths.shape[1])
    within = folds == np.arange(folds.max() + 1)[:, None]
    counts, sums, squares = within.sum(axis=1), within @ rows, within @ (rows**2).sum(axis=1)

    def statistic(kept: Flags) -> Floats:
        n, total = counts @ kept, kept @ sums
        return np.log(np.maximum((squares @ kept - total @ total / n) / (n - 1), 1e-24)) / 2

    return jackknife(statistic, len(counts))


def compare_latent_spaces(found: xr.DataTree, node: int, *, ci_prob: float = 0.9) -> xr.Dataset:
    """How well a node's own latent space and the root's reconstruct the node's trials.

    Each space gets the same kind of smooth mapping to the channels, learnt from its trials
    without the tenth that is being reconstructed. The latents themselves have seen every trial.

    Parameters
    ----------
    found
        A result of `find_strategies`, fresh or loaded.
    node
        A node below the root that has a latent space.
    ci_prob
        The probability of the intervals.

    Returns
    -------
    xarray.Dataset
        `error(space)`, the RMS error in SDs of the channels, and `ratio`, local over global, both
        with `_lower` and `_upper`; and `channel_error(space, channel)` in your units.
    """
    check_probability(ci_prob)
    tree = Tree.of(found)
    if tree.check(node) == 0:
        raise ValueError("the root's latent space is the global one: give a node below it")
    spaces = [tree.latent(0), tree.latent(node)]
    shared = np.intersect1d(spaces[0][0], spaces[1][0])
    n_phases = min(paths.shape[1] for _, paths in spaces)
    sample = Sample.within(found, tree.member[0])
    curves = at_phases(sample.curves, n_phases)
    unit, units = independent_units(sample.trials["trial"][shared])
    held, folds = np.full(len(curves), -1), folds_of(units)
    held[shared] = folds_of(shared, _FOLDS)
    errors = []
    with serial_blas():
        for own, paths in spaces:
            targets = tree.as_modelled(curves[own], own)
            each = _held_out_errors(at_phases(paths, n_phases), targets, held[own])
            # Subjects' offsets within the node count against neither space.
            errors.append((tree.as_modelled(each[np.isin(own, shared)], shared) ** 2).mean(axis=1))
    squares = np.array(errors)

    def statistic(kept: Flags) -> Floats:
        logs = np.log(np.maximum(squares[:, kept[folds]].mean(axis=(1, 2)), 1e-24)) / 2
        return np.append(logs, logs[1] - logs[0])

    logs = jackknife(statistic, int(folds.max()) + 1)
    values = np.exp([logs.value, *logs.interval(ci_prob)])
    by_channel = sample.scaling.restore_spread(np.sqrt(squares.mean(axis=1)))
    return xr.Dataset(
        with_interval("error", "space", *values[:, :2])
        | with_interval("ratio", (), *values[:, 2])
        | {"channel_error": (("space", "channel"), by_channel)},
        {"space": ["global", "local"], **sample.scaling.coords()},
        {
            "kind": "latent_spaces",
            "node": node,
            "ci_prob": ci_prob,
            "independent_unit": unit,
            **source_of(sample.trials),
        },
    )


def _held_out_errors(latent: Floats, curves: Floats, folds: Integers) -> Floats:
    """What `curves` keep after a linear and radial-basis mapping."""
    points = latent.reshape(-1, latent.shape[2])
    points = (points - points.mean(axis=0)) / np.sqrt(points.var(axis=0).sum())
    centres = points[np.argsort(points[:, 0])][spaced(len(points), _CENTRES)]
    features = np.c_[
        np.ones(len(points)), points, np.exp(-cdist(points, centres, "sqeuclidean") / 2)
    ]
    targets, frame_folds = curves.reshape(len(points), -1), np.repeat(folds, latent.shape[1])
    errors = np.zeros_like(targets)
    for fold in np.unique(folds[folds >= 0]):
        held = frame_folds == fold
        known = features[~held]
        ridge = np.diag(_RIDGE * len(known) * (np.arange(known.shape[1]) > 0))
        mapping = np.linalg.solve(known.T @ known + ridge, known.T @ targets[~held])
        errors[held] = targets[held] - features[held] @ mapping
    return errors.reshape(curves.shape)
