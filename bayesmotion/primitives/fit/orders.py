"""Fitting a family at one order or at several, and scoring each fit."""

import math
from collections.abc import Sequence

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.inference.supports import Point
from bayesmotion.inference.threads import map_threads
from bayesmotion.primitives.fit import annealing
from bayesmotion.primitives.fit.laplace import Solution, find_mode
from bayesmotion.primitives.forms.base import Factorisation, Form
from bayesmotion.primitives.forms.delayed import DelayedCourses


def solve(form: Form, rng: np.random.Generator) -> Solution:
    """The highest mode that the search finds, and the evidence."""
    form.check_memory()
    if isinstance(form, DelayedCourses) and form.order:
        return annealing.search(form, rng)
    return find_mode(form, form.start(rng))


def solve_orders(forms: Sequence[Form], seed: int) -> list[Solution | str]:
    """For one family's forms in ascending order, each solution or the reason that there is none."""

    def alone(form: Form) -> Solution | str:
        try:
            return solve(form, np.random.default_rng([seed, form.order]))
        except (ValueError, ArithmeticError) as error:  # NumPy's LinAlgError is a ValueError
            return str(error)

    together = [form for form in forms if isinstance(form, DelayedCourses) and form.order]
    found = map_threads(alone, forms[: len(forms) - len(together)])
    try:
        return found + (
            annealing.search_orders(together, np.random.default_rng(seed)) if together else []
        )
    except (ValueError, ArithmeticError) as error:
        return found + [str(error)] * len(together)


def classical_terms(form: Form, point: Point, n_informed: float) -> tuple[float, int, int]:
    """What AIC and BIC take: a log-likelihood, and the numbers of parameters and of values.

    The likelihood is the Gaussian one at the estimates of all parameters, each row's weights and
    scale among them, and counts every trial in full.
    """
    at, signals = form.evaluate(point), form.signals
    fit, counted = at.fit, at.rows.counts > 0
    size, n_own = at.rows.values.shape[1], fit.weights.shape[1] + (form.noise != "constant")
    gaussian = (
        size * np.log(fit.precisions / math.tau) - fit.precisions * fit.residual_squares
    ) / 2
    value = (at.by_trial / signals.counts + signals.log_jacobian).sum()
    value += (gaussian - fit.log_likelihood)[counted].sum()
    n_own += form.order * isinstance(form, DelayedCourses)
    n_noise = sum(math.prod(prior.shape) for prior in form.noise_priors().values())
    n_parameters = round(n_informed) + n_noise + n_own * int(counted.sum())
    return float(value), n_parameters, int(np.isfinite(signals.modelled).sum())


def least_squares_fit(form: Form, point: Point, rng: np.random.Generator) -> Factorisation:
    """Of the recorded values. The anechoic mixture's has the sources and delays of `point`."""
    if isinstance(form, DelayedCourses) and form.order:
        return form.explain(form.signals.recorded, form.delayed_factors(point))
    return form.least_squares(form.signals.recorded, rng)


def uncentred_vaf(recorded: Floats, fitted: Floats) -> float:
    """The share of the sum of squares that is accounted for."""
    return float(1 - np.nansum((recorded - fitted) ** 2) / np.nansum(recorded**2))
