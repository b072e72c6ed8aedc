"""The model of moves: its settings, and its PyMC declaration. See models/moves.md."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayesmotion.checks import check_count
from bayesmotion.inference.running import RandomSeed, progress, resolve_seed
from bayesmotion.inference.threads import serial_blas
from bayesmotion.segmentation.moves.fit import MoveFit, fit_moves
from bayesmotion.segmentation.moves.priors import MovePriors
from bayesmotion.segmentation.recordings import prepare_recordings
from bayesmotion.segmentation.results import segment_result, segmentation_groups
from bayesmotion.segmentation.settings import SegmentSettings
from bayesmotion.trials.container import TrialsLike

if TYPE_CHECKING:
    import pymc as pm


@dataclass(frozen=True, kw_only=True)
class MoveModel(SegmentSettings):
    """Strokes from rest to rest in correlated, heavy-tailed noise: the model of `segment`'s moves.

    It takes the arguments of `segment` that shape the model.
    """

    priors: MovePriors = field(default_factory=MovePriors)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.priors, MovePriors):
            raise ValueError(f"moves take MovePriors, not {type(self.priors).__name__}")

    def _bind(self, recording: TrialsLike) -> MoveFit:
        return fit_moves(prepare_recordings(recording, self, mend_repeats=True), self, self.priors)

    def build(self, recording: TrialsLike) -> "pm.Model":
        """The PyMC model, at the order and covariance form with the highest evidence.

        The free variables are the logarithms of the hyperparameters. The segmentation, and each
        move's coefficients and noise covariance, are summed out. `correlation_time` and
        `precision` are in scored frames, and are estimated first and then held fixed:
        `pm.set_data` shows how much they matter.
        """
        import pymc as pm
        import pytensor.tensor as pt

        from bayesmotion.segmentation.binning.distribution import TemperedSegments

        with serial_blas():
            binning = self._bind(recording).binning
        priors, streams = self.priors, binning.streams
        n_channels = streams[0].values.shape[1]
        precision = np.ones((len(streams), max(map(len, streams))))
        for row, stream in zip(precision, streams, strict=True):
            row[: len(stream)] = 1.0 if stream.precision is None else stream.precision

        def log_of(name: str, prior: tuple[float, float], dims: str | None = None) -> Any:
            return pm.Normal(f"log_{name}", np.log(prior[0]), prior[1], dims=dims)

        coords = {"recording": range(len(streams)), "component": range(n_channels)}
        with pm.Model(coords=coords) as model:
            scales = [
                log_of("boundary_odds", binning.priors.boundary_odds),
                log_of("signal_to_noise", priors.signal_to_noise),
                log_of("decay", priors.decay),
                log_of("departure", priors.departure),
                log_of("bend", priors.bend),
            ]
            noise = log_of("noise", priors.noise, "component")
            TemperedSegments(
                "y",
                pt.concatenate([pt.stack(scales), noise]),
                binning,
                correlation_time=pm.Data(
                    "correlation_time", np.array([1 / s.weight for s in streams]), dims="recording"
                ),
                precision=pm.Data("precision", precision),
                power=pm.Data("power", np.array([s.power for s in streams]), dims="recording"),
            )
        return model

    def fit(
        self,
        recording: TrialsLike,
        *,
        exact_counts: bool = False,
        draws: int = 1000,
        random_seed: RandomSeed = None,
        progressbar: bool = True,
    ) -> xr.DataTree:
        """The posterior over segmentations, as `segment` returns it."""
        check_count("draws", draws)
        rng = np.random.default_rng(seed := resolve_seed(random_seed))
        with serial_blas():
            with progress("Learning the moves", None, progressbar):
                fit = self._bind(recording)
            n_scored = sum(map(len, fit.binning.streams))
            with progress("Summing over segmentations", n_scored, progressbar) as advance:
                found = fit.segmentations(advance)
                groups = segmentation_groups(
                    fit.recordings.trials,
                    found,
                    draws,
                    rng,
                    exact_counts=exact_counts,
                    typical=True,
                )
                groups |= fit.groups(found, rng)
        groups["segments"]["label"] = xr.zeros_like(groups["segments"]["start"])
        run = {"exact_counts": exact_counts, "draws": draws, "random_seed": seed}
        settings = {"scale": "move", **asdict(self), **run}
        return segment_result(fit.recordings, groups, fit.method(found), fit.notes, settings)
