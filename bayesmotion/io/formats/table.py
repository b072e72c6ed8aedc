"""Telling apart the formats that share the suffixes of a plain table."""

import re

from bayesmotion.io.formats import (
    delsys,
    motive,
    nexus,
    pose_trackers,
    qualisys,
    trc,
    visual3d,
    xsens,
)
from bayesmotion.io.formats.common import ReadOptions
from bayesmotion.io.formats.delimited import read_delimited
from bayesmotion.io.text.lines import Lines
from bayesmotion.trials.recording import Recording

# The last row of Visual3D's or DeepLabCut's headings, with its first cell elsewhere.
_MOVED_FRAMES = re.compile(r"^((X|Y|Z|x|y|likelihood)[\t,;]){2,}(ITEM|coords)\b")


def read_table(lines: Lines, options: ReadOptions) -> list[Recording]:
    """A table, or one of the exports that share its suffixes and are known by their first lines."""
    if nexus.is_nexus(lines):
        return nexus.read_nexus(lines, options)
    if visual3d.is_visual3d(lines):
        return visual3d.read_visual3d(lines, options)
    if lines.find(motive.SIGNATURE) is not None:
        return motive.read_motive(lines, options)
    if delsys.is_delsys(lines):
        return delsys.read_delsys(lines, options)
    if options.block is not None:
        raise ValueError("it is a single table, so block= does not apply")
    if lines.find(qualisys.SIGNATURE) is not None:
        return qualisys.read_qualisys(lines, options)
    if lines.find(trc.SIGNATURE) is not None:
        return trc.read_trc(lines, options)
    if pose_trackers.is_deeplabcut(lines):
        return pose_trackers.read_deeplabcut(lines, options)
    if xsens.is_xsens(lines) and not (options.time or options.trial):
        return xsens.read_xsens(lines, options)
    if lines.find(_MOVED_FRAMES) is not None:
        raise ValueError("its column of frame numbers, headed 'ITEM' or 'coords', must come first")
    return read_delimited(lines, options)
