"""Imports go one way, and the package costs nothing to import."""

import ast
import subprocess
import sys
from pathlib import Path

import bayesmotion as bm

PACKAGE = Path(bm.__file__).parent
LAYERS = ["numerics", "trials", "io", "inference", "models", "strategies segmentation primitives"]
LAYERS += ["simulate", "plots", "reporting", "cli"]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names.split()}


def imports_of(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = file.relative_to(PACKAGE.parent).parts[: -node.level] if node.level else ()
            module = node.module.split(".") if node.module else []
            yield from ([*base, *module, alias.name] for alias in node.names)


def test_each_package_imports_only_from_those_before_it():
    wrong = []
    for file in [*PACKAGE.glob("*/**/*.py"), *PACKAGE.glob("*/**/*.pyi")]:
        own = file.relative_to(PACKAGE).parts[0]
        for top, other, *_ in ([*parts, ""] for parts in imports_of(file)):
            if (
                top == "bayesmotion"
                and other != own
                and RANK.get(other, RANK["cli"] - 0.5) >= RANK[own]
            ):
                wrong.append(f"{file.relative_to(PACKAGE)} imports {other}")
            if own == "numerics" and top in ("xarray", "pymc", "pytensor"):
                wrong.append(f"{file.relative_to(PACKAGE)} imports {top}")
    assert not wrong


def test_every_public_name_exists_and_is_documented():
    assert [name for name in bm.__all__ if not getattr(bm, name).__doc__] == []


def test_importing_loads_no_numerical_library():
    script = "import sys, bayesmotion; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert not {"numpy", "xarray", "numba", "pymc"} & set(loaded.stdout.split())
