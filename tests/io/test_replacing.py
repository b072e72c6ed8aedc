"""Only an earlier output of the same kind that holds nothing of the user's is replaced."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesmotion as bm
from bayesmotion.cli import main
from bayesmotion.io.replacing import replacing
from bayesmotion.io.results import make_result

MARKER = ["toe_x", "toe_y", "toe_z"]


def steps(seed=0):
    rng = np.random.default_rng(seed)
    values = np.repeat(rng.normal(0, 5, (3, 3)), 20, axis=0) + rng.normal(0, 0.1, (60, 3))
    return bm.as_trials(values, rate=10, channels=MARKER, units="mm")


@pytest.fixture(scope="module")
def found():
    return [bm.segment(steps(seed), random_seed=0, progressbar=False) for seed in (0, 1)]


@pytest.fixture
def writers(found, monkeypatch):
    """Each writer by its usual file name. It writes the first or the second of two outputs."""
    monkeypatch.setattr("bayesmotion.reporting.page.figures_of", lambda _: [])

    def motion(format):
        return lambda i, path, **k: bm.write(steps(i), path, format=format, **k)

    return {
        "result.nc": lambda i, path, **k: bm.save(found[i], path, **k),
        "trials.nc": lambda i, path, **k: bm.save(steps(i), path, **k),
        "report.html": lambda i, path, **k: bm.report(found[i], path, title=str(i), **k),
        "segments.csv": lambda i, path, **k: bm.export_segments(found[i], path, **k),
        **{f"motion.{format}": motion(format) for format in ("csv", "mot", "trc")},
    }


NAMES = ["result.nc", "trials.nc", "report.html", "segments.csv"]
NAMES += ["motion.csv", "motion.mot", "motion.trc"]


def assert_kept(path, write):
    before = path.read_bytes()
    with pytest.raises(ValueError, match=f"{path.name}: it exists, and .*overwrite=True"):
        write(1, path)
    assert path.read_bytes() == before
    write(1, path, overwrite=True)
    assert path.read_bytes() != before


@pytest.mark.parametrize("name", NAMES)
def test_an_earlier_output_or_an_empty_file_is_replaced(writers, tmp_path, name):
    (path := tmp_path / name).touch()
    writers[name](0, path)
    before = path.read_bytes()
    writers[name](1, path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() != before or name == "segments.csv"


@pytest.mark.parametrize("name", NAMES)
def test_a_recording_is_not_replaced(writers, tmp_path, name):
    for text in ("hip,knee\n1,2\n", "trial,frame,knee\n0,0,1.5\n", "PathFileType\t4\t(X/Y/Z)\ta\n"):
        (path := tmp_path / name).write_text(text)
        assert_kept(path, writers[name])
    path.unlink()
    steps().to_netcdf(path)
    assert_kept(path, writers[name])


@pytest.mark.parametrize("name", NAMES[:5])
def test_an_output_of_another_kind_is_not_replaced(writers, tmp_path, name):
    for other in set(NAMES[:5]) - {name}:
        writers[other](0, tmp_path / other)
        assert_kept(tmp_path / other, writers[name])


@pytest.mark.parametrize("name", ["segments.csv", "motion.csv"])
@pytest.mark.parametrize(
    "edit",
    [lambda t: t.assign(note="walk"), lambda t: t.replace(20, 21), lambda t: t.iloc[1:]],
    ids=["a column", "a cell", "a row"],
)
def test_an_edited_table_is_not_replaced(writers, tmp_path, name, edit):
    writers[name](0, path := tmp_path / name)
    edit(pd.read_csv(path)).to_csv(path, index=False)
    assert_kept(path, writers[name])


@pytest.mark.parametrize("name", NAMES[2:])
def test_a_file_with_an_added_line_is_not_replaced(writers, tmp_path, name):
    writers[name](0, path := tmp_path / name)
    path.write_bytes(path.read_bytes() + b"checked on Monday\n")
    assert_kept(path, writers[name])


def test_additions_to_a_result_or_to_trials_are_not_lost(writers, tmp_path):
    writers["result.nc"](0, path := tmp_path / "result.nc")
    extended = bm.load(path)
    extended["mine"] = xr.Dataset({"rating": ("rater", [3, 4])})
    for _ in range(2):  # nothing is lost when the additions are saved again
        bm.save(extended, path)
    with pytest.raises(ValueError, match="has mine/rating, which would be lost"):
        writers["result.nc"](1, path)

    writers["result.nc"](0, path, overwrite=True)
    extended["mine"].to_dataset().to_netcdf(path, mode="a", group="mine")  # by another program
    assert_kept(path, writers["result.nc"])

    bm.save(bm.as_trials(steps(), rating=3), path := tmp_path / "trials.nc")
    assert_kept(path, writers["trials.nc"])


def test_no_motion_is_written_if_one_file_is_the_users(tmp_path):
    (tmp_path / "1.mot").write_text("mine")
    with pytest.raises(ValueError, match="it exists"):
        bm.write([steps(), steps(1)], tmp_path / "{trial}.mot")
    assert [path.name for path in tmp_path.iterdir()] == ["1.mot"]


def test_the_next_save_removes_the_draft_of_a_killed_one_but_not_of_a_live_one(tmp_path):
    script = (
        "import sys; from bayesmotion.io.replacing import replacing\n"
        "with replacing(sys.argv[1], 'result') as draft:\n"
        "    draft.write_text('half'); print(flush=True); input()"
    )
    result = make_result("fit", {}, {})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / "a.nc"], **pipes) as writer:
        writer.stdout.readline()
        bm.save(result, tmp_path / "b.nc")
        assert [path.read_text() for path in tmp_path.glob("*/a.nc")] == ["half"]
        writer.kill()
    bm.save(result, tmp_path / "b.nc")
    assert [path.name for path in tmp_path.iterdir()] == ["b.nc"]


def test_a_failure_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "a.nc", "result") as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("by_shell", [False, True])
def test_a_command_run_twice_on_a_folder_does_not_read_its_outputs(tmp_path, capsys, by_shell):
    bm.write(steps(), tmp_path / "walk.csv")
    outputs = ["-o", str(tmp_path / "a.nc"), "--csv", str(tmp_path / "segments.csv"), "--quiet"]
    outputs += ["--cut", str(tmp_path / "moves.nc")]
    for _ in range(2):
        inputs = tmp_path.iterdir() if by_shell else [tmp_path]
        assert main(["segment", *map(str, inputs), *outputs]) == 0
        assert list(bm.load(tmp_path / "a.nc")["observed_data"]["file"]) == ["walk.csv"]
    assert capsys.readouterr() == ("", "")


def test_a_command_does_not_cut_over_the_saved_trials_that_it_reads(tmp_path, capsys):
    for name in ("a.nc", "b.nc"):
        bm.save(steps(), tmp_path / name)
    assert main(["segment", str(tmp_path), "--cut", str(tmp_path / "a.nc")]) == 1
    assert "one of the input files" in capsys.readouterr().err
    xr.testing.assert_identical(bm.load(tmp_path / "a.nc"), steps())


def test_a_command_replaces_an_edited_table_only_when_told(tmp_path, capsys):
    bm.write(steps(), tmp_path / "walk.csv")
    command = ["segment", str(tmp_path), "--csv", str(path := tmp_path / "segments.csv")]
    assert main(command) == 0
    pd.read_csv(path).assign(note="mine").to_csv(path, index=False)
    assert main(command) == 1 and "--overwrite" in capsys.readouterr().err
    assert "mine" in path.read_text()
    assert main([*command, "--overwrite"]) == 0 and "mine" not in path.read_text()
