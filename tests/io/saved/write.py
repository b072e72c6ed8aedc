"""Save a small result of each kind in today's format, for later versions to open.

python tests/io/saved/write.py [KIND...]

Run this when the format number rises. Never write a released format's files again.
"""

import lzma
import sys
import tempfile
import warnings
from functools import cache
from pathlib import Path

import numpy as np

import bayesmotion as bm
from bayesmotion.io.results import FORMAT
from bayesmotion.simulate.studies import order_study

QUIET = {"random_seed": 0, "progressbar": False}


def arm():
    trials = bm.simulate.two_link(0.5, 0.05, n_trials=12, random_seed=0).isel(time=slice(0, 60, 5))
    noise = 0.03 * np.random.default_rng(0).normal(size=trials.shape)
    return (trials + noise).assign_coords(hand=("trial", list("llr" * 4)))


def mixed():
    sizes = {"n_trials": 4, "n_channels": 3, "n_frames": 16}
    return bm.simulate.mixture("amm", 2, cutoff=2, random_seed=0, **sizes)


def moves():
    return bm.simulate.minimum_jerk(3, 2, rate=20, noise=0.05, random_seed=0)


def strides():
    return bm.simulate.cyclic_movement(5, 2, rate=20, random_seed=0)


def bouts():
    swing = strides().values[0]
    rest = swing.mean(axis=0) + 0.02 * np.random.default_rng(0).normal(size=swing.shape)
    return bm.as_trials(np.concatenate([swing, rest, swing]), rate=20)


@cache
def found():
    return bm.find_strategies(arm(), max_depth=2, **QUIET)


def fit(model, trials):
    return model.fit(trials, **QUIET)


RESULTS = {
    "strategies": found,
    "comparison": lambda: bm.compare_strategies(found(), 0, 1),
    "subjects": lambda: bm.compare_subjects(
        arm().assign_coords(subject=("trial", list("abcd" * 3)))
    ),
    "regression": lambda: bm.regress(arm(), "hand", draws=20, **QUIET),
    "contrast": lambda: bm.contrast(RESULTS["regression"](), hand=("l", "r")),
    "prediction": lambda: bm.predict(RESULTS["regression"](), hand=["l", "r"]),
    "exemplars": lambda: bm.exemplars(found()),
    "effects": lambda: bm.strategy_effects(found(), "hand", draws=20, **QUIET),
    "published": lambda: bm.find_strategies(arm(), method="published", max_depth=1, **QUIET),
    "correlations": lambda: bm.correlate_latents(found()),
    "coherence": lambda: bm.cluster_coherence(found()),
    "latent_spaces": lambda: bm.compare_latent_spaces(found(), node=1),
    "binning": lambda: fit(bm.BayesianBinning(1), moves()),
    "jcv": lambda: bm.jcv(arm(), n_strategies=2, **QUIET),
    "kinematic_synergies": lambda: bm.kinematic_synergies(arm(), n_strategies=2, **QUIET),
    "segments": lambda: bm.segment(moves(), draws=20, **QUIET),
    "activities": lambda: bm.segment(bouts(), "activity", draws=20, **QUIET),
    "cycles": lambda: bm.segment(strides(), "cycle", draws=20, **QUIET),
    "selection": lambda: bm.select_model(mixed(), ["ppca"], [1, 2], draws=10, **QUIET),
    "primitive_comparison": lambda: bm.compare_primitives(fit(bm.NMF(2), abs(arm())), "hand"),
    "study": lambda: order_study(
        "ppca",
        0.1,
        1,
        n_sources=1,
        families=["ppca"],
        orders=[1, 2],
        n_trials=4,
        n_channels=3,
        n_frames=32,
        **QUIET,
    ),
    "hmm": lambda: fit(bm.HMM(3), arm()),
    "gpdm": lambda: fit(bm.GPDM(2), arm()[:3]),
    "strategy_mixture": lambda: fit(bm.StrategyMixture(2, n_states=2), arm()),
    "ppca": lambda: fit(bm.PPCA(2), mixed()),
    "ica": lambda: fit(bm.ICA(2), mixed()),
    "sim": lambda: fit(bm.SIM(2), mixed()),
    "amm": lambda: fit(bm.AMM(2), mixed()),
    "nmf": lambda: fit(bm.NMF(2), abs(arm())),
    "time_varying": lambda: fit(bm.TimeVaryingSynergies(1, n_basis=5), abs(arm())),
    "space_by_time": lambda: fit(bm.SpaceByTime(2, 1), abs(arm())),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", bm.FitWarning)
    folder = Path(__file__).parent / f"format-{FORMAT}"
    folder.mkdir(exist_ok=True)
    for name in sys.argv[1:] or RESULTS:
        with tempfile.TemporaryDirectory() as scratch:
            bm.save(RESULTS[name](), path := Path(scratch, "result.nc"))
            (folder / f"{name}.nc.xz").write_bytes(lzma.compress(path.read_bytes()))
        print(name, flush=True)
