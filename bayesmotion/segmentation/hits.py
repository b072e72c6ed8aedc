"""Hits and false positives against reference boundaries (the chapter's section 3.3.2)."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from bayesmotion.arrays import Floats
from bayesmotion.inference.running import RandomSeed, progress, resolve_seed
from bayesmotion.io.results import group
from bayesmotion.segmentation.find import segment
from bayesmotion.segmentation.settings import MAX_ORDER
from bayesmotion.segmentation.tables import recordings_of
from bayesmotion.trials.container import TrialsLike, as_trials
from bayesmotion.trials.prepare.series import rates_of

type Reference = ArrayLike | Sequence[ArrayLike]

WINDOW = 0.25  # seconds either side, as in the chapter


def count_hits(found: ArrayLike, reference: ArrayLike, tolerance: float) -> int:
    """The most pairs within `tolerance`, one to one. On a line, taking the earliest is optimal."""
    unmatched, n_hits = np.sort(reference).tolist()[::-1], 0
    for place in np.sort(found):
        while unmatched and unmatched[-1] < place - tolerance:
            unmatched.pop()
        if unmatched and unmatched[-1] <= place + tolerance:
            unmatched.pop()
            n_hits += 1
    return n_hits


def _references(reference: Any, trials: xr.DataArray, tolerance: float) -> list[Floats]:
    """Each recording's inner boundaries. Its two ends are no achievement, and are dropped."""
    if not 0 <= tolerance < np.inf:
        raise ValueError(f"tolerance must be 0 or more seconds, not {tolerance!r}")
    rates_of(trials, "a tolerance in seconds")
    lists = [reference] if all(np.ndim(item) == 0 for item in reference) else list(reference)
    if len(lists) != len(trials):
        raise ValueError(f"there are {len(lists)} lists of boundaries for {len(trials)} recordings")
    inner = []
    for i, (own, n_frames) in enumerate(zip(lists, trials["n_frames"].values, strict=True)):
        frames = np.unique(np.asarray(own, dtype=float))
        if not ((frames >= 0) & (frames <= n_frames) & (frames == np.round(frames))).all():
            raise ValueError(
                f"recording {i}'s boundaries must be whole frames from 0 to {n_frames}"
            )
        inner.append(frames[(frames > 0) & (frames < n_frames)])
    return inner


def score_boundaries(
    result: xr.DataTree, reference: Reference, tolerance: float = WINDOW
) -> xr.Dataset:
    """Compare a result's boundaries with a reference, over all its recordings.

    Parameters
    ----------
    result
        Of `segment` or `BayesianBinning`.
    reference
        The frames at which segments start: one list, or a list for each recording.
    tolerance
        Seconds within which a boundary hits a reference. Each is matched at most once.

    Returns
    -------
    xarray.Dataset
        The numbers of `hits`, `misses` and `false_positives`; `hit_rate` (of the references),
        `false_positive_rate` (of the boundaries found) and `f1`.
    """
    trials, segments = recordings_of(result), group(result, "segments")
    references = _references(reference, trials, tolerance)
    recording, start = segments["recording"].values, segments["start"].values
    hits = sum(
        count_hits(start[(recording == i) & (start > 0)], own, tolerance * rate)
        for i, (own, rate) in enumerate(zip(references, trials["rate"].values, strict=True))
    )
    n_found, n_wanted = int(np.count_nonzero(start)), sum(map(len, references))
    return xr.Dataset(
        {
            "hits": hits,
            "misses": n_wanted - hits,
            "false_positives": n_found - hits,
            "hit_rate": hits / n_wanted if n_wanted else 1.0,
            "false_positive_rate": (n_found - hits) / max(n_found, 1),
            "f1": 2 * hits / (n_found + n_wanted) if n_found + n_wanted else 1.0,
        }
    )


def hit_analysis(
    recording: TrialsLike,
    reference: Reference,
    *,
    orders: Iterable[int] = range(MAX_ORDER + 1),
    joints: Mapping[str, Sequence[str]] | None = None,
    tolerance: float = WINDOW,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
    **options: Any,
) -> xr.Dataset:
    """Which order, and which joints, best explain reference boundaries such as observers'.

    Parameters
    ----------
    recording, reference, tolerance
        As in `segment` and `score_boundaries`.
    orders
        The orders to segment with.
    joints
        Named sets of joints or channels, such as `{"arms": ["shoulder", "elbow"]}`. By default all.
    random_seed, progressbar, **options
        For `segment`.

    Returns
    -------
    xarray.Dataset
        The variables of `score_boundaries` over `(joints, order)`.
    """
    trials, orders, seed = as_trials(recording), list(orders), resolve_seed(random_seed)
    _references(reference, trials, tolerance)
    sets = {"all": list(trials["channel"].values)} if joints is None else joints
    if not orders or not sets:
        raise ValueError("orders and joints must not be empty")
    subsets = []
    for name, members in sets.items():
        members = [members] if isinstance(members, str) else list(members)
        known = {*trials["joint"].values, *trials["channel"].values}
        if not members or (unknown := [member for member in members if member not in known]):
            what = (
                f"names no joint or channel of the recording: {unknown[0]}"
                if members
                else "is empty"
            )
            raise ValueError(f"the set {name!r} {what}")
        subsets.append(
            trials.sel(channel=trials["joint"].isin(members) | trials["channel"].isin(members))
        )
    rows = []
    with progress("Hit analysis", len(sets) * len(orders), progressbar) as advance:
        for subset in subsets:
            scores = []
            for order in orders:
                found = segment(subset, order=order, random_seed=seed, progressbar=False, **options)
                scores.append(score_boundaries(found, reference, tolerance))
                advance(1)
            rows.append(xr.concat(scores, "order"))
    return xr.concat(rows, "joints").assign_coords(joints=list(sets), order=orders)
