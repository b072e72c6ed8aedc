"""Held-out frames and channels of real recordings: the GPDM beside PCA and GPy's GPLVM.

Run `python -m benchmarks.gpdm.accuracy DATA_DIR [--without-gpy]`. Errors are RMS, in each channel's
SD. The peers have no dynamics, so they cross a gap of whole frames on a line in their latent space.
"""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import scipy.io
from scipy.optimize import minimize

import bayesmotion as bm
from bayesmotion.gpdm.kernels.start import interpolate
from bayesmotion.inference.threads import serial_blas

N_LATENT, FRAME_GAP, CHANNEL_GAP, CYCLE = 3, 5, 10, 40
EXACT_FRAMES, N_INDUCING = 500, 50  # for GPy
BODY = [first + axis for first in (21, 30, 45, 48, 57, 60, 69, 72) for axis in range(3)]

type Trials = list[np.ndarray]
type Map = Callable[[np.ndarray], np.ndarray]


def walks_and_jogs(data: Path, suffix: str = "") -> Trials:
    stored = scipy.io.loadmat(data / "cmu" / "35_walk_jog.mat")
    return [
        stored[f"Y{suffix}"][member == 1] for member in stored[f"lbls{suffix}"].T if member.any()
    ]


def recordings(data: Path) -> Iterator[tuple[str, Trials, Trials | None]]:
    """A name, the trials to fit, and the trials to test on if they are others."""
    yield "CMU 35, all 31 trials", walks_and_jogs(data), None
    yield "CMU 35 `Ytest`, projected", walks_and_jogs(data)[::4], walks_and_jogs(data, "test")
    yield "CMU 86, four angles", [np.loadtxt(data / "cmu/86_02_four_angles.txt")[:4000:8]], None
    exercises = scipy.io.loadmat(data / "mocap6/mocap6.mat")["DataBySeq"].ravel()
    yield "mocap6, two sequences", [sequence["X"] for sequence in exercises[1:3]], None
    for name, stem in (("squats, subject 7", "m01_s07"), ("hurdle steps, subject 9", "m02_s09")):
        files = sorted((data / "uiprmd").glob(f"{stem}_*angles.txt.gz"))
        yield f"UI-PRMD {name}", [np.loadtxt(f, delimiter=",")[::5, BODY] for f in files], None


def with_gaps(trials: Trials, rng: np.random.Generator) -> Trials:
    """In every 40 frames, hide 5 whole and a quarter of the channels in 10 others."""
    n_channels, hidden = trials[0].shape[1], []
    quarters = np.array_split(rng.permutation(n_channels), 4)
    for trial in trials:
        shown = trial.copy()
        for start in range(0, len(trial) - CYCLE // 2, CYCLE):
            frames, channels = start + rng.integers(2, 12), start + rng.integers(20, 29)
            shown[frames : frames + FRAME_GAP] = np.nan
            shown[channels : channels + CHANNEL_GAP, quarters[rng.integers(4)]] = np.nan
        hidden.append(shown)
    return hidden


def pca(frames: np.ndarray) -> tuple[np.ndarray, Map, Callable[..., np.ndarray]]:
    """The frames' latents, the map from latents, and its pull-back."""
    centre = frames.mean(axis=0)
    axes = np.linalg.svd(frames - centre, full_matrices=False)[2][:N_LATENT]
    return (frames - centre) @ axes.T, lambda x: centre + x @ axes, lambda x, d: d @ axes.T


def gplvm(frames: np.ndarray) -> tuple[np.ndarray, Map, Callable[..., np.ndarray]]:
    """Likewise, with GPy's default kernel, start and optimiser."""
    import GPy

    np.random.seed(0)  # noqa: NPY002  (GPy draws from the global generator)
    if len(frames) <= EXACT_FRAMES:
        model = GPy.models.GPLVM(frames, N_LATENT)
    else:
        model = GPy.models.SparseGPLVM(frames, N_LATENT, num_inducing=N_INDUCING)
    model.optimize()
    centres, weights = np.array(model._predictive_variable), model.posterior.woodbury_vector
    return (
        np.array(model.X),
        lambda x: model.kern.K(x, centres) @ weights,
        lambda x, d: model.kern.gradients_X(d @ weights.T, x, centres),
    )


def by_peer(peer: Callable[..., tuple], training: Trials, tested: Trials) -> np.ndarray:
    """Fit complete frames, and place others by least squares from the nearest of them."""
    frames = np.concatenate(training)
    latent, forward, pull_back = peer(frames[~np.isnan(frames).any(axis=1)])
    poses, filled = forward(latent), []
    for values in tested:

        def misfit(flat: np.ndarray, values: np.ndarray = values) -> tuple[float, np.ndarray]:
            x = flat.reshape(-1, N_LATENT)
            residual = np.nan_to_num(forward(x) - values)
            return (residual**2).sum() / 2, pull_back(x, residual).ravel()

        nearest = [np.nansum((poses - frame) ** 2, axis=1).argmin() for frame in values]
        found = minimize(misfit, latent[nearest].ravel(), jac=True, method="L-BFGS-B")
        path = found.x.reshape(-1, N_LATENT)
        path[np.isnan(values).all(axis=1)] = np.nan
        filled.append(forward(interpolate(path)))
    return np.concatenate(filled)


def rows(name: str, training: Trials, new: Trials | None, peers: list) -> Iterator[str]:
    frames = np.concatenate(training)
    varies = frames.std(axis=0) > 1e-8
    centre, scale = frames.mean(axis=0)[varies], frames.std(axis=0)[varies]
    training, truth = (
        [(t[:, varies] - centre) / scale for t in s] for s in (training, new or training)
    )
    shown = with_gaps(truth, np.random.default_rng(2024))
    training, truth = (training if new else shown), np.concatenate(truth)
    fit = bm.GPDM(N_LATENT).fit(training, progressbar=False)
    result = bm.gpdm.reconstruct(fit, shown if new else None, progressbar=False)
    inside = np.arange(result.sizes["time"]) < result["n_frames"].values[:, None]
    ours = {v: result[v].values[inside] for v in result.data_vars if v != "sd_inflation"}
    versions = ("reconstruction", "filled")
    estimates = [np.concatenate([interpolate(trial) for trial in shown])]
    estimates += [by_peer(peer, training, shown) for peer in peers] + [ours[v] for v in versions]
    gaps = np.isnan(np.concatenate(shown))
    whole = gaps.all(axis=1, keepdims=True)
    for kind, mask in (("frames", gaps & whole), ("channels", gaps & ~whole)):
        cells = [f"{np.sqrt(np.mean((values - truth)[mask] ** 2)):.3f}" for values in estimates]
        covered = [np.abs(ours[v] - truth) < 1.645 * ours[f"{v}_sd"] for v in versions]
        cells.append(", ".join(f"{hit[mask].mean():.0%}" for hit in covered))
        yield "| " + " | ".join([name, kind, *cells]) + " |"


def generated_walks(data: Path) -> str:
    """Whether paths from walks still resemble walks after ten seconds."""
    trials = walks_and_jogs(data)
    is_walk = np.array([len(trial) >= 50 for trial in trials])
    frames, walking = np.concatenate(trials), is_walk.repeat([len(trial) for trial in trials])
    scale = np.where(frames.std(axis=0) > 1e-8, frames.std(axis=0), 1)
    fit, lines = bm.GPDM(N_LATENT).fit(trials, progressbar=False), []
    for name, make in (
        ("mean", lambda i: bm.gpdm.mean_trajectory(fit, 300, trial=i)),
        ("sampled", lambda i: bm.gpdm.generate(fit, 1, 300, trial=i, random_seed=i)[0]),
    ):
        shares, ranges, periods = [], [], []
        for i in np.flatnonzero(is_walk).tolist():
            path, real = make(i).values / scale, trials[i] / scale
            nearest = [((frames / scale - pose) ** 2).sum(axis=1).argmin() for pose in path]
            shares.append(walking[nearest].mean())
            ranges.append(np.sqrt(path[-70:].var(axis=0).sum() / real.var(axis=0).sum()))
            periods.append([_period(path[-100:]), _period(real)])
        lines.append(
            f"{name}: {np.mean(shares):.1%} of frames nearest to a walk (worst {min(shares):.0%}); "
            f"final spread {np.median(ranges):.2f} of the trial's (least {min(ranges):.2f}); "
            "median stride {:.0f} frames against {:.0f}".format(*np.median(periods, axis=0))
        )
    return "\n".join(lines)


def _period(path: np.ndarray) -> int:
    return min(range(15, 46), key=lambda lag: np.mean((path[lag:] - path[:-lag]) ** 2))


if __name__ == "__main__":
    folder, peers = Path(sys.argv[1]), [pca] if "--without-gpy" in sys.argv else [pca, gplvm]
    columns = ["data", "held out", "line", *(peer.__name__ for peer in peers)]
    columns += ["reconstruction", "filled", "coverage"]
    print("| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|")
    with serial_blas():
        for recording in recordings(folder):
            print(*rows(*recording, peers), sep="\n", flush=True)
        print(generated_walks(folder))
