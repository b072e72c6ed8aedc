"""The public names exist, and the package costs nothing to import."""

import inspect
import re
import subprocess
import sys
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import pytest

import bayesmotion as bm


def test_every_public_name_exists_and_is_documented():
    assert [name for name in bm.__all__ if not getattr(bm, name).__doc__] == []


def test_importing_loads_no_numerical_library():
    script = "import sys, bayesmotion; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert not {"numpy", "xarray", "numba", "pymc"} & set(loaded.stdout.split())


# What the package takes from outside its libraries' public interfaces: the module, the name, the
# arguments that are passed to it, and the file to mend if it moves.
PRIVATE_IMPORTS = [
    (
        "nutpie.compiled_pyfunc",
        "from_pyfunc",
        (
            "ndim",
            "make_logp_fn",
            "make_expand_fn",
            "expanded_dtypes",
            "expanded_shapes",
            "expanded_names",
            "make_initial_point_fn",
        ),
        "inference/nuts.py",
    ),
    ("numba.core.codegen", "get_host_cpu_features", (), "inference/lanes.py"),
    ("pytensor.link.numba.dispatch.basic", "numba_njit", (), "inference/ops.py"),
    (
        "pytensor.link.numba.dispatch.basic",
        "register_funcify_and_cache_key",
        (),
        "inference/ops.py",
    ),
]


@pytest.mark.parametrize(("module", "name", "arguments", "user"), PRIVATE_IMPORTS)
def test_a_private_import_has_not_moved(module, name, arguments, user):
    library = module.partition(".")[0]
    advice = (
        f"in {library} {version(library)}: mend bayesmotion/{user}, or cap it in pyproject.toml"
    )
    try:
        function = getattr(import_module(module), name)
    except (ImportError, AttributeError):
        pytest.fail(f"{module}.{name} has moved {advice}", pytrace=False)
    taken = tuple(name for name in inspect.signature(function).parameters if name in arguments)
    assert taken == arguments, f"{name} takes other arguments {advice}"


def test_every_private_import_is_listed():
    pattern = r"from (nutpie\.\S+|numba\.(?:core|np|cpython)\S*|pytensor\.link\S*) import (.+)"
    sources = (path.read_text(encoding="utf-8") for path in Path(bm.__file__).parent.rglob("*.py"))
    imports = (match for source in sources for match in re.findall(pattern, source))
    used = {(module, name) for module, names in imports for name in names.split(", ")}
    assert used == {row[:2] for row in PRIVATE_IMPORTS}
