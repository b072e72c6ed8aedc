"""One family at a range of orders: the unit of work of selections and studies."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from bayesmotion.inference.groups import fit_group
from bayesmotion.inference.problem import Mode
from bayesmotion.inference.threads import map_threads, serial_blas
from bayesmotion.primitives.fit.laplace import Evidence, Solution
from bayesmotion.primitives.fit.orders import (
    classical_terms,
    least_squares_fit,
    solve_orders,
    uncentred_vaf,
)
from bayesmotion.primitives.forms.base import Form
from bayesmotion.primitives.model.base import PrimitiveModel
from bayesmotion.primitives.signals import Signals

CRITERIA = {"lap": 1, "aic": -1, "bic": -1}  # each with the sign that makes higher better
_CLASSICAL = ("aic", "bic", "n_parameters", "n_observations")
SCORES = ("lap", *Evidence._fields, *_CLASSICAL, "max_log_likelihood", "vaf")


@dataclass(frozen=True)
class Candidate:
    """One order of one family, fitted. It is small, and can be sent between processes."""

    model: PrimitiveModel
    solution: Solution | None = None  # None if the fit failed
    scores: dict[str, float] = field(default_factory=lambda: dict.fromkeys(SCORES, math.nan))
    failure: str = ""


def seed_for(seed: int, *labels: object) -> int:
    """A task's own seed, which does not depend on what other tasks there are."""
    keys = [zlib.crc32(str(label).encode()) for label in labels]
    return int(np.random.default_rng([seed, *keys]).integers(2**31))


def forms_at(
    model: PrimitiveModel, signals: Signals, orders: Sequence[int]
) -> tuple[dict[int, Form], dict[int, str]]:
    """The model's form at each order that the signals allow, and why they refuse the others."""
    forms, refusals = {}, {}
    for order in orders:
        try:
            forms[order] = model.with_order(order).on(signals)
        except ValueError as error:
            refusals[order] = str(error)
    return forms, refusals


def fit_orders(
    model: PrimitiveModel, signals: Signals, orders: Sequence[int], seed: int
) -> list[Candidate]:
    """A candidate for each of the ascending orders. One that fails carries the reason."""
    models = {order: model.with_order(order) for order in orders}
    forms, refusals = forms_at(model, signals, orders)
    with serial_blas():
        solved = refusals | dict(zip(forms, solve_orders(list(forms.values()), seed), strict=True))

    def candidate(order: int) -> Candidate:
        if isinstance(solution := solved[order], str):
            return Candidate(models[order], failure=solution)
        if not math.isfinite(solution.evidence.lap):
            return Candidate(models[order], failure="its evidence is not finite")
        form, point = forms[order], solution.point
        mode = Mode(point, *classical_terms(form, point, solution.n_informed), solution.converged)
        classical = fit_group(mode, {}, {})
        fitted = least_squares_fit(form, point, np.random.default_rng([seed, order])).fitted
        scores = {
            "lap": solution.evidence.lap,
            **solution.evidence._asdict(),
            **{name: float(classical[name]) for name in _CLASSICAL},
            "max_log_likelihood": mode.log_likelihood,
            "vaf": uncentred_vaf(signals.recorded, fitted),
        }
        return Candidate(models[order], solution, scores)

    candidates, reached = map_threads(candidate, orders), -math.inf
    for (
        fitted
    ) in candidates:  # a lower order's fit is also one of a higher order, with zero weights
        if fitted.solution is not None:
            fitted.scores["vaf"] = reached = max(reached, fitted.scores["vaf"])
    return candidates
