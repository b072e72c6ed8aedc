"""`read` on the 400 UI-PRMD files in BAYESMOTION_DATA, beside `pandas.read_csv`."""

import os
from pathlib import Path

import pandas as pd

import bayesmotion as bm
from benchmarks import timing

if __name__ == "__main__":
    files = sorted(Path(os.environ["BAYESMOTION_DATA"], "uiprmd").glob("*.gz"))
    files = files[:10] if timing.QUICK else files
    print(timing.HEADER)
    ours = timing.own(lambda: bm.read(files))
    other = timing.peer(lambda: [pd.read_csv(file, header=None) for file in files], 3)
    timing.row(f"`read`, {len(files)} gzipped files", ours, "`pandas.read_csv`", other, "0.8")
