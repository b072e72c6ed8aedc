"""What every result has in common: a DataTree whose root says what made it."""

import json
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from bayesmotion.io.replacing import CONTENTS, content_names, contents_checksum

__version__ = version("bayesmotion")

FORMAT = 2  # raised, with a migration, when a saved result's layout changes


def make_result(
    kind: str, settings: Mapping[str, Any], groups: Mapping[str, xr.Dataset | xr.DataTree]
) -> xr.DataTree:
    """A result of the given kind. `settings` holds all arguments and the seed, as JSON values."""
    # The recordings are copied, so that the caller's later edits do not change the result.
    own = {name: g.copy(deep=name == "observed_data") for name, g in groups.items()}
    result = xr.DataTree.from_dict(own)
    result.attrs = {
        "bayesmotion_format": FORMAT,
        "bayesmotion_version": __version__,
        "kind": kind,
        "settings": json.dumps(settings, default=_as_json),
    }
    if groups:  # without any, the caller wants only the attributes, for a Dataset of its own
        result.attrs[CONTENTS] = contents_checksum(contents_of(result))
    return result


def contents_of(tree: xr.DataTree) -> set[str]:
    """The names of a tree's variables, apart from its dimensions, and of its root's attributes."""
    variables = [
        (node.path, name)
        for node in tree.subtree
        for name, variable in node.variables.items()
        if variable.dims != (name,)
    ]
    return content_names(tree.attrs, variables)


def kind_of(result: xr.DataTree | xr.Dataset, *expected: str) -> str:
    """What made a result. With `expected` kinds, any other is an error."""
    if not isinstance(result, xr.DataTree | xr.Dataset) or "kind" not in result.attrs:
        raise ValueError(f"expected a result of bayesmotion, not this {type(result).__name__}")
    kind = str(result.attrs["kind"])
    if expected and kind not in expected:
        raise ValueError(f"expected a result of kind {' or '.join(expected)}, not {kind}")
    return kind


def group(result: xr.DataTree, path: str) -> xr.Dataset:
    """One group of a result, such as `"fit"` or `"nodes/0"`."""
    node = result[path]
    assert isinstance(node, xr.DataTree)
    return node.to_dataset()


def settings_of(result: xr.DataTree) -> dict[str, Any]:
    """The arguments and seed that a result was made with."""
    return dict(json.loads(result.attrs["settings"]))


def _as_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, range):
        return list(value)
    raise TypeError(f"a setting of type {type(value).__name__} cannot be stored")
