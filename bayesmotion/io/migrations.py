"""Results saved in earlier formats, brought to the present layout. No stored value is lost."""

from collections.abc import Callable

import xarray as xr

from bayesmotion.io.results import FORMAT

# For each earlier format, by a result's kind, the function that gives it the next format's layout.
# A kind that is not listed has the same layout in both.
_MIGRATIONS: dict[int, dict[str, Callable[[xr.DataTree], xr.DataTree]]] = {1: {}}


def migrated(tree: xr.DataTree) -> xr.DataTree:
    """A loaded file in the present format. `bayesmotion_version` still says what made it."""
    for version in range(int(tree.attrs["bayesmotion_format"]), FORMAT):
        if migrate := _MIGRATIONS[version].get(tree.attrs.get("kind", "")):
            tree = migrate(tree)
    tree.attrs["bayesmotion_format"] = FORMAT
    return tree
