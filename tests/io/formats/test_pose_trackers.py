import json
import pickle

import h5py
import numpy as np
import pandas as pd
import pytest

from bayesmotion.io.reading import read

pytestmark = pytest.mark.filterwarnings("ignore:serializing objects with pickle")

VALUES = np.random.default_rng(0).uniform(size=(12, 2, 2, 3)).round(4)  # time, person, part, coord
PARTS = {"bodyparts": ["nose", "left hand"], "coords": ["x", "y", "likelihood"]}


def export(path, values, levels, **options):
    """As DeepLabCut writes it: a DataFrame with a level of columns for each row of headings."""
    levels = {"scorer": ["DLC_resnet50_reach"], **levels}
    columns = pd.MultiIndex.from_product(levels.values(), names=levels)
    table = pd.DataFrame(values.reshape(len(values), -1), options.pop("index", None), columns)
    if path.suffix == ".h5":
        table.to_hdf(path, key="df_with_missing", mode="w", **options)
    else:
        table.to_csv(path, **options)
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


@pytest.mark.parametrize("format", ["table", "fixed"])
@pytest.mark.parametrize("several", [False, True])
def test_hdf5_gives_what_the_csv_does(tmp_path, format, several):
    values, levels = (
        (VALUES, {"individuals": ["bo", "ann"], **PARTS}) if several else (VALUES[:, 0], PARTS)
    )
    stored = read(export(tmp_path / "a.h5", values, levels, format=format))
    text = read(export(tmp_path / "a.csv", values, levels))
    np.testing.assert_array_equal(stored, text)
    assert list(stored.channel) == list(text.channel)


@pytest.mark.parametrize("name", ["a.csv", "a.h5"])
@pytest.mark.parametrize("levels", [1, 3])
def test_labelled_images_are_not_a_recording(tmp_path, name, levels):
    images = [("labeled-data", "v", f"img{i}.png") for i in range(12)]
    index = pd.MultiIndex.from_tuples(images) if levels == 3 else list(map("/".join, images))
    with pytest.raises(ValueError, match="labelled images"):
        read(export(tmp_path / name, VALUES[:, 0], PARTS, index=index))


def test_no_code_in_an_hdf5_file_is_run(tmp_path):
    class Marker:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    path = export(tmp_path / "a.h5", VALUES[:, 0], PARTS, format="table")
    with h5py.File(path, "r+") as file:
        file["df_with_missing/table"].attrs["values_block_0_kind"] = np.bytes_(
            pickle.dumps(Marker(), 0)
        )
    with pytest.raises(ValueError, match="never loaded"):
        read(path)
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize("dims", [None, ["frame", "track", "node", "xy"]])
def test_sleap_analysis_files(tmp_path, dims):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["tracks"] = VALUES[..., :2] if dims else VALUES[..., :2].transpose(1, 3, 2, 0)
        file["point_scores"] = VALUES[..., 2] if dims else VALUES[..., 2].transpose(1, 2, 0)
        file["node_names"], file["track_names"] = [b"nose", b"tail"], [b"ann", b"bo"]
        file["tracks"].attrs.update({"dims": json.dumps(dims)} if dims else {})
    trials = read(path)
    np.testing.assert_array_equal(trials[0], VALUES[..., :2].reshape(12, 8))
    assert trials.channel[5] == "bo_nose_y"
    np.testing.assert_array_equal(read(path, channels="bo_nose_score")[0, :, 0], VALUES[:, 1, 0, 2])
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(ValueError, match=r"a\.h5: it is truncated"):
        read(path)
