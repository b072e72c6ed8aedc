"""Movement primitives: extracting them, choosing among models, and using them."""

from bayesmotion.primitives.comparison import compare_primitives
from bayesmotion.primitives.extraction import extract_primitives, project_primitives, reconstruct
from bayesmotion.primitives.families import FAMILIES
from bayesmotion.primitives.matching import match_primitives
from bayesmotion.primitives.selection.held_out import held_out_likelihood
from bayesmotion.primitives.selection.rules import vaf_knee, vaf_threshold
from bayesmotion.primitives.selection.select import select_model

__all__ = [
    "FAMILIES",
    "compare_primitives",
    "extract_primitives",
    "held_out_likelihood",
    "match_primitives",
    "project_primitives",
    "reconstruct",
    "select_model",
    "vaf_knee",
    "vaf_threshold",
]
