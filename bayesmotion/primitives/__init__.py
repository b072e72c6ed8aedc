"""Movement primitives: extracting them, choosing among models, and using them."""

from bayesmotion.primitives.extraction import extract_primitives, project_primitives, reconstruct
from bayesmotion.primitives.families import FAMILIES
from bayesmotion.primitives.held_out import held_out_likelihood
from bayesmotion.primitives.matching import match_primitives
from bayesmotion.primitives.rules import vaf_knee, vaf_threshold
from bayesmotion.primitives.selection import select_model

__all__ = [
    "FAMILIES",
    "extract_primitives",
    "held_out_likelihood",
    "match_primitives",
    "project_primitives",
    "reconstruct",
    "select_model",
    "vaf_knee",
    "vaf_threshold",
]
