"""The accuracy, time and memory of `segment(scale="cycle")`, as in docs/accuracy/cycles.md.

Usage: python -m benchmarks.segmentation.cycles [STUDY ...]
The studies of real recordings need BAYESMOTION_DATA, their folder.
"""

import argparse
import os
import resource
import time
from collections import Counter
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import loadmat
from scipy.signal import butter, correlate, find_peaks, lfilter, sosfiltfilt
from scipy.stats import zscore

import bayesmotion as bm
from bayesmotion.simulate import cyclic_movement

BODY = [first + axis for first in (21, 30, 45, 48, 57, 60, 69, 72) for axis in range(3)]
INTERVAL = ["start_lower", "start_upper"]


def data(name):
    return Path(os.environ["BAYESMOTION_DATA"], name)


def cycle_table(recording):
    found = bm.segment(recording, "cycle", draws=200, random_seed=0, progressbar=False)
    return bm.segment_table(found).query("label == 0")


def spans(recording, rate=None):
    recording = recording if rate is None else bm.as_trials(recording, rate=rate)
    return cycle_table(recording)[["start", "stop"]].to_numpy()


def overlap_f1(found, truth):
    """A hit shares at least half of the frames that it and a true cycle cover together."""
    shared = np.minimum(found[:, None, 1], truth[:, 1]) - np.maximum(found[:, None, 0], truth[:, 0])
    union = np.diff(found) + np.diff(truth).T - shared
    return 2 * (shared >= union / 2).any(axis=0).sum() / (len(found) + len(truth))


def border_f1(found, truth, frames):
    """A hit has both borders within `frames` of a true cycle's, after the best common shift."""
    errors, period = found[:, None] - truth, int(np.diff(truth).mean())
    hits = max(
        (np.abs(errors + shift).max(axis=2) <= frames).any(axis=0).sum()
        for shift in range(-period, period)
    )
    return 2 * hits / (len(found) + len(truth))


def joined(trials, rate, pauses, noise, rng):
    """Trials end to end, with noisy pauses that lead from one's last pose to the next's first."""
    parts = [trials[0]]
    for trial in trials[1:]:
        pause = np.linspace(parts[-1][-1], trial[0], int(rng.uniform(*pauses) * rate))
        parts += [pause + rng.normal(0, noise, pause.shape), trial]
    edges = np.cumsum([0, *map(len, parts)])
    return bm.as_trials(np.concatenate(parts), rate=rate), edges.reshape(-1, 2)


def gait():
    sensors = pd.read_csv(data("gait/imu_sample.csv"), header=[0, 1], index_col=0)
    borders = pd.read_csv(data("gait/stride_borders_sample.csv"))
    for foot, channels in product(("left", "right"), ("acc|gyr", "gyr", "acc")):
        truth = borders.loc[borders["foot"] == foot, ["start", "end"]].to_numpy()
        values = sensors[f"{foot}_sensor"].filter(regex=channels).to_numpy()
        table = cycle_table(bm.as_trials(values, rate=204.8))
        found = table[["start", "stop"]].to_numpy()
        f1 = border_f1(found, truth, 0.05 * 204.8)
        offsets = truth[:, 0] - found[:, :1]
        true = truth[np.abs(offsets - offsets[5, np.abs(offsets[5]).argmin()]).argmin(axis=1), 0]
        true = true - np.round(np.median(true - found[:, 0]))
        lower, upper = table[INTERVAL].to_numpy().T
        covered = np.mean(true.clip(lower, upper) == true)
        print(
            f"{foot}, {channels}: {len(found)} of {len(truth)} strides, F1 {f1:.3f}; intervals of",
            f"{np.median(upper - lower) / 0.2048:.0f} ms cover {covered:.0%}",
        )


@cache
def exercises(movement, technique):
    """Each of ten people's UI-PRMD repetitions as one recording, with their true spans."""
    people = []
    for subject in range(1, 11):
        name = f"uiprmd/m{movement:02}_s{subject:02}_e{{:02}}_angles{technique}.txt.gz"
        trials = [
            np.loadtxt(data(name.format(take)), delimiter=",", usecols=BODY)
            for take in range(1, 11)
        ]
        people.append(
            joined(trials, 100, (0.2, 4), 0.1, np.random.default_rng([movement, subject]))
        )
    return people


def repetitions():
    for technique, movement in product(("", "_inc"), (1, 2)):
        people = exercises(movement, technique)
        scores = [overlap_f1(spans(recording), truth) for recording, truth in people]
        print(f"m{movement:02}{technique}: mean F1 {np.mean(scores):.3f}", np.round(scores, 2))


def without_pauses():
    for technique, movement in product(("", "_inc"), (1, 2)):
        scores = []
        for recording, truth in exercises(movement, technique):
            trials = [recording.values[0, start:stop] for start, stop in truth]
            recording, truth = joined(trials, 100, (0, 0), 0, np.random.default_rng(0))
            scores.append(overlap_f1(spans(recording), truth))
        print(f"m{movement:02}{technique}: mean F1 {np.mean(scores):.3f}", np.round(scores, 2))


def few_repetitions():
    for movement, n in product((1, 2), (2, 3)):
        scores = [
            overlap_f1(spans(recording[:, : truth[n - 1, 1]].values[0], 100), truth[:n])
            for recording, truth in exercises(movement, "")
        ]
        print(f"m{movement:02}, {n} repetitions: mean F1 {np.mean(scores):.2f}")


def several_people():
    """Both techniques of several people in one call."""
    for movement, people in product((1, 2), (range(10), range(8))):
        files = [exercises(movement, technique)[i] for i in people for technique in ("", "_inc")]
        table = cycle_table(bm.as_trials([recording.values[0] for recording, _ in files], rate=100))
        scores = [
            overlap_f1(table.loc[table["recording"] == i, ["start", "stop"]].to_numpy(), truth)
            for i, (_, truth) in enumerate(files)
        ]
        print(
            f"m{movement:02}: {len(table)} of {10 * len(files)}; mean F1 {np.mean(scores):.3f}",
            np.round(scores, 2),
        )


def other_kinds():
    cmu = loadmat(data("cmu/35_walk_jog.mat"))
    takes = [cmu["Y"][column > 0] for column in cmu["lbls"].T]
    walks = [take for take in takes if len(take) >= 50]
    table = cycle_table(bm.as_trials(walks, rate=30))
    seconds = (table["stop"] - table["start"]) / 30
    print(
        f"CMU 35: {len(table)} strides of {seconds.min():.2f} to {seconds.max():.2f} s in",
        f"{table['recording'].nunique()} of {len(walks)} walks",
    )
    alone = [np.diff(spans(bm.as_trials(walk, rate=30))) / 30 for walk in walks]
    right = sum(len(own) > 0 and 0.9 < own.mean() < 1.4 for own in alone)
    print(f"one walk at a time: strides in {right}, none in {sum(not len(own) for own in alone)}")
    jogs = [take for take in takes if len(take) < 50]
    table = cycle_table(bm.as_trials(jogs, rate=30))
    seconds = (table["stop"] - table["start"]) / 30
    print(f"{len(jogs)} jogs: strides in {table['recording'].nunique()}", seconds.round(2).values)
    for name in ("optitrack_walk.c3d", "vicon_walk_gaps.c3d", "stoop_lift.c3d", "cmu_kick.bvh"):
        recording = bm.read(data(f"formats/{name}"))
        print(name, np.round(np.diff(spans(recording))[:, 0] / float(recording["rate"][0]), 2))

    rng, scores = np.random.default_rng(0), {"envelopes": [], "raw": []}
    band = butter(2, (20, 450), "band", fs=1000, output="sos")
    for _, person in list(pd.read_csv(data("emg-walking/envelopes.csv")).groupby("trial"))[:8]:
        cycle = person.iloc[:, 2:].to_numpy()
        strides = [
            cycle[np.linspace(0, len(cycle) - 1, rng.integers(1000, 1250)).astype(int)]
            * rng.lognormal(0, 0.2, cycle.shape[1])
            for _ in range(20)
        ]
        drive, truth = joined(strides, 1000, (0, 0), 0, rng)
        raw = drive * sosfiltfilt(band, rng.normal(size=drive.shape), axis=1)
        scores["raw"].append(border_f1(spans(raw), truth, 50))
        scores["envelopes"].append(border_f1(spans(bm.prepare.emg_envelope(raw)), truth, 50))
    print("walking EMG:", {kind: f"{np.mean(own):.2f}" for kind, own in scores.items()})

    for name in ("ering", "libras", "racket_sports"):
        gestures, f1s = np.load(data(f"gestures/{name}.npz")), []
        for label in np.unique(gestures["label"])[:4]:
            trials = list(gestures["trials"][gestures["label"] == label][:10])
            noise = 0.02 * np.std(trials)
            recording, truth = joined(trials, len(trials[0]) / 2, (0.2, 4), noise, rng)
            f1s.append(overlap_f1(spans(recording), truth))
        print(f"{name}: mean F1 {np.mean(f1s):.2f}", np.round(f1s, 2))


def left_out_repetitions():
    rng = np.random.default_rng(0)
    emg = np.load(data("emg-sit-to-stand/V_cycles.npy"))
    people = pd.read_csv(data("emg-sit-to-stand/cycle_metadata.csv"))["subject_id"]
    pickup, ering = (np.load(data(f"gestures/{name}.npz")) for name in ("pickup", "ering"))
    kinds = {
        "sit-to-stand EMG": ([emg[people == person] for person in people.unique()], 50),
        "pickup": ([pickup["trials"][pickup["label"] == k] for k in set(pickup["label"])], 100),
        "ERing, last two": ([ering["trials"][ering["label"] == k][:10] for k in (4, 5)], 32),
    }
    for name, (sets, rate) in kinds.items():
        scores = []
        for own in sets:
            trials = [trial[~np.isnan(trial).any(axis=1)] for trial in own]
            recording, truth = joined(trials, rate, (0.2, 4), 0.02 * np.nanstd(own), rng)
            scores.append(overlap_f1(spans(recording), truth))
        print(f"{name}: mean F1 {np.mean(scores):.2f}", np.round(scores, 2), flush=True)


def period(values):
    """The first lag at which the autocorrelation nears its highest peak, if that is over 0.5."""
    centred = zscore(values)
    lagged = sum(correlate(own, own)[len(own) - 1 :] for own in centred.T) / centred.size
    peaks, _ = find_peaks(lagged[: len(lagged) // 2], height=0.5, prominence=0.5)
    return peaks[lagged[peaks] >= 0.9 * lagged[peaks].max()][0] if len(peaks) else None


def left_out_rhythms():
    activities, cmu = pd.read_csv(data("cmu/86_activities.csv")), []
    for name, own in activities.groupby("recording"):
        cmu += np.split(np.loadtxt(data(f"cmu/{name}_four_angles.txt")), own["stop_frame"])[:-1]
    kinds = {"CMU 86": (cmu, 120)}
    kinds["BasicMotions"] = np.load(data("gestures/basic_motions.npz"))["trials"][::2], 10
    for name in ("hasc", "daily_1"):
        stream = np.load(data(f"streams/{name}.npz"))
        kinds[name] = np.split(stream["values"], stream["boundaries"]), float(stream["rate"])
    for name, (stretches, rate) in kinds.items():
        outcomes = Counter()
        for values in stretches:
            if len(values) > 2 * rate and (lag := period(values)):
                lengths = np.diff(spans(bm.as_trials(values, rate=rate)))
                octaves = abs(np.log2(np.median(lengths) / lag)) if len(lengths) else np.nan
                kind = {0: "same", 4: "half or twice"}.get(np.round(4 * octaves), "other")
                outcomes[kind if len(lengths) else "none"] += 1
        print(name, dict(outcomes), flush=True)


def simulated():
    kinds = {
        "default": {},
        "one sine": {"n_channels": 1, "harmonics": (1.0,)},
        "halves alike": {"harmonics": (0.3, 1.0)},
        "pace doubles": {"speed_up": 2.0},
        "noise as large as the cycle": {"noise": 1.0},
        "four cycles": {"n_cycles": 4},
    }
    for name, options in kinds.items():
        right, errors, covered, widths = 0, [], [], []
        for seed in range(10, 16):
            walk = cyclic_movement(**options, random_seed=seed)
            table, truth = cycle_table(walk), walk.attrs["boundaries"]
            if not len(table):
                continue
            right += abs(len(table) - len(truth)) <= 1
            edges = np.append(truth[:, 0], truth[-1, 1])
            inner = table[table["start"].between(edges[0], edges[-1])]
            phase = np.interp(inner["start"], edges, np.arange(len(edges)))
            landmark = np.angle(np.mean(np.exp(2j * np.pi * phase))) / (2 * np.pi)
            true = np.interp(np.round(phase - landmark) + landmark, np.arange(len(edges)), edges)
            errors += list(np.abs(inner["start"] - true) * 10)
            covered += list(np.round(true) == np.round(true).clip(*inner[INTERVAL].to_numpy().T))
            widths += list(np.diff(inner[INTERVAL])[:, 0] * 10)
        print(
            f"{name}: count within 1 in {right} of 6; median error {np.median(errors):.0f} ms;",
            f"{len(covered)} intervals of {np.median(widths):.0f} ms cover {np.mean(covered):.0%}",
        )


def simulated_pauses():
    """An end is held against the true time of the phase at which that end lies on average."""
    for noise in (0.05, 0.3):
        covered, widths = {"start": [], "stop": []}, []
        for seed in range(10, 16):
            lifts = cyclic_movement(12, duration=2, pauses=(0.3, 4), noise=noise, random_seed=seed)
            table, truth = cycle_table(lifts), lifts.attrs["boundaries"]
            truth = truth[np.abs(table[["start"]].to_numpy() - truth[:, 0]).argmin(axis=1)]
            start, duration = truth[:, 0], np.diff(truth)[:, 0]
            for end in covered:
                true = np.round(start + duration * np.mean((table[end] - start) / duration))
                covered[end] += list(
                    (table[f"{end}_lower"] <= true) & (true <= table[f"{end}_upper"])
                )
                widths += list(10 * (table[f"{end}_upper"] - table[f"{end}_lower"]))
        print(
            f"noise {noise}: {len(widths) // 2} of 72; intervals of {np.median(widths):.0f} ms",
            {end: f"{np.mean(own):.0%}" for end, own in covered.items()},
        )


def no_cycles():
    def filtered(values, order, cutoff, kind="low"):
        return sosfiltfilt(butter(order, cutoff, kind, fs=100, output="sos"), values, axis=0)

    kinds = {
        "white noise": lambda white: white,
        "random walk": lambda white: white.cumsum(axis=0),
        "low-passed, order 2": lambda white: filtered(white, 2, 2),
        "low-passed, order 4": lambda white: filtered(white, 4, 2),
        "its velocity": lambda white: np.diff(filtered(white, 4, 2), axis=0),
        "band-passed": lambda white: filtered(white, 4, (0.5, 3), "band"),
        "sway": lambda white: filtered(lfilter([1], [1, -1.97, 0.9704], white, axis=0), 4, 5),
    }
    sizes = list(product((1, 3), (10, 60, 300)))  # channels and seconds
    rng = np.random.default_rng(10)
    for name, colour in kinds.items():
        noises = (colour(rng.normal(size=(100 * t + 400, n)))[200:-200] for n, t in sizes)
        print(name, [len(spans(bm.as_trials(own, rate=100))) for own in noises], flush=True)
    for seconds in (10, 20, 60):  # the hardest kind, on one channel
        whites = rng.normal(size=(10, 100 * seconds + 400, 1))
        counts = [len(spans(filtered(white, 4, 2)[200:-200], 100)) for white in whites]
        print(f"low-passed, order 4, {seconds} s", counts, flush=True)
    cases = list(product((1, 3, 12), (10, 11)))  # channels and seed
    reaches = (bm.simulate.minimum_jerk(n_channels=n, random_seed=seed) for n, seed in cases)
    print("reaches", [len(spans(own)) for own in reaches])
    time, counts = np.linspace(0, 1, 200)[:, None], []
    shapes = np.sin(np.pi * time) ** 2 * np.cos(np.pi * time * np.arange(4))
    for n_channels, _ in cases:
        gestures = list(shapes @ rng.normal(size=(12, 4, n_channels)))
        counts.append(len(spans(joined(gestures, 100, (0.2, 4), 0.01, rng)[0])))
    print("random gestures between rests", counts)


def hour():
    """Run this one by itself, since the peak memory is that of the whole process."""
    bm.segment(cyclic_movement(5, random_seed=0), "cycle", progressbar=False)  # loads the kernels
    walk = cyclic_movement(3270, 12, rate=120, random_seed=0)
    start = time.perf_counter()
    found = bm.segment(walk, "cycle", random_seed=0, progressbar=False)
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    n_cycles = int((found["segments"]["label"] == 0).sum())
    print(f"{walk.shape[1]:,} frames: {n_cycles:,} cycles, {seconds:.1f} s, {peak / 1024:.0f} MB")


if __name__ == "__main__":
    real = gait, repetitions, without_pauses, few_repetitions, several_people, other_kinds
    left_out = left_out_repetitions, left_out_rhythms
    studies = {
        f.__name__: f for f in (*real, *left_out, simulated, simulated_pauses, no_cycles, hour)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", choices=list(studies))
    for study in parser.parse_args().studies or list(studies)[:-1]:
        print(f"## {study}", flush=True)
        studies[study]()
