import numpy as np
import pytest

import bayesmotion as bm


@pytest.fixture(scope="session")
def study():
    """Eight people in two conditions, the second of which adds a bump to `knee_x` alone."""
    rng, phase = np.random.default_rng(0), np.linspace(0, 1, 40)[:, None]
    subject, after = np.repeat(np.arange(8), 6), np.tile([False, True], 24)
    values = 20 * np.sin(3 * phase + np.arange(6)) + rng.normal(0, 8, (8, 1, 6))[subject]
    values += rng.normal(0, 1, (48, 1, 6)) + rng.normal(0, 0.5, values.shape)
    values[after, :, 2] += 6 * np.exp(-(((phase[:, 0] - 0.3) / 0.1) ** 2))
    names = [f"{joint}_{axis}" for joint in ("hip", "knee", "ankle") for axis in "xy"]
    condition = np.where(after, "b", "a")
    return bm.as_trials(values, channels=names, units="deg", subject=subject, condition=condition)
