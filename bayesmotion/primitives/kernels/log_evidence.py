"""The terms of a log evidence, which all models of primitives report."""

import math
from typing import NamedTuple


class Evidence(NamedTuple):
    """The three terms of the chapter's eq. 7."""

    log_likelihood: float = math.nan
    log_prior: float = math.nan
    log_volume: float = math.nan  # of the posterior, with its symmetric copies
    redundancy: float = 0.0  # a charge on surplus primitives, already taken from `log_prior`

    @property
    def lap(self) -> float:
        """Their sum. It is NaN where there is no valid approximation."""
        return self.log_likelihood + self.log_prior + self.log_volume

    def statistics(self) -> dict[str, float]:
        """As variables of a result's `fit` group."""
        terms = {f"lap_{name}": getattr(self, name) for name in self._fields[:3]}
        valid = math.isfinite(self.lap)
        return terms | {"redundancy": self.redundancy, "lap": self.lap, "valid": valid}
