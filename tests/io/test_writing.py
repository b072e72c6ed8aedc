import csv

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from bayesmotion.io.reading import read
from bayesmotion.io.spreadsheet import as_text, from_text, write_csv
from bayesmotion.io.writing import write
from bayesmotion.trials.container import as_trials
from bayesmotion.trials.events import encode_events
from bayesmotion.trials.skeleton import Dof, Joint, Skeleton

MARKERS = ["knee", "R.ASIS", "left toe", "Knöchel", "=1+1", "-a", "a,b", "a;b", "膝"]


def motions(seed, markers, lengths, rate, unit, **labels):
    rng = np.random.default_rng(seed)
    parts = [rng.normal(size=(n, 3 * len(markers))) * 10.0 ** rng.integers(-9, 9) for n in lengths]
    for part in parts:
        part[rng.integers(len(part)), :3] = part[rng.integers(len(part))] = np.nan
        part[rng.integers(len(part))] = 0
    channels = [f"{marker}_{axis}" for marker in markers for axis in "xyz"]
    return as_trials(parts, rate=rate, channels=channels, units=unit, **labels)


@pytest.mark.parametrize("suffix", ["csv", "mot", "trc"])
@given(
    seed=st.integers(0, 999),
    markers=st.lists(st.sampled_from(MARKERS), min_size=1, max_size=3, unique=True),
    lengths=st.lists(st.integers(4, 30), min_size=1, max_size=3),
    rate=st.sampled_from([0.5, 30, 59.94, 120, 2000]),
    unit=st.sampled_from(["mm", "m", ""]),
)
def test_written_motions_read_back(tmp_path_factory, suffix, seed, markers, lengths, rate, unit):
    trials = motions(seed, markers, lengths, rate, unit)
    name = "a.csv" if suffix == "csv" else f"a{{trial}}.{suffix}"
    paths = write(trials, tmp_path_factory.mktemp("written") / name)
    xr.testing.assert_equal(read(paths).drop_vars("file"), trials)


def test_csv_keeps_labels_and_events(tmp_path):
    events = [encode_events([("Left, off", 0.1)]), "[]"]
    labels = {"subject": ["007", "=cmd"], "box": 5.5, "events": events, "place_x": [0.5, 1.5]}
    trials = motions(0, ["knee"], [5, 7], [100, np.nan], "deg", **labels)
    xr.testing.assert_equal(read(write(trials, tmp_path / "a.csv")).drop_vars("file"), trials)


def test_mot_is_in_the_units_that_opensim_takes(tmp_path):
    names = ["pelvis_tx", "knee_angle_r", "hip_flexion_r"]
    trials = as_trials(np.full((3, 3), [500, np.pi, 9]), channels=names, units=["mm", "rad", "deg"])
    (path,) = write(trials, tmp_path / "a.mot", rate=10)
    assert "inDegrees=yes" in path.read_text()
    np.testing.assert_allclose(np.loadtxt(path, skiprows=8)[2], [0.2, 0.5, 180, 9])


def test_angles_with_a_skeleton_become_markers(tmp_path):
    arm = Skeleton((Joint("a", rotations=(Dof("z", "q"),)), Joint("b", "a", (2, 0, 0))))
    curves = xr.DataArray([[[0.0], [90.0]]], {"channel": ["q"]}, ("strategy", "time", "channel"))
    paths = write(curves.assign_attrs(skeleton=arm.to_json()), tmp_path / "{strategy}.trc", rate=5)
    np.testing.assert_allclose(read(paths)[0], [[0, 0, 0, 2, 0, 0], [0, 0, 0, 0, 2, 0]], atol=1e-12)


@pytest.mark.parametrize(
    ("name", "rate", "unit", "cause"),
    [
        ("a.mot", 100, "mm", "holds one trial"),
        ("{trial}.mot", np.nan, "mm", "rate="),
        ("{trial}.trc", 100, "deg", "knee_x is not one"),
        ("{subject}.csv", 100, "mm", "2 trials would be written"),
        ("{who}.csv", 100, "mm", "no label 'who'"),
        ("a.nc", 100, "mm", "csv, mot or trc"),
    ],
)
def test_refusals_write_nothing(tmp_path, name, rate, unit, cause):
    with pytest.raises(ValueError, match=cause):
        write(motions(0, ["knee"], [5, 5], rate, unit, subject="S1"), tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_a_label_cannot_lead_to_another_folder(tmp_path):
    (path,) = write(motions(0, ["a"], [5], 1, "m", subject="../b"), tmp_path / "{subject}.trc")
    assert path.resolve().parent == tmp_path.resolve()


def test_text_stays_text_and_numbers_stay_numbers(tmp_path):
    names = ["=1+1", "+a", "-b", "@c", " =d", "\t=e", "é"]
    table = pd.DataFrame({"=name": pd.Categorical(names), "value": -1.5, "mixed": [-1, *names[1:]]})
    write_csv(table, tmp_path / "a.csv", "segments")
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert header[0] == "'=name" and rows[0] == ["'=1+1", "-1.5", "-1"]
    assert [row[0][0] for row in rows] == [*"''''''", "é"]
    assert [from_text(row[0]) for row in rows] == names


@given(st.text("='+-@;\t\n a\""))
def test_guarding_text_loses_nothing(text):
    assert from_text(as_text(text)) == text
