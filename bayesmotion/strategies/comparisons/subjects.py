"""Each person against the others: who moves differently, in which joints, and how surely."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import stdtr, stdtrit

from bayesmotion.arrays import Flags, Floats
from bayesmotion.curves.contrasts import Contrast
from bayesmotion.curves.resampling import RESOLUTION
from bayesmotion.inference.running import RandomSeed
from bayesmotion.inference.threads import serial_blas
from bayesmotion.strategies.comparisons.compare import By
from bayesmotion.strategies.comparisons.differences import at_peaks, difference_curves
from bayesmotion.strategies.comparisons.intervals import check_probability
from bayesmotion.strategies.comparisons.metadata import source_of
from bayesmotion.strategies.comparisons.sample import Sample, trials_of
from bayesmotion.trials.container import TrialsLike, as_trials
from bayesmotion.trials.faults import suspect_notes
from bayesmotion.trials.prepare import place
from bayesmotion.trials.subjects import subject_name, subjects_of

_LEAST_SUBJECTS = 4  # the SD of fewer than three others says next to nothing
_SEARCHED = slice(1, None, 4)  # of the phases: neighbours add little but a stricter bound


def compare_subjects(
    trials: TrialsLike | xr.DataTree,
    by: By = "joint",
    *,
    remove_place: bool = True,
    ci_prob: float = 0.9,
    random_seed: RandomSeed = 0,
) -> xr.Dataset:
    """Find who moves differently from the others, in which joints, and how sure that is.

    Everyone differs from the mean somewhere, so there are two answers. `difference` says how, with
    bands. `unusual` says who differs by more than the others' own variety explains.

    Parameters
    ----------
    trials
        Anything that `as_trials` takes, or a result of `find_strategies`, with a `subject`
        coordinate that names at least four people.
    by
        Whether scores are given for each joint or for each channel.
    remove_place
        Markers lose their starting place in the room and their heading, unless this is `False`.
    ci_prob, random_seed
        As in `compare_strategies`.

    Returns
    -------
    xarray.Dataset
        Over `subject` and `joint` or `channel`: `score`, the farthest that the person's mean lies
        from the others', in SDs between people; the `peak` difference there, in your units;
        `chance`, a bound on the probability of so high a score anywhere in a study of people who
        are all alike; and `unusual`, where that is below `1 - ci_prob`, which takes about
        `score_needed`. Over `subject`, `phase` and `channel`: the person's `difference` from the
        others' mean, with bands as from `compare_strategies`.

    Notes
    -----
    People's mean curves are taken as normal at each phase and channel. Under the reference prior,
    the others then predict a person's mean as Student's t. `chance` is its two tails, times the
    number of people, channels and phases searched. The SD is widened for a person whose trials are
    fewer or more erratic than the others'. Two people who share a habit hide each other:
    `find_strategies` looks for such groups.
    """
    check_probability(ci_prob)
    sample, notes = _sample(trials, remove_place)
    names, _ = sample.blocks(by)
    people, subjects = pd.factorize(sample.trials[subject_name(sample.trials)].values, sort=True)
    own = people == np.arange(len(subjects))[:, None]
    scaling, rng = sample.scaling, np.random.default_rng(random_seed)
    scores, tails = (
        np.where(scaling.scale != 0, values[..., scaling.source], np.nan)
        for values in _standing_out(sample, own)
    )
    n_searched = len(own) * sample.curves[0, _SEARCHED].size

    each = []
    for theirs, score, tail in zip(own, scores, tails, strict=True):
        member = np.stack([~theirs, theirs])
        with serial_blas():
            contrast = Contrast.of(member, 1.0 * member, people, people_are_units=True, pair=False)
            estimate, unseen = contrast.estimate(sample.curves), sample.unseen(member)
            curves = difference_curves(sample, estimate, unseen, by, ci_prob, False, rng)
        phases, channels = np.array([_rarest(tail, getattr(scaling, by) == n) for n in names]).T
        variables = at_peaks(curves, by, phases, channels) | {
            "score": (by, score[phases, channels]),
            "chance": (by, np.minimum(n_searched * tail[phases, channels], 1)),
        }
        each.append(curves.assign(variables))
    result = xr.concat(each, "subject", coords="minimal", compat="override", join="override")
    n_others = len(own) - 1
    result = result.assign(
        unusual=result["chance"] < 1 - ci_prob,
        score_needed=-stdtrit(n_others - 1, (1 - ci_prob) / 2 / n_searched)
        * np.sqrt(1 + 1 / n_others),
        n_trials=("subject", own.sum(axis=1)),
    )
    if n_single := int((own.sum(axis=1) == 1).sum()):
        notes.append(f"Subjects with one trial, whose bands are about that trial: {n_single}.")
    return result.assign_coords(subject=np.asarray(subjects)).assign_attrs(
        kind="subjects",
        by=by,
        ci_prob=ci_prob,
        notes="\n".join(notes + sample.notes()),
        **source_of(sample.trials),
    )


def _sample(trials: TrialsLike | xr.DataTree, remove_place: bool) -> tuple[Sample, list[str]]:
    """The trials that have a subject, without what would make anyone stand out falsely."""
    trials = as_trials(trials_of(trials) if isinstance(trials, xr.DataTree) else trials)
    if (name := subject_name(trials)) is None:
        raise ValueError(
            "the trials do not say whose they are: use as_trials(trials, subject=[...]), "
            'or read(files, pattern="{subject}_{take}")'
        )
    if (count := len(np.unique(np.asarray(subjects_of(trials))))) < _LEAST_SUBJECTS:
        raise ValueError(
            f"telling who stands out takes {_LEAST_SUBJECTS} subjects, not {count}; "
            f"compare_groups(trials, {name!r}, groups) compares any two"
        )
    notes = suspect_notes(trials)
    trials = place.remove_place(trials) if remove_place else trials
    if "place_x" in trials.coords:
        notes.append("Where each trial started in the room does not count.")
    return Sample.of(trials), notes


def _standing_out(sample: Sample, own: Flags) -> tuple[Floats, Floats]:
    """`(subject, phase, kept channel)` scores and their two tails. NaN is not searched."""
    curves, sizes = sample.curves[:, _SEARCHED], own.sum(axis=1)
    means = np.array([curves[theirs].mean(axis=0) for theirs in own])
    seen = np.array([~sample.filled[theirs, _SEARCHED].all(axis=0) for theirs in own])
    squares = np.array(
        [
            ((curves[theirs] - mean) ** 2).sum(axis=0)
            for theirs, mean in zip(own, means, strict=True)
        ]
    )
    within = squares.sum(axis=0) / max((sizes - 1).sum(), 1)
    scores, tails = np.full((2, len(own), *sample.curves.shape[1:]), np.nan)
    for i, others in enumerate(~np.eye(len(own), dtype=bool)):
        rest, n = np.ma.array(means[others], mask=~seen[others]), seen[others].sum(axis=0)
        variance = rest.var(axis=0, ddof=1).filled(np.nan) + RESOLUTION**2
        variance[~seen[i] | (n < _LEAST_SUBJECTS - 1)] = np.nan
        # A mean of fewer or more erratic trials than the others have is noisier than their spread
        # shows. This also keeps one faulty trial from making its person stand out.
        noise = np.maximum(squares[i] / max(sizes[i] - 1, 1), within) / sizes[i]
        variance += np.maximum(noise - within * np.mean(1 / sizes[others]), 0)
        score = np.abs(means[i] - rest.mean(axis=0).filled(np.nan)) / np.sqrt(variance)
        scores[i, _SEARCHED] = score
        tails[i, _SEARCHED] = 2 * stdtr(n - 1, -score * np.sqrt(n / (n + 1)))
    return scores, tails


def _rarest(tail: Floats, channels: Flags) -> tuple[int, int]:
    """The phase and channel of the smallest tail in these channels."""
    return divmod(int(np.where(channels, np.fmin(tail, 2), 3).argmin()), len(channels))


def ranked(result: xr.Dataset) -> xr.Dataset:
    """A result of `compare_subjects`, with those who stand out most first."""
    by = result.attrs["by"]
    chance, score = result["chance"].fillna(1).min(by), result["score"].fillna(0).max(by)
    return result.isel(subject=np.lexsort([-score, chance]))
