"""The model of moves: its settings, and its PyMC declaration. See models/moves.md."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from bayesmotion.inference.model import check_count
from bayesmotion.inference.running import RandomSeed, progress, resolve_seed
from bayesmotion.inference.threads import serial_blas
from bayesmotion.segmentation.binning.model import declare_hyperparameters
from bayesmotion.segmentation.binning.priors import SCALARS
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
    """Polynomial segments under correlated, heavy-tailed noise: the model of `segment`'s moves.

    It takes the arguments of `segment` that shape the model. With `temper=False`, its likelihood
    is that of `BayesianBinning`.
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

        Each recording's tempering is in the data `y_clocks`, and each frame's precision in
        `y_precision`.
        """
        import pymc as pm

        from bayesmotion.segmentation.binning.distribution import TemperedSegments

        with serial_blas():
            binning = self._bind(recording).binning
        with pm.Model(coords={"component": range(binning.streams[0].values.shape[1])}) as model:
            theta = declare_hyperparameters(binning.priors, SCALARS, "component")
            TemperedSegments("y", theta, binning)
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
