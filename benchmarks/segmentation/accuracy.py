"""The accuracy of `segment` and `BayesianBinning`, as in docs/accuracy/segmentation.md.

Usage: python -m benchmarks.segmentation.accuracy [STUDY ...]
The studies activities, held_out and peers need BAYESMOTION_DATA, a folder with cmu/ and mocap6/.
"""

import argparse
import os
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

import bayesmotion as bm
from bayesmotion.segmentation import activities as constants
from bayesmotion.segmentation.hits import count_hits
from bayesmotion.segmentation.kernels.segment_prior import SegmentPrior, draw_values
from bayesmotion.segmentation.kernels.segmentation_prior import draw_edges
from bayesmotion.segmentation.kernels.stream import Stream
from bayesmotion.segmentation.kernels.sum_product import under_bernoulli
from bayesmotion.simulate.moves import unit_noise
from bayesmotion.trials.container import unpad
from bayesmotion.trials.events import events_of


def segment(recording, scale="move"):
    return bm.segment(recording, scale, draws=200, random_seed=0, progressbar=False)


def f1(found, truth, tolerance):
    return 2 * count_hits(found, truth, tolerance) / (len(found) + len(truth))


def scores(result, truth, tolerance):
    table = bm.segment_table(result)[1:]
    covered = [((table["start_lower"] <= t) & (t <= table["start_upper"])).any() for t in truth]
    return {"f1": f1(table["start"], truth, tolerance), "covered": np.mean(covered)}


def moves(n, rng):
    rows = []
    for cutoff, _ in product((None, 6), range(n)):
        trials = bm.simulate.minimum_jerk(cutoff=cutoff, random_seed=rng)
        result, truth = segment(trials), trials.attrs["boundaries"]
        error = np.abs(result["segments"]["start"].values[:, None] - truth).min(axis=0).mean()
        row = {"order 5": result["method"]["order"].item() == 5, "error (frames)": error}
        rows.append({"noise": "6 Hz" if cutoff else "white", **scores(result, truth, 30), **row})
    return pd.DataFrame(rows).groupby("noise").mean()


def faults(n, rng):
    """Streams of ten moves, as recorded and with each fault."""

    def occluded(values):
        values = values.copy()
        for marker, _ in product(range(0, values.shape[1], 3), range(2)):
            first = rng.integers(len(values))
            values[first : first + rng.integers(10, 60), marker : marker + 3] = np.nan
        return values

    changes = {
        "none": (6, lambda values: values),
        "each frame held for 4": (6, lambda values: values[np.arange(len(values)) // 4 * 4]),
        "each frame held for 8": (6, lambda values: values[np.arange(len(values)) // 8 * 8]),
        "rounded to 0.05": (6, lambda values: np.round(values / 0.05) * 0.05),
        "rounded to 0.1": (6, lambda values: np.round(values / 0.1) * 0.1),
        "rounded to 0.25": (6, lambda values: np.round(values / 0.25) * 0.25),
        "20 markers, two gaps each": (60, occluded),
    }
    rows = []
    for (fault, (n_channels, change)), i in product(changes.items(), range(n)):
        trials = bm.simulate.minimum_jerk(10, n_channels, cutoff=(None, 6)[i % 2], random_seed=rng)
        result = segment(bm.as_trials(change(trials.values[0]), rate=120))
        rows.append({"fault": fault, **scores(result, trials.attrs["boundaries"], 30)})
    return pd.DataFrame(rows).groupby("fault", sort=False).mean()


def null(n, rng):
    rows = []
    for cutoff, _ in product((None, 6 / 120), range(5 * n)):
        n_frames, n_channels = rng.choice([240, 600, 1200]), rng.choice([1, 3, 12])
        powers = np.vander(np.linspace(-1, 1, n_frames), rng.integers(6) + 1)
        values = powers @ rng.normal(size=(powers.shape[1], n_channels))
        values += rng.choice([0.01, 0.1, 0.3]) * unit_noise(values.shape, cutoff, rng)
        uncut = segment(bm.as_trials(values, rate=120))["segments"].sizes["segment"] == 1
        rows.append({"noise": "6 Hz" if cutoff else "white", "no boundary": uncut})
    return pd.DataFrame(rows).groupby("noise").mean()


def calibration(n, rng):
    rows = []
    for full, _ in product((False, True), range(100 * n)):
        prior = SegmentPrior(np.array([4.0, 1.0, 0.25]), np.ones(3), 4.0, full)
        edges = draw_edges(Stream(np.empty((500, 3)), shortest=3, longest=100), -2.5, None, rng)
        stream = Stream(draw_values(prior, edges, rng), shortest=3, longest=100)
        stated = under_bernoulli(stream, prior, -2.5).boundary_probability()[1:]
        error = np.isin(np.arange(1, 500), edges) - stated
        rows.append(
            pd.DataFrame({"full": full, "bin": (stated * 10).clip(0, 9) // 1, "error": error})
        )
    errors = pd.concat(rows).groupby(["full", "bin"])["error"].mean()
    return errors.abs().groupby("full").max().to_frame("largest error in ten bins")


def recordings():
    """The kind, values, rate and labelled boundaries of each real recording."""
    folder = Path(os.environ["BAYESMOTION_DATA"]) / "cmu"
    labels = pd.read_csv(folder / "86_activities.csv").groupby("recording")["stop_frame"]
    for name, stops in labels:
        values = np.loadtxt(folder / f"{name}_four_angles.txt")
        yield "CMU 86, four angles", values, 120, stops.values[:-1]
    whole = bm.read(folder / "86_01.amc").values[0]
    yield "86_01.amc, 62 channels", whole, 120, labels.get_group("86_01").values[:-1]
    exercises = bm.datasets.mocap6(progressbar=False)
    for values, events in zip(unpad(exercises), events_of(exercises), strict=True):
        yield "mocap6", values, 10, [round(10 * time) for _, time in events if time > 0]


def activities(n, rng):
    rows = []
    for (kind, values, rate, truth), given in product(recordings(), (True, False)):
        result = segment(bm.as_trials(values, rate=rate if given else None), "activity")
        rows.append({"data": kind, "rate given": given, **scores(result, truth, rate)})
    return pd.DataFrame(rows).groupby(["data", "rate given"]).mean()


def held_out(n, rng):
    """Choose the constants without a recording, and score them on it. Ties are averaged."""
    grid = {
        "FEATURES_COUNTED": (0.8, 1.25, 2.0),
        "POSTURE_VARIANCE": (0.1, 0.2, 0.4),
        "MOST_AXES": (4, 6, 8),
        "SHORTEST": (1.5, 2.0, 3.0),
    }
    data, table = list(recordings()), []
    for setting in product(*grid.values()):
        with patch.multiple(constants, **dict(zip(grid, setting, strict=True))):
            found = [segment(bm.as_trials(y, rate=rate), "activity") for _, y, rate, _ in data]
        starts = [result["segments"]["start"].values[1:] for result in found]
        table.append([f1(own, d[3], d[2]) for own, d in zip(starts, data, strict=True)])
    table, rows = np.array(table), []
    for i, (kind, _, _, truth) in enumerate(data):
        others = [not np.array_equal(truth, d[3]) for d in data]  # 86_01 is there twice
        mean = table[:, others].mean(axis=1)
        chosen = table[np.isclose(mean, mean.max()), i].mean()
        rows.append({"data": kind, "held out": chosen, "mean over the grid": table[:, i].mean()})
    return pd.DataFrame(rows).groupby("data").mean()


def peers(n, rng):
    """ruptures, told the number of boundaries."""
    import ruptures

    rows = []
    for kind, values, rate, truth in recordings():
        step = rate // 10
        z = values[::step, np.ptp(values, axis=0) > 1e-6]
        found = ruptures.KernelCPD("rbf").fit((z - z.mean(0)) / z.std(0)).predict(len(truth))
        rows.append({"data": kind, "f1": f1(np.array(found[:-1]) * step, truth, rate)})
    return pd.DataFrame(rows).groupby("data").mean()


if __name__ == "__main__":
    studies = {
        f.__name__: f for f in (moves, faults, null, calibration, activities, held_out, peers)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", choices=studies)
    parser.add_argument("--n", type=int, default=20, help="streams of each kind")
    parser.add_argument("--seed", type=int, default=2027)
    arguments = parser.parse_args()
    for name in arguments.studies or studies:
        table = studies[name](arguments.n, np.random.default_rng(arguments.seed))
        print(f"\n{name}\n{table.round(3).to_string()}", flush=True)
