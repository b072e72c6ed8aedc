"""What both baselines do with their vector for each trial: k-means, and an MDS map."""

import numpy as np
import xarray as xr
from scipy.spatial.distance import pdist, squareform

from bayesmotion.arrays import Floats
from bayesmotion.checks import check_count
from bayesmotion.curves.resampling import spaced
from bayesmotion.strategies.preparation import indivisible
from bayesmotion.strategies.published.subtractive import by_size, subtractive_centres
from bayesmotion.trials.container import added_notes, with_trial_coords

_RESTARTS = 10  # of k-means
_MOST_SCALED = 1000  # trials; stress takes quadratic time and memory, so more get classical MDS
_DECIMALS = 8  # vectors, of order 1 to 100, that agree this far differ by rounding error


def check_request(trials: xr.DataArray, n_strategies: int | None) -> None:
    """Refuse a number of strategies that these trials cannot give."""
    if n_strategies is not None:
        check_count("n_strategies", n_strategies)
    if len(trials) < (least := max(2, n_strategies or 0)):
        raise ValueError(f"clustering takes at least {least} trials, not {len(trials)}")


def clustered_groups(
    recorded: xr.DataArray,
    trials: xr.DataArray,
    vectors: Floats,
    n_strategies: int | None,
    seed: int,
    notes: list[str],
) -> dict[str, xr.Dataset]:
    """The groups `strategies` and `observed_data` for `(trial, feature)` vectors.

    `trials` are the `recorded` ones after their place in the room was taken out.
    """
    from sklearn.cluster import KMeans

    vectors = vectors.round(_DECIMALS)
    order = np.lexsort(vectors.T)  # so that the order of the trials does not steer the restarts
    points, back = vectors[order], np.argsort(order)
    embedding, stress = _embed(points)
    # Counted on the map: among dozens of features, nearly every trial is a centre of its own.
    n_clusters = n_strategies or len(subtractive_centres(embedding))
    if len(np.unique(points, axis=0)) < n_clusters:
        raise indivisible(n_clusters)
    k_means = KMeans(n_clusters, n_init=_RESTARTS, random_state=seed % 2**32)
    labels = by_size(k_means.fit_predict(points)[back])
    strategies = xr.Dataset(
        {
            "label": ("trial", labels),
            "embedding": (("trial", "mds_dim"), embedding[back]),
            "stress": stress,
        },
        {"strategy": np.arange(n_clusters)},
        {"notes": "\n".join(added_notes(recorded, trials) + notes)},
    )
    return {
        "strategies": with_trial_coords(strategies, trials),
        "observed_data": recorded.to_dataset(name="trials"),
    }


def _embed(points: Floats) -> tuple[Floats, float]:
    """Metric MDS in two dimensions from the classical solution, and its relative error."""
    from sklearn.manifold import smacof

    left, size, _ = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    embedding = np.pad(left * size, ((0, 0), (0, 1)))[:, :2]
    embedding *= np.where((embedding**3).sum(axis=0) < 0, -1, 1)
    shown = spaced(len(points), _MOST_SCALED)
    distances = pdist(points[shown])
    if not distances.any():
        return np.zeros_like(embedding), 0.0
    if len(points) <= _MOST_SCALED:
        embedding = smacof(squareform(distances), init=embedding, n_init=1, eps=1e-6)[0]
    error = np.linalg.norm(pdist(embedding[shown]) - distances) / np.linalg.norm(distances)
    return embedding, float(error)
