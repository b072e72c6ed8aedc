"""Writing a file so that a failure leaves the old one whole."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def check_writable(path: str | os.PathLike[str]) -> Path:
    """Return the file that writing to `path` would replace, or say why it cannot be written.

    Call this before a long computation, so that a mistyped output name costs nothing.

    Raises
    ------
    ValueError
        If the folder is missing, the path is not an ordinary file, or either is read-only.
    """
    target = Path(path).expanduser().resolve()  # a link keeps pointing at the new contents
    if not target.parent.is_dir():
        raise ValueError(f"{path}: the folder {target.parent} does not exist")
    if target.exists() and not target.is_file():
        raise ValueError(f"{path}: this is a folder or a device; give the name of a file")
    if not os.access(target.parent, os.W_OK):
        raise ValueError(f"{path}: the folder {target.parent} is read-only")
    if target.exists() and not os.access(target, os.W_OK):
        raise ValueError(f"{path}: the file is read-only")
    return target


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a draft's path, and move the draft to `path` if the block ends without an error.

    The draft has the same name as `path`, so writers that go by the suffix work unchanged.
    A replaced file keeps its permissions.

    Examples
    --------
    >>> with atomic_write("tree.png") as draft:  # doctest: +SKIP
    ...     figure.savefig(draft)
    """
    target = check_writable(path)
    # A rename is atomic only within one file system, so the draft lies beside its target.
    with tempfile.TemporaryDirectory(prefix=".bayesmotion-", dir=target.parent) as folder:
        draft = Path(folder, Path(path).name)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
