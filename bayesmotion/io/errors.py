"""Errors that say where they arose, in one line."""

from collections.abc import Iterator
from contextlib import contextmanager


def cause_of(error: Exception) -> str:
    """An error's message as one line, without the system's number and file name."""
    return " ".join(str(getattr(error, "strerror", None) or error).split())


@contextmanager
def errors_in(where: object) -> Iterator[None]:
    """Raise bad input, or a failure to read it, as a `ValueError` that starts with `where`."""
    try:
        yield
    except (ValueError, OSError) as error:
        raise ValueError(f"{where}: {cause_of(error)}") from None
