"""What every long or random call shares: its seed and its progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

type RandomSeed = int | np.random.Generator | None


def resolve_seed(random_seed: RandomSeed) -> int:
    """An integer that repeats the run, to record in its result."""
    if isinstance(random_seed, int | np.integer):
        return int(random_seed)
    return int(np.random.default_rng(random_seed).integers(2**31))


@contextmanager
def progress(label: str, total: float | None, show: bool) -> Iterator[Callable[[float], None]]:
    """Show a bar on standard error, and give a function that advances it from any thread."""
    if not show:
        yield lambda amount: None
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    watched = console.is_terminal or console.is_jupyter
    with Progress(console=console, transient=True, disable=not watched) as bar:
        task = bar.add_task(label, total=total)
        yield lambda amount: bar.advance(task, amount)
