"""The regression with random slopes, against a mixed model at each phase by statsmodels and bambi.

python -m benchmarks.curves.speed [--quick]

statsmodels is timed on every tenth phase of one channel, and bambi on one phase. Their times are
multiplied by the number of fits that the whole job would take.
"""

import bambi
import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

import bayesmotion as bm
from benchmarks import timing
from benchmarks.curves.studies import smooth

FORMULA = "speed + (1 + speed | subject)"
N_FRAMES = 101


def walking(n_trials, n_channels, n_people=10):
    rng, phase = np.random.default_rng(0), np.linspace(0, 1, N_FRAMES)
    subject, speed = np.arange(n_trials) % n_people, rng.normal(1.4, 0.3, n_trials)
    habit, slope, own = (
        smooth(rng, n, phase, n_channels, rng) for n in (n_people, n_people, n_trials)
    )
    values = 2 * habit[subject] + (1 + slope[subject]) * (speed - 1.4)[:, None, None] + own
    return bm.as_trials(values + 0.1 * rng.normal(size=own.shape), subject=subject, speed=speed)


def at_phase(trials, frame):
    columns = {name: trials[name].values for name in ("subject", "speed")}
    return pd.DataFrame({"y": trials.values[:, frame, 0], **columns})


def statsmodels_fit(trials):
    """Seconds for one phase."""
    tables = [at_phase(trials, frame) for frame in range(0, N_FRAMES, 50 if timing.QUICK else 10)]

    def fit():
        for table in tables:
            smf.mixedlm("y ~ speed", table, groups="subject", re_formula="~speed").fit()

    return timing.Timing(timing.median(fit, 1)).per(len(tables))


def bambi_fit(trials):
    """Seconds for one phase, with nothing left to compile."""
    model = bambi.Model(f"y ~ {FORMULA}", at_phase(trials, 50))
    model.fit(draws=10, tune=10, **timing.QUIET)
    draws = 10 if timing.QUICK else 1000
    return timing.Timing(timing.seconds(lambda: model.fit(draws=draws, tune=draws, **timing.QUIET)))


def regression(trials):
    return timing.own(lambda: bm.regress(trials, FORMULA, **timing.QUIET), 3)


if __name__ == "__main__":
    print(timing.HEADER)
    for n_trials, n_channels in (600, 1), (400, 24):
        trials = walking(n_trials, min(n_channels, 2) if timing.QUICK else n_channels)
        case, ours = f"`regress`, {n_trials} x {N_FRAMES} x {n_channels}", regression(trials)
        peer = statsmodels_fit(trials).per(1 / (N_FRAMES * n_channels))
        timing.row(case, ours, "statsmodels' `MixedLM` at each phase", peer, "20")
        if n_channels == 1:
            timing.row(case, ours, "bambi at one phase only", bambi_fit(trials), "10")
    for shape in () if timing.QUICK else ((2400, 1, 10), (2400, 1, 40), (400, 6, 10)):
        case = "`regress`, {} x {} x {}, {} people".format(shape[0], N_FRAMES, *shape[1:])
        timing.row(case, regression(walking(*shape)))
