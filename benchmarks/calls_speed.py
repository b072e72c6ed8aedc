"""Every other public function and command, on a small and a large input.

A call is timed twice if it is short: the first time also imports and loads what it needs. Memory
is traced on the short calls only. Names on the command line choose among the groups.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

import bayesmotion as bm
from benchmarks import timing

QUIET = timing.QUIET
SHORT = 0.0 if timing.QUICK else 1.0  # seconds


class Calls:
    """Runs public calls by name, and keeps their timings."""

    def __init__(self) -> None:
        self.timings: dict[str, timing.Timing] = {}

    def timed(self, label: str, call: Callable[[], Any]) -> Any:
        results = []
        first = timing.seconds(lambda: results.append(call()))
        self.timings[label] = timing.Timing(first)
        if first < SHORT:
            self.timings[label] = timing.Timing(timing.seconds(call), first, timing.memory(call))
        return results[0]

    def __call__(self, name: str, *arguments: Any, **options: Any) -> Any:
        """`name` is a path below the package, and any words after it are for the table."""
        function = attrgetter(name.split()[0])(bm)

        def call() -> Any:
            result = function(*arguments, **options)
            for number in plt.get_fignums():
                plt.figure(number).canvas.draw()
            plt.close("all")
            return result

        return self.timed(name, call)

    def each(self, names: str, *arguments: Any) -> None:
        for name in names.split():
            self(name, *arguments)

    def fit(self, model: Any, trials: Any, method: str = "map") -> Any:
        label = f"{type(model).__name__}.fit {method}"
        return self.timed(label, partial(model.fit, trials, method, **QUIET))

    def results(self, kind: str, result: Any) -> None:
        self(f"summary {kind}", result)
        self(f"save {kind}", result, "result.nc")
        self(f"load {kind}", "result.nc")
        self(f"report {kind}", result, "page.html")

    def command(self, *words: str) -> None:
        command = [Path(sys.executable).with_name("bayesmotion"), *words, "--seed", "0", "-q"]
        run = partial(subprocess.run, command, check=True, capture_output=True)
        self.timings[f"bayesmotion {words[0]}"] = timing.Timing(timing.seconds(run))


def trials(run: Calls, large: bool) -> str:
    n = 2400 if large else 24
    lifts = run("simulate.lifts", n // 6, 6, random_seed=11)
    run("simulate.two_link", n_trials=n, random_seed=11)
    run("simulate.minimum_jerk", n, random_seed=11)
    run("simulate.mixture", n_trials=n, random_seed=11)
    run("as_trials", list(lifts.values))
    run.each("events_of prepare.smooth prepare.normalise_time prepare.remove_place", lifts)
    run("prepare.resample", lifts, 40)
    run("prepare.mirror", lifts, negate=[])
    run("prepare.fill_gaps", lifts.where(np.arange(lifts.shape[1])[:, None] % 30 != 7))
    emg = bm.as_trials(np.random.default_rng(11).normal(size=(n, 1000, 8)), rate=1000)
    run("prepare.emg_envelope", emg)
    run("write", lifts[: n // 4], "lifts.csv")
    run("read", "lifts.csv")
    return f"{n:,} lifts, of which a quarter are written and read"


def strategies(run: Calls, large: bool) -> str:
    n_subjects = 40 if large else 5
    lifts = bm.simulate.lifts(n_subjects, 3, strategy="free", brace=True, random_seed=12)
    found = run("find_strategies", lifts, n_strategies=2, **QUIET)
    run.results("strategies", found)
    run("classify", found, lifts)
    run.each("trial_table cluster_coherence compare_extremes plot_tree plot_latent", found)
    comparison = run("compare_strategies", found)
    run.each("plot_differences plot_joint_differences", comparison)
    run("compare_nodes", found, 1, 2)
    run("compare_groups", lifts, "brace")
    run("compare_latent_spaces", found, 1)
    run("plot_correlations", run("correlate_latents", found))
    run.each("plot_exemplars plot_poses animate", run("exemplars", found))
    run("plot_subjects", run("compare_subjects", lifts))
    run("plot_effects", run("strategy_effects", found, "brace", **QUIET))
    run("effects_model", found, "brace")
    run("plot_embedding", run("kinematic_synergies", lifts, **QUIET))
    run("jcv", lifts, **QUIET)
    run("find_strategies published", lifts[: 60 if large else 12], method="published", **QUIET)
    run.fit(bm.StrategyMixture(2), lifts)
    bm.save(lifts, "lifts.nc")
    run.command("strategies", "lifts.nc", "-o", "found.nc")
    if not large:
        run.command("demo", "-o", "demo")
    return f"{len(lifts)} lifts, and {60 if large else 12} by the published method"


def segmentation(run: Calls, large: bool) -> str:
    stream = bm.simulate.minimum_jerk(200 if large else 10, random_seed=13)
    moves, reference = run("segment", stream, **QUIET), stream.attrs["boundaries"]
    run.results("segments", moves)
    run.each("segment_table key_poses plot_segments plot_key_poses", moves)
    run.each("plot_segment_count plot_segment_order", moves)
    run("cut", stream, moves)
    run("export_segments", moves, "moves.csv")
    run("reconstruct", run("compress", moves))
    run("score_boundaries", moves, reference)
    run("hit_analysis", stream, reference, orders=[1, 5], **QUIET)
    run.fit(bm.BayesianBinning(4, covariance="diagonal", max_duration=2.5), stream[:, :4800])
    bm.save(stream, "stream.nc")
    run.command("segment", "stream.nc", "-o", "moves.nc")
    return f"{stream.shape[1]:,} frames, and up to 4,800 for the model"


def primitives(run: Calls, large: bool) -> str:
    n = 100 if large else 5
    mixed, truth = bm.simulate.mixture("amm", 3, n_trials=n, return_truth=True, random_seed=14)
    found = run("select_model", mixed, orders=[2, 3], **QUIET)
    run.results("selection", found)
    run.each("plot_criteria plot_probabilities", found)
    fit = run("extract_primitives", mixed, "amm", 3, **QUIET)
    run.each("plot_sources plot_weights plot_delays primitives.reconstruct", fit)
    run("project_primitives", fit, mixed)
    run("match_primitives", truth, fit)
    run("held_out_likelihood", bm.SIM(3), mixed, 3, **QUIET)
    for model in (bm.PPCA(3), bm.ICA(3), bm.SIM(3), bm.AMM(3)):
        run.fit(model, mixed)
    for model in (bm.NMF(3), bm.SpaceByTime(3, 3), bm.TimeVaryingSynergies(2)):
        run.fit(model, abs(mixed))
    grid = {"n_sources": 2, "families": ["ppca", "sim"], "orders": [1, 2, 3], "n_trials": 5}
    study = run("order_study", ["ppca", "sim"], 0.15, 5 if large else 1, **grid, **QUIET)
    run.each("plot_confusion plot_recovery", study)
    bm.save(mixed, "mixed.nc")
    run.command("primitives", "mixed.nc", "-o", "found.nc", "--orders", "2,3")
    return f"{10 * n:,} signals"


def models(run: Calls, large: bool) -> str:
    lifts = bm.simulate.lifts(40 if large else 2, 6, strategy="squat", random_seed=15)
    few = lifts.isel(channel=[0, 3, 6])
    hmm = run.fit(bm.HMM(8), few, "laplace")
    run.results("HMM", hmm)
    run.timed("HMM.fit auto", partial(bm.HMM("auto").fit, few, **QUIET))
    run.each("hmm.mean_trajectory plot_states", hmm)
    run("hmm.decode", hmm, few)
    run("hmm.generate", hmm, len(lifts))
    run("hmm.distance", hmm, hmm)
    lifts = lifts[:24, ::2] if large else lifts[:4, ::4]
    gpdm = run.fit(bm.GPDM(3), lifts)
    run("gpdm.reconstruct", gpdm, progressbar=False)
    run("gpdm.project", gpdm, lifts, progressbar=False)
    run("gpdm.mean_trajectory", gpdm)
    run("gpdm.generate", gpdm, len(lifts))
    run("gpdm.kfold", gpdm, 2, progressbar=False)
    return f"{len(few)} lifts for the HMM, and {int(lifts['n_frames'].sum()):,} frames for the GPDM"


def cells(taken: timing.Timing | None) -> str:
    if taken is None:
        return " | | "
    memory = "" if np.isnan(taken.memory) else f"{taken.memory / 1e6:,.0f} MB"
    return f"{timing.shown(taken.median)} | {timing.shown(taken.first)} | {memory}"


def main() -> None:
    groups = {g.__name__: g for g in (trials, strategies, segmentation, primitives, models)}
    plt.switch_backend("Agg")
    for name in [word for word in sys.argv[1:] if word in groups] or groups:
        small, large = Calls(), Calls()
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            print(f"\nSmall: {groups[name](small, False)}.")
            if not timing.QUICK:
                print(f"Large: {groups[name](large, True)}.")
        print(f"\n| {name} | small | first call | memory | large | first call | memory |")
        print("|---|---|---|---|---|---|---|")
        for label, taken in small.timings.items():
            print(f"| {label} | {cells(taken)} | {cells(large.timings.get(label))} |", flush=True)


if __name__ == "__main__":
    main()
