"""The mixture that divides trials into strategies."""

from bayesmotion.strategies.mixture.model import StrategyMixture

__all__ = ["StrategyMixture"]
