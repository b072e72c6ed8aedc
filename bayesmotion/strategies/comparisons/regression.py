"""The PyMC model of `strategy_effects`, and its draws as the user sees them."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.inference.problem import Inference, Mode, Problem
from bayesmotion.inference.supports import Point
from bayesmotion.strategies.comparisons.design import PEOPLE, CentredTerms
from bayesmotion.strategies.comparisons.multilevel import (
    COEFFICIENT_SD,
    Choice,
    Grouping,
    Multilevel,
    Score,
)
from bayesmotion.trials.subjects import subject_name

if TYPE_CHECKING:
    import pymc as pm

_LEAST_POINTS = 10  # effective values of the scales, below which they are poorly integrated
_TARGET_ACCEPT = 0.9  # a hierarchy's scales diverge now and then at nutpie's 0.8
_BATCH = 100  # draws at a time, to bound memory


@dataclass(frozen=True)
class Units:
    """How a predictor is reported: as log odds against a strategy, or on a latent's own scale."""

    reference: int = 0
    centre: float = 0.0
    scale: float = 1.0


class Regression(Problem):
    """A choice of strategy or a score, on conditions, with each person's habit and response."""

    def __init__(
        self,
        trials: xr.DataArray,
        design: CentredTerms,
        outcome: Choice | Score,
        units: Units,
        groupings: list[Grouping],
    ) -> None:
        super().__init__(trials)
        self.design, self.outcome, self.units = design, outcome, units
        self.multilevel = Multilevel(design.matrix, groupings, outcome)
        self.subjects = None
        for own in groupings:
            if own.kind in PEOPLE:
                first = np.unique(own.level, return_index=True)[1]
                self.subjects = trials[subject_name(trials)].values[first]

    def declare(self) -> "pm.Model":
        import pymc as pm
        import pytensor.tensor as pt

        multilevel, outcome = self.multilevel, self.outcome
        n_columns, n_contrasts = multilevel.design.shape[1], outcome.n_contrasts
        with pm.Model() as model:
            scales = {name: pm.HalfNormal(name, sd) for name, sd in multilevel.prior_sds.items()}
            design = pm.Data("design", multilevel.design)
            coefficient = pm.Normal(
                "coefficient", 0, COEFFICIENT_SD, shape=(n_columns, n_contrasts)
            )
            predictor = design @ coefficient
            for own in multilevel.groupings:
                shape = own.level.max() + 1, len(own.columns), n_contrasts
                deviation = scales[own.name] * pm.Normal(_deviation(own), shape=shape)
                predictor += (design[:, own.columns, None] * deviation[own.level]).sum(axis=1)
            if isinstance(outcome, Score):
                spread = pt.sqrt(scales["noise_sd"] ** 2 + outcome.error**2)
                pm.Normal("score", predictor[:, 0], spread, observed=outcome.value)
            else:
                shares = pt.special.softmax(predictor @ outcome.basis, axis=1)
                evidence = pm.Data("evidence", outcome.evidence)
                pm.Potential("movement", pt.log((shares * evidence).sum(axis=1)))
        return model

    def find_mode(self, rng: np.random.Generator, advance: Callable[[float], None]) -> Mode:
        """A start for NUTS: beside the mode given the scales, since it refuses a zero gradient."""
        scales = np.array(list(self.multilevel.prior_sds.values()))
        gaussian = self.multilevel.conditional(scales, np.zeros(self.multilevel.shape))
        state = gaussian.mode + 0.1 * gaussian.deviations(1, rng)[0]
        point = self.point(state, scales)
        return Mode(point, np.nan, point["coefficient"].size, len(self.trials), True)

    def nuts_options(self) -> dict[str, Any]:
        # Many trials a person tie the intercept to the deviations, along a few directions.
        return {"target_accept": _TARGET_ACCEPT, "nuts": {"adaptation": "low_rank"}}

    def approximate(
        self, shape: tuple[int, int], rng: np.random.Generator, advance: Callable[[float], None]
    ) -> Inference:
        """Independent draws from the nested Laplace approximation."""
        states, scales, n_points = self.multilevel.sample(shape[0] * shape[1], rng, advance)
        draws = self.point(*(a.reshape(*shape, *a.shape[1:]) for a in (states, scales)))
        poor = bool(self.multilevel.prior_sds) and not n_points >= _LEAST_POINTS
        advice = ['The approximation integrates the SDs poorly. Use method="nuts".'] * poor
        return Inference(draws, {"scale_ess": n_points, "converged": not poor}, advice)

    def point(self, state: Floats, scales: Floats) -> Point:
        """A state and scales of the fast fit, as values of the PyMC model's variables."""
        multilevel = self.multilevel
        point = {name: scales[..., i] for i, name in enumerate(multilevel.prior_sds)}
        *deviations, shared = np.split(state, np.cumsum(multilevel.sizes)[:-1], axis=-2)
        for own, values in zip(multilevel.groupings, deviations, strict=True):
            shape = *state.shape[:-2], -1, len(own.columns), state.shape[-1]
            point[_deviation(own)] = values.reshape(shape)
        return point | {"coefficient": COEFFICIENT_SD * shared}

    def _deviations(self, draws: Point, own: Grouping) -> Floats:
        """`(chain, draw, level, column, contrast)`."""
        return draws[own.name][..., None, None, None] * draws[_deviation(own)]

    def _effects(self, draws: Point) -> Floats:
        """`(chain * draw, effect, contrast)`."""
        parts = [self._deviations(draws, own) for own in self.multilevel.groupings]
        shape = draws["coefficient"][:, :, 0, 0].size, -1, self.outcome.n_contrasts
        return np.hstack([part.reshape(shape) for part in [*parts, draws["coefficient"]]])

    def posterior(self, draws: Point) -> xr.Dataset:
        design, units = self.design, self.units
        coords: dict[str, object] = {"term": design.terms, "strategy": [0]}
        report = np.array([[units.scale]])
        if isinstance(self.outcome, Choice):
            basis = self.outcome.basis
            coords["strategy"] = others = np.delete(np.arange(basis.shape[1]), units.reference)
            report = basis[:, others] - basis[:, [units.reference]]
        shared, lead = draws["coefficient"] @ report, ("chain", "draw")
        variables = {
            "effect": ((*lead, "term", "strategy"), shared[:, :, 1:] / design.step[:, None]),
            "intercept": ((*lead, "strategy"), shared[:, :, 0] + units.centre),
        } | {kind: (lead, sd * units.scale) for kind, sd in self._sds(draws).items()}
        if self.subjects is not None:
            coords["subject"] = self.subjects
            own = np.repeat(shared[:, :, None], len(self.subjects), axis=2)
            for grouping in self.multilevel.groupings:
                if grouping.kind in PEOPLE:
                    own[..., grouping.columns, :] += self._deviations(draws, grouping) @ report
            variables["subject_intercept"] = (
                (*lead, "subject", "strategy"),
                own[..., 0, :] + units.centre,
            )
            variables["subject_effect"] = (
                (*lead, "subject", "term", "strategy"),
                own[..., 1:, :] / design.step[:, None],
            )
        posterior = xr.Dataset(variables, coords)
        return (
            posterior.isel(strategy=0, drop=True) if isinstance(self.outcome, Score) else posterior
        )

    def _sds(self, draws: Point) -> Point:
        """Each kind of SD. That of a factor's slopes is the root mean square over its terms."""
        sds: dict[str, list[Floats]] = defaultdict(list)
        for own in self.multilevel.groupings:
            sds[own.kind] += [draws[own.name]] * len(own.columns)
        if isinstance(self.outcome, Score):
            sds["noise_sd"] = [draws["noise_sd"]]
        return {kind: np.sqrt(np.square(own).mean(axis=0)) for kind, own in sds.items()}

    def share_changes(self, draws: Point) -> xr.Dataset:
        """What each term adds to each strategy's share of these people's trials."""
        assert isinstance(self.outcome, Choice)
        outcome, flat = self.outcome, self._effects(draws)
        batches = np.split(flat, range(_BATCH, len(flat), _BATCH))

        def shares(matrix: Floats) -> Floats:
            predictors = map(replace(self.multilevel, design=matrix).predictor, batches)
            return np.concatenate([outcome.shares(p).mean(axis=1) for p in predictors])

        terms, changes = [], []
        for term, settings in zip(self.design.terms, self.design.settings, strict=True):
            if settings is not None:
                terms.append(term)
                changes.append(shares(settings[1]) - shares(settings[0]))
        n_strategies = self.outcome.evidence.shape[1]
        values = np.reshape(changes, (len(terms), *draws["coefficient"].shape[:2], n_strategies))
        return xr.Dataset(
            {"share_change": (("chain", "draw", "term", "strategy"), np.moveaxis(values, 0, 2))},
            {"term": terms, "strategy": np.arange(n_strategies)},
        )

    def log_likelihood(self, draws: Point) -> Floats:
        """`(chain, draw, trial)`, given each person's coefficients."""
        predictors = self.multilevel.predictor(self._effects(draws))
        noises = np.ravel(draws.get("noise_sd", np.zeros(len(predictors))))
        values = [self.outcome.density(*pair)[0] for pair in zip(predictors, noises, strict=True)]
        return np.reshape(values, (*draws["coefficient"].shape[:2], -1)) - np.log(self.units.scale)

    def replicates(self, simulated: Point) -> xr.Dataset:
        """Scores on the latent's own scale. A choice is not observed, and has none."""
        dims, units = ("chain", "draw", "trial"), self.units
        return xr.Dataset({n: (dims, units.centre + units.scale * v) for n, v in simulated.items()})


def _deviation(grouping: Grouping) -> str:
    """The name of its standardised deviations in the PyMC model."""
    return grouping.name.replace("sd", "deviation", 1)
