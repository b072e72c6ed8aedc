"""Exchanging left and right."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from bayesmotion.trials.container import TrialsLike, as_trials, unpad
from bayesmotion.trials.events import encode_events, events_of
from bayesmotion.trials.prepare.series import rebuilt

_WORD = re.compile(r"left|right", re.IGNORECASE)
# A side's letter stands first in the name (after any `subject:`), or alone between separators.
_LETTER = re.compile(r"(?:^|(?<=:))[lr]|(?<=[_. ])[lr](?=$|[_. ])", re.IGNORECASE)
# A side as a word, or as the letter before a heel strike, toe-off or foot contact.
_SIDED_EVENT = re.compile(r"(?i:(?<![a-z])(left|right))|^[LR](?=(HS|TO|FS|FO|IC|ON|OFF)$|[_. ])")
_OTHER = {"left": "right", "right": "left", "l": "r", "r": "l"}


def mirror(
    trials: TrialsLike,
    *,
    negate: Sequence[str],
    where: ArrayLike | None = None,
    pairs: Mapping[str, str] | None = None,
) -> xr.DataArray:
    """Exchange left and right, so that the movements of both sides can be pooled.

    Parameters
    ----------
    negate
        The channels that change sign, as names or patterns: `["*_y"]` for markers whose y axis
        points sideways, or the trunk's bending and rotation for anatomical angles. Conventions
        differ between labs, so there is no default; `[]` negates none.
    where
        Which trials to mirror, such as `trials["side"] == "left"`. By default all.
    pairs
        Channels to exchange, beyond those whose names differ only in left and right, or L and R.

    Returns
    -------
    xarray.DataArray
        The trials, with the coordinate `mirrored`. Their events change sides too.
    """
    trials = as_trials(trials)
    names = list(trials["channel"].values)
    chosen = np.full(len(trials), True) if where is None else np.asarray(where)
    if chosen.dtype != bool or chosen.shape != (len(trials),):
        raise ValueError(f"where must be true or false for each of the {len(trials)} trials")
    given = {**(pairs or {}), **{b: a for a, b in (pairs or {}).items()}}
    patterns = [negate] if isinstance(negate, str) else list(negate)
    unmatched = [p for p in patterns if not any(fnmatchcase(name, p) for name in names)]
    if unknown := [*(name for name in given if name not in names), *unmatched]:
        raise ValueError(f"no channel is named {', '.join(unknown)}")
    source = [names.index(given.get(name) or _partner(name, names)) for name in names]
    sign = np.array([-1 if any(fnmatchcase(name, p) for p in patterns) else 1 for name in names])
    n_pairs = sum(i < j for i, j in enumerate(source))
    if not n_pairs and not patterns:
        raise ValueError("no channels differ only in left and right: name them in pairs=")
    sequences = [
        v[:, source] * sign if flip else v for v, flip in zip(unpad(trials), chosen, strict=True)
    ]
    changes = f"{n_pairs} pairs of channels exchanged, {np.sum(sign < 0)} negated"
    note = f"Mirrored {chosen.sum()} trials: {changes}."
    labels = {"mirrored": chosen ^ np.asarray(trials.coords.get("mirrored", False))}
    if "events" in trials.coords:
        events = events_of(trials)
        known = list({label for own in events for label, _ in own})
        labels["events"] = [
            encode_events((_opposite(label, known) if flip else label, t) for label, t in own)
            for own, flip in zip(events, chosen, strict=True)
        ]
    return rebuilt(trials, sequences, note, **labels)


def _opposite(event: str, known: list[str]) -> str:
    """The label of the same event on the other side, which need not occur in these trials."""

    def other(side: re.Match[str]) -> str:
        word = _OTHER[side[0].lower()]
        return word.upper() if side[0].isupper() else word.title() if side[0].istitle() else word

    if _SIDED_EVENT.search(event):
        return _SIDED_EVENT.sub(other, event)
    return _partner(event, known)


def _partner(name: str, names: list[str]) -> str:
    """The channel of the other side, or `name` itself."""
    for side in (*_WORD.finditer(name), *_LETTER.finditer(name)):
        other = _OTHER[side[0].lower()]
        for spelling in (other, other.upper(), other.title()):
            if (candidate := name[: side.start()] + spelling + name[side.end() :]) in names:
                return candidate
    return name
