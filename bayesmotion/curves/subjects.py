"""`compare_subjects`: each person against the others, by a regression with one term for them."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import stdtr, stdtrit

from bayesmotion.curves.estimates import Reading, with_peaks
from bayesmotion.curves.fit import fit_outcome
from bayesmotion.curves.groups import Bands, By, about, as_differences, compared_curves, trials_in
from bayesmotion.curves.marginals import Student
from bayesmotion.curves.priors import CurvePriors
from bayesmotion.inference.intervals import CI_PROB
from bayesmotion.inference.running import RandomSeed
from bayesmotion.inference.threads import serial_blas
from bayesmotion.trials.container import TrialsLike, as_trials
from bayesmotion.trials.prepare import place
from bayesmotion.trials.subjects import subject_name, subjects_of, with_subject

_LEAST_SUBJECTS = 4  # the SD of fewer than three others says next to nothing
_FORMULA = "own + (1 | subject)"


def compare_subjects(
    trials: TrialsLike | xr.DataTree,
    by: By = "joint",
    *,
    subject: str | None = None,
    remove_place: bool = True,
    ci_prob: float = CI_PROB,
    bands: Bands = "all",
    random_seed: RandomSeed = 0,
) -> xr.Dataset:
    """Find who moves differently from the others, in which joints, and how sure that is.

    Each person in turn is a group of one in `regress`. So their difference is judged against how
    much the others differ among themselves.

    Parameters
    ----------
    trials
        Anything that `as_trials` takes, or a result of `find_strategies`, with at least four
        people.
    by
        Whether scores are given for each joint or for each channel.
    remove_place
        Markers lose their starting place in the room and their heading, unless this is `False`.
    subject, ci_prob, bands
        As in `regress`.
    random_seed
        Has no effect, since nothing here is drawn afresh.

    Returns
    -------
    xarray.Dataset
        Over `subject` and `joint` or `channel`: `score`, the farthest that the person's mean lies
        from the others', in SDs between people; the `peak` difference there, in your units;
        `chance`, the probability of so high a score anywhere in a study of people who are all
        alike; and `unusual`, where that is below `1 - ci_prob`, which takes about `score_needed`.
        Over `subject`, `phase` and `channel`: the person's `difference` from the others' mean,
        with bands as from `compare_groups`.
    """
    reading, trials = Reading(ci_prob, bands), with_subject(as_trials(trials_in(trials)), subject)
    people, name = subjects_of(trials), subject_name(trials)
    if people is None:
        raise ValueError(
            "the trials do not say whose they are: use as_trials(trials, subject=[...]), "
            'or read(files, pattern="{subject}_{take}")'
        )
    first, sizes = np.unique(people, return_index=True, return_counts=True)[1:]
    if len(sizes) < _LEAST_SUBJECTS:
        raise ValueError(
            f"telling who stands out takes {_LEAST_SUBJECTS} subjects, not {len(sizes)}; "
            f"compare_groups(trials, {name!r}, groups) compares any two"
        )
    placed = place.remove_place(trials) if remove_place else trials
    notes = ["Where each trial started in the room does not count."] * ("place_x" in placed.coords)
    each = []
    with serial_blas():
        curves = compared_curves(placed)
        for person in range(len(sizes)):
            table = pd.DataFrame({"own": 1 * (people == person), "subject": people})
            outcome = curves.outcome(_FORMULA, table, CurvePriors())
            marginals = curves.in_units(fit_outcome(outcome).marginals, outcome.design)
            posterior = marginals.student(np.eye(2)[1])
            each.append(_scored(posterior, curves.grid, len(sizes), by, reading))
            notes += curves.notes(outcome)
    result = xr.concat(
        each, "subject", data_vars="all", coords="minimal", compat="override", join="override"
    )
    result = as_differences(result, by).assign(
        unusual=result["chance"].variable < 1 - ci_prob,
        score_needed=result["score_needed"].median(),
        n_trials=("subject", sizes),
    )
    attrs = {"kind": "subjects", "by": by, "ci_prob": ci_prob, "bands": bands, "formula": _FORMULA}
    labelled = result.assign_coords(subject=trials[name].values[first])
    return labelled.assign_attrs(attrs | about(trials, list(dict.fromkeys(notes))))


def _scored(
    posterior: Student, grid: xr.Dataset, n_people: int, by: str, reading: Reading
) -> xr.Dataset:
    """One person's difference, and how rare it is among all people, phases and channels."""
    level = (1 - reading.ci_prob) / n_people
    n_searched = n_people * posterior.n_comparisons(level).item()
    in_sds = np.sqrt(n_people / (n_people - 1))  # the others' mean has an error of its own
    with np.errstate(invalid="ignore"):
        t = np.abs(posterior.location) / posterior.scale
    tails = 2 * stdtr(posterior.dof, -t)
    estimates = with_peaks(reading.estimates(posterior, grid), by, 1 / (tails + 1e-300))
    at = {name: estimates[f"peak_{name}"].variable for name in ("phase", "channel")}
    places = tuple(grid.indexes[name].get_indexer(labels.values) for name, labels in at.items())
    needed = -stdtrit(np.median(posterior.dof[t > 0]), (1 - reading.ci_prob) / 2 / n_searched)
    return estimates.assign(
        score=(by, in_sds * t[places]),
        chance=(by, np.minimum(n_searched * tails[places], 1)),
        score_needed=in_sds * needed,
    )


def ranked(result: xr.Dataset) -> xr.Dataset:
    """A result of `compare_subjects`, with those who stand out most first."""
    by = result.attrs["by"]
    chance, score = result["chance"].fillna(1).min(by), result["score"].fillna(0).max(by)
    return result.isel(subject=np.lexsort([-score, chance]))
