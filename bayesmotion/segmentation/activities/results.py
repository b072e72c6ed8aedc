"""The groups that a result of activities has beside those of every segmentation."""

from typing import Any

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.inference.threads import map_threads
from bayesmotion.segmentation.activities.fit import ActivityFit
from bayesmotion.segmentation.binning.curve import fitted_curve
from bayesmotion.segmentation.recordings import Recordings
from bayesmotion.segmentation.results import Found, curve_group, form_name
from bayesmotion.trials.container import with_trial_coords

_POSE_GAIN = np.array([5.0])  # the prior variance of a drawn mean pose, over that within a segment


def activity_groups(
    recordings: Recordings,
    fit: ActivityFit,
    found: list[Found],
    segments: xr.Dataset,
    n_draws: int,
    rng: np.random.Generator,
) -> dict[str, xr.Dataset]:
    """`segments` with labels, and `labels`, `activities`, `curve` and the typical duration."""
    sums = fit.bout_sums(segments["recording"].values, segments["start"].values)
    label, drawn = fit.labels(sums, segments["recording"].values, rng)
    names = np.arange(label.max() + 1)
    probability = np.transpose([np.mean(drawn == name, axis=0) for name in names])
    segments = segments.assign(
        label=("segment", label),
        label_probability=("segment", probability[np.arange(len(label)), label]),
    )
    n_used = 1 + np.count_nonzero(np.diff(np.sort(drawn)), axis=1)
    by_count = np.bincount(n_used)[1:] / len(n_used)
    labels = xr.Dataset(
        {
            "probability": (("segment", "label"), probability),
            "count_probability": ("n_labels", by_count),
        },
        {"segment": segments["segment"], "label": names, "n_labels": 1 + np.arange(len(by_count))},
    )

    unit, per_unit = ("frames", 1.0) if np.isnan(recordings.rate) else ("s", recordings.rate)
    typical = fit.draw_typical(n_draws, rng) / per_unit
    parts = zip(recordings.streams, found, rng.spawn(len(found)), strict=True)

    def curve(part: tuple[Any, Found, np.random.Generator]) -> tuple[Floats, Floats]:
        stream, one, own = part
        weight = min(one.step * stream.spacing / fit.data.window, 1.0)
        return fitted_curve(stream.values, one, _POSE_GAIN, weight, own)

    return {
        "segments": segments,
        "labels": labels,
        "activities": _time_and_bouts(recordings.trials, segments),
        "posterior": xr.Dataset(
            {"typical_duration": (("chain", "draw"), typical[None], {"units": unit})}
        ),
        "hyperparameters": xr.Dataset(
            {"typical_duration": ((), np.median(typical), {"units": unit})}
        ),
        "curve": curve_group(recordings.trials, recordings.scaling, map_threads(curve, parts)),
    }


def _time_and_bouts(trials: xr.DataArray, segments: xr.Dataset) -> xr.Dataset:
    """Each activity's time and bouts in each recording. Neighbours with one label are one bout."""
    recording, start, stop, label = (
        segments[name].values for name in ("recording", "start", "stop", "label")
    )
    frames, bouts = np.zeros((2, len(trials), label.max() + 1), dtype=np.int64)
    np.add.at(frames, (recording, label), stop - start)
    np.add.at(bouts, (recording, label), (start == 0) | (np.diff(label, prepend=-1) != 0))
    dims = ("trial", "label")
    variables = {
        "frames": (dims, frames),
        "seconds": (dims, frames / trials["rate"].values[:, None]),
        "n_bouts": (dims, bouts),
    }
    return with_trial_coords(xr.Dataset(variables, {"label": np.arange(frames.shape[1])}), trials)


def activity_method(recordings: Recordings, fit: ActivityFit, found: list[Found]) -> dict[str, Any]:
    """What the result records of the model."""
    data, n = fit.data, len(found)
    return {
        "covariance": [form_name(data.full)] * n,
        "step": [cells.step for cells in data.recordings],
        "correlation_time": [1 / (fit.weight * stream.spacing) for stream in recordings.streams],
        "evidence_power": [fit.tempering[1]] * n,
        "n_features": [data.n_axes] * n,
        "shortest": [cells.limits[0] * cells.step for cells in data.recordings],
        "n_pruned": [one.posterior.n_pruned for one in found],
        "tick": [data.tick / stream.spacing for stream in recordings.streams],
        "n_lags": data.n_lags,
        "order": 0,  # of the polynomials in `curve`, which `compress` also takes
    }
