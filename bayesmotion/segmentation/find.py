"""`segment`: from recordings to segments with credible boundaries."""

from typing import Any, Literal

import xarray as xr

from bayesmotion.checks import check_choice
from bayesmotion.inference.running import RandomSeed
from bayesmotion.segmentation.activities.model import ActivityModel
from bayesmotion.segmentation.activities.priors import ActivityPriors
from bayesmotion.segmentation.cycles.fit import Example
from bayesmotion.segmentation.cycles.model import CycleModel
from bayesmotion.segmentation.cycles.priors import CyclePriors
from bayesmotion.segmentation.moves.model import MoveModel
from bayesmotion.segmentation.moves.priors import MovePriors
from bayesmotion.segmentation.settings import Covariance, Order
from bayesmotion.trials.container import TrialsLike


def segment(
    recording: TrialsLike,
    scale: Literal["move", "activity", "cycle"] = "move",
    *,
    typical_duration: float | None = None,
    priors: MovePriors | ActivityPriors | CyclePriors | None = None,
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
    """Cut recordings into moves, activities or cycles, with no penalty or count to choose.

    It fits `MoveModel`, `ActivityModel` or `CycleModel`, whose `build` gives the PyMC model.

    Parameters
    ----------
    recording
        One recording or several: anything that `as_trials` takes. Several share one model.
    scale
        A `"move"` is one smooth stroke, such as a reach. An `"activity"` is a stretch of one kind
        of movement, such as walking, with all its cycles. A `"cycle"` is one stride, stroke or
        repetition; its rows have the `label` 0, and those between cycles have -1.
    typical_duration
        The median duration of a segment, if you know it: in seconds, or for moves and activities
        in frames if the rate is unknown. By default it is inferred.
    priors
        `MovePriors`, `ActivityPriors` or `CyclePriors`.
    example
        For cycles: one cycle, which sets their shape, duration and starting phase. It is a trial of
        its own, or `(start, stop)` in seconds within the first recording.
    order
        From 0 to 7. For moves, that of the strokes; `"auto"` averages orders by their evidence.
        For activities, that of the autoregression; 0 leaves only the distribution of poses.
    covariance
        `"diagonal"` (the default for moves), `"full"` (for activities, unless many frames are
        partly missing), or `"auto"`, which for moves compares the two at the chosen order.
    min_duration, max_duration
        Of a segment, in seconds. By default the shortest follows from the pace of the movement or
        from `typical_duration`, and there is no longest.
    temper
        Allow for correlated and heavy-tailed noise. Off, frames are independent and Gaussian.
    thin, project, prune
        The approximations: placing boundaries on a coarser grid, reducing many channels to
        principal axes, and giving up hopeless starts. The result's `method` records each.
    clean
        Treat tracking glitches as gaps and, for moves, mend values that are repeated or coarsely
        rounded. `observed_data` is always the input.
    exact_counts
        Compute the posterior of the number of segments exactly even on long recordings.
    draws
        Independent segmentations to keep.
    random_seed, progressbar
        The seed is for the draws and the labels. The segments of a long recording depend on it
        only through the draws' median count.

    Returns
    -------
    xarray.DataTree
        `segments` is a table of `recording` (its position), `start` and `stop` (frames, stop
        exclusive) and `label`, with each start's 90% interval and probability. `boundaries` has
        each frame's `probability`, `counts` the posterior of the number of segments, `curve` the
        fit and its SD, and `segmentations` the draws. Moves add `orders`. Activities add `labels`,
        and `activities` with each one's time and bouts.
    """
    check_choice("scale", scale, ("move", "activity", "cycle"))
    settings: dict[str, Any] = {} if priors is None else {"priors": priors}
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
            **settings,
        ).fit(recording, example, draws=draws, random_seed=random_seed, progressbar=progressbar)
    if example is not None:
        raise ValueError('example is for scale="cycle"')
    model = (MoveModel if scale == "move" else ActivityModel)(
        order=order,
        covariance=covariance,
        typical_duration=typical_duration,
        min_duration=min_duration,
        max_duration=max_duration,
        thin=thin,
        temper=temper,
        project=project,
        prune=prune,
        clean=clean,
        **settings,
    )
    return model.fit(
        recording,
        exact_counts=exact_counts,
        draws=draws,
        random_seed=random_seed,
        progressbar=progressbar,
    )
