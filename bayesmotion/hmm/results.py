"""The groups of an HMM's result, and the functions that use a fit.

Those functions use the posterior mode, and work on saved results as on fresh ones.
"""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.checks import check_count
from bayesmotion.hmm.kernels import paths as hmm_paths
from bayesmotion.hmm.kernels.em import Chain, Sequences
from bayesmotion.inference.running import RandomSeed
from bayesmotion.inference.supports import Point
from bayesmotion.io.results import group, kind_of
from bayesmotion.trials.container import TrialsLike, as_trials, with_trial_coords
from bayesmotion.trials.prepare.timing import on_one_clock
from bayesmotion.trials.scaling import Scaling


def labelled_posterior(draws: Point, scaling: Scaling) -> xr.Dataset:
    """Draws of the free variables as means, SDs and durations in the user's units."""
    n_states, lead = draws["z_mean"].shape[2], ("chain", "draw", "state")
    coords = {**scaling.coords(), "state": np.arange(n_states)}
    variables: dict[str, tuple[tuple[str, ...], Floats]] = {
        "state_mean": ((*lead, "channel"), scaling.restore(draws["z_mean"]))
    }
    if draws["z_precision"].shape == draws["z_mean"].shape:  # the diagonal form
        variances = 1 / draws["z_precision"]
    else:
        standardised = np.linalg.inv(draws["z_precision"])
        variances = np.diagonal(standardised, axis1=-2, axis2=-1)
        covariances = standardised[..., scaling.source[:, None], scaling.source]
        covariances *= np.outer(scaling.scale, scaling.scale)
        variables["state_covariance"] = ((*lead, "channel", "channel_bis"), covariances)
        coords["channel_bis"] = scaling.channel
    variables["state_sd"] = ((*lead, "channel"), scaling.restore_spread(np.sqrt(variances)))
    if n_states > 1:
        variables["stay"] = (("chain", "draw", "transition"), draws["stay"])
        variables["state_duration"] = (("chain", "draw", "transition"), 1 / (1 - draws["stay"]))
        coords["transition"] = np.arange(n_states - 1)
    return xr.Dataset(variables, coords)


def mode_group(chain: Chain) -> xr.Dataset:
    """A result's `mode` group, on the standardised channels that were kept."""
    return xr.Dataset(
        {
            "z_mean": (("state", "kept_channel"), chain.means),
            "z_precision": (("state", "kept_channel", "kept_channel_bis"), chain.precisions),
            "stay": ("state", np.append(chain.stay, 1.0)),
        }
    )


def states_group(data: Sequences, chain: Chain, trials: xr.DataArray) -> xr.Dataset:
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
    chain, scaling = _chain_and_scaling(fit)
    trials = on_one_clock(as_trials(trials), like=group(fit, "observed_data")["y"])
    sequences = scaling.apply(trials)
    data = Sequences(sequences)
    log_likelihood = data.log_likelihoods(chain) + scaling.log_jacobian(sequences)
    return states_group(data, chain, trials).assign(log_likelihood=("trial", log_likelihood))


def mean_trajectory(fit: xr.DataTree) -> xr.DataArray:
    """Each state's mean, held for the state's duration, as `(time, channel)`.

    The duration is the state's mean occupancy in the fitted trials. That is `1 / (1 - stay)` for a
    state that every trial leaves, and also serves the last state, which no trial leaves.
    """
    chain, scaling = _chain_and_scaling(fit)
    ends = np.round(group(fit, "states")["duration"].mean("trial").values.cumsum()).astype(int)
    states = np.repeat(np.arange(len(ends)), np.diff(ends, prepend=0))
    trajectory = _like_fitted(fit, [scaling.restore(chain.means[states])])
    return trajectory.isel(trial=0).drop_vars("trial").assign_coords(state=("time", states))


def generate(
    fit: xr.DataTree, n_trials: int = 1, *, random_seed: RandomSeed = None
) -> xr.DataArray:
    """Random trials from a fitted HMM, with lengths drawn from those of the fitted trials."""
    check_count("n_trials", n_trials)
    chain, scaling = _chain_and_scaling(fit)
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
    (chain_a, scaling_a), (chain_b, scaling_b) = (
        _chain_and_scaling(first),
        _chain_and_scaling(second),
    )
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
    """Convert a chain from the standardised `channels` of `source` to those of `target`."""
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


def _chain_and_scaling(fit: xr.DataTree) -> tuple[Chain, Scaling]:
    kind_of(fit, "hmm")
    mode = group(fit, "mode")
    means, precisions, stay = (np.array(mode[name]) for name in ("z_mean", "z_precision", "stay"))
    return Chain(means, precisions, stay[:-1]), Scaling.from_dataset(group(fit, "scaling"))


def _like_fitted(fit: xr.DataTree, sequences: list[Floats]) -> xr.DataArray:
    fitted = on_one_clock(group(fit, "observed_data")["y"])
    trials = as_trials(sequences, rate=float(fitted["rate"].median()))
    return trials.assign_coords(fitted["channel"].coords).assign_attrs(
        fitted.attrs, source="generated by an HMM"
    )
