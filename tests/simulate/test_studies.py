import os
import signal

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure

import bayesmotion as bm
from bayesmotion.simulate import studies

SMALL = {
    "generators": ["sim", "ppca"],
    "noise": 0.05,
    "repetitions": 3,
    "n_sources": 2,
    "families": ["ppca", "sim"],
    "orders": [1, 2, 3],
    "n_trials": 4,
    "n_frames": 40,
    "progressbar": False,
}


@pytest.fixture(scope="module")
def serial():
    return bm.order_study(**SMALL, random_seed=0)


def test_the_study_tabulates_what_each_criterion_chose(serial):
    by_lap = serial.sel(criterion="lap", family="sim")
    expected = serial["order"].values[by_lap["lap"].values.argmax(axis=-1)] - 2
    np.testing.assert_array_equal(by_lap["order_error"], expected)
    assert by_lap["confusion"].values.ravel().tolist() == [1, 0]
    np.testing.assert_allclose(serial["confusion"].sum("family"), 1)
    assert np.isfinite(serial["similarity"]).all() and len(np.unique(serial["chance"])) == 6
    assert bm.plot_confusion(serial).shape == (1, 3)
    given = Figure().subplots(3)
    assert list(bm.plot_confusion(serial, axes=given).flat) == [*given] and given[2].images
    assert len(bm.plot_recovery(serial, "order_error").containers) == 6
    plt.close("all")


def test_an_interrupted_study_resumes_without_repeating_itself(serial, tmp_path, monkeypatch):
    path, run, started = tmp_path / "study.nc", studies._run, []

    def interrupted(cell):
        started.append(cell.position)
        if len(started) == 3:
            raise KeyboardInterrupt
        return run(cell)

    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    monkeypatch.setattr(studies, "_run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        bm.order_study(**SMALL, path=path, random_seed=0)
    assert "2 of 6 data sets" in bm.summary(bm.load(path))
    xr.testing.assert_identical(bm.order_study(**SMALL, path=path), serial)
    assert len(started) == 7
    xr.testing.assert_identical(bm.load(path), serial)

    before = path.read_bytes()
    with pytest.raises(ValueError, match="differs in noise"):
        bm.order_study(**SMALL | {"noise": 0.1}, path=path)
    assert path.read_bytes() == before


def test_a_cluster_that_loses_a_worker_gives_the_serial_numbers(serial, tmp_path, monkeypatch):
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            **options,
        ) as cluster,
        Client(cluster) as client,
    ):
        victims, save = [next(iter(cluster.workers.values())).pid], studies.save

        def save_and_kill(*arguments):
            save(*arguments)
            while victims:
                os.kill(victims.pop(), signal.SIGKILL)

        monkeypatch.setattr(studies, "save", save_and_kill)
        found = bm.order_study(**SMALL, path=tmp_path / "study.nc", client=client, random_seed=0)
        trials = bm.simulate.mixture("sim", 2, n_trials=4, n_frames=40, random_seed=0)
        call = {"families": ["ppca", "sim"], "orders": [1, 2, 3], "draws": 5, "random_seed": 0}
        remote = bm.select_model(trials, client=client, **call)
    assert not victims
    xr.testing.assert_identical(found, serial)
    xr.testing.assert_identical(remote, bm.select_model(trials, **call))
