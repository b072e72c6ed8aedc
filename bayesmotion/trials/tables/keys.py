"""The key columns of a long table, whose values say which trial a row belongs to."""

import unicodedata

import numpy as np
import pandas as pd

from bayesmotion.arrays import Integers
from bayesmotion.trials.names import role_of


def further_keys(
    table: pd.DataFrame, keys: list[str], texts: list[str], traits: list[str], order: list[str]
) -> list[str]:
    """The columns that tell trials apart although their names do not say so.

    A label of each frame, such as the phase of a lift, must not cut a trial in pieces. So a column
    counts only if time would repeat without it.
    """
    if not order:
        full = [name for name in texts if table[name].notna().all()]
        numbered = any(role_of(name) == "trial" for name in keys)
        for name in full if numbered else []:
            if any(
                np.ptp(r) < len(r) and table[name].iloc[r].nunique() > 1
                for r in trial_rows(table, keys)
            ):
                raise ValueError(
                    f"column {name!r} changes within a trial, so it may label either trials or "
                    "frames; add a time or frame column, or remove this one"
                )
        return full
    if not (texts or traits) or not table.duplicated(keys + order).any():
        return []
    changes = {
        name: np.count_nonzero(np.diff(table[name].factorize()[0])) for name in texts + traits
    }
    needed = [n for n in changes if n in texts or table[n].nunique() * 2 <= len(table)]
    repeats = table.duplicated(keys + needed + order).sum()
    for name in sorted(needed, key=lambda name: -changes[name]):
        rest = [other for other in needed if other != name]
        if table.duplicated(keys + rest + order).sum() == repeats:
            needed = rest
    return needed


def one_spelling(
    table: pd.DataFrame, keys: list[str], order: list[str]
) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """The table without slips such as `ann` for `Ann`, where they would cut a trial in pieces."""
    notes = []
    for name in keys if order else ():
        usual: dict[str, str] = {}
        slips = {}
        for label in table[name].value_counts().index if table[name].dtype.kind == "O" else ():
            folded = unicodedata.normalize("NFKC", str(label)).casefold().rstrip(".")
            if usual.setdefault(folded, label) != label:
                slips[label] = usual[folded]
        if slips:
            mended = table.assign(**{name: table[name].astype(object).replace(slips)})
            joins = mended.duplicated(keys).sum() > table.duplicated(keys).sum()
            if joins and not mended.duplicated(keys + order).any():
                table = mended
                notes += [f"In {name}, {slip!r} was taken as {a!r}." for slip, a in slips.items()]
    return table, tuple(notes)


def trial_rows(table: pd.DataFrame, keys: list[str]) -> list[Integers]:
    """The row numbers of each trial."""
    if not keys:
        return [np.arange(len(table))]
    codes = table.groupby(keys, sort=False, dropna=False, observed=True).ngroup().to_numpy()
    sizes = np.bincount(codes)
    for name in keys:
        blank = table[name].isna()
        if blank.any() and not blank.all() and (role_of(name) == "trial" or sizes.min() == 1):
            raise ValueError(
                f"column {name!r} is empty in row {blank.argmax() + 1} of the data, so that row's "
                "trial is unknown; fill it in on every row"
            )
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(sizes)[:-1])
