"""The HMM on given trials: its PyMC declaration, and the fast fit of the same density."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats, Integers
from bayesmotion.hmm import fitted, parameters
from bayesmotion.hmm.hessian import negative_hessian
from bayesmotion.hmm.kernels.em import Chain, ChainFit, Sequences
from bayesmotion.hmm.kernels.posterior import log_posterior
from bayesmotion.hmm.kernels.search import GLANCE, SCREEN, highest_mode
from bayesmotion.inference.adjustment import PrecisionBySpread
from bayesmotion.inference.curvature import Curvature, DenseCurvature, check_dense
from bayesmotion.inference.folding import folded
from bayesmotion.inference.problem import Inference, Mode, Problem, WhiteForm
from bayesmotion.inference.supports import (
    Coordinates,
    Interval,
    Point,
    Positive,
    PositiveDefinite,
    Real,
)
from bayesmotion.trials.scaling import Scaling

if TYPE_CHECKING:
    import pymc as pm

    from bayesmotion.hmm.model import HMM

_CLEAR_LEAD = 1.0  # standard errors over trials, as in cross-validation's one-standard-error rule
_MAX_WHITENED = 3000  # parameters: beyond, a product with the Hessian's factor costs many gradients
_UNUSED = 0.5  # expected frames, over all trials, below which a state is reported as unused


class HMMProblem(Problem):
    """The free variables describe standardised channels; the rest is in the user's units."""

    def __init__(self, settings: "HMM", trials: xr.DataArray, n_states: int) -> None:
        super().__init__(trials)
        self.settings, self.n_states = settings, n_states
        self.scaling = Scaling.fit(trials)
        self.sequences = self.scaling.apply(trials)
        self.data = Sequences(self.sequences, diagonal=settings.covariance == "diagonal")
        self.log_jacobian = self.scaling.log_jacobian(self.sequences)
        self.selection: xr.Dataset | None = None  # how the number of states was chosen
        self.n_channels = int(self.scaling.kept.sum())
        precision = Positive() if self.data.diagonal else PositiveDefinite(self.n_channels)
        self.supports = {"z_precision": precision, "stay": Interval()}

    def declare(self) -> "pm.Model":
        import pymc as pm

        from bayesmotion.hmm.distribution import LeftToRightHMM

        self._refuse_floor()
        priors, scaling = self.settings.priors, self.scaling
        centre, scale = scaling.centre[scaling.kept], scaling.scale[scaling.kept]
        observed = np.full((*self.trials.shape[:2], self.n_channels), np.nan)
        for padded, values in zip(observed, self.sequences, strict=True):
            padded[: len(values)] = centre + scale * values
        coords = {
            "trial": self.trials["trial"].values,
            "time": self.trials["time"].values,
            "channel": scaling.channel[scaling.kept],
            "channel_bis": scaling.channel[scaling.kept],
            "state": np.arange(self.n_states),
            "transition": np.arange(self.n_states - 1),
        }
        with pm.Model(coords=coords) as model:
            centre, scale = (
                pm.Data("centre", centre, dims="channel"),
                pm.Data("scale", scale, dims="channel"),
            )
            z_mean = pm.Normal("z_mean", 0, priors.mean_sd, dims=("state", "channel"))
            if self.data.diagonal:
                freedom, scatter = priors.wishart(1)
                z_precision = pm.Gamma(
                    "z_precision", freedom / 2, scatter / 2, dims=("state", "channel")
                )
                precision = z_precision / scale**2
            else:
                freedom, scatter = priors.wishart(self.n_channels)
                z_precision = pm.Wishart(
                    "z_precision",
                    freedom,
                    # As data, since PyTensor fails to rewrite a solve by a constant diagonal.
                    scale_chol=pm.Data("prior_scale", np.eye(self.n_channels) / np.sqrt(scatter)),
                    dims=("state", "channel", "channel_bis"),
                )
                precision = z_precision / (scale[:, None] * scale)
            stay = np.empty(0)
            if self.n_states > 1:
                stay = pm.Beta("stay", priors.stay, priors.leave, dims="transition")
            mean = pm.Deterministic(
                "state_mean", centre + scale * z_mean, dims=("state", "channel")
            )
            LeftToRightHMM(
                "y",
                mean,
                precision,
                stay,
                observed=observed,
                lengths=self.trials["n_frames"].values,
                dims=("trial", "time", "channel"),
            )
        return model

    def run_em(
        self, start: Chain | int, tolerance: float = SCREEN, data: Sequences | None = None
    ) -> ChainFit:
        """EM with these settings, on all trials or on `data`."""
        return (data or self.data).fit(
            start,
            self.settings.priors,
            floor=self.settings.covariance_floor,
            tolerance=tolerance,
            max_iterations=self.settings.max_iterations,
        )

    def find_mode(self, rng: np.random.Generator, advance: Callable[[float], None]) -> Mode:
        data, settings, n_states = self.data, self.settings, self.n_states
        best, reached = highest_mode(
            data, n_states, settings.priors, settings.n_restarts, self.run_em, rng, advance
        )
        return Mode(
            parameters.to_point(best.chain, data.diagonal),
            log_likelihood=float((best.log_likelihoods + self.log_jacobian).sum()),
            n_parameters=n_states * (self.n_channels + data.pairs.shape[1] + 1) - 1,
            n_observations=int((~np.isnan(data.frames)).any(axis=1).sum()),
            converged=best.converged,
            n_iterations=best.n_iterations,
            restarts=list(reached + self.log_jacobian.sum()),
        )

    def refit(self, mode: Mode, kept: Integers) -> Point:
        """A fresh fit, unless the trials clearly prefer the one that starts from the mode.

        Modes that the trials cannot tell apart are part of the uncertainty; poorer ones are not.
        """
        starts, data = (self.n_states, parameters.to_chain(mode.point)), self.data.subset(kept)
        fresh, warm = (self.run_em(start, GLANCE, data).chain for start in starts)
        lead = self.data.log_likelihoods(warm) - self.data.log_likelihoods(fresh)
        is_clear = lead.mean() > _CLEAR_LEAD * lead.std(ddof=1) / np.sqrt(len(lead))
        return parameters.to_point(warm if is_clear else fresh, data.diagonal)

    def adjustment_supports(self) -> Mapping[str, Real]:
        if self.data.diagonal:
            return self.supports
        return {**self.supports, "z_precision": PrecisionBySpread(self.n_channels)}

    def pointwise(self, point: Point) -> Floats:
        return self.data.log_likelihoods(parameters.to_chain(point)) + self.log_jacobian

    def log_prior(self, point: Point) -> float:
        return self.data.log_prior(parameters.to_chain(point), self.settings.priors)

    def log_density(self, point: Point) -> tuple[float, Point]:
        chain = parameters.to_chain(point)
        expected = self.data.expect(chain)
        value = (expected.log_likelihoods + self.log_jacobian).sum() + self.log_prior(point)
        return value, parameters.gradient(self.data, self.settings.priors, chain, expected)

    def curvature(self, coordinates: Coordinates, vector: Floats) -> Curvature:
        self._refuse_floor()
        check_dense(coordinates.size, 'use covariance="diagonal", fewer channels or fewer states')
        return DenseCurvature(
            negative_hessian(self.data, self.settings.priors, coordinates, vector)
        )

    def white_form(self, mode: Mode) -> WhiteForm | None:
        if Coordinates(mode.point, self.supports).size > _MAX_WHITENED:
            return None
        data, constants = self.data, self.settings.priors.constants()
        given = (data.frames, data.bounds, data.pairs, constants, data.diagonal)
        return folded(self, mode.point, lambda vector: log_posterior(vector, *given))

    def posterior(self, draws: Point) -> xr.Dataset:
        scaling, lead = self.scaling, ("chain", "draw", "state")
        coords = {**scaling.coords(), "state": np.arange(self.n_states)}
        variables: dict[str, tuple[tuple[str, ...], Floats]] = {
            "state_mean": ((*lead, "channel"), scaling.restore(draws["z_mean"]))
        }
        if self.data.diagonal:
            variances = 1 / draws["z_precision"]
        else:
            standardised = np.linalg.inv(draws["z_precision"])
            variances = np.diagonal(standardised, axis1=-2, axis2=-1)
            covariances = standardised[..., scaling.source[:, None], scaling.source]
            covariances *= np.outer(scaling.scale, scaling.scale)
            variables["state_covariance"] = ((*lead, "channel", "channel_bis"), covariances)
            coords["channel_bis"] = scaling.channel
        variables["state_sd"] = ((*lead, "channel"), scaling.restore_spread(np.sqrt(variances)))
        if self.n_states > 1:
            variables["stay"] = (("chain", "draw", "transition"), draws["stay"])
            variables["state_duration"] = (("chain", "draw", "transition"), 1 / (1 - draws["stay"]))
            coords["transition"] = np.arange(self.n_states - 1)
        return xr.Dataset(variables, coords)

    def replicates(self, simulated: Point) -> xr.Dataset:
        scaling = self.scaling
        values = scaling.restore(
            (simulated["y"] - scaling.centre[scaling.kept]) / scaling.scale[scaling.kept]
        )
        values[:, :, np.isnan(self.trials.values)] = np.nan
        return xr.Dataset({"y": (("chain", "draw", *self.trials.dims), values)}, self.trials.coords)

    def groups(self, mode: Mode, inference: Inference) -> dict[str, xr.Dataset]:
        chain = parameters.to_chain(mode.point)
        groups = {
            "states": fitted.states_of(self.data, chain, self.trials),
            "mode": parameters.to_dataset(chain),
            "scaling": self.scaling.to_dataset(),
        }
        return groups if self.selection is None else groups | {"selection": self.selection}

    def notes(self, mode: Mode) -> list[str]:
        notes = self.scaling.notes()
        frames = self.data.expect(parameters.to_chain(mode.point)).sums[:, 0]
        if len(unused := np.flatnonzero(frames < _UNUSED)):
            notes.append(
                f"Unused states, which show only the prior: {', '.join(map(str, unused))}."
            )
        if self.selection is not None:
            edge = (
                ", the most that were tried"
                if self.n_states == self.selection["n_states"][-1]
                else ""
            )
            criterion = self.settings.criterion.replace("_", "-")
            notes.append(f"{self.n_states} states were chosen by {criterion}{edge}.")
        return notes

    def _refuse_floor(self) -> None:
        if self.settings.covariance_floor > 0:
            raise ValueError(
                'a covariance_floor serves method="map" only. For a posterior with wide states, '
                "raise the variance and variance_weight of HMMPriors"
            )
