"""Choosing the HMM's number of states."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.hmm.problem import HMMProblem
from bayesmotion.inference.threads import map_threads

if TYPE_CHECKING:
    from bayesmotion.hmm.model import HMM

_MAX_FOLDS = 30  # more trials are left out in this many groups
_GROWTH = 1.2  # between the numbers that are tried, since one more state matters less and less
_PATIENCE = 3  # numbers tried beyond the best
_FOLD_TOLERANCE = 1e-4  # nats per frame: far below the differences between trials


def choose_states(settings: "HMM", trials: xr.DataArray) -> HMMProblem:
    """The problem with the chosen number of states, and the curve that chose it.

    Cross-validation takes the fewest states within one standard error of the best, which is the
    start of the curve's plateau. The evidence takes its maximum.
    """
    by_evidence = settings.criterion == "evidence"
    if not by_evidence and trials.sizes["trial"] < 2:
        raise ValueError(
            'cross-validation needs two trials: give n_states, or criterion="evidence"'
        )
    most = min(settings.max_states, int(trials["n_frames"].max()))
    tried: dict[int, Floats] = {}
    n_states, best = 1, 0
    while len(tried) <= best + _PATIENCE and most not in tried:
        problem = HMMProblem(replace(settings, n_restarts=1), trials, n_states)
        tried[n_states] = _evidence(problem) if by_evidence else _held_out(problem)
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
    problem = HMMProblem(settings, trials, list(tried)[best])
    problem.selection = curve
    return problem


def _evidence(problem: HMMProblem) -> Floats:
    rng = np.random.default_rng(0)  # one start and `lap` itself use no random numbers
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
