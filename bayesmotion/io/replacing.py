"""The one rule by which every writer replaces a file, and writing it whole or not at all.

A file is replaced only if it is an earlier output of the same kind that holds nothing of the
user's, or if the caller says `overwrite=True`. Each output carries a mark by which it is known
again, and which an edit changes:

- Reports, MOT and TRC files, and PDF and SVG figures hold a checksum of themselves.
- A CSV table has quotes around its last heading alone. Spreadsheets, pandas and R quote all
  headings or none that do not need it, so the mark is gone once one of them has saved the table.
- A result holds a checksum of its variables' names, which shows whether the user has added any.

This module imports no numerical library, since the command line loads it to print its help.
"""

import csv
import os
import re
import shutil
import unicodedata
import uuid
import zlib
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

type OutputKind = Literal["result", "trials", "dataset", "report", "figure", "segments", "motion"]

CHECKSUM = "bayesmotion-checksum-00000000"  # what a writer puts where `sealed` is to fill it in
FIGURE_CREATOR = "bayesmotion command"  # in a figure's metadata
SAVED_TYPE, CONTENTS = "bayesmotion_holds", "bayesmotion_contents"  # attributes of a saved root

_CHECKSUM = re.compile(rb"bayesmotion-checksum-[0-9a-f]{8}")
_HDF5 = b"\x89HDF"
_REPORT = b'<meta name="generator" content="bayesmotion">'
_SEGMENTS = "segment,recording,start,stop,"
_MOTION = re.compile(rb"Coordinates.*\n(.*\n){4}channelUnits=|PathFileType\t.*\tbayesmotion-check")
_LONGEST_NAME = 60  # characters of up to 4 bytes, within netCDF's 256 bytes
_DRAFTS = ".bayesmotion-draft-"
_NAMES: dict[OutputKind, str] = {
    "result": "an earlier result",
    "trials": "a file of saved trials",
    "dataset": "a saved Dataset",
    "report": "an earlier report",
    "figure": "a command's earlier figure",
    "segments": "a table of segments",
    "motion": "a motion that bayesmotion wrote",
}


class EarlierOutput(NamedTuple):
    """What an existing file is, if this package wrote it."""

    kind: OutputKind
    edited: bool = False  # by another program
    users_contents: frozenset[str] = frozenset()  # names that a replacement must also hold


def check_replaceable(
    path: str | os.PathLike[str],
    kind: OutputKind,
    *,
    overwrite: bool = False,
    contents: Collection[str] = (),
) -> Path:
    """Return the file that writing an output of this kind to `path` replaces, or refuse to.

    Call this before a long computation, so that a mistyped name costs nothing. `contents` names
    what a netCDF file is about to hold.

    Raises
    ------
    ValueError
        If the path cannot be written, or writing it would lose something of the user's.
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
    if overwrite or not target.exists() or not target.stat().st_size:
        return target

    earlier = earlier_output(target)
    if earlier is None or earlier.kind != kind:
        reason = f"only {_NAMES[kind]} is replaced"
    elif earlier.edited:
        reason = "another program may have changed it"
    elif kind == "trials" and not contents:  # their labels are compared once the new ones are known
        return target
    elif lost := sorted(earlier.users_contents.difference(contents)):
        named = ", ".join(lost[:3]) + ", ..." * (len(lost) > 3)
        reason = f"has {named}, which would be lost" if contents else "has additions of yours"
    else:
        return target
    raise ValueError(f"{path}: it exists, and {reason}; choose another name or use overwrite=True")


@contextmanager
def replacing(
    path: str | os.PathLike[str],
    kind: OutputKind,
    *,
    overwrite: bool = False,
    contents: Collection[str] = (),
) -> Iterator[Path]:
    """Yield a draft's path, and move the draft to `path` if the block ends without an error.

    The arguments are those of `check_replaceable`. The draft has the same name as `path`, so
    writers that go by the suffix work unchanged. A replaced file keeps its permissions.
    """
    target = check_replaceable(path, kind, overwrite=overwrite, contents=contents)
    # A rename is atomic only within one file system, so the draft lies beside its target.
    for abandoned in target.parent.glob(_DRAFTS + "[0-9a-f]" * 32 + ".lock"):
        with suppress(OSError), _draft_folder(abandoned):  # a live writer still holds its lock
            pass
    with _draft_folder(target.parent / f"{_DRAFTS}{uuid.uuid4().hex}.lock") as folder:
        folder.mkdir()
        draft = folder / Path(path).name
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


@contextmanager
def _draft_folder(lock: Path) -> Iterator[Path]:
    """Hold a draft's lock, which the system frees if the process is killed; then remove both."""
    from filelock import FileLock

    (held := FileLock(lock)).acquire(blocking=False)
    try:
        yield lock.with_suffix("")
    finally:
        shutil.rmtree(lock.with_suffix(""), ignore_errors=True)
        held.release()
        lock.unlink(missing_ok=True)


def sealed(content: bytes) -> bytes:
    """The content with its own checksum in place of the first `CHECKSUM`."""
    blank = _CHECKSUM.sub(CHECKSUM.encode(), content, count=1)
    return _CHECKSUM.sub(b"bayesmotion-checksum-%08x" % zlib.crc32(blank), blank, count=1)


def is_analysis_output(path: Path) -> bool:
    """Whether this is a result or a table of segments, which a folder of recordings may hold."""
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        start = file.read(100)
    if start.startswith(_HDF5):
        return (saved := _saved_output(path)) is not None and saved.kind != "trials"
    return re.match(rb'(\xef\xbb\xbf)?"?segment\W+recording\W+start\W+stop\W', start) is not None


def earlier_output(path: Path) -> EarlierOutput | None:
    """What this package wrote at `path`, or None if it is anybody else's file."""
    with path.open("rb") as file:
        start = file.read(1000)
    if start.startswith(_HDF5):
        return _saved_output(path)
    if start.removeprefix(b"\xef\xbb\xbf").startswith((b"trial,", _SEGMENTS.encode())):
        return _table_output(path)
    kind: OutputKind
    if _REPORT in start:
        kind = "report"
    elif _MOTION.match(start):
        kind = "motion"
    elif start.startswith((b"\x89PNG", b"%PDF", b"<?xml")):
        kind = "figure"
    else:
        return None
    content = path.read_bytes()
    if kind == "figure" and FIGURE_CREATOR.encode() not in content:
        return None
    return EarlierOutput(kind, edited=sealed(content) != content)


def saved_kind(attrs: Mapping[Any, Any]) -> OutputKind:
    """The kind of a netCDF file that `save` writes, going by its root's attributes."""
    if attrs.get(SAVED_TYPE) == "DataArray":
        return "trials"
    return "result" if "kind" in attrs else "dataset"


def storable_name(name: Hashable) -> str:
    """The nearest name that netCDF accepts."""
    # Spaces go too, since a file lists its coordinates separated by spaces.
    plain = re.sub(r"[^\w.+-]|^[.+-]", "_", unicodedata.normalize("NFC", str(name)))
    return plain[:_LONGEST_NAME] or "_"


def content_names(attrs: Iterable[Hashable], variables: Iterable[tuple[str, Hashable]]) -> set[str]:
    """The root's own attributes and each `(group's path, variable)`, as a saved file names them."""
    paths = [[name] for name in attrs if not re.match("bayesmotion_|_|coordinates$", str(name))]
    paths += [[*filter(None, group.split("/")), name] for group, name in variables]
    return {"/".join(map(storable_name, path)) for path in paths}


def contents_checksum(names: Iterable[str]) -> str:
    """What a fresh result keeps as its attribute `CONTENTS`."""
    return f"{zlib.crc32(' '.join(sorted(names)).encode()):08x}"


def _saved_output(path: Path) -> EarlierOutput | None:
    import netCDF4

    try:
        with netCDF4.Dataset(path.resolve()) as root:
            attrs, groups = root.__dict__, [root]
            for group in groups:
                groups += group.groups.values()
            variables = [
                (group.path, name)
                for group in groups
                for name, variable in group.variables.items()
                if variable.dimensions != (name,)
            ]
    except (OSError, RuntimeError):
        return None
    if "bayesmotion_format" not in attrs:
        return None
    kind, names = saved_kind(attrs), content_names(attrs, variables)
    as_made = kind == "result" and attrs.get(CONTENTS) in (None, contents_checksum(names))
    return EarlierOutput(kind, users_contents=frozenset(() if as_made else names))


def _table_output(path: Path) -> EarlierOutput | None:
    """A table of segments, or of motion. Its rows must also still count up, and be complete."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        header = file.readline().rstrip("\r\n")
        headings, marked = next(csv.reader([header])), header.endswith('"')
        is_segments = header.startswith(_SEGMENTS)
        if not is_segments and not (marked and "frame" in headings):
            return None
        counter, expected = headings.index("segment" if is_segments else "frame"), 0
        try:
            for row in csv.reader(file):
                count = int(row[counter])
                marked &= len(row) == len(headings) and count in (0, expected)
                expected = count + 1
        except (csv.Error, ValueError, IndexError):
            marked = False
    return EarlierOutput("segments" if is_segments else "motion", edited=not marked)
