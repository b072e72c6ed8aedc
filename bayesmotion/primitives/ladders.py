"""One family at a range of orders: the unit of work of selections and studies."""

import zlib
from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import replace

import numpy as np
import xarray as xr

from bayesmotion.inference.groups import fit_group
from bayesmotion.primitives.models.base import Candidate, PrimitiveModel
from bayesmotion.primitives.models.signals import Signals

# Each criterion, and the sign that makes higher better.
CRITERIA = {"lap": 1, "aic": -1, "bic": -1}
SCORES = (
    *CRITERIA,
    "log_likelihood",
    "log_prior",
    "log_volume",
    "redundancy",
    "max_log_likelihood",
    "n_parameters",
    "n_observations",
    "vaf",
)


def seed_for(seed: int, *labels: object) -> int:
    """A task's own seed, which does not depend on what other tasks there are."""
    keys = [zlib.crc32(str(label).encode()) for label in labels]
    return int(np.random.default_rng([seed, *keys]).integers(2**31))


def climb(
    model: PrimitiveModel, trials: xr.DataArray, orders: Sequence[int], seed: int
) -> list[Candidate]:
    """A candidate for each order. Those that an error cut off carry it as their failure."""
    signals, candidates = Signals.from_trials(trials), []
    try:
        for candidate in model.ladder(signals, orders, np.random.default_rng(seed)):
            candidates.append(candidate)
    except CancelledError:
        raise
    except Exception as error:  # whatever stops one family, the others' work is kept
        failure = (
            str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
        )
        candidates += [
            Candidate(model.with_order(n), failure=failure) for n in orders[len(candidates) :]
        ]
    return candidates


def scores(candidate: Candidate) -> dict[str, float]:
    """A candidate's `SCORES`, which are NaN if it failed."""
    if candidate.mode is None:
        return dict.fromkeys(SCORES, np.nan)
    fit = fit_group(candidate.mode, {}, {})
    return {
        "lap": candidate.evidence.lap,
        **candidate.evidence._asdict(),
        **{name: float(fit[name]) for name in ("aic", "bic", "n_parameters", "n_observations")},
        "max_log_likelihood": candidate.mode.log_likelihood,
        "vaf": candidate.vaf,
    }


def point_fit(candidate: Candidate, trials: xr.DataArray, seed: int) -> xr.DataTree:
    """A candidate's mode as a result. Whether it converged is the candidate's to report."""
    assert candidate.mode is not None
    quiet = replace(candidate, mode=replace(candidate.mode, converged=True))
    return quiet.fit(trials, "map", random_seed=seed, progressbar=False)
