"""NUTS on the regression, with the effects integrated out."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.curves.fit import OutcomeFit
from bayesmotion.curves.model import declare
from bayesmotion.curves.variances import variance_posterior
from bayesmotion.inference.problem import Mode, Problem, WhiteForm
from bayesmotion.inference.supports import Point

if TYPE_CHECKING:
    import pymc as pm

_STEP = 0.01  # of the gradient's finite differences, whose error NUTS' acceptance step corrects
_TARGET_ACCEPT = 0.95  # for `pm.sample`: a hierarchy diverges now and then at nutpie's 0.8


class WhiteVariances(WhiteForm):
    """The log variances, whitened by the fast fit. The effects are then drawn given them."""

    def __init__(self, fit: OutcomeFit) -> None:
        self.posterior = variance_posterior(fit.outcome, np.arange(len(fit.mode)))
        self.mode, self.root = fit.mode, np.linalg.cholesky(fit.spread)
        self.size, self.options = self.mode.size, {"tune": 300, "target_accept": 0.9}

    def _log_variances(self, white: Floats) -> Floats:
        return self.mode + np.matvec(self.root, white.reshape(self.mode.shape))

    def log_density(self, white: Floats) -> tuple[float, Floats]:
        log_v, (n_points, n_sources) = self._log_variances(white), self.mode.shape
        tried = np.concatenate([log_v, *(log_v + _STEP * self.root.transpose(2, 0, 1))])
        points = np.tile(np.arange(n_points), 1 + n_sources)
        values = self.posterior.evaluate(tried, points)[0].reshape(-1, n_points)
        return values[0].sum(), (values[1:] - values[0]).T.ravel() / _STEP

    def restore(self, white: Floats, rng: np.random.Generator) -> Point:
        variances, coefficients = [], []
        for log_v in map(self._log_variances, np.concatenate(white)):
            mean, root = self.posterior.effects(log_v)
            variances.append(np.exp(log_v))
            coefficients.append(mean + np.matvec(root, rng.standard_normal(mean.shape)))
        shape = *white.shape[:2], len(self.mode), -1
        return {
            "variance": np.reshape(variances, shape),
            "coefficient": np.reshape(coefficients, shape),
        }


class CurveProblem(Problem):
    """What NUTS needs of the model."""

    def __init__(self, fit: OutcomeFit) -> None:
        self.fit = fit

    def declare(self) -> "pm.Model":
        return declare(self.fit.outcome)

    def find_mode(self, rng: np.random.Generator, advance: Callable[[float], None]) -> Mode:
        """A start for NUTS: the fast fit, with random effects near zero."""
        outcome, marginals = self.fit.outcome, self.fit.marginals
        start = {
            "variance": outcome.at_points(marginals.variance),
            "coefficient": outcome.at_points(marginals.mean),
        }
        for r, random in enumerate(outcome.strata.matrices):
            start[f"deviation_{r}"] = rng.normal(0, 0.1, (outcome.estimable.sum(), random.shape[1]))
        return Mode(start, np.nan, marginals.mean.size, len(outcome.values), True)

    def white_form(self, mode: Mode) -> WhiteForm:
        return WhiteVariances(self.fit)

    def sampling_form(self, mode: Mode) -> tuple["pm.Model", Point, Callable[[Point], Point]]:
        return self.model, mode.point, lambda draws: draws

    def nuts_options(self) -> dict[str, Any]:
        return {"target_accept": _TARGET_ACCEPT}

    def posterior(self, draws: Point) -> xr.Dataset:
        dims = "chain", "draw", "point", "column"
        return xr.Dataset({"coefficient": (dims, draws["coefficient"])})

    def replicates(self, simulated: Point) -> xr.Dataset:
        return xr.Dataset({"y": (("chain", "draw", "value"), simulated["y"])})
