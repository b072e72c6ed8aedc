"""Telling apart the formats that share the suffixes of a plain table."""

import re

from bayesmotion.io.formats import deeplabcut, motive, nexus, qualisys, trc, visual3d
from bayesmotion.io.formats.delimited import read_delimited
from bayesmotion.io.formats.options import ReadOptions
from bayesmotion.io.text.fixed import HEAD
from bayesmotion.trials.recording import Recording

# The last row of Visual3D's or DeepLabCut's headings, with its first cell elsewhere.
_MOVED_FRAMES = re.compile(r"^((X|Y|Z|x|y|likelihood)[\t,;]){4,}(ITEM|coords)\b")


def read_table(lines: list[str], options: ReadOptions) -> list[Recording]:
    """A table, or one of the exports that share its suffixes and are known by their first lines."""
    head = [line[:200] for line in lines[:HEAD]]
    if nexus.is_nexus(head):
        return nexus.read_nexus(lines, options)
    if visual3d.is_visual3d(head):
        return visual3d.read_visual3d(lines, options)
    if any(map(motive.SIGNATURE.match, lines[:HEAD])):
        return motive.read_motive(lines, options)
    if options.block is not None:
        raise ValueError("it is a single table, so block= does not apply")
    if any(map(qualisys.SIGNATURE.match, head)):
        return qualisys.read_qualisys(lines, options)
    if any(map(trc.SIGNATURE.match, head)):
        return trc.read_trc(lines, options)
    if deeplabcut.is_deeplabcut(head):
        return deeplabcut.read_deeplabcut(lines, options)
    if any(map(_MOVED_FRAMES.search, lines[:HEAD])):
        raise ValueError("its column of frame numbers, headed 'ITEM' or 'coords', must come first")
    return read_delimited(lines, options)
