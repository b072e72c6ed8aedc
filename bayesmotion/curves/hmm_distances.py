"""How far apart two groups' HMMs are, on some channels alone and on all the others.

The two HMMs share their transitions and their states' covariances `S_k`, and their states' means
differ by `d_k`. Given the path, the symmetric Kullback-Leibler distance per frame is then
`sum_k occupancy_k d_k' S_k^-1 d_k / 2`, and leaving a channel out deletes its row and column.
"""

from dataclasses import dataclass

import numpy as np

from bayesmotion.arrays import Flags, Floats, Integers
from bayesmotion.curves.contrasts import Contrast
from bayesmotion.curves.resampling import RESOLUTION
from bayesmotion.hmm.kernels.em import Sequences
from bayesmotion.hmm.kernels.paths import viterbi

N_STATES = 12  # each spans about 8% of the movement, which resolves a burst of EMG
_ALIGNED = 6  # principal directions of the movement on which trials are timed
_STATE_VARIANCE = 0.05  # least while aligning, as a share of the movement's: sharper fits noise
# Of each covariance, toward the channels' variances within states. Without it, directions in which
# a few people happen not to vary would decide the distance.
SHRINKAGE = 0.1
_FOLDS = 10
_N_DRAWS = 1000


@dataclass(frozen=True)
class Distances:
    """Nats per frame. Along the last axis: each block alone, all but each block, all channels."""

    estimate: Floats
    draws: Floats


def state_paths(curves: Floats) -> Integers:
    """`(trial, time)` states of one left-to-right HMM, for trials that are each centred."""
    moving = curves - curves.mean(axis=1, keepdims=True)
    frames = moving.reshape(-1, moving.shape[2])
    scores = moving @ np.linalg.eigh(frames.T @ frames)[1][:, -_ALIGNED:]
    data = Sequences(list(scores / max(scores.std(), RESOLUTION)))
    chain = data.fit(N_STATES, floor=_STATE_VARIANCE, tolerance=1e-3, max_iterations=10).chain
    return np.array(viterbi(data, chain))


def products(
    first: Floats, second: Floats, covariances: Floats, blocks: list[Integers]
) -> tuple[Floats, Floats]:
    """`sum_k x_k' S_k^-1 x_k` and `sum_k x_k' S_k^-1 y_k`, on each set of channels.

    `first` holds `(n, state, channel)` vectors `x`, and `second` is one `(state, channel)` `y`.
    Both results are `(n, 2 * blocks + 1)`, laid out as in `Distances`. One inverse serves every
    block that is left out, through its Schur complement.
    """
    vectors = np.concatenate([first, second[None]]).transpose(1, 2, 0).copy()
    precisions = np.linalg.inv(covariances)
    weighted = precisions @ vectors

    def both(left: Floats, right: Floats) -> Floats:
        squares = np.einsum("kcn,kcn->n", left, right)
        return np.stack([squares, np.einsum("kcn,kc->n", left, right[..., -1])])[:, :-1]

    def within(matrices: Floats, values: Floats, block: Integers) -> Floats:
        part = values[:, block]
        return both(part, np.linalg.inv(matrices[:, block[:, None], block]) @ part)

    total = both(vectors, weighted)
    included = [within(covariances, vectors, block) for block in blocks]
    excluded = [
        (total - within(precisions, weighted, block)) * (len(block) < vectors.shape[1])
        for block in blocks
    ]
    squares, crossed = np.stack([*included, *excluded, total], axis=-1)
    return np.maximum(squares, 0), crossed


def distances(
    curves: Floats,
    second: Flags,
    contrast: Contrast,
    blocks: list[Integers],
    rng: np.random.Generator,
) -> Distances:
    """Between the standardised `(trial, time, channel)` curves in `second` and the others.

    Noise alone makes two fitted HMMs differ. So each draw takes an error `e` of the means, and
    finds the distance at which a true difference plus `e` would look as large as the one seen:
    zero, if `e` does so by itself.
    """
    means = np.stack([curves[~second].mean(axis=0), curves[second].mean(axis=0)])
    # Timed without the groups' difference, so that one joint's cannot shift another's states.
    level = curves - (means - means.mean(axis=0))[second.astype(np.int64)]
    paths = state_paths(level)
    visits = (paths[:, None] == np.arange(N_STATES)[:, None]).astype(float)
    occupancy = visits.mean(axis=(0, 2))
    visits[:, :, -1] += 1e-6  # a state that a trial never reaches holds its last pose
    profiles = visits @ curves / visits.sum(axis=2, keepdims=True)
    difference = contrast.estimate(profiles * np.sqrt(occupancy / 2)[:, None])
    value, influence = difference.value, difference.influence

    folds = contrast.units % _FOLDS
    unit_folds = np.arange(len(influence)) % _FOLDS
    whole, *without = _covariances(level, paths, second, folds)
    inside = products(np.concatenate([value[None], influence]), value, whole, blocks)[0]
    seen, outside, shifts = np.maximum(inside[0], 1e-300), np.zeros(inside.shape[1]), []
    for fold, covariances in enumerate(without):
        vectors = np.concatenate([value[None], influence[unit_folds == fold]])
        squares = products(vectors, value, covariances, blocks)[0]
        shifts.append(np.log(np.maximum(squares[0], 1e-300) / seen))
        outside += squares[1:].sum(axis=0)
    # A unit looks less odd under covariances that it helped to fit than the difference does.
    inflation = np.maximum(outside / np.maximum(inside[1:].sum(axis=0), 1e-300), 1)

    noise, overlap = products(difference.errors(_N_DRAWS, rng), value, whole, blocks)
    noise, overlap = np.minimum(noise * inflation, seen) / seen, overlap * np.sqrt(inflation) / seen
    overlap = np.clip(overlap, -1, 1)
    size = np.where(noise < 1, np.sqrt(overlap**2 + 1 - noise) - overlap, 0)
    draws = inside[0] * size**2
    # The covariances' own uncertainty, by the jackknife.
    n_folds = len(shifts)
    spread = (shifts - np.mean(shifts, axis=0)) * np.sqrt((n_folds - 1) / n_folds)
    factors = np.exp(rng.standard_normal((_N_DRAWS, n_folds)) @ spread)
    return Distances(draws.mean(axis=0), draws * factors)


def _covariances(curves: Floats, paths: Integers, second: Flags, folds: Integers) -> list[Floats]:
    """The states' covariances within the groups: from all trials, then without each fold."""
    n_folds, n_channels = folds.max() + 1, curves.shape[2]
    counts = np.zeros((n_folds, N_STATES, 2))
    sums = np.zeros((n_folds, N_STATES, 2, n_channels))
    squares = np.zeros((n_folds, N_STATES, n_channels, n_channels))
    for fold, state in np.ndindex(n_folds, N_STATES):
        trial, time = np.nonzero((paths == state) & (folds == fold)[:, None])
        frames, sides = curves[trial, time], np.stack([~second[trial], second[trial]])
        counts[fold, state], sums[fold, state] = sides.sum(axis=1), sides @ frames
        squares[fold, state] = frames.T @ frames

    def pooled(count: Floats, total: Floats, square: Floats) -> Floats:
        scatter = square - total.mT @ (total / np.maximum(count, 1)[..., None])
        usual = np.einsum("kcc->c", scatter) / count.sum()
        own = scatter / np.maximum(count.sum(axis=1), 1)[:, None, None]
        return (1 - SHRINKAGE) * own + np.diag(SHRINKAGE * usual + RESOLUTION**2)

    parts = counts, sums, squares
    totals = [part.sum(axis=0) for part in parts]
    rest = ([t - part[f] for t, part in zip(totals, parts, strict=True)] for f in range(n_folds))
    return [pooled(*totals), *(pooled(*moments) for moments in rest)]
