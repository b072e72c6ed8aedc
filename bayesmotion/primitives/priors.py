"""The parameters of the priors that all models of primitives share."""

import math
from dataclasses import asdict, dataclass
from numbers import Real


@dataclass(frozen=True, kw_only=True)
class PrimitivePriors:
    """Priors of models of primitives. They apply to channels with an SD of 1.

    Parameters
    ----------
    noise_dof
        Each row of the data has its own variance, `InverseGamma(noise_dof / 2, noise_dof / 2)`.
        At 4, these differ about tenfold either way.
    noise_scale_sd
        The SD of the log variances of the noise in frames and in channels.
    spectrum_step_sd
        The SD of the change in a log spectrum from one of its twelve bands to the next.
    source_size
        The root mean square of all sources together. It is shared equally among them, so a source
        that explains next to nothing is improbable.
    log_loading_sd
        The SD of the logarithm of a non-negative source's values, whose median is a fifth of the
        channel's SD.
    negative_share
        The scale of the part of a non-negative weight that may lie below zero, as a share of its
        root mean square.
    between_people
        The prior median of the SD of log loadings between people.
    """

    noise_dof: int = 4
    noise_scale_sd: float = 1.0
    spectrum_step_sd: float = 1.5
    source_size: float = 1.0
    log_loading_sd: float = 1.5
    negative_share: float = 0.02
    between_people: float = 0.25

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not (isinstance(value, Real) and 0 < float(value) < math.inf):
                raise ValueError(f"{name} must be a positive number, not {value!r}")
        if self.noise_dof != int(self.noise_dof):
            raise ValueError(f"noise_dof must be a whole number, not {self.noise_dof!r}")
