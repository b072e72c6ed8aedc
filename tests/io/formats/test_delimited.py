import gzip

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from bayesmotion.io.reading import read
from bayesmotion.io.text import lines

CLEAN = "time,hip,knee\n0.00,1.5,-2.25\n0.01,2.5,7.5\n0.02,0.5,4.75\n0.03,3.5,1.25\n"
BODY = CLEAN.partition("\n")[2]
VALUES = [[1.5, -2.25], [2.5, 7.5], [0.5, 4.75], [3.5, 1.25]]
MOT = "Coordinates\nnRows=4\ninDegrees=no\nendheader\n" + CLEAN.replace(",", "\t")


def write(folder, content, name="a.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


SAVED = {
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "spaces": CLEAN.replace(",", "   "),
    "title": "Lifting study, day 2\nSubject,7\n\n" + CLEAN,
    "units row": "time,hip,knee\ns,deg,deg\n" + BODY,
    "units above the names": "s,deg,deg\n" + CLEAN,
    "a task above the names": "Task,squat,squat\n" + CLEAN,
    "units in names": "Time (s),hip [deg],knee (°)\n" + BODY,
    "empty rows": CLEAN.replace("\n", "\n,,\n\n"),
    "byte-order mark": "\ufeff" + CLEAN,
    "capitals": CLEAN.replace("time", "TIME"),
    "CR": CLEAN.replace("\n", "\r"),
    "final delimiters": CLEAN.replace("\n", ",\r\n"),
    "savetxt": "# " + CLEAN,
    "milliseconds": CLEAN.replace("time", "time_ms")
    .replace("\n0.0", "\n")
    .replace("\n1,", "\n10,")
    .replace("\n2,", "\n20,")
    .replace("\n3,", "\n30,"),
    "pandas index": pd.DataFrame(VALUES, columns=["hip", "knee"])
    .assign(t=np.arange(4) / 100)
    .to_csv(),
}


@pytest.mark.parametrize("form", SAVED)
def test_tables_as_people_save_them(tmp_path, form):
    trials = read(write(tmp_path, SAVED[form]))
    assert trials.values[0].tolist() == VALUES
    assert list(trials.channel) == ["hip", "knee"]
    assert trials.rate == 100


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "", "empty"),
        ("a.csv", "time,hip\n", "no rows"),
        ("a.csv", CLEAN[:-7], "line 5.*truncated"),
        ("a.csv", CLEAN.replace("2.5", "oops"), "line 3, column 'hip'"),
        ("a.csv", CLEAN.replace("2.5", "inf"), "hip is infinite"),
        ("a.csv", CLEAN + "Total,8,11\n", "summary row"),
        ("a.csv", CLEAN + BODY, "more than one row"),
        ("a.csv", CLEAN.encode("utf-16-le"), "encoding='utf-16-le'"),
        ("a.tsv", "a\tb\n1,234\t2\n5,678\t3\n", "decimals or thousands"),
        ("a.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-12], "truncated"),
        ("a.mot", CLEAN, "endheader"),
        ("a.mot", MOT.replace("nRows=4", "nRows=9"), "truncated"),
        ("a.csv", "1.5,(2.5)\n0.5,(3.5)\n", "line 1, column 2"),
        ("a.csv", "time,frame\n0,1\n0.1,2\n", "no column holds"),
        ("a.csv", CLEAN.replace("2.5", "22.523.5"), "line 3, column 'hip'"),
        ("a.pdf", CLEAN, "suffix"),
    ],
)
def test_bad_files_name_the_file_and_the_cause(tmp_path, name, content, cause):
    with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
        read(write(tmp_path, content, name))


def test_decompressed_size_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "MAX_CHARACTERS", 20)
    with pytest.raises(ValueError, match="limit"):
        read(write(tmp_path, gzip.compress(CLEAN.encode()), "a.csv.gz"))


def test_an_unnamed_clock_is_no_channel(tmp_path):
    trials = read(write(tmp_path, BODY), channels=[1], names=["knee"])
    assert trials.sel(channel="knee").values[0].tolist() == [row[1] for row in VALUES]
    assert trials.rate == 100


def test_bare_rows_are_noted_where_no_clock_could_show_a_gap(tmp_path):
    trials = read(write(tmp_path, "a,b\n1,2\n,\n3,1\n"))
    assert trials.values[0].tolist() == [[1, 2], [3, 1]]
    assert "bare delimiters" in trials.attrs["notes"]


def test_lost_frames_become_gaps(tmp_path):
    trials = read(write(tmp_path, CLEAN.replace("0.03", "0.04")))
    np.testing.assert_array_equal(trials[0, :, 0], [1.5, 2.5, 0.5, np.nan, 3.5])
    assert trials.rate == 100


def test_long_tables_keep_metadata_and_are_not_cut_at_frame_labels(tmp_path):
    rows = [
        f"{subject},1,{kg},{frame},{'down' if frame < 2 else 'up'},{frame**2 + kg}"
        for subject, kg in (("007", 5), ("B", 9))
        for frame in range(4)
    ]
    trials = read(write(tmp_path, "\n".join(["Subject,Trial,box,frame,phase,knee", *rows])))
    assert trials.values[:, :, 0].tolist() == [[5, 6, 9, 14], [9, 10, 13, 18]]
    assert (list(trials.subject), list(trials.box)) == (["007", "B"], [5, 9])
    assert list(trials.trial_label) == [1, 1]
    assert "phase" in trials.attrs["notes"]


def test_a_slip_in_a_label_does_not_cut_a_trial(tmp_path):
    trials = read(write(tmp_path, "subject,frame,knee\nann.,0,1\nAnn,1,5\nAnn,2,2\n"))
    assert (trials.values.tolist(), list(trials.subject)) == ([[[1], [5], [2]]], ["Ann"])
    assert len(read(write(tmp_path, "condition,frame,knee\na,0,1\na,1,5\nA,0,2\nA,1,4\n"))) == 2


def test_a_row_per_frame_and_channel(tmp_path):
    wide = read(write(tmp_path, CLEAN))
    pd.read_csv(tmp_path / "a.csv").melt("time").to_csv(tmp_path / "a.csv", index=False)
    xr.testing.assert_identical(read(tmp_path / "a.csv"), wide)


@given(
    st.integers(0, 999), st.sampled_from(",;\t "), st.booleans(), st.sampled_from([60, 100, 120])
)
def test_written_tables_read_back(tmp_path_factory, seed, delimiter, header, rate):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(60, 3)) * 10.0 ** rng.integers(-6, 6, 3)
    values[rng.integers(60), 1] = np.nan
    table = pd.DataFrame(values, (np.arange(60) / rate).round(3), ["a", "b", "c"])
    path = tmp_path_factory.mktemp("table") / "a.txt.gz"
    decimal = "," if delimiter == ";" else "."
    table.rename_axis("time").to_csv(
        path, sep=delimiter, header=header, decimal=decimal, na_rep="NaN"
    )
    trials = read(path)
    np.testing.assert_array_equal(trials[0], values)
    assert trials.rate == rate


@pytest.mark.filterwarnings("ignore:.*header says 250 rows")
@pytest.mark.parametrize(
    ("name", "shape", "rate", "first", "unit"),
    [
        ("opencap_walk.mot", (158, 35), 100, 12.20057678, "deg"),
        ("inverse_dynamics.sto", (76, 23), 62.5, -26.278786, "N.m"),
        ("resaved_with_commas.mot", (88, 25), 100, -27.90807185, "deg"),
    ],
)
def test_opensim_samples(data_dir, name, shape, rate, first, unit):
    trials = read(data_dir / "formats" / name)
    assert (trials.shape[1:], trials.rate, trials.unit[0]) == (shape, rate, unit)
    assert trials.values[0, 0, 0] == pytest.approx(first)
    assert trials.unit[3] in ("m", "N")
    assert trials.joint[0] == trials.joint[5]


def test_real_tables_match_pandas(data_dir):
    squats = read(data_dir / "uiprmd" / "m01_s02_*")
    expected = pd.read_csv(data_dir / "uiprmd" / squats.file.values[7], header=None)
    assert (len(squats), squats.n_frames[7]) == (20, len(expected))
    np.testing.assert_allclose(squats[7, : len(expected)], expected)
    path = data_dir / "emg-walking" / "envelopes.csv"
    np.testing.assert_allclose(
        read(path), pd.read_csv(path).iloc[:, 2:].values.reshape(15, 200, 13)
    )


@pytest.mark.parametrize("name", ["index", "T"])
def test_a_measurement_with_the_name_of_a_clock_is_kept(tmp_path, name):
    trials = read(write(tmp_path, CLEAN.replace("knee", name)))
    np.testing.assert_array_equal(trials, [VALUES])


def test_a_measurement_with_the_name_of_a_trial_does_not_cut_at_every_row(tmp_path):
    with pytest.raises(ValueError, match="'stride' is named as trials are"):
        read(write(tmp_path, CLEAN.replace("knee", "stride")))


@pytest.mark.parametrize("name", ["index", "t", "id"])
def test_a_second_count_of_the_rows_is_no_channel(tmp_path, name):
    rows = zip([name, 1, 2, 3, 4], CLEAN.splitlines(), strict=True)
    trials = read(write(tmp_path, "".join(f"{first},{rest}\n" for first, rest in rows)))
    np.testing.assert_array_equal(trials, [VALUES])


def test_each_sensors_own_clock_is_no_channel(tmp_path):
    rows = "".join(f"{i / 100},{a},{i / 100},{b}\n" for i, (a, b) in enumerate(VALUES))
    trials = read(write(tmp_path, "X [s],EMG 1,X [s],EMG 2\n" + rows))
    np.testing.assert_array_equal(trials, [VALUES])
    assert trials["rate"] == 100


@pytest.mark.parametrize(("encoding", "delimiter"), [("cp1252", ";"), ("utf-16", "\t")])
def test_text_that_excel_saves_on_windows(tmp_path, encoding, delimiter):
    text = "Zeit (s),Hüfte (°),Knie (°)\n" + BODY
    text = text.replace(",", delimiter).replace(".", ",").replace("\n", "\r\n")
    trials = read(write(tmp_path, text.encode(encoding)))
    np.testing.assert_array_equal(trials, [VALUES])
    assert (list(trials.channel), list(trials.unit), trials.rate) == (
        ["Hüfte", "Knie"],
        ["deg"] * 2,
        100,
    )


def test_another_encoding_can_be_named(tmp_path):
    path = write(tmp_path, CLEAN.replace("hip", "膝").encode("shift_jis"))
    assert read(path, encoding="shift_jis").channel[0] == "膝"


INDEXES = {
    "rows": (range(4), np.nan),
    "seconds": (np.arange(4) / 100, 100),
    "named": (pd.Index(np.arange(4) / 100, name="time"), 100),
    "dates": (pd.date_range("2020", periods=4, freq="10ms"), 100),
}
COLUMNS = {
    "one level": ["left_acc", "left_gyr"],
    "two": pd.MultiIndex.from_product([["left"], ["acc", "gyr"]]),
    "two with names": pd.MultiIndex.from_product(
        [["left"], ["acc", "gyr"]], names=["sensor", "axis"]
    ),
    "three": pd.MultiIndex.from_product([["left"], ["acc", "gyr"], ["x"]]),
}


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize("columns", COLUMNS)
def test_the_index_that_pandas_writes_is_no_channel(tmp_path, index, columns):
    labels, rate = INDEXES[index]
    trials = read(write(tmp_path, pd.DataFrame(VALUES, labels, COLUMNS[columns]).to_csv()))
    np.testing.assert_equal((trials.values, trials.rate.item()), ([VALUES], rate))
    assert trials.channel.values[1].startswith("left_gyr")


def test_levels_of_columns_with_a_delimiter_after_each_row(tmp_path):
    text = pd.DataFrame(VALUES, columns=COLUMNS["two with names"]).to_csv().replace("\n", ",\n")
    np.testing.assert_array_equal(read(write(tmp_path, text)), [VALUES])


def test_levels_of_columns_without_an_index(tmp_path):
    table = pd.DataFrame([[3, 1.5], [4, 0.5], [5, 2.5]], columns=COLUMNS["two"])
    np.testing.assert_array_equal(read(write(tmp_path, table.to_csv(index=False)))[0], table)


def test_the_axes_of_anipose_are_no_channels(tmp_path):
    constants = [
        *(f"M_{i}{j}" for i in range(3) for j in range(3)),
        *(f"center_{i}" for i in range(3)),
    ]
    table = pd.DataFrame(VALUES, columns=["a_x", "a_y"]).assign(
        a_error=0.4, a_ncams=2, **dict.fromkeys(constants, 1.0), fnum=range(4)
    )
    np.testing.assert_array_equal(read(write(tmp_path, table.to_csv(index=False))), [VALUES])


@pytest.mark.parametrize(
    "header",
    [
        "frame_idx,instance.score,nose.x,nose.y,nose.score",
        "fnum,nose_ncams,nose_x,nose_y,nose_error",
    ],
)
def test_a_trackers_counter_and_confidences_are_no_channels(tmp_path, header):
    rows = "".join(f"{i},{i % 2},{a},{b},0.{9 - i}\n" for i, (a, b) in enumerate(VALUES))
    trials = read(write(tmp_path, f"{header}\n{rows}"))
    np.testing.assert_array_equal(trials, [VALUES])
    assert "confidence" in trials.attrs["notes"]


def test_the_error_of_a_reach_is_a_channel(tmp_path):
    trials = read(write(tmp_path, CLEAN.replace("hip,knee", "hand_x,hand_error")))
    np.testing.assert_array_equal(trials, [VALUES])


def test_nan_as_older_programs_for_windows_print_it(tmp_path):
    trials = read(write(tmp_path, CLEAN.replace("2.5", "-1.#IND0000").replace("3.5", "1.#QNAN")))
    np.testing.assert_array_equal(trials[0, :, 0], [1.5, np.nan, 0.5, np.nan])
