"""What the readers of binary formats share."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bayesmotion.io.errors import cause_of
from bayesmotion.io.limits import check_bytes


@contextmanager
def library_errors(kind: str) -> Iterator[None]:
    """Turn whatever a library raises on a bad file into one `ValueError`."""
    try:
        yield
    except PermissionError:
        raise
    except Exception as error:  # their parsers fail with any type of error that the damage leads to
        cause = cause_of(error)[:100] or type(error).__name__
        raise ValueError(f"it is truncated, damaged or not {kind} ({cause})") from None


def check_archive(path: Path, kind: str, limit: int | None = None) -> None:
    """Refuse a zip archive that is not whole, or whose members would exceed the limit."""
    with library_errors(kind), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())  # zipfile reads no further
    check_bytes(size, limit)
