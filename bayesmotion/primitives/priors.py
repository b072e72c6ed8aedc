"""The parameters of the priors that all models of primitives share."""

from dataclasses import asdict, dataclass

from bayesmotion.checks import check_positive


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
        The root mean square of all sources together.
    loading_shape, burst_shape
        The shape of the gamma prior of a non-negative source's values: over channels, and over
        time. Below 1, most values are near zero.
    size_shape
        The Dirichlet concentration of the shares that non-negative weights have of their total SD.
        The lower it is, the more probable is a synergy that is too weak to see.
    correlation_sd
        The SD of the coefficients by which one non-negative weight depends on the others.
    slack
        The standard errors by which the estimate of a non-negative weight may lie below zero.
    negative_share
        The scale of what lies still lower, as a share of the weight's root mean square.
    between_people
        The prior median of the SD of log loadings between people.
    effect_sd
        The SD of the difference in a log loading between two groups or conditions.
    """

    noise_dof: int = 4
    noise_scale_sd: float = 1.0
    spectrum_step_sd: float = 1.5
    source_size: float = 1.0
    loading_shape: float = 1.2
    burst_shape: float = 0.3
    size_shape: float = 0.7
    correlation_sd: float = 0.7
    slack: float = 1.5
    negative_share: float = 0.02
    between_people: float = 0.25
    effect_sd: float = 0.5

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            check_positive(name, value)
        if self.noise_dof != int(self.noise_dof):
            raise ValueError(f"noise_dof must be a whole number, not {self.noise_dof!r}")
