"""Time `read` on the 400 UI-PRMD files beside `pandas.read_csv`. The aim is a ratio under 1.25.

BAYESMOTION_DATA=... python benchmarks/reading_speed.py
"""

import os
import time
from pathlib import Path

import pandas as pd

from bayesmotion import read

ROUNDS = 3

files = sorted(Path(os.environ["BAYESMOTION_DATA"], "uiprmd").glob("*.gz"))
readers = {
    "pandas.read_csv": lambda: [pd.read_csv(file, header=None) for file in files],
    "bayesmotion.read": lambda: read(files),
}
wall, cpu = {name: [] for name in readers}, {name: [] for name in readers}
for _ in range(ROUNDS):  # in turns, so that a busy moment slows both
    for name, reader in readers.items():
        started = time.perf_counter(), time.process_time()
        reader()
        wall[name].append(time.perf_counter() - started[0])
        cpu[name].append(time.process_time() - started[1])

print(f"{len(files)} files, best of {ROUNDS}\n{'':18} {'wall s':>7} {'CPU s':>7} {'ratio':>6}")
for name in readers:
    ratio = min(wall[name]) / min(wall["pandas.read_csv"])
    print(f"{name:18} {min(wall[name]):7.2f} {min(cpu[name]):7.2f} {ratio:6.2f}")
