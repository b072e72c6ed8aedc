import errno
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import bayesmotion as bm
from bayesmotion.cli import main
from bayesmotion.cli.analysis import Outputs
from bayesmotion.io.results import make_result, settings_of


@pytest.fixture
def reaches(tmp_path, monkeypatch):
    """Twelve CSV files in the working folder, and which of them have the elbow up."""
    monkeypatch.chdir(tmp_path)
    trials = bm.simulate.two_link(0.5, 0.02, 12, random_seed=0)
    for i, values in enumerate(trials.values):
        np.savetxt(
            f"reach_{i:02d}.csv", values, delimiter=",", header="shoulder,elbow", comments=""
        )
    return trials["strategy"].values == "up"


@pytest.fixture
def no_work(monkeypatch):
    monkeypatch.setattr(bm, "find_strategies", lambda *_, **__: pytest.fail("the work started"))


def run(line):
    return main(line.split())


def error_line(capsys, arguments):
    assert run(f"strategies {arguments}") == 1
    out, err = capsys.readouterr()
    assert not out and err.count("\n") == 1 and err.startswith("bayesmotion: error: ")
    return err


def same_partition(labels, truth):
    return len(set(zip(labels, truth, strict=True))) == len(set(labels)) == len(set(truth))


def test_help_imports_nothing_heavy():
    script = "import sys; from bayesmotion.cli import build_parser as p; p().format_help(); "
    script += "print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert not {"numpy", "xarray", "matplotlib", "pymc", "numba"} & set(done.stdout.split())


def test_files_become_a_result_a_summary_and_a_figure(reaches, capsys):
    bm.save(make_result("older", {}, {}), "out.nc")
    options = "-o out.nc --figure out.png --n-strategies 2 --max-depth 1 --rate 30 --seed 7"
    assert run(f"strategies reach_*.csv {options}") == 0
    found = bm.load("out.nc")
    assert same_partition(found["strategies"]["label"].values, reaches)
    assert settings_of(found).items() >= {"random_seed": 7, "n_strategies": 2}.items()
    assert (found["observed_data"]["rate"] == 30).all()
    assert str(bm.summary(found)) in capsys.readouterr().out
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("channels", ["elbow", "1", "1-1"])
def test_channels_are_chosen_by_name_or_position(reaches, channels):
    assert run(f"strategies reach_*.csv -o out.nc --channels {channels} --max-depth 1 -q") == 0
    assert list(bm.load("out.nc")["observed_data"]["channel"]) == ["elbow"]


@pytest.mark.usefixtures("reaches", "no_work")
@pytest.mark.parametrize(
    ("arguments", "named", "cause"),
    [
        ("reach_*.csv -o nowhere/out.nc", "nowhere/out.nc", "does not exist"),
        ("reach_*.csv -o .", ".", "folder"),
        ("reach_00.csv reach_01.csv -o ./reach_01.csv", "reach_01.csv", "input"),
        ("-o reach_00.csv reach_01.csv reach_02.csv", "reach_00.csv", "exists"),
        ("reach_*.csv -o out.nc --figure reach_00.csv", "reach_00.csv", ".png"),
        ("reach_*.csv -o out.nc --figure nowhere/a.png", "nowhere/a.png", "does not exist"),
        ("reach_*.csv -o a.png --figure a.png", "a.png", "different names"),
        ("reach_*.csv -o out.nc --channels knee", "reach_", "knee"),
        ("reach_00.csv absent.csv -o out.nc", "absent.csv", "no "),
    ],
)
def test_bad_arguments_are_refused_before_the_work(capsys, arguments, named, cause):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    line = error_line(capsys, arguments)
    assert named in line and cause in line
    assert before == {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.usefixtures("reaches", "no_work")
@pytest.mark.parametrize(
    "contents", [b"", b"\x00\xff\xfe\x01" * 50, b"a,b,c\n1,2,3\n", b"shoulder,elbow\n1,inf\n2,3\n"]
)
def test_a_bad_file_is_named(capsys, contents):
    Path("reach_05.csv").write_bytes(contents)
    assert "reach_05.csv" in error_line(capsys, "reach_*.csv -o out.nc")


def test_a_refusal_by_the_analysis_names_the_input(reaches, capsys):
    arguments = "reach_00.csv reach_01.csv -o out.nc --n-strategies 5 -q"
    assert "reach_00.csv and 1 more" in error_line(capsys, arguments)


def test_a_usage_error_is_one_line(capsys):
    with pytest.raises(SystemExit, match="2"):
        run("strategies a.csv -o out.nc --n-strategies 0")
    (line,) = capsys.readouterr().err.splitlines()
    assert "--n-strategies" in line


def test_ctrl_c_keeps_the_old_result(reaches, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(bm, "find_strategies", interrupt)
    bm.save(make_result("older", {}, {}), "out.nc")
    assert run("strategies reach_*.csv -o out.nc") == 130
    assert bm.load("out.nc").attrs["kind"] == "older"


def test_the_demo_finds_squat_and_stoop_with_the_stances_beneath_squat(tmp_path, capsys):
    assert main(["demo", "-o", str(tmp_path / "new")]) == 0
    assert "Simulated" in capsys.readouterr().out and (tmp_path / "new/lifts.png").exists()
    found = bm.load(tmp_path / "new/lifts.nc")
    top, tree = found["strategies"], found["tree"]
    is_squat = top["technique"].values != "stoop"
    assert same_partition(top["label"].values, is_squat)
    squat = top["strategy_node"].values[top["label"].values[is_squat][0]]
    children = tree["member"].values[(tree["parent_node"] == squat) & tree["supported"]]
    assert same_partition(children.argmax(axis=0)[is_squat], top["technique"].values[is_squat])


def test_real_squats_separate_by_technique(data_dir, tmp_path):
    files = sorted(str(file) for file in data_dir.glob("uiprmd/m01_s02_*"))
    assert main(["strategies", *files, "-o", str(tmp_path / "squats.nc"), "-q"]) == 0
    top = bm.load(tmp_path / "squats.nc")["strategies"]
    assert same_partition(top["label"].values, ["_inc" in name for name in top["file"].values])


def test_a_report_is_written_and_never_over_a_recording(reaches):
    recording = next(Path().glob("reach_*.csv"))
    before = recording.read_bytes()
    assert run(f"strategies reach_*.csv -o out.nc --report {recording}") == 1
    assert recording.read_bytes() == before and not Path("out.nc").exists()
    assert run("strategies reach_*.csv -o out.nc --report out.html --max-depth 1 -q") == 0
    assert "2 strategies" in Path("out.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("text", "flags", "advice"),
    [
        ("a\tb\n1,234\t2\n5,678\t3\n", [], "with --decimal ',' or --decimal '.'"),
        ("a,b\n1,2\n3,1\n", ["--block", "x"], "so --block does not"),
        ("a,b\n1,2\n3,1\n", ["--pattern", "{subject}_x"], "does not fit the pattern"),
    ],
)
def test_the_command_line_speaks_of_flags(tmp_path, capsys, text, flags, advice):
    (path := tmp_path / "my rate=100.csv").write_text(text)
    assert main(["strategies", str(path), "-o", str(tmp_path / "out.nc"), *flags]) == 1
    message = capsys.readouterr().err
    assert advice in message and str(path) in message


@pytest.mark.usefixtures("no_work")
@pytest.mark.parametrize(
    ("write", "arguments"),
    [
        (lambda trials: trials.to_netcdf("mine.nc"), "reach_*.csv -o mine.nc"),
        (lambda trials: bm.save(trials, "mine.nc"), "*.nc -o mine.nc"),
        (lambda _: Path("mine.pdf").write_text("%PDF"), "reach_*.csv -o out.nc --figure mine.pdf"),
        (lambda _: None, "reach_01.csv --output=~/reach_00.csv"),
    ],
    ids=["netCDF", "saved trials", "a document", "in the home folder"],
)
def test_a_users_file_is_not_replaced(reaches, tmp_path, monkeypatch, capsys, write, arguments):
    monkeypatch.setenv("HOME", str(tmp_path))
    write(bm.read("reach_*.csv"))
    assert "it exists, and only" in error_line(capsys, arguments)


@pytest.mark.parametrize("suffix", ["png", "pdf", "svg"])
def test_an_earlier_figure_is_replaced(tmp_path, suffix):
    outputs = Outputs(figure=tmp_path / f"a.{suffix}")
    outputs.write(None, lambda _: Figure(figsize=(1, 1)))
    before = outputs.figure.read_bytes()
    outputs.check()
    outputs.write(None, lambda _: Figure(figsize=(2, 1)))
    assert outputs.figure.read_bytes() != before


def test_a_full_disk_does_not_lose_the_analysis(reaches, tmp_path, monkeypatch, capsys):
    def save(result, path, working=bm.save, **options):
        if path == Path("out.nc"):
            raise OSError(errno.ENOSPC, "No space left on device")
        working(result, path, **options)

    monkeypatch.setattr(bm, "save", save)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert run("strategies reach_*.csv -o out.nc --figure out.png --max-depth 1") == 1
    out, err = capsys.readouterr()
    assert "out.nc: No space left" in err and Path("out.png").exists()
    kept = bm.load(err.partition("kept in ")[2].strip())
    assert same_partition(kept["strategies"]["label"].values, reaches)
    assert str(bm.summary(kept)) in out


def test_regress_takes_the_strategies_of_a_saved_result(reaches, capsys):
    assert run("strategies reach_*.csv -o found.nc --max-depth 1 -q") == 0
    assert run("regress found.nc --formula strategy -o fit.nc -q") == 0
    expected = bm.regress(bm.load("found.nc"), "strategy", random_seed=0, progressbar=False)
    np.testing.assert_allclose(bm.load("fit.nc")["effects/estimate"], expected["effects/estimate"])
    assert run("regress found.nc --formula strategy --channels elbow") == 1
    assert "--channels is for recordings" in capsys.readouterr().err
