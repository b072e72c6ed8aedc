import numpy as np
import pytest

from bayesmotion.io.reading import read

CLEAN = "time,hip\n0.00,1.5\n0.01,2.5\n"
MOT = "Coordinates\nendheader\n" + CLEAN.replace(",", "\t")


def write(folder, text, name="a.csv"):
    (folder / name).write_text(text)
    return folder / name


def test_files_are_ordered_naturally_and_matched_by_name_and_unit(tmp_path):
    write(tmp_path, "hip (m),knee\n1,2\n3,5\n", "t2.csv")
    write(tmp_path, "KNEE,Hip (mm)\n2,1000\n5,3000\n", "t10.csv")
    trials = read(tmp_path)
    assert list(trials.file) == ["t2.csv", "t10.csv"]
    np.testing.assert_allclose(trials[1], trials[0])
    assert "mm to m" in trials.attrs["notes"]


def test_files_are_read_on_the_channels_that_they_share(tmp_path):
    write(tmp_path, "hip,knee,toe\n1,2,0\n3,5,7\n", "a.csv")
    write(tmp_path, "Toe,KNEE,ankle\n0,2,1\n7,5,3\n", "b.csv")
    trials = read(tmp_path)
    assert (list(trials.channel), trials.values.tolist()) == (
        ["knee", "toe"],
        [[[2, 0], [5, 7]]] * 2,
    )
    assert trials.attrs["notes"].splitlines()[1:] == [
        "b.csv: It lacks hip.",
        "a.csv: It lacks ankle.",
    ]
    with pytest.raises(ValueError, match=r"b\.csv: it has no channel 'hip'"):
        read(tmp_path, channels="hip")
    write(tmp_path, "hip,wrist\n2,1\n5,3\n", "c.csv")
    with pytest.raises(ValueError, match=r"c\.csv: it shares no channel"):
        read(tmp_path)


def test_two_exports_of_one_trial_do_not_count_twice(tmp_path):
    paths = [write(tmp_path, CLEAN), write(tmp_path, MOT, "a.mot")]
    with pytest.raises(ValueError, match="may be the same trial"):
        read(tmp_path)
    assert (len(read(paths)), len(read(tmp_path, format="mot"))) == (2, 1)
