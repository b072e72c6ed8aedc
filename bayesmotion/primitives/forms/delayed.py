"""Smooth sources over time, each with its own delay in each signal: the anechoic mixture."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.inference.supports import Point
from bayesmotion.primitives.forms.base import Factorisation, Labelled
from bayesmotion.primitives.forms.time_courses import TimeCourses, bounded
from bayesmotion.primitives.kernels.bases import FourierBasis

SPREADS = (0.01, 0.4)  # of delays, in trials. The lower end keeps the model apart from SIM
MAX_SIGNALS = 20_000  # integrating the delays of this many takes minutes at each order


@dataclass(frozen=True, kw_only=True)
class DelayedCourses(TimeCourses):
    """A point also has `delays` over `(trial, channel, source)`, in trials.

    The last hyperparameter sets their spread.
    """

    fourier: FourierBasis
    fitter: Literal["annealed", "fada", "general"] = "annealed"

    @property
    def n_hyperparameters(self) -> int:
        return 3

    @property
    def rotates(self) -> bool:
        return False

    def spread(self, hyperparameters: Any, xp: Any = np) -> Any:
        """The width of the delays' prior."""
        return bounded(hyperparameters[2], SPREADS, xp)

    def check_order(self) -> None:
        super().check_order()
        if self.signal_counts.size > MAX_SIGNALS:
            raise ValueError(
                f"AMM takes up to {MAX_SIGNALS:,} signals (trials times channels), "
                f"and there are {self.signal_counts.size:,}"
            )

    def sources_by_set(self, point: Point) -> Floats:
        delays = point["delays"].reshape(self.signal_counts.size, self.order)
        return self.fourier.delayed(point["sources"], delays) @ self.basis

    def sets_back(self, point: Point, by_sources: Floats) -> Point:
        delays = point["delays"].reshape(by_sources.shape[:2])
        by_signal = self.fourier.delayed(by_sources @ self.basis.T, -delays)
        by_delays = np.vecdot(by_signal, self.fourier.slope(point["sources"]))
        return {
            "sources": by_signal.sum(axis=0),
            "delays": by_delays.reshape(point["delays"].shape),
        }

    def start_from(self, factors: Point) -> Point:
        return super().start_from(factors) | {"delays": np.zeros_like(factors["weights"])}

    def delayed_factors(self, point: Point) -> Point:
        """The point's sources, and its delays on the user's channels, for `explain`."""
        return {
            "coefficients": point["sources"],
            "delays": point["delays"][:, self.signals.scaling.source],
        }

    def factorise(
        self, values: Floats, rng: np.random.Generator, start: Point | None = None
    ) -> Factorisation:
        """With a `start`, the sources that suit its delays. Without one there are no delays."""
        if start is None or not self.order:
            return super().factorise(values, rng)
        own, size = self.explain(values, start).factors, start["coefficients"].size
        gram, projections = 1e-6 * np.eye(size), np.zeros(size)
        for signals, weights, delays, offsets in zip(
            values, own["weights"], own["delays"], own["offset"], strict=True
        ):
            # Delaying a function is the transpose of advancing its coefficients.
            functions = self.fourier.delayed(self.full_basis.T, -delays[..., None])
            design = (weights[..., None, None] * functions).swapaxes(1, 2).reshape(-1, size)
            gram += design.T @ design
            projections += (signals - offsets[:, None]).ravel() @ design
        gram += 1e-6 * np.diag(np.diag(gram))
        coefficients = np.linalg.solve(gram, projections).reshape(start["coefficients"].shape)
        return self.explain(values, own | {"coefficients": coefficients})

    def explain(self, values: Floats, factors: Point) -> Factorisation:
        """The delays are held too."""
        if "delays" not in factors:
            return super().explain(values, factors)
        delays = factors["delays"].reshape(values.shape[0] * values.shape[1], self.order)
        sets = self.fourier.delayed(factors["coefficients"], delays) @ self.full_basis
        sources = factors["coefficients"] @ self.full_basis
        return self.regressed(values, factors | {"sources": sources}, sets)

    def labelled(self, factors: Point) -> Labelled:
        labelled = super().labelled(factors)
        if "delays" in factors:
            labelled["delays"] = labelled["weights"][0], factors["delays"] * self.signals.n_frames
        return labelled

    def draw_factors(self, point: Point, rng: np.random.Generator | None) -> Labelled:
        drawn, n_frames = super().draw_factors(point, rng), self.signals.n_frames
        delays = point["delays"][:, self.signals.scaling.source] * n_frames
        spread = self.spread(point["hyperparameters"]) * n_frames
        return drawn | {"delays": (drawn["weights"][0], delays), "delay_spread": ((), spread)}
