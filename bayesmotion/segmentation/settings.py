"""The settings that the models of moves and activities share, and their checks."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from bayesmotion.checks import check_choice, check_count

type Order = int | Literal["auto"]
type Covariance = Literal["full", "diagonal", "auto"]

MAX_ORDER = 7


@dataclass(frozen=True, kw_only=True)
class SegmentSettings:
    """The arguments of `segment` that shape a model. `segment` describes them."""

    order: Order = "auto"
    covariance: Covariance | None = None
    typical_duration: float | None = None
    min_duration: float | None = None
    max_duration: float | None = None
    thin: bool = True
    temper: bool = True
    project: bool = True
    prune: bool = True
    clean: bool = True

    def __post_init__(self) -> None:
        check_order(self.order)
        check_choice("covariance", self.covariance, (None, "auto", "full", "diagonal"))
        check_durations(self.min_duration, self.max_duration, self.typical_duration)


def check_order(order: object) -> None:
    """Refuse an order that is neither "auto" nor a whole number from 0 to 7."""
    if order != "auto":
        check_count("order", order, least=0)
        check_choice("order", order, ("auto", *range(MAX_ORDER + 1)))


def check_durations(
    shortest: float | None, longest: float | None, typical: float | None = None
) -> None:
    """Refuse durations that are not positive, or not in order."""
    durations = {"min_duration": shortest, "typical_duration": typical, "max_duration": longest}
    before: tuple[str, float] = ("", 0.0)
    for name, value in durations.items():
        if value is None:
            continue
        if not (isinstance(value, int | float | np.number) and 0 < value < np.inf):
            raise ValueError(f"{name} must be a positive number of seconds, not {value!r}")
        if before[1] > value:
            raise ValueError(f"{before[0]} ({before[1]} s) is above {name} ({value} s)")
        before = name, value
