"""The parameters of the strategy model's priors, which `model.py` declares."""

from dataclasses import dataclass, fields

from bayesmotion.checks import check_positive


@dataclass(frozen=True, kw_only=True)
class StrategyPriors:
    """The priors of `StrategyMixture`. See models/strategy-mixture.md.

    Lengths are in the units of the trials' description, whose variances sum to 1.

    Parameters
    ----------
    max_components, parsimony
        The number of components is geometric, up to `max_components` or a third of the trials. Each
        further one has the prior odds `n_trials ** -parsimony`, since more trials show more of the
        tails and bends that are no strategy.
    concentration
        Of the Dirichlet prior on the shares. Larger values make very small components less likely.
    spread, spread_uncertainty
        Median of a component's SD along an axis, and the SD of its logarithm. The same prior serves
        the spread between people.
    least_spread
        Added in quadrature to each spread, so that no component is infinitely tight.
    roundness
        How many trials' worth of weight says that a component is equally wide along all axes, and
        how many people's worth says so of the people.
    tail_freedom
        Degrees of freedom of each component's Student's t distribution.
    outlier_share
        The share of trials that belong to no strategy.
    flexibility
        Median concentration of a person's own shares about the population's. Near 0, each person
        keeps to one strategy.
    interaction
        Median SD of how a person's version of one component differs from their other versions.
    drift
        Median SD of the slowest drift over repetitions, as a share of each axis' SD.
    gap, gap_uncertainty
        Median distance, in SDs, from which two components are distinct strategies, and the SD of
        its logarithm. The two halves of an even continuum are 3.5 SDs apart.
    gap_caution
        In that distance each component counts this many further trials, and people, with the
        spread of all trials, so that a few that lie close by chance make no gap.
    valley
        A component that is this many times as wide as two others does not join them into one
        strategy.
    """

    max_components: int = 24
    parsimony: float = 2.0
    concentration: float = 3.0
    spread: float = 0.17
    spread_uncertainty: float = 0.5
    least_spread: float = 0.06
    roundness: int = 30
    tail_freedom: float = 3.0
    outlier_share: float = 0.02
    flexibility: float = 0.4
    interaction: float = 0.04
    drift: float = 0.17
    gap: float = 4.8
    gap_uncertainty: float = 0.1
    gap_caution: float = 0.35
    valley: float = 1.4

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            check_positive(field.name, value)
            if field.type is int and float(value) % 1:
                raise ValueError(f"{field.name} must be a whole number, not {value!r}")
        if self.outlier_share >= 1:
            raise ValueError(f"outlier_share must be below 1, not {self.outlier_share}")
