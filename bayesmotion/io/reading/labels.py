"""Labels for recordings, and those that a pattern finds in their files' names."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesmotion.io.reading.sources import full_path, name_forms
from bayesmotion.io.text.cells import number_of
from bayesmotion.io.text.values import identifiers
from bayesmotion.trials.names import tidy
from bayesmotion.trials.recording import Recording

_RESERVED = ("time", "channel", "joint", "unit", "n_frames", "file", "events")
_FIELD = re.compile(r"\{([^\W\d]\w*)(:d)?\}")


def labels_from_names(
    paths: list[Path], pattern: str | re.Pattern[str]
) -> dict[Path, dict[str, Any]]:
    """Each file's labels, by a pattern such as `{subject}_lift{repetition:d}` or a regular one."""
    if isinstance(pattern, re.Pattern) or "(?P<" in pattern:
        try:
            regular, whole_numbers, depth = re.compile(pattern), [], 0
        except re.error as error:
            raise ValueError(f"pattern= is not a regular expression: {error}") from None
    else:
        regular, depth = _compiled(pattern), pattern.count("/")
        whole_numbers = [name for name, kind in _FIELD.findall(pattern) if kind]
    text = pattern if isinstance(pattern, str) else pattern.pattern
    if not regular.groupindex:
        raise ValueError(f"the pattern {text!r} has no field, such as {{subject}}")
    check_label_names(list(regular.groupindex))
    depth = max(depth, re.sub(r"\[.*?\]", "", text).count("/"))
    rows = []
    for path in paths:
        name = "/".join(full_path(path).parts[-depth - 1 :])
        matches = (regular.search(tidy(form)) for form in reversed(name_forms(name)))
        if (match := next(filter(None, matches), None)) is None:
            raise ValueError(f"{path}: its name does not fit the pattern {text!r}")
        rows.append(match.groupdict(default=""))
    table = pd.DataFrame(rows, dtype=object)
    for name in table:
        table[name] = table[name].map(int) if name in whole_numbers else identifiers(table[name])
    return dict(zip(paths, table.to_dict("records"), strict=True))


def labelled(recording: Recording, labels: dict[str, Any]) -> Recording:
    """The recording with these labels in place of any that it has. One named `rate` is its rate."""
    labels, rate = dict(labels), recording.rate
    if not pd.isna(stated := labels.pop("rate", np.nan)):
        rate = number_of(str(stated), ".") or np.nan
        if not 0 < rate < np.inf:
            raise ValueError(f"the rate {stated!r} is not a positive number")
    return replace(recording.at_rate(rate), metadata=recording.metadata | labels)


def check_label_names(names: list[str]) -> None:
    """Refuse labels that would replace a coordinate which all trials have."""
    if reserved := [name for name in names if name in _RESERVED]:
        raise ValueError(f"{reserved[0]!r} is a coordinate of trials: give the label another name")


def _compiled(pattern: str) -> re.Pattern[str]:
    parts, seen = [], set()
    for piece in re.split(r"(\{[^{}]*\}|\*+)", tidy(pattern)):
        if field := _FIELD.fullmatch(piece):
            body = r"\d{1,15}" if field[2] else "[^/]+?"
            parts.append(f"(?P={field[1]})" if field[1] in seen else f"(?P<{field[1]}>{body})")
            seen.add(field[1])
        elif piece.startswith("*") or piece == "{}":
            parts.append("[^/]*?")
        elif "{" in piece or "}" in piece:
            raise ValueError(
                f"in the pattern, {piece!r} is not a field like {{subject}} or {{take:d}}"
            )
        else:
            parts.append(re.escape(piece))
    return re.compile(f"^{''.join(parts)}$", re.IGNORECASE)
