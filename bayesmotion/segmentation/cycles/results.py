"""Posterior draws of the cycles as the groups of a result of `segment`."""

from functools import cache
from typing import Any

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats, Integers
from bayesmotion.inference.intervals import CI_PROB
from bayesmotion.io.results import make_result
from bayesmotion.segmentation.cycles.fit import CycleFit
from bayesmotion.segmentation.cycles.gibbs import draw_cycles
from bayesmotion.segmentation.cycles.paths import Drawn, Row, in_order, segment_rows, tiled
from bayesmotion.segmentation.results import count_draws
from bayesmotion.trials.container import DIMS, with_trial_coords
from bayesmotion.trials.names import listed

_PHASES = np.linspace(0, 1, 101)  # of the mean cycle, as gait analysis has them
_MOST_VALUES = 1_000_000  # that are interpolated at once
_WITHOUT_RING: dict[str, Any] = {
    "ring": -1,
    "cyclic_probability": 0.0,
    "log_bayes_factor": np.nan,
    "form": "",
    "landmark": "",
    "landmark_channel": "",
    "n_phases": 0,
    "n_features": 0,
    "step": np.nan,
}


def cycle_result(fit: CycleFit, settings: dict[str, Any]) -> xr.DataTree:
    """Draw the cycles, and sum them up. `settings` has the number of draws and the seed."""
    trials, n_draws = fit.trials, settings["draws"]
    lengths = trials["n_frames"].values.tolist()
    drawn = _draw_all(fit, n_draws, np.random.default_rng(settings["random_seed"]))
    rows = [segment_rows(own, n_draws, n, CI_PROB) for own, n in zip(drawn, lengths, strict=True)]
    table = [(i, *row) for i, own in enumerate(rows) for row in own]
    columns = zip(("recording", *Row._fields), zip(*table, strict=True), strict=True)
    segments = xr.Dataset(
        {name: ("segment", np.array(column)) for name, column in columns},
        {"segment": np.arange(len(table))},
        {"credible": CI_PROB},
    )

    segmentations, boundaries = _drawn_segments(trials, drawn, n_draws)
    n_cycles = np.transpose([np.bincount(own.draw, minlength=n_draws) for own in drawn])
    posterior = count_draws(trials, segmentations)
    posterior["n_cycles"] = ("chain", "draw", "trial"), n_cycles[None]
    spans = [np.array([r[:2] for r in own if r.label == 0], int).reshape(-1, 2) for own in rows]
    groups = {
        "posterior": posterior,
        "segments": segments,
        "boundaries": boundaries,
        "counts": _counts(trials, posterior["n_segments"].values[0]),
        "segmentations": segmentations,
        **_mean_cycle(fit, spans),
        "method": _method(fit),
        "observed_data": trials.to_dataset(name="y"),
    }
    return make_result("segments", settings, groups)


def _draw_all(fit: CycleFit, n_draws: int, rng: np.random.Generator) -> list[Drawn]:
    """Each recording's cycles. The draws that come from the model without cycles have none."""
    drawn = [Drawn(*np.zeros((3, 0), np.int32))] * len(fit.trials)
    for found in fit.rings:
        cyclic = np.flatnonzero(rng.random(n_draws) < found.probability)
        for i, rows in draw_cycles(found.ring, found.features, cyclic, fit.rates, rng).items():
            drawn[i] = in_order(rows, len(fit.sequences[i]))
    return drawn


def _drawn_segments(
    trials: xr.DataArray, drawn: list[Drawn], n_draws: int
) -> tuple[xr.Dataset, xr.Dataset]:
    """`segmentations`, in which each draw's segments fill the recording, and `boundaries`."""
    parts, probability = [], np.zeros(trials.shape[:2])
    for i, (own, n_frames) in enumerate(zip(drawn, trials["n_frames"].values, strict=True)):
        draw, start, label = tiled(own, n_draws, n_frames)
        parts.append((np.full(len(draw), i, np.int32), draw, start, label))
        probability[i, 1:n_frames] = np.bincount(start, minlength=n_frames)[1:] / n_draws
    columns = map(np.concatenate, zip(*parts, strict=True))
    names = ("recording", "draw", "start", "label")
    boundaries = xr.Dataset(
        {"probability": (("trial", "time"), probability)}, {"time": trials["time"].values}
    )
    return (
        xr.Dataset({name: ("row", column) for name, column in zip(names, columns, strict=True)}),
        with_trial_coords(boundaries, trials),
    )


def _counts(trials: xr.DataArray, n_segments: Integers) -> xr.Dataset:
    """The posterior of each recording's number of segments, from `(draw, recording)` counts."""
    most = int(n_segments.max())
    shares = [np.bincount(own, minlength=most + 1)[1:] / len(own) for own in n_segments.T]
    counts = xr.Dataset(
        {
            "probability": (("trial", "n_segments"), np.array(shares)),
            "exact": ("trial", np.zeros(len(trials), dtype=bool)),
        },
        {"n_segments": np.arange(1, most + 1)},
    )
    return with_trial_coords(counts, trials)


def _phase_sums(values: Floats, spans: Integers) -> Floats:
    """Sums `(3, phase, channel)` over the cycles: of 1, the observed values and their squares."""
    sums, (start, stop) = np.zeros((3, len(_PHASES), values.shape[1])), spans.T
    block = max(_MOST_VALUES // max(len(spans) * values.shape[1], 1), 1)
    for first in range(0, len(_PHASES), block):
        phases = slice(first, first + block)
        own = _at(values, start + _PHASES[phases, None] * (stop - 1 - start))
        seen = ~np.isnan(own)
        sums[:, phases] = [part.sum(axis=1, where=seen) for part in (seen, own, own**2)]
    return sums


def _mean_and_sd(fit: CycleFit, sums: Floats) -> list[Floats]:
    """From `_phase_sums`, in the user's units."""
    mean, square = sums[1:] / np.where(sums[0] > 0, sums[0], np.nan)
    sd = np.sqrt(np.maximum(square - mean**2, 0) * sums[0] / np.maximum(sums[0] - 1, 1))
    return [fit.scaling.restore(mean), fit.scaling.restore_spread(sd)]


def _mean_cycle(fit: CycleFit, spans: list[Integers]) -> dict[str, xr.Dataset]:
    """The mean and SD of all the table's cycles over phase, and as `curve` those of each ring's."""
    curve = np.full((2, *fit.trials.shape), np.nan)
    total = np.zeros((3, len(_PHASES), fit.sequences[0].shape[1]))
    for ring in fit.rings:
        sums = np.zeros_like(total)
        for i in ring.recordings:
            sums += _phase_sums(fit.sequences[i], spans[i])
        total += sums
        own = np.stack(_mean_and_sd(fit, sums), axis=1)  # (phase, 2, channel)
        stretched = cache(lambda n, own=own: _at(own, np.linspace(0, len(own) - 1, n)))
        for i in ring.recordings:
            for start, stop in spans[i]:
                curve[:, i, start:stop] = stretched(stop - start).swapaxes(0, 1)
    mean, sd = _mean_and_sd(fit, total)
    dims, channels = ("phase", "channel"), fit.scaling.coords()
    in_time = xr.Dataset(
        {"fitted": (DIMS, curve[0]), "sd": (DIMS, curve[1])},
        {"time": fit.trials["time"].values, **channels},
    )
    in_phase = xr.Dataset({"mean": (dims, mean), "sd": (dims, sd)}, {"phase": _PHASES, **channels})
    return {"curve": with_trial_coords(in_time, fit.trials), "mean_cycle": in_phase}


def _at(values: Floats, rows: Floats) -> Floats:
    """Linearly interpolated at rows that need not be whole."""
    below, above = values[np.floor(rows).astype(int)], values[np.ceil(rows).astype(int)]
    return below + (rows % 1).reshape(rows.shape + (1,) * (values.ndim - 1)) * (above - below)


def _method(fit: CycleFit) -> xr.Dataset:
    """Each recording's ring and its evidence, and what was done to the channels."""
    notes, names = list(fit.notes), fit.scaling.channel[fit.scaling.kept]
    records = [_WITHOUT_RING] * len(fit.trials)
    for number, found in enumerate(fit.rings):
        features, ring, landmark = found.features, found.ring, found.landmark
        for i in found.recordings:
            records[i] = {
                "ring": number,
                "cyclic_probability": found.probability,
                "log_bayes_factor": found.log_bayes_factor,
                "form": ring.chain.form,
                "landmark": landmark.kind,
                "landmark_channel": names[landmark.channel] if landmark.kind == "lowest" else "",
                "n_phases": ring.chain.n_phases,
                "n_features": len(features.spread),
                "step": features.step * fit.rates[i],
            }
        changes = {
            "Seen through their envelope": features.enveloped,
            "Seen without their drift or travel": features.detrended,
        }
        if found.probability > 0.5:
            notes += [f"{what}: {listed(names[w])}." for what, w in changes.items() if w.any()]
            notes += ["EM stopped short of the posterior mode."] * (not ring.converged)
    columns = {name: ("trial", [record[name] for record in records]) for name in _WITHOUT_RING}
    method = xr.Dataset(columns, attrs={"notes": "\n".join(dict.fromkeys(notes))})
    return with_trial_coords(method, fit.trials)
