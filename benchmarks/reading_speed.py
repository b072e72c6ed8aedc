"""Time `read` on the 400 UI-PRMD files beside `pandas.read_csv`.

BAYESMOTION_DATA=... python benchmarks/reading_speed.py
"""

import os
import timeit
from pathlib import Path

import pandas as pd

from bayesmotion import read

files = sorted(Path(os.environ["BAYESMOTION_DATA"], "uiprmd").glob("*.gz"))
readers = {
    "bayesmotion.read": lambda: read(files),
    "pandas.read_csv": lambda: [pd.read_csv(file, header=None) for file in files],
}
for name, reader in readers.items():
    print(f"{name:18} {len(files)} files  {min(timeit.repeat(reader, number=1, repeat=3)):.2f} s")
