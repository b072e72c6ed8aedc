"""What Choudry's thesis reads from its figures, on simulated data.

python -m benchmarks.papers.figures [NAME ...] [--figure FILE.png]
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from itertools import product

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from sklearn.metrics import adjusted_rand_score, roc_auc_score

import bayesmotion as bm
from bayesmotion.gpdm.kernels.prediction import LearntGPDM
from bayesmotion.strategies.published.divisive import divide_curves
from bayesmotion.strategies.published.space import within_one
from benchmarks.papers.causes import BASE, case, fitted_gpdm, gpdm
from benchmarks.papers.studies import SEED, four_directions, squats_and_stoops
from benchmarks.papers.thesis import METHODS
from benchmarks.strategies.accuracy import best_node_f1
from benchmarks.strategies.baselines import Rows, accuracy, labels

find, literal = METHODS["published"], METHODS["literal"]
jcv = partial(METHODS["jcv"], n_strategies=2)
squats = partial(squats_and_stoops, "angles", True)


def paths_of(found: xr.DataTree) -> np.ndarray:
    """The root's `(trial, time, dim)` latents."""
    return found["nodes/0/latent"].values.reshape(len(labels(found)), BASE.n_frames, -1)


def correlations() -> Rows:
    """Table 5.2: the second half of four noise-free reaches."""
    ends = product((0.99, 0.5), ("up", "down"))
    half = bm.as_trials([bm.simulate.two_link(d, 0, 1, strategy=s).values[0, 30:] for d, s in ends])
    latent = find(half, n_latent=2)["nodes/0/latent"].values.reshape(-1, 2)
    table = np.corrcoef(latent.T, half.values.reshape(-1, 2).T)[:2, 2:]
    yield "latent by angle", str(abs(table).round(2).tolist())


def covariance_limit() -> Rows:
    """Fig. 5.9: how well the general HMM's likelihood alone tells elbow up from elbow down."""
    arms = [bm.simulate.two_link(0.5, 0.1, random_seed=SEED + seed) for seed in range(20)]
    cases = [case(trials, "strategy") for trials in arms]
    spaces = [within_one(gpdm(own.curves()))[0] for own in cases]
    for floor in (0.001, 0.01, 0.1, 1, 10):
        method = bm.PublishedMethod(covariance_floor=floor)
        scores = [method.score(paths, [method.train(paths)])[:, 0] for paths in spaces]
        pairs = list(zip(cases, scores, strict=True))
        areas = np.array([roc_auc_score(own.truth, score) for own, score in pairs])
        areas = np.maximum(areas, 1 - areas)
        gaps = [abs(s[own.truth == 0].mean() - s[own.truth == 1].mean()) for own, s in pairs]
        text = f"AUC {areas.mean():.2f}, worst {areas.min():.2f}, gap {np.median(gaps):.2g} nats"
        yield f"limit {floor}", text


def stances() -> Rows:
    """Figs. 5.12 and 5.14: the squats' two stances as nodes, and the joint that differs most."""
    for output, calibrated in (("angles", True), ("angles", False), ("segments", True)):
        scores = []
        for trials in (squats_and_stoops(output, calibrated, seed) for seed in range(10)):
            member = find(trials, max_depth=2)["tree/member"].values
            squat = trials["strategy"].values == "squat"
            scores.append(best_node_f1(member[:, squat], trials["stance"].values[squat]))
        text = f"F1 {np.mean(scores):.2f}, exact in {scores.count(1)} of {len(scores)}"
        yield f"stances as {output}, {calibrated=}", text
    compared = (bm.compare_strategies(find(squats(s)), 0, 1, random_seed=0) for s in range(5))
    yield "joints", ", ".join(own["included"].idxmax().item() for own in compared)


def latents() -> Rows:
    """Figs. 5.13 and 5.15: each latent's share of the variance, and its most correlated channel."""
    for seed in range(3):
        latent = paths_of(find(squats(seed)))
        shares = latent.var(axis=(0, 1)) / latent.var(axis=(0, 1)).sum()
        table = bm.correlate_latents(find(squats_and_stoops("segments", True, seed)))
        rows = abs(table["correlation"]).transpose("latent_dim", ...)
        named = ", ".join(f"{row.idxmax().item()} {row.max():.2f}" for row in rows)
        yield f"seed {seed}", f"shares {shares.round(2)}; as segments, {named}"


def free_technique() -> Rows:
    """Figs. 5.35, 5.36 and 5.38: one direction's lifts, each a squat or a stoop by choice."""
    for seed in range(3):
        trials = four_directions("angles", True, seed, "free")
        own = trials[trials["direction"].values == "left-to-left"]
        found, stoop = find(own, n_strategies=2), own["strategy"].values == "stoop"
        means = paths_of(found).mean(axis=1)
        strengths = abs(np.corrcoef(stoop, means.T)[0, 1:])
        joint = bm.compare_extremes(found, latent_dim=int(strengths.argmax()))["included"].idxmax()
        called = labels(found) == np.bincount(labels(found)[stoop]).argmax()
        shares = [called[own["brace"].values == value].mean() for value in np.unique(own["brace"])]
        text = f"latent {strengths.argmax() + 1} follows stooping ({strengths.max():.2f})"
        text += f", its extremes differ most at {joint.item()}"
        yield f"seed {seed}", f"{text}; stoops by brace {np.round(shares, 2)}"


def joint_contributions() -> Rows:
    """Fig. 5.4 over 5 data sets, and the four variants of Table 5.6 over 10."""
    for v in (0.05, 0.1, 0.15, 0.2):
        arms = [bm.simulate.two_link(0.75, v, random_seed=SEED + seed) for seed in range(5)]
        scores = [accuracy(labels(jcv(own)), own["strategy"]) for own in arms]
        yield f"d = 0.75, v = {v}", f"{np.mean(scores):.1%}"
    for by, axes in product(("dof", "joint"), ("yz", "xyz")):
        chain = {"by": by, "axes": axes, "end_effector": "neck", "fixed": "right_toe"}
        sets = map(squats, range(10))
        scores = [accuracy(labels(jcv(own, **chain)), own["strategy"]) for own in sets]
        yield f"squats, by {by}, axes {axes}", f"{np.mean(scores):.1%}"


def synergies() -> Rows:
    """Figs. 5.5, 5.23, 5.41 and 5.42, each on 3 data sets."""
    extract = METHODS["synergies"]
    for seed in range(3):
        trials = four_directions("angles", True, seed)
        own = trials[trials["direction"].values == "left-to-left"]
        studies = bm.simulate.two_link(random_seed=SEED + seed), squats(seed), trials
        weights = [extract(study)["synergies/weights"] for study in studies]
        squatting = weights[1][squats(seed)["strategy"].values == "squat", 0].mean("trial")
        counts = [table.sizes["synergy"] for table in weights]
        people = adjusted_rand_score(labels(extract(own, n_strategies=10)), own["subject"])
        text = f"{counts} synergies; first of squats peaks at {squatting.idxmax().item()}"
        yield f"seed {seed}", f"{text}; ARI with people in one direction {people:.2f}"


def dimension() -> Rows:
    """Figs. 5.25 and 5.26: training error, CPU time and the clusters' spread, over 5 data sets."""
    for n_latent in range(2, 8):
        rows = []
        for curves in (case(squats(seed), "strategy").curves() for seed in range(5)):
            start = time.process_time()
            posterior, fit = fitted_gpdm(curves, n_latent=n_latent)
            seconds = time.process_time() - start
            mean = LearntGPDM.at(posterior, fit.point).mapping.moments(fit.latent)[0]
            paths = fit.latent.reshape(*curves.shape[:2], -1)
            found = divide_curves(within_one(paths)[0], BASE, 2).labels
            centres = np.array([paths[found == k].mean(axis=0) for k in range(2)])
            spread = np.linalg.norm(paths - centres[found], axis=2).mean()
            rows.append([np.std(np.concatenate(curves) - mean), seconds, spread])
        text = "error {:.3f} SD, {:.2f} s, distance {:.2f}".format(*np.mean(rows, axis=0))
        yield f"{n_latent} dimensions", text


def tree() -> Rows:
    """Figs. 5.28, 5.30 and 5.44: the tree of 480 lifts with the count not given, 3 data sets."""
    for seed in range(3):
        trials = four_directions("angles", True, seed)
        found = literal(trials, max_depth=2)
        score = best_node_f1(found["tree/member"].values, trials["direction"])
        yield "top; F1 of directions", f"{labels(found).max() + 1}; {score:.2f}"
        own = trials[trials["direction"].values == "left-to-left"]
        member = literal(own, max_depth=6)["tree/member"].values
        yield "F1 of people in one direction", f"{best_node_f1(member, own['subject']):.2f}"
        ratio = bm.compare_latent_spaces(literal(trials, n_strategies=4), node=1)["ratio"]
        yield "local error over global", f"{ratio.item():.2f}"


def timings() -> Rows:
    """Figs. 5.8, 5.11, 5.24 and 5.43: CPU seconds for the top level, after a first call."""
    studies = {
        "two-link": (bm.simulate.two_link(random_seed=SEED), 2),
        "squat and stoop": (squats(0), 2),
        "directions": (four_directions("angles", True, 0), 4),
    }
    for name, (study, (trials, count)) in product(list(METHODS)[:4], studies.items()):
        METHODS[name](trials[:12], n_strategies=2)
        start = time.process_time()
        METHODS[name](trials, n_strategies=count)
        yield f"{name}, {study}", f"{time.process_time() - start:.2f} s"


def draw(path: str) -> None:
    """Figs. 5.2, 5.13, 5.16, 5.29 and 5.31: the latent paths, coloured by their true class."""
    turning = four_directions("angles", True, 0)
    one = turning[turning["direction"].values == "left-to-left"]
    panels: list[tuple[str, xr.DataArray, str, tuple[int, int]]] = [
        ("5.2", bm.simulate.two_link(0.5, 0.05, random_seed=SEED), "strategy", (0, 1)),
        ("5.13", squats(0), "strategy", (0, 1)),
        ("5.29", turning, "direction", (0, 1)),
        ("5.29", turning, "direction", (1, 2)),
        ("5.31", one, "subject", (0, 1)),
        ("5.31", one, "subject", (1, 2)),
    ]
    figure, axes = plt.subplots(2, 3, figsize=(11, 7), layout="constrained")
    for ax, (number, trials, label, dims) in zip(axes.T.flat, panels, strict=True):
        paths = paths_of((find if label == "strategy" else literal)(trials))
        for k, name in enumerate(np.unique(trials[label])):
            own = paths[trials[label].values == name][..., dims].T
            ax.plot(*own, color=f"C{k}", alpha=0.35, linewidth=0.6)
            ax.plot([], color=f"C{k}", label=name)
        ax.set(title=f"Fig. {number}, by {label}", xlabel=f"Latent {dims[0] + 1}")
        ax.set_ylabel(f"Latent {dims[1] + 1}")
        if label != "subject":
            ax.legend(fontsize="small")
    figure.savefig(path, dpi=80)


if __name__ == "__main__":
    every = [correlations, covariance_limit, stances, latents, dimension, tree, free_technique]
    every += [joint_contributions, synergies, timings]
    figures: dict[str, Callable[[], Rows]] = {figure.__name__: figure for figure in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", nargs="*", choices=list(figures))
    parser.add_argument("--figure")
    options = parser.parse_args()
    if options.figure:
        draw(options.figure)
    for figure in options.figures or figures:
        for what, value in figures[figure]():
            print(f"{figure}: {what}: {value}", flush=True)
