"""Who performed each trial, and which trials are repetitions of each other."""

from dataclasses import dataclass

import numpy as np

from bayesmotion.arrays import Flags, Floats, Integers
from bayesmotion.strategies.kernels.bundles import find_bundles, find_performers

_LEAST_FOR_BUNDLES = 30  # trials; fewer cannot show the directions in which repetitions vary


@dataclass(frozen=True)
class Performers:
    """Two numbers for each trial."""

    people: Integers  # from 0, with none skipped
    bundles: Integers  # the same for one person's repetitions of one movement
    named: bool  # the people are the subjects, and not a guess from the trials' signatures

    @classmethod
    def of(cls, curves: Floats, subjects: Integers | None) -> "Performers":
        """Of distinct, standardised curves."""
        enough = len(curves) >= _LEAST_FOR_BUNDLES
        guessed = find_performers(curves) if enough else np.zeros(len(curves), dtype=np.int64)
        people = _renumbered(guessed if subjects is None else subjects)
        bundles = find_bundles(curves, people * len(curves) + guessed) if enough else guessed
        return cls(people, bundles, subjects is not None)

    def among(self, inside: Flags | Integers) -> "Performers":
        """The same for some of the trials."""
        return Performers(_renumbered(self.people[inside]), self.bundles[inside], self.named)


def _renumbered(numbers: Integers) -> Integers:
    return np.unique(numbers, return_inverse=True)[1]
