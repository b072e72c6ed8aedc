"""What is asked of strategies once they are found: how they differ, and what sways the choice."""

from bayesmotion.strategies.analysis.compare import (
    compare_extremes,
    compare_groups,
    compare_nodes,
    compare_strategies,
)
from bayesmotion.strategies.analysis.effects import effects_model, strategy_effects
from bayesmotion.strategies.analysis.exemplary import exemplars
from bayesmotion.strategies.analysis.latents import correlate_latents
from bayesmotion.strategies.analysis.quality import cluster_coherence, compare_latent_spaces
from bayesmotion.strategies.analysis.subjects import compare_subjects

__all__ = [
    "cluster_coherence",
    "compare_extremes",
    "compare_groups",
    "compare_latent_spaces",
    "compare_nodes",
    "compare_strategies",
    "compare_subjects",
    "correlate_latents",
    "effects_model",
    "exemplars",
    "strategy_effects",
]
