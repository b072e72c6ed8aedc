import tracemalloc

import numpy as np
import pytest

import bayesmotion as bm
from bayesmotion.trials.scaling import Scaling


def standardised(arrays, **options):
    trials = bm.as_trials(arrays, **options)
    return np.concatenate(Scaling.fit(trials).apply(trials))


def test_constant_missing_and_copied_channels_are_left_out_and_restored():
    x, y = np.random.default_rng(0).normal(size=(2, 50))
    values = np.column_stack([np.full(50, 3.1), x, 7 - 1000 * x, y, np.full(50, np.nan)])
    trials = bm.as_trials(values)
    scaling = Scaling.from_dataset(Scaling.fit(trials).to_dataset())
    (z,) = scaling.apply(trials)
    np.testing.assert_allclose(z, standardised(np.column_stack([x, y])))
    np.testing.assert_allclose(scaling.restore(z), values)
    assert "channel_2" in scaling.notes()[1]


@pytest.mark.parametrize(
    ("turn", "unit"), [(360, ""), (360, "deg"), (2 * np.pi, ""), (2 * np.pi, "rad")]
)
@pytest.mark.parametrize("lowest", [-0.5, 0.0])
@pytest.mark.parametrize("swing", [0.1, 0.002], ids=["inside trials", "between trials"])
def test_wrapping_changes_nothing(turn, unit, lowest, swing):
    wave = swing * np.sin(np.linspace(0, 5, 60))
    smooth = [turn * (lowest + offset + wave)[:, None] for offset in (-0.02, -0.005, 0.004, 0.015)]
    smooth[0][10:14] = np.nan
    wrapped = [(a - lowest * turn) % turn + lowest * turn for a in smooth]
    np.testing.assert_allclose(standardised(wrapped, units=unit), standardised(smooth), atol=1e-9)


def test_real_steps_and_noise_are_not_taken_for_wraps():
    rng = np.random.default_rng(1)
    step = np.repeat([-3.0, 3.0], 100) + 0.01 * rng.normal(size=200)
    saw = np.linspace(0, 1500, 200) % 360
    trials = bm.as_trials(
        np.column_stack([step, rng.uniform(-3.1, 3.1, 200), saw]), units=["", "", "mm"]
    )
    assert np.isnan(Scaling.fit(trials).period).all()


def test_new_trials_are_matched_by_name_and_unit():
    trials = bm.as_trials(
        np.random.default_rng(2).normal(size=(9, 2)), channels=["a", "b"], units="m"
    )
    scaling = Scaling.fit(trials)
    np.testing.assert_array_equal(scaling.apply(trials[..., ::-1]), scaling.apply(trials))
    with pytest.raises(ValueError, match="lack the channels b"):
        scaling.apply(trials[..., :1])
    with pytest.raises(ValueError, match="in mm, but was fitted in m"):
        scaling.apply(bm.as_trials(trials, units="mm"))


def test_a_copy_that_was_rounded_or_has_gaps_is_still_a_copy():
    x = 30 * np.random.default_rng(3).normal(size=60)
    gapped = np.where(np.arange(60) < 20, np.nan, 5 - x)
    trials = bm.as_trials(np.column_stack([gapped, x, x.round(2)]))
    scaling = Scaling.fit(trials)
    assert list(scaling.kept) == [False, True, False]
    restored = scaling.restore(scaling.apply(trials)[0])
    np.testing.assert_allclose(restored, np.column_stack([5 - x, x, x]), atol=0.01)


@pytest.mark.parametrize(("unit", "shift"), [("deg", 4), ("", 4), ("deg", 40)])
def test_new_trials_may_wrap_where_the_fitted_ones_did_not(unit, shift):
    fitted = bm.as_trials(165 + 14 * np.sin(np.linspace(0, 6, 50)), units=unit)
    scaling = Scaling.fit(fitted)
    wrapped = (fitted + shift + 180) % 360 - 180
    np.testing.assert_allclose(
        scaling.apply(wrapped)[0], scaling.apply(fitted)[0] + shift / scaling.scale
    )


@pytest.mark.parametrize("gaps", [False, True])
def test_copies_among_thousands_of_channels_are_found_in_little_memory(gaps):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(40, 4000))
    originals, copies = rng.choice(2000, 300), 2000 + rng.choice(2000, 300, replace=False)
    values[:, copies] = 5 + values[:, originals] * rng.choice([-3, 2], 300)
    values[:, copies] += rng.normal(0, 5e-4, (40, 300))
    if gaps:
        values[rng.integers(40, size=300), copies] = np.nan
    trials = bm.as_trials(values)
    tracemalloc.start()
    scaling = Scaling.fit(trials)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert set(np.flatnonzero(~scaling.kept)) == set(copies)
    np.testing.assert_array_equal(scaling.source[copies], originals)
    assert peak < 8 * 4000**2 / 2  # half of one matrix of channel by channel


@pytest.mark.parametrize("model", [bm.HMM(3), bm.GPDM(2)], ids=["HMM", "GPDM"])
def test_too_many_channels_for_a_sequence_model_are_refused(model):
    with pytest.raises(ValueError, match=r"takes up to .* channels, and these trials have 2,001"):
        model.fit(np.random.default_rng(0).normal(size=(2, 20, 2001)))
