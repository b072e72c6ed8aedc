"""The searches that fit synergies: random starts, then the mode or the posterior."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.inference.threads import map_threads
from bayesmotion.primitives.kernels.synergies.fit import Ascent, State
from bayesmotion.primitives.kernels.synergies.least_squares import factorise
from bayesmotion.primitives.kernels.synergies.noise import NoiseState
from bayesmotion.primitives.kernels.synergies.structures import Factors, Product, Structure

# Nats a value, gained in ten sweeps. The residual variance changes by twice that share.
TOLERANCE = 1e-5
MAX_POSTERIOR_VALUES = 100_000_000  # in each of about four arrays: 3 GB
_SCOUTING = 1e-3  # enough to tell one basin from another
_SCOUTING_SWEEPS = 60
_POSTERIOR_STARTS = 3
_FEW_VALUES = 5000  # up to this size there is a raw start for each scout, and then ever fewer
_FLAT = 1e-6  # share of the weights' prior precision that leaves least squares one answer


@dataclass(frozen=True)
class Search:
    """Signals with a mean square near 1, their structure, and the noise before any fit."""

    structure: Structure
    signals: Floats
    noise: NoiseState
    max_iterations: int
    tolerance: float = TOLERANCE

    def _fresh(self, means: Factors, noise: NoiseState) -> State:
        return State(dict(means), noise, np.zeros(self.structure.shapes["weights"][1]))

    def _random(self, rng: np.random.Generator) -> dict[str, Floats]:
        sds, shapes = self.structure.prior_sds, self.structure.shapes
        means = {name: sds[name] * np.abs(rng.normal(size=shapes[name])) for name in shapes}
        return means | ({"delays": np.zeros(shapes["weights"])} if self.structure.delay_sd else {})

    def scout(
        self, n_starts: int, rng: np.random.Generator, advance: Callable[[], None]
    ) -> list[State]:
        """Random starts, each most of the way to its mode under constant noise. Best first."""

        def climb(stream: np.random.Generator) -> State:
            limits = _SCOUTING, min(_SCOUTING_SWEEPS, self.max_iterations)
            state = self._descend(self._random(stream), *limits)
            advance()
            return state

        return sorted(map_threads(climb, rng.spawn(n_starts)), key=lambda state: -state.objective)

    @cached_property
    def _ascent(self) -> Ascent:
        return Ascent(self.structure, self.signals)

    @cached_property
    def _matrix(self) -> Floats | None:
        """The signals of NMF, if they have no gaps, as plain least squares takes them."""
        if isinstance(self.structure, Product) and self._ascent.complete:
            return np.ascontiguousarray(self.structure.matrix(self.signals).T)
        return None

    def _descend(self, means: Factors, tolerance: float, max_iterations: int) -> State:
        noise = replace(self.noise, prior=self.noise.prior._replace(column_sd=0.0), share=1.0)
        if self._matrix is None:
            return self._ascent.run(self._fresh(means, noise), tolerance, max_iterations)
        sources, weights = (np.ascontiguousarray(means[n].T) for n in ("sources", "weights"))
        error, sources, weights = factorise(
            self._matrix, sources, weights, tolerance, max_iterations
        )
        means = {"weights": weights.T.copy(), "sources": sources.T.copy()}
        state = self._fresh(means, replace(noise, level=math.log(error)))
        self._ascent.rebalance(state, with_volume=False)
        return replace(state, objective=-error)

    def mode(self, start: State, learn_noise: bool) -> State:
        """The mode near `start`, with each frame counted in full and half-normal priors."""
        ascent = self._ascent if learn_noise else replace(self._ascent, learn_noise=False)
        if learn_noise and self._matrix is not None:
            start = self._descend(start.means, self.tolerance, self.max_iterations)
        state = self._fresh(start.means, replace(start.noise, share=1.0))
        return ascent.run(state, self.tolerance, self.max_iterations)

    def check_integrable(self) -> None:
        """Refuse a posterior whose covariances would not fit in memory."""
        n_patterns = sum((int(scale.columns.max()) + 1) ** 2 for scale in self.structure.scales)
        size = sum(n * d * max(d, n_patterns) for n, d in self.structure.shapes.values())
        if size > MAX_POSTERIOR_VALUES:
            raise ValueError(
                f"the posterior of these synergies needs {size:,} values, past the limit of "
                f"{MAX_POSTERIOR_VALUES:,}; resample the trials, or use fewer synergies"
            )

    @cached_property
    def integration(self) -> Ascent:
        return Ascent(self.structure, self.signals, integrate=True)

    def typical(self, start: State) -> State:
        """A mode, moved along its scales to where the posterior's mass is."""
        state = self._fresh(start.means, replace(self.noise, level=start.noise.level))
        self.integration.rebalance(state, with_volume=True)
        return state

    def posterior(self, start: State) -> State:
        """The variational posterior near a mode under constant noise."""
        state = self.typical(start)
        state = replace(state, noise=replace(state.noise, columns=start.noise.columns))
        return self.integration.run(state, 2 * self.tolerance, self.max_iterations)

    def best_posterior(self, scouts: list[State], rng: np.random.Generator) -> State:
        """The best from several starts: noise scales bring optima that least squares lacks.

        Scouts mostly share one basin, so synchronous NMF also starts from random factors as they
        are. That is for small data, where it is cheap and a few nats decide the order.
        """
        starts = scouts[:: math.ceil(len(scouts) / _POSTERIOR_STARTS)]
        if self.noise.column_axis == 2:
            starts[_POSTERIOR_STARTS - 1 :] = [self._whitened_start(len(starts), rng)]
            n_raw = int(len(scouts) * min(_FEW_VALUES / self.signals.size, 1))
            starts += [self._fresh(self._random(rng), self.noise) for _ in range(n_raw)]
        return max(map_threads(self.posterior, starts), key=lambda state: state.objective)

    def _whitened_start(self, n_starts: int, rng: np.random.Generator) -> State:
        """For synchronous NMF, with each channel weighted by how well the others predict it.

        A silent muscle is scaled like any other, so plain least squares spends a synergy on its
        noise, and the posterior stays in that basin.
        """
        prior, values = self.noise.prior, self.signals
        rows = np.where(np.isnan(values), np.nanmean(values, axis=(0, 1)), values)
        rows = rows.reshape(-1, values.shape[2])
        moments = rows.T @ rows / len(rows) + prior.floor * np.eye(rows.shape[1])
        precisions = np.diag(np.linalg.inv(moments))
        sds = np.sqrt(precisions.mean() / precisions)
        best = replace(self, signals=values / sds).scout(n_starts, rng, lambda: None)[0]
        logs = best.noise.level + 2 * np.log(sds)
        columns = (logs - logs.mean()).reshape(1, 1, -1) / prior.column_sd
        means = best.means | {"sources": best.means["sources"] * sds[:, None]}
        return self._fresh(means, replace(self.noise, level=logs.mean(), columns=columns))

    def explain(self, shared: Factors, locations: Floats) -> tuple[dict[str, Floats], Floats]:
        """With the primitives and the columns' noise held: least-squares weights and delays, and
        each trial's log-likelihood with its own parameters integrated out."""
        limits = self.tolerance * 0.1, self.max_iterations
        means = dict(shared) | {"weights": np.zeros(self.structure.shapes["weights"])}
        if self.structure.delay_sd:
            means["delays"] = np.zeros_like(means["weights"])
        plain = Ascent(self.structure, self.signals, weights_only=True, prior_strength=_FLAT)
        rough = plain.run(self._fresh(means, self.noise), *limits)
        integration = replace(self.integration, weights_only=True)
        state = integration.run(replace(rough, locations=locations), *limits)
        best = replace(plain, learn_noise=False).run(self._fresh(rough.means, state.noise), *limits)
        return best.means, state.log_likelihood + sum(integration.trial_terms(state))
