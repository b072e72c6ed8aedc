"""What is asked of strategies once they are found: how they differ, and what sways the choice."""

from bayesmotion.strategies.comparisons.compare import (
    compare_extremes,
    compare_nodes,
    compare_strategies,
)
from bayesmotion.strategies.comparisons.effects import effects_model, strategy_effects
from bayesmotion.strategies.comparisons.exemplary import exemplars
from bayesmotion.strategies.comparisons.latents import correlate_latents
from bayesmotion.strategies.comparisons.quality import cluster_coherence, compare_latent_spaces

__all__ = [
    "cluster_coherence",
    "compare_extremes",
    "compare_latent_spaces",
    "compare_nodes",
    "compare_strategies",
    "correlate_latents",
    "effects_model",
    "exemplars",
    "strategy_effects",
]
