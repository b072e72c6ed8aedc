"""The mixture that divides trials into strategies."""

from bayesmotion.models.strategy_mixture.model import StrategyMixture

__all__ = ["StrategyMixture"]
