"""A result's groups as those of one netCDF file."""

import os
from collections.abc import Hashable
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import xarray as xr

from bayesmotion.io.errors import cause_of
from bayesmotion.io.migrations import migrated
from bayesmotion.io.replacing import SAVED_TYPE, replacing, saved_kind
from bayesmotion.io.results import FORMAT, contents_of
from bayesmotion.io.storage.encoding import decode_dataset, encode_dataset, storable_names

_UNNAMED = "bayesmotion_values"


def save(
    result: xr.DataTree | xr.Dataset | xr.DataArray,
    path: str | os.PathLike[str],
    *,
    overwrite: bool = False,
) -> None:
    """Write a result to a netCDF file, which `load` and `arviz.from_netcdf` open.

    The file appears whole or not at all: after a failure, an older file of that name is unchanged.

    Parameters
    ----------
    result
        What a fit or a workflow returned, with anything that you have added to it. A Dataset,
        such as a comparison, or a DataArray, such as trials, comes back from `load` as it was.
    path
        The file to write, by convention ending in `.nc`. A result replaces only a result, and
        trials only trials. Neither replaces a file with additions of yours that it lacks.
    overwrite
        Replace the file whatever it holds.

    Raises
    ------
    ValueError
        If this is not a result, it holds Python objects that only a pickle could store, the path
        cannot be written to, or writing it would lose something of yours.
    OSError
        If writing fails, as on a full disk.
    """
    if isinstance(result, xr.Dataset | xr.DataArray):
        result = _as_tree(result)
    if not isinstance(result, xr.DataTree) or "bayesmotion_format" not in result.attrs:
        raise ValueError(
            f"save takes a whole result, then a path: this {type(result).__name__} is not one"
        )
    # One spelling for the whole tree, since groups share dimensions with their parents.
    names = storable_names(
        name for node in result.subtree for name in (*node.variables, *node.dims, *node.children)
    )
    groups = {}
    for where, node in result.subtree_with_keys:
        stored = "/".join(names[part] for part in where.split("/")) if node is not result else "/"
        try:
            dataset = node.to_dataset(inherit=node is result)
            groups[stored] = encode_dataset(dataset, names, node.children)
        except TypeError as error:
            raise ValueError(f"{path}: not saved, since in group {node.path}, {error}") from None
    kind, contents = saved_kind(result.attrs), contents_of(result)
    with replacing(path, kind, overwrite=overwrite, contents=contents) as draft:
        try:
            _write(groups, draft)
        except RuntimeError as error:  # how the netCDF library reports a full disk
            raise OSError(f"{path}: not saved, since writing failed ({error})") from error


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote: a result's DataTree, or else the Dataset or DataArray that it got.

    All of it is read into memory and the file is closed. Nothing in the file is run or unpickled.

    Raises
    ------
    ValueError
        If the file is missing or damaged, is not a result, or comes from a newer version.
    """
    file = Path(path).expanduser()
    if not file.is_file():
        raise ValueError(f"{path}: there is no such file")
    try:
        with ExitStack() as opened:
            # Indexes and the tree are built once, after decoding.
            stored = xr.open_groups(file.resolve(), engine="netcdf4", create_default_indexes=False)
            for dataset in stored.values():
                opened.enter_context(dataset)
            problem = _format_problem(stored["/"].attrs)
            if not problem:
                return _from_tree(migrated(_decoded(stored)))
    except PermissionError as error:
        problem = str(error.strerror)
    except (OSError, RuntimeError, ValueError, TypeError, LookupError, AttributeError) as error:
        problem = f"it is truncated, damaged or not a netCDF file ({cause_of(error)[:100]})"
        problem = problem if file.stat().st_size else "the file is empty"
    raise ValueError(f"{path}: {problem}")


def _write(groups: dict[str, xr.Dataset], path: Path) -> None:
    """`DataTree.to_netcdf`, but declaring every variable before filling any.

    netCDF goes over the whole file's metadata whenever it turns from declaring to filling, so doing
    them in turns takes time that grows with the square of a motion tree's size.
    """
    import netCDF4

    pending: list[tuple[Any, Any]] = []
    writer = SimpleNamespace(add=lambda values, target: pending.append((values, target)))
    with netCDF4.Dataset(path, "w") as root:
        for where, dataset in groups.items():
            store = xr.backends.NetCDF4DataStore(root if where == "/" else root.createGroup(where))
            dataset.dump_to_store(store, writer=writer)
        for values, target in pending:
            target[...] = values


def _as_tree(data: xr.Dataset | xr.DataArray) -> xr.DataTree:
    stamp = {SAVED_TYPE: type(data).__name__, "bayesmotion_format": FORMAT}
    if isinstance(data, xr.DataArray):
        data = data.to_dataset(name=_UNNAMED if data.name is None else data.name)
    return xr.DataTree(data.assign_attrs(stamp))


def _from_tree(tree: xr.DataTree) -> xr.DataTree | xr.Dataset | xr.DataArray:
    if SAVED_TYPE not in tree.attrs:
        return tree
    data = tree.to_dataset()
    if "bayesmotion_version" not in data.attrs:  # otherwise it had the number before it was saved
        del data.attrs["bayesmotion_format"]
    if data.attrs.pop(SAVED_TYPE) == "Dataset":
        return data
    (array,) = data.data_vars.values()
    array.name = None if array.name == _UNNAMED else array.name
    return array


def _format_problem(attrs: dict[Hashable, Any]) -> str | None:
    version = str(attrs.get("bayesmotion_format"))
    if not version.isdecimal():
        return "it is a netCDF file, but not a result of bayesmotion; try xarray.open_datatree"
    if int(version) > FORMAT:
        return (
            f"it was saved by a newer bayesmotion ({attrs.get('bayesmotion_version', 'unknown')}) "
            f"in format {version}, and this one reads up to format {FORMAT}; upgrade bayesmotion"
        )
    return None


def _decoded(stored: dict[str, xr.Dataset]) -> xr.DataTree:
    names: dict[Hashable, Any] = {}
    groups = {}
    for where, dataset in stored.items():  # parents first, and they hold their children's names
        decoded, changed = decode_dataset(dataset)
        names |= changed
        groups["/".join(names.get(part, part) for part in where.split("/"))] = decoded
    return xr.DataTree.from_dict(groups)
