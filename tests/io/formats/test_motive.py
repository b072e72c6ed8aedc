import numpy as np
import pytest

from bayesmotion.io.reading import read

VALUES = np.random.default_rng(0).normal(size=(12, 3)).round(4)
OBJECTS = [  # type, name, quantity, axes. An object's values are VALUES plus its position here
    ("Rigid Body", "Box", "Rotation", "ZYX"),
    ("Rigid Body", "Box", "Position", "XYZ"),
    ("Rigid Body", "Box", "Mean Marker Error", [""]),
    ("Rigid Body Marker", "Box:Marker1", "Position", "XYZ"),
    ("Marker", "Anna:LASI", "Position", "XYZ"),
    ("Marker", "Anna:RASI", "Position", "XYZ"),
    ("Marker", "Unlabeled 1189", "Position", "XYZ"),
]


def export(path, objects=OBJECTS, unit="Meters", n_rows=12):
    columns = [["", "", "", "", "Frame", *range(12)]]
    columns += [["Type", "Name", "ID", "", "Time (Seconds)", *(np.arange(12) / 120).round(6)]]
    for entry in objects:
        kind, name, quantity, axes = entry
        values = VALUES + (OBJECTS.index(entry) if entry in OBJECTS else 0)
        columns += [[kind, name, "A1", quantity, a, *values[:, "XYZ".find(a)]] for a in axes]
    details = "Format Version,1.23,Take Notes,,Export Frame Rate,120.000000,"
    details += f"Total Exported Frames,12,Length Units,{unit}"
    rows = [",".join(map(str, row)) for row in zip(*columns, strict=True)]
    path.write_text("\n".join([details, "", *rows[: 5 + n_rows], ""]))
    return path


def test_markers_are_matched_by_name_between_takes(tmp_path):
    export(tmp_path / "a.csv")
    export(tmp_path / "b.csv", OBJECTS[-2::-1], unit="Centimeters")
    trials = read(tmp_path)
    assert list(trials.joint) == ["LASI"] * 3 + ["RASI"] * 3 and list(trials.rate) == [120, 120]
    np.testing.assert_allclose(trials[:, :, 3:], [VALUES + 5, (VALUES + 5) / 100])


@pytest.mark.parametrize(("block", "offset", "unit"), [("angles", 0, "deg"), ("bodies", 1, "m")])
def test_a_body_has_its_axes_in_order(tmp_path, block, offset, unit):
    trials = read(export(tmp_path / "a.csv"), block=block)
    assert list(trials.channel) == ["Box_x", "Box_y", "Box_z"] and trials.unit[0] == unit
    np.testing.assert_allclose(trials[0], VALUES + offset)


def test_neither_quaternions_nor_reflections_are_the_default(tmp_path):
    objects = [("Rigid Body", "Box", "Rotation", "XYZW"), OBJECTS[1], OBJECTS[-1]]
    path = export(tmp_path / "a.csv", objects)
    np.testing.assert_allclose(read(path)[0], VALUES + 1)
    with pytest.raises(ValueError, match="no block 'angles'"):
        read(path, block="angles")


def test_a_remark_among_the_headings_is_passed_over(tmp_path):
    path = export(tmp_path / "a.csv")
    path.write_text(path.read_text().replace("\n\n", "\n\nSecond attempt,,,\n"))
    np.testing.assert_allclose(read(path)[0, :, :3], VALUES + 4)


def test_a_truncated_export_is_refused(tmp_path):
    with pytest.raises(ValueError, match="says 12 frames and it has 9"):
        read(export(tmp_path / "a.csv", n_rows=9))


@pytest.mark.parametrize(("block", "offset"), [("angles", 0), ("bodies", 1)])
def test_a_body_that_is_not_tracked_is_missing(tmp_path, block, offset):
    path = export(tmp_path / "a.csv", OBJECTS[:2])
    lines = path.read_text().splitlines()
    lines[7] = "0,0.0" + ",0.000000" * 6
    path.write_text("\n".join(lines) + "\n")
    np.testing.assert_allclose(read(path, block=block)[0], [[np.nan] * 3, *(VALUES[1:] + offset)])
