import pytest

import bayesmotion as bm


@pytest.fixture(scope="session")
def lifts():
    return bm.simulate.lifts(random_seed=0)


@pytest.fixture(scope="session")
def found(lifts):
    return bm.find_strategies(lifts, max_depth=2, random_seed=0, progressbar=False)


@pytest.fixture(scope="session")
def loaded(found, tmp_path_factory):
    path = tmp_path_factory.mktemp("results") / "found.nc"
    bm.save(found, path)
    return bm.load(path)


@pytest.fixture(scope="session")
def cut():
    """One strategy, cut in two."""
    arm = bm.simulate.two_link((0.5, 0.95), 0.1, strategy="up", n_trials=60, random_seed=1)
    return bm.find_strategies(arm, n_strategies=2, max_depth=1, progressbar=False)
