import numpy as np
import pandas as pd
import pytest

from bayesmotion.io.reading import read

VALUES = np.random.default_rng(0).uniform(size=(12, 2, 2, 3)).round(4)  # time, person, part, coord
PARTS = {"bodyparts": ["nose", "left hand"], "coords": ["x", "y", "likelihood"]}


def export(path, values, levels, **options):
    """As DeepLabCut writes it: a DataFrame with a level of columns for each row of headings."""
    levels = {"scorer": ["DLC_resnet50_reach"], **levels}
    columns = pd.MultiIndex.from_product(levels.values(), names=levels)
    pd.DataFrame(values.reshape(len(values), -1), columns=columns).to_csv(path, **options)
    return path


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ",", "encoding": "utf-8-sig"}])
def test_only_the_coordinates_are_channels(tmp_path, options):
    path = export(tmp_path / "a.csv", VALUES[:, 0], PARTS, **options)
    trials = read(path)
    assert list(trials.channel) == ["nose_x", "nose_y", "left hand_x", "left hand_y"]
    np.testing.assert_array_equal(trials[0], VALUES[:, 0, :, :2].reshape(12, 4))
    likelihood = read(path, channels="nose_likelihood")
    np.testing.assert_array_equal(likelihood[0, :, 0], VALUES[:, 0, 0, 2])


def test_individuals_are_matched_by_name_between_files(tmp_path):
    export(tmp_path / "a.csv", VALUES, {"individuals": ["ann", "bo"], **PARTS})
    export(tmp_path / "b.csv", VALUES[:, ::-1], {"individuals": ["bo", "ann"], **PARTS})
    np.testing.assert_array_equal(read(tmp_path).sel(channel="bo_nose_y"), [VALUES[:, 1, 0, 1]] * 2)


def test_an_error_counts_lines_as_the_file_does(tmp_path):
    path = export(tmp_path / "a.csv", VALUES[:, 0], PARTS)
    path.write_text(path.read_text().replace(str(VALUES[2, 0, 0, 1]), "oops"))
    with pytest.raises(ValueError, match="line 6, column 'nose_y'"):
        read(path)


def test_frame_numbers_in_another_column_are_refused(tmp_path):
    path = export(tmp_path / "a.csv", VALUES[:, 0], PARTS)
    rows = [line.split(",") for line in path.read_text().splitlines()]
    path.write_text("".join(",".join(row[1:] + row[:1]) + "\n" for row in rows))
    with pytest.raises(ValueError, match="must come first"):
        read(path)
