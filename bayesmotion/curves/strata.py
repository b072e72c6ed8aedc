"""The analysis of variance of a design, and what the curves' residuals in each stratum say.

A stratum holds the contrasts of the trials that a random term adds to the fixed terms and to the
random terms before it. The last holds the rest. Their residual curves set the hyperparameters: how
far variances are pooled over phases, how heavy the tails are, and how the phases are correlated.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import orth
from scipy.special import betaln, digamma, fdtri, polygamma

from bayesmotion.arrays import Flags, Floats
from bayesmotion.curves.formulas import FormulaDesign, RandomTerm
from bayesmotion.curves.kernels import Equations, envelope
from bayesmotion.curves.resampling import fill_gaps, group_means

RESIDUAL = "residual"
MOST_EFFECTS = 4000  # random ones: the strata take a dense decomposition of the design
_MOST_CONTRASTS = 64  # of a stratum that are kept for its correlations: more change no band
_LEAST_DOF = 0.1  # of a variance's prior, which keeps it proper
_LEAST_SHARE = 0.2  # as the power of a variance's prior, which keeps that proper near zero
_WEAK = 0.5  # of a source's largest coefficient; a nested factor's own is about 1 of it
_TAIL_DOFS = np.array([2.0, 3, 4, 6, 9, 14, 25, 50, 150, 1e6])  # that are tried; the last is normal
_WILD_SHARE = 0.01  # of trials have Cauchy tails, so that one of them does not set the others' dof
SMALLEST_VARIANCE = 1e-8  # as a share of the channel's; less is rounding


@dataclass(frozen=True)
class Strata:
    """A stratum for each source of variance."""

    sources: list[list[RandomTerm]]  # the terms that share each variance but the residual's
    matrices: list[Floats]  # (trial, effect), of each of those sources
    bases: list[Floats]  # (trial, contrast), orthonormal: the fixed terms', then each source's
    expectation: Floats  # (stratum, source): the mean squares that variances of 1 give
    held: list[RandomTerm]  # by the residual, since they leave no trial repeated
    notes: list[str]

    @classmethod
    def of(cls, design: FormulaDesign) -> "Strata":
        """Terms that the trials cannot tell from others share their variance."""
        n_effects = sum((t.level.max() + 1) * t.columns.shape[1] for t in design.random)
        if n_effects > MOST_EFFECTS:
            raise ValueError(
                f"the formula has {n_effects} random effects; the limit is {MOST_EFFECTS}"
            )
        n, fixed = len(design.fixed), design.standardised
        bases, notes = [fixed / np.sqrt(n)], []
        sources: list[list[RandomTerm]] = []
        matrices: list[Floats] = []
        held: list[RandomTerm] = []
        # Smaller terms come first, but no slope before its intercept, whose variance would hide it.
        intercepts = {t.factor: t.level.max() + 1 for t in design.random if t.name.startswith("1|")}
        for term, matrix in sorted(
            ((t, t.dense()) for t in design.random),
            key=lambda pair: max(pair[1].shape[1], intercepts.get(pair[0].factor, 0)),
        ):
            added = _beyond(matrix, np.hstack(bases))
            if added.shape[1] + sum(basis.shape[1] for basis in bases) == n:
                notes.append(f"No trial is repeated within {term.name}, so the residual holds it.")
                held.append(term)
            elif added.shape[1]:
                sources.append([term])
                bases.append(added)
                matrices.append(matrix)
            elif not sources:
                raise ValueError(_confounded(design, term))
            elif _beyond(matrix, _beyond(np.hstack(matrices), fixed[:, :0])).shape[1]:
                notes.append(f"Too few levels inform {term.name}, so it shares another's variance.")
                sources[-1].append(term)
                matrices[-1] = np.c_[matrices[-1], matrix]
        expectation = np.ones((len(bases), len(bases)))
        for r, s in np.ndindex(len(matrices), len(matrices)):
            expectation[r, s] = ((bases[1 + r].T @ matrices[s]) ** 2).sum() / bases[1 + r].shape[1]
        return cls(sources, matrices, bases, np.triu(expectation), held, notes)

    @property
    def names(self) -> list[str]:
        """Of the sources."""
        return [" + ".join(term.name for term in terms) for terms in self.sources] + [RESIDUAL]

    @property
    def dof(self) -> Floats:
        """The number of contrasts in each stratum."""
        sizes = [basis.shape[1] for basis in self.bases]
        return np.array([*sizes[1:], len(self.bases[0]) - sum(sizes)], dtype=float)

    @cached_property
    def basis(self) -> Floats:
        """Of all the fixed and random terms."""
        return np.hstack(self.bases)

    def residuals(self, values: Floats) -> Floats:
        """What neither the fixed nor the random terms explain of `(trial, ...)` values."""
        return values - np.tensordot(self.basis, np.tensordot(self.basis.T, values, 1), 1)

    def contrasts(self, curves: Floats) -> tuple[Floats, list[Floats]]:
        """Each stratum's mean squares, and some of its `(contrast, phase, channel)` curves."""
        parts = [np.tensordot(basis.T, curves, 1) for basis in self.bases[1:]]
        squares = [(part**2).sum(axis=0) for part in [*parts, self.residuals(curves)]]
        mixtures = np.random.default_rng(0).normal(size=(len(curves), _MOST_CONTRASTS))
        basis = np.linalg.qr(self.residuals(mixtures[:, : int(self.dof[-1])]))[0]
        parts = [
            part
            if len(part) <= _MOST_CONTRASTS
            else np.tensordot(np.linalg.qr(mixtures[: len(part)])[0].T, part, 1)
            for part in parts
        ]
        mean_squares = np.array(squares) / self.dof[:, None, None] + SMALLEST_VARIANCE
        return mean_squares, [*parts, np.tensordot(basis.T, curves, 1)]

    def shares(self, mean_squares: Floats) -> Floats:
        """How much of its stratum's mean square each source holds, at an average point."""
        squares = mean_squares.reshape(len(mean_squares), -1)
        own = np.diag(self.expectation)[:, None] * np.linalg.solve(self.expectation, squares)
        return np.maximum((own / squares).clip(0, 1).mean(axis=1), _LEAST_SHARE)

    def equations(self, design: FormulaDesign) -> Equations:
        """The mixed model equations, with the effects in the order that keeps them sparsest."""
        n, n_fixed = design.fixed.shape
        terms = [(r, term) for r, terms in enumerate(self.sources) for term in terms]
        effects, source = np.zeros((n, 0), dtype=np.int64), np.zeros(0, dtype=np.int64)
        for r, term in terms:
            width = term.columns.shape[1]
            effects = np.c_[effects, len(source) + width * term.level[:, None] + np.arange(width)]
            source = np.r_[source, np.full(width * (term.level.max() + 1), r)]
        entries = np.hstack([np.zeros((n, 0)), *(term.columns for _, term in terms)])
        shared = np.tile(len(source) + np.arange(n_fixed + 1), (n, 1))

        def ordered_by(level: np.ndarray) -> Equations:
            # An effect is eliminated once the last of these levels that it reaches has been met.
            last = np.zeros(len(source), dtype=np.int64)
            np.maximum.at(last, effects, level[:, None])
            order = np.argsort(last, kind="stable")
            columns = np.argsort(order)[effects]
            ascending = np.argsort(columns, axis=1)
            columns = np.c_[np.take_along_axis(columns, ascending, 1), shared]
            values = np.c_[np.take_along_axis(entries, ascending, 1), design.standardised]
            layout = envelope(columns, len(source) + n_fixed + 1)
            rows = np.ascontiguousarray(columns), np.ascontiguousarray(values)
            return Equations(*rows, *layout, source[order], n_fixed)

        levels = [term.level for _, term in terms] or [np.zeros(n, dtype=np.int64)]
        return min(map(ordered_by, levels), key=lambda equations: equations.offset[-1])


def leading_slopes(design: FormulaDesign, curves: Floats) -> list[str]:
    """The `variables` of the random slopes, from that in which the levels differ most.

    Each slope is made orthogonal to the earlier ones, which take up what it shares with them. If
    people differ in the later of two correlated slopes, that widens the earlier one's interval.
    """
    slopes = sorted({term.variables for term in design.random} - {""})
    if len(slopes) < 2:
        return []
    values, sizes = _points(curves), []
    for variables in slopes:
        own = design.led_by([variables])
        terms = [term for term in own.random if term.variables == variables]
        sizes.append((_level_scores(own, terms[0], values) ** 2).mean(axis=1).sum(axis=0))
    shares = (sizes / (np.sum(sizes, axis=0) + SMALLEST_VARIANCE)).sum(axis=1)
    return [slopes[k] for k in np.argsort(-shares.round(6), kind="stable")]


def principal_axes(design: FormulaDesign, curves: Floats) -> dict[str, Floats]:
    """For each random term of several columns, the mixtures in which its levels differ most.

    People may differ far more between the lightest and the heaviest load than between the two
    middle ones. One variance for all the columns would make the first interval too narrow.
    Every point counts equally.
    """
    axes = {}
    for term in design.random:
        if term.columns.shape[1] > 1:
            scores = _level_scores(design, term, _points(curves))
            scores /= np.sqrt((scores**2).sum(axis=(0, 1)) + SMALLEST_VARIANCE)
            directions = np.linalg.eigh(np.tensordot(scores, scores, ((0, 2), (0, 2))))[1]
            axes[term.name] = term.mixing @ directions[:, ::-1]
    return axes


def _points(curves: Floats) -> Floats:
    return fill_gaps(curves, curves).reshape(len(curves), -1)


def _level_scores(design: FormulaDesign, term: RandomTerm, values: Floats) -> Floats:
    """`(level, column, point)` products of a term's columns with the fixed terms' residuals."""
    # A term that follows its factor's intercept is judged within the levels.
    within = next(other for other in design.random if other.factor == term.factor) is not term
    arrays = values, design.standardised, term.columns
    y, fixed, columns = (a - within * group_means(a, term.level) for a in arrays)
    basis = orth(np.c_[fixed, np.ones(len(y))], 1e-7)
    y -= basis @ (basis.T @ y)
    member = term.level == np.arange(term.level.max() + 1)[:, None]
    return np.array([columns[own].T @ y[own] for own in member])


def _beyond(matrix: Floats, basis: Floats) -> Floats:
    """An orthonormal basis of what the columns of `matrix` add to an orthonormal `basis`."""
    rest = matrix - basis @ (basis.T @ matrix)
    # A fixed mixture of the columns has a unique QR decomposition, where an SVD's has ties.
    rank = np.linalg.matrix_rank(rest, 1e-7 * np.abs(matrix).max())
    return np.linalg.qr(rest @ np.random.default_rng(0).normal(size=(rest.shape[1], rank)))[0]


def _confounded(design: FormulaDesign, term: RandomTerm) -> str:
    within = _beyond(term.dense(), design.fixed[:, :0])
    constant = np.isclose(
        np.linalg.norm(within.T @ design.fixed, axis=0), np.linalg.norm(design.fixed, axis=0)
    )
    names = sorted(set().union(*(design.variables_of[k] for k in np.flatnonzero(constant))))
    return (
        f"{' and '.join(names or ['the formula'])} is confounded with {term.name}: "
        f"it takes more values of {term.factor} to tell an effect from their differences"
    )


def is_weak(expectation: Floats) -> Flags:
    """For each source, whether it shows much less in its own stratum than in an earlier one.

    A slope on age is weak, if people's ages differ far more than one person's does between visits.
    The earlier stratum then bounds its variance, so its own mean square follows the residual's.
    """
    return np.diag(expectation) < _WEAK * expectation.max(axis=0)


def unit_vectors(contrasts: Floats) -> Floats:
    """Residual curves scaled to length 1 at each point, whose products are the correlations."""
    length = np.linalg.norm(contrasts, axis=0)
    return contrasts / np.where(length**2 > 1e-6 * SMALLEST_VARIANCE, length, np.inf)


def independent_phases(contrasts: Floats) -> Floats:
    """For each channel, how many independent phases would tell as much of its mean variance."""
    curves = contrasts.transpose(2, 0, 1)
    gram = curves @ curves.mT
    return np.maximum(np.einsum("cii->c", gram) ** 2 / ((gram**2).sum(axis=(1, 2)) + 1e-300), 1)


def dof_of_log_variance(variance: Floats) -> Floats:
    """The degrees of freedom of the chi-square whose log has this variance."""
    variance = np.maximum(variance, 1e-30)
    half = 0.5 + 1 / variance
    for _ in range(4):  # of Newton's method on the reciprocal of the trigamma, which is near linear
        trigamma = polygamma(1, half)
        half += trigamma * (1 - trigamma / variance) / polygamma(2, half)
    return 2 * half


def pooled_prior(
    mean_squares: Floats, profile: Floats, dof: float, n_independent: Floats, most: float
) -> tuple[Floats, Floats]:
    """The prior of a stratum's `(phase, channel)` mean squares: each channel's dof, and the centre.

    The centre is a multiple of a power of `profile`, between 0 and 1. It and the dof match the
    moments of the log mean squares (Smyth 2004). The dof are those that the real variation between
    phases allows, and fewer where the other phases repeat this one or `most` is near, since the
    three uncertainties add.
    """
    logs, shape = np.log(mean_squares), np.log(profile) - np.log(profile).mean(axis=0)
    sampling = polygamma(1, dof / 2)
    # The ridge is a prior SD of 1 on the power, so that a flat profile explains nothing by chance.
    power = (logs * shape).mean(axis=0) / (shape.var(axis=0) + sampling / n_independent)
    trend = np.clip(power, 0, 1) * shape
    alike = dof_of_log_variance((logs - trend).var(axis=0) - sampling * (1 - 1 / n_independent))
    with np.errstate(divide="ignore"):
        pooled = 1 / (1 / alike + 1 / (dof * (n_independent - 1)) + np.divide(1.0, most))

    def bias(n: Floats | float) -> Floats:
        return digamma(n / 2) - np.log(n / 2)

    level = logs.mean(axis=0) - bias(dof) + bias(dof * n_independent) + bias(alike)
    return pooled + _LEAST_DOF, np.exp(level + trend)


def trial_weights(residuals: Floats, tail_dof: float | None) -> tuple[Floats, float]:
    """Each value's expected precision if one channel's `(trial, phase)` curves are Student's t.

    A value's weight is its trial's precision given the part of the curve that is uncorrelated with
    that value. So no value is discounted for its own size, which would understate the variance.
    Also returns the degrees of freedom: those given, or the most likely.
    """
    z = residuals / np.maximum(np.median(np.abs(residuals), axis=0), np.sqrt(SMALLEST_VARIANCE))
    shapes = z / np.sqrt((z**2).mean(axis=1, keepdims=True) + 1e-12)
    spread = np.sqrt((shapes**2).mean(axis=0) + 1e-12)
    z, shapes = z / spread, shapes / spread
    correlation = shapes.T @ shapes / len(z)
    shared = np.clip((correlation**2).mean(axis=0), 1 / z.shape[1], 1)
    size, n = (z**2).mean(axis=1) + 1e-12, 1 / shared.mean()

    dofs = _TAIL_DOFS if tail_dof is None else np.array([tail_dof])
    scales = np.median(size) / fdtri(n, dofs, 0.5)

    def log_density(dof: Floats | float) -> Floats:
        ratio = n * size[:, None] / (scales * dof)
        return n / 2 * np.log(ratio) - (n + dof) / 2 * np.log1p(ratio) - betaln(n / 2, dof / 2)

    wild = np.log(_WILD_SHARE) + log_density(1.0)
    likelihood = np.logaddexp(np.log1p(-_WILD_SHARE) + log_density(dofs), wild)
    best = likelihood.sum(axis=0).argmax()
    is_wild = np.exp(wild - likelihood)[:, best, None]

    rest = size[:, None] - 2 * z * (z @ correlation) / z.shape[1] + z**2 * shared
    distance = np.maximum(rest, 0) / shared / scales[best]
    usual, outlying = ((dof + 1 / shared - 1) / (dof + distance) for dof in (dofs[best], 1.0))
    return (1 - is_wild) * usual + is_wild * outlying, float(dofs[best])
