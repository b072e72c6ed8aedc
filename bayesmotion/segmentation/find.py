"""`segment`: from recordings to segments with credible boundaries."""

from dataclasses import asdict, replace
from typing import Literal

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.inference.model import check_choice, check_count
from bayesmotion.inference.running import RandomSeed, progress, resolve_seed
from bayesmotion.inference.threads import map_threads, serial_blas
from bayesmotion.io.results import make_result
from bayesmotion.segmentation.activities import plan_activities
from bayesmotion.segmentation.binning import groups
from bayesmotion.segmentation.binning.model import Covariance, Order, check_order
from bayesmotion.segmentation.binning.streams import as_streams, check_durations, check_unpruned
from bayesmotion.segmentation.cleaning import cleaned
from bayesmotion.segmentation.cycles.fit import Example
from bayesmotion.segmentation.cycles.model import CycleModel
from bayesmotion.segmentation.cycles.priors import CyclePriors
from bayesmotion.segmentation.kernels.moments import Weighted, mean_curve
from bayesmotion.segmentation.kernels.segment_prior import SegmentPrior
from bayesmotion.segmentation.kernels.stream import Stream
from bayesmotion.segmentation.kernels.sum_product import under_bernoulli
from bayesmotion.segmentation.moves import plan_moves
from bayesmotion.segmentation.plan import Options, Task, coarsened
from bayesmotion.trials.container import TrialsLike, as_trials, trial_name, with_trial_coords
from bayesmotion.trials.faults import without_glitches
from bayesmotion.trials.scaling import Scaling

FEWEST_FRAMES = 8  # two of the shortest moves
_TOLERANCE = 1e-9  # segments less probable than this are not listed
_CURVE_DRAWS = 32  # segmentations that the curve is averaged over
_SMALL_NOISE = 1e-6  # the curve's prior scatter, so that each channel's band is its own residuals'
_CURVE_FREEDOM = 3.0  # the fewest whole degrees of freedom with which that band is finite


def segment(
    recording: TrialsLike,
    scale: Literal["move", "activity", "cycle"] = "move",
    *,
    typical_duration: float | None = None,
    priors: CyclePriors | None = None,
    example: Example | None = None,
    order: Order = "auto",
    covariance: Covariance | None = None,
    min_duration: float | None = None,
    max_duration: float | None = None,
    thin: bool = True,
    temper: bool = True,
    project: bool = True,
    prune: bool = True,
    clean: bool = True,
    exact_counts: bool = False,
    draws: int = 1000,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Cut recordings into moves or activities by Bayesian binning, with no penalty to choose.

    Parameters
    ----------
    recording
        One recording or several: anything that `as_trials` takes.
    scale
        A `"move"` is one smooth stroke, such as a reach. An `"activity"` is a stretch of one kind
        of movement, such as walking, with all its cycles. A `"cycle"` is one stride, stroke or
        repetition; its rows have the `label` 0, and those between cycles have -1.
    typical_duration, priors
        For cycles: their usual duration in seconds, if you know it, and `CyclePriors`.
    example
        For cycles: one cycle, which sets their shape, duration and starting phase. It is a trial of
        its own, or `(start, stop)` in seconds within the first recording.
    order
        Of the polynomials, from 0 to 7. `"auto"` goes by the evidence for moves, and is 0 for
        activities.
    covariance
        `"diagonal"` (the default for moves), `"full"` (for activities, unless many frames are
        partly missing), or `"auto"`, which for moves compares the two at the chosen order.
    min_duration, max_duration
        Of a segment, in seconds. By default a move lasts two correlation times or more, an activity
        2 s or more, and there is no longest.
    thin, temper, project, prune, clean
        The departures from the exact model: scoring fewer frames, counting correlated frames for
        less, reducing many channels to principal axes, giving up hopeless starts, and mending
        spikes and values that are held, repeated or coarsely rounded. The result's `method` records
        what each did.
    exact_counts
        Compute the posterior of the number of segments exactly even on long recordings.
    draws
        Independent segmentations to keep.
    random_seed, progressbar
        The seed is for the draws, on which the segments of a long recording depend only through
        their median count.

    Returns
    -------
    xarray.DataTree
        `segments` is a table of `recording` (its position), `start` and `stop` (frames, stop
        exclusive), with each start's 95% interval and probability. `boundaries` has each frame's
        `probability`, `counts` and `orders` those posteriors, `curve` the fit and its SD, and
        `segmentations` the draws.
    """
    check_choice("scale", scale, ("move", "activity", "cycle"))
    if scale == "cycle":
        if (order, covariance, exact_counts) != ("auto", None, False) or not (
            thin and temper and project and prune
        ):
            raise ValueError(
                "order, covariance, thin, temper, project, prune and exact_counts do not apply "
                "to cycles"
            )
        return CycleModel(
            typical_duration=typical_duration,
            min_duration=min_duration,
            max_duration=max_duration,
            clean=clean,
            priors=priors or CyclePriors(),
        ).fit(recording, example, draws=draws, random_seed=random_seed, progressbar=progressbar)
    if example is not None or priors or typical_duration:
        raise ValueError('example, priors and typical_duration are for scale="cycle"')
    check_choice("covariance", covariance, (None, "auto", "full", "diagonal"))
    check_order(order)
    check_durations(min_duration, max_duration)
    check_count("draws", draws)
    options = Options(order, covariance, min_duration, max_duration, thin, temper, project, prune)
    trials, seed = as_trials(recording), resolve_seed(random_seed)
    rng = np.random.default_rng(seed)
    _check_lengths(trials)

    with serial_blas(), progress("Segmenting", None, progressbar):
        kept, glitches = without_glitches(trials) if clean else (trials, [])
        scaling = Scaling.fit(kept)
        sequences, notes = scaling.apply(kept), scaling.notes() + glitches
        if clean and scale == "move":
            sequences, left_out = cleaned(sequences)
            notes += left_out
        streams = as_streams(trials, sequences, min_duration, max_duration)
        if scale == "move":
            if not prune:
                check_unpruned(streams)
            plan = plan_moves(streams, options)
        else:
            plan = plan_activities(streams, trials["rate"].values, options)
            if not prune:
                check_unpruned([task.stream for task in plan.tasks])

    tasks = plan.tasks
    n_scored = sum(len(task.stream) for task in tasks)
    with serial_blas(), progress("Summing over segmentations", n_scored, progressbar) as advance:

        def solve(i: int) -> groups.Found:
            stream, prior, log_odds = tasks[i].stream, tasks[i].prior, tasks[i].log_odds
            posterior = under_bernoulli(
                stream, prior, log_odds, prune=prune, tolerance=_TOLERANCE, advance=advance
            )
            return groups.Found(posterior, len(streams[i]), tasks[i].step)

        found = map_threads(solve, range(len(tasks)))
        tree = groups.segmentation_groups(
            trials, found, draws, rng, exact_counts=exact_counts, typical=True
        )
        parts = zip(streams, tasks, found, rng.spawn(len(tasks)), strict=True)
        curves = map_threads(lambda part: _curve(*part), parts)

    tree = {"posterior": groups.count_draws(trials, tree["segmentations"]), **tree, **plan.groups}
    tree["curve"] = groups.curve_group(trials, scaling, curves)
    tree["method"] = _method(trials, tasks, found).assign_attrs(notes="\n".join(notes + plan.notes))
    tree["observed_data"] = trials.to_dataset(name="y")
    settings = {"scale": scale, **asdict(options), "clean": clean, "exact_counts": exact_counts}
    return make_result("segments", settings | {"draws": draws, "random_seed": seed}, tree)


def _check_lengths(trials: xr.DataArray) -> None:
    n_observed = (~np.isnan(trials.values).all(axis=2)).sum(axis=1)
    if n_observed.min() < FEWEST_FRAMES:
        name = trial_name(trials, int(n_observed.argmin()))
        raise ValueError(
            f"{name} has {n_observed.min()} observed frames, and segmenting needs at least "
            f"{FEWEST_FRAMES}; a recording is (time, channel)"
        )


def _curve(
    stream: Stream, task: Task, found: groups.Found, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """The fit to all the recorded channels, averaged over drawn segmentations."""
    starts, n_scored = found.posterior.draw(_CURVE_DRAWS, rng), len(task.stream)
    stops = np.append(starts[:, 1:], np.full((len(starts), 1), -1), axis=1)
    pairs = np.array([starts, np.where(stops < 0, n_scored, stops)])[:, starts >= 0]
    (start, stop), counts = np.unique(pairs, axis=1, return_counts=True)
    n_frames, n_channels = stream.values.shape
    coarse = coarsened(Stream(stream.values), task.step, average=True)[0]
    coarse = replace(coarse, weight=task.stream.weight)
    prior = SegmentPrior(
        task.prior.gain, np.full(n_channels, _SMALL_NOISE), _CURVE_FREEDOM, full=False
    )
    moments = mean_curve(coarse, prior, Weighted(start, stop, counts / len(starts)))
    if task.step == 1:
        return moments
    place = np.clip((np.arange(n_frames) - (task.step - 1) / 2) / task.step, 0, n_scored - 1)
    below = np.minimum(place.astype(int), n_scored - 2)
    share = (place - below)[:, None]
    mean, sd = (values[below] * (1 - share) + values[below + 1] * share for values in moments)
    return mean, sd


def _method(trials: xr.DataArray, tasks: list[Task], found: list[groups.Found]) -> xr.Dataset:
    """The model that each recording got, and how it departed from the exact one."""
    columns = {
        "covariance": [groups.form_name(task.prior.full) for task in tasks],
        "step": [task.step for task in tasks],
        "correlation_time": [task.correlation_time for task in tasks],
        "evidence_power": [task.stream.power for task in tasks],
        "n_features": [task.stream.values.shape[1] for task in tasks],
        "shortest": [task.stream.shortest * task.step for task in tasks],
        "n_pruned": [one.posterior.n_pruned for one in found],
    }
    record = xr.Dataset({name: ("trial", column) for name, column in columns.items()})
    return with_trial_coords(record.assign(order=len(tasks[0].prior.gain) - 1), trials)
