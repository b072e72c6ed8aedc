"""bayesmotion's C3D parser beside ezc3d and py-c3d: which files each reads right, and its failures.

The valid files are those that the tests write. The damaged ones are copies of one of them with one
byte of the header or parameters changed. Each is read in a process of its own (not on Windows).
"""

import multiprocessing
import os
import resource
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import c3d
import ezc3d
import numpy as np

from bayesmotion.io.formats.c3d_parser import C3DFile
from tests.io.formats.test_c3d_parser import POINTS, VARIANTS

type Parser = Callable[[Path], tuple[np.ndarray, np.ndarray]]  # points and analog values, by time

PATIENCE = 3  # seconds of CPU time
MEMORY = 2 << 30


def with_ours(path: Path) -> tuple[np.ndarray, np.ndarray]:
    file = C3DFile(path)
    return file.points(list(range(file.n_points))), file.analog() if file.n_analog else np.empty(0)


def with_ezc3d(path: Path) -> tuple[np.ndarray, np.ndarray]:
    data = ezc3d.c3d(str(path))["data"]
    return data["points"][:3].T, data["analogs"][0].T


def with_py_c3d(path: Path) -> tuple[np.ndarray, np.ndarray]:
    with path.open("rb") as file:
        _, points, analog = zip(*c3d.Reader(file).read_frames(), strict=True)
    stored = np.array(points)
    return np.where(stored[..., 3:4] < 0, np.nan, stored[..., :3]), np.hstack(analog).T


def outcome(parser: Parser, path: Path, expected: tuple[np.ndarray, np.ndarray] | None) -> str:
    def run() -> None:
        resource.setrlimit(resource.RLIMIT_CPU, (PATIENCE, PATIENCE))
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        warnings.simplefilter("ignore")
        try:
            found = parser(path)
        except MemoryError:
            os._exit(9)
        except Exception:
            os._exit(2)
        pairs = zip(found, expected or found, strict=True)
        os._exit(
            not all(
                a.size == b.size and np.allclose(a.ravel(), b.ravel(), atol=1e-3, equal_nan=True)
                for a, b in pairs
            )
        )

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    process.join()
    return {0: "right", 1: "wrong", 2: "refused"}.get(process.exitcode or 0, "crashed")


def main(n_damaged: int) -> None:
    real = sorted(Path(os.environ["BAYESMOTION_DATA"], "formats").glob("*.c3d"))
    print("| parser | right | wrong | not read | real files read | damaged: crashed or hung |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "a.c3d")
        for name, parser in {
            "bayesmotion": with_ours,
            "ezc3d": with_ezc3d,
            "py-c3d": with_py_c3d,
        }.items():
            valid: Counter[str] = Counter()
            for data, analog in VARIANTS.values():
                path.write_bytes(data)
                valid[outcome(parser, path, (POINTS, np.array(analog)))] += 1
            opened = sum(outcome(parser, file, None) == "right" for file in real)
            rng, crashed = np.random.default_rng(0), 0
            for _ in range(n_damaged):
                damaged = bytearray(VARIANTS["plain"][0])
                damaged[rng.choice([*range(24), *range(512, 770)])] = rng.integers(256)
                path.write_bytes(damaged)
                crashed += outcome(parser, path, None) == "crashed"
            failed = valid["refused"] + valid["crashed"]
            cells = [name, f"{valid['right']} of {len(VARIANTS)}", valid["wrong"], failed]
            cells += [f"{opened} of {len(real)}", f"{crashed} of {n_damaged}"]
            print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main(5 if "--quick" in sys.argv else 200)
