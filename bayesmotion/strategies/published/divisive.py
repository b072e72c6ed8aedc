"""Choudry's divisive HMM clustering of one set of curves (Fig. 4.4 of the thesis)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesmotion.arrays import Floats, Integers
from bayesmotion.checks import check_choice, check_count, check_positive
from bayesmotion.hmm.kernels.em import Chain, Sequences
from bayesmotion.hmm.priors import HMMPriors
from bayesmotion.strategies.published.subtractive import hard_c_means, subtractive_centres

FRAMES_PER_STATE = 2  # at which the thesis' initial transitions of 0.5 spread the states evenly
# Baum-Welch has no priors. These only keep a state that no frame visits defined.
_FLAT = HMMPriors(mean_sd=1e4, variance=1e-8, stay=1.001, leave=1.001)
_TOLERANCE, _MOST_STEPS = 1e-4, 100  # of Baum-Welch, in nats a frame
_MOST_REALLOCATIONS = 50
_DECIMALS = 10  # log-likelihoods that agree this far differ by rounding error


@dataclass(frozen=True)
class PublishedMethod:
    """The constants of the published method, to pass to `find_strategies` as its `method`.

    Parameters
    ----------
    n_states
        States of every HMM.
    covariance_floor
        Least variance of a state in any direction, on data scaled to [-1, 1].
    radius
        Of subtractive clustering, as a share of the range of the log-likelihoods. A smaller one
        gives more clusters, and there are always at least two. The thesis does not state its value,
        so the default comes from its own calibration on three Gaussians (section 4.4.4).
    merge_factor
        Clusters merge that are nearer than this times the smallest distance between clusters,
        until two are left. At 1 none merge. The thesis does not state its value.
    gpdm_iterations
        Most iterations of each node's GPDM, from the principal components.
    discount_offsets
        Weight each channel by the share of its SD that is movement within trials, so that constant
        offsets between people decide less. The thesis has no such step. Turn it off for the thesis'
        own scaling, or where strategies differ in a posture that is held throughout.
    """

    n_states: int = 15
    covariance_floor: float = 10.0
    radius: float = 0.4
    merge_factor: float = 2.0
    gpdm_iterations: int = 50
    discount_offsets: bool = True

    def __post_init__(self) -> None:
        check_count("n_states", self.n_states, least=2)
        check_count("gpdm_iterations", self.gpdm_iterations)
        for name in ("covariance_floor", "radius", "merge_factor"):
            check_positive(name, getattr(self, name))
        check_choice("discount_offsets", self.discount_offsets, (False, True))

    @property
    def n_frames(self) -> int:
        """The length that every trial is resampled to."""
        return FRAMES_PER_STATE * self.n_states

    def pack(self, curves: Floats) -> Sequences:
        """Curves for the HMM. No variance within [-1, 1] exceeds 1, so a higher floor is all."""
        return Sequences(list(curves), diagonal=self.covariance_floor >= 1)

    def train(self, curves: Floats) -> Chain:
        """Baum-Welch on `(trial, time, dim)` curves, from equal parts and transitions of 0.5."""
        sequences, floor = self.pack(curves), self.covariance_floor
        start = sequences.initial_chain(self.n_states, _FLAT)
        parts = curves.reshape(len(curves), self.n_states, FRAMES_PER_STATE, -1)
        variances = np.maximum(parts.var(axis=(0, 2)), floor)
        precisions = np.eye(curves.shape[2]) / variances[:, None]
        start = Chain(start.means, precisions, np.full(self.n_states - 1, 0.5))
        return sequences.fit(
            start, _FLAT, floor=floor, tolerance=_TOLERANCE, max_iterations=_MOST_STEPS
        ).chain

    def score(self, curves: Floats, chains: list[Chain]) -> Floats:
        """`(trial, chain)` log-likelihoods per frame."""
        sequences = self.pack(curves)
        return np.array([sequences.log_likelihoods(chain) for chain in chains]).T / curves.shape[1]

    def distances(self, chains: list[Chain]) -> Floats:
        """Symmetric distances (eqs. 3.11 and 3.12), on the sequence that each chain generates."""
        generated = np.array([mean_sequence(chain, self.n_frames) for chain in chains])
        scores = self.score(generated, chains)
        loss = np.diag(scores)[:, None] - scores
        return np.maximum(loss + loss.T, 0) / 2


class Division(NamedTuple):
    """Clusters of curves, with a model of each."""

    labels: Integers
    chains: list[Chain]
    likelihood_space: Floats  # each trial's log-likelihood per frame under the general model
    n_centres: int  # that subtractive clustering gave
    settled: bool  # reallocation ended because no trial moved


def divide_curves(curves: Floats, method: PublishedMethod, n_clusters: int | None) -> Division:
    """Cluster `(trial, method.n_frames, dim)` curves that lie in [-1, 1].

    Without `n_clusters` there are at least two, since the thesis divides every node (section
    4.4.1). There are fewer only if there are fewer distinct likelihoods.

    The thesis never gives `n_clusters`. With it, the steps run from that many centres and from
    twice as many, and the likelier clustering is kept: one start often ends at a local optimum.
    """
    general = method.train(curves)
    space = method.score(curves, [general]).round(_DECIMALS)
    if n_clusters == 1 or not np.ptp(space):
        return Division(np.zeros(len(curves), np.int64), [general], space[:, 0], 1, True)

    def from_centres(least: int) -> Division:
        centres = subtractive_centres(space, method.radius, least)
        labels = hard_c_means(space, space[centres])
        labels, chains, settled = reallocate(curves, labels, method, n_clusters or 2)
        labels, chains = merge(curves, labels, chains, method, n_clusters)
        if n_clusters and len(centres) > n_clusters:
            labels, chains, settled = reallocate(curves, labels, method, n_clusters)
        return Division(labels, chains, space[:, 0], len(centres), settled)

    def log_likelihood(found: Division) -> float:
        scores = method.score(curves, found.chains)
        return float(scores[np.arange(len(curves)), found.labels].mean().round(_DECIMALS))

    if n_clusters is None:
        return from_centres(2)
    return max(map(from_centres, (n_clusters, 2 * n_clusters)), key=log_likelihood)


def reallocate(
    curves: Floats, labels: Integers, method: PublishedMethod, least: int
) -> tuple[Integers, list[Chain], bool]:
    """Step 5: move trials to their likeliest model and train again, while `least` clusters stay."""
    for remaining in range(_MOST_REALLOCATIONS, -1, -1):
        chains = [method.train(curves[labels == k]) for k in range(labels.max() + 1)]
        likeliest = method.score(curves, chains).argmax(axis=1)
        if np.array_equal(likeliest, labels):
            return labels, chains, True
        used, moved = np.unique(likeliest, return_inverse=True)
        if len(used) < least or not remaining:
            break
        labels = moved
    return labels, chains, False


def merge(
    curves: Floats,
    labels: Integers,
    chains: list[Chain],
    method: PublishedMethod,
    n_clusters: int | None,
) -> tuple[Integers, list[Chain]]:
    """Steps 6 to 8: join the nearest two clusters, down to the threshold or to `n_clusters`."""
    chains, threshold = list(chains), None
    while len(chains) > (n_clusters or 2):
        pairs = np.triu_indices(len(chains), 1)
        distances = method.distances(chains)[pairs]
        if threshold is None:
            threshold = method.merge_factor * distances.min()
        if n_clusters is None and distances.min() >= threshold:
            break
        kept, absorbed = (side[distances.argmin()] for side in pairs)
        labels = np.where(labels == absorbed, kept, labels - (labels > absorbed))
        chains[kept] = method.train(curves[labels == kept])
        del chains[absorbed]
    return labels, chains


def mean_sequence(chain: Chain, n_frames: int) -> Floats:
    """Each state's mean for its expected duration (Fig. 3.7). The last fills what is left."""
    ends = np.cumsum(1 / (1 - chain.stay))
    return chain.means[np.searchsorted(ends, np.arange(n_frames) + 0.5)]
