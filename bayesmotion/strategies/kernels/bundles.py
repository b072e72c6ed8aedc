"""Bundles: trials that are repetitions of one performance, and cuts that keep them together.

A person's repetitions differ in timing, depth and care, often by more than two people do. But they
do so along a few directions that everyone shares. With those directions shrunk, what is left of a
trial is a signature, which repetitions have in common.
"""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.linalg import solve_triangular
from scipy.spatial.distance import squareform

from bayesmotion.arrays import Floats, Integers
from bayesmotion.curves.resampling import RESOLUTION, discount_posture, spaced
from bayesmotion.strategies.kernels.partitions import best_cut, distinct, principal_scores

_PARTS = 8  # of the movement, whose means stand for a trial
_NEIGHBOURS = 5  # taken for repetitions while the metric is learnt; studies seldom record fewer
_ROUNDS = 3  # of finding neighbours and learning the metric from them
_KINSHIP = 0.5  # mean cosine in a bundle: its trials share at least half of their signatures
_LEAST_PART = 0.25  # of a bundle: fewer trials that differ are its loose ones
_TWO_PEAKED = 0.9  # of the variance along an axis lies between equal parts that are 6 SDs apart
_MOST_LINKED = 2000  # trials that are compared in pairs; the others join the most similar one


def find_performers(curves: Floats) -> Integers:
    """Number the standardised `(trial, time, channel)` curves alike where their signatures are."""
    rows = _coarse(curves).reshape(len(curves), -1)
    linked = np.argsort((rows**2).sum(axis=1), kind="stable")[spaced(len(rows), _MOST_LINKED)]
    signatures = _unit(rows / np.hypot(rows.std(axis=0), RESOLUTION))
    for _ in range(_ROUNDS):
        signatures = _unit(_whitened(rows, linked, signatures[linked]))
    similarity = signatures @ signatures[linked].T
    distances = squareform(np.maximum(1 - similarity[linked], 0), checks=False)
    bundles = fcluster(linkage(distances, "average"), 1 - _KINSHIP, "distance") - 1
    return bundles[similarity.argmax(axis=1)].astype(np.int64)


def find_bundles(curves: Floats, performers: Integers) -> Integers:
    """Each performer's trials, divided where they fall into plainly different movements.

    Such parts lie further from each other than a trial does from the mean of all trials, and
    have a gap between them.
    """
    points = discount_posture(_coarse(curves))
    spread, bundles = np.sqrt(points.var(axis=0).sum()), np.empty(len(points), dtype=np.int64)
    pending = [np.flatnonzero(performers == performer) for performer in np.unique(performers)]
    while pending:
        members = pending.pop()
        bundles[members] = members[0]
        scores = principal_scores(points[members], 1)[0]
        smallest = max(2, int(_LEAST_PART * len(members)))
        if len(members) < 2 * smallest or not scores.size:
            continue
        explained, side = best_cut(scores[:, 0], smallest)
        parts = [members[side == k] for k in (0, 1)]
        distance = np.linalg.norm(points[parts[0]].mean(axis=0) - points[parts[1]].mean(axis=0))
        if distance > spread and explained > _TWO_PEAKED:
            pending += parts
    return bundles


def _coarse(curves: Floats) -> Floats:
    parts = np.stack([part.mean(axis=1) for part in np.array_split(curves, _PARTS, axis=1)], axis=1)
    return parts - parts.mean(axis=0)


def _whitened(rows: Floats, linked: Integers, signatures: Floats) -> Floats:
    """Rows in the metric of the differences between neighbours, with correlations halved."""
    similarity = signatures @ signatures.T
    np.fill_diagonal(similarity, -np.inf)
    n_neighbours = min(_NEIGHBOURS, len(linked) - 1)
    nearest = np.argpartition(-similarity, n_neighbours - 1, axis=1)[:, :n_neighbours]
    steps = (rows[linked, None] - rows[linked[nearest]]).reshape(-1, rows.shape[1])
    spread = np.hypot(steps.std(axis=0), RESOLUTION)
    rows, steps = rows / spread, steps / spread
    if rows.shape[1] > len(rows):  # only the span of the trials matters
        basis = np.linalg.qr(rows.T)[0]
        rows, steps = rows @ basis, steps @ basis
    factor = np.linalg.cholesky(steps.T @ steps / len(steps) + np.eye(rows.shape[1]))
    return solve_triangular(factor, rows.T, lower=True).T


def _unit(rows: Floats) -> Floats:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)


def whole_bisections(points: Floats, bundles: Integers) -> list[Integers]:
    """Cuts between bundles at local optima of the sum of squares explained, best first."""
    bundles, sizes = np.unique(bundles, return_inverse=True, return_counts=True)[1:]
    if len(sizes) < 2:
        return []
    sums = np.zeros((len(sizes), points.shape[1]))
    np.add.at(sums, bundles, points - points.mean(axis=0))
    means = _unit(sums)  # directions alone, so that one very unusual person cannot decide
    sums = sizes[:, None] * (means - sizes @ means / sizes.sum())
    starts = list(principal_scores(means, 4)[0].T > 0)
    ward = linkage(means, "ward")
    for n_groups in (2, 3, 4):
        groups = fcluster(ward, n_groups, "maxclust")
        starts += [groups == group for group in np.unique(groups)]
    gram = sums @ sums.T
    optima = [_move_bundles(gram, sizes, s.astype(np.int64)) for s in starts if np.ptp(1 * s)]
    return distinct([cut[bundles] for _, cut in sorted(optima, key=lambda optimum: -optimum[0])])


def _move_bundles(gram: Floats, sizes: Integers, cut: Integers) -> tuple[float, Integers]:
    """Move the bundle that gains most, until none gains. `gram` is of the bundles' centred sums."""
    total = sizes.sum()
    while True:
        signs, cross, size = 1 - 2 * cut, gram @ cut, sizes @ cut
        explained = cut @ cross / (size * (total - size))
        moved = size + signs * sizes
        options = (cut @ cross + 2 * signs * cross + np.diag(gram)) / np.where(
            moved % total, moved * (total - moved), np.inf
        )
        if options.max() <= explained * (1 + 1e-9):
            return float(explained), cut
        cut[options.argmax()] ^= 1
