"""Starting up beside `import xarray`, and what each workflow compiles.

python -m benchmarks.startup_speed [WORKFLOW...]

Two processes make each workflow's first call at the same time, and a third makes it again.
They run a read-only copy of the package, with an empty home folder. Permissions do not
bind root, so root first gives up the right to override them (with `setpriv`, on Linux).
"""

import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import bayesmotion as bm
from benchmarks import timing
from benchmarks.workflows import chosen

FIRST_CALL = """
import time
from numba.core.event import TimingListener, register
from benchmarks.workflows import WORKFLOWS

workflow = WORKFLOWS["{}"]
call = workflow.at(workflow.least)
register("numba:compile", compiling := TimingListener())
start = time.perf_counter()
call()
print(compiling.duration if compiling.done else 0, time.perf_counter() - start)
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
    ignored = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(Path(bm.__file__).parent, folder / "bayesmotion", ignore=ignored)
    shutil.copytree(Path(__file__).parent, folder / "benchmarks", ignore=ignored)
    for path in (package, *package.rglob("*")):
        path.chmod(0o555)
    bound = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    python = [*bound, sys.executable] if os.getuid() == 0 else [sys.executable]

    def process(name: str) -> list[float]:  # `-c` imports from the working folder first
        (home := folder / name).mkdir(exist_ok=True)
        environment = {"HOME": str(home), "PATH": os.defpath, "NUMBA_NUM_THREADS": "1"}
        printed = run(*python, "-c", FIRST_CALL.format(name), cwd=folder, env=environment)
        return [float(word) for word in printed.split()]

    print("\n| workflow | compiling (target 15 s) | whole first call | a later process compiles |")
    print("|---|---|---|---|")
    for name in list(chosen())[: 1 if timing.QUICK else None]:
        with ThreadPoolExecutor(2) as pool:
            first = max(pool.map(process, [name, name]))
        cells = map(timing.shown, [*first, process(name)[0]])
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    assert not any(package.rglob("*.nbi")), "the package was not read-only"


if __name__ == "__main__":
    starting()
    with tempfile.TemporaryDirectory() as temporary:
        compiling(Path(temporary))
