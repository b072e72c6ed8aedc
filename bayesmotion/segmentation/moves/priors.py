"""The priors of the model of moves."""

from dataclasses import dataclass, fields

from bayesmotion.checks import check_count, check_positive
from bayesmotion.segmentation.binning.priors import PolynomialPriors, StrokePriors

SCALARS = ("boundary_odds", "signal_to_noise", "decay", "departure", "bend")


@dataclass(frozen=True, kw_only=True)
class MovePriors(PolynomialPriors):
    """Priors of `segment(scale="move")`: those of `PolynomialPriors`, and these.

    Parameters
    ----------
    expected_boundaries
        The median number of boundaries in the longest recording, and the SD of its logarithm.
        By default no boundary is more probable than any, and a few clear ones overrule that.
    bend
        How far moves curve and differ in timing, as a share of their size: the median, and the SD
        of the logarithm.
    departure
        The same for all other departures from the stroke. Near 1, a move can be any polynomial.
    departure_floor
        Added in quadrature to `departure`. An exact stroke seems to depart this far when its ends
        are a frame or two off.
    typical_duration_sd
        The SD of the log odds of a boundary when `typical_duration` gives their median.
    correlation_time
        Frames, at the commonest rate, that count as one independent observation. By default it is
        measured on the residuals of a pilot fit.
    tail_freedom
        Degrees of freedom of the Student noise that gives each frame its precision.
    independent_channels
        All channels follow one time course, and so repeat each other's evidence of where a move
        begins. Tempering makes them count for at most this many independent ones.
    shortest
        The shortest move, in correlation times.
    shortest_frames
        The shortest move in frames, if that is longer.
    shortest_share
        The shortest move as a share of `typical_duration`, if that is given and longer.
    most_axes
        More channels are projected on principal axes, since a body's channels repeat each other.
    least_axis_share
        Axes with less than this share of the variance, and with less than half a channel's, are
        left out. Once standardised, they would count as much as the movement.
    """

    expected_boundaries: tuple[float, float] = (0.05, 2.0)
    bend: tuple[float, float] = (0.1, 1.5)
    departure: tuple[float, float] = (0.1, 1.5)
    departure_floor: float = 0.03
    typical_duration_sd: float = 0.1
    correlation_time: float | None = None
    tail_freedom: float = 4.0
    independent_channels: float = 3.0
    shortest: float = 2.0
    shortest_frames: int = 4
    shortest_share: float = 0.25
    most_axes: int = 16
    least_axis_share: float = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("shortest_frames", "most_axes"):
            check_count(name, getattr(self, name))
        positive = ("typical_duration_sd", "tail_freedom", "shortest", "shortest_share")
        for name in (*positive, "departure_floor", "independent_channels", "least_axis_share"):
            check_positive(name, getattr(self, name))
        if not (self.correlation_time is None or 1 <= self.correlation_time < float("inf")):
            raise ValueError("correlation_time must be None, or 1 frame or more")

    def for_binning(self, longest: float, typical: float | None) -> StrokePriors:
        """These priors as the kernels take them, given the frames of a recording and of a move."""
        median, sd = self.expected_boundaries
        odds = (1 / typical, self.typical_duration_sd) if typical else (median / longest, sd)
        shared = {field.name: getattr(self, field.name) for field in fields(PolynomialPriors)}
        return StrokePriors(
            odds,
            asymmetry=self.departure,
            asymmetry_floor=self.departure_floor,
            bend=self.bend,
            **shared,
        )
