"""Which person performed each trial."""

import re

import numpy as np
import pandas as pd
import xarray as xr

from bayesmotion.arrays import Integers
from bayesmotion.trials.names import listed

_USUAL_NAMES = re.compile(
    r"(subj(ect)?|participant|patient|person)[ _-]?(id|no|number|code)?", re.IGNORECASE
)
_CHOSEN = "names_subjects"  # the attribute by which `with_subject` marks a coordinate
_BLANKS = ("", "nan", "None", "<NA>")  # what a missing value becomes when it is turned into text


def subject_name(trials: xr.DataArray | xr.Dataset, subject: str | None = None) -> str | None:
    """The coordinate that names the people, or None if there is none.

    It is `subject` if given, else the one that `with_subject` marked, else one with a usual name
    such as `subject` or `participant`. A flag such as `patient=[True, False]` names nobody.
    """
    coords = {
        str(name): coord for name, coord in trials.coords.items() if set(coord.dims) <= {"trial"}
    }
    if subject is not None:
        if not isinstance(subject, str):
            raise ValueError(
                "subject= takes the name of a coordinate; "
                "give each trial's person with as_trials(trials, subject=[...])"
            )
        if subject not in coords:
            raise ValueError(
                f"subject={subject!r} is not a coordinate of the trials, "
                f"which have {listed(coords, 12)}"
            )
        return subject
    marked = [name for name, coord in coords.items() if _CHOSEN in coord.attrs]
    usual = [name for name in coords if _USUAL_NAMES.fullmatch(name) and coords[name].dtype != bool]
    return next(iter(marked + sorted(usual, key=lambda name: name != "subject")), None)


def subjects_of(trials: xr.DataArray | xr.Dataset, subject: str | None = None) -> Integers | None:
    """Each trial's person, numbered from 0 in sorted order, or None if no coordinate names them.

    Raises
    ------
    ValueError
        If `subject` is not a coordinate, or a trial has no value in it.
    """
    name = subject_name(trials, subject)
    if name is None:
        return None
    labels = np.broadcast_to(trials[name].values, trials["trial"].shape).ravel()
    codes, people = pd.factorize(labels, sort=True)
    blank = [code for code, person in enumerate(people) if str(person).strip() in _BLANKS]
    if (missing := np.isin(codes, [-1, *blank])).any():
        which = listed([str(trial) for trial in trials["trial"].values.ravel()[missing]])
        raise ValueError(
            f"{name!r} is missing for trial {which}: say who performed each trial, "
            "or leave those trials out"
        )
    return codes


def with_subject(trials: xr.DataArray, subject: str | None) -> xr.DataArray:
    """The same trials, in which `subjects_of` finds the coordinate `subject` without being told.

    The choice is an attribute of that coordinate, so it survives selecting trials and saving.
    """
    subjects_of(trials, subject)  # refuses bad labels before any work is done
    if subject is None:
        return trials
    marked = trials.copy(deep=False)
    for coord in marked.coords.values():
        coord.attrs.pop(_CHOSEN, None)
    marked[subject].attrs[_CHOSEN] = "yes"
    return marked


def scope_notes(trials: xr.DataArray | xr.Dataset, subject: str | None = None) -> list[str]:
    """The sentence for a summary's first lines if no coordinate names the people, or nothing."""
    if subject_name(trials, subject) is not None:
        return []
    return [
        "This speaks of these trials and not of people: no coordinate says who performed them "
        "(name one with subject=)."
    ]
