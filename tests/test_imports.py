"""The public names exist, and the package costs nothing to import."""

import subprocess
import sys

import bayesmotion as bm


def test_every_public_name_exists_and_is_documented():
    assert [name for name in bm.__all__ if not getattr(bm, name).__doc__] == []


def test_importing_loads_no_numerical_library():
    script = "import sys, bayesmotion; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert not {"numpy", "xarray", "numba", "pymc"} & set(loaded.stdout.split())
