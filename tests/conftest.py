import os
from pathlib import Path

import matplotlib
import pytest
from hypothesis import settings

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=15, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real recordings. Where it is named, or in CI, it must be there."""
    folder = os.environ.get("BAYESMOTION_DATA")
    if not folder and not os.environ.get("CI"):
        pytest.skip("set BAYESMOTION_DATA to run the tests on real recordings")
    assert folder and Path(folder).is_dir(), f"BAYESMOTION_DATA={folder} is not a folder"
    return Path(folder).resolve()
