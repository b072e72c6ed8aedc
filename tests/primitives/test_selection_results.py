import arviz as az
import pytest

import bayesmotion as bm
from bayesmotion.primitives.kernels.mixtures.search import Search

QUIET = {"random_seed": 0, "progressbar": False}


@pytest.mark.parametrize("family", ["sim", "synchronous_ppca", "nmf"])
def test_arviz_summarises_a_selection_by_its_best_sources(family):
    trials = abs(bm.simulate.mixture("sim", 2, n_trials=8, n_frames=20, cutoff=2, random_seed=0))
    found = bm.select_model(trials, family, [2], draws=20, **QUIET)
    table = az.summary(found)
    assert table.index.str.startswith("sources").any()
    assert found["posterior/sources"].equals(found["best/posterior/sources"])


def test_a_study_scores_fada_without_the_search_that_follows_it(monkeypatch):
    def study():
        sizes = {"n_sources": 2, "orders": [2], "n_trials": 4, "n_frames": 40}
        return bm.order_study("amm", 0.15, repetitions=1, families=["fada"], **sizes, **QUIET)

    searched = study()
    monkeypatch.setattr(Search, "finish", lambda self, solution, rng: solution)
    plain = study()
    assert searched["lap"].item() != plain["lap"].item()
    assert searched["similarity"].item() == plain["similarity"].item()
