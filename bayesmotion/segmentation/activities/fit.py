"""The activity model's posterior: quadrature over the typical duration, and Gibbs for labels."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from bayesmotion.arrays import Floats, Integers
from bayesmotion.inference.threads import map_threads
from bayesmotion.segmentation.activities.features import ActivityData, Cells
from bayesmotion.segmentation.activities.kernels.evidence import Regressions
from bayesmotion.segmentation.activities.kernels.labels import aligned_labels, sample_labels
from bayesmotion.segmentation.activities.kernels.sum_product import (
    Candidates,
    log_duration_prior,
    mixed_posterior,
    score_candidates,
    segment_probabilities,
)
from bayesmotion.segmentation.activities.priors import ActivityPriors
from bayesmotion.segmentation.kernels.segmentations import Segmentations

_PRIOR_SDS = 8  # the typical duration's prior is cut off this far above its median
_MOST_UNPRUNED = 50_000_000  # segments, which are all kept in memory
_NODES = 13  # of the quadrature
_COVERED = 8.0  # nats below its peak to which the quadrature follows the posterior
_TOLERANCE = 1e-8  # segments less probable than this are not listed
_CHAINS, _WARM_UP, _SWEEPS = 4, 15, 50  # of the labels' sampler


@dataclass(frozen=True)
class ActivityFit:
    """The activity model on given recordings. Durations are in frames at the commonest rate."""

    data: ActivityData
    priors: ActivityPriors
    typical: float | None
    prune: bool

    @cached_property
    def tempering(self) -> tuple[float, float]:
        """The weight of a frame, and the power of a segment's evidence."""
        return self.priors.tempering(self.data.dispersion, self.data.regressions.n_parameters)

    @property
    def weight(self) -> float:
        """What a frame counts for."""
        return self.tempering[0]

    @cached_property
    def regressions(self) -> Regressions:
        """A segment's regressions, with the power of its evidence."""
        untempered = self.data.regressions
        return untempered._replace(power=self.tempering[1] * untempered.power)

    @cached_property
    def duration_prior(self) -> tuple[float, float, float, float]:
        """The mean, SD, lower and upper bound of the normal prior of the log typical duration."""
        median, sd = self.priors.typical_ticks[0] * self.data.tick, self.priors.typical_ticks[1]
        if self.typical:
            median, sd = self.typical, self.priors.typical_duration_sd
        longest = max(len(cells.sums) * cells.length for cells in self.data.recordings)
        mean = math.log(min(median, longest))
        lower = mean - _PRIOR_SDS * sd if self.typical else math.log(self.data.least_typical)
        return mean, sd, min(lower, mean - sd), mean + _PRIOR_SDS * sd

    @cached_property
    def _coarse_grid(self) -> Floats:
        """Log typical durations about a factor of two apart."""
        lower, upper = self.duration_prior[2:]
        return np.linspace(lower, upper, math.ceil((upper - lower) / math.log(2)) + 1)

    def _log_prior(self, cells: Cells, log_typical: float) -> Floats:
        own = log_typical - math.log(cells.length)
        return log_duration_prior(len(cells.sums), own, self.priors.duration_spread)[0]

    @cached_property
    def scored(self) -> list[tuple[Candidates, int]]:
        """Each recording's candidate segments, and the number of starts that were pruned."""

        def score(cells: Cells) -> tuple[Candidates, int]:
            if not self.prune and (size := len(cells.sums) * cells.limits[1]) > _MOST_UNPRUNED:
                raise ValueError(
                    f"without pruning there are {size:,} segments to score, and the limit is "
                    f"{_MOST_UNPRUNED:,}: set a shorter max_duration, or prune"
                )
            log_priors = np.array([self._log_prior(cells, value) for value in self._coarse_grid])
            return score_candidates(
                self.weight * cells.sums,
                self.regressions,
                log_priors,
                cells.limits,
                drift=cells.length / (self.priors.drift_ticks * self.data.tick),
                prune=self.prune,
            )

        return map_threads(score, self.data.recordings)

    def _log_density(self, grid: Floats) -> Floats:
        """The unnormalised posterior of the log typical duration."""
        (mean, sd), scored = self.duration_prior[:2], self.scored

        def evidence(value: float) -> float:
            return sum(
                segment_probabilities(candidates, self._log_prior(cells, value))[0]
                for cells, (candidates, _) in zip(self.data.recordings, scored, strict=True)
            )

        return np.array(map_threads(evidence, grid)) - ((grid - mean) / sd) ** 2 / 2

    @cached_property
    def quadrature(self) -> tuple[Floats, Floats]:
        """Evenly spaced log typical durations that cover their posterior, and their weights."""
        grid = self._coarse_grid
        density = self._log_density(grid)
        lower, upper = grid[[0, -1]]
        while True:
            inside, spacing = grid[density > density.max() - _COVERED], grid[1] - grid[0]
            lower, upper = max(inside[0] - spacing, lower), min(inside[-1] + spacing, upper)
            grid = lower + (np.arange(_NODES) + 0.5) * (upper - lower) / _NODES
            density = self._log_density(grid)
            if np.ptp(grid[density > density.max() - _COVERED]) >= (upper - lower) / 3:
                return grid, softmax(density)

    def posteriors(self) -> list[Segmentations]:
        """Each recording's posterior over segmentations, with the typical duration summed out."""
        grid, weights = self.quadrature
        kept = weights > math.exp(-_COVERED) * weights.max()
        grid, weights, spread = grid[kept], weights[kept], self.priors.duration_spread
        return [
            replace(
                mixed_posterior(
                    candidates,
                    grid - math.log(cells.length),
                    weights / weights.sum(),
                    spread,
                    _TOLERANCE,
                ),
                n_pruned=n_pruned,
            )
            for cells, (candidates, n_pruned) in zip(self.data.recordings, self.scored, strict=True)
        ]

    def draw_typical(self, n_draws: int, rng: np.random.Generator) -> Floats:
        """Draws of the typical duration."""
        grid, weights = self.quadrature
        within = rng.uniform(-0.5, 0.5, n_draws) * (grid[1] - grid[0])
        return np.exp(rng.choice(grid, n_draws, p=weights) + within)

    def bout_sums(self, recording: Integers, start: Integers) -> Floats:
        """`(2, segment, entry)` sums of the segments that begin at these frames, for labelling.

        A bout of `n` ticks counts as `1 / (1 / n + 1 / bout_ticks)`, as it would if each bout had
        a random effect of its own. The two levels are among all recordings, and within one.
        """
        parts = []
        for i, cells in enumerate(self.data.recordings):
            first = np.minimum(np.round(start[recording == i] / cells.step), len(cells.sums) - 1)
            parts.append(np.add.reduceat(cells.sums, first.astype(int)))
        sums = np.concatenate(parts)
        ticks = sums[:, :1] / self.data.tick
        return np.array(
            [self.weight * sums / (1 + ticks / most) for most in self.priors.bout_ticks]
        )

    @property
    def label_prior(self) -> Floats:
        """The parameters of the Dirichlet prior of the labels' frequencies."""
        n_labels = self.priors.most_labels
        return np.full(n_labels, self.priors.label_concentration / n_labels)

    def labels(
        self, sums: Floats, recording: Integers, rng: np.random.Generator
    ) -> tuple[Integers, Integers]:
        """Each segment's most probable label, and the `(draw, segment)` labels that were drawn.

        Draws are aligned with the most probable one, and numbered in order of first occurrence.
        """

        def chain(own: np.random.Generator) -> tuple[Integers, Floats]:
            regressions, n_sweeps = self.regressions, _WARM_UP + _SWEEPS
            draws, densities = sample_labels(
                sums, recording, regressions, self.label_prior, n_sweeps, own
            )
            return draws[_WARM_UP:], densities[_WARM_UP:]

        chains = map_threads(chain, rng.spawn(_CHAINS))
        draws, densities = map(np.concatenate, zip(*chains, strict=True))
        aligned = aligned_labels(draws, draws[densities.argmax()])
        best = np.array([np.bincount(column).argmax() for column in aligned.T])
        order = [*dict.fromkeys([*best, *range(len(self.label_prior))])]
        names = np.argsort(order)
        return names[best], names[aligned]
