"""The recursions against every segmentation, each scored by dense linear algebra."""

from functools import cache, partial
from itertools import pairwise, product

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import betainc, logsumexp, multigammaln, softmax

import bayesmotion as bm
from bayesmotion.segmentation.binning.kernels import sum_product
from bayesmotion.segmentation.binning.kernels.evidence import Binning, weighted
from bayesmotion.segmentation.binning.kernels.moments import mean_curve
from bayesmotion.segmentation.binning.kernels.polynomials import SegmentPrior, draw_values
from bayesmotion.segmentation.binning.kernels.search import rough_start, search
from bayesmotion.segmentation.binning.kernels.segmentation_prior import draw_edges
from bayesmotion.segmentation.binning.kernels.strokes import N_CUTS
from bayesmotion.segmentation.binning.kernels.sum_product import under_bernoulli, under_count_prior
from bayesmotion.segmentation.binning.priors import BinningPriors, StrokePriors
from bayesmotion.segmentation.kernels.stream import Stream
from bayesmotion.simulate.moves import minimum_jerk

LOG_ODDS, WEIGHTS = -1.2, np.array([0.5, 0.0, 2.0, 1.0, 0.3])


def dense(y, gain, scatter, freedom, weight, precision, stroke):
    """The matrix t density of the observed frames, and the curve's mean and variance on all."""
    seen = ~np.isnan(y[:, 0])
    n, d, nu = seen.sum(), y.shape[1], freedom + y.shape[1] - 1
    if n == 0:
        return 0.0, np.zeros_like(y), np.ones_like(y) * gain[0] * scatter / (freedom - 2)
    powers = np.vander(np.linspace(-1, 1, len(y)), min(len(gain), n), increasing=True)
    basis = (
        powers
        @ np.linalg.inv(np.linalg.qr((powers * np.sqrt(precision)[:, None])[seen])[1])
        * np.sqrt(n)
    )
    kernel = basis * gain[: basis.shape[1]] @ basis.T
    stroke = stroke - np.average(stroke[seen], axis=0, weights=precision[seen])
    kernel += stroke @ stroke.T
    rows = kernel[seen][:, seen] + np.diag(1 / (weight * precision[seen]))
    posterior = np.diag(scatter) + y[seen].T @ np.linalg.solve(rows, y[seen])
    log_density = (
        multigammaln((nu + weight * n) / 2, d)
        - multigammaln(nu / 2, d)
        - weight * n * d / 2 * np.log(np.pi)
        - d / 2 * np.linalg.slogdet(weight * precision[seen] * rows)[1]
        + nu / 2 * np.log(scatter).sum()
        - (nu + weight * n) / 2 * np.linalg.slogdet(posterior)[1]
    )
    smoother = np.linalg.solve(rows, kernel[seen]).T
    doubt = np.diag(kernel - smoother @ kernel[seen])
    variance = np.outer(doubt, np.diag(posterior) / (freedom + weight * n - 2))
    return log_density, smoother @ y[seen], variance


def strokes(prior, n_frames, first, last):
    """Each part of the stroke and its bend that a segment can hold, and its prior probability."""
    if not prior.stroke_gain:
        return [(np.zeros((n_frames, 2)), 1.0)]
    a, b = len(prior.gain) // 2, (len(prior.gain) + 1) // 2
    shapes = partial(betainc, a, b), lambda u: u ** (a - 1) * (1 - u) ** (b - 1)
    variances = [quad(lambda u, f=f: f(u) ** 2, 0, 1)[0] - quad(f, 0, 1)[0] ** 2 for f in shapes]
    cuts = [(0.0, 0.5)] + [(i / N_CUTS, 0.5 / (N_CUTS - 1)) for i in range(1, N_CUTS)]
    phase = (np.arange(n_frames) + 0.5) / n_frames
    size = np.sqrt(np.divide([prior.stroke_gain, prior.bend_gain], variances))
    return [
        (size * np.transpose([f(begin + (1 - begin) * (1 - lost) * phase) for f in shapes]), p * q)
        for (begin, p), (lost, q) in product(*(cuts if cut else [(0, 1)] for cut in (first, last)))
    ]


def enumerated(stream, prior, weights, log_odds=LOG_ODDS):
    @cache
    def segment(start, stop):
        y, n = stream.values[start:stop], len(prior.scatter)
        precision = np.ones(len(y)) if stream.precision is None else stream.precision[start:stop]
        groups = [list(range(n))] if prior.full else [[c] for c in range(n)]
        joint, means, variances = [], [], []
        for stroke, chance in strokes(prior, len(y), start == 0, stop == len(stream)):
            shared = prior.freedom, stream.weight, precision, stroke
            parts = [dense(y[:, c], prior.gain, prior.scatter[c], *shared) for c in groups]
            joint.append(np.log(chance) + sum(part[0] for part in parts))
            means.append(np.hstack([part[1] for part in parts]))
            variances.append(np.hstack([part[2] for part in parts]))
        mean = np.tensordot(softmax(joint), means, 1)
        variance = np.tensordot(softmax(joint), variances + (means - mean) ** 2, 1)
        return stream.power * logsumexp(joint), mean, variance

    n = len(stream)
    paths = [(0, *(np.flatnonzero(cuts) + 1), n) for cuts in product((0, 1), repeat=n - 1)]
    lengths = range(stream.shortest, (stream.longest or n) + 1)
    paths = [p for p in paths if all(b - a in lengths for a, b in pairwise(p))]
    counts = np.array([len(p) - 1 for p in paths])
    if weights is None:
        mass = np.exp(log_odds * counts)
    else:
        mass = np.append(weights, np.zeros(n))[counts - 1] / np.bincount(counts)[counts]
    scores = np.array([sum(segment(*s)[0] for s in pairwise(p)) for p in paths])
    with np.errstate(divide="ignore"):
        joint = scores + np.log(mass / mass.sum())
    moments = [[np.vstack([segment(*s)[k] for s in pairwise(p)]) for p in paths] for k in (1, 2)]
    return paths, counts, joint, *map(np.array, moments)


def case(order, full, durations, n_frames=12, n_channels=3, gaps=False, weight=1.0, stroke=0.0):
    rng = np.random.default_rng(order)
    values = rng.normal(size=(n_frames, n_channels)).cumsum(axis=0)
    if gaps:
        values[[0, 5, 6]] = np.nan
        values[8, : n_channels if full else 1] = np.nan
    gain, scatter = 9.0 / 2.0 ** np.arange(order + 1), rng.uniform(0.5, 2, n_channels)
    tempering = () if weight == 1 else (rng.uniform(0.1, 1, n_frames), 0.6)  # precisions, power
    return Stream(values, 1.0, weight, *durations, *tempering), SegmentPrior(
        gain, scatter, 3.5, full, stroke, stroke / 4
    )


CASES = [
    {"order": 0, "durations": (1, None)},
    {"order": 2, "durations": (2, 5)},
    {"order": 7, "durations": (3, None)},
    {"order": 3, "durations": (1, 6), "n_frames": 10, "gaps": True, "weight": 0.4},
    {"order": 1, "durations": (2, None), "n_frames": 9, "n_channels": 45},
    {"order": 4, "durations": (1, None), "n_frames": 1},
    {"order": 4, "durations": (2, None), "n_frames": 7, "n_channels": 2, "stroke": 20.0},
    {"order": 5, "durations": (3, 8), "n_frames": 11, "gaps": True, "weight": 0.4, "stroke": 50.0},
]


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["bernoulli", "count"])
@pytest.mark.parametrize("full", [False, True], ids=["diagonal", "full"])
@pytest.mark.parametrize("settings", CASES)
def test_everything_matches_enumeration(settings, full, weights, monkeypatch):
    monkeypatch.setattr(sum_product, "_WINDOW", 5)  # so that segments are dropped on the way
    monkeypatch.setattr(sum_product, "_MAX_KEPT", 10)
    stream, prior = case(full=full, **settings)
    paths, counts, joint, means, variances = enumerated(stream, prior, weights)
    if weights is None:
        found = under_bernoulli(stream, prior, LOG_ODDS, prune=True)
    else:
        found = under_count_prior(stream, prior, weights)
    exact, posterior = {"rtol": 0, "atol": 1e-9}, softmax(joint)
    np.testing.assert_allclose(found.log_evidence, logsumexp(joint), **exact)
    starts = np.array([np.isin(np.arange(len(stream)), path[1:]) for path in paths])
    np.testing.assert_allclose(found.boundary_probability(), posterior @ starts, **exact)
    by_count = found.count_probability()
    by_count = np.append(by_count, np.zeros(13 - len(by_count)))
    np.testing.assert_allclose(by_count, np.bincount(counts, posterior, 13), **exact)
    assert posterior[paths.index(tuple(found.best()))] == pytest.approx(posterior.max())
    mean, sd = mean_curve(stream, prior, weighted(found, 0.0))
    expected = np.tensordot(posterior, means, 1)
    np.testing.assert_allclose(mean, expected, atol=1e-7)
    second = np.tensordot(posterior, variances + means**2, 1)
    np.testing.assert_allclose(sd**2, second - expected**2, rtol=1e-5, atol=1e-6)


def test_moves_and_their_pymc_model_match_enumeration():
    """The prior is built here from the formulas of models/moves.md."""
    trials = minimum_jerk(3, 2, rate=5, duration=(0.8, 1.0), noise=0.08, random_seed=3)
    trials.values[0, 6] += 0.4
    priors = bm.MovePriors(
        correlation_time=1.5, independent_channels=1, expected_boundaries=(2, 1), shortest_frames=3
    )
    specification = bm.MoveModel(order=5, priors=priors, max_duration=2, clean=False)
    result = specification.fit(trials, random_seed=0, progressbar=False)
    model, fitted = specification.build(trials), result["hyperparameters"].data_vars
    assert model["precision"].get_value().min() < 0.9

    degree, pose = np.arange(6), fitted["signal_to_noise"].item() ** 2 + priors.signal_floor**2
    gain = pose / fitted["decay"].item() ** (2 * degree)
    departure = (fitted["departure"].item() ** 2 + priors.departure_floor**2) ** (degree > 0)
    scatter = 4 * (fitted["noise"].values ** 2 + priors.noise_floor**2)
    values = (trials.values[0] - trials.values[0].mean(axis=0)) / trials.values[0].std(axis=0)
    stream = Stream(values, 1.0, 1 / 1.5, 3, 10, model["precision"].get_value()[0], 0.75)
    prior = SegmentPrior(
        gain * departure, scatter, 4.0, False, *gain[1] * np.array([1, fitted["bend"]]) ** 2
    )
    paths, _, joint, *_ = enumerated(stream, prior, None, np.log(fitted["boundary_odds"].item()))

    starts = np.array([np.isin(np.arange(len(stream)), path[1:]) for path in paths])
    expected = softmax(joint) @ starts
    assert ((expected > 0.05) & (expected < 0.95)).any()
    np.testing.assert_allclose(result["boundaries/probability"][0], expected, atol=1e-7)
    point = {f"log_{name}": np.log(value.values) for name, value in fitted.items()}
    potential = model.compile_logp(model["y"], mode="FAST_COMPILE")(point)
    assert potential == pytest.approx(logsumexp(joint))


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["bernoulli", "count"])
def test_draws_follow_the_posterior_and_the_prior(weights):
    stream, prior = case(0, False, (2, 5), n_frames=10)
    paths, _, joint, *_ = enumerated(stream, prior, weights)
    rng = np.random.default_rng(0)
    found = (
        under_bernoulli(stream, prior, LOG_ODDS)
        if weights is None
        else under_count_prior(stream, prior, weights)
    )
    drawn = [paths.index((*row[row >= 0], 10)) for row in found.draw(20_000, rng)]
    np.testing.assert_allclose(
        np.bincount(drawn, minlength=len(paths)) / 20_000, softmax(joint), atol=0.012
    )

    unseen = Stream(np.full_like(stream.values, np.nan), 1.0, 1.0, 2, 5)
    expected = softmax(enumerated(unseen, prior, weights)[2])
    drawn = [paths.index(tuple(draw_edges(stream, LOG_ODDS, weights, rng))) for _ in range(3000)]
    np.testing.assert_allclose(np.bincount(drawn, minlength=len(paths)) / 3000, expected, atol=0.03)


def test_the_best_segmentation_of_a_given_count():
    stream, prior = case(0, False, (1, None), n_frames=10)
    paths, counts, joint, *_ = enumerated(stream, prior, None)
    found = under_bernoulli(stream, prior, LOG_ODDS)
    assert len(found.best()) - 1 != 10
    for wanted in (1, 3, 10):
        edges = tuple(found.best_with(wanted))
        assert joint[paths.index(edges)] == joint[counts == len(edges) - 1].max()
    assert len(edges) - 1 == 10


@pytest.mark.parametrize("full", [False, True])
def test_probabilities_are_calibrated_on_draws_from_the_prior(full):
    rng, prior = np.random.default_rng(0), SegmentPrior(np.array([2.0, 1.0]), np.ones(2), 4.0, full)
    stated, happened = [], []
    for _ in range(60):
        edges = draw_edges(Stream(np.empty((300, 2)), shortest=2), -2.0, None, rng)
        stream = Stream(draw_values(prior, edges, rng), shortest=2)
        stated.extend(under_bernoulli(stream, prior, -2.0).boundary_probability()[1:])
        happened.extend(np.isin(np.arange(1, 300), edges))
    bins = np.digitize(stated, [0.05, 0.2, 0.6])
    error = np.bincount(bins, np.subtract(happened, stated)) / np.bincount(bins)
    assert np.abs(error).max() < 0.03


def test_segments_that_are_dropped_on_the_way_do_not_matter(monkeypatch):
    binning = Binning([Stream(minimum_jerk(12, 3, rate=50, random_seed=0).values[0])], 5, False)
    theta = rough_start(binning)
    (whole,) = binning.posteriors(theta, 1e-6)
    monkeypatch.setattr(sum_product, "_MAX_KEPT", 100)
    (thinned,) = binning.posteriors(theta, 1e-6)
    expected = whole.boundary_probability()
    np.testing.assert_allclose(thinned.boundary_probability(), expected, atol=1e-5)


def quiet_then_small_step():
    values = np.random.default_rng(0).normal(size=(2500, 1))
    values[1400:] += 0.4
    return values


@pytest.mark.parametrize(
    ("values", "order", "full"),
    [
        (minimum_jerk(7, random_seed=0).values[0], 5, False),
        (minimum_jerk(7, 4, random_seed=1).values[0], 3, True),
        (minimum_jerk(6, 200, rate=40, random_seed=2).values[0], 5, False),
        (quiet_then_small_step(), 0, False),
    ],
)
def test_pruning_leaves_the_exact_result(values, order, full):
    binning = Binning([Stream(values)], order, full)
    theta = search(binning, rough_start(binning)).theta
    (pruned,) = binning.posteriors(theta)
    (exact,) = Binning([Stream(values)], order, full, prune=False).posteriors(theta)
    assert exact.n_pruned == 0 and (pruned.n_pruned > 0 or values.shape[1] == 200)
    tolerance = 1e-9 if order else 0.05  # in a quiet stretch, the limit on open starts binds
    assert pruned.log_evidence == pytest.approx(exact.log_evidence, abs=tolerance, rel=1e-12)
    np.testing.assert_allclose(
        pruned.boundary_probability(), exact.boundary_probability(), atol=tolerance / 10
    )
    np.testing.assert_array_equal(pruned.best(), exact.best())


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["bernoulli", "count"])
@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize(("order", "priors"), [(4, BinningPriors()), (5, StrokePriors())])
def test_the_gradient_matches_finite_differences(order, priors, full, weights):
    stream, _ = case(4, full, (2, 15), n_frames=30, gaps=True, weight=0.7)
    binning = Binning([stream], order, full, priors, weights)
    theta = rough_start(binning)
    steps = 1e-5 * np.eye(len(theta))
    differences = [
        binning.log_likelihood(theta + s)[0] - binning.log_likelihood(theta - s)[0] for s in steps
    ]
    np.testing.assert_allclose(
        binning.log_likelihood(theta)[1][0], np.ravel(differences) / 2e-5, atol=1e-6
    )
