"""Synchronous, temporal, time-varying and space-by-time synergies."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.inference.model import check_choice, check_count
from bayesmotion.inference.supports import Point
from bayesmotion.primitives.kernels.synergies.shifts import Shifted
from bayesmotion.primitives.kernels.synergies.structures import Product, Tucker
from bayesmotion.primitives.models.signals import Signals
from bayesmotion.primitives.models.synergy_data import Envelopes
from bayesmotion.primitives.models.synergy_model import SynergyModel
from bayesmotion.trials.container import with_trial_coords


@dataclass(frozen=True)
class NMF(SynergyModel):
    """Non-negative matrix factorisation: synchronous synergies, or temporal ones.

    Parameters
    ----------
    n_sources
        The number of synergies.
    form
        `"synchronous"` sources are patterns over channels, with a weight at each frame.
        `"temporal"` ones are patterns over time, with a weight in each trial's channel.
    noise
        `"constant"` is least squares in the channels' common unit, as the field reports it.
        `"signal_dependent"` gives the noise scales of its own, as choosing an order needs.
    n_restarts, max_iterations
        Random starts, and the most sweeps from the best of them.
    """

    n_sources: int
    _: KW_ONLY
    form: Literal["synchronous", "temporal"] = "synchronous"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("n_sources", self.n_sources)
        check_choice("form", self.form, ("synchronous", "temporal"))

    @property
    def column_axis(self) -> int:
        return 1 if self.form == "temporal" else 2

    def structure(self, signals: Signals, n_trials: int) -> Product:
        n_fitted, n_frames, n_channels = signals.values.shape
        if self.form == "temporal":
            _check_order(
                "n_sources", self.n_sources, frames=n_frames, signals=n_fitted * n_channels
            )
        else:
            _check_order(
                "n_sources",
                self.n_sources,
                channels=_n_channels(signals),
                frames=n_fitted * n_frames,
            )
        return Product((n_trials, n_frames, n_channels), self.n_sources, self.form == "temporal")

    def labelled(self, draws: Point, structure: Product, data: Envelopes) -> xr.Dataset:
        sources = draws["sources"].mT
        weights = draws["weights"].reshape(*sources.shape[:2], *structure.arranged[:2], -1)
        if self.form == "temporal":
            over, own, weights = "time", "channel", data.by_channel(weights, axis=-2)
        else:
            over, own, sources = "channel", "time", data.by_channel(sources)
        sources, size = _normalised(sources)
        return _dataset(
            data,
            sources=(("source", over), sources),
            weights=(("trial", own, "source"), weights * size[:, :, None, None]),
        )


@dataclass(frozen=True)
class TimeVaryingSynergies(SynergyModel):
    """Patterns over time and channels, each with an amplitude and a delay in each trial.

    Parameters
    ----------
    n_sources
        The number of synergies.
    n_basis
        Cubic splines in each channel of a synergy. The default follows bursts down to about a
        tenth of the movement in length.
    delay_sd
        The prior SD of the delays, as a share of the movement.
    periodic
        Whether a delayed synergy wraps around. By default the signals' ends decide.
    noise, n_restarts, max_iterations
        As for `NMF`.
    """

    n_sources: int
    _: KW_ONLY
    n_basis: int = 24
    delay_sd: float = 0.1
    periodic: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("n_sources", self.n_sources)
        check_count("n_basis", self.n_basis, least=4)
        check_choice("periodic", self.periodic, (None, True, False))
        if not 0 < self.delay_sd <= 0.5:
            raise ValueError(f"delay_sd must be above 0 and at most 0.5, not {self.delay_sd}")

    def structure(self, signals: Signals, n_trials: int) -> Shifted:
        _check_order("n_sources", self.n_sources, trials=len(signals.values))
        periodic = signals.periodic if self.periodic is None else self.periodic
        shape, n_basis = (n_trials, *signals.values.shape[1:]), min(self.n_basis, signals.n_frames)
        return Shifted(shape, self.n_sources, n_basis, self.delay_sd, periodic)

    def symbolic(self, structure: Shifted, factors: dict[str, Any]) -> Any:
        import pytensor.tensor as pt

        columns, shares = structure.basis(factors["delays"], pt)
        shares = shares * factors["weights"][:, None, :, None]
        return (shares[..., None] * factors["sources"].T[columns]).sum(axis=(2, 3))

    def labelled(self, draws: Point, structure: Shifted, data: Envelopes) -> xr.Dataset:
        coefficients, undelayed = draws["sources"], np.zeros((1, self.n_sources))
        patterns = [[structure.patterns(c, undelayed)[0] for c in chain] for chain in coefficients]
        sources, size = _normalised(data.by_channel(np.array(patterns)))
        return _dataset(
            data,
            sources=(("source", "time", "channel"), sources),
            weights=(("trial", "source"), draws["weights"] * size[:, :, None]),
            delays=(("trial", "source"), draws["delays"] * structure.duration),
        )


@dataclass(frozen=True)
class SpaceByTime(SynergyModel):
    """Temporal and spatial modules, with a weight for each pair of them in each trial.

    Parameters
    ----------
    n_temporal, n_spatial
        The numbers of modules.
    order_of
        Which of the two numbers `select_model` varies: `"both"`, `"temporal"` or `"spatial"`.
    noise, n_restarts, max_iterations
        As for `NMF`.
    """

    n_temporal: int
    n_spatial: int
    _: KW_ONLY
    order_of: Literal["both", "temporal", "spatial"] = "both"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("n_temporal", self.n_temporal)
        check_count("n_spatial", self.n_spatial)
        check_choice("order_of", self.order_of, ("both", "temporal", "spatial"))

    def with_order(self, order: int) -> Self:
        return replace(
            self,
            n_temporal=self.n_temporal if self.order_of == "spatial" else order,
            n_spatial=self.n_spatial if self.order_of == "temporal" else order,
        )

    def structure(self, signals: Signals, n_trials: int) -> Tucker:
        _check_order("n_temporal", self.n_temporal, frames=signals.n_frames)
        _check_order("n_spatial", self.n_spatial, channels=_n_channels(signals))
        return Tucker((n_trials, *signals.values.shape[1:]), self.n_temporal, self.n_spatial)

    def labelled(self, draws: Point, structure: Tucker, data: Envelopes) -> xr.Dataset:
        temporal, temporal_size = _normalised(draws["temporal"].mT)
        spatial, spatial_size = _normalised(data.by_channel(draws["spatial"].mT))
        first, second = (scale.weight_columns for scale in structure.scales)
        size = temporal_size[..., first] * spatial_size[..., second]
        pairs = temporal[:, :, first, :, None] * spatial[:, :, second, None, :]
        return _dataset(
            data,
            sources=(("source", "time", "channel"), pairs),
            weights=(("trial", "source"), draws["weights"] * size[:, :, None]),
            temporal_modules=(("temporal", "time"), temporal),
            spatial_modules=(("spatial", "channel"), spatial),
        )


def _n_channels(signals: Signals) -> int:
    return len(signals.scaling.channel)


def _check_order(name: str, order: int, **sizes: int) -> None:
    for what, size in sizes.items():
        if order > size:
            raise ValueError(f"{name}={order} is more than the number of {what}, {size}")


def _normalised(sources: Floats) -> tuple[Floats, Floats]:
    """`(chain, draw, source, ...)` at a root mean square of 1, and the one that they had."""
    size = np.sqrt(np.mean(sources**2, axis=tuple(range(3, sources.ndim)), keepdims=True))
    return sources / size, size.reshape(sources.shape[:3])


def _dataset(data: Envelopes, **variables: tuple[tuple[str, ...], Floats]) -> xr.Dataset:
    dataset = xr.Dataset({n: (("chain", "draw", *dims), v) for n, (dims, v) in variables.items()})
    counted = {
        d: np.arange(n) for d, n in dataset.sizes.items() if d not in ("chain", "draw", "trial")
    }
    dataset = dataset.assign_coords(counted | data.signals.scaling.coords())
    taken = ("noise_sd", "offset", "observed", "reconstruction", "log_likelihood")
    return with_trial_coords(dataset, data.signals.trials, taken)
