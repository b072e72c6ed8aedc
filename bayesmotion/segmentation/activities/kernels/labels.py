"""Which segments are the same activity: collapsed Gibbs sampling of a finite mixture.

The segments with one label share their parameters at two levels. All of them do so loosely, since
people and sessions differ, and those of one recording also do so closely. Each level has its own
sums of products, and a labelling's log evidence is the total over both.
"""

import math

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import gammaln

from bayesmotion.arrays import Floats, Integers, kernel
from bayesmotion.inference.threads import stop_if_cancelled
from bayesmotion.segmentation.activities.kernels.evidence import Regressions, log_evidence


def labelling_evidence(
    labels: Integers, sums: Floats, recording: Integers, regressions: Regressions
) -> float:
    """The log evidence of a labelling, given `(level, segment, entry)` sums."""
    levels = labels, labels + (labels.max() + 1) * recording
    pooled = [
        own[groups == group].sum(axis=0)
        for own, groups in zip(sums, levels, strict=True)
        for group in np.unique(groups)
    ]
    return float(log_evidence(np.array(np.transpose(pooled), order="C"), regressions).sum())


def sample_labels(
    sums: Floats,
    recording: Integers,
    regressions: Regressions,
    concentration: Floats,
    n_sweeps: int,
    rng: np.random.Generator,
) -> tuple[Integers, Floats]:
    """`(sweep, segment)` labels under a Dirichlet prior, and each sweep's log density.

    The chain starts by labelling the segments one at a time, each given the earlier ones.
    """
    labels, shape = np.full(len(recording), -1), (recording.max() + 2, len(concentration))
    pools = np.zeros((*shape, sums.shape[2])), np.zeros(shape, np.int64), np.zeros(shape)
    alone = np.array([log_evidence(np.array(own.T, order="C"), regressions) for own in sums])
    draws, densities = np.empty((n_sweeps, len(labels)), np.int64), np.empty(n_sweeps)
    for sweep in range(n_sweeps):
        stop_if_cancelled()
        order, noise = rng.permutation(len(labels)), rng.gumbel(size=(len(labels), shape[1]))
        _sweep(sums, alone, recording, regressions, concentration, order, noise, labels, *pools)
        draws[sweep] = labels
        densities[sweep] = pools[2].sum() + gammaln(pools[1][0] + concentration).sum()
    return draws, densities


@kernel
def _sweep(
    sums: Floats,
    alone: Floats,
    recording: Integers,
    regressions: Regressions,
    concentration: Floats,
    order: Integers,
    noise: Floats,
    labels: Integers,
    pooled: Floats,
    counts: Integers,
    evidence: Floats,
) -> None:
    """Draw each label given the others, as the largest of its log weights plus Gumbel `noise`.

    `pooled`, `counts` and `evidence` have a `(pool, label)` entry. Pool 0 holds the segments of all
    the recordings, and pool `r + 1` those of recording `r`.
    """
    n_labels, n_entries = pooled.shape[1:]
    joined = np.empty((2, n_labels))  # each label's evidence if it had the segment
    for i in order:
        old, pools = labels[i], (0, recording[i] + 1)
        for level, pool in enumerate(pools):
            # Each label in use gets the segment added, except its own, which has it taken away.
            used = np.flatnonzero(counts[pool])
            work = np.empty((n_entries, len(used)))
            for k, label in enumerate(used):
                sign = -1.0 if label == old else 1.0
                for e in range(n_entries):
                    work[e, k] = pooled[pool, label, e] + sign * sums[level, i, e]
            changed = log_evidence(work, regressions)
            joined[level, :] = alone[level, i]
            for k, label in enumerate(used):
                joined[level, label] = changed[k]
                if label == old:
                    joined[level, old], evidence[pool, old] = evidence[pool, old], changed[k]
                    counts[pool, old] -= 1
                    for e in range(n_entries):
                        pooled[pool, old, e] -= sums[level, i, e]
        best = -np.inf
        for new in range(n_labels):
            weight = math.log(counts[0, new] + concentration[new]) + noise[i, new]
            for level, pool in enumerate(pools):
                weight += joined[level, new] - evidence[pool, new]
            if weight > best:
                best, labels[i] = weight, new
        for level, pool in enumerate(pools):
            evidence[pool, labels[i]] = joined[level, labels[i]]
            counts[pool, labels[i]] += 1
            for e in range(n_entries):
                pooled[pool, labels[i], e] += sums[level, i, e]


def aligned_labels(draws: Integers, reference: Integers) -> Integers:
    """`(draw, segment)` labels, renamed one to one so that they agree most with `reference`.

    A label that matches none of the reference's gets a number above theirs.
    """
    size, aligned = max(draws.max(), reference.max()) + 1, np.empty_like(draws)
    for row, labels in zip(aligned, draws, strict=True):
        shared = np.bincount(labels * size + reference, minlength=size**2).reshape(size, size)
        row[:] = linear_sum_assignment(shared, maximize=True)[1][labels]
    return aligned
