"""Starting up, beside `import xarray`, and what a second process compiles."""

import subprocess
import sys
from pathlib import Path

import timing

SECOND_PROCESS = """
import bayesmotion as bm
from numba.core.event import install_recorder

quiet = {"random_seed": 0, "progressbar": False}
with install_recorder("numba:compile") as compiled:
    arm = bm.simulate.two_link(0.5, 0.1, n_trials=12, random_seed=0)
    bm.find_strategies(arm, **quiet)
    bm.HMM(3).fit(arm, "laplace", **quiet)
    bm.segment(bm.simulate.minimum_jerk(3, random_seed=0), **quiet)
    mixed = bm.simulate.mixture(n_trials=3, n_frames=24, random_seed=0)
    bm.select_model(mixed, orders=[1, 2], **quiet)
print(len(compiled.buffer) // 2)
"""


def run(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


if __name__ == "__main__":
    python, program = sys.executable, str(Path(sys.executable).with_name("bayesmotion"))
    other = timing.peer(lambda: run(python, "-c", "import xarray"))
    cases = {
        "import bayesmotion": (python, "-c", "import bayesmotion"),
        "bayesmotion --help": (program, "--help"),
    }
    print(timing.HEADER)
    for name, command in cases.items():
        ours = timing.Timing(timing.own(lambda command=command: run(*command)).median)
        timing.row(f"`{name}`", ours, "`import xarray`", other, "0.67")
    counts = [run(python, "-c", SECOND_PROCESS).strip() for _ in range(2)]
    print(f"\nKernels compiled by a first and a second process: {' and '.join(counts)}")
