"""The accuracy of moves, as in docs/accuracy/segmentation.md.

Usage: python -m benchmarks.segmentation.moves [STUDY ...]
"""

from itertools import product

import numpy as np
import pandas as pd
from scipy.signal import butter, filtfilt
from scipy.special import betainc

import bayesmotion as bm
from bayesmotion.segmentation.binning.kernels.polynomials import SegmentPrior, draw_values
from bayesmotion.segmentation.binning.kernels.segmentation_prior import draw_edges
from bayesmotion.segmentation.binning.kernels.sum_product import under_bernoulli
from bayesmotion.segmentation.kernels.stream import Stream
from bayesmotion.simulate.moves import unit_noise
from benchmarks.segmentation.scoring import calibration_errors, run, scores, segment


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


def edges(n, rng):
    """Streams of five moves that start and stop anywhere in the middle 60% of a move."""
    rows = []
    for n_channels, cutoff, _ in product((3, 12), (None, 6), range(n)):
        trials = bm.simulate.minimum_jerk(5, n_channels, cutoff=cutoff, random_seed=rng)
        truth, (before, after) = trials.attrs["boundaries"], rng.uniform(0.2, 0.8, 2)
        first, stop = int(before * truth[0]), int(truth[-1] + after * (trials.shape[1] - truth[-1]))
        result = segment(bm.as_trials(trials.values[0, first:stop], rate=120))
        rows.append({"channels": n_channels, **scores(result, truth - first, 30)})
    return pd.DataFrame(rows).groupby("channels").mean()


def few_channels(n, rng):
    """Streams of ten moves in noise that is low-passed at 6 Hz."""
    rows = {}
    for n_channels, noise in product((1, 2, 3), (0.03, 0.1)):
        streams = [
            bm.simulate.minimum_jerk(10, n_channels, noise=noise, cutoff=6, random_seed=rng)
            for _ in range(2 * n)
        ]
        runs = [(segment(trials), trials.attrs["boundaries"]) for trials in streams]
        rows[n_channels, noise] = calibration_errors(runs, 30)
    return pd.DataFrame(rows).T


def idle_channels(n, rng):
    """Ten moves in six channels, beside three that wander with an SD of 0.05 and take no part."""
    rows = []
    for cutoff, _ in product((None, 0.2, 0.5, 2), range(n)):
        trials = bm.simulate.minimum_jerk(10, 6, random_seed=rng)
        values, truth = trials.values[0], trials.attrs["boundaries"]
        shape = len(values), 3
        idle = 0.05 * unit_noise(shape, cutoff and cutoff / 120, rng)
        idle += 0.001 * rng.normal(size=shape)
        result = segment(bm.as_trials(np.hstack([values, idle]), rate=120))
        error = np.abs(result["segments"]["start"].values[:, None] - truth).min(axis=0).max() / 120
        row = {**scores(result, truth, 30), "largest error (s)": error}
        rows.append({"wander": f"below {cutoff} Hz" if cutoff else "white", **row})
    summary = {"f1": "mean", "covered": "mean", "largest error (s)": "max"}
    return pd.DataFrame(rows).groupby("wander", sort=False).agg(summary)


def other_strokes(n, rng):
    """Streams of ten moves that no polynomial stroke fits, on 3 or 12 channels."""

    def bell(u, width):
        return (1 - np.cos(np.pi * np.clip(u / width + (1 - 1 / width) / 2, 0, 1))) / 2

    def bent(u, step, detour):
        return bell(u, 1) * step + detour * rng.normal(size=len(step))

    shapes = {
        "cosine": lambda u, step: bell(u, 1) * step,
        "skewed": lambda u, step: betainc(*rng.uniform(2, 5, 2), u.clip(0, 1)) * step,
        "along an arc": lambda u, step: bent(u, step, 4 * bell(u, 1) * (1 - bell(u, 1)) / 3),
        "with a detour": lambda u, step: bent(u, step, np.sin(np.pi * u.clip(0, 1)) ** 3 / 2),
        "overlapping": lambda u, step: bell(u, 1.25) * step,
    }
    rows = []
    for (kind, shape), i in product(shapes.items(), range(2 * n)):
        n_channels, cutoff = (3, 12)[i % 2], (None, 6 / 120)[i // 2 % 2]
        lengths = rng.integers(96, 265, 10)
        frames, starts = np.arange(lengths.sum())[:, None], lengths.cumsum() - lengths
        steps = np.diff(rng.normal(size=(11, n_channels)), axis=0)
        moves = zip(starts, lengths, steps, strict=True)
        values = sum(shape((frames - start) / length, step) for start, length, step in moves)
        values += 0.02 * unit_noise(values.shape, cutoff, rng)
        result = segment(bm.as_trials(values, rate=120))
        rows.append({"strokes": kind, **scores(result, starts[1:], 30)})
    return pd.DataFrame(rows).groupby("strokes", sort=False).mean()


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


def heavy_tails(n, rng):
    """Independent Student noise alone."""
    rows = []
    for freedom, i in product((2, 3), range(2 * n)):
        result = segment(
            bm.as_trials(rng.standard_t(freedom, (1500, (1, 3, 3, 6)[i % 4])), rate=100)
        )
        rows.append({"freedom": freedom, "no boundary": result["segments"].sizes["segment"] == 1})
    return pd.DataFrame(rows).groupby("freedom").mean()


def calibration(n, rng):
    """Minimum-jerk streams with low-passed noise, or low-passed as a whole."""
    kinds = {"filtered noise": [], "filtered whole": []}
    for kind, _ in product(kinds, range(10 * n)):
        noise, cutoff = rng.choice([0.01, 0.03, 0.1]), rng.choice([6, 12])
        whole, n_channels = kind == "filtered whole", int(rng.choice([1, 3, 12]))
        trials = bm.simulate.minimum_jerk(
            10, n_channels, noise=noise, cutoff=None if whole else cutoff, random_seed=rng
        )
        values = (
            filtfilt(*butter(2, cutoff, fs=120), trials[0], axis=0) if whole else trials[0].values
        )
        kinds[kind].append((segment(bm.as_trials(values, rate=120)), trials.attrs["boundaries"]))
    return pd.DataFrame({kind: calibration_errors(runs, 30) for kind, runs in kinds.items()}).T


def exact(n, rng):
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


if __name__ == "__main__":
    studies = [moves, faults, edges, few_channels, idle_channels, other_strokes, null, heavy_tails]
    run([*studies, calibration, exact], __doc__)
