"""Threads over trials, restarts and nodes, in place of threads inside BLAS."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cache

import numba
from threadpoolctl import ThreadpoolController

_worker = threading.local()
_blas_lock = threading.Lock()
_blas_limit = ExitStack()
_blas_users = 0
_partner = ThreadPoolExecutor(1)  # its thread starts at the first task


def n_threads() -> int:
    """How many threads to use: every core, or `NUMBA_NUM_THREADS`."""
    return int(os.environ.get("NUMBA_NUM_THREADS", numba.config.NUMBA_DEFAULT_NUM_THREADS))


@cache
def _controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, for the controller to find)

    return ThreadpoolController()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS on one thread, which is several times faster on the small products used here.

    The limit is process-wide, so it is lifted only when the last thread that asked has left.
    Every long call runs in here, so it also turns Numba's report of Ctrl-C into an interrupt.
    """
    global _blas_users
    with _blas_lock:
        if _blas_users == 0:
            _blas_limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _blas_users += 1
    try:
        yield
    except SystemError as error:  # how Numba reports a Ctrl-C that arrives during a kernel
        cause = error.__cause__
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        if isinstance(cause, KeyboardInterrupt):
            raise cause from None
        raise
    finally:
        with _blas_lock:
            _blas_users -= 1
            if _blas_users == 0:
                _blas_limit.close()


def stop_if_cancelled() -> None:
    """Call once per iteration of a long loop, so that Ctrl-C reaches worker threads too."""
    cancelled = getattr(_worker, "cancelled", None)
    if cancelled is not None and cancelled.is_set():
        raise CancelledError


def map_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`[function(item) for item in items]` on all cores. Nested calls stay on their thread."""
    items = list(items)
    workers = min(n_threads(), len(items))
    with serial_blas():
        if workers <= 1 or hasattr(_worker, "cancelled"):
            return [function(item) for item in items]
        cancelled = threading.Event()
        pool = ThreadPoolExecutor(
            workers, initializer=setattr, initargs=(_worker, "cancelled", cancelled)
        )
        try:
            return list(pool.map(function, items))
        finally:
            cancelled.set()
            pool.shutdown(cancel_futures=True)


def run_pair[R](first: Callable[[], R], second: Callable[[], R]) -> tuple[R, R]:
    """Both results, with `second` on a lasting thread: starting one costs a task of 2 ms its gain.

    If that thread is still busy when `first` ends, the caller runs `second` too.
    """
    with serial_blas():
        if n_threads() == 1 or hasattr(_worker, "cancelled"):
            return first(), second()
        pending = _partner.submit(second)
        try:
            return first(), second() if pending.cancel() else pending.result()
        finally:
            if not pending.cancel():
                wait([pending])  # so that no work goes on after an error or Ctrl-C
