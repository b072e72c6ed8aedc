"""The strategies crossed with the trials' metadata, which may show what a split really is."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd
import xarray as xr

from bayesmotion.arrays import Floats, Integers
from bayesmotion.display.text import first_few, frame_text
from bayesmotion.strategies.preparation import order_of
from bayesmotion.trials.subjects import subject_name

# These choose which sentences are written. They change no result.
_AGREEMENT = 0.9  # the share of trials that must follow a coordinate before that is said
_MOST_LEVELS, _MOST_STRATEGIES, _MOST_TABLES, _MOST_NAMED = 8, 10, 4, 5
_LEAST_RUN = 4  # trials on each side, before their order is remarked on
_MANY_GROUPS, _SMALL_GROUP = 4, 20  # as many strategies of as few trials look like people
_NOT_METADATA = ("trial", "n_frames", "place_x", "place_y", "place_z", "place_heading")


def crossed(trials: xr.DataArray, labels: Integers, order: str | None) -> Iterator[str]:
    """Sentences on what the strategies follow, and then tables of counts."""
    if not labels.any():
        return
    subject, tables, followed = subject_name(trials), [], {}
    columns = {
        str(name): pd.Series(coord.values)
        for name, coord in trials.coords.items()
        if coord.dims == ("trial",) and name not in _NOT_METADATA
    }
    for name, values in columns.items():
        if name != order and (sides := sides_of(values.to_numpy(), labels)):
            followed[name] = sides
        if 1 < values.nunique() <= min(_MOST_LEVELS, len(values) // 2) and name != order:
            tables.append(pd.crosstab(labels, values).rename(index="strategy {}".format))
            tables[-1].columns = [f"{name} {value}" for value in tables[-1].columns.astype(str)]
    for name, sides in followed.items():
        how = "are different people's" if name == subject else f"follow {name!r}"
        yield f"The strategies {how}: {sides}."
    if set(followed) - {subject}:
        yield (
            "If such a label marks a session or a batch of recordings, they may differ in the "
            "recording and not in the movement."
        )
    by = order if order in columns else None
    time = order_of(trials, by) if by and columns[by].notna().all() else None
    # Trials that are sorted by a label which the strategies follow say nothing of their order.
    if time is None and not followed:
        by, time = None, np.arange(len(labels), dtype=float)
    if time is not None and _follow_each_other(labels, time):
        yield (
            f"The strategies are early against late trials, by {by or 'their place in the data'}. "
            "Learning, fatigue or a moved sensor would look like this."
        )
    sizes = np.bincount(labels)
    if subject is None and len(sizes) >= _MANY_GROUPS and np.median(sizes) <= _SMALL_GROUP:
        yield (
            "There are many small groups, which may be people. "
            "If several people performed these trials, name their coordinate with subject=."
        )
    for table in tables[:_MOST_TABLES] if len(sizes) <= _MOST_STRATEGIES else ():
        yield from ("", frame_text(table))


def sides_of(values: np.ndarray, labels: Integers) -> str:
    """Each label's values, as `1, 4 | 2, 3`, or nothing unless the labels follow the values."""
    counts = pd.crosstab(values, labels)
    repeated = counts[counts.sum(axis=1) > 1]  # one trial each would agree with any split
    loyal = repeated.max(axis=1).sum() >= _AGREEMENT * len(labels)
    if not loyal or repeated.idxmax(axis=1).nunique() < 2:
        return ""
    sides = counts.index.astype(str).groupby(counts.idxmax(axis=1))
    return " | ".join(first_few(list(side), _MOST_NAMED) for _, side in sorted(sides.items()))


def _follow_each_other(labels: Integers, time: Floats) -> bool:
    """Whether nearly all of each strategy's trials come before those of the next."""
    spans = sorted(
        np.quantile(time[labels == k], [1 - _AGREEMENT, _AGREEMENT]).tolist() for k in set(labels)
    )
    in_turn = all(earlier[1] < later[0] for earlier, later in pairwise(spans))
    return in_turn and int(np.bincount(labels).min()) >= _LEAST_RUN
