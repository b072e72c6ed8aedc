import numpy as np
import pytest

import bayesmotion as bm
from bayesmotion.segmentation.repeats import between_samples, without_repeats

STREAM = bm.simulate.minimum_jerk(6, 5, rate=60, random_seed=4)
VALUES, FRAMES = STREAM.values[0], np.arange(STREAM.sizes["time"])


def segment(values):
    return bm.segment(bm.as_trials(values, rate=60), draws=20, random_seed=0, progressbar=False)


def held(values, period):
    return values[(FRAMES // period * period).astype(int)]


@pytest.mark.parametrize(
    ("values", "note"),
    [
        (held(VALUES, 4), "interpolated"),
        (held(VALUES, 2.4), "interpolated"),
        (np.hstack([VALUES[:, :1], held(VALUES[:, 1:], 4)]), "interpolated"),
        (VALUES.round(1), "rounded"),
        (held(VALUES, 3).round(1), "rounded"),
    ],
    ids=["held", "held unevenly", "slower sensors", "rounded", "held and rounded"],
)
def test_repeated_values_add_no_moves(values, note):
    result = segment(values)
    assert bm.score_boundaries(result, STREAM.attrs["boundaries"])["f1"] == 1
    assert note in bm.summary(result)


def test_rounded_channels_may_come_in_any_order_and_unit():
    first, second = segment(VALUES.round(1)), segment(-25.4 * VALUES.round(1)[:, ::-1])
    np.testing.assert_allclose(*(r["boundaries/probability"] for r in (first, second)), atol=1e-3)


@pytest.mark.parametrize(
    "values",
    [VALUES, VALUES.round(4), np.random.default_rng(0).normal(size=(40, 1)).repeat(15, axis=0)],
    ids=["noisy", "finely rounded", "plateaus"],
)
def test_sound_values_are_left_alone(values):
    (same,), notes = without_repeats([values])
    np.testing.assert_array_equal(same, values)
    assert not notes


def test_many_markers_with_gaps_are_projected_as_without_them():
    whole = bm.simulate.minimum_jerk(6, 45, rate=60, random_seed=4).values[0]
    occluded = whole.copy()
    for marker, first in enumerate(np.random.default_rng(0).integers(len(whole), size=15)):
        occluded[first : first + 40, 3 * marker : 3 * marker + 3] = np.nan
    before, after = segment(whole), segment(occluded)
    assert after["method/n_features"].item() <= 16
    np.testing.assert_allclose(after["segments/start"], before["segments/start"], atol=1)
    assert "completed from their other channels" in bm.summary(after)


def test_only_the_frames_that_a_slower_channel_skips_are_filled():
    line = np.tile(np.arange(100.0)[:, None], 2)
    values = line.copy()
    values[np.arange(100) % 3 > 0, 0] = np.nan
    values[40:60, 0] = values[70, 1] = line[40:60, 0] = line[70, 1] = np.nan
    np.testing.assert_allclose(between_samples(values), line)
