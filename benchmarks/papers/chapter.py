"""Fig. 1 of Endres, Chiovetto and Giese's chapter, and the settings in which FADA works.

python -m benchmarks.papers.chapter [-n DATA_SETS] [--axes AXIS ...] [--figure FILE.png]
"""

import argparse
from functools import cache
from itertools import product
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from scipy.stats import sem

import bayesmotion as bm
from bayesmotion.primitives.kernels.similarity import normalised, similarity

SEED = 8600  # no seed from here on was used in designing the fitters
FITTERS = {"fada": "FADA", "general": "general demixer", "annealed": "default fitter"}
PEER_AXIS = {"general": "noise", "annealed": "cutoff"}  # the one along which each is compared


class Setting(NamedTuple):
    """What the chapter leaves open, and the noise."""

    cutoff: float = 20  # cycles a trial
    max_delay: float = 0.2
    noise: float = 0.15
    mixing: str = "signed"  # or "non-negative" weights, or signed ones on "distinct bands"


AXES: dict[str, tuple[str, list]] = {
    "noise": ("Noise (share of variance)", [0.05, 0.15, 0.25, 0.35]),
    "cutoff": ("Cutoff (cycles a trial)", [5, 10, 15, 20]),
    "max_delay": ("Largest delay (periods)", [0.02, 0.2, 0.5]),
    "mixing": ("Mixing, at a cutoff of 10", ["signed", "non-negative", "distinct bands"]),
}


def simulate(setting: Setting, seed: int) -> tuple[xr.DataArray, np.ndarray]:
    """`bm.simulate.mixture`'s sources, weights and delays, changed as `mixing` says."""
    rng = np.random.default_rng(seed)
    options = {"cutoff": setting.cutoff, "max_delay": setting.max_delay, "noise": setting.noise}
    trials, truth = bm.simulate.mixture(**options, return_truth=True, random_seed=rng)
    if setting.mixing == "signed":
        return trials, truth["sources"].values
    spectra, weights = np.fft.rfft(truth["sources"].values), truth["weights"].values
    if setting.mixing == "non-negative":
        weights = np.abs(weights)
    else:
        band = np.minimum((np.arange(spectra.shape[1]) - 1) * 4 // setting.cutoff, 3)
        spectra = spectra * (band == np.arange(4)[:, None])
        spectra /= np.fft.irfft(spectra).std(axis=1, keepdims=True)
    turns = np.exp(-2j * np.pi * truth["delays"].values[..., None] * np.fft.rfftfreq(100))
    clean = np.fft.irfft(np.einsum("ncj,ncjk,jk->nkc", weights, turns, spectra), axis=1)
    sd = np.sqrt(setting.noise / (1 - setting.noise)) * np.abs(clean)
    return trials.copy(data=rng.normal(clean, sd)), np.fft.irfft(spectra)


@cache
def chance(cutoff: float, mixing: str) -> float:
    """The similarity of unrelated sets of sources."""
    sources = [simulate(Setting(cutoff, mixing=mixing), seed)[1] for seed in range(60)]
    return float(np.mean(list(map(similarity, sources[:-1], sources[1:]))))


@cache
def recovered(setting: Setting, fitter: str, repeat: int) -> float:
    trials, sources = simulate(setting, SEED + repeat)
    fit = bm.AMM(4, fitter=fitter).fit(trials, random_seed=repeat, progressbar=False)
    found = similarity(sources, fit["posterior/sources"].values[0, 0])
    return normalised(found, chance(setting.cutoff, setting.mixing))


def along(axis: str, fitter: str, n_data_sets: int) -> np.ndarray:
    """`(value, data set)` normalised similarities."""
    base, rows = Setting(cutoff=10) if axis == "mixing" else Setting(), []
    for value in AXES[axis][1]:
        setting = base._replace(**{axis: value})
        rows.append([recovered(setting, fitter, repeat) for repeat in range(n_data_sets)])
        mean, error = np.mean(rows[-1]), sem(rows[-1])
        print(f"{fitter}, {axis} {value}: {mean:.2f} (standard error {error:.2f})", flush=True)
    return np.array(rows)


def draw(scores: dict[str, dict[str, np.ndarray]], path: str) -> None:
    """A panel for each axis, with each fitter's means as a line and each data set as a dot."""
    figure, panels = plt.subplots(
        1,
        len(scores),
        figsize=(3 * len(scores), 3),
        sharey=True,
        squeeze=False,
        layout="constrained",
    )
    for panel, (axis, by_fitter) in zip(panels[0], scores.items(), strict=True):
        title, values = AXES[axis]
        for fitter, rows in by_fitter.items():
            k = list(FITTERS).index(fitter)
            places, style = (
                np.arange(len(values)) + 0.06 * (k - 1),
                "_" if axis == "mixing" else "-",
            )
            panel.plot(
                places, rows.mean(axis=1), style, ms=14, color=f"C{k}", label=FITTERS[fitter]
            )
            panel.plot(places, rows, ".", color=f"C{k}", alpha=0.6)
        panel.set_xticks(range(len(values)), [str(value).replace(" ", "\n") for value in values])
        panel.set_xlabel(title)
        panel.legend(frameon=False, loc="lower left")
        panel.set_ylim(-0.25, 1.05)
    panels[0, 0].set_ylabel("Normalised similarity")
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", type=int, default=10)
    parser.add_argument("--axes", nargs="+", choices=list(AXES), default=list(AXES))
    parser.add_argument("--fitters", nargs="+", choices=list(FITTERS), default=list(FITTERS))
    parser.add_argument("--figure")
    options = parser.parse_args()
    found: dict[str, dict[str, np.ndarray]] = {axis: {} for axis in options.axes}
    for fitter, axis in product(options.fitters, options.axes):
        if fitter == "fada" or axis == PEER_AXIS[fitter]:
            found[axis][fitter] = along(axis, fitter, options.n)
    if options.figure:
        draw(found, options.figure)
