"""Which primitives of two sets are the same, and how alike they are."""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from bayesmotion.checks import check_choice
from bayesmotion.inference.running import RandomSeed
from bayesmotion.io.results import group
from bayesmotion.primitives.families import fit_in
from bayesmotion.primitives.kernels import similarity

type Primitives = xr.DataTree | xr.Dataset | xr.DataArray | ArrayLike

_ROUNDING = 1e-6  # of the largest value: a non-negative source may be this far below zero
_LABELLED = (xr.DataTree, xr.Dataset, xr.DataArray)
_DIMS = ("source", "time", "channel")


def match_primitives(
    reference: Primitives,
    other: Primitives,
    *,
    shifts: similarity.Shifts = "circular",
    centre: bool = True,
    chance: float | None = None,
    random_seed: RandomSeed = 0,
) -> xr.Dataset:
    """Pair two sets of primitives one to one, whatever their order, scale and shift.

    A source may also change its sign, unless either set is non-negative, as synergies are.

    Parameters
    ----------
    reference, other
        Fits or selections, whose posterior mean sources are used; labelled sources; or arrays
        `(source, time)` or `(source, time, channel)`. Channels are paired by name, and `other` is
        time-normalised to the reference's length.
    shifts
        Of sources over time: `"circular"`, `"linear"` (nothing wraps around) or `"none"`.
    centre
        Similarity is the correlation or, if false, the cosine.
    chance
        The similarity of unrelated sets. By default it is estimated from random sets with the
        reference's values and smoothness.
    random_seed
        For that estimate.

    Returns
    -------
    xarray.Dataset
        For each of the reference's sources, its `match` (-1 if the other set ran out), their
        `similarity`, and the `sign` and `lag` in frames that turn the match into it. For the
        sets, `mean_similarity` S, `chance` Sb and `normalised_similarity` (S - Sb) / (1 - Sb).
    """
    check_choice("shifts", shifts, ("circular", "linear", "none"))
    first, second = _sources(reference), _sources(other)
    if first.ndim == second.ndim == 2:  # a plain array lies over whatever the other set does
        if not isinstance(reference, _LABELLED):
            first = xr.DataArray(first.values, dims=second.dims)
        elif not isinstance(other, _LABELLED):
            second = xr.DataArray(second.values, dims=first.dims)
    if first.dims != second.dims:
        raise ValueError(f"sources over {first.dims[1:]} and {second.dims[1:]} cannot be compared")
    if "channel" in first.indexes and "channel" in second.indexes:
        if differing := set(first["channel"].values) ^ set(second["channel"].values):
            raise ValueError(
                f"only one set has the channels {', '.join(sorted(map(str, differing)))}"
            )
        second = second.sel(channel=first["channel"].values)
    timed = "time" in first.dims
    if timed and first.sizes["time"] != second.sizes["time"]:
        second = second.assign_coords(time=np.linspace(0, 1, second.sizes["time"]))
        second = second.interp(time=np.linspace(0, 1, first.sizes["time"]))
    shifts = shifts if timed else "none"
    flips = all((sources < -_ROUNDING * abs(sources).max()).any() for sources in (first, second))
    found = similarity.match(first.values, second.values, shifts, centre=centre, flips=flips)
    if chance is None:
        rng = np.random.default_rng(random_seed)
        chance = similarity.chance_level(
            first.values,
            rng,
            shifts,
            centre=centre,
            flips=flips,
            ordered=timed,
            n_sources=len(second),
        )
    elif not 0 <= chance < 1:
        raise ValueError(f"chance must be at least 0 and below 1, not {chance}")
    pairs = {
        "match": found.second,
        "similarity": found.similarity,
        "sign": found.sign,
        "lag": found.shift,
    }
    table = xr.Dataset({name: ("source", v) for name, v in pairs.items()}, {"source": found.first})
    table = table.reindex(
        source=np.arange(len(first)), fill_value=dict.fromkeys(pairs, 0) | {"match": -1}
    )
    score = float(table["similarity"].mean())
    return table.assign(
        mean_similarity=score,
        chance=chance,
        normalised_similarity=similarity.normalised(score, chance),
    )


def _sources(primitives: Primitives) -> xr.DataArray:
    if isinstance(primitives, xr.DataTree):
        primitives = group(fit_in(primitives), "posterior")
    if isinstance(primitives, xr.Dataset):
        if "sources" not in primitives:
            raise ValueError("a Dataset of primitives needs the variable sources")
        primitives = primitives["sources"]
    if not isinstance(primitives, xr.DataArray):
        values = np.asarray(primitives, dtype=float)
        primitives = xr.DataArray(values, dims=_DIMS[: values.ndim] if values.ndim <= 3 else None)
    sources = primitives.mean([dim for dim in ("chain", "draw") if dim in primitives.dims])
    if "source" not in sources.dims or sources.ndim < 2 or set(sources.dims) - set(_DIMS):
        raise ValueError(f"sources lie over source and time, channel or both, not {sources.dims}")
    if not sources.sizes["source"]:
        raise ValueError("there are no primitives to match: the model has order 0")
    if not (sources.size and np.isfinite(sources).all()):
        raise ValueError("sources must have values, and all of them finite")
    return sources.transpose(*_DIMS, missing_dims="ignore")
