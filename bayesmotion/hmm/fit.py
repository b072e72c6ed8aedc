"""The fit of an HMM to given trials, and the choice of its number of states."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats, Integers
from bayesmotion.hmm.kernels.density import unconstrained_log_posterior
from bayesmotion.hmm.kernels.em import MAX_CHANNELS, Chain, ChainFit, Sequences
from bayesmotion.hmm.kernels.hessian import observed_information
from bayesmotion.hmm.kernels.search import COARSE_TOLERANCE, TOLERANCE, highest_mode
from bayesmotion.hmm.priors import HMMPriors
from bayesmotion.hmm.results import labelled_posterior, mode_group, states_group
from bayesmotion.inference.adjustment import PrecisionBySpread
from bayesmotion.inference.curvature import Curvature, DenseCurvature, check_dense
from bayesmotion.inference.problem import Inference, Mode, Problem, WhiteForm
from bayesmotion.inference.supports import (
    Coordinates,
    Interval,
    Point,
    Positive,
    PositiveDefinite,
    Real,
)
from bayesmotion.inference.threads import map_threads
from bayesmotion.inference.warp_u import WarpU
from bayesmotion.trials.scaling import Scaling

if TYPE_CHECKING:
    import pymc as pm

_CLEAR_LEAD = 1.0  # standard errors over trials, as in cross-validation's one-standard-error rule
_MAX_WHITENED = 3000  # with more parameters, whitening a step costs as much as many gradients
_UNUSED = 0.5  # expected frames, over all trials, below which a state is reported as unused

_MAX_FOLDS = 30  # with more trials than this, cross-validation leaves out groups of trials
_GROWTH = 1.2  # the ratio between successive numbers of states that are tried
_PATIENCE = 3  # how many numbers of states are tried beyond the best
_FOLD_TOLERANCE = 1e-4  # nats per frame, which is far below the differences between trials


@dataclass(eq=False)
class HMMProblem(Problem):
    """An HMM with a fixed number of states, on given trials. `HMM` explains the settings."""

    trials: xr.DataArray
    declaration: Callable[["HMMProblem"], "pm.Model"]
    _: KW_ONLY
    n_states: int
    diagonal: bool
    priors: HMMPriors
    covariance_floor: float
    n_restarts: int
    max_iterations: int
    selection: xr.Dataset | None = None  # the scores that chose the number of states

    def __post_init__(self) -> None:
        super().__init__(self.trials)
        self.scaling = Scaling.fit(self.trials)
        self.scaling.check_width(MAX_CHANNELS, "an HMM")
        self.n_channels = int(self.scaling.kept.sum())
        self.sequences = self.scaling.apply(self.trials)
        self.data = Sequences(self.sequences, diagonal=self.diagonal)
        self.log_jacobian = self.scaling.log_jacobian(self.sequences)
        precision = Positive() if self.diagonal else PositiveDefinite(self.n_channels)
        self.supports = {"z_precision": precision, "stay": Interval()}

    def declare(self) -> "pm.Model":
        self._refuse_floor()
        return self.declaration(self)

    def coords(self) -> dict[str, np.ndarray]:
        """The coordinates of the PyMC model."""
        channels = self.scaling.channel[self.scaling.kept]
        return {
            "trial": self.trials["trial"].values,
            "time": self.trials["time"].values,
            "channel": channels,
            "channel_bis": channels,
            "state": np.arange(self.n_states),
            "transition": np.arange(self.n_states - 1),
        }

    def observed_values(self) -> Floats:
        """The modelled channels `(trial, time, channel)` in the user's units, angles unwrapped."""
        scaling = self.scaling
        observed = np.full((*self.trials.shape[:2], self.n_channels), np.nan)
        for row, values in zip(observed, self.sequences, strict=True):
            row[: len(values)] = scaling.centre[scaling.kept] + scaling.scale[scaling.kept] * values
        return observed

    def run_em(
        self, start: Chain | int, tolerance: float = TOLERANCE, data: Sequences | None = None
    ) -> ChainFit:
        """EM with these settings, on all trials or on `data`."""
        return (data or self.data).fit(
            start,
            self.priors,
            floor=self.covariance_floor,
            tolerance=tolerance,
            max_iterations=self.max_iterations,
        )

    def find_mode(self, rng: np.random.Generator, advance: Callable[[float], None]) -> Mode:
        data, n_states = self.data, self.n_states
        best, reached = highest_mode(
            data, n_states, self.priors, self.n_restarts, self.run_em, rng, advance
        )
        return Mode(
            best.chain.to_point(self.diagonal),
            log_likelihood=float((best.log_likelihoods + self.log_jacobian).sum()),
            n_parameters=n_states * (self.n_channels + data.pairs.shape[1] + 1) - 1,
            n_observations=int((~np.isnan(data.frames)).any(axis=1).sum()),
            converged=best.converged,
            n_iterations=best.n_iterations,
            restarts=list(reached + self.log_jacobian.sum()),
        )

    def refit(self, mode: Mode, kept: Integers) -> Point:
        """Fit the kept trials from a fresh start and from the mode, and prefer the fresh fit.

        The fit from the mode is used only if all trials together clearly favour it. So modes that
        the data cannot tell apart widen the intervals, and clearly poorer modes do not.
        """
        starts, data = (self.n_states, Chain.from_point(mode.point)), self.data.subset(kept)
        fresh, warm = (self.run_em(start, COARSE_TOLERANCE, data).chain for start in starts)
        lead = self.data.log_likelihoods(warm) - self.data.log_likelihoods(fresh)
        is_clear = lead.mean() > _CLEAR_LEAD * lead.std(ddof=1) / np.sqrt(len(lead))
        return (warm if is_clear else fresh).to_point(self.diagonal)

    def adjustment_supports(self) -> Mapping[str, Real]:
        if self.diagonal:
            return self.supports
        return {**self.supports, "z_precision": PrecisionBySpread(self.n_channels)}

    def pointwise(self, point: Point) -> Floats:
        return self.data.log_likelihoods(Chain.from_point(point)) + self.log_jacobian

    def log_prior(self, point: Point) -> float:
        return self.data.log_prior(Chain.from_point(point), self.priors)

    def log_density(self, point: Point) -> tuple[float, Point]:
        chain = Chain.from_point(point)
        expected = self.data.expect(chain)
        value = (expected.log_likelihoods + self.log_jacobian).sum() + self.log_prior(point)
        return value, self.data.gradient(chain, expected, self.priors)

    def curvature(self, coordinates: Coordinates, vector: Floats) -> Curvature:
        self._refuse_floor()
        check_dense(coordinates.size, 'use covariance="diagonal", fewer channels or fewer states')
        return DenseCurvature(observed_information(self.data, self.priors, coordinates, vector))

    def white_form(self, mode: Mode) -> WhiteForm | None:
        if Coordinates(mode.point, self.supports).size > _MAX_WHITENED:
            return None
        data, constants = self.data, self.priors.constants()
        given = (data.frames, data.bounds, data.pairs, constants, data.diagonal)
        return WarpU.near(
            self, mode.point, lambda vector: unconstrained_log_posterior(vector, *given)
        )

    def posterior(self, draws: Point) -> xr.Dataset:
        return labelled_posterior(draws, self.scaling)

    def replicates(self, simulated: Point) -> xr.Dataset:
        scaling = self.scaling
        values = scaling.restore(
            (simulated["y"] - scaling.centre[scaling.kept]) / scaling.scale[scaling.kept]
        )
        values[:, :, np.isnan(self.trials.values)] = np.nan
        return xr.Dataset({"y": (("chain", "draw", *self.trials.dims), values)}, self.trials.coords)

    def groups(self, mode: Mode, inference: Inference) -> dict[str, xr.Dataset]:
        chain = Chain.from_point(mode.point)
        groups = {
            "states": states_group(self.data, chain, self.trials),
            "mode": mode_group(chain),
            "scaling": self.scaling.to_dataset(),
        }
        return groups if self.selection is None else groups | {"selection": self.selection}

    def notes(self, mode: Mode) -> list[str]:
        notes = self.scaling.notes()
        frames = self.data.expect(Chain.from_point(mode.point)).sums[:, 0]
        if len(unused := np.flatnonzero(frames < _UNUSED)):
            notes.append(
                f"Unused states, which show only the prior: {', '.join(map(str, unused))}."
            )
        if self.selection is not None:
            notes.append(self.selection.attrs["note"])
        return notes

    def _refuse_floor(self) -> None:
        if self.covariance_floor > 0:
            raise ValueError(
                'a covariance_floor serves method="map" only. For a posterior with wide states, '
                "raise the variance and variance_weight of HMMPriors"
            )


def choose_states(problem: HMMProblem, criterion: str, max_states: int) -> HMMProblem:
    """`problem` with the number of states that `criterion` chooses, and the scores of each.

    Cross-validation takes the fewest states within one standard error of the best, which is the
    start of the curve's plateau. The evidence takes its maximum.
    """
    trials, by_evidence = problem.trials, criterion == "evidence"
    if not by_evidence and trials.sizes["trial"] < 2:
        raise ValueError(
            'cross-validation needs two trials: give n_states, or criterion="evidence"'
        )
    most = min(max_states, int(trials["n_frames"].max()))
    tried: dict[int, Floats] = {}
    n_states, best = 1, 0
    while len(tried) <= best + _PATIENCE and most not in tried:
        candidate = replace(problem, n_states=n_states, n_restarts=1)
        tried[n_states] = _evidence(candidate) if by_evidence else _held_out(candidate)
        scores = np.array(list(tried.values()))
        best = int(np.argmax(np.nan_to_num(scores.mean(axis=1), nan=-np.inf)))
        n_states = min(max(n_states + 1, round(n_states * _GROWTH)), most)

    curve = xr.Dataset(coords={"n_states": list(tried)})
    if by_evidence:
        curve["lap"] = ("n_states", scores[:, 0])
    else:
        shortfall = scores[best] - scores
        error = shortfall.std(axis=1, ddof=1) / np.sqrt(scores.shape[1])
        curve["held_out_log_likelihood"] = (
            "n_states",
            scores.mean(axis=1),
            {"units": "nats per frame"},
        )
        curve["difference_se"] = ("n_states", error)
        best = int(np.argmax(shortfall.mean(axis=1) <= error))
    chosen = list(tried)[best]
    edge = ", the most that were tried" if chosen == max(tried) else ""
    curve.attrs["note"] = f"{chosen} states were chosen by {criterion.replace('_', '-')}{edge}."
    return replace(problem, n_states=chosen, selection=curve)


def _evidence(problem: HMMProblem) -> Floats:
    rng = np.random.default_rng(0)  # `lap` after a single start does not depend on the seed
    mode = problem.find_mode(rng, lambda amount: None)
    return np.array([problem.laplace(mode, (1, 2), rng).statistics["lap"]])


def _held_out(problem: HMMProblem) -> Floats:
    """Each trial's log-likelihood per frame, under a fit that starts from that of all trials."""
    start = problem.run_em(problem.n_states).chain
    folds = np.arange(len(problem.sequences)) % _MAX_FOLDS
    scores = problem.log_jacobian.copy()

    def score(fold: int) -> None:
        training, left_out = (
            problem.data.subset(np.flatnonzero(w)) for w in (folds != fold, folds == fold)
        )
        chain = problem.run_em(start, _FOLD_TOLERANCE, training).chain
        scores[folds == fold] += left_out.log_likelihoods(chain)

    map_threads(score, range(folds.max() + 1))
    return scores / problem.trials["n_frames"].values
