"""The model of activities: its settings, and its PyMC declaration. See models/activities.md."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from bayesmotion.checks import check_count
from bayesmotion.inference.running import RandomSeed, progress, resolve_seed
from bayesmotion.inference.threads import serial_blas
from bayesmotion.io.results import group
from bayesmotion.segmentation.activities.features import observe
from bayesmotion.segmentation.activities.fit import ActivityFit
from bayesmotion.segmentation.activities.kernels.labels import labelling_evidence
from bayesmotion.segmentation.activities.priors import ActivityFeatures, ActivityPriors
from bayesmotion.segmentation.activities.results import activity_groups, activity_method
from bayesmotion.segmentation.recordings import Recordings, prepare_recordings
from bayesmotion.segmentation.results import Found, segment_result, segmentation_groups
from bayesmotion.segmentation.settings import SegmentSettings
from bayesmotion.segmentation.tables import recordings_of
from bayesmotion.trials.container import TrialsLike

if TYPE_CHECKING:
    import pymc as pm


@dataclass(frozen=True, kw_only=True)
class ActivityModel(SegmentSettings):
    """Segments with their own dynamics and poses: the model of `segment`'s activities.

    It takes the arguments of `segment` that shape the model, and `features` for the step before it.
    """

    priors: ActivityPriors = field(default_factory=ActivityPriors)
    features: ActivityFeatures = field(default_factory=ActivityFeatures)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.priors, ActivityPriors):
            raise ValueError(f"activities take ActivityPriors, not {type(self.priors).__name__}")
        if not isinstance(self.features, ActivityFeatures):
            raise ValueError(f"features must be ActivityFeatures, not {self.features!r}")

    def _bind(self, recording: TrialsLike) -> tuple[Recordings, ActivityFit]:
        recordings = prepare_recordings(recording, self, mend_repeats=False)
        data = observe(recordings, self, self.features, self.priors)
        return recordings, ActivityFit(data, self.priors, recordings.typical, self.prune)

    def build(self, recording: TrialsLike) -> "pm.Model":
        """The PyMC model of the boundaries. The typical duration is in frames.

        The segmentation, and each segment's coefficients, drift and covariances, are summed out.
        The `dispersion` that sets the tempering is measured first and then held fixed:
        `pm.set_data` shows how much it matters.
        """
        import pymc as pm

        from bayesmotion.segmentation.activities.distribution import TemperedActivities

        with serial_blas():
            fit = self._bind(recording)[1]
        data, (mean, sd, lower, upper) = fit.data, fit.duration_prior
        with pm.Model() as model:
            log_typical = pm.TruncatedNormal(
                "log_typical_duration", mean, sd, lower=lower, upper=upper
            )
            dispersion = pm.Data("dispersion", data.dispersion) if self.temper else None
            weight, power = self.priors.tempering(dispersion, data.regressions.n_parameters)
            TemperedActivities(
                "y",
                data,
                log_typical=log_typical,
                spread=self.priors.duration_spread,
                drift_time=self.priors.drift_ticks * data.tick,
                weight=weight,
                power=power,
                prune=self.prune,
            )
        return model

    def build_labels(self, result: xr.DataTree) -> "pm.Model":
        """The PyMC model of which segments are the same activity, given this model's result."""
        import pymc as pm
        import pytensor
        import pytensor.tensor as pt

        segments, fit = group(result, "segments"), self._bind(recordings_of(result))[1]
        recording = segments["recording"].values
        sums = fit.bout_sums(recording, segments["start"].values)

        @pytensor.wrap_py(itypes=[pt.lvector], otypes=[pt.dscalar])
        def evidence(labels: np.ndarray) -> np.ndarray:
            return np.array(labelling_evidence(labels, sums, recording, fit.regressions))

        with pm.Model(coords={"segment": segments["segment"].values}) as model:
            frequency = pm.Dirichlet("frequency", fit.label_prior)
            label = pm.Categorical("label", frequency, dims="segment")
            pm.Potential("y", evidence(pt.specify_shape(label, (None,))))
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
        """The posterior over segmentations and labels, as `segment` returns it."""
        check_count("draws", draws)
        rng = np.random.default_rng(seed := resolve_seed(random_seed))
        with serial_blas(), progress("Finding activities", None, progressbar):
            recordings, fit = self._bind(recording)
            lengths, steps = map(len, recordings.streams), [c.step for c in fit.data.recordings]
            found = list(map(Found, fit.posteriors(), lengths, steps))
            groups = segmentation_groups(
                recordings.trials, found, draws, rng, exact_counts=exact_counts, typical=True
            )
            groups |= activity_groups(recordings, fit, found, groups["segments"], draws, rng)
        run = {"exact_counts": exact_counts, "draws": draws, "random_seed": seed}
        settings = {"scale": "activity", **asdict(self), **run}
        method = activity_method(recordings, fit, found)
        return segment_result(recordings, groups, method, fit.data.notes, settings)
