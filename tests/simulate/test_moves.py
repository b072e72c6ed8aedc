import numpy as np
import pytest
from scipy.signal import welch

from bayesmotion.simulate.moves import minimum_jerk


def test_moves_are_quintics_from_rest_to_rest():
    trials = minimum_jerk(noise=0, random_seed=0)
    moves = np.split(trials.values[0, :, 0], trials.attrs["boundaries"])
    assert len(moves) == 27 and all(96 <= len(move) <= 264 for move in moves)
    for move in moves:
        fit = np.polynomial.Polynomial.fit(np.arange(len(move)) / len(move), move, 5)
        np.testing.assert_allclose([fit.deriv(k)([0, 1]) for k in (1, 2)], 0, atol=1e-8)


@pytest.mark.parametrize(("cutoff", "share"), [(None, 0.8), (6, 0.0)])
def test_noise_has_its_size_and_band(cutoff, share):
    noise = (
        minimum_jerk(cutoff=cutoff, random_seed=0) - minimum_jerk(noise=0, random_seed=0)
    ).values
    frequency, power = welch(noise[0].T, 120)
    assert noise.std() == pytest.approx(0.01, rel=0.02)
    assert power[:, frequency > 12].sum() / power.sum() == pytest.approx(share, abs=0.02)
