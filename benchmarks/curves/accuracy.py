"""False positives, coverage and power of the regression, on studies from other generators.

python -m benchmarks.curves.accuracy [TABLE ...] [--runs N] [--seed FIRST]
"""

import argparse
from itertools import product

import numpy as np
import spm1d

import bayesmotion as bm
from bayesmotion.curves.estimates import Reading
from bayesmotion.curves.fit import fit_outcome
from bayesmotion.curves.formulas import table_of, with_people
from bayesmotion.curves.study import PhasedTrials, phases_for
from benchmarks.curves.studies import GENERATORS, Study, bump, four_conditions


def effect_of_x(trials):
    """What `bm.regress(trials, "x")["effects"]` holds for `x`, without the draws and the rest."""
    table, curves = table_of(trials), PhasedTrials.of(trials, phases_for(trials, None))
    outcome = curves.outcome(with_people("x", table, "subject"), table, bm.CurvePriors())
    marginals = curves.in_units(fit_outcome(outcome).marginals, outcome.design)
    return Reading().estimates(marginals.student(np.eye(2)[1]), curves.grid)


def show(*cells):
    texts = (f"{cell:.1%}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def design_of(study):
    return "within" if study.within else "between"


def nulls(seeds):
    """How often anything `differs` in an unbalanced study with no effect, and by generator."""
    show("channels", "people", "design", "all", *(GENERATORS[s % 4].__name__ for s in seeds[:4]))
    for n_channels, n_frames in (1, 41), (10, 31), (100, 15):
        for n_people, within in product((12, 4, 30, 6), (False, True)):
            study = Study(n_people, n_channels, within, n_frames=n_frames)
            alarms = [effect_of_x(study.simulate(s))["differs"].any().item() for s in seeds]
            by_generator = (np.mean(alarms[k :: len(GENERATORS)]) for k in range(len(GENERATORS)))
            show(n_channels, n_people, design_of(study), np.mean(alarms), *by_generator)


def recorded():
    """Real trials at 25 phases, each set with a `subject` coordinate."""
    forces = spm1d.data.mv1d.hotellings2.Besier2009muscleforces().YB
    sets = {
        "squats, 24 angles": bm.datasets.uiprmd(
            "deep_squat", technique="correct", progressbar=False
        ),
        "sit-to-stand, 12 muscles": bm.datasets.emg_sit_to_stand(progressbar=False),
        "walking, 10 muscle forces": bm.as_trials(forces, subject=np.arange(len(forces))),
    }
    return {name: bm.prepare.normalise_time(trials, 25) for name, trials in sets.items()}


def permutations(seeds):
    """How often anything `differs` between two random groups of real people."""
    for name, trials in recorded().items():
        people, rates = np.unique(trials["subject"]), []
        for size in 4, 6, min(len(people), 16):
            alarms = []
            for seed in seeds:
                chosen = np.random.default_rng(seed).choice(people, size, replace=False)
                own = trials[np.isin(trials["subject"], chosen)]
                own = own.assign_coords(x=1 * own["subject"].isin(chosen[: size // 2]))
                alarms.append(effect_of_x(own)["differs"].any().item())
            rates.append(np.mean(alarms))
        show(name, *rates)


def coverage(seeds):
    """How often the interval at a phase holds a planted bump, and the band the whole of it."""
    for n_people, within in product((4, 6, 12, 30), (False, True)):
        study, inside, whole = Study(n_people, 1, within), [], []
        for seed in seeds:
            effect = effect_of_x(study.simulate(seed, effect=1.5)).isel(channel=0)
            truth = 1.5 * bump(effect["phase"])
            inside.append(((effect["lower"] < truth) & (truth < effect["upper"])).mean())
            whole.append(((effect["band_lower"] < truth) & (truth < effect["band_upper"])).all())
        show(n_people, design_of(study), np.mean(inside), np.mean(whole))


def conditions(seeds):
    """With no effect: how often any of four conditions `differs`, and the last's coverage."""
    responses = {
        "alike in each condition": 0.5 * np.eye(4),
        "in the last condition only": np.eye(4)[3:],
        "in proportion to the condition": np.linspace(-1, 1, 4)[None],
    }
    for (name, response), repeated in product(responses.items(), (True, False)):
        alarms, inside = [], []
        for seed in seeds:
            fit = bm.regress(four_conditions(seed, response, repeated), "x", draws=2, loo=None)
            last = fit["effects"].sel(term="x[3]")
            alarms.append(fit["effects/differs"].any().item())
            inside.append(((last["lower"] < 0) & (last["upper"] > 0)).mean())
        show(name, "1 to 10" if repeated else 1, np.mean(alarms), np.mean(inside))


def spm_statistic(trials, within):
    """spm1d's largest t on people's means, over its threshold at 10%."""
    means = [
        trials[trials["x"] == x].isel(channel=0).groupby("subject").mean().values for x in (0, 1)
    ]
    test = (
        spm1d.stats.ttest_paired(*means) if within else spm1d.stats.ttest2(*means, equal_var=True)
    )
    return np.abs(test.z).max() / test.inference(0.1, two_tailed=True).zstar


def power(seeds):
    """Each method's threshold is set on the same studies without the bump, to pass 10% of them."""
    for (n_people, within), balanced in product(
        [(12, False), (12, True), (24, False)], (True, False)
    ):
        study = Study(n_people, 1, within, balanced)
        size = (0.55 if within else 0.95) * np.sqrt(12 / n_people)
        null, planted = (
            np.array(
                [
                    [effect_of_x(trials)["probability"], spm_statistic(trials, within)]
                    for trials in (study.simulate(seed, effect) for seed in seeds)
                ]
            )
            for effect in (0.0, size)
        )
        found = (planted > np.quantile(null, 0.9, axis=0)).mean(axis=0)
        show(n_people, design_of(study), "balanced" if balanced else "unbalanced", *found)


def nuts(seeds):
    """The largest gap between the means in NUTS' SDs, and the range of the ratio of the spreads."""
    for n_people, within in product((4, 12, 30), (False, True)):
        gaps, ratios = [], []
        for seed in seeds[:4]:
            trials = Study(n_people, 1, within, n_frames=8).simulate(seed, effect=1.0)
            options = {"draws": 2000, "chains": 2, "random_seed": seed, "progressbar": False}
            fast, sampled = (
                bm.regress(trials, "x", method=method, **options)["posterior/effect"].values[
                    :, :, 1
                ]
                for method in ("laplace", "nuts")
            )
            over = 0, 1
            gaps.append(abs(fast.mean(over) - sampled.mean(over)) / sampled.std(over))
            widths = [
                np.diff(np.quantile(d, [0.05, 0.95], over), axis=0)[0] for d in (fast, sampled)
            ]
            ratios.append([fast.std(over) / sampled.std(over), widths[0] / widths[1]])
        spans = [f"{r.min():.2f} to {r.max():.2f}" for r in np.swapaxes(ratios, 0, 1)]
        show(n_people, "within" if within else "between", f"{np.max(gaps):.2f}", *spans)


if __name__ == "__main__":
    every = nulls, permutations, conditions, coverage, power, nuts
    tables = {table.__name__: table for table in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=list(tables))
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=5000)
    options = parser.parse_args()
    for table in options.tables or tables:
        tables[table](range(options.seed, options.seed + options.runs))
