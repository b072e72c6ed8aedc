"""Telling apart the formats that share the suffixes of a plain table."""

from bayesmotion.io.formats import deeplabcut, nexus, qualisys, trc, visual3d
from bayesmotion.io.formats.delimited import read_delimited
from bayesmotion.io.formats.options import ReadOptions
from bayesmotion.io.text.fixed import HEAD
from bayesmotion.trials.recording import Recording


def read_table(lines: list[str], options: ReadOptions) -> list[Recording]:
    """A table, or one of the exports that share its suffixes and are known by their first lines."""
    head = [line[:200] for line in lines[:HEAD]]
    if nexus.is_nexus(head):
        return nexus.read_nexus(lines, options)
    if visual3d.is_visual3d(head):
        return visual3d.read_visual3d(lines, options)
    if options.block is not None:
        raise ValueError("it is a single table, so block= does not apply")
    if any(map(qualisys.SIGNATURE.match, head)):
        return qualisys.read_qualisys(lines, options)
    if any(map(trc.SIGNATURE.match, head)):
        return trc.read_trc(lines, options)
    if deeplabcut.is_deeplabcut(head):
        return deeplabcut.read_deeplabcut(lines, options)
    return read_delimited(lines, options)
