import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from bayesmotion.io.reading import read
from bayesmotion.trials.events import events_of

CHANNELS = [f"{marker}_{axis}" for marker in ("LKNE", "RKNE") for axis in "xyz"]


def cells(row, delimiter="\t", missing=""):
    return delimiter.join(missing if np.isnan(value) else repr(value) for value in row.tolist())


def trc(values):
    return (
        "PathFileType\t4\t(X/Y/Z)\ta.trc\nDataRate\tCameraRate\tNumFrames\tNumMarkers\tUnits\n"
        f"60.00\t60.00\t{len(values)}\t2\tmm\nFrame#\tTime\tLKNE\t\t\tRKNE\n"
        "\t\tX1\tY1\tZ1\tX2\tY2\tZ2\n\n"
    ) + "".join(
        f"{i + 1}\t{i / 60:.3f}\t{cells(row)}".rstrip() + "\n" for i, row in enumerate(values)
    )


def nexus(values):
    return (
        "Events\n60\nSubject,Context,Name,Time (s),Description\nBo,Left,Foot Off,1.05,A step\n\n"
        "Devices\n120\n,,Delsys - Voltage,\nFrame,Sub Frame,VL,RF\n,,V,V\n"
        "61,0,0.1,0.2\n61,1,0.3,0.4\n62,0,0.5,0.6\n62,1,0.7,0.8\n\n"
        "Model Outputs\n60\n,,Bo:LHipAngles,,,Bo:LHipPower,,\nFrame,Sub Frame,X,Y,Z,X,Y,Z\n"
        ",,deg,deg,deg,W,W,W\n61,0,0,0,0,4,5,6\n62,0,1,2,3,4,5,6\n\n"
        "Trajectories\n60\n,,Bo:LKNE,,,Bo:RKNE,,\nFrame,Sub Frame,X,Y,Z,X,Y,Z\n"
        ",,mm,mm,mm,mm,mm,mm\n"
    ) + "".join(f"{i + 61},0,{cells(row, ',')}\n" for i, row in enumerate(values))


def qualisys(values, headings=True, timed=True, missing="0.000"):
    names = "\t".join(f"{name[:4]} {name[5].upper()}" for name in CHANNELS)
    return (
        f"NO_OF_FRAMES\t{len(values)}\nNO_OF_MARKERS\t2\nFREQUENCY\t60\nDATA_INCLUDED\t3D\n"
        "EVENT\tLeft Foot Off\t4\t0.05\nMARKER_NAMES\tLKNE\tRKNE\n"
        + ("Frame\tTime\t" * timed + names + "\n")
        * headings
    ) + "".join(
        f"{i + 1}\t{i / 60:.5f}\t" * timed + cells(row, missing=missing) + "\n"
        for i, row in enumerate(values)
    )


def visual3d(values):
    signals = [("C:\\lab\\a.c3d", n[:4], "TARGET", "ORIGINAL", n[5].upper()) for n in CHANNELS]
    signals += [("C:\\lab\\a.c3d", "TIME", "FRAME_NUMBERS", "ORIGINAL", "0")]
    signals += [("C:\\lab\\a.c3d", "Left Foot Off", "EVENT_LABEL", "ORIGINAL", "0")]
    head = ["\t" + "\t".join(row) + "\n" for row in zip(*signals, strict=True)]
    rows = [
        f"{i + 1}\t{cells(row)}\t{1 + i / 60:.5f}\t{'1.05' * (i == 0)}\n"
        for i, row in enumerate(values)
    ]
    return "".join([*head[:4], "ITEM", head[4], *rows])


EXPORTS = {"a.trc": trc, "nexus.csv": nexus, "qualisys.tsv": qualisys, "visual3d.txt": visual3d}


def markers(seed=0):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(8, 2, 3)) * 10.0 ** rng.integers(-3, 4)
    values[rng.integers(8), 1] = values[rng.integers(7), 0] = np.nan
    return values.reshape(8, 6)


def saved(folder, name, text):
    (folder / name).write_bytes(text.encode())
    return folder / name


@pytest.mark.parametrize("name", EXPORTS)
@given(seed=st.integers(0, 999))
def test_exports_read_back(tmp_path_factory, name, seed):
    trials = read(saved(tmp_path_factory.mktemp("export"), name, EXPORTS[name](markers(seed))))
    np.testing.assert_array_equal(trials[0], markers(seed))
    assert (list(trials.channel), trials.rate) == (CHANNELS, 60)
    assert set(trials.unit.values) == {"m" if name == "visual3d.txt" else "mm"}
    if name != "a.trc":
        assert events_of(trials) == [[("Left Foot Off", pytest.approx(0.05))]]


def resaved(text, delimiter, decimal):
    own = "\t" if "\t" in text else ","
    rows = [line.split(own) for line in text.splitlines()]
    rows = [row + [""] * (max(map(len, rows)) - len(row)) for row in rows]
    rows = [[c.replace(".", decimal) if c[-1:].isdigit() else c for c in row] for row in rows]
    return "\ufeff" + "".join(delimiter.join(row) + "\r\n" for row in rows)


@pytest.mark.parametrize("name", EXPORTS)
@pytest.mark.parametrize(("delimiter", "decimal"), [(";", ","), (",", "."), ("\t", ".")])
def test_exports_that_a_spreadsheet_saved_again(tmp_path, name, delimiter, decimal):
    text = EXPORTS[name](markers())
    clean = read(saved(tmp_path, name, text))
    again = read(
        saved(tmp_path, name, resaved("Study\n\n" + text.replace(" ", "\xa0"), delimiter, decimal))
    )
    xr.testing.assert_identical(again, clean)


@pytest.mark.parametrize("name", EXPORTS)
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: "", "empty"),
        (lambda text: text[:-15], "truncated"),
        (lambda text: text.replace("7.5", "inf"), "LKNE_y is infinite"),
        (lambda text: text.replace("7.5", "oops"), r"line \d+, column 'LKNE.[yY]'"),
    ],
)
def test_bad_exports(tmp_path, name, change, cause):
    values = np.arange(24).reshape(4, 6) + 0.5
    values[2, 5] = 1
    with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
        read(saved(tmp_path, name, change(EXPORTS[name](values))))


@pytest.mark.parametrize("name", ["a.trc", "qualisys.tsv"])
def test_counts_in_headers_are_held_to(tmp_path, name):
    text = EXPORTS[name](markers())
    with pytest.raises(ValueError, match="says 8 frames and it has 7"):
        read(saved(tmp_path, name, "".join(text.splitlines(keepends=True)[:-1])))
    with pytest.raises(ValueError, match="limit"):
        read(saved(tmp_path, name, text.replace("\t8", "\t8000000000", 1)))


def test_a_nexus_export_cut_in_its_headings_or_its_padding(tmp_path):
    text = resaved(nexus(markers()), ",", ".")
    devices = text[text.index("Devices") :]
    for end in ("Delsys - V", "0.7,0.8,", "Model Out"):
        with pytest.raises(ValueError, match="truncated"):
            read(saved(tmp_path, "a.csv", devices[: devices.index(end) + len(end)]))


def test_nexus_blocks(tmp_path):
    path = saved(tmp_path, "a.csv", nexus(markers()))
    emg, angles = read(path, block="analog"), read(path, block="angles")
    assert (list(emg.channel), emg.rate, emg.values[0, 3, 1]) == (["VL", "RF"], 120, 0.8)
    assert events_of(emg) == [[("Left Foot Off", pytest.approx(0.05))]]
    assert angles.values[0].tolist() == [[0, 0, 0], [1, 2, 3]]
    assert read(path, block="Model Outputs").sizes["channel"] == 6


@pytest.mark.parametrize(("headings", "timed"), [(True, False), (False, True), (False, False)])
def test_qualisys_export_options(tmp_path, headings, timed):
    trials = read(saved(tmp_path, "a.tsv", qualisys(markers(), headings, timed, "NULL")))
    np.testing.assert_array_equal(trials[0], markers())


def test_qualisys_analog(tmp_path):
    text = "NO_OF_SAMPLES\t2\nFREQUENCY\t1000\nCHANNEL_NAMES\tVL\tRF\n1\t0\t0\t0\n2\t0.001\t3\t4\n"
    trials = read(saved(tmp_path, "a_a.tsv", text))
    assert (trials.values[0].tolist(), trials.rate) == ([[0, 0], [3, 4]], 1000)


def test_visual3d_trials_side_by_side(tmp_path):
    rows = [
        " a.c3d a.c3d b.c3d b.c3d a.c3d",
        " KneeAngle KneeAngle KneeAngle KneeAngle EMG",
        " LINK_MODEL_BASED" * 4 + " ANALOG",
        " ORIGINAL" * 5,
        "ITEM X Y Y X 0",
        *("1 1 2 4 3 9", "2 5 6 8 7 9", "3   2 1 9", "4     9"),
    ]
    path = saved(tmp_path, "a.txt", "\n".join(rows).replace(" ", "\t") + "\n")
    trials = read(path)
    assert (list(trials.recording), list(trials.n_frames)) == (["a.c3d", "b.c3d"], [2, 3])
    assert trials.values[1].tolist() == [[3, 4], [7, 8], [1, 2]]
    assert list(trials.unit) == ["deg"] * 2
    assert read(path, block="analog").sel(channel="EMG").values.tolist() == [[9] * 4]


def odd_trc(count, names, widths, settings="100\t100\t3\t{}\tmm"):
    head = [
        "PathFileType\t4",
        "DataRate\tCameraRate\tNumFrames\tNumMarkers\tUnits",
        settings.format(count),
    ]
    head += [
        "Frame#\tTime\t" + "".join(f"{n}\t\t\t" for n in names),
        "\t\t" + "X1\tY1\tZ1\t" * len(names),
        "",
    ]
    rows = [
        f"{i + 1}\t{i / 100}\t" + "".join(f"{10 * i + k + 1.5}\t" for k in range(3 * n))
        for i, n in enumerate(widths)
    ]
    return "\n".join([*head, *rows, ""])


@pytest.mark.parametrize(
    ("text", "joints"),
    [
        (odd_trc(1, ["A", "V_B"], [2, 2, 2]), ["A", "V_B"]),
        (odd_trc(1, ["A"], [1, 2, 1]), ["A"]),
        (odd_trc(2, ["A"], [2, 2, 2]), ["A"]),
        (odd_trc(1, ["A"], [1, 1, 1], "  100.0\t\t  100.0\t\t  3\t\t  {}\t\t mm"), ["A"]),
        (odd_trc(3, ["A", "", "C"], [3, 3, 3]), ["A", "*1", "C"]),
        (odd_trc(0, [], [1, 1, 2]), ["*0", "*1"]),
    ],
    ids=["virtual", "unnamed", "unnamed counted", "double tabs", "blank name", "only unnamed"],
)
def test_trc_whose_count_is_not_that_of_its_names(tmp_path, text, joints):
    trials = read(saved(tmp_path, "a.trc", text))
    assert (list(trials.joint[::3]), trials.rate, trials.unit[0]) == (joints, 100, "mm")
    assert trials.values[0, :, 0].tolist() == [1.5, 11.5, 21.5]


def test_the_older_layout_of_vicon(tmp_path):
    text = 'Walk\nDate:\nNotes:,""\n\nTRAJECTORIES\n100,Hz\n,Bo:LKNE,,,Bo:RKNE,,,LHipAngles,,\n'
    text += "Field #" + ",X,Y,Z" * 3 + "\n"
    text += "".join(f"{i + 1},{cells(row, ',')},0,0,0\n" for i, row in enumerate(markers()))
    text += "\nANALOG\n1000,Hz\nSample #,Fz1,EMG\nUnits:,N,V\n1,700,0.1\n2,701,0.3\n"
    path = saved(tmp_path, "a.csv", text + "\nFORCE PLATES\nPlate #,X\n1,0\n")
    trials, analog = read(path), read(path, block="analog")
    np.testing.assert_array_equal(trials[0, :, :6], markers())
    assert (list(trials.channel[:6]), trials.rate, trials.unit[0]) == (CHANNELS, 100, "mm")
    assert read(path, block="angles").values.tolist() == [[[0, 0, 0]] * 8]
    assert analog.values[0].tolist() == [[700, 0.1], [701, 0.3]]
    assert (analog.rate, list(analog.unit)) == (1000, ["N", "V"])


def test_captury_has_columns_without_names(tmp_path):
    text = (
        "Recorded at;2020-01-01 10:00:00\nFrames;3\n;;;Knee;;;\nFrame;Sub Frame;Annotations;X;Y;Z\n"
    )
    text += ";;;mm;mm;mm\n" + "".join(
        f"{i};0;{'go' * (i == 1)};{i**2};2.5;3.5;0.1;0.2;0.3\n" for i in range(3)
    )
    trials = read(saved(tmp_path, "a.csv", text))
    assert list(trials.channel) == ["Knee_x", "Knee_y", "Knee_z"] and trials.unit[0] == "mm"
    assert trials.values[0].tolist() == [[i**2, 2.5, 3.5] for i in range(3)]


def signals(*columns):
    """A Visual3D export of (name, type, component, values)."""
    table = [["", "", "", "", "ITEM", *range(1, 9)]]
    table += [
        ["t.c3d", name, kind, "ORIGINAL", part, *values, *[""] * (8 - len(values))]
        for name, kind, part, values in columns
    ]
    return "".join("\t".join(map(str, row)) + "\n" for row in zip(*table, strict=True))


def test_each_visual3d_signal_has_the_clock_of_its_length(tmp_path):
    clocks = [
        ("TIME", "FRAME_NUMBERS", "X", [0, 0.01]),
        ("DERIVEDTIME", "FRAME_NUMBERS", "X", np.arange(8) / 400),
    ]
    emg, knee = ("EMG1", "DERIVED", "X", np.arange(8) ** 2), ("Knee", "DERIVED", "X", [5, 7])
    alone = read(saved(tmp_path, "a.txt", signals(*clocks, emg)))
    assert (alone.rate, alone.shape) == (400, (1, 8, 1))
    both = read(path := saved(tmp_path, "a.txt", signals(*clocks, emg, knee)))
    assert (both.rate, both.values.ravel().tolist()) == (100, [5, 7])
    assert "derivedtime" in both.attrs["notes"]
    np.testing.assert_array_equal(read(path, block="derivedtime"), alone)


def test_a_visual3d_signal_does_not_take_the_rate_of_a_longer_clock(tmp_path):
    clock = ("ANALOGTIME", "FRAME_NUMBERS", "0", np.arange(8) / 400)
    trials = read(saved(tmp_path, "a.txt", signals(clock, ("LKNE", "TARGET", "X", [5, 7]))))
    assert np.isnan(trials.rate)


def test_visual3d_names_with_spaces(tmp_path):
    forces = [("FP", "FORCE", axis, [1, 2, 5, 10]) for axis in "XYZ"]
    text = signals(("ANALOG TIME", "FRAME NUMBERS", "0", np.arange(4) / 1000), *forces)
    trials = read(saved(tmp_path, "a.txt", text))
    assert (list(trials.channel), trials.rate) == (["FP_x", "FP_y", "FP_z"], 1000)


@pytest.mark.filterwarnings("ignore:.*header says 1149 frames")
@pytest.mark.parametrize(
    ("name", "block", "shape", "rate", "channel", "first", "unit", "missing"),
    [
        ("vicon_static.c3d", None, (275, 423), 100, "LFHD_x", 174.5749, "mm", 0),
        ("vicon_static.c3d", "angles", (275, 78), 100, "LHipAngles_x", None, "deg", 0),
        ("vicon_static.c3d", "analog", (275, 10), 100, "Fx1", None, "N", 0),
        ("vicon_walk_gaps.c3d", None, (1249, 132), 250, "RTH1_x", np.nan, "mm", 27_567),
        ("vicon_walk_gaps.c3d", "analog", (9992, 12), 2000, "Fx1", None, "N", 0),
        ("optotrak.c3d", None, (29, 162), 30, "Marker_1_x", 326.3138, "mm", None),
        ("optitrack_walk.c3d", None, (3361, 36), 160, "Foot_Marker1_x", 18.6921, "mm", 2996),
        ("stoop_lift.c3d", None, (181, 114), 50, "LFHD_x", 144.2940, "mm", 0),
        ("cmu_kick.bvh", None, (363, 132), 120, "hip_tx", 64.5614, "", 0),
        ("../cmu/35_01.amc", None, (358, 62), np.nan, "root_tx", 4.40047, "", 0),
        ("walk_crlf.trc", None, (10, 123), 60, "R.ASIS_x", 617.24762, "mm", 0),
        ("blank_markers.trc", None, (464, 120), 250, "LTH3_x", np.nan, "mm", None),
        ("nexus_markers.csv", None, (580, 153), 100, "gauche_ext_x", 44.1628, "mm", None),
        ("nexus_two_blocks.csv", None, (2, 12), 100, "HV_x", 209.331, "mm", 4),
        ("nexus_two_blocks.csv", "devices", (6, 26), 300, "VL", 0.0037236, "V", 0),
        ("qualisys.txt", None, (720, 6), 120, "RIGHT_KNEE_x", 1440.857, "mm", 0),
    ],
)
def test_real_samples(data_dir, name, block, shape, rate, channel, first, unit, missing):
    trials = read(data_dir / "formats" / name, block=block)
    np.testing.assert_equal((trials.shape[1:], trials.rate.item()), (shape, rate))
    assert trials.sel(channel=channel).unit == unit
    if first is not None:
        np.testing.assert_allclose(trials.sel(channel=channel)[0, 0], first, rtol=3e-6)
    assert missing is None or trials.isnull().sum() == 3 * missing
