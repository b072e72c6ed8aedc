"""Exchanging left and right."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from bayesmotion.trials.container import TrialsLike, as_trials, unpad
from bayesmotion.trials.prepare.series import rebuilt

_WORD = re.compile(r"left|right", re.IGNORECASE)
# A side's letter stands first in the name (after any `subject:`), or alone between separators.
_LETTER = re.compile(r"(?:^|(?<=:))[lr]|(?<=[_. ])[lr](?=$|[_. ])", re.IGNORECASE)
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
        The trials, with the coordinate `mirrored`.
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
    return rebuilt(
        trials, sequences, note, mirrored=chosen ^ np.asarray(trials.coords.get("mirrored", False))
    )


def _partner(name: str, names: list[str]) -> str:
    """The channel of the other side, or `name` itself."""
    for side in (*_WORD.finditer(name), *_LETTER.finditer(name)):
        other = _OTHER[side[0].lower()]
        for spelling in (other, other.upper(), other.title()):
            if (candidate := name[: side.start()] + spelling + name[side.end() :]) in names:
                return candidate
    return name
