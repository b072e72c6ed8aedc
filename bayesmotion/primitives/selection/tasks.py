"""Independent tasks, on the local cores or on a Dask cluster."""

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from bayesmotion.inference.threads import map_threads, serial_blas

if TYPE_CHECKING:
    from distributed import Client


def run_tasks[T, R](
    function: Callable[[T], R],
    items: Sequence[T],
    client: "Client | None",
    on_done: Callable[[T, R], None],
) -> None:
    """Call `on_done(item, function(item))` for each item, one at a time and in any order.

    An item carries its own seed, so it gives the same numbers wherever it runs. Dask repeats the
    tasks of a worker that dies.
    """
    if client is None:
        lock = threading.Lock()

        def run(item: T) -> None:
            result = function(item)
            with lock:
                on_done(item, result)

        map_threads(run, items)
        return

    from distributed import Client, as_completed

    if not isinstance(client, Client):
        raise ValueError(f"client must be a distributed.Client, not {type(client).__name__}")
    waiting = {client.submit(_on_worker, function, item, pure=False): item for item in items}
    try:
        for future in as_completed(waiting, loop=client.loop):
            on_done(waiting[future], future.result())
            del waiting[future]
    finally:
        client.cancel(list(waiting))


def _on_worker[T, R](function: Callable[[T], R], item: T) -> R:
    with serial_blas():  # as in a local run: BLAS on more threads sums in another order
        return function(item)
