"""A posterior over segmentations, held as the probabilities of its segments."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesmotion.arrays import Floats, Integers, kernel

_BISECTIONS = 20
_MAX_BONUS = 30.0  # nats a segment; no count that needs more has any probability


@dataclass(frozen=True)
class Segmentations:
    """The segments that have any probability, as edges of a graph, sorted by `target`.

    A segmentation is a path from node 0 to the last node, and the posterior is a Markov chain along
    it. Node `i` lies before frame `frame[i]`. Under a prior on the count, a frame has a node for
    each number of segments before it.
    """

    source: Integers
    target: Integers
    probability: Floats
    frame: Integers
    log_evidence: float
    n_pruned: int = 0  # starts given up before their longest duration

    @property
    def start(self) -> Integers:
        """Each segment's first frame."""
        return self.frame[self.source]

    @property
    def stop(self) -> Integers:
        """The frame after each segment's last."""
        return self.frame[self.target]

    @cached_property
    def _backward(self) -> tuple[Integers, Floats]:
        """Where each node's edges begin, and each edge's probability given its target."""
        # An edge just above the tolerance can lead to a node whose own edges all fell below it.
        weight = self.probability * _reachable(self.source, self.target, len(self.frame))
        arriving = np.bincount(self.target, weight, len(self.frame))[self.target]
        first = np.searchsorted(self.target, np.arange(len(self.frame) + 1))
        return first, np.divide(weight, arriving, out=np.zeros_like(weight), where=weight > 0)

    def boundary_probability(self) -> Floats:
        """For each frame but the first, the probability that a segment starts there."""
        probability = np.bincount(self.start, self.probability, self.frame[-1])
        probability[0] = 0.0
        return np.minimum(probability, 1.0)

    def best(self, bonus: float = 0.0) -> Integers:
        """The most probable segmentation, as 0, the boundaries and the length.

        With a `bonus` in nats for each segment, it is the most probable of those with its count.
        """
        with np.errstate(divide="ignore"):
            gains = np.log(self._backward[1]) + bonus
        return self.frame[_best_path(self.source, self.target, gains, len(self.frame))]

    def best_with(self, n_segments: int) -> Integers:
        """The most probable segmentation with that many segments, or as near as a bonus gets."""
        low, high, bonus, found = -_MAX_BONUS, _MAX_BONUS, 0.0, []
        for _ in range(_BISECTIONS):
            found.append(self.best(bonus))
            if len(found[-1]) - 1 == n_segments:
                break
            low, high = (bonus, high) if len(found[-1]) - 1 < n_segments else (low, bonus)
            bonus = (low + high) / 2
        return min(found, key=lambda edges: abs(len(edges) - 1 - n_segments))

    def draw(self, n_draws: int, rng: np.random.Generator) -> Integers:
        """Independent segmentations: `(draw, segment)` first frames, padded with -1."""
        first, conditional = self._backward
        cumulative = np.cumsum(conditional)
        before = np.append(0.0, cumulative)[first]
        node, steps = np.full(n_draws, len(self.frame) - 1), []
        while (going := node > 0).any():
            low, high = before[node], before[node + 1]
            edge = np.searchsorted(cumulative, low + rng.random(n_draws) * (high - low), "right")
            node = np.where(going, self.source[np.clip(edge, first[node], first[node + 1] - 1)], 0)
            steps.append(np.where(going, self.frame[node], self.frame[-1]))
        starts = np.sort(np.transpose(steps), axis=1)
        return np.where(starts < self.frame[-1], starts, -1)

    def count_probability(self) -> Floats:
        """The exact probability of 0, 1, 2, ... segments."""
        n_nodes = len(self.frame)
        return _counts(self.source, self.target, self._backward[1], n_nodes)


def mixture(parts: Sequence[Segmentations], weights: Floats) -> Segmentations:
    """The weighted average of posteriors that each have one node a frame.

    Each has its own copy of the inner nodes, so that a path keeps to one of them.
    """
    n_frames, n_copies, edges = int(parts[0].frame[-1]), len(parts), []
    for copy, (part, weight) in enumerate(zip(parts, weights / weights.sum(), strict=True)):
        source = part.source * n_copies + copy * (part.source > 0)
        target = np.minimum(part.target * n_copies + copy, n_frames * n_copies)
        edges.append((source, target, weight * part.probability))
    source, target, probability = map(np.concatenate, zip(*edges, strict=True))
    order, frame = np.argsort(target, kind="stable"), np.arange(n_frames * n_copies + 1) // n_copies
    heaviest = parts[int(weights.argmax())]
    return replace(
        heaviest,
        source=source[order],
        target=target[order],
        probability=probability[order],
        frame=frame,
    )


@kernel
def _reachable(source: Integers, target: Integers, n_nodes: int) -> Floats:
    reached = np.zeros(n_nodes)
    reached[0] = 1.0
    for edge in range(len(source)):
        reached[target[edge]] = max(reached[target[edge]], reached[source[edge]])
    return reached[source]


@kernel
def _best_path(source: Integers, target: Integers, gains: Floats, n_nodes: int) -> Integers:
    best, previous = np.full(n_nodes, -np.inf), np.zeros(n_nodes, np.int64)
    best[0] = 0.0
    for edge in range(len(source)):
        total = best[source[edge]] + gains[edge]
        if total > best[target[edge]]:
            best[target[edge]], previous[target[edge]] = total, source[edge]
    path = [n_nodes - 1]
    while path[-1]:
        path.append(previous[path[-1]])
    return np.array(path[::-1])


@kernel
def _counts(source: Integers, target: Integers, conditional: Floats, n_nodes: int) -> Floats:
    """Each node keeps the distribution of the count before it, over the range that is possible."""
    fewest, most = np.full(n_nodes, n_nodes), np.full(n_nodes, -1)
    fewest[0] = most[0] = 0
    for edge in range(len(source)):
        if conditional[edge] > 0:
            s, t = source[edge], target[edge]
            fewest[t], most[t] = min(fewest[t], fewest[s] + 1), max(most[t], most[s] + 1)
    end = np.cumsum(np.maximum(most - fewest + 1, 0))
    origin = end - most - 1  # where the count 0 would be stored
    stored = np.zeros(end[-1])
    stored[0] = 1.0
    for edge in range(len(source)):
        if conditional[edge] > 0:
            s, t = source[edge], target[edge]
            for count in range(fewest[s], most[s] + 1):
                stored[origin[t] + count + 1] += conditional[edge] * stored[origin[s] + count]
    probability = np.zeros(most[-1] + 1)
    probability[fewest[-1] :] = stored[origin[-1] + fewest[-1] :]
    return probability
