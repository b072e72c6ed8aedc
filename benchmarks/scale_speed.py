"""Each workflow at its usual size and at ten times that, and on one core against two.

python -m benchmarks.scale_speed [WORKFLOW...]

Ten times the size should take at most 13 times the time and memory. A call of over two seconds
should be 1.6 times as fast on two cores.
"""

import os
from unittest.mock import patch

from benchmarks import timing
from benchmarks.workflows import WORKFLOWS, chosen


def main() -> None:
    print("| workflow | usual size | its time | at ten times | growth of time | of memory ", end="")
    print("| on one core | gain from two |\n" + "|---" * 8 + "|")
    for name, workflow in chosen().items():
        workflow.at(workflow.least)()
        size, factor = (workflow.least, 2) if timing.QUICK else (workflow.usual, 10)
        calls = workflow.at(size), workflow.at(factor * size)
        small, large = map(timing.median, calls)
        less, more = map(timing.memory, calls)
        # The cores are compared on the smaller input that takes over two seconds.
        call, both = (calls[0], small) if small > 2 else (calls[1], large)
        with patch.dict(os.environ, NUMBA_NUM_THREADS="1"):
            alone = timing.median(call)
        print(
            f"| {name} | {size:,} {workflow.unit} | {timing.shown(small)} | {timing.shown(large)} "
            f"| {large / small:.1f} | {more / less:.1f} | {timing.shown(alone)} "
            f"| {alone / both:.2f} |",
            flush=True,
        )
    print(f"\n{timing.HEADER}")
    for name in (name for name, own in chosen().items() if own.unit == "frames"):
        call = WORKFLOWS[name].at(1200 if timing.QUICK else 432_000)
        taken = timing.Timing(timing.median(call), memory=timing.memory(call))
        timing.row(f"{name}, one hour of 12 channels at 120 Hz", taken)


if __name__ == "__main__":
    main()
