"""Finding the files of the public data sets: in the user's folder, or by downloading them once."""

import os
import tomllib
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import pooch
from rich.console import Console
from rich.progress import track

FOLDER_VARIABLE = "BAYESMOTION_DATA"
_TIMEOUT = 30  # seconds of silence from a server


class Entry(NamedTuple):
    """A file's checksum, and the address that is pinned to it."""

    sha256: str
    address: str


@cache
def registry() -> dict[str, Entry]:
    """Every file of the data sets, by its path below the data folder."""
    text = files(__package__).joinpath("registry.toml").read_text(encoding="utf-8")
    return {
        f"{source['folder']}/{name}": Entry(
            sha256, source["address"] + source.get("remote", {}).get(name, name)
        )
        for source in tomllib.loads(text)["source"]
        for name, sha256 in source["sha256"].items()
    }


def fetch(names: Sequence[str], progressbar: bool = True) -> list[Path]:
    """These files of the registry, with their checksums verified.

    If `BAYESMOTION_DATA` names a folder they are taken from there, and nothing is downloaded or
    written. Otherwise they are downloaded once to the user's cache.
    """
    own = os.environ.get(FOLDER_VARIABLE)
    folder = Path(own).expanduser() if own else Path(pooch.os_cache("bayesmotion"))
    lacking = [name for name in names if not _is_sound(folder / name, registry()[name])]
    if own and lacking:
        state = "has the wrong checksum" if (folder / lacking[0]).exists() else "is missing"
        raise ValueError(
            f"{folder / lacking[0]} {state}. {_advice(lacking, folder)}, or unset "
            f"{FOLDER_VARIABLE} to let bayesmotion download its own copy"
        )
    quiet = not (progressbar and lacking)
    steps = track(lacking, "Downloading", console=Console(stderr=True), disable=quiet)
    for done, name in enumerate(steps):
        try:
            _download(folder / name, registry()[name])
        except (OSError, ValueError) as error:
            cause = "its checksum is wrong" if type(error) is ValueError else type(error).__name__
            raise ValueError(
                f"{name} could not be downloaded ({cause}). {_advice(lacking[done:], folder)}, "
                f"or set {FOLDER_VARIABLE} to a folder that holds {name}"
            ) from error
    return [folder / name for name in names]


def _is_sound(path: Path, entry: Entry) -> bool:
    return path.is_file() and pooch.file_hash(str(path)) == entry.sha256


def _download(path: Path, entry: Entry) -> None:
    logger = pooch.get_logger()
    level = logger.level
    logger.setLevel("WARNING")  # a line for each of 400 files would bury the progress bar
    try:
        downloader = pooch.HTTPDownloader(timeout=_TIMEOUT)
        pooch.retrieve(entry.address, entry.sha256, path.name, path.parent, downloader=downloader)
    finally:
        logger.setLevel(level)


def _advice(lacking: list[str], folder: Path) -> str:
    more = f" (and {len(lacking) - 1} more from datasets.files())" if len(lacking) > 1 else ""
    return f"Save {registry()[lacking[0]].address} as {folder / lacking[0]}{more}"
