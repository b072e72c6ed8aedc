import signal
import threading
import time

import numba
import numpy as np
import pytest
from threadpoolctl import threadpool_info

from bayesmotion.inference import threads as parallel


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.setattr(parallel, "n_threads", lambda: 2)


def test_nested_maps_keep_order_and_stay_on_their_thread():
    def outer(i):
        inner = parallel.map_threads(lambda j: (10 * i + j, threading.get_ident()), range(3))
        assert {ident for _, ident in inner} == {threading.get_ident()}
        return [value for value, _ in inner]

    assert parallel.map_threads(outer, range(2)) == [[0, 1, 2], [10, 11, 12]]


def test_an_interruption_stops_the_other_workers():
    finished = []

    def work(i):
        if i == 0:
            time.sleep(0.05)
            raise KeyboardInterrupt
        for _ in range(3000):
            parallel.stop_if_cancelled()
            time.sleep(0.01)
        finished.append(i)

    with pytest.raises(KeyboardInterrupt):
        parallel.map_threads(work, range(4))
    assert not finished


def test_blas_threads_are_given_back():
    def threads():
        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

    with parallel.serial_blas():
        pass
    before = threads()
    parallel.map_threads(abs, range(3))
    assert threads() == before


def test_ctrl_c_during_a_kernel_is_a_keyboard_interrupt():
    @numba.njit(nogil=True)
    def slow(n):
        total = 0.0
        for i in range(n):
            total += np.sin(i)
        return np.full(2, total), np.zeros(2)  # boxing each array calls into Python

    slow(1)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), parallel.serial_blas():
            threading.Timer(0.02, signal.raise_signal, [signal.SIGINT]).start()
            while True:
                slow(10**7)
    finally:
        signal.signal(signal.SIGINT, previous)


def test_a_pair_runs_at_once_and_a_nested_pair_does_not_wait_for_itself(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "2")
    both = threading.Barrier(2, timeout=30)

    def nested(value):
        both.wait()
        return parallel.run_pair(lambda: value, lambda: -value)

    assert parallel.run_pair(lambda: nested(1), lambda: nested(2)) == ((1, -1), (2, -2))
    with pytest.raises(ZeroDivisionError):
        parallel.run_pair(lambda: 1, lambda: 1 / 0)


def test_no_work_of_a_pair_outlives_an_interrupt():
    started, finished = threading.Event(), threading.Event()

    def interrupted():
        assert started.wait(10)
        raise KeyboardInterrupt

    def slow():
        started.set()
        time.sleep(0.1)
        finished.set()

    with pytest.raises(KeyboardInterrupt):
        parallel.run_pair(interrupted, slow)
    assert finished.is_set()
