import datetime
import lzma
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from bayesmotion.io.reading import read
from bayesmotion.io.results import FORMAT, make_result
from bayesmotion.io.storage import load, save
from bayesmotion.trials.container import as_trials

COLUMNS = {
    "booleans": np.array([True, False]),
    "non-ASCII": np.array(["Zoë", "膝"]),
    "missing text": np.array(["a", None], dtype=object),
    "mixed": np.array([1, "1"], dtype=object),
    "dates": np.array(["2024-02-01", "NaT"], dtype="M8[s]"),
    "no dates": np.array(["NaT", "NaT"], dtype="M8[ns]"),
    "days": np.array([datetime.date(2024, 2, 1), np.nan], dtype=object),
    "durations": np.array([1, 2], dtype="m8[ms]"),
    "zoned": pd.date_range("2024-01-01", periods=2, tz="Europe/Paris"),
    "categorical": pd.Categorical(["low", None], ["low", "high"], ordered=True),
    "nullable": pd.array([1, None], dtype="Int64"),
}


def result_with(**groups):
    posterior = xr.Dataset({"x": (("chain", "draw"), np.arange(8.0).reshape(2, 4))})
    return make_result("fit", {"seed": None}, {"posterior": posterior, **groups})


def reloaded(result, folder):
    save(result, folder / "résultat.nc")
    return load(folder / "résultat.nc")


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.parametrize("size", [2, 0])
def test_metadata_comes_back_whole(tmp_path, name, size):
    group = xr.Dataset(coords={name: ("trial", COLUMNS[name][:size]), "trial": np.arange(size)})
    result = result_with(labels=group)
    loaded = reloaded(result, tmp_path)
    xr.testing.assert_identical(loaded, result)
    assert str(loaded["labels"][name].dtype) == str(group[name].dtype)


@pytest.mark.parametrize(
    ("labels", "text"),
    [
        (pd.cut([1, 5], [0, 2, 9]), "(0, 2]"),
        (pd.interval_range(0, 2), "(0, 1]"),
        (pd.period_range("2024-01", periods=2, freq="M"), "2024-01"),
        (np.array([Path("a.c3d"), Path("b.c3d")]), "a.c3d"),
        (np.array([b"left", b"\xff"]), "left"),
    ],
)
def test_rare_labels_are_saved_as_their_text(tmp_path, labels, text):
    result = result_with(labels=xr.Dataset(coords={"label": ("trial", labels)}))
    assert reloaded(result, tmp_path)["labels"]["label"].values[0] == text


def test_rare_labels_in_a_file_of_format_1_still_load(tmp_path):
    packed = Path(__file__).with_name("python-objects.nc.xz").read_bytes()
    (tmp_path / "old.nc").write_bytes(lzma.decompress(packed))
    first = {name: c.values[0] for name, c in load(tmp_path / "old.nc").coords.items()}
    assert (first["where"], first["raw"], first["bin"].right) == (Path("a/0"), b"ab", 99.75)
    assert first["month"] == pd.Period("2000-01", "M")


def test_awkward_names_attributes_and_indexes_come_back_and_arviz_opens_them(tmp_path):
    import arviz as az

    stacked = xr.Dataset({"y": (("a", "b"), np.eye(2))}, {"a": ["p", "q"]}).stack(c=["a", "b"])
    attrs = {"none": None, "yes": True, "m/s": [1, "a"], "scale_factor": 2, "units": "s since go"}
    odd = xr.Dataset({"a b": ("m/s", [1.0], attrs), "a_b": 2}, attrs=attrs)
    result = result_with(**{"stacked": stacked, "nodes/0 (all)": odd})
    loaded = reloaded(result, tmp_path)
    xr.testing.assert_identical(loaded, result)
    assert loaded["nodes/0 (all)"].attrs["yes"] is True
    assert loaded["stacked"].to_dataset().sel(a="q", b=1)["y"] == 1
    assert az.from_netcdf(tmp_path / "résultat.nc")["posterior"]["x"].mean() == 3.5


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "result.nc"
    save(result_with(), path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match="without pickling"):
        save(result_with(bad=xr.Dataset(attrs={"f": print})), path)

    def fill_disk(self, store, **_):
        store.set_attribute("written", "half")
        raise RuntimeError("NetCDF: HDF error")

    monkeypatch.setattr(xr.Dataset, "dump_to_store", fill_disk)
    with pytest.raises(OSError, match="not saved"):
        save(result_with(), path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_a_loaded_result_does_not_need_its_file(tmp_path):
    loaded = reloaded(result_with(), tmp_path)
    (tmp_path / "résultat.nc").write_bytes(b"")
    assert loaded["posterior"]["x"].sum() == 28


def test_other_files_are_refused(tmp_path):
    newer = result_with()
    newer.attrs["bayesmotion_format"] = FORMAT + 1
    save(newer, tmp_path / "newer.nc")
    xr.Dataset({"x": 1}).to_netcdf(tmp_path / "foreign.nc")
    (tmp_path / "cut.nc").write_bytes((tmp_path / "newer.nc").read_bytes()[:900])
    (tmp_path / "pickle.nc").write_bytes(pickle.dumps([1]))
    (tmp_path / "empty.nc").touch()
    causes = {"newer": "upgrade", "foreign": "not a result", "cut": "truncated"}
    causes |= {"pickle": "not a netCDF", "empty": "is empty", "absent": "no such file"}
    for name, cause in causes.items():
        with pytest.raises(ValueError, match=f"{name}.nc: .*{cause}"):
            load(tmp_path / f"{name}.nc")


def test_a_dataset_and_trials_come_back_as_they_were(tmp_path):
    trials = as_trials([np.ones((1, 2)), np.eye(2)], rate=50, subject=["é", None])
    trials.attrs["source"] = "made up"
    comparison = xr.Dataset(
        {"included": ("joint", [0.5])}, {"joint": ["a"]}, {"kind": "comparison"}
    )
    for data in (comparison, trials.rename("angles"), trials):
        save(data, tmp_path / "a.nc", overwrite=True)
        xr.testing.assert_identical(load(tmp_path / "a.nc"), data)
    xr.testing.assert_equal(
        read(tmp_path).drop_vars(["file", "subject"]), trials.drop_vars("subject")
    )
