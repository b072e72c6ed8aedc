"""What the caller of `read` says about the files, as every format's reader receives it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `read` that bear on a single file. A reader uses those it needs."""

    encoding: str = "utf-8-sig"
    decimal: Literal[".", ","] | None = None
    time: str | Literal[False] | None = None
    trial: tuple[str, ...] | None = None
    channels: tuple[str, ...] = ()  # those that were asked for by name
    block: str | None = None
    dims: tuple[str, ...] = ()
    skeleton: Path | None = None
