import numpy as np
import pandas as pd
import pytest

import bayesmotion as bm
from bayesmotion.trials.subjects import scope_notes, subject_name, subjects_of, with_subject

VALUES = np.arange(24.0).reshape(3, 4, 2)


@pytest.mark.parametrize("name", ["subject", "Participant", "patient_id", "person"])
def test_usual_names_are_people(name):
    trials = bm.as_trials(VALUES, **{name: ["b", "a", "b"]})
    assert subjects_of(trials).tolist() == [1, 0, 1] and not scope_notes(trials)


def test_without_people_the_summary_must_say_so():
    trials = bm.as_trials(VALUES, id=[7, 7, 9], patient=[True, True, False])
    assert subjects_of(trials) is None and "not of people" in scope_notes(trials)[0]
    assert subjects_of(trials, "id").tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    "labels",
    [["a", None, "b"], ["a", np.nan, "b"], [1, np.nan, 2], ["a", " ", "b"], ["a", "nan", "Nan"]]
    + [pd.Categorical(["a", None, "b"]), pd.array(["a", None, "b"], dtype="string")],
)
def test_a_missing_person_is_refused_by_name(labels):
    with pytest.raises(ValueError, match="'id' is missing for trial 1:"):
        subjects_of(bm.as_trials(VALUES, id=labels), "id")


def test_an_unknown_coordinate_is_refused():
    with pytest.raises(ValueError, match=r"'who' is not a coordinate.*id"):
        with_subject(bm.as_trials(VALUES, id=[1, 2, 3]), "who")
    with pytest.raises(ValueError, match="name of a coordinate"):
        with_subject(bm.as_trials(VALUES), [1, 2, 3])


def test_a_chosen_coordinate_survives_selecting_preparing_and_saving(tmp_path):
    trials = bm.as_trials(VALUES, subject="all", id=[7, 7, 9], site=[1, 2, 2])
    chosen = with_subject(with_subject(trials, "site"), "id")
    assert chosen.equals(trials) and subject_name(trials) == "subject"
    bm.save(bm.prepare.normalise_time(chosen[1:], 5), tmp_path / "a.nc")
    assert subjects_of(bm.load(tmp_path / "a.nc").to_dataset(name="y")).tolist() == [0, 1]
