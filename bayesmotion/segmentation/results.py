"""Posteriors over segmentations as a result's groups, in the recordings' own frames."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats, Integers
from bayesmotion.inference.intervals import CI_PROB, interval_quantiles
from bayesmotion.io.results import make_result
from bayesmotion.segmentation.kernels.segmentations import Segmentations
from bayesmotion.segmentation.recordings import Recordings
from bayesmotion.trials.container import DIMS, with_trial_coords
from bayesmotion.trials.scaling import Scaling

_EXACT_COUNTS = 20_000_000  # listed segments times their number in a path: about 20 ms


@dataclass(frozen=True)
class Found:
    """A recording's posterior, computed on every `step`-th frame."""

    posterior: Segmentations
    n_frames: int
    step: int = 1

    @cached_property
    def probability(self) -> Floats:
        """Of a boundary at each frame. Between the frames that were scored it is interpolated."""
        coarse = self.posterior.boundary_probability()
        if self.step == 1:
            return coarse
        places = np.arange(len(coarse) + 1) * self.step
        return np.interp(np.arange(self.n_frames), places, np.append(coarse, 0.0)) / self.step

    def in_frames(self, edges: Integers) -> Integers:
        """A segmentation, with each boundary moved to the centre of the probability around it."""
        frames = np.append(edges[:-1] * self.step, self.n_frames)
        if self.step > 1:
            offsets = np.arange(-self.step, self.step)
            near = self.probability[frames[1:-1, None] + offsets]
            shift = np.round(near @ offsets / near.sum(axis=1)).astype(int)
            frames[1:-1] += np.clip(shift, -(self.step // 2), (self.step - 1) // 2)
        return frames

    def typical(self, n_segments: int) -> Integers:
        """The best segmentation with that count, less any boundaries more probably absent.

        Faint chances of a boundary all along a recording add up in the count, but have no place.
        """
        edges = self.in_frames(self.posterior.best_with(n_segments))
        while n_doubtful := int(np.count_nonzero(self.any_boundary(edges) < 0.5)):
            fewer = self.in_frames(self.posterior.best_with(len(edges) - 1 - n_doubtful))
            if len(fewer) >= len(edges):  # the durations, or the posterior, allow no fewer
                break
            edges = fewer
        return edges

    def draws_in_frames(self, starts: Integers, rng: np.random.Generator) -> Integers:
        """Drawn first frames, spread between the scored frames as `probability` is."""
        jitter = rng.integers(self.step, size=starts.shape) - rng.integers(
            self.step, size=starts.shape
        )
        frames = np.sort(
            np.where(starts < 0, self.n_frames, starts * self.step + jitter * (starts > 0))
        )
        frames[:, 1:][np.diff(frames) == 0] = self.n_frames
        frames = np.sort(frames)
        return np.where(frames < self.n_frames, frames, -1)

    def counts(self, starts: Integers, exact: bool) -> tuple[Floats, bool]:
        """The probability of 0, 1, ... segments, and whether it is exact or from the draws."""
        probability = self.posterior.probability
        if exact or len(probability) * probability.sum() <= _EXACT_COUNTS:
            return self.posterior.count_probability(), True
        return np.bincount((starts >= 0).sum(axis=1)) / len(starts), False

    def any_boundary(self, edges: Integers) -> Floats:
        """The probability of a boundary in each one's stretch: that no segment spans it."""
        limits = _stretches(edges)
        posterior, scored = self.posterior, np.ceil(limits / self.step)
        first = np.searchsorted(scored[:-1], posterior.start, "right")
        stop = np.maximum(np.searchsorted(scored[1:], posterior.stop, "right"), first)
        opened, closed = (np.bincount(i, posterior.probability, len(limits)) for i in (first, stop))
        return np.clip(1 - np.cumsum(opened - closed)[:-1], 0.0, 1.0)


def _stretches(edges: Integers) -> Integers:
    """The limits of the boundaries' stretches, which reach halfway to their neighbours."""
    return (edges[:-1] + edges[1:] + 1) // 2


def start_intervals(probability: Floats, edges: Integers, ci_prob: float) -> Integers:
    """`(2, segment)` credible intervals of the starts, given a boundary in each one's stretch.

    A change happens between a start and the frame before it, so an interval begins one frame early.
    """
    starts, total = edges[1:-1], np.append(0.0, np.cumsum(probability))
    halfway = total[_stretches(edges)]
    shares = np.array(interval_quantiles(ci_prob))[:, None]
    low, high = np.searchsorted(total, halfway[:-1] + shares * np.diff(halfway)) - 1
    return np.pad([np.minimum(low, starts) - 1, np.maximum(high, starts)], ((0, 0), (1, 0)))


def segmentation_groups(
    trials: xr.DataArray,
    found: list[Found],
    n_draws: int,
    rng: np.random.Generator,
    *,
    exact_counts: bool,
    typical: bool,
) -> dict[str, xr.Dataset]:
    """`segments`, `boundaries`, `counts` and `segmentations`.

    With `typical`, the table has the best segmentation with the posterior's median count. The best
    of all leaves out any boundary that is sure to exist but spread over many frames.
    """
    tables, drawn, counts = [], [], []
    probability = np.zeros(trials.shape[:2])
    for i, one in enumerate(found):
        starts = one.posterior.draw(n_draws, rng)
        counts.append(one.counts(starts, exact_counts))
        median = int(np.searchsorted(np.cumsum(counts[-1][0]), 0.5))
        edges = one.typical(median) if typical else one.in_frames(one.posterior.best())
        limits = start_intervals(one.probability, edges, CI_PROB)
        chance = np.append(1.0, one.any_boundary(edges))
        tables.append((np.full(len(chance), i), edges[:-1], edges[1:], *limits, chance))
        probability[i, : one.n_frames] = one.probability
        if one.step > 1:
            starts = one.draws_in_frames(starts, rng)
        draw, place = np.nonzero(starts >= 0)
        drawn.append(np.array([np.full(len(draw), i), draw, starts[draw, place]], np.int32))

    names = ("recording", "start", "stop", "start_lower", "start_upper", "probability")
    columns = map(np.concatenate, zip(*tables, strict=True))
    segments = xr.Dataset({n: ("segment", c) for n, c in zip(names, columns, strict=True)})
    by_count = np.zeros((len(found), max(len(own) for own, _ in counts)))
    for row, (own, _) in zip(by_count, counts, strict=True):
        row[: len(own)] = own
    rows = zip(("recording", "draw", "start"), np.concatenate(drawn, axis=1), strict=True)
    per_trial = {
        "boundaries": xr.Dataset(
            {"probability": (DIMS[:2], probability)}, {"time": trials["time"].values}
        ),
        "counts": xr.Dataset(
            {
                "probability": (("trial", "n_segments"), by_count[:, 1:]),
                "exact": ("trial", [exact for _, exact in counts]),
            },
            {"n_segments": np.arange(1, by_count.shape[1])},
        ),
    }
    return {
        "segments": segments.assign_coords(
            segment=np.arange(segments.sizes["segment"])
        ).assign_attrs(credible=CI_PROB),
        **{name: with_trial_coords(group, trials) for name, group in per_trial.items()},
        "segmentations": xr.Dataset({name: ("row", column) for name, column in rows}),
    }


def count_draws(trials: xr.DataArray, segmentations: xr.Dataset) -> xr.Dataset:
    """Each drawn segmentation's number of segments, as an ArviZ `posterior`."""
    draw, recording = segmentations["draw"].values, segmentations["recording"].values
    shape = (1, int(draw.max()) + 1, len(trials))
    counts = np.bincount(draw.astype(int) * len(trials) + recording, minlength=shape[1] * shape[2])
    coords = {"chain": [0], "draw": np.arange(shape[1]), "trial": trials["trial"].values}
    return xr.Dataset({"n_segments": (tuple(coords), counts.reshape(shape))}, coords)


def curve_group(
    trials: xr.DataArray, scaling: Scaling, curves: list[tuple[Floats, Floats]]
) -> xr.Dataset:
    """Standardised means and SDs as `fitted` and `sd` in the user's units."""
    fitted, sd = np.full((2, *trials.shape), np.nan)
    for i, (mean, spread) in enumerate(curves):
        fitted[i, : len(mean)] = scaling.restore(mean)
        sd[i, : len(mean)] = scaling.restore_spread(spread)
    coords = {"time": trials["time"].values, **scaling.coords()}
    return with_trial_coords(
        xr.Dataset({"fitted": (DIMS, fitted), "sd": (DIMS, sd)}, coords), trials
    )


def form_name(full: bool) -> str:
    """What users call a covariance form."""
    return "full" if full else "diagonal"


def segment_result(
    recordings: Recordings,
    groups: dict[str, xr.Dataset],
    method: dict[str, Any],
    notes: list[str],
    settings: dict[str, Any],
) -> xr.DataTree:
    """The result of `segment`. A list in `method` has a value for each recording."""
    trials = recordings.trials
    record = xr.Dataset(
        {name: ("trial", own) if isinstance(own, list) else own for name, own in method.items()},
        attrs={"notes": "\n".join(dict.fromkeys(recordings.notes + notes))},
    )
    posterior = count_draws(trials, groups["segmentations"]).assign(groups.get("posterior", {}))
    tree = {"posterior": posterior, **{n: g for n, g in groups.items() if n != "posterior"}}
    tree["method"] = with_trial_coords(record, trials)
    tree["observed_data"] = trials.to_dataset(name="y")
    return make_result("segments", settings, tree)
