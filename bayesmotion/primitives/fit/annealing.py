"""The search for an anechoic mixture's mode: stochastic EM, with noise added and then removed."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesmotion.arrays import Floats
from bayesmotion.inference.supports import Point
from bayesmotion.inference.threads import map_threads, stop_if_cancelled
from bayesmotion.primitives.fit.delays import (
    BandLimited,
    DelayDraws,
    Effort,
    delayed_solution,
    log_spread_slope,
    smoothness_posterior,
)
from bayesmotion.primitives.fit.laplace import Packing, Solution
from bayesmotion.primitives.forms.delayed import SPREADS, DelayedCourses
from bayesmotion.primitives.forms.time_courses import unbounded
from bayesmotion.primitives.kernels import fada
from bayesmotion.primitives.kernels.densities import DELAY_SHAPE, log_prior


class Phase(NamedTuple):
    """A run of sweeps. Its result is the mean over the last `averaged` share of them."""

    n_sweeps: int
    effort: Effort
    momentum: float
    heat: tuple[float, float] = (0.0, 0.0)  # noise added at first and at last, per unit of variance
    averaged: float = 0.1


# With more noise than signal the likelihood has few maxima. Cooling then follows the one found.
_MELT = Phase(15, Effort(16, 6), 0.85, heat=(1.5, 0.4))
_COOL = Phase(50, Effort(16, 10, 2), 0.95, heat=(0.4, 0.03))
_REHEAT = Phase(50, Effort(32, 10, 2), 0.95, heat=(0.15, 0.01))
_SETTLE = Phase(18, Effort(48, 12, 3), 0.75, averaged=0.4)
_POLISH = Phase(18, Effort(96, 16, 3), 0.8, averaged=0.5)
_FIRST_SPREAD = 0.1  # of a trial. From much more, a few sources with wide delays mimic the rest
_NO_DELAYS = 2 * SPREADS[0]  # below this spread there is nothing to anneal
_LARGEST_STEP = 0.3  # of a log scale or a hyperparameter, in one sweep
_HOT_SIGNALS = 400  # more make the heated search slower and no surer, so they join when it is cold
_ROUGH_RUNS, _FINE_RUNS = 2, 12
_CLOSE = 15.0  # nats behind the best order, within which the evidence takes the fine runs
_IN_DOUBT = 0.5  # nats a signal: what a local maximum can lose, and one more source then win back


def anneal(form: DelayedCourses, point: Point, phase: Phase, rng: np.random.Generator) -> Point:
    """Alternate fresh draws of each signal's delays with a step of EM on the rest.

    EM alone crawls, since the delays hold most of the information. So steps have momentum, and
    each source is also moved at once by its mean delay and scaled by the size of its weights.
    """
    counts, velocity = form.signal_counts.ravel(), np.zeros_like(point["sources"])
    band, kept, is_hot = BandLimited.of(form, point), [], any(phase.heat)
    for sweep in range(phase.n_sweeps):
        stop_if_cancelled()
        heat = np.interp(sweep, (0, phase.n_sweeps), np.sqrt(phase.heat)) ** 2
        heated = band.heated(heat, rng) if is_hot else band
        drawn = heated.draw(point, phase.effort, rng, scores=True)
        sources, sd = point["sources"], form.source_priors(point["hyperparameters"])["sources"].sd
        gradient = np.tensordot(counts, drawn.scores, 1) - sources / sd**2
        covariance = _step_covariance(heated, drawn, sd)
        velocity = phase.momentum * velocity + gradient @ covariance
        stretch = np.vecdot(gradient, sources) / (4 * (counts.sum() + len(sd)))
        sources = (sources + velocity) * np.exp(np.clip(stretch, -0.15, 0.15))[:, None]
        shifts, hyperparameters = _delay_step(form, point, drawn)
        sources, velocity = form.fourier.delayed(np.stack([sources, velocity]), shifts)
        delays = (drawn.delays[:, 0] - shifts).reshape(point["delays"].shape)
        if not is_hot and sweep % 3 == 0:
            point = _noise_step(form, point | {"delays": delays + shifts})
            # The noise and the sources can grow together, against the signals' own scales.
            growth = -math.log(np.average(drawn.precisions, weights=counts)) / 2
            point["noise_spectrum"][0] += growth
            point["log_offset_sd"] += growth / 2
            band, sources = BandLimited.of(form, point), sources * math.exp(growth / 2)
        point = point | {"sources": sources, "delays": delays, "hyperparameters": hyperparameters}
        if sweep % 12 == 0:
            variances = np.tile(np.diag(covariance), form.order)
            point["hyperparameters"] = smoothness_posterior(form, point, variances).mode
        if is_hot and form.spread(hyperparameters) < _NO_DELAYS:
            return point
        if sweep + 1 > (1 - phase.averaged) * phase.n_sweeps:
            kept.append(point)
    means = {name: np.mean([own[name] for own in kept], axis=0) for name in point}
    return means | {"delays": point["delays"]}


def _step_covariance(band: BandLimited, drawn: DelayDraws, prior_sd: Floats) -> Floats:
    """The posterior covariance of a source's coefficients, were the weights and delays known."""
    delays = drawn.delays.ravel()[:: math.ceil(drawn.delays.size / 48)]
    functions = band.form.fourier.delayed(band.functions.T, -delays[:, None]).reshape(
        -1, len(prior_sd)
    )
    information = band.form.signal_counts.sum() / len(delays) * functions.T @ functions
    scaled = prior_sd[:, None] * information * prior_sd + 2 * np.eye(len(prior_sd))
    return prior_sd[:, None] * np.linalg.inv(scaled) * prior_sd


def _delay_step(form: DelayedCourses, point: Point, drawn: DelayDraws) -> tuple[Floats, Floats]:
    """How far to move each source, and the hyperparameters after twice EM's step on the spread."""
    hyperparameters, counts = point["hyperparameters"].copy(), form.signal_counts.ravel()
    spread, slope = form.spread(hyperparameters), log_spread_slope(form, point)
    reach, n_delays = drawn.delays / spread, counts.sum() * form.order
    pull = np.average((reach ** (DELAY_SHAPE - 1)).mean(axis=1), axis=0, weights=counts)
    excess = DELAY_SHAPE * np.average((reach**DELAY_SHAPE).mean(axis=(1, 2)), weights=counts) - 1
    step = (slope * n_delays * excess - hyperparameters[2]) / (
        slope**2 * DELAY_SHAPE * n_delays / 2 + 1
    )
    hyperparameters[2] += np.clip(step, -_LARGEST_STEP, _LARGEST_STEP)
    return spread * pull, hyperparameters


def _noise_step(form: DelayedCourses, point: Point) -> Point:
    """A damped step of Fisher scoring on the noise and the gaps, given the point's delays."""
    at, packing = form.evaluate(point), Packing.of(form)
    terms = [at.gradient, log_prior(form.noise_priors(), point)[1]]
    curvature = form.curvature(point, at, np.zeros((1, *[point["sources"].size] * 2)))
    terms.append(form.volume_term(point, curvature)(point, at)[1])
    if "gaps" in point:
        terms.append(form.gap_log_sd(point, form.signals.counts)[1])
    step = curvature.solve(packing.summed(terms))
    moved = packing.point(packing.vector(point) + np.clip(0.8 * step, -0.7, 0.7))
    return point | moved | {"sources": point["sources"]}


def first_point(form: DelayedCourses, rng: np.random.Generator, *, mixed: bool = False) -> Point:
    """Principal components or a random rotation of them, with no delays.

    Delays spread a source over about two components, so the noise is what twice as many leave.
    """
    rank = min(2 * form.order + 1, form.n_columns // 2, form.signal_counts.size // 2)
    residuals = form.values - replace(form, order=rank).factorise(form.values, rng).fitted
    point = form.start_near(form.factorise(form.values, rng).factors, residuals)
    point["hyperparameters"][2] = unbounded(_FIRST_SPREAD, SPREADS)
    if mixed:
        point["sources"] = (
            np.linalg.qr(rng.standard_normal((form.order,) * 2))[0] @ point["sources"]
        )
    return point


def demixed_point(form: DelayedCourses, rng: np.random.Generator) -> tuple[Point, bool]:
    """The least-squares solution of FADA or of the general demixer, and whether it converged."""
    if np.isnan(form.signals.modelled).any():
        raise ValueError("FADA and the general demixer take no gaps: use the default fitter")
    coefficients = np.linalg.lstsq(form.basis.T, form.values.reshape(-1, form.n_columns).T)[0].T
    even, odd = np.split(coefficients[:, 1:], 2, axis=1)
    spectra, free = even - 1j * odd, form.fitter == "general"
    runs = map_threads(
        lambda stream: fada.demix(spectra, form.order, stream, form.max_iterations, free=free),
        rng.spawn(form.n_restarts),
    )
    found, point = min(runs, key=lambda run: run.error), first_point(form, rng)
    sources = found.sources * np.sqrt((found.weights**2).mean(axis=0))[:, None]
    point["sources"] = np.column_stack([np.zeros(form.order), sources.real, -sources.imag])
    point["delays"] = found.delays.reshape(point["delays"].shape)
    point["hyperparameters"][2] = unbounded(3**0.5 * found.delays.std() + SPREADS[0], SPREADS)
    return point, found.converged


def _searched(
    form: DelayedCourses, point: Point, phases: Iterable[Phase], rng: np.random.Generator
) -> Solution:
    for phase in phases:
        if any(phase.heat) and form.signal_counts.size > _HOT_SIGNALS:
            found = anneal(*_with_fewer_trials(form, point, rng), phase, rng)
            point = point | {name: found[name] for name in ("sources", "hyperparameters")}
        else:
            point = anneal(form, point, phase, rng)
    return delayed_solution(form, point, rng, _ROUGH_RUNS)


def _with_fewer_trials(
    form: DelayedCourses, point: Point, rng: np.random.Generator
) -> tuple[DelayedCourses, Point]:
    n_trials, n_channels = form.signal_counts.shape
    kept = np.sort(rng.permutation(n_trials)[: math.ceil(_HOT_SIGNALS / n_channels)])
    few = replace(form, signals=form.signals.subset(kept))
    own = {"delays": point["delays"][kept], "gaps": form.completed(point)[kept][few.gaps]}
    return few, point | own


def _from_scratch(
    form: DelayedCourses, rng: np.random.Generator, *, mixed: bool = False
) -> Solution:
    if form.fitter != "annealed":
        return _searched(form, demixed_point(form, rng)[0], (_SETTLE, _POLISH), rng)
    return _searched(form, first_point(form, rng, mixed=mixed), (_MELT, _COOL, _SETTLE), rng)


def _resized(form: DelayedCourses, point: Point, rng: np.random.Generator) -> Point:
    """A point of another order, with its weakest sources dropped or faint ones added."""
    sd = form.source_priors(point["hyperparameters"])["sources"].sd
    strongest = point["sources"][np.argsort(-(point["sources"] @ form.basis).var(axis=1))]
    added = 0.2 * sd * rng.standard_normal((max(form.order - len(strongest), 0), len(sd)))
    delays = np.zeros((*form.signal_counts.shape, form.order))
    return point | {"sources": np.vstack([strongest[: form.order], added]), "delays": delays}


def _better(first: Solution, second: Solution) -> Solution:
    """By the posterior density, whose Monte Carlo error is smaller than the evidence's."""
    return max(first, second, key=lambda s: s.evidence.log_likelihood + s.evidence.log_prior)


def finished(form: DelayedCourses, point: Point, rng: np.random.Generator) -> Solution:
    """Sweep finely from a point near the mode, and estimate the evidence closely."""
    return delayed_solution(form, anneal(form, point, _POLISH, rng), rng, _FINE_RUNS)


def search(form: DelayedCourses, rng: np.random.Generator) -> Solution:
    """The best of the restarts, reheated for as long as that helps."""
    streams = list(enumerate(rng.spawn(form.n_restarts if form.fitter == "annealed" else 1)))
    best, *others = map_threads(lambda s: _from_scratch(form, s[1], mixed=s[0] > 0), streams)
    for other in others:
        best = _better(best, other)
    for _ in range(form.n_restarts * (form.fitter == "annealed")):
        before, best = best, _better(best, _searched(form, best.point, (_REHEAT, _SETTLE), rng))
        if best.evidence.lap - before.evidence.lap < math.sqrt(form.signal_counts.size):
            break
    return finished(form, best.point, rng)


def search_orders(forms: Sequence[DelayedCourses], rng: np.random.Generator) -> list[Solution]:
    """A solution at each of the ascending orders, whose searches help each other.

    An order that stopped at a local maximum would lose to the next. So after one pass, the best
    order and the one below it are searched again, also from the sources of the order above.
    """
    found: list[Solution] = []

    def best() -> int:
        return int(np.argmax([solution.evidence.lap for solution in found]))

    def behind(position: int) -> float:
        return found[best()].evidence.lap - found[position].evidence.lap

    def has_delays(position: int) -> bool:
        return forms[0].spread(found[position].point["hyperparameters"]) > _NO_DELAYS

    for position, form in enumerate(forms):
        if found and form.fitter == "annealed" and position > best() + 2:  # past the peak
            found.append(_searched(form, _resized(form, found[-1].point, rng), [_SETTLE], rng))
        else:
            found.append(_from_scratch(form, rng))

    tried, in_doubt = set(), _IN_DOUBT * forms[0].signal_counts.size
    while forms[0].fitter == "annealed" and has_delays(top := best()):
        moves = [(top, top), (top, top - 1), (top - 1, top - 1)]
        moves = [
            (a, b) for a, b in moves if b >= 0 and behind(b) < in_doubt and (a, b) not in tried
        ]
        if not moves:
            break
        tried.add(moves[0])
        source, target = moves[0]
        start = _resized(forms[target], found[source].point, rng)
        found[target] = _better(
            found[target], _searched(forms[target], start, (_REHEAT, _SETTLE), rng)
        )
    close = [behind(position) < _CLOSE and has_delays(position) for position in range(len(found))]
    return [
        finished(form, solution.point, rng) if is_close else solution
        for form, solution, is_close in zip(forms, found, close, strict=True)
    ]
