"""The time course of a move from rest to rest, and the parts of it that a recording's ends leave.

As its phase `u` runs from 0 to 1, a stroke's speed is proportional to `u**a * (1 - u)**b`, with
`a = (order - 1) // 2` and `b = order // 2`. Orders 3, 5 and 7 are the paths of least acceleration,
jerk and snap. Orders 4 and 6 take longer to slow down than to speed up, as aimed movements do.

A stroke's bend is its speed profile, taken as a displacement. Across the stroke it curves the path,
and along it, it makes the move earlier or later.
"""

from functools import cache

import numpy as np
from numpy.polynomial import Polynomial
from scipy.special import comb

from bayesmotion.arrays import Floats

LOWEST_ORDER = 3  # of a polynomial that can leave one rest and reach another
N_CUTS = 32  # the shares of a move that an end of the recording can cut off: 0, 1/32, 2/32, ...


@cache
def stroke_parts(order: int, first: bool, last: bool) -> tuple[Floats, Floats]:
    """The parts of a move that a segment can hold, and the log prior probability of each.

    They are `(part, 2, term)` coefficients of the stroke and its bend, in powers of the segment's
    own phase. Over a whole move, each has variance 1. A recording's first segment is as likely to
    begin at rest as part-way through a move, and then all shares are equally likely. The same holds
    for the end of its last segment.
    """
    u = Polynomial([0, 1])
    bend, shapes = u ** ((order - 1) // 2) * (1 - u) ** (order // 2), np.zeros((2, order + 1))
    for row, shape in zip(shapes, (bend.integ(), bend), strict=True):
        row[: len(shape)] = shape.coef / np.sqrt((shape**2).integ()(1) - shape.integ()(1) ** 2)
    cuts, chance = np.arange(N_CUTS) / N_CUTS, np.append(N_CUTS - 1, np.ones(N_CUTS - 1))
    before, after = (slice(None if cut else 1) for cut in (first, last))
    prior = np.outer(chance[before], chance[after]).ravel()
    begin, lost = (grid.ravel() for grid in np.meshgrid(cuts[before], cuts[after], indexing="ij"))
    # The binomial theorem expands shape(begin + span * u) in powers of u.
    degree, span = np.arange(order + 1), (1 - begin) * (1 - lost)
    shifts = begin[:, None, None] ** np.maximum(degree[:, None] - degree, 0)
    parts = shapes @ (comb(degree[:, None], degree) * shifts) * span[:, None, None] ** degree
    return parts, np.log(prior / prior.sum())
