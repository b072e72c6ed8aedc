"""Movement strategies: finding them, and what is done with them."""

from bayesmotion.strategies.classification import classify
from bayesmotion.strategies.find import find_strategies
from bayesmotion.strategies.table import trial_table

__all__ = ["classify", "find_strategies", "trial_table"]
