"""How two groups of trials differ: what every function in `compare` computes and returns."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from bayesmotion.arrays import Flags, Floats, Integers
from bayesmotion.curves.contrasts import Contrast, Estimate
from bayesmotion.curves.hmm_distances import Distances, distances
from bayesmotion.inference.running import RandomSeed
from bayesmotion.inference.threads import serial_blas
from bayesmotion.strategies.comparisons.distinct import gap_probability
from bayesmotion.strategies.comparisons.intervals import check_probability, with_interval
from bayesmotion.strategies.comparisons.metadata import people_of, source_of
from bayesmotion.strategies.comparisons.sample import Sample
from bayesmotion.trials.subjects import subject_name

_LEAST_TRIALS = 2  # in a group, to show its spread


@dataclass(frozen=True)
class Groups:
    """Two groups that share out a sample's trials."""

    names: tuple[str, str]
    second: Flags
    probability: Floats | None = None  # (group, trial), where membership is uncertain
    pair: bool = True
    distinct: float | None = None  # the probability of that, if they were found in these data
    notes: tuple[str, ...] = ()


def check_sizes(names: tuple[str, str], member: Flags) -> None:
    """Refuse groups that are too small to compare."""
    for name, size in zip(names, member.sum(axis=1), strict=True):
        if size < _LEAST_TRIALS:
            raise ValueError(
                f"comparing takes {_LEAST_TRIALS} trials a group, and {name} has {size}"
            )


def measure_differences(
    sample: Sample, groups: Groups, by: str, ci_prob: float, random_seed: RandomSeed
) -> xr.Dataset:
    """The distances by joint or by channel, and the difference over the movement."""
    check_probability(ci_prob)
    _, blocks = sample.blocks(by)
    rng = np.random.default_rng(random_seed)
    # A shuffle that does not depend on the given order, since folds are dealt out in turn.
    order = np.argsort((sample.curves**2).sum(axis=(1, 2)), kind="stable")
    order = np.random.default_rng(0).permutation(order)
    curves, second = sample.curves[order], groups.second[order]
    people, people_are_units = people_of(sample.trials)
    people, member = people[order], np.stack([~second, second])
    probability = (
        member.astype(float) if groups.probability is None else groups.probability[:, order]
    )

    with serial_blas():
        contrast = Contrast.of(member, probability, people, people_are_units, groups.pair)
        distinct = 1.0 if groups.distinct is None else groups.distinct
        if groups.distinct is not None and people_are_units and not contrast.paired:
            # The tree counts trials, and any two people's trials have a gap between them.
            distinct = min(distinct, gap_probability(curves, second, people))
        # One strategy, cut in two, holds enough of the posterior to reach the interval's end.
        maybe_one = 1 - distinct > (1 - ci_prob) / 2
        apart = distances(curves, second, contrast, blocks, rng)
        unseen = sample.unseen(np.stack([~groups.second, groups.second]))
        comparison = difference_curves(
            sample, contrast.estimate(curves), unseen, by, ci_prob, maybe_one, rng
        )

    comparison = comparison.assign(_distances(apart, by, ci_prob, maybe_one)).assign(
        n_trials=("group", member.sum(axis=1)), group=list(groups.names)
    )
    notes = [*groups.notes, *_design_notes(contrast, groups, people, people_are_units)]
    if unseen.any():
        listed = ", ".join(sample.scaling.channel[unseen.any(axis=0)])
        notes.append(f"No difference is given where a whole group has a gap: {listed}.")
    if groups.distinct is not None:
        comparison["probability_distinct"] = distinct
    if (subject := subject_name(sample.trials)) is not None:
        first = order[np.unique(people, return_index=True)[1]]
        counts = [np.bincount(people[own], minlength=len(first)) for own in member]
        comparison["subject_trials"] = ("group", "subject"), np.array(counts)
        comparison["subject"] = sample.trials[subject].values[first]
    if maybe_one and groups.distinct is not None and distinct < groups.distinct:
        notes.append(
            "The tree's support counts every trial. But the groups are different people's, so "
            f"here each of the {people.max() + 1} subjects counts once."
        )
    if maybe_one:
        notes.append(
            "These may be parts of one strategy that varies continuously, which would differ just "
            "by being cut apart. So every interval reaches zero."
        )
    for name in ("included", "excluded", "total"):
        comparison[name].attrs["units"] = "nats per frame"
    return comparison.assign(_peaks(comparison, sample, by)).assign_attrs(
        kind="comparison",
        by=by,
        ci_prob=ci_prob,
        independent_unit="subject" if any(contrast.by_person) else "trial",
        design="paired" if contrast.paired else "unpaired",
        notes="\n".join(notes + sample.notes()),
        **source_of(sample.trials),
    )


def _distances(apart: Distances, by: str, ci_prob: float, maybe_one: bool) -> dict[str, tuple]:
    lower, upper = np.quantile(apart.draws, [(1 - ci_prob) / 2, (1 + ci_prob) / 2], axis=0)
    lower = np.minimum(lower, apart.estimate) * (not maybe_one)
    values = np.stack([apart.estimate, lower, np.maximum(upper, apart.estimate)])
    n = values.shape[1] // 2
    largest = apart.draws[:, :n] == apart.draws[:, :n].max(axis=1, keepdims=True)
    return {
        **with_interval("included", by, *values[:, :n]),
        **with_interval("excluded", by, *values[:, n:-1]),
        **with_interval("total", (), *values[:, -1]),
        "probability_largest": (by, (largest / largest.sum(axis=1, keepdims=True)).mean(axis=0)),
    }


def difference_curves(
    sample: Sample,
    estimate: Estimate,
    unseen: Flags,
    by: str,
    ci_prob: float,
    maybe_one: bool,
    rng: np.random.Generator,
) -> xr.Dataset:
    """A `(phase, kept channel)` difference in the user's units, with NaN where it is `unseen`."""
    scaling = sample.scaling

    def restored(values: Floats) -> Floats:
        return scaling.scale * values[:, scaling.source]

    def limits(ends: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
        values = [restored(end) for end in ends]  # a mirrored channel's ends swap
        values += [np.zeros_like(values[0])] * maybe_one
        return np.min(values, axis=0), np.max(values, axis=0)

    ends = *limits(estimate.interval(ci_prob)), *limits(estimate.band(ci_prob, rng))
    value, *pointwise, lower, upper = np.where(unseen, np.nan, [restored(estimate.value), *ends])
    dims = "phase", "channel"
    variables = with_interval("difference", dims, value, *pointwise) | {
        "band_lower": (dims, lower),
        "band_upper": (dims, upper),
        "differs": (dims, (lower > 0) | (upper < 0)),
    }
    coords = {
        "phase": (np.arange(len(value)) + 0.5) / len(value),
        "channel": scaling.channel,
        "joint" if by == "channel" else "channel_joint": ("channel", scaling.joint),
        "unit": ("channel", scaling.unit),
    }
    return xr.Dataset(variables, coords).assign_coords({by: sample.blocks(by)[0]})


def _peaks(comparison: xr.Dataset, sample: Sample, by: str) -> dict[str, tuple]:
    """Each joint's or channel's largest difference, with the band there, which allows the search.

    Channels of one joint in different units are weighed by their SDs.
    """
    scaling, size = sample.scaling, np.abs(comparison["difference"].fillna(0).values)
    phases, channels = [], []
    for name in comparison[by].values:
        own = np.flatnonzero(getattr(scaling, by) == name)
        scale = np.abs(scaling.scale[own]) if len(set(scaling.unit[own])) > 1 else 1.0
        relative = size[:, own] / np.maximum(scale, np.finfo(float).tiny)
        phase, channel = np.unravel_index(relative.argmax(), relative.shape)
        phases.append(phase)
        channels.append(own[channel])
    return at_peaks(comparison, by, np.array(phases), np.array(channels))


def at_peaks(
    comparison: xr.Dataset, by: str, phases: Integers, channels: Integers
) -> dict[str, tuple]:
    """The difference and its band at one phase and channel for each joint or channel."""
    at_peak = (
        comparison[name].values[phases, channels]
        for name in ("difference", "band_lower", "band_upper")
    )
    return with_interval("peak", by, *at_peak) | {
        "peak_phase": (by, comparison["phase"].values[phases]),
        "peak_channel": (by, comparison["channel"].values[channels]),
    }


def _design_notes(
    contrast: Contrast, groups: Groups, people: Integers, people_are_units: bool
) -> list[str]:
    notes = []
    unused = len(np.setdiff1d(people, people[contrast.weights != 0]))
    if contrast.paired and unused:
        notes.append(f"Subjects in one group only, who are left out of the pairs: {unused}.")
    for name, by_person in zip(groups.names, contrast.by_person, strict=True):
        if people_are_units and not by_person:
            notes.append(f"All of {name} is by one subject, so it says nothing of other people.")
    if people.max() > 0 and not people_are_units and not any(contrast.by_person):
        notes.append("With so few subjects, the intervals are about these people alone.")
    return notes
