"""Starting up beside `import xarray`, and what a second process compiles.

The processes run a read-only copy of the package, with an empty home folder. Permissions do not
bind root, so root first gives up the right to override them (with `setpriv`, on Linux).
"""

import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import bayesmotion as bm
from benchmarks import timing

FITS = """
arm = bm.simulate.two_link(0.5, 0.1, n_trials=12, random_seed=0)
bm.GPDM(2).fit(arm[:2, ::5], **quiet)
"""
MORE_FITS = """
bm.find_strategies(arm, **quiet)
bm.HMM(3).fit(arm, "nuts", draws=50, **quiet)
bm.segment(bm.simulate.minimum_jerk(3, random_seed=0), **quiet)
mixed = bm.simulate.mixture(n_trials=3, n_frames=24, random_seed=0)
bm.select_model(mixed, orders=[1, 2], **quiet)
bm.NMF(2).fit(abs(mixed), **quiet)
"""
COUNTING = """
import bayesmotion as bm
from numba.core.event import RecordingListener, register

register("numba:compile", compiled := RecordingListener())
quiet = {{"random_seed": 0, "progressbar": False}}
{}
print(len(compiled.buffer) // 2)
"""


def run(*command: str, **options: Any) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout


def starting() -> None:
    python, program = sys.executable, str(Path(sys.executable).with_name("bayesmotion"))
    other = timing.peer(partial(run, python, "-c", "import xarray"))
    cases = {
        "import bayesmotion": (python, "-c", "import bayesmotion"),
        "bayesmotion --help": (program, "--help"),
    }
    print(timing.HEADER)
    for name, command in cases.items():
        call = partial(run, *command)
        ours = timing.Timing(first=timing.seconds(call), median=timing.median(call))
        timing.row(f"`{name}`", ours, "`import xarray`", other, "0.67")


def compiling(folder: Path) -> None:
    package, home = folder / "bayesmotion", folder / "home"
    shutil.copytree(Path(bm.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    home.mkdir()
    for path in (folder, package, *package.rglob("*")):
        path.chmod(0o555)
    bound = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    python = [*bound, sys.executable] if os.getuid() == 0 else [sys.executable]
    code = COUNTING.format(FITS if timing.QUICK else FITS + MORE_FITS)
    counts = []

    def process() -> None:  # `-c` imports from the working folder first
        environment = {"HOME": str(home), "PATH": os.defpath}
        counts.append(int(run(*python, "-c", code, cwd=folder, env=environment)))

    first, second = timing.seconds(process), timing.seconds(process)
    assert not any(package.rglob("*.nbi")), "the package was not read-only"
    cached = {Path("~", *path.relative_to(home).parts[:2]) for path in home.rglob("*.nbi")}
    print("\n| read-only package | functions compiled | time |\n|---|---|---|")
    print(f"| first process | {counts[0]} | {timing.shown(first)} |")
    print(f"| second process | {counts[1]} (target 0) | {timing.shown(second)} |")
    print(f"\nThe kernels are cached in {', '.join(map(str, cached))}.")


if __name__ == "__main__":
    starting()
    with tempfile.TemporaryDirectory() as temporary:
        compiling(Path(temporary))
