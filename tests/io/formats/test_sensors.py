"""The exports of Xsens and Delsys."""

import numpy as np
import pytest

from bayesmotion.io.reading import read

PACKETS = np.array([1, 2, 4, 6, 8, 10, 15])


def saved(folder, *lines):
    (folder / "a.csv").write_text("\n".join([*lines, ""]))
    return folder / "a.csv"


@pytest.mark.parametrize("header", [["sep=,", "DeviceTag:,s1", "OutputRate:,60Hz", ""], []])
@pytest.mark.parametrize("start", [1_000_000, 2**32 - 100_000], ids=["", "clock overflows"])
@pytest.mark.parametrize("counts", [PACKETS, range(7)], ids=["sent", "received"])
def test_lost_packets_are_gaps(tmp_path, header, start, counts):
    ticks = (start + 16667 * PACKETS) % 2**32
    rows = [
        f"{n}, {tick}, {p / 10}, 0, " for n, tick, p in zip(counts, ticks, PACKETS, strict=True)
    ]
    trials = read(saved(tmp_path, *header, "PacketCounter,SampleTimeFine,FreeAcc_X,Status,", *rows))
    expected = np.where(np.isin(range(1, 16), PACKETS), np.arange(1, 16) / 10, np.nan)
    np.testing.assert_array_equal(trials, expected[None, :, None])
    assert trials.rate == 60


@pytest.mark.parametrize("counts", [[0, 1, 2, 4], [65534, 65535, 0, 2]])
def test_mt_manager_export(tmp_path, counts):
    head = ["// Start Time: Unknown", "// Update Rate: 100.0Hz"]
    rows = [f"{n:05}\t\t\t\t0.{i + 1}\t9.8{i}" for i, n in enumerate(counts)]
    trials = read(
        saved(tmp_path, *head, "PacketCounter\tSampleTimeFine\tYear\tMonth\tAcc_X\tAcc_Y", *rows)
    )
    assert (list(trials.channel), trials.rate) == (["Acc_X", "Acc_Y"], 100)
    np.testing.assert_array_equal(trials[0, :, 0], [0.1, 0.2, 0.3, np.nan, 0.4])


DISCOVER = ["Application:, Trigno Discover (1.4.2)", "Collection Length (seconds):, 0.02"]


@pytest.mark.parametrize("filler", ["", "0"])
def test_discover_has_a_block_for_each_rate(tmp_path, filler):
    slow = ["-0.9", "-0.8", "-0.7", filler, filler]
    path = saved(
        tmp_path,
        *DISCOVER,
        "Sensor A (1), , Sensor B (2), ",
        "sensor mode: 1, , sensor mode: 1, ",
        "EMG 1 (1259Hz), ACC X (148Hz), EMG 1 (1259Hz), ACC X (148Hz), ",
        *(f"0.{i}1, {cell}, 0.{i}2, {cell}" for i, cell in enumerate(slow)),
    )
    emg, acc = read(path), read(path, block="acc")
    assert list(emg.channel) == ["Sensor A EMG 1", "Sensor B EMG 1"] and "acc" in emg.attrs["notes"]
    assert (emg.rate, emg.shape, emg[0, 4, 1]) == (1259, (1, 5, 2), 0.42)
    assert (acc.rate, acc.values[0, :, 0].tolist()) == (148, [-0.9, -0.8, -0.7])


@pytest.mark.parametrize(
    "head",
    [
        [
            *DISCOVER,
            "VL (75923)",
            "sensor mode: 65",
            "EMG 1 Time Series (s), EMG 1 (mV), ACC X Time Series (s), ACC X (G)",
            ", 1000 Hz, , 250 Hz",
            ", 0.001 s, , 0.004 s, , Type, Name",
        ],
        ["Label: VL: EMG 1 Sampling frequency: 1000", "X[s],VL EMG 1 [mV],X[s],VL ACC X [g]"],
    ],
    ids=["Discover", "EMGworks"],
)
def test_columns_with_clocks_of_their_own(tmp_path, head):
    rows = [f"{i / 1000}, {i**2}, " + (f"{i / 250}, {-i}" if i < 3 else ", ") for i in range(9)]
    emg, acc = (read(saved(tmp_path, *head, *rows), block=block) for block in ("emg", "250 Hz"))
    assert (emg.channel, emg.unit, emg.rate) == ("VL EMG 1", "mV", 1000)
    assert emg.values.ravel().tolist() == [i**2 for i in range(9)]
    assert (acc.values.ravel().tolist(), acc.rate) == ([0, -1, -2], 250)
