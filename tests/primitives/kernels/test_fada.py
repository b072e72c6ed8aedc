import numpy as np
import pytest

from bayesmotion.primitives.kernels import fada
from bayesmotion.primitives.kernels.similarity import similarity


@pytest.mark.parametrize("free", [False, True])
def test_fada_recovers_one_delayed_source(free):
    rng = np.random.default_rng(0)
    source, delays = rng.normal(size=6) + 1j * rng.normal(size=6), rng.uniform(-0.1, 0.1, 30)
    signals = (
        rng.uniform(0.5, 1, (30, 1)) * np.exp(-2j * np.pi * np.outer(delays, range(1, 7))) * source
    )
    found = fada.demix(signals, 1, rng, 200, free=free)
    assert found.converged and found.error < 1e-3 * (np.abs(signals) ** 2).sum()
    assert np.ptp(found.delays[:, 0] - delays) < 1e-3


def test_fada_separates_sources_where_eq_4_is_exact():
    # Sources that share no harmonic have no cross terms.
    rng, harmonics = np.random.default_rng(0), np.arange(1, 9)
    sources = np.exp(2j * np.pi * rng.random(8)) * [harmonics <= 4, harmonics > 4]
    turns = np.exp(-2j * np.pi * rng.uniform(-0.1, 0.1, (60, 2, 1)) * harmonics)
    signals = (rng.uniform(-1, 1, (60, 2, 1)) * turns * sources).sum(axis=1)
    found = min(
        (fada.demix(signals, 2, rng, 200, free=False) for _ in range(4)), key=lambda d: d.error
    )
    in_time = (np.fft.irfft(np.pad(s, ((0, 0), (1, 0))), 400) for s in (sources, found.sources))
    assert similarity(*in_time) > 0.99
