"""How far apart two groups' HMMs are, on some channels alone and on all the others.

The two left-to-right HMMs have states of equal duration, and share the states' covariances `S_k`.
Where their means differ by `d`, the symmetric Kullback-Leibler distance per frame is the mean over
the phases of `d' S_k^-1 d / 2`. Leaving a channel out deletes its row and column.
"""

from dataclasses import dataclass

import numpy as np

from bayesmotion.arrays import Floats, Integers
from bayesmotion.curves.resampling import RESOLUTION

N_STATES = 12  # each spans about 8% of the movement, which resolves a burst of EMG
# Of each covariance, toward the channels' variances within states. Without it, directions in which
# a few people happen not to vary would decide the distance.
SHRINKAGE = 0.1


@dataclass(frozen=True)
class StateCovariances:
    """`S_k = diag(diagonal) + factors[k]' factors[k]`, which takes no square of many channels."""

    diagonal: Floats  # (channel,)
    factors: Floats  # (state, row, channel)

    @classmethod
    def of(cls, deviations: Floats) -> "StateCovariances":
        """From complete `(trial, phase, channel)` curves, less their group's mean curve."""
        frames = deviations.swapaxes(0, 1).reshape(N_STATES, -1, deviations.shape[2])
        factors = np.linalg.qr(frames * np.sqrt((1 - SHRINKAGE) / frames.shape[1]), mode="r")
        return cls(SHRINKAGE * (frames**2).mean(axis=(0, 1)) + RESOLUTION**2, factors)

    def distances(self, differences: Floats, blocks: list[Integers]) -> Floats:
        """Of `(n, phase, channel)` differences: on each block, without each block, and on all.

        The result is `(n, 2 * blocks + 1)`. One precision matrix serves every block that is left
        out, through its Schur complement.
        """
        n, n_phases, n_channels = differences.shape
        scale = np.sqrt(self.diagonal)
        included, removed, total = (
            np.zeros((len(blocks), n)),
            np.zeros((len(blocks), n)),
            np.zeros(n),
        )
        sizes = np.array([len(block) for block in blocks])
        states = np.split(differences.transpose(2, 1, 0) / scale[:, None, None], N_STATES, axis=1)
        for factor, state in zip(self.factors / scale, states, strict=True):
            vectors = state.reshape(n_channels, -1)
            # By Woodbury's identity, the precision is `I - reduced' reduced`.
            root = np.linalg.cholesky(np.eye(len(factor)) + factor @ factor.T)
            reduced = np.linalg.solve(root, factor)
            weighted = vectors - reduced.T @ (reduced @ vectors)
            total += (vectors * weighted).reshape(-1, n).sum(axis=0)
            for size in np.unique(sizes[sizes > 0]):
                alike = np.flatnonzero(sizes == size)
                own, identity = np.array([blocks[b] for b in alike]), np.eye(size)
                covariance = identity + factor.T[own] @ factor.T[own].mT
                precision = identity - reduced.T[own] @ reduced.T[own].mT
                for sums, matrix, x in (
                    (included, covariance, vectors),
                    (removed, precision, weighted),
                ):
                    squares = x[own] * (np.linalg.inv(matrix) @ x[own])
                    sums[alike] += squares.reshape(len(alike), -1, n).sum(axis=1)
        excluded = np.maximum(total - removed, 0) * (sizes < n_channels)[:, None]
        return np.vstack([included, excluded, total]).T / (2 * n_phases)

    def least_distances(self, nearest: Floats, blocks: list[Integers]) -> Floats:
        """Bounds on `distances` for any difference at least as far from zero as `nearest`.

        No set of channels has a smaller distance than one of them has alone.
        """
        variances = self.diagonal + (self.factors**2).sum(axis=1)
        alone = nearest**2 / np.repeat(variances, len(nearest) // N_STATES, axis=0) / 2
        included = np.array([alone[:, block].max(axis=1, initial=0) for block in blocks])
        # The largest channel outside a block is among one more than the block holds.
        leading = np.argsort(-alone, axis=1)[:, : 1 + max(map(len, blocks))]
        sizes = np.take_along_axis(alone, leading, axis=1)
        excluded = [(sizes * ~np.isin(leading, block)).max(axis=1) for block in blocks]
        return np.vstack([included, excluded, sizes[:, 0]]).mean(axis=1)
