import numpy as np

from bayesmotion.segmentation.kernels.projection import bridge_gaps


def test_gaps_follow_the_channels_that_are_seen():
    rng = np.random.default_rng(0)
    truth = np.sin(np.arange(600)[:, None] / [11, 17, 29]) @ rng.normal(size=(3, 24))
    truth /= truth.std(axis=0)
    values = truth.copy()
    for channel, first in enumerate(rng.integers(540, size=24)):
        values[first : first + 60, channel] = np.nan
    values[:40, 0] = values[300:305] = values[:, 5] = np.nan
    (bridged,) = bridge_gaps([values], 3)

    never = np.zeros(values.shape, dtype=bool)
    never[300:305] = never[:, 5] = True
    np.testing.assert_array_equal(np.isnan(bridged), never)
    seen = ~np.isnan(values)
    np.testing.assert_array_equal(bridged[seen], values[seen])
    assert np.sqrt(np.mean((bridged - truth)[~seen & ~never] ** 2)) < 0.1  # a line misses by 1
