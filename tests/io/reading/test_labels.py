import re

import pandas as pd
import pytest

from bayesmotion.io.reading import read


@pytest.fixture
def study(tmp_path):
    for name in ("pre/S01_lift1", "pre/S02_lift10", "post/S01_lift1"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.csv").write_text("hip,knee\n1,2\n3,5\n")
    return tmp_path


@pytest.mark.parametrize(
    "pattern",
    [
        "{visit}/{subject}_lift{repetition}",
        "{visit}/{subject}_*t{repetition:d}.CSV",
        re.compile(r"(?P<visit>[^/]+)/(?P<subject>S\d+)_lift(?P<repetition>\d+)"),
    ],
)
def test_labels_from_names(study, pattern):
    trials = read(study / "*/*.csv", pattern=pattern)
    assert list(trials.visit) == ["post", "pre", "pre"]
    assert (list(trials.subject), list(trials.repetition)) == (["S01", "S01", "S02"], [1, 1, 10])


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("{subject}_squat{n}", r"S01_lift1\.csv: its name does not fit"),
        ("S*", "no field"),
        ("{time}_*", "coordinate of trials"),
        ("{subject_*", "not a field"),
    ],
)
def test_bad_patterns(study, pattern, cause):
    with pytest.raises(ValueError, match=cause):
        read(study / "pre", pattern=pattern)


@pytest.mark.parametrize(
    "text",
    [
        "file,subject,mass,rate\nS02_lift10.csv,007,80,50\nS01_lift1.csv,B,61.5,100\n",
        "\ufeffPeople\r\n\r\nFile name;Subject;Mass (kg);rate;\r\n"
        "pre\\s02_lift10;007;80;50;\r\n;;;;\r\npre\\S01_lift1;B;61,5;100;\r\n",
    ],
)
def test_a_table_beside_the_files_is_joined_by_name(study, text):
    (table := study / "pre" / "people.csv").write_bytes(text.encode())
    trials = read(study / "pre", metadata=table)
    assert (list(trials.subject), list(trials.mass)) == (["B", "007"], [61.5, 80])
    assert list(trials.rate) == [100, 50]


def test_a_table_is_joined_on_labels_from_the_names(study):
    people = pd.DataFrame({"Subject": [2, 1, 3], "group": ["pain", "control", "pain"]})
    people.to_excel(study / "people.xlsx", index=False)
    for table in (people, people.set_index("Subject"), study / "people.xlsx"):
        trials = read(study / "*/*.csv", pattern="S{subject}_*", metadata=table)
        assert list(trials.group) == ["control", "control", "pain"]
    for table, cause in [
        (people[1:], r"S02_lift10\.csv: .* no rows for subject 02"),
        (pd.concat([people, people]), "2 rows for subject 01"),
        (people[["group"]], "a column named file or subject"),
    ]:
        with pytest.raises(ValueError, match=cause):
            read(study / "*/*.csv", pattern="S{subject}_*", metadata=table)
