"""`regress` and `CurveRegression`: how factors and covariates change a whole movement."""

import json
import warnings
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import xarray as xr

from bayesmotion.checks import check_choice, check_count
from bayesmotion.curves import results
from bayesmotion.curves.estimates import Reading, SmallestEffect
from bayesmotion.curves.fit import OutcomeFit, fit_outcome, matched_to_draws
from bayesmotion.curves.formulas import parse, table_of, with_people
from bayesmotion.curves.found import MAYBE_ONE, STRATEGY, with_strategies
from bayesmotion.curves.model import declare
from bayesmotion.curves.outcomes import Outcome
from bayesmotion.curves.priors import CurvePriors
from bayesmotion.curves.sampling import CurveProblem
from bayesmotion.curves.study import PhasedTrials, phases_for
from bayesmotion.inference.groups import numbered
from bayesmotion.inference.intervals import CI_PROB
from bayesmotion.inference.model import FitWarning
from bayesmotion.inference.nuts import nuts
from bayesmotion.inference.problem import Inference
from bayesmotion.inference.running import RandomSeed, resolve_seed
from bayesmotion.inference.threads import serial_blas
from bayesmotion.io.results import make_result
from bayesmotion.trials.container import TrialsLike, as_trials
from bayesmotion.trials.subjects import subject_name, with_subject

if TYPE_CHECKING:
    import pymc as pm

_USUAL_DRAWS, _FEWEST_DRAWS = 1000, 50


@dataclass(frozen=True)
class CurveRegression:
    """A mixed-effects regression of whole movements on the trials' coordinates.

    Parameters
    ----------
    formula
        Its right-hand side, such as ``"group * condition + speed + (1 + speed | subject)"``. If
        it does not mention the people, each gets an intercept and a slope on every term that
        varies within people.
    priors
        A `CurvePriors`.
    n_phases
        How many phases the trials are resampled to. By default their own frames, or 101.
    align
        Register the trials first, and report the effects on timing beside those on amplitude.
    cyclic
        The movement ends where it began, so smoothing and registration go round the cycle.
    """

    formula: str
    priors: CurvePriors = field(default_factory=CurvePriors)
    n_phases: int | None = None
    align: bool = False
    cyclic: bool = False

    def __post_init__(self) -> None:
        parse(self.formula)
        if not isinstance(self.priors, CurvePriors):
            raise ValueError(f"priors must be a CurvePriors, not {self.priors!r}")
        if self.n_phases is not None:
            check_count("n_phases", self.n_phases, least=2)

    def build(self, trials: TrialsLike | xr.DataTree, *, subject: str | None = None) -> "pm.Model":
        """The PyMC model of these trials, to extend or to sample with plain PyMC."""
        return declare(self._observe(_trials_in(trials, subject)[0])[1])

    def _observe(self, trials: xr.DataArray) -> tuple[PhasedTrials, Outcome]:
        table = table_of(trials)
        formula = with_people(self.formula, table, subject_name(trials))
        phase = phases_for(trials, self.n_phases)
        curves = PhasedTrials.of(trials, phase, align=self.align, cyclic=self.cyclic)
        return curves, curves.outcome(formula, table, self.priors)

    def fit(
        self,
        trials: TrialsLike | xr.DataTree,
        method: Literal["laplace", "nuts"] = "laplace",
        *,
        subject: str | None = None,
        ci_prob: float = CI_PROB,
        bands: Literal["all", "channel"] = "all",
        smallest_effect: SmallestEffect = 0.0,
        loo: Literal["auto", "subject", "trial"] | None = "auto",
        groups: Collection[str] = (),
        draws: int | None = None,
        chains: int | None = None,
        random_seed: RandomSeed = None,
        progressbar: bool = True,
        **sample_options: Any,
    ) -> xr.DataTree:
        """Fit the model. `regress` describes the arguments and the result."""
        check_choice("method", method, ("laplace", "nuts"))
        check_choice("loo", loo, ("auto", "subject", "trial", None))
        wanted = [groups] if isinstance(groups, str) else list(groups)
        for name in wanted:
            check_choice("each of groups", name, ("posterior_predictive",))
        if sample_options and method != "nuts":
            raise TypeError(f"method={method!r} does not take {', '.join(sample_options)}")
        chains = (4 if method == "nuts" else 1) if chains is None else chains
        check_count("chains", chains)
        check_count("draws", _USUAL_DRAWS if draws is None else draws, least=2)
        reading, seed = Reading(ci_prob, bands, smallest_effect), resolve_seed(random_seed)
        given = trials
        trials, distinct, notes = _trials_in(given, subject)
        rng = np.random.default_rng(seed)

        with serial_blas():
            curves, outcome = self._observe(trials)
            reading.smallest(curves.grid)  # refuses unknown names before the work is done
            design, fit = outcome.design, fit_outcome(outcome)
            if draws is None:
                size = chains * len(design.terms) * len(curves.phase) * trials.sizes["channel"]
                draws = int(np.clip(results.MOST_DRAWN // size, _FEWEST_DRAWS, _USUAL_DRAWS))
            tree = results.held_out_group(fit, curves, trials, loo, rng)
            if method == "nuts":
                problem = CurveProblem(fit)
                start = problem.find_mode(rng, lambda amount: None)
                inference = nuts(problem, start, (chains, draws), seed, progressbar, sample_options)
                sampled = outcome.on_grid(
                    np.concatenate(inference.draws["coefficient"]).swapaxes(0, 1)
                )
                fit = matched_to_draws(fit, sampled)
                sampled = fit.marginals.joined(sampled, rng)
            else:
                inference, sampled = _laplace_record(fit), fit.marginals.draws(chains * draws, rng)

            found = [
                isinstance(given, xr.DataTree) and STRATEGY in own for own in design.variables_of
            ]
            real = [distinct if is_found else 1.0 for is_found in found]
            tree |= results.effect_groups(fit, curves, trials, reading, real)
            tree["variance"] = results.variance_group(fit, curves, subject_name(trials), ci_prob)
            tree["observed_data"] = trials.to_dataset(name="trials")
            if wanted:
                tree |= results.predictive_groups(fit, curves, tree["observed_data"], sampled, rng)
            posterior = numbered(results.drawn_effects(fit, curves, sampled, chains))

        for text in inference.problems:
            warnings.warn(text, FitWarning, stacklevel=3)
        statistics = dict(inference.statistics)
        if any(found):
            statistics["probability_distinct"] = distinct
            notes += [MAYBE_ONE] * reading.maybe_zero(distinct)
        texts = {
            "formula": design.formula,
            "leading": json.dumps(design.leading),
            "axes": json.dumps({name: own.tolist() for name, own in design.axes.items()}),
            "notes": "\n".join(notes + curves.notes(outcome)),
            "warnings": "\n".join(inference.problems),
        }
        settings = {
            "model": type(self).__name__,
            "specification": asdict(self),
            "method": method,
            **asdict(reading),
            "loo": loo,
            "chains": chains,
            "draws": draws,
            "sample_options": {name: repr(value) for name, value in sample_options.items()},
            "random_seed": seed,
        }
        tree |= {"fit": xr.Dataset(statistics, attrs=texts), **inference.groups}
        return make_result(
            "regression", settings, {"posterior": posterior.assign_attrs(method=method)} | tree
        )


def regress(
    trials: TrialsLike | xr.DataTree,
    formula: str,
    *,
    priors: CurvePriors | None = None,
    n_phases: int | None = None,
    align: bool = False,
    cyclic: bool = False,
    subject: str | None = None,
    **options: Any,
) -> xr.DataTree:
    """Estimate how factors and covariates change a movement, at which joints and when.

    Parameters
    ----------
    trials
        Anything that `as_trials` takes. Or a result of `find_strategies`, whose labels are then
        the factor `strategy`.
    formula, priors, n_phases, align, cyclic
        As in `CurveRegression`.
    subject
        The coordinate that names the people, if it has no usual name such as `subject`.
    **options
        `method`: `"laplace"`, or `"nuts"`, which also takes the keywords of `pm.sample`.
        `ci_prob`: of every interval and band.
        `bands`: `"all"` channels together, or each `"channel"` alone.
        `smallest_effect`: of interest, in your units; or a dict by channel, joint or unit.
        `loo`: what `az.loo` leaves out: a `"subject"` (the default if there are several), a
        `"trial"`, or `None` to skip it.
        `groups`: `["posterior_predictive"]` adds replicated curves.
        `draws`, `chains`, `random_seed`, `progressbar`: as in PyMC.

    Returns
    -------
    xarray.DataTree
        `effects` has `estimate`, its interval `lower` and `upper`, `band_lower`, `band_upper` and
        `differs` over `(term, phase, channel)`; each term's `probability` of an effect; and each
        joint's `peak` and `rank`. `duration`, and with `align` `timing`, have the effects on
        those. `variance` has the SDs and the share `between_people`. `posterior.effect` has draws.
    """
    model = CurveRegression(
        formula, CurvePriors() if priors is None else priors, n_phases, align, cyclic
    )
    return model.fit(trials, subject=subject, **options)


def _trials_in(
    data: TrialsLike | xr.DataTree, subject: str | None
) -> tuple[xr.DataArray, float, list[str]]:
    """The trials, the probability that any found strategies are distinct, and notes."""
    given, distinct, notes = (
        with_strategies(data) if isinstance(data, xr.DataTree) else (data, 1.0, [])
    )
    return with_subject(as_trials(given), subject), distinct, notes


def _laplace_record(fit: OutcomeFit) -> Inference:
    advice = (
        f"The variances' mode was not found at {fit.n_unconverged} points. "
        'Simplify the random terms, or use method="nuts".'
    )
    return Inference({}, {"converged": not fit.n_unconverged}, [advice] * bool(fit.n_unconverged))
