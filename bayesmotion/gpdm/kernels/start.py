"""Where a GPDM starts: principal components, and the groups of frames behind inducing points."""

import numpy as np
from scipy import sparse

from bayesmotion.arrays import Floats, Integers

_IMPUTATION_ROUNDS = 10
_LLOYD_ROUNDS = 5
_VELOCITY_WEIGHT = 0.3  # small, so that velocities only fill axes that the channels leave empty
_EMPTY_AXIS = 1e-10  # share of the largest variance


def initial_latents(sequences: list[Floats], n_latent: int) -> Floats:
    """The frames' leading principal components, scaled to a mean square of 1.

    Gaps are filled for this purpose alone. With fewer independent channels than `n_latent`, the
    channels' velocities supply the other axes.
    """
    frames = np.concatenate(sequences)
    gaps = np.isnan(frames)
    if gaps.any():
        frames = np.concatenate([interpolate(sequence) for sequence in sequences])
        unseen = np.isnan(frames)  # channels that a whole trial lacks
        frames[unseen] = 0
        for _ in range(_IMPUTATION_ROUNDS if unseen.any() else 0):
            scores, axes = _project(frames, n_latent)
            frames[unseen] = (frames.mean(axis=0) + scores @ axes.T)[unseen]
    scores = _project(frames, n_latent)[0]
    if scores.shape[1] == 0:
        raise ValueError("every channel is constant, so there is no movement to model")
    if scores.shape[1] < n_latent:
        pieces = np.split(scores, np.cumsum([len(sequence) for sequence in sequences])[:-1])
        velocity = np.concatenate([np.gradient(p, axis=0) if len(p) > 1 else 0 * p for p in pieces])
        if velocity.any():
            velocity *= _VELOCITY_WEIGHT * scores.std() / np.sqrt(np.mean(velocity**2))
        scores = _project(np.hstack([scores, velocity]), n_latent)[0]
        scores = np.pad(scores, ((0, 0), (0, n_latent - scores.shape[1])))
    return scores / np.sqrt(np.mean(scores**2))


def cluster_labels(points: Floats, n_clusters: int) -> Integers:
    """Each point's k-means cluster.

    Seeding by farthest points needs no random numbers, ignores the order of the points and reaches
    rare poses. Repeated points can give fewer clusters than were asked for.
    """
    coordinates = np.ascontiguousarray(points.T)

    def distance_to(centre: Floats) -> Floats:
        offset = coordinates - centre[:, None]
        return np.einsum("kn,kn->n", offset, offset)

    seeds = [int(distance_to(points.mean(axis=0)).argmax())]
    nearest = distance_to(points[seeds[0]])
    while len(seeds) < n_clusters and nearest.max() > 0:
        seeds.append(int(nearest.argmax()))
        np.minimum(nearest, distance_to(points[seeds[-1]]), out=nearest)
    centres = points[seeds]
    for _ in range(_LLOYD_ROUNDS):
        closeness = points @ centres.T
        closeness -= 0.5 * (centres**2).sum(axis=1)
        labels = np.unique_inverse(closeness.argmax(axis=1)).inverse_indices
        centres = averaging_matrix(labels) @ points
    return labels


def averaging_matrix(labels: Integers) -> sparse.csc_array:
    """The matrix `(cluster, point)` that takes points to the means of their clusters."""
    return sparse.csc_array((1 / np.bincount(labels)[labels], labels, np.arange(len(labels) + 1)))


def _project(frames: Floats, n_axes: int) -> tuple[Floats, Floats]:
    """Scores on, and directions of, at most `n_axes` principal axes that are not empty."""
    centred = frames - frames.mean(axis=0)
    variance, axes = np.linalg.eigh(centred.T @ centred)
    axes = axes[:, variance > _EMPTY_AXIS * variance[-1]][:, ::-1][:, :n_axes]
    return centred @ axes, axes


def interpolate(sequence: Floats) -> Floats:
    """With straight lines across each column's gaps. A column without any value stays NaN."""
    filled, time, seen = sequence.copy(), np.arange(len(sequence)), ~np.isnan(sequence)
    for c in np.flatnonzero(seen.any(axis=0) & ~seen.all(axis=0)):
        filled[:, c] = np.interp(time, time[seen[:, c]], sequence[seen[:, c], c])
    return filled
