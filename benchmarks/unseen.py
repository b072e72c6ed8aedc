"""Accuracy and time beside the peers, on real recordings that played no part in any design.

python -m benchmarks.unseen [TASK...]

The recordings come with the packages seglearn, aeon and spm1d. Do not choose a default by them.
"""

import sys
from collections import defaultdict

import numpy as np
import ruptures
import spm1d
from scipy.ndimage import gaussian_filter1d
from scipy.signal import correlate, find_peaks
from seglearn.datasets import load_watch
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import StandardScaler

import bayesmotion as bm
from benchmarks import timing
from benchmarks.segmentation.scoring import f1

RATE, REPETITIONS = 50, 20


def watch():
    """Each of ten people's seven shoulder exercises with the right arm, from a smartwatch."""
    data = load_watch()
    sets = zip(data["subject"], data["side"], data["y"], data["X"], strict=True)
    people = defaultdict(dict)
    for subject, side, exercise, values in sets:
        if side == 1:
            people[subject][exercise] = values
    return [[own[exercise] for exercise in sorted(own)] for own in people.values()]


def standardised(values):
    axes = tuple(range(values.ndim - 1))
    return (values - values.mean(axis=axes)) / values.std(axis=axes)


def compare(task, measure, methods, cases):
    """Print each method's mean score and whole time, after a call that compiles its kernels."""
    cases = cases[:2] if timing.QUICK else cases
    for name, score in methods.items():
        score(*cases[0])
        scores = []
        taken = timing.seconds(lambda s=score, into=scores: into.extend(s(*c) for c in cases))
        cells = task, len(cases), measure, name, f"{np.mean(scores):.2f}", timing.shown(taken)
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


def cycles():
    """The protocol asked for 20 repetitions, and the recordings have no finer labels."""

    def ours(values):
        found = bm.segment(bm.as_trials(values[None], rate=RATE), "cycle", **timing.QUIET)
        return (found["segments/label"].values == 0).sum()

    def peaks(values):
        smooth = gaussian_filter1d(standardised(values), RATE / 10, axis=0)
        axis = np.linalg.svd(smooth, full_matrices=False)[0][:, 0]
        similarity = correlate(axis, axis)[len(axis) - 1 :]
        lags = find_peaks(similarity)[0]
        period = lags[similarity[lags].argmax()]
        return len(find_peaks(axis, distance=0.6 * period, prominence=axis.std())[0])

    methods = {"bayesmotion": ours, "SciPy's peaks, a period apart": peaks}
    scores = {n: lambda v, c=count: abs(c(v) - REPETITIONS) <= 2 for n, count in methods.items()}
    cases = [(values,) for person in watch() for values in person]
    compare("Repetitions", "count within 2", scores, cases)


def activities():
    """A person's seven exercises in a random order. A hit lies within two seconds."""

    def ours(values, truth):
        found = bm.segment(bm.as_trials(values[None], rate=RATE), "activity", **timing.QUIET)
        return f1(found["segments/start"].values[1:], truth, 2 * RATE)

    def kernel(values, truth):
        ends = ruptures.KernelCPD("rbf").fit(standardised(values[::2])).predict(len(truth))
        return f1(2 * np.array(ends[:-1]), truth, 2 * RATE)

    rng, cases = np.random.default_rng(0), []
    for person in watch():
        parts = [person[k] for k in rng.permutation(len(person))]
        cases.append((np.vstack(parts), np.cumsum([len(part) for part in parts])[:-1]))
    compare("Activities", "F1", {"bayesmotion": ours, "ruptures, told the count": kernel}, cases)


def strategies():
    """Six stretches of three seconds from each of a person's exercises; and aeon's GunPoint."""
    from aeon.clustering import KASBA
    from aeon.datasets import load_gunpoint
    from aeon.transformations.collection.convolution_based import MiniRocket

    def ours(values, count):
        found = bm.find_strategies(values, n_strategies=count, max_depth=1, **timing.QUIET)
        return found["strategies/label"].values

    def rocket(values, count):
        features = MiniRocket(random_state=0).fit_transform(standardised(values).mT.copy())
        means = KMeans(count, n_init=10, random_state=0)
        return means.fit_predict(StandardScaler().fit_transform(features))

    methods = {
        "bayesmotion, not told the count": lambda values, count: ours(values, None),
        "bayesmotion, told": ours,
        "MiniRocket with k-means, told": rocket,
        "KASBA, told": lambda values, count: KASBA(count, random_state=0).fit_predict(
            standardised(values).mT.copy()
        ),
    }
    scores = {
        name: lambda values, truth, m=method: adjusted_rand_score(truth, m(values, len(set(truth))))
        for name, method in methods.items()
    }
    cases = [
        (np.vstack([v[: 18 * RATE].reshape(6, -1, 6) for v in person]), np.repeat(range(7), 6))
        for person in watch()
    ]
    compare("Exercises as strategies", "ARI", scores, cases)
    hands, labels = load_gunpoint()
    compare("Drawing a gun or pointing", "ARI", scores, [(hands.mT, labels)])


def regression():
    """Two random groups of six among 41 people's knee flexion, with and without a planted peak."""
    curves = spm1d.data.uv1d.anova2.Besier2009kneeflexion().Y
    x, peak = np.arange(12) % 2, np.exp(-(((np.linspace(0, 1, curves.shape[1]) - 0.4) / 0.15) ** 2))

    def ours(values):
        fit = bm.regress(bm.as_trials(values[..., None], x=x), "x", **timing.QUIET)
        return fit["effects/differs"].any().item()

    def spm(values):
        test = spm1d.stats.ttest2(values[x == 0], values[x == 1], equal_var=True)
        return test.inference(0.1, two_tailed=True).h0reject

    rng = np.random.default_rng(0)
    for measure, degrees in ("false positives at 10%", 0), ("power for 8 degrees", 8):
        studies = (rng.choice(curves, len(x), replace=False) for _ in range(400))
        cases = [(values + degrees * np.outer(x, peak),) for values in studies]
        compare("Groups of knee curves", measure, {"bayesmotion": ours, "spm1d": spm}, cases)


if __name__ == "__main__":
    tasks = cycles, activities, strategies, regression
    print("| task | cases | measure | method | score | time |\n" + "|---" * 6 + "|")
    for task in [task for task in tasks if task.__name__ in sys.argv] or tasks:
        task()
