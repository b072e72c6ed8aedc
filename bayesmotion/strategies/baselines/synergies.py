"""`kinematic_synergies`: strategies from a non-negative factorisation of all trials."""

import warnings
from typing import NamedTuple

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.checks import check_count
from bayesmotion.curves.resampling import RESOLUTION
from bayesmotion.hmm.kernels.em import MAX_CHANNELS, Sequences
from bayesmotion.inference.running import RandomSeed, progress, resolve_seed
from bayesmotion.inference.threads import map_threads, serial_blas
from bayesmotion.io.results import make_result
from bayesmotion.strategies.baselines.embedding import check_request, clustered_groups
from bayesmotion.strategies.preparation import Study
from bayesmotion.trials.container import TrialsLike, as_trials, with_trial_coords
from bayesmotion.trials.scaling import Scaling
from bayesmotion.trials.subjects import with_subject

N_STATES = 10  # of each trial's HMM, whose means are the time steps that are factorised
# The rule for the number of synergies, in shares of the uncentred sum of squares.
GLOBAL_VAF, LOCAL_VAF, LEAST_GAIN = 0.9, 0.5, 0.05
_HMM_TOLERANCE, _HMM_ITERATIONS = 1e-3, 50
_NMF_ITERATIONS = 5000


class _Factors(NamedTuple):
    activations: Floats  # (state, synergy), each of norm 1, in the order of their peaks
    synergies: Floats  # (trial, synergy, channel)
    vaf: float
    channel_vaf: Floats
    converged: bool


def kinematic_synergies(
    trials: TrialsLike,
    *,
    n_strategies: int | None = None,
    n_synergies: int | None = None,
    remove_place: bool = True,
    subject: str | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Cluster trials by their kinematic synergies: a baseline without uncertainty.

    Each trial becomes the ten state means of its own HMM, scaled to [0, 1]. One non-negative
    factorisation then gives activations over those states, which all trials share, and each
    trial's synergy vectors over the channels, which are clustered.

    Parameters
    ----------
    trials
        Anything that `as_trials` takes.
    n_strategies
        Number of clusters for k-means. By default subtractive clustering counts them.
    n_synergies
        At most 10. By default the fewest that account for 90% of the sum of squares and over 50% in
        every channel, while one more would add under 5%.
    remove_place
        Whether to take out where in the room each trial took place, as `find_strategies` does.
    subject
        The coordinate that names the people, if it is not `subject` or a usual name for it.
    random_seed
        Seeds k-means.
    progressbar
        Whether to show the work.

    Returns
    -------
    xarray.DataTree
        `strategies` has each trial's `label` and MDS `embedding`. `synergies` has `weights`
        `(trial, synergy, channel)`, `activation`, the `state_mean` that they approximate, and the
        `vaf` and `channel_vaf` of each `order` that was tried.
    """
    trials = with_subject(as_trials(trials), subject)
    check_request(trials, n_strategies)
    seed = resolve_seed(random_seed)
    with serial_blas():
        study = Study.of(trials, n_strategies, remove_place)
        most = min(N_STATES, len(trials) * study.curves.shape[2])
        study.scaling.check_width(MAX_CHANNELS, "the HMM of each trial")
        if n_synergies is not None:
            check_count("n_synergies", n_synergies)
            if n_synergies > most:
                raise ValueError(f"n_synergies can be at most {most} here, not {n_synergies}")
        with progress("Kinematic synergies", len(trials), progressbar) as advance:

            def state_means(curve: Floats) -> Floats:
                fit = Sequences([curve], diagonal=True).fit(
                    N_STATES, tolerance=_HMM_TOLERANCE, max_iterations=_HMM_ITERATIONS
                )
                advance(1)
                return fit.chain.means

            means = np.array(map_threads(state_means, study.curves))
        gain = _unit_gains(study.curves, study.scaling) / 2
        means = np.clip((means - study.curves.min(axis=(0, 1))) * gain, 0, 1)

        order = n_synergies or 1
        tried = {order: _factorise(means, order)}
        while n_synergies is None and order < most:
            tried[order + 1] = _factorise(means, order + 1)
            if _suffices(tried[order], tried[order + 1]):
                break
            order += 1
        best, notes = tried[order], study.notes()
        if not best.converged:
            notes.append(f"The factorisation had not converged in {_NMF_ITERATIONS} iterations.")
        vectors = best.synergies.reshape(len(trials), -1)
        groups = clustered_groups(trials, study.trials, vectors, n_strategies, seed, notes)

    table = xr.Dataset(
        {
            "weights": (("trial", "synergy", "channel"), best.synergies),
            "activation": (("state", "synergy"), best.activations),
            "state_mean": (("trial", "state", "channel"), means),
            "vaf": ("order", [factors.vaf for factors in tried.values()]),
            "channel_vaf": (("order", "channel"), [f.channel_vaf for f in tried.values()]),
            "converged": best.converged,
        },
        {
            "synergy": np.arange(order),
            "order": list(tried),
            "channel": study.scaling.channel[study.scaling.kept],
        },
    )
    settings = {"n_strategies": n_strategies, "n_synergies": n_synergies, "subject": subject}
    settings |= {"remove_place": remove_place, "random_seed": seed}
    synergies = with_trial_coords(table, study.trials, taken=["strategy"])
    return make_result("kinematic_synergies", settings, groups | {"synergies": synergies})


def _suffices(factors: _Factors, one_more: _Factors) -> bool:
    return bool(
        factors.vaf >= GLOBAL_VAF
        and factors.channel_vaf.min() > LOCAL_VAF
        and one_more.vaf - factors.vaf < LEAST_GAIN
    )


def _factorise(means: Floats, order: int) -> _Factors:
    """Eq. 3.43 on `(trial, state, channel)`, with the trials side by side, and eq. 3.44."""
    from sklearn.decomposition import NMF
    from sklearn.exceptions import ConvergenceWarning

    model = NMF(order, init="nndsvda", max_iter=_NMF_ITERATIONS, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # it is recorded
        activations = model.fit_transform(np.hstack(list(means)))
    norms = np.linalg.norm(activations, axis=0)
    by_peak = np.argsort(activations.argmax(axis=0), kind="stable")
    activations = (activations / np.where(norms > 0, norms, 1))[:, by_peak]
    synergies = (model.components_ * norms[:, None])[by_peak]
    synergies = synergies.reshape(order, len(means), -1).transpose(1, 0, 2)
    error = ((means - activations @ synergies) ** 2).sum(axis=(0, 1))
    total = np.maximum((means**2).sum(axis=(0, 1)), np.finfo(float).tiny)
    vaf = float(1 - error.sum() / total.sum())
    return _Factors(activations, synergies, vaf, 1 - error / total, model.n_iter_ < _NMF_ITERATIONS)


def _unit_gains(curves: Floats, scaling: Scaling) -> Floats:
    """Factors for standardised channels, after which the widest channel of each unit spans 2.

    Channels of one unit keep their relative sizes, as when a whole data set is scaled to [-1, 1].
    """
    scale, units = scaling.scale[scaling.kept], scaling.unit[scaling.kept]
    spans = np.ptp(curves, axis=(0, 1)) * scale
    widest = np.array([spans[units == unit].max() for unit in units])
    return 2 * scale / np.maximum(widest, RESOLUTION * scale)
