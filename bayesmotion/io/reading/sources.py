"""From a file, a folder, a glob or a list of them to the files to read."""

import glob
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath

from bayesmotion.io.errors import errors_in

type Source = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def find_files(source: Source, readable: Callable[[Path], bool]) -> tuple[list[Path], list[Path]]:
    """The files to read, and those in a folder or glob that `readable` passed over.

    A list keeps its order, so that it lines up with the caller's labels. A folder or a glob is in
    natural order: `trial2` comes before `trial10`.
    """
    items = (
        list(source) if isinstance(source, Iterable) and not isinstance(source, str) else [source]
    )
    if not items:
        raise ValueError("there are no files to read: the list is empty")
    files: dict[Path, Path] = {}
    skipped: list[Path] = []
    for item in items:
        if isinstance(item, str) and not item:
            raise ValueError("the name of the file to read is empty")
        if not isinstance(item, str | os.PathLike):
            raise ValueError(
                f"expected a file, a folder or a glob, not {type(item).__name__}; "
                "arrays and tables go to bayesmotion.as_trials"
            )
        path = Path(item).expanduser()
        found = [path]
        if path.is_dir() or not path.exists():
            listed = _expand(path)
            # With nothing readable, the first file's error says why.
            kept = dict.fromkeys(filter(readable, listed))
            _check_exports(kept)
            found = list(kept) or listed
            skipped += [file for file in listed if kept and file not in kept]
        for file in found:
            if not file.is_file():
                raise ValueError(f"{file}: it is a broken link, or not an ordinary file")
            if (real := file.resolve()) in files:
                raise ValueError(f"{file}: it is listed twice, and would count as two trials")
            files[real] = file
    return list(files.values()), skipped


def full_path(file: Path) -> Path:
    """A file's path from the root. A link keeps its own name, which may hold the labels."""
    return Path(os.path.normpath(file.absolute()))


def name_forms(name: str) -> list[str]:
    """A file's name in full, without `.gz`, and without its suffix."""
    unzipped = re.sub(r"(?i)\.gz$", "", name)
    return [name, unzipped, unzipped.removesuffix(PurePosixPath(unzipped).suffix)]


def short_names(files: list[Path]) -> list[str]:
    """Each file's path below the folder that they all share, which says nothing of the machine."""
    paths = list(map(full_path, files))
    if len({path.anchor for path in paths}) > 1:
        return [path.as_posix() for path in paths]
    shared = Path(os.path.commonpath([path.parent for path in paths]))
    return ["/".join(path.parts[len(shared.parts) :]) for path in paths]


def _check_exports(files: Iterable[Path]) -> None:
    """Refuse one trial's two exports, such as `a.c3d` and `a.trc`, which would count twice."""
    seen: dict[str, Path] = {}
    for file in files:
        stem = re.sub(r"(?i)\.[a-z][a-z\d]{1,3}(\.gz)?$", "", str(file))
        if (other := seen.setdefault(stem, file)) is not file:
            raise ValueError(
                f"{file}: it and {other.name} may be the same trial; choose one kind with a glob "
                f"such as '*{file.suffix}', or list both"
            )


def _expand(path: Path) -> list[Path]:
    if path.is_dir():
        with errors_in(path):
            matches, problem = list(path.iterdir()), "the folder holds no files"
    else:
        # Brackets in the name of a folder that exists are not a pattern.
        root = next((folder for folder in path.parents if folder.is_dir()), Path())
        pattern = str(path.relative_to(root))
        matches = [root / name for name in glob.glob(pattern, root_dir=root, recursive=True)]  # noqa: PTH207
        problem = "no file matches" if re.search(r"[*?[]", pattern) else "there is no such file"
    # Hidden files, and the locks that spreadsheets leave beside an open one, are never data.
    files = [p for p in matches if not p.is_dir() and not p.name.startswith((".", "~$"))]
    if not files:
        hint = "; to read folders within it, use a glob such as '**/*.csv'" if matches else ""
        raise ValueError(f"{path}: {problem}{hint}")
    return sorted(files, key=_natural)


def _natural(path: Path) -> tuple[list[list[str | int]], str]:
    pieces = (re.split(r"(\d+)", part.casefold()) for part in path.parts)
    return [[int(p) if i % 2 else p for i, p in enumerate(part)] for part in pieces], str(path)
