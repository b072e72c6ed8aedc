import numpy as np
import pytest

from bayesmotion.trials.container import as_trials
from bayesmotion.trials.spikes import without_spikes


@pytest.mark.parametrize("size", [90, 180, 358, -9999])
def test_a_spike_of_any_size_becomes_a_gap(size):
    values = np.linspace(0, 60, 50)[:, None] * [[[1, 0, np.nan]], [[-1, 0, np.nan]]]
    values[1, 20, 0] += size
    cleaned, notes = without_spikes(as_trials(values, units="deg"))
    assert np.argwhere(np.isnan(cleaned.values[:, :, :2])).tolist() == [[1, 20, 0]]
    assert notes == ["Values left out as one-frame spikes: 1."]


def test_an_angle_that_hovers_at_its_wrap_keeps_all_but_its_spike():
    values = np.random.default_rng(0).normal(179, 1, (3, 100, 1))
    values[2, 50] -= 60
    cleaned, _ = without_spikes(as_trials((values + 180) % 360 - 180, units="deg"))
    assert np.argwhere(np.isnan(cleaned.values)).tolist() == [[2, 50, 0]]
