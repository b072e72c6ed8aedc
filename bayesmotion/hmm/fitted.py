"""What a fitted HMM says: the states of trials, trajectories, and its distance from another.

All of these use the posterior mode, and work on saved results as on fresh ones.
"""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.hmm import parameters
from bayesmotion.hmm.kernels import paths as hmm_paths
from bayesmotion.hmm.kernels.em import Chain, Sequences
from bayesmotion.inference.model import check_count
from bayesmotion.inference.running import RandomSeed
from bayesmotion.io.results import group, kind_of
from bayesmotion.trials.container import TrialsLike, as_trials, with_trial_coords
from bayesmotion.trials.prepare.timing import on_one_clock
from bayesmotion.trials.scaling import Scaling


def states_of(data: Sequences, chain: Chain, trials: xr.DataArray) -> xr.Dataset:
    """A result's `states` group."""
    n_states = len(chain.means)
    probability = np.full((*trials.shape[:2], n_states), np.nan)
    path = np.full(trials.shape[:2], -1)
    decoded = zip(data.occupancy(chain), hmm_paths.viterbi(data, chain), strict=True)
    for i, (shares, states) in enumerate(decoded):
        probability[i, : len(states)], path[i, : len(states)] = shares, states
    frames = np.nansum(probability, axis=1)
    variables = {
        "probability": (("trial", "time", "state"), probability),
        "path": (("trial", "time"), path),
        "duration": (("trial", "state"), frames, {"units": "frames"}),
    }
    coords = {"time": trials["time"].values, "state": np.arange(n_states)}
    return with_trial_coords(xr.Dataset(variables, coords), trials, taken=["log_likelihood"])


def decode(fit: xr.DataTree, trials: TrialsLike) -> xr.Dataset:
    """The states of other trials under a fitted HMM.

    Returns
    -------
    xarray.Dataset
        `probability(trial, time, state)`, the Viterbi `path(trial, time)` with -1 as padding, the
        expected `duration(trial, state)` in frames, and `log_likelihood(trial)`.
    """
    chain, scaling = _restored(fit)
    trials = on_one_clock(as_trials(trials), like=group(fit, "observed_data")["y"])
    sequences = scaling.apply(trials)
    data = Sequences(sequences)
    log_likelihood = data.log_likelihoods(chain) + scaling.log_jacobian(sequences)
    return states_of(data, chain, trials).assign(log_likelihood=("trial", log_likelihood))


def mean_trajectory(fit: xr.DataTree) -> xr.DataArray:
    """Each state's mean, held for the state's duration, as `(time, channel)`.

    The duration is the state's mean occupancy in the fitted trials. That is `1 / (1 - stay)` for a
    state that every trial leaves, and also serves the last state, which no trial leaves.
    """
    chain, scaling = _restored(fit)
    ends = np.round(group(fit, "states")["duration"].mean("trial").values.cumsum()).astype(int)
    states = np.repeat(np.arange(len(ends)), np.diff(ends, prepend=0))
    trajectory = _like_fitted(fit, [scaling.restore(chain.means[states])])
    return trajectory.isel(trial=0).drop_vars("trial").assign_coords(state=("time", states))


def generate(
    fit: xr.DataTree, n_trials: int = 1, *, random_seed: RandomSeed = None
) -> xr.DataArray:
    """Random trials from a fitted HMM, with lengths drawn from those of the fitted trials."""
    check_count("n_trials", n_trials)
    chain, scaling = _restored(fit)
    rng = np.random.default_rng(random_seed)
    lengths = rng.choice(group(fit, "states")["n_frames"].values, n_trials)
    drawn = scaling.restore(hmm_paths.sample(chain, n_trials, lengths.max(), rng))
    return _like_fitted(fit, [values[:n] for values, n in zip(drawn, lengths, strict=True)])


def distance(
    first: xr.DataTree,
    second: xr.DataTree,
    *,
    channels: Sequence[str] | None = None,
    n_trials: int = 500,
    random_seed: RandomSeed = None,
) -> xr.Dataset:
    """The symmetric Kullback-Leibler distance between two fitted HMMs, in nats per frame.

    Parameters
    ----------
    first, second
        Fits of `HMM`.
    channels
        The channels to compare on. By default, all that both fits model.
    n_trials
        Random trials from each model, of the lengths that it was fitted on.

    Returns
    -------
    xarray.Dataset
        `distance`, and its Monte Carlo standard error `mcse`.
    """
    check_count("n_trials", n_trials, least=2)
    (chain_a, scaling_a), (chain_b, scaling_b) = _restored(first), _restored(second)
    rate_a, rate_b = (group(fit, "states")["rate"].values for fit in (first, second))
    if rate_a.min() > 1.01 * rate_b.max() or rate_b.min() > 1.01 * rate_a.max():
        raise ValueError("the two fits have different frame rates: resample their trials to one")
    names_a, names_b = (list(s.channel[s.kept]) for s in (scaling_a, scaling_b))
    shared = [name for name in names_a if name in names_b]
    channels = shared if channels is None else list(channels)
    if not channels or set(channels) - set(shared):
        raise ValueError(
            f"the two fits can be compared on these channels only: {', '.join(shared) or 'none'}"
        )
    columns_a = np.array([names_a.index(name) for name in channels])
    columns_b = np.array([names_b.index(name) for name in channels])
    chain_b = _rescaled(hmm_paths.marginal(chain_b, columns_b), channels, scaling_b, scaling_a)
    rng = np.random.default_rng(random_seed)
    lengths_a, lengths_b = (
        rng.choice(group(fit, "states")["n_frames"].values, n_trials) for fit in (first, second)
    )
    chains = (hmm_paths.marginal(chain_a, columns_a), chain_b)
    value, error = hmm_paths.symmetric_distance(chains, (lengths_a, lengths_b), rng)
    return xr.Dataset({"distance": value, "mcse": error})


def _rescaled(chain: Chain, channels: list[str], source: Scaling, target: Scaling) -> Chain:
    """A chain on the standardised `channels` of one scaling, on those of another."""
    old, new = (scaling.to_dataset().sel(channel=channels) for scaling in (source, target))
    for name, was, now in zip(channels, old["unit"].values, new["unit"].values, strict=True):
        if was and now and was != now:
            raise ValueError(f"channel {name} is in {now} in one fit and in {was} in the other")
    offset = old["centre"].values - new["centre"].values
    period = np.fmax(old["period"].values, new["period"].values)
    offset -= np.nan_to_num(period * np.round(offset / period))
    ratio = old["scale"].values / new["scale"].values
    means = chain.means * ratio + offset / new["scale"].values
    return Chain(means, chain.precisions / np.outer(ratio, ratio), chain.stay)


def _restored(fit: xr.DataTree) -> tuple[Chain, Scaling]:
    kind_of(fit, "hmm")
    return parameters.from_dataset(group(fit, "mode")), Scaling.from_dataset(group(fit, "scaling"))


def _like_fitted(fit: xr.DataTree, sequences: list[Floats]) -> xr.DataArray:
    fitted = on_one_clock(group(fit, "observed_data")["y"])
    trials = as_trials(sequences, rate=float(fitted["rate"].median()))
    return trials.assign_coords(fitted["channel"].coords).assign_attrs(
        fitted.attrs, source="generated by an HMM"
    )
