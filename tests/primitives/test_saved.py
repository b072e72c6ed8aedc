"""Results of format 1, whose evidence included a penalty and whose noise was another."""

import lzma
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import bayesmotion as bm
from bayesmotion.io.migrations import migrated

SAVED = Path(__file__).parents[1] / "io" / "saved" / "format-1"


def loaded(name, folder):
    (path := folder / "result.nc").write_bytes(
        lzma.decompress((SAVED / f"{name}.nc.xz").read_bytes())
    )
    return bm.load(path)


@pytest.mark.parametrize("name", ["ppca", "amm", "nmf", "time_varying", "space_by_time"])
def test_an_old_fit_explains_trials_by_its_own_sources(name, tmp_path):
    fit = loaded(name, tmp_path)
    projected = bm.project_primitives(fit)
    errors, values = projected["observed"] - projected["reconstruction"], projected["observed"]
    assert 1 - (errors**2).sum() / (values**2).sum() == pytest.approx(
        fit["fit/vaf"].item(), abs=0.06
    )
    assert np.isfinite(projected["log_likelihood"]).all() and len(bm.plot_sources(fit))
    plt.close("all")


def test_an_old_selections_penalty_is_given_back(tmp_path):
    old = loaded("selection", tmp_path)
    table = old["comparison"].to_dataset()
    table["lap"].values[:] = [-10, -11]
    old["comparison"] = table.assign(redundancy=table["lap"].copy(data=[[0.0, 3.0]]))
    old["comparison"].attrs["best_order"], old.attrs["bayesmotion_format"] = 1, 1
    new = migrated(old)
    assert new["comparison/lap"].values.tolist() == [[-10, -8]]
    assert new["comparison/probability"][0, 1] == pytest.approx(1 / (1 + np.exp(-2)))
    assert new["choices/order"].sel(rule="lap") == 2 and "select again" in bm.summary(new)


def test_an_old_selection_says_that_it_has_no_prediction_to_plot(tmp_path):
    with pytest.raises(ValueError, match="select again"):
        bm.plot_prediction(loaded("selection", tmp_path))
