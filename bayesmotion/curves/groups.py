"""`compare_groups`: how two sets of trials differ, by a regression with one term."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from bayesmotion.arrays import Flags, Floats, Integers
from bayesmotion.curves.distances import N_STATES, StateCovariances
from bayesmotion.curves.estimates import Reading, blocks_of, with_peaks
from bayesmotion.curves.fit import fit_outcome
from bayesmotion.curves.formulas import table_of
from bayesmotion.curves.found import MAYBE_ONE, placed_trials
from bayesmotion.curves.marginals import Student
from bayesmotion.curves.priors import CurvePriors
from bayesmotion.curves.resampling import fill_gaps, resample
from bayesmotion.curves.study import PhasedTrials
from bayesmotion.inference.intervals import CI_PROB, interval_quantiles, with_interval
from bayesmotion.inference.running import RandomSeed
from bayesmotion.inference.threads import serial_blas
from bayesmotion.io.results import group, kind_of
from bayesmotion.trials.container import TrialsLike, as_trials
from bayesmotion.trials.faults import suspect_notes
from bayesmotion.trials.names import listed
from bayesmotion.trials.subjects import scope_notes, subject_name, subjects_of, with_subject

type By = Literal["joint", "channel"]
type Bands = Literal["all", "channel"]

N_PHASES = 4 * N_STATES
_LEAST_TRIALS = 2  # in a group, to show its spread
_LEAST_FOR_OWN_VARIANCE = 3  # people in the smaller group
_MOST_NAMED = 10  # values in a group's name
_MOST_DRAWS, _FEWEST_DRAWS, _MOST_DRAWN = 1000, 40, 5_000_000  # behind the distances
_DIFFERENCE = {"estimate": "difference", "lower": "difference_lower", "upper": "difference_upper"}


@dataclass(frozen=True)
class TwoGroups:
    """Two groups that share out some trials."""

    names: tuple[str, str]
    second: Flags
    distinct: float | None = None  # the probability of that, if they were found in these trials
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name, size in zip(self.names, np.bincount(self.second, minlength=2), strict=True):
            if size < _LEAST_TRIALS:
                raise ValueError(
                    f"comparing takes {_LEAST_TRIALS} trials a group, and {name} has {size}"
                )


def compare_groups(
    trials: TrialsLike | xr.DataTree,
    by: str = "condition",
    groups: Sequence[Any] | None = None,
    *,
    over: By = "joint",
    node: int = 0,
    subject: str | None = None,
    ci_prob: float = CI_PROB,
    bands: Bands = "all",
    random_seed: RandomSeed = 0,
) -> xr.Dataset:
    """Find the joints in which two groups that were known beforehand differ, and where.

    It is `regress` with one term. People are the units, and those who are in both groups are
    compared with themselves.

    Parameters
    ----------
    trials
        Anything that `as_trials` takes, or a result of `find_strategies`.
    by
        The coordinate along `trial` that holds the groups.
    groups
        Two of its values, or two lists of them. Differences are the second less the first. By
        default its only two, in sorted order.
    over
        Whether distances are given for each joint or for each channel.
    node
        Of a result, the node whose trials are compared: the brace within the squats, say.
    subject, ci_prob, bands
        As in `regress`.
    random_seed
        Of the draws behind the distances. It is fixed by default, so a call can be repeated.

    Returns
    -------
    xarray.Dataset
        Over `joint` or `channel`: `included`, the distance between the groups' HMMs on that part
        alone, and `excluded`, on all the rest, in nats per frame; and the `peak` difference. Over
        `phase` and `channel`, in your units: `difference`, and where it `differs` from zero by the
        limits `band_lower` and `band_upper`. Each estimate `x` has `x_lower` and `x_upper`.
        `probability` is that of any difference, and `subject_trials` counts each subject's trials
        in each group.
    """
    trials = with_subject(as_trials(trials_in(trials, node)), subject)
    table = table_of(trials)
    if not isinstance(by, str) or by not in table:
        raise ValueError(f"the trials have no coordinate {by!r}, only {listed(table.columns, 12)}")
    codes, levels = pd.factorize(table[by], sort=True)
    levels = levels.tolist()
    chosen = [
        list(g) if pd.api.types.is_list_like(g) else [g]
        for g in (levels if groups is None else groups)
    ]
    if len(chosen) != 2 or not all(own and set(own) <= set(levels) for own in chosen):
        values = listed([repr(level) for level in levels], 12)
        raise ValueError(f"groups must be two of the values of {by}, which are {values}")
    if shared := [level for level in chosen[0] if level in chosen[1]]:
        raise ValueError(f"groups must be two different sets, and both have {by}={shared[0]}")
    first, second = (np.isin(codes, [levels.index(level) for level in own]) for own in chosen)
    names = [
        f"{by}=" + ",".join(map(str, own[:_MOST_NAMED])) + ",..." * (len(own) > _MOST_NAMED)
        for own in chosen
    ]
    n_missing, used = (codes < 0).sum(), first | second
    notes = (f"Trials left out for having no {by}: {n_missing}.",) * bool(n_missing)
    both = TwoGroups((names[0], names[1]), second[used], notes=notes)
    return compare(trials.isel(trial=used), both, over, Reading(ci_prob, bands), random_seed)


def trials_in(data: Any, node: int = 0) -> Any:
    """The data themselves, or the trials in a node of a result of `find_strategies`."""
    if not isinstance(data, xr.DataTree):
        if node:
            raise ValueError("node takes a result of find_strategies, and these are trials")
        return data
    kind_of(data, "strategies")
    member = group(data, "tree")["member"].values
    if not isinstance(node, int | np.integer) or node not in range(len(member)):
        raise ValueError(f"the tree has nodes 0 to {len(member) - 1}, and no {node!r}")
    return placed_trials(data).isel(trial=member[node])


def compared_curves(trials: xr.DataArray) -> PhasedTrials:
    """Means over the equal parts of the movement that comparisons report."""
    return PhasedTrials.of(trials, (np.arange(N_PHASES) + 0.5) / N_PHASES, resample)


def compare(
    trials: xr.DataArray, groups: TwoGroups, by: str, reading: Reading, random_seed: RandomSeed
) -> xr.Dataset:
    """The difference over the movement, and the distances by joint or by channel."""
    people, second = subjects_of(trials), groups.second
    person = np.zeros(len(second), dtype=np.int64) if people is None else people
    counts = np.array(
        [np.bincount(person[own], minlength=person.max() + 1) for own in (~second, second)]
    )
    formula, notes = _formula(counts > 0, groups.names)
    table = pd.DataFrame({"second": 1 * second, "first": 1 * ~second, "subject": person})
    real = 1.0 if groups.distinct is None else groups.distinct
    with serial_blas():
        curves = compared_curves(trials)
        outcome = curves.outcome(formula, table, CurvePriors())
        marginals = fit_outcome(outcome).marginals
        posterior = curves.in_units(marginals, outcome.design).student(np.eye(2)[1])
        result = with_peaks(reading.estimates(posterior, curves.grid, real), by)
        standardised = marginals.student(outcome.design.standardiser[1])
        rng = np.random.default_rng(random_seed)
        result = result.assign(_distances(curves, second, standardised, result, by, reading, rng))

    result = as_differences(result, by).assign(
        n_trials=("group", counts.sum(axis=1)), group=list(groups.names)
    )
    if groups.distinct is not None:
        result["probability_distinct"] = groups.distinct
    if (name := subject_name(trials)) is not None:
        result["subject_trials"] = ("group", "subject"), counts
        result["subject"] = (
            table_of(trials)[name].to_numpy()[np.unique(person, return_index=True)[1]].tolist()
        )
    notes += [MAYBE_ONE] * reading.maybe_zero(real) + curves.notes(outcome)
    return result.assign_attrs(
        kind="comparison",
        by=by,
        ci_prob=reading.ci_prob,
        bands=reading.bands,
        formula=formula,
        independent_unit="subject" if "subject" in formula else "trial",
        design="paired"
        if (counts > 0).all(axis=0).sum() >= max(2, counts.shape[1] / 2)
        else "unpaired",
        **about(trials, [*groups.notes, *notes]),
    )


def as_differences(estimates: xr.Dataset, by: str) -> xr.Dataset:
    """Estimates under the names that comparisons use."""
    return estimates.rename(_DIFFERENCE | ({"channel_joint": "joint"} if by == "channel" else {}))


def about(trials: xr.DataArray, notes: list[str]) -> dict[str, str]:
    """The attributes by which a result without trials still says what they were."""
    source = {"source": trials.attrs["source"]} if "source" in trials.attrs else {}
    notes = notes + suspect_notes(trials)
    return {"scope": "".join(scope_notes(trials)), "notes": "\n".join(notes), **source}


def _formula(present: Flags, names: tuple[str, str]) -> tuple[str, list[str]]:
    """The model for people who are in the groups as `(group, person)` says, and notes."""
    sizes, n_people = present.sum(axis=1), present.shape[1]
    if n_people == 1 or sizes.sum() == 2:
        return "second", ["This says how these two people differ, and nothing of others."] * (
            n_people > 1
        )
    notes = [
        f"All of {name} is by one subject, who counts as one person."
        for name, size in zip(names, sizes, strict=True)
        if size == 1
    ]
    if present.all(axis=0).any():
        return "second + (1 + second | subject)", notes
    # With groups of one size a pooled variance is right even if theirs differ.
    if sizes[0] != sizes[1] and sizes.min() >= _LEAST_FOR_OWN_VARIANCE:
        return "second + (0 + first | subject) + (0 + second | subject)", notes
    return "second + (1 | subject)", notes


def _distances(
    curves: PhasedTrials,
    second: Flags,
    posterior: Student,
    estimates: xr.Dataset,
    by: str,
    reading: Reading,
    rng: np.random.Generator,
) -> dict[str, tuple]:
    """Noise alone makes two HMMs differ, so the estimates are without what it adds on average."""
    scaling, second = curves.scaling, second[curves.order]
    values = fill_gaps(curves.values, curves.values)
    means = np.array([values[~second].mean(axis=0), values[second].mean(axis=0)])
    covariances = StateCovariances.of(values - means[1 * second])
    varies = scaling.scale != 0
    blocks: list[Integers] = [
        np.unique(scaling.source[own[varies[own]]]) for own in blocks_of(estimates, by)[1]
    ]

    n_draws = int(np.clip(_MOST_DRAWN // posterior.location.size, _FEWEST_DRAWS, _MOST_DRAWS))
    location, scale = np.nan_to_num([posterior.location, posterior.scale])
    errors = scale * posterior.errors(n_draws, rng)
    seen, draws, noise = (
        covariances.distances(d, blocks) for d in (location[None], location + errors, errors)
    )
    lower, upper = (
        estimates[f"band_{end}"].fillna(0).values[:, scaling.kept] for end in ("lower", "upper")
    )
    nearest: Floats = np.clip(0, lower, upper) / scaling.scale[scaling.kept]
    least = covariances.least_distances(nearest, blocks)
    estimate = np.maximum(seen[0] - np.median(noise, axis=0), least)
    most = np.maximum(np.quantile(draws, interval_quantiles(reading.ci_prob)[1], axis=0), estimate)

    n, limits = len(blocks), np.stack([estimate, least, most])
    largest = draws[:, :n] == draws[:, :n].max(axis=1, keepdims=True)
    variables = {
        **with_interval("included", by, *limits[:, :n]),
        **with_interval("excluded", by, *limits[:, n:-1]),
        **with_interval("total", (), *limits[:, -1]),
    }
    for name in ("included", "excluded", "total"):
        variables[name] += ({"units": "nats per frame"},)
    return variables | {
        "probability_largest": (by, (largest / largest.sum(axis=1, keepdims=True)).mean(axis=0))
    }
