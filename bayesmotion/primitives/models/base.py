"""What the workflows ask of any model of primitives."""

import copy
import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr

from bayesmotion.inference.model import Model
from bayesmotion.inference.problem import Mode
from bayesmotion.primitives.kernels.log_evidence import Evidence
from bayesmotion.primitives.models.signals import Signals


@dataclass(frozen=True)
class Candidate:
    """One order of one family, fitted. It is small, and can be sent between processes."""

    model: "PrimitiveModel"
    mode: Mode | None = None  # None if the fit failed
    evidence: Evidence = Evidence()  # noqa: RUF009  (immutable)
    vaf: float = math.nan  # see `variance_accounted_for`
    failure: str = ""

    def fit(self, trials: xr.DataArray, *arguments: Any, **options: Any) -> xr.DataTree:
        """`model.fit` on the same trials, without searching again."""
        model = copy.copy(self.model)
        object.__setattr__(model, "solved", self)
        return model.fit(trials, *arguments, **options)


@dataclass(frozen=True)
class PrimitiveModel(Model):
    """A model whose order can be chosen, and whose primitives can be applied to new trials."""

    kind: ClassVar[str] = "primitives"
    solved: ClassVar[Candidate | None] = None  # set by `Candidate.fit`, for `bind` to pass on

    def with_order(self, order: int) -> Self:
        """The same settings with another number of primitives."""
        return replace(self, n_sources=order)  # type: ignore[call-arg]

    @abstractmethod
    def ladder(
        self, signals: Signals, orders: Sequence[int], rng: np.random.Generator
    ) -> Iterator[Candidate]:
        """A candidate for each of the ascending `orders`, with its failure in place of an error.

        Likelihoods and evidence are those of `signals.thinned()`, so that families are comparable.
        """

    @abstractmethod
    def project(
        self, fit: xr.DataTree, trials: xr.DataArray, rng: np.random.Generator
    ) -> xr.Dataset:
        """Explain trials by the primitives of `fit`, held fixed.

        Gives `weights`, any `delays`, the time-normalised `observed` trials, their
        `reconstruction`, and `log_likelihood` per trial with its own parameters integrated out.
        """


def variance_accounted_for(signals: Signals, standardised: np.ndarray) -> float:
    """The uncentred VAF, in the user's units, of a reconstruction of `signals.values`."""
    observed, fitted = (signals.scaling.restore(v) for v in (signals.values, standardised))
    return float(1 - np.nansum((observed - fitted) ** 2) / np.nansum(observed**2))
