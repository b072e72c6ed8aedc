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
    write(tmp_path, "knee,ankle\n2,1\n5,3\n", "t11.csv")
    with pytest.raises(ValueError, match=r"t11\.csv.*lacks hip and adds ankle"):
        read(tmp_path / "*.csv")
    assert read(tmp_path, channels="knee").values[:, :, 0].tolist() == [[2, 5]] * 3


def test_two_exports_of_one_trial_do_not_count_twice(tmp_path):
    paths = [write(tmp_path, CLEAN), write(tmp_path, MOT, "a.mot")]
    with pytest.raises(ValueError, match="may be the same trial"):
        read(tmp_path)
    assert (len(read(paths)), len(read(tmp_path, format="mot"))) == (2, 1)
