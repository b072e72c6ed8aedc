"""The accuracy, time and memory of `segment(scale="cycle")`, as in docs/accuracy/cycles.md.

Usage: python -m benchmarks.segmentation.cycles [STUDY ...]
The studies gait, repetitions and other_kinds need BAYESMOTION_DATA, the folder of real recordings.
"""

import argparse
import os
import resource
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import loadmat
from scipy.signal import butter, sosfiltfilt

import bayesmotion as bm
from bayesmotion.simulate import cyclic_movement

BODY = [first + axis for first in (21, 30, 45, 48, 57, 60, 69, 72) for axis in range(3)]


def data(name):
    return Path(os.environ["BAYESMOTION_DATA"], name)


def cycle_table(recording):
    found = bm.segment(recording, "cycle", draws=200, random_seed=0, progressbar=False)
    return bm.segment_table(found).query("label == 0")


def spans(recording):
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
        found = spans(bm.as_trials(values, rate=204.8))
        f1 = border_f1(found, truth, 0.05 * 204.8)
        print(f"{foot}, {channels}: {len(found)} of {len(truth)} strides, F1 {f1:.3f}")


def repetitions():
    for technique, movement in product(("", "_inc"), (1, 2)):
        scores = []
        for subject in range(1, 11):
            name = f"uiprmd/m{movement:02}_s{subject:02}_e{{:02}}_angles{technique}.txt.gz"
            trials = [
                np.loadtxt(data(name.format(take)), delimiter=",", usecols=BODY)
                for take in range(1, 11)
            ]
            rng = np.random.default_rng([movement, subject])
            recording, truth = joined(trials, 100, (0.2, 4), 0.1, rng)
            scores.append(overlap_f1(spans(recording), truth))
        print(f"m{movement:02}{technique}: mean F1 {np.mean(scores):.3f}", np.round(scores, 2))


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
        right, errors, covered = 0, [], []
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
            covered += list((inner["start_lower"] <= true) & (true <= inner["start_upper"]))
        print(
            f"{name}: count within 1 in {right} of 6; median error {np.median(errors):.0f} ms;",
            f"intervals cover {np.mean(covered):.0%} of {len(covered)}",
        )


def no_cycles():
    def filtered(order):
        sections = butter(order, 2, fs=100, output="sos")
        return lambda white: sosfiltfilt(sections, white, axis=0)

    kinds = {
        "white noise": lambda white: white,
        "random walk": lambda white: white.cumsum(axis=0),
        "low-passed, order 2": filtered(2),
        "low-passed, order 4": filtered(4),
    }
    for n_channels in (1, 3, 12):
        counts = {name: [] for name in [*kinds, "reaches"]}
        for seed in range(10, 14):
            white = np.random.default_rng(seed).normal(size=(3400, n_channels))
            for name, colour in kinds.items():
                counts[name].append(len(spans(bm.as_trials(colour(white)[200:-200], rate=100))))
            reaches = bm.simulate.minimum_jerk(n_channels=n_channels, random_seed=seed)
            counts["reaches"].append(len(spans(reaches)))
        print(f"{n_channels} channels, cycles found:", counts)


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
    studies = {f.__name__: f for f in (gait, repetitions, other_kinds, simulated, no_cycles, hour)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", choices=list(studies))
    for study in parser.parse_args().studies or list(studies)[:-1]:
        print(f"## {study}", flush=True)
        studies[study]()
