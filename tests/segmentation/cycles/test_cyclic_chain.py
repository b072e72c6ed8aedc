"""The recursions against enumeration, and EM and the Gibbs sampler against the PyMC model."""

from itertools import islice, product

import arviz as az
import numpy as np
import pymc as pm
import pytest
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import integrate, special, stats

import bayesmotion as bm
from bayesmotion.segmentation.cycles import conditionals, em, gibbs, kernels, rivals
from bayesmotion.segmentation.cycles.chain import GATE, PACE, make_chain
from bayesmotion.segmentation.cycles.features import step_moments, stretches_of
from bayesmotion.segmentation.cycles.model import declare_ring

SPREAD = np.array([1.0, 0.7])


def circle(n_steps, period):
    angle = 2 * np.pi * (np.arange(n_steps) + 0.5) / period
    return np.column_stack([np.cos(angle), 0.7 * np.sin(angle)])


def test_a_step_shares_the_frames_at_its_edges_and_skips_gaps():
    values = np.random.default_rng(0).normal(size=(20, 2))
    values[3, 0] = np.nan
    halves = np.repeat(values, 2, axis=0).reshape(8, 5, 2)
    expected = np.nanmean(halves, axis=1), np.nanvar(halves, axis=1)
    np.testing.assert_allclose(step_moments(values, 2.5), expected)


@pytest.mark.parametrize("form", ["rhythm", "repetitions", "ungated", "resting"])
@pytest.mark.parametrize("n_phases", [0, 12, 36])
def test_each_states_edges_add_up_to_one(form, n_phases):
    rests = form == "resting"
    chain = make_chain(n_phases, bm.CyclePriors(), "loose" if rests else form, rests=rests)
    tables = chain.tables(em.starting_point(chain, SPREAD, circle(9, 9)))
    np.testing.assert_allclose(np.bincount(tables.source, tables.probability), 1)
    assert tables.initial.sum() == pytest.approx(1)


@pytest.mark.parametrize("freedom", [3, 4])
def test_the_recursions_and_draws_agree_with_enumeration(freedom):
    rng = np.random.default_rng(0)
    chain = make_chain(12, bm.CyclePriors(resolution=1e-9, degrees_of_freedom=freedom))
    given = em.starting_point(chain, SPREAD, circle(3, 3))
    given = given._replace(intercept=rng.normal(0, 0.2, (2, 2)))
    values = circle(4, 3) + rng.normal(0, 0.3, (4, 2))
    values[2] = np.nan
    (stretch,) = stretches_of(0, values)
    probability, intercept, lag1, lag2, precision = chain.terms(given)

    n_states = len(chain.initial)
    steps = np.zeros((3, n_states, n_states))
    for t, m in product(range(1, 4), range(len(probability))):
        e, (_, now, last, before) = chain.emission[m], stretch.lagged[t].T
        mean = intercept[e] + lag1[e] * last + lag2[e] * before
        density = stats.multivariate_t.pdf(now, mean, np.diag(1 / precision[e]), df=freedom)
        steps[t - 1, chain.source[m], chain.target[m]] += probability[m] * (
            density if t != 2 else 1
        )
    joint = np.einsum("a,ab,bc,cd,d->abcd", chain.initial, *steps, chain.final)

    tables = chain.tables(given)
    expected = em.expectations(tables, [stretch])
    assert expected.log_likelihood == pytest.approx(np.log(joint.sum()))
    joint /= joint.sum()
    marginals = [joint.sum(axis=tuple({0, 1, 2, 3} - {t})) for t in range(4)]
    np.testing.assert_allclose(expected.states[0], marginals, atol=1e-12)

    filtered = kernels.filter_states(tables, stretch.lagged, stretch.seen)[0]
    paths, edges = kernels.draw_paths(tables, *stretch[2:], filtered, rng.random((4, 100_000)))
    np.testing.assert_array_equal(
        [chain.source[edges], chain.target[edges]], [paths[:-1, 0], paths[1:, 0]]
    )
    assert (joint[tuple(paths)] > 0).all()
    pairs = np.bincount(paths[0] * n_states + paths[3], minlength=n_states**2) / 100_000
    np.testing.assert_allclose(pairs, joint.sum(axis=(1, 2)).ravel(), atol=0.004)


def test_only_a_passage_from_gate_to_gate_is_a_cycle():
    still, free, hold_at_9 = 32, 33, 25
    joined_late, whole, held, broken_off = [10, 14], [2, 6, 10, 14], [2, 9, hold_at_9, 14], [1, 5]
    path = [*joined_late, *whole, *held, still, *broken_off, free]
    paths = np.array(path)[:, None]
    cycles = kernels.whole_cycles(paths, 16, (GATE, GATE), PACE)
    # Phases are at their centres. The second crossing is of a line through -5.5, -1.5, 2.5 and 9.5.
    np.testing.assert_allclose(cycles, [[0, 1.875, 5.75], [0, 5.75, 9.875]])


def test_occams_factors_are_the_integrals_over_the_priors():
    def factor(q, prior, mode, *limits):
        return np.log(integrate.quad(lambda x: np.exp(q(x) - q(mode)) * prior(x), *limits)[0])

    mode, value = conditionals._gamma(2.0, 0.5, 9.0, np.array(4.0), 0.0, None)
    prior = stats.gamma(2, scale=2).pdf
    assert value == pytest.approx(factor(lambda x: 4.5 * np.log(x) - 2 * x, prior, mode, 0, 60))
    mode, value = conditionals._dirichlet(np.array([2.0, 3.0]), np.array([4.0, 1.0]), None)
    prior = stats.beta(2, 3).pdf
    assert value == pytest.approx(factor(lambda x: np.log(x**4 * (1 - x)), prior, mode[0], 0, 1))
    mode, value = conditionals._uniform(np.array(3.0), np.array(10.0), -0.5, 1.0, None)
    assert value == pytest.approx(
        factor(lambda x: 3 * x - 5 * x**2, lambda x: 2 / 3, mode, -0.5, 1)
    )


def test_em_finds_the_mode_of_the_declared_model():
    rng = np.random.default_rng(1)
    values = np.concatenate([circle(36, 9), np.tile([1.0, 0.0], (12, 1)), circle(27, 9)])
    stretches = stretches_of(0, values + rng.normal(0, 0.1, values.shape))
    chain = make_chain(36, bm.CyclePriors())
    start = em.starting_point(chain, SPREAD, circle(9, 9))
    ring = em.maximise(chain, stretches, SPREAD, start, 3000, 1e-11)
    model = declare_ring(chain, stretches, SPREAD, ring.parameters)
    model.rvs_to_initial_values = dict.fromkeys(model.free_RVs)
    model = remove_value_transforms(model)
    density = model.compile_fn(
        [
            model.logp(),
            model.logp([model["y"]]),
            model.dlogp([model["harmonics"], model["precision"], model["roots"]]),
        ],
        inputs=model.value_vars,
        mode="FAST_COMPILE",
    )
    mode = {name: np.asarray(value) for name, value in ring.parameters._asdict().items()}
    peak, likelihood, _ = density(mode)
    assert likelihood == pytest.approx(ring.expected.log_likelihood)

    for name, value in mode.items():  # no small step in any variable goes uphill
        for _ in range(6):
            step = 1e-2 * rng.normal(size=value.shape) * np.abs(value)
            step -= step.sum() * value if name in ("advance", "switch") else 0
            assert density(mode | {name: np.asarray(value + step)})[0] < peak + 1e-3, name

    away = mode | {name: 0.9 * mode[name] for name in ("harmonics", "precision", "roots")}
    names, slope = ("harmonics", "precision", "roots"), density(away)[2]
    steps = {name: 1e-6 * rng.normal(size=mode[name].shape) for name in names}
    rise = [density(away | {n: away[n] + sign * steps[n] for n in names})[0] for sign in (1, -1)]
    direction = np.concatenate([step.ravel() for step in steps.values()])
    assert (rise[0] - rise[1]) / 2 == pytest.approx(slope @ direction, rel=1e-4)


def test_the_gibbs_sampler_agrees_with_nuts(monkeypatch):
    for module in ("conditionals", "model"):  # a looser tie lets NUTS take longer steps
        monkeypatch.setattr(f"bayesmotion.segmentation.cycles.{module}.ROTATION_SD", 0.02)
    rng, spread = np.random.default_rng(2), SPREAD
    values = np.concatenate([circle(24, 6), np.tile([1.0, 0.0], (8, 1)), circle(18, 6)])
    stretches = stretches_of(0, 1.4 * values + rng.normal(0, 0.1, values.shape))
    chain = make_chain(24, bm.CyclePriors())
    start = em.starting_point(chain, spread, 1.4 * circle(6, 6))
    ring = em.maximise(chain, stretches, spread, start, 200, 1e-6)
    with declare_ring(chain, stretches, spread, ring.parameters):
        options = {"init": "adapt_diag", "nuts_sampler": "pymc", "progressbar": False}
        options |= {"nuts": {"max_treedepth": 5, "early_max_treedepth": 5}, "quiet": True}
        nuts = pm.sample(400, tune=200, chains=1, random_seed=0, **options)["posterior"]
    sweeps = islice(gibbs.sweeps(ring, stretches, spread, rng), 20, 2020)
    columns = zip(*(parameters for parameters, _ in sweeps), strict=True)
    for name, own in zip(ring.parameters._fields, columns, strict=True):
        both = [np.reshape(draws, (len(draws), -1)) for draws in (own, nuts[name].values[0])]
        for ours, theirs in zip(both[0].T, both[1].T, strict=True):
            error = np.hypot(*(az.mcse(draws[None]) for draws in (ours, theirs)))
            assert abs(ours.mean() - theirs.mean()) < 4 * error, name
            assert 0.7 < stats.iqr(ours) / stats.iqr(theirs) < 1.4, name


def test_the_evidence_for_noise_sums_its_gaussian_densities():
    values = np.random.default_rng(0).normal(size=(73, 1)).cumsum(axis=0) / 3
    filters, stretches = rivals.noise_filters(0.1), stretches_of(0, values)
    padded = np.append(np.full(rivals.N_LAGS, values[0]), values)
    innovations = np.apply_along_axis(np.convolve, -1, filters, padded, "valid")[..., 1:]
    steps = stats.norm.logpdf(innovations) + np.log(filters[..., :1])
    steps -= 0.1**2 * np.sum(filters**2, axis=-1, keepdims=True) / 2
    first, second = steps[..., :36].sum(axis=-1), steps[..., 36:].sum(axis=-1)
    joint = first[:, :, None] + second[:, None]  # every spectrum with every pair of levels
    expected = special.logsumexp(joint) - np.log(joint.size)
    assert rivals.noise_evidence(stretches, 0.1) == pytest.approx(expected)


@pytest.mark.parametrize(("rival", "n_axes"), [("chain", 2), ("noise", 1)])
def test_build_gives_the_rivals_too(rival, n_axes):
    walk = bm.simulate.cyclic_movement(6, 2, random_seed=0)
    model = bm.CycleModel(typical_duration=1.1).build(walk, rival=rival)
    assert model["lagged"].get_value().shape[1] == n_axes
    assert ("spectrum" in model.named_vars) == (rival == "noise")
    assert np.isfinite(model.compile_logp(mode="FAST_COMPILE")(model.initial_point()))


def test_build_gives_the_model_of_a_recording_at_its_mode():
    walk = bm.simulate.cyclic_movement(6, 2, random_seed=0)
    model = bm.CycleModel(typical_duration=1.1).build(walk)
    assert isinstance(model, pm.Model)
    harmonics = model.rvs_to_initial_values[model["harmonics"]]
    assert np.hypot(*harmonics[1:3, 0]) > 0.5
