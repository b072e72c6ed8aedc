"""The accuracy of activities and their labels, as in docs/accuracy/segmentation.md.

Usage: python -m benchmarks.segmentation.activities [STUDY ...]
Real recordings come from BAYESMOTION_DATA, a folder with streams/, cmu/ and mocap6/.
"""

import os
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.io import loadmat
from scipy.signal import butter, filtfilt
from sklearn.metrics import adjusted_rand_score

import bayesmotion as bm
from benchmarks.segmentation.scoring import calibration_errors, f1, run, scores, segment

STREAMS = ["bee", "daily", "hasc", "repeats"]


class Recording(NamedTuple):
    kind: str
    values: np.ndarray
    rate: float | None
    boundaries: np.ndarray
    tolerance: float  # frames
    labels: np.ndarray | None = None

    def segment(self, given=False, **options):
        """With `given`, the model is told the median duration."""
        median = np.median(np.diff([0, *self.boundaries, len(self.values)])) / (self.rate or 1)
        trials = bm.as_trials(self.values, rate=self.rate)
        return segment(trials, "activity", typical_duration=median if given else None, **options)

    def scores(self, given=False, **options):
        return scores(self.segment(given, **options), self.boundaries, self.tolerance)


def recordings():
    folder = Path(os.environ["BAYESMOTION_DATA"])
    for path in sorted((folder / "streams").glob("*.npz")):
        data = np.load(path)
        rate = None if np.isnan(data["rate"]) else float(data["rate"])
        truth = data["boundaries"], float(data["tolerance"]), data.get("label")
        yield Recording(path.stem.split("_")[0], data["values"].astype(float), rate, *truth)
    table = pd.read_csv(folder / "cmu" / "86_activities.csv")
    for name, own in table.groupby("recording"):
        stops = own["stop_frame"].to_numpy()
        truth = 120, stops[:-1], 120, np.repeat(own["activity"].to_numpy(str), np.diff([0, *stops]))
        yield Recording("CMU 86", np.loadtxt(folder / "cmu" / f"{name}_four_angles.txt"), *truth)
        if name == "86_01":
            yield Recording("CMU 86", bm.read(folder / "cmu" / "86_01.amc").values[0], *truth)
    for own in loadmat(folder / "mocap6" / "mocap6.mat", squeeze_me=True)["DataBySeq"]:
        labels = own["TrueZ"].astype(int)
        yield Recording("mocap6", own["X"], 10, np.flatnonzero(np.diff(labels)) + 1, 10, labels)


def real(n, rng):
    rows = []
    for one in recordings():
        others = {
            "median given": one.scores(given=True)["f1"],
            "no rate": one._replace(rate=None).scores()["f1"],
        }
        rows.append({"kind": one.kind, **one.scores(), **others})
    table = pd.DataFrame(rows).groupby("kind").mean()
    table.loc["streams"] = table.loc[STREAMS].mean()
    return table


def left_out(n, rng):
    """Choose three priors by their mean F1 on the other kinds, and score the kind left out."""
    grid = {
        "sensitivity": (2.8, 3.3, 3.8),
        "effective_parameters": (4, 6),
        "pose_weight": (0.3, 0.45),
    }
    data, rows = list(recordings()), []
    for change, length in product(CHANGES.values(), (300, 700)):
        values = swinging(*change, [length] * 5, rng)
        data.append(Recording("blocks", values, 100, length * np.arange(1, 5), 50))
    for setting in product(*grid.values()):
        priors = bm.ActivityPriors(**dict(zip(grid, setting, strict=True)), most_labels=1)
        for one, given in product(data, (False, True)):
            score = one.scores(given, priors=priors)["f1"]
            rows.append({"setting": str(setting), "given": given, "kind": one.kind, "f1": score})
    table = pd.DataFrame(rows).pivot_table("f1", ["given", "setting"], "kind")
    print(table.round(2).to_string())
    found = {}
    for kind in table:
        best = table.drop(columns=kind).mean(axis=1).groupby("setting").mean().idxmax()
        found[kind] = {
            "left out": table[kind][False, best],
            "left out, given": table[kind][True, best],
            "grid mean": table[kind][False].mean(),
            "grid mean, given": table[kind][True].mean(),
        }
    summary = pd.DataFrame(found).T
    summary.loc["streams"] = summary.loc[STREAMS].mean()
    return summary


def labelled(kind):
    return [one for one in recordings() if one.kind == kind and one.values.shape[1] <= 12]


def rand_indices(group, **options):
    """Of the frames' labels, for three seeds."""
    trials = bm.as_trials([one.values for one in group], rate=group[0].rate)
    truth = np.concatenate([one.labels for one in group])
    for seed in range(3):
        table = bm.segment_table(segment(trials, "activity", random_seed=seed, **options))
        yield adjusted_rand_score(truth, np.repeat(table["label"], table["stop"] - table["start"]))


def labels_left_out(n, rng):
    """Choose the first of `bout_ticks` on one kind, fitted together, and score the other kind."""
    table = pd.DataFrame(index=[20, 25, 33, 40, 50], columns=["CMU 86", "mocap6"], dtype=float)
    for kind, ticks in product(table.columns, table.index):
        priors = bm.ActivityPriors(bout_ticks=(ticks, 300))
        table.loc[ticks, kind] = np.mean(list(rand_indices(labelled(kind), priors=priors)))
    left_out = [table.loc[table.drop(columns=kind).idxmax().item(), kind] for kind in table]
    table.loc["left out"] = left_out
    return table


def labels(n, rng):
    """The adjusted Rand index of the frames' labels, beside a Gaussian HMM told their number."""
    from hmmlearn.hmm import GaussianHMM

    def compare(group):
        ours = list(rand_indices(group))
        step = max(round(group[0].rate / 10), 1)
        parts, truth = [one.values[::step] for one in group], [one.labels[::step] for one in group]
        z, lengths, truth = np.concatenate(parts), list(map(len, parts)), np.concatenate(truth)
        z = (z - z.mean(axis=0)) / z.std(axis=0)
        fits = [
            GaussianHMM(len(set(truth)), "full", n_iter=30, random_state=seed).fit(z, lengths)
            for seed in range(3)
        ]
        best = max(fits, key=lambda fit: fit.score(z, lengths))
        peer = adjusted_rand_score(truth, best.predict(z, lengths))
        return {"ARI": np.mean(ours), "least of 3 seeds": min(ours), "hmmlearn": peer}

    rows = []
    for kind in ("CMU 86", "mocap6"):
        group = labelled(kind)
        rows.append({"kind": kind, "fitted": "together", **compare(group)})
        rows += [{"kind": kind, "fitted": "each alone", **compare([one])} for one in group]
    return pd.DataFrame(rows).groupby(["kind", "fitted"]).mean()


def swinging(amplitude, pace, lengths, rng, noise=0.02):
    """Three channels at 100 Hz, in blocks of the given frames."""
    amplitude, pace = (np.repeat(np.resize(v, len(lengths)), lengths) for v in (amplitude, pace))
    angle = 2 * np.pi * np.cumsum(pace)[:, None] / 100 + rng.uniform(0, 6, 3)
    return amplitude[:, None] * np.sin(angle) + noise * rng.normal(size=angle.shape)


CHANGES = {"rests": ([0, 1], 2), "amplitude": ([1, 3], 1), "pace": (1, [1, 1.6])}


def blocks(n, rng):
    """Five blocks that take turns. A hit is within 0.5 s."""
    rows = []
    for (kind, change), length, _ in product(CHANGES.items(), ("3 to 10", 3, 5, 10), range(n)):
        lengths = rng.integers(300, 1001, 5) if length == "3 to 10" else np.full(5, 100 * length)
        one = Recording(kind, swinging(*change, lengths, rng), 100, lengths.cumsum()[:-1], 50)
        rows.append({"change": kind, "seconds": str(length), "f1": one.scores()["f1"]})
    return pd.DataFrame(rows).pivot_table("f1", "change", "seconds")


def null(n, rng):
    """Recordings of one activity."""

    def rhythm(shape, rate):
        frames = np.arange(int(rng.uniform(15, 60) * rate))[:, None]
        angle = 2 * np.pi * rng.uniform(0.4, 3) * frames / rate
        values = shape(angle + rng.uniform(0, 6, rng.choice([1, 3, 12])))
        return values + rng.choice([0.005, 0.02, 0.1]) * rng.normal(size=values.shape), rate

    kinds = {
        "Student noise": lambda: (rng.standard_t(3, (1500, rng.choice([1, 3, 12]))), 100),
        "sine": lambda: rhythm(np.sin, rng.choice([30, 100])),
        "with a harmonic": lambda: rhythm(lambda a: np.sin(a) + np.cos(2 * a) / 2, 100),
        "strokes with pauses": lambda: rhythm(lambda a: np.maximum(np.sin(a), 0) ** 2, 100),
    }
    rows = []
    for (kind, make), _ in product(kinds.items(), range(12 * n)):
        values, rate = make()
        result = segment(bm.as_trials(values, rate=rate), "activity")
        rows.append({"kind": kind, "no boundary": result["segments"].sizes["segment"] == 1})
    return pd.DataFrame(rows).groupby("kind").mean()


def drift(n, rng):
    """A minute of one rhythm, whose baseline drifts in one of three channels.

    The size is a line's whole change, or the SD of a random walk's, over the rhythm's amplitude.
    """
    shapes = {
        "line": lambda: np.linspace(0, 1, 6000),
        "random walk": lambda: rng.normal(0, 6000**-0.5, 6000).cumsum(),
    }
    rows = []
    for (kind, make), size, _ in product(shapes.items(), (0.25, 0.5, 1, 2, 4), range(2 * n)):
        values = swinging(1, rng.uniform(0.5, 2), [6000], rng)
        values[:, 0] += size * make()
        for priors in (bm.ActivityPriors(), bm.ActivityPriors(drift_ticks=1000)):
            result = segment(bm.as_trials(values, rate=100), "activity", priors=priors)
            whole = result["segments"].sizes["segment"] == 1
            rows.append({"drift": kind, "ticks": priors.drift_ticks, "size": size, "whole": whole})
    return pd.DataFrame(rows).pivot_table("whole", ["ticks", "drift"], "size")


def calibration(n, rng):
    """Six blocks of random amplitude and pace, with noise, low-passed at 6 Hz."""
    runs = []
    for _ in range(40 * n):
        lengths = rng.integers(300, 1001, 6)
        amplitude, pace = np.exp(rng.normal(0, [[0.5], [0.3]], (2, 6)))
        values = swinging(amplitude, pace, lengths, rng, rng.choice([0.05, 0.2, 0.6]))
        trials = bm.as_trials(filtfilt(*butter(2, 6, fs=100), values, axis=0), rate=100)
        runs.append((segment(trials, "activity"), lengths.cumsum()[:-1]))
    return pd.DataFrame([calibration_errors(runs, 50)])


def peers(n, rng):
    """ruptures' kernel method, told the number of boundaries, on at most 5,000 frames."""
    import ruptures

    rows = []
    for one in recordings():
        step = -(-len(one.values) // 5000)
        z = one.values[::step, np.ptp(one.values, axis=0) > 1e-6]
        method = ruptures.KernelCPD("rbf").fit((z - z.mean(0)) / z.std(0))
        found = np.array(method.predict(len(one.boundaries))[:-1]) * step
        rows.append({"kind": one.kind, "f1": f1(found, one.boundaries, one.tolerance)})
    return pd.DataFrame(rows).groupby("kind").mean()


if __name__ == "__main__":
    run([real, left_out, labels, labels_left_out, blocks, null, drift, calibration, peers], __doc__)
