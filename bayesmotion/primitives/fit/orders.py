"""Fitting a family at one order or at several, and scoring each fit."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.inference.supports import Point
from bayesmotion.inference.threads import map_threads
from bayesmotion.primitives.fit import annealing
from bayesmotion.primitives.fit.laplace import Solution, find_mode
from bayesmotion.primitives.forms.base import Factorisation, Form
from bayesmotion.primitives.forms.delayed import DelayedCourses
from bayesmotion.primitives.forms.muscle_synergies import MuscleSynergies

_CLOSE = 10.0  # nats behind the best order, within which a probability could be read


def solve(form: Form, rng: np.random.Generator) -> Solution:
    """The highest mode that the search finds, and the evidence."""
    form.check_memory()
    if isinstance(form, DelayedCourses) and form.order:
        return annealing.search(form, rng)
    return find_mode(form, form.start(rng))


def solve_orders(forms: Sequence[Form], seed: int) -> list[Solution | str]:
    """For one family's forms in ascending order, each solution or the reason that there is none."""

    def alone(form: Form) -> Solution | str:
        return _attempted(solve, form, np.random.default_rng([seed, form.order]))

    if nested := [form for form in forms if isinstance(form, MuscleSynergies)]:
        return _solve_nested(nested, alone)
    together = [form for form in forms if isinstance(form, DelayedCourses) and form.order]
    found = map_threads(alone, forms[: len(forms) - len(together)])
    try:
        return found + (
            annealing.search_orders(together, np.random.default_rng(seed)) if together else []
        )
    except (ValueError, ArithmeticError) as error:
        return found + [str(error)] * len(together)


def _attempted(search: Callable[..., Solution], form: Form, *arguments: object) -> Solution | str:
    try:
        form.check_memory()
        return search(form, *arguments)
    except (ValueError, ArithmeticError) as error:  # NumPy's LinAlgError is a ValueError
        return str(error)


def _lap(solution: Solution | str) -> float:
    lap = math.nan if isinstance(solution, str) else solution.evidence.lap
    return lap if math.isfinite(lap) else -math.inf


def _solve_nested(
    forms: Sequence[MuscleSynergies], afresh: Callable[[Form], Solution | str]
) -> list[Solution | str]:
    """Search afresh up to two orders past the best, and from the order below where that loses.

    A surplus synergy has two kinds of mode: it fits some of the noise, or it is too faint to see.
    Least squares finds the first, and most of the posterior's mass is often in the second.
    """
    found = [afresh(forms[0])]
    for previous, form in pairwise(forms):
        below, best = found[-1], max(map(_lap, found))
        if isinstance(below, str) or form.order > previous.order + 1:
            found.append(afresh(form))
            continue
        tried = [afresh(form)] if best in map(_lap, found[-2:]) else []
        if not tried or _lap(tried[0]) < best:
            start, behind = form.with_faint_synergy(below.point), best - _lap(below) - _CLOSE
            tried.append(_attempted(find_mode, form, start, behind))
        found.append(max(tried, key=_lap))
    return found


def classical_terms(form: Form, point: Point, n_informed: float) -> tuple[float, int, int]:
    """What AIC and BIC take: a log-likelihood, and the numbers of parameters and of values.

    The likelihood is the Gaussian one at the estimates of all parameters, each row's weights and
    scale among them, and counts every trial in full.
    """
    form = replace(form, signals=replace(form.signals, are_new=True))
    at, signals = form.evaluate(point), form.signals
    fit, counts = at.fit, at.rows.counts
    size, n_own = at.rows.values.shape[1], fit.weights.shape[1] + (form.noise != "constant")
    gaussian = size * np.log(fit.precisions / math.tau) - fit.precisions * fit.residual_squares
    value = (at.by_trial + signals.log_jacobian).sum() + counts @ (
        gaussian / 2 - fit.log_likelihood
    )
    n_own += form.order * isinstance(form, DelayedCourses)
    n_noise = sum(math.prod(prior.shape) for prior in form.noise_priors().values())
    n_parameters = round(n_informed) + n_noise + n_own * round(counts.sum())
    return float(value), n_parameters, int(np.isfinite(signals.modelled).sum())


def least_squares_fit(form: Form, point: Point, rng: np.random.Generator) -> Factorisation:
    """Of the recorded values. The anechoic mixture's has the sources and delays of `point`."""
    if isinstance(form, DelayedCourses) and form.order:
        return form.explain(form.signals.recorded, form.delayed_factors(point))
    return form.least_squares(form.signals.recorded, rng)


def uncentred_vaf(recorded: Floats, fitted: Floats) -> float:
    """The share of the sum of squares that is accounted for."""
    return float(1 - np.nansum((recorded - fitted) ** 2) / np.nansum(recorded**2))
