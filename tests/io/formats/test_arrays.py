import zipfile

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
import xarray as xr
from scipy.io import savemat

from bayesmotion.io import limits
from bayesmotion.io.formats import excel
from bayesmotion.io.reading import read
from bayesmotion.io.results import FORMAT
from bayesmotion.io.storage import save
from bayesmotion.trials.container import as_trials
from bayesmotion.trials.events import encode_events

VALUES = np.random.default_rng(0).normal(size=(30, 2))
NAMES = ["hip", "knee"]
TIMES = np.arange(30) / 50
TABLE = pd.DataFrame(VALUES, columns=NAMES).assign(time=TIMES)
LABELLED = xr.DataArray(VALUES, {"time": TIMES, "channel": NAMES}, name="angles")


def cells(items):
    array = np.empty(len(items), object)
    array[:] = items
    return array


def save_mat_73(path, variables):
    """As MATLAB does: HDF5 after a header, with arrays transposed and cells as references."""

    def put(group, name, value):
        if isinstance(value, dict):
            item, kind = group.create_group(name), "struct"
            for field, member in value.items():
                put(item, field, member)
        elif isinstance(value, list):
            store = group.file.require_group("#refs#")
            references = [[put(store, f"{name}{i}", cell).ref] for i, cell in enumerate(value)]
            item, kind = group.create_dataset(name, data=references, dtype=h5py.ref_dtype), "cell"
        elif isinstance(value, str):
            item, kind = (
                group.create_dataset(name, data=[[ord(c)] for c in value], dtype="u2"),
                "char",
            )
        else:
            item, kind = (
                group.create_dataset(name, data=np.array(value, float, ndmin=2).T),
                "double",
            )
        item.attrs["MATLAB_class"] = np.bytes_(kind)
        return item

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            put(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


WRITERS = {
    "named73.mat": lambda path: save_mat_73(path, {"q": VALUES, "labels": NAMES, "fs": 50}),
    "struct73.mat": lambda path: save_mat_73(path, {"s": {n: TABLE[n].values for n in TABLE}}),
    "a.parquet": TABLE.to_parquet,
    "index.parquet": TABLE.set_index("time").rename_axis(None).to_parquet,
    "named.npz": lambda path: np.savez(path, data=VALUES, channels=NAMES, rate=50),
    "vectors.npz": lambda path: np.savez_compressed(path, **TABLE),
    "records.npy": lambda path: np.save(path, TABLE.to_records(index=False)),
    "named.mat": lambda path: savemat(path, {"q": VALUES, "labels": cells(NAMES), "t": TIMES}),
    "struct.mat": lambda path: savemat(path, {"s": TABLE.to_dict("list")}, do_compression=True),
    "a.xlsx": lambda path: TABLE.to_excel(path, startrow=2, startcol=1, index=False),
    "array.nc": LABELLED.to_netcdf,
    "classic.nc": lambda path: LABELLED.to_netcdf(path, engine="scipy"),
    "variables.nc": lambda path: LABELLED.to_dataset("channel").to_netcdf(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_names_and_rate_come_through_and_cuts_are_refused(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    trials = read(path)
    np.testing.assert_allclose(trials[0], VALUES, rtol=1e-14)
    assert (list(trials.channel), trials.rate) == (NAMES, 50)
    whole = path.read_bytes()
    for content in (b"", whole[:5], whole[: len(whole) // 2], whole[:-9], b"hip,knee\n" * 50):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"{name}: .*(empty|truncated)"):
            read(path)


def test_several_trials_in_arrays(tmp_path):
    parts = [VALUES[:n] for n in range(10, 22)]
    np.savez(tmp_path / "a.npz", *parts)
    savemat(tmp_path / "cells.mat", {"trials": cells(parts)})
    savemat(tmp_path / "structs.mat", {"trials": cells([{"q": p, "fs": 50} for p in parts])})
    save_mat_73(tmp_path / "cells73.mat", {"trials": parts})
    save_mat_73(tmp_path / "structs73.mat", {"trials": [{"q": p, "fs": 50} for p in parts]})
    np.save(tmp_path / "a.npy", padded := as_trials(parts).values)
    savemat(tmp_path / "pages.mat", {"q": padded.transpose(1, 2, 0)})
    for path in tmp_path.iterdir():
        trials = read(path, dims="time,channel,trial" if path.stem == "pages" else None)
        np.testing.assert_array_equal(trials, padded)
        assert list(trials.n_frames) == list(range(10, 22))


def test_doubtful_arrays_are_not_guessed(tmp_path):
    np.savez(tmp_path / "a.npz", angles=VALUES, emg=VALUES.T)
    with pytest.raises(ValueError, match=r"angles \(30, 2\), emg \(2, 30\); choose"):
        read(tmp_path / "a.npz")
    with pytest.raises(ValueError, match="more channels than frames"):
        read(tmp_path / "a.npz", block="emg")
    np.testing.assert_array_equal(read(tmp_path, block="emg", dims="channel,time")[0], VALUES)


def test_nothing_is_unpickled(tmp_path):
    class Marker:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    np.save(tmp_path / "a.npy", cells([Marker()]))
    np.savez(tmp_path / "a.npz", cells([Marker()]))
    for name in ("a.npy", "a.npz"):
        with pytest.raises(ValueError, match="pickled"):
            read(tmp_path / name)
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize(
    "name",
    ["vectors.npz", "records.npy", "struct.mat", "a.xlsx", "array.nc", "named73.mat", "a.parquet"],
)
def test_decompressed_bytes_are_limited(tmp_path, monkeypatch, name):
    WRITERS[name](tmp_path / name)
    monkeypatch.setattr(limits, "MAX_BYTES", 100)
    monkeypatch.setattr(excel, "MAX_CHARACTERS", 100)
    with pytest.raises(ValueError, match="limit of 100 bytes"):
        read(tmp_path / name)


def test_claimed_sizes_are_refused_before_memory_is_taken(tmp_path):
    with (tmp_path / "a.npy").open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**9, 10**3)}
        np.lib.format.write_array_header_1_0(file, header)
    with xr.backends.NetCDF4DataStore.open(tmp_path / "a.nc", "w") as store:
        store.ds.createDimension("time", 10**11)
        store.ds.createVariable("hip", "f8", ["time"], chunksizes=[1000])
    for name in ("a.npy", "a.nc"):
        with pytest.raises(ValueError, match="limit"):
            read(tmp_path / name)


def test_damaged_mat_files(tmp_path):
    savemat(path := tmp_path / "a.mat", {"q": VALUES})
    whole = path.read_bytes()
    for at, value, cause in [
        (125, b"\2", "damaged"),
        (156, b"\2", "damaged"),
        (176, b"\x63", "damaged"),
        (163, b"\x7f", "damaged"),
    ]:
        path.write_bytes(whole[:at] + value + whole[at + 1 :])
        with pytest.raises(ValueError, match=cause):
            read(path)


def test_sheets_are_trials_unless_their_channels_differ(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Recorded in May"])
    for title in ("first", "second"):
        sheet = book.create_sheet(title)
        for row in (["hip (deg)", "knee"], [1.5, None], ["2.5", 3], [len(title) + 2, 1]):
            sheet.append(row)
    book.save(path := tmp_path / "a.xlsx")
    trials = read(path)
    assert (list(trials.sheet), trials.unit[0]) == (["first", "second"], "deg")
    np.testing.assert_array_equal(trials[1], [[1.5, np.nan], [2.5, 3], [8, 1]])
    sheet["B1"] = "EMG"
    book.save(path)
    with pytest.raises(ValueError, match=r"sheet 'second': its channels differ.*block="):
        read(path)
    assert read(path, block="second").channel[1] == "EMG"
    sheet["A3"] = "#DIV/0!"
    book.save(path)
    with pytest.raises(ValueError, match="sheet 'second': line 3"):
        read(path, block="second")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("letter.txt", "Dear")
    with pytest.raises(ValueError, match="not an Excel workbook"):
        read(path)


def test_trials_come_back_from_netcdf_and_results_in_a_folder_are_passed_over(tmp_path):
    events = [encode_events([("go", 0.1)]), "[]"]
    trials = as_trials(
        [VALUES, VALUES[:9]],
        rate=[50, 60],
        channels=NAMES,
        units="deg",
        subject=["é", "b"],
        events=events,
    )
    trials.to_netcdf(tmp_path / "trials.nc")
    root = xr.Dataset(attrs={"bayesmotion_format": FORMAT})
    result = xr.DataTree.from_dict({"/": root, "observed_data": trials.to_dataset(name="trials")})
    save(result, tmp_path / "result.nc")
    for source in (tmp_path, tmp_path / "result.nc"):
        xr.testing.assert_equal(read(source).drop_vars("file"), trials)


def test_markers_and_axes_in_netcdf_become_channels(tmp_path):
    values = np.arange(24.0).reshape(4, 3, 2)
    coords = {"time": np.arange(4) / 25, "space": list("xyz"), "keypoints": NAMES}
    xr.DataArray(values, coords, name="position", attrs={"units": "mm"}).to_netcdf(
        tmp_path / "a.nc"
    )
    trials = read(tmp_path / "a.nc")
    np.testing.assert_array_equal(trials.sel(channel="knee_y")[0], values[:, 1, 1])
    assert (trials.rate, trials.unit[0], trials.joint[2]) == (25, "mm", "hip")


def test_uneven_times_in_netcdf_are_resampled_unless_rows_are_frames(tmp_path):
    LABELLED.assign_coords(time=TIMES**2).to_netcdf(tmp_path / "a.nc")
    assert "resampled" in read(tmp_path / "a.nc").attrs["notes"]
    np.testing.assert_array_equal(read(tmp_path / "a.nc", time=False)[0], VALUES)


def test_a_long_table_in_parquet(tmp_path):
    table = pd.concat(TABLE.assign(subject=name) for name in ("007", "b"))
    table.rename(columns={"hip": "hip (deg)"}).to_parquet(path := tmp_path / "a.parquet")
    trials = read(path)
    np.testing.assert_array_equal(trials, [VALUES] * 2)
    assert (list(trials.subject), list(trials.channel), trials.unit[0]) == (
        ["007", "b"],
        NAMES,
        "deg",
    )
    TABLE.assign(foot=list(VALUES)).to_parquet(path)
    with pytest.raises(ValueError, match="'foot' holds lists"):
        read(path)


@pytest.mark.parametrize("start", [b"\xd0\xcf\x11\xe0", b"\x09\x04\x06\0", b"time\thip\n"])
def test_an_xls_workbook_is_not_called_damaged(tmp_path, start):
    (tmp_path / "a.xls").write_bytes(start + bytes(600))
    with pytest.raises(ValueError, match=r"it is an old .*save it as .*xlsx"):
        read(tmp_path / "a.xls")
