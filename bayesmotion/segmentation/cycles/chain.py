"""The states and edges of the cyclic HMM, and the tables that its parameters give them.

The first `n` states are the phases of the ring, and the next `n` hold still at those phases. The
last two lie between cycles: still, and moving freely. With `n = 0` there are no cycles.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np

from bayesmotion.arrays import Floats, Integers
from bayesmotion.segmentation.cycles.kernels import Tables
from bayesmotion.segmentation.cycles.priors import CyclePriors

# A rhythm stays close to its mean cycle. A loose rhythm strays smoothly from it, as repetitions do,
# which also stop to rest. A ring without a gate only serves to find the landmark.
type Form = Literal["rhythm", "loose", "repetitions", "ungated"]

PACE = 4  # phases a step, at the typical pace
ADVANCES = np.arange(1, 2 * PACE + 1)  # the phases that a step can advance
GATE = PACE + 1  # the phases at each end of the ring in which a whole cycle starts and stops
_PHASES_PER_HARMONIC = 2 * PACE  # so that the highest harmonic lasts two steps
_PHASES_PER_SECTOR = PACE
# Where an edge's factors are in the vector that `terms` makes. The advances come first.
_ONSET, _NO_ONSET, _STOP, _NO_STOP, _SWITCH, _NO_SWITCH, _ONE = range(2 * PACE, 2 * PACE + 7)


class RingParameters(NamedTuple):
    """The model's free variables. The three regimes are cycling, still and free movement."""

    harmonics: Any  # (term, axis): the mean cycle's Fourier coefficients
    intercept: Any  # (2, axis): of the autoregressions between cycles
    roots: Any  # (2, regime, axis): of the autoregressions
    precision: Any  # (regime, axis): of their innovations
    sector_precision: Any  # (sector,): multiplies it in each part of the ring
    advance: Any  # the probabilities of `ADVANCES`
    onset: Any  # the probability of entering the ring, at a step between cycles
    stop: Any  # the probability of leaving it, at a step that ends a cycle
    switch: Any  # the probabilities of changing between still and free, and of not changing


@dataclass(frozen=True)
class RingChain:
    """All of the model's structure that does not depend on its parameters."""

    priors: CyclePriors
    form: Form
    n_phases: int
    source: Integers
    target: Integers
    emission: Integers
    constant: Floats  # (edge,): an edge's probability is this times its two factors
    factors: Integers  # (2, edge)
    initial: Floats
    final: Floats
    basis: Floats  # (phase, term)
    regime: Integers  # (emission,): the ring's emissions come first, then still and free
    visited: Integers  # (3, ring emission): the phase now, and one and two steps ago at this pace
    sector: Integers  # (ring emission,)

    @property
    def n_sectors(self) -> int:
        """The parts of the ring that have a noise level of their own."""
        return self.n_phases // _PHASES_PER_SECTOR

    @property
    def harmonic_numbers(self) -> Integers:
        """Of each column of `basis`: 0, 1, 1, 2, 2 and so on."""
        return (np.arange(self.basis.shape[1]) + 1) // 2

    def moves(self, harmonics: Any, precision: Any) -> Any:
        """Whether a mean cycle is as large as the prior requires."""
        priors = self.priors
        variance, noise = (harmonics[1:] ** 2).sum() / 2, (1 / precision[0]).sum()
        least = {"loose": priors.loose_variance, "repetitions": priors.repetition_variance}
        above_noise = variance >= priors.least_amplitude**2 * noise
        return above_noise & (variance >= least.get(self.form, 0.0))

    def terms(self, given: RingParameters, xp: Any = np) -> tuple[Any, Any, Any, Any, Any]:
        """Edge probabilities, and each `(emission, axis)` intercept, two lags and precision.

        `xp` is NumPy, or `pytensor.tensor` for the PyMC model.
        """
        pairs = xp.stack([given.onset, 1 - given.onset, given.stop, 1 - given.stop])
        factors = xp.concatenate([given.advance, pairs, given.switch, np.ones(1)])
        first, second = given.roots[0][self.regime], given.roots[1][self.regime]
        lag1, lag2 = first + second, -first * second
        mean, n = xp.dot(self.basis, given.harmonics), len(self.sector)
        now, last, before = (mean[phases] for phases in self.visited)
        intercept = xp.concatenate([now - lag1[:n] * last - lag2[:n] * before, given.intercept])
        multiplier = xp.concatenate([given.sector_precision[self.sector], np.ones(2)])
        precision = multiplier[:, None] * given.precision[self.regime]
        probability = self.constant * factors[self.factors[0]] * factors[self.factors[1]]
        return probability, intercept, lag1, lag2, precision

    @property
    def structure(self) -> tuple[Any, ...]:
        """What `make_tables` takes beside the `terms`."""
        noise = self.priors.resolution, self.priors.degrees_of_freedom
        return self.source, self.target, self.emission, self.initial, self.final, np.array(noise)

    def tables(self, given: RingParameters) -> Tables:
        """The chain at these parameters, as the kernels take it."""
        return make_tables(self.terms(given), self.structure)

    def factor_counts(self, transitions: Floats) -> list[Floats]:
        """From the edges' expected uses to those of `advance`, `onset`, `stop` and `switch`."""
        counts = np.bincount(self.factors.ravel(), np.tile(transitions, 2), _ONE + 1)
        return np.split(counts[:_ONE], [_ONSET, _STOP, _SWITCH])


def make_tables(terms: Sequence[Floats], structure: Sequence[Any]) -> Tables:
    """A `RingChain`'s `terms` and `structure`, laid out for the kernels."""
    probability, intercept, lag1, lag2, precision = terms
    source, target, emission, initial, final, (resolution, freedom) = structure
    filters = np.array([-intercept, np.ones_like(intercept), -lag1, -lag2]).transpose(2, 0, 1)
    emissions = np.ascontiguousarray(filters), np.ascontiguousarray(precision.T)
    edges = source, target, emission, probability
    return Tables(*edges, initial, final, *emissions, float(resolution), int(freedom))


def fourier_basis(phase: Floats, n_harmonics: int) -> Floats:
    """Columns 1, cos, sin, cos 2, sin 2 and so on, at phases from 0 to 1."""
    term = np.arange(2 * n_harmonics + 1)
    angle = 2 * np.pi * np.outer(phase, (term + 1) // 2)
    return np.where((term % 2 == 1) | (term == 0), np.cos(angle), np.sin(angle))


def _shares(weights: np.ndarray) -> Floats:
    return weights / (weights.sum() or 1.0)


@lru_cache(maxsize=256)
def make_chain(
    n_phases: int, priors: CyclePriors, form: Form = "rhythm", *, rests: bool = False
) -> RingChain:
    """The chain with a ring of `n_phases`. A cycle that `rests` often lingers at its last phase."""
    n, phases, gate = n_phases, np.arange(n_phases), 0 if form == "ungated" else GATE
    last_hold, still, free = 2 * n - 1, 2 * n, 2 * n + 1
    emission_of = {still: n * len(ADVANCES), free: n * len(ADVANCES) + 1}
    to_rest = priors.rest if form == "repetitions" else 0.5
    # A cycle that sets out at any moment of a step has got this far by the step's end.
    at_gate = _shares(np.clip(gate + 1 - phases, 0, PACE) * (phases < gate))
    entry = _shares((1 - priors.join) * at_gate + priors.join * _shares(phases >= gate))

    edges: list[tuple[int, int, int, float, int, int]] = []
    for k in range(n):
        abandon = priors.abandon if k < n - gate else 0.0
        resume = 0.0 if rests and n + k == last_hold else priors.resume
        for a, advance in enumerate(ADVANCES.tolist()):
            to, ends = (k + advance) % n, n - gate <= k and n <= k + advance
            onward = 1 - priors.hold - abandon
            if ends and rests:
                edges.append((k, last_hold, emission_of[still], onward * priors.linger, a, _ONE))
                onward *= 1 - priors.linger
            edges.append((k, to, to * len(ADVANCES) + a, onward, a, _NO_STOP if ends else _ONE))
            edges.append((n + k, to, to * len(ADVANCES) + a, resume, a, _ONE))
            if ends:
                edges.append((k, still, emission_of[still], onward * to_rest, a, _STOP))
                edges.append((k, free, emission_of[free], onward * (1 - to_rest), a, _STOP))
        edges.append((k, n + k, emission_of[still], priors.hold, _ONE, _ONE))
        edges.append((n + k, n + k, emission_of[still], 1 - (resume or priors.set_off), _ONE, _ONE))
        came = k if k < gate else PACE - 1  # a whole cycle sets out from the ring's last phase
        set_off = rests * priors.set_off * at_gate[k]
        edges.append((last_hold, k, k * len(ADVANCES) + came, set_off, _NO_STOP, _ONE))
        for regime, emission in emission_of.items():
            edges.append((k, regime, emission, abandon / 2, _ONE, _ONE))
            edges.append((regime, k, k * len(ADVANCES) + came, entry[k], _ONSET, _ONE))
    edges.append(
        (last_hold, free, emission_of[free], rests * bool(n) * priors.set_off, _STOP, _ONE)
    )
    for regime in emission_of:
        for to, emission in emission_of.items():
            change = _NO_SWITCH if to == regime else _SWITCH
            edges.append((regime, to, emission, 1.0, _NO_ONSET if n else _ONE, change))
    edges = sorted((edge for edge in edges if edge[3] > 0), key=lambda edge: edge[1])
    source, target, emission_index, constant, *factors = map(np.array, zip(*edges, strict=True))

    # A recording on the ring was started, or stopped, either with a cycle or at any moment.
    cut = _shares(to_rest * at_gate + (1 - to_rest) * _shares(np.ones(n)))
    initial = _shares(np.concatenate([cut, np.zeros(n), [0.5, 0.5]]))
    final = np.concatenate([n * cut[::-1], np.ones(n + 2)])
    reached = np.repeat(phases, len(ADVANCES))
    return RingChain(
        priors,
        form,
        n,
        source,
        target,
        emission_index,
        constant,
        np.array(factors),
        initial,
        final,
        fourier_basis((phases + 0.5) / max(n, 1), n // _PHASES_PER_HARMONIC),
        np.append(np.zeros_like(reached), [1, 2]),
        (reached - np.outer(range(3), np.tile(ADVANCES, n))) % max(n, 1),
        reached * (n // _PHASES_PER_SECTOR) // max(n, 1),
    )
