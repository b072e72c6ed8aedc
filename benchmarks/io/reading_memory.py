"""Peak memory of `read` on large text files, each in a process with a cap on its memory (Linux).

The cap is what the process holds once it has read a small file, plus three times the file's values
as floats, plus a fixed buffer. An argument sets the files' size in MB (100).
"""

import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import bayesmotion as bm

BUFFER = 150e6  # bytes
ROWS = 2000  # in each piece of a file
RNG = np.random.default_rng(0)


def numbers(width: int, decimals: int | None = 4) -> pd.DataFrame:
    values = RNG.normal(size=(ROWS, width))
    return pd.DataFrame(values if decimals is None else values.round(decimals)).add_prefix("c")


def seconds(piece: int, row: int) -> str:
    return f"{(piece * ROWS + row) / 1000}"


# The channels of a piece, the headings of the columns before them, and those columns' cells.
CASES: dict[str, tuple[pd.DataFrame, str, Callable[[int, int], str]]] = {
    "time and 30 channels": (numbers(30), "time", seconds),
    "all 17 digits": (numbers(30, None), "time", seconds),
    "one-digit integers": (numbers(30).abs().astype(int), "time", seconds),
    "time and 1 channel": (numbers(1), "time", seconds),
    "rounded times and 1 channel": (
        numbers(1),
        "time",
        lambda k, i: f"{(k * (ROWS + 1) + i) / 120:.4f}",
    ),
    "empty cells and lost frames": (
        numbers(30).mask(lambda t: t > 2),
        "time",
        lambda k, i: f"{(k * (ROWS + 1) + i) / 1000}",
    ),
    "uneven times": (
        numbers(30),
        "time",
        lambda k, i: f"{(k * ROWS + i + 3 * np.sin(i / 7)) / 1000:.6f}",
    ),
    "long table with labels": (
        numbers(6),
        "subject,trial,side,frame",
        lambda k, i: f"s{k // 9},{k},left,{i}",
    ),
    "dates and 6 channels": (
        numbers(6),
        "time",
        lambda k, i: str(np.datetime64("2020") + np.timedelta64(k * ROWS + i, "ms")),
    ),
}


def write(path: Path, name: str, size: float) -> int:
    """Write a case's file, and count its values."""
    table, headings, cells = CASES[name]
    rows = table.to_csv(index=False, header=False).splitlines()
    with path.open("w") as file:
        print(headings, *table.columns, sep=",", file=file)
        piece = 0
        while file.tell() < size:
            file.writelines(f"{cells(piece, i)},{row}\n" for i, row in enumerate(rows))
            piece += 1
    return piece * ROWS * (table.shape[1] + headings.count(",") + 1)


def status(field: str) -> int:
    """Bytes, as the kernel counts them for this process."""
    return 1024 * int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0])


def read_under_cap(small: str, large: str, allowed: str) -> None:
    bm.read(small)
    before, cap = status("VmRSS"), status("VmData") + int(allowed)
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    bm.read(large)
    print(status("VmHWM") - before)


def main(size: float) -> None:
    print("| file | text | values | peak | allowed |\n|---|---|---|---|---|")
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small.csv"), Path(folder, "large.csv")
        for name in CASES:
            write(small, name, 1000)
            values = 8 * write(large, name, size)
            allowed = int(3 * values + BUFFER)
            command = [sys.executable, __file__, "--read", str(small), str(large), str(allowed)]
            run = subprocess.run(command, capture_output=True, text=True)
            failed |= run.returncode != 0
            sizes = [size, values, np.nan if run.returncode else int(run.stdout), allowed]
            cells = ["over the cap" if np.isnan(n) else f"{n / 1e6:,.0f} MB" for n in sizes]
            print("|", " | ".join([name, *cells]), "|", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--read"]:
        read_under_cap(*sys.argv[2:])
    else:
        main(
            1e6
            * next(
                (float(a) for a in sys.argv[1:] if a.isdecimal()),
                2 if "--quick" in sys.argv else 100,
            )
        )
