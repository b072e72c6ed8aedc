"""`summary`: any result in a few plain lines."""

from importlib import import_module

import xarray as xr

from bayesmotion.io.results import kind_of

# The module that describes each workflow. Any other kind is a model's fit.
_DESCRIBED_BY = {
    "strategies": "strategies.summary.strategies",
    "jcv": "strategies.baselines.summary",
    "kinematic_synergies": "strategies.baselines.summary",
    "segments": "segmentation.summary",
    "selection": "primitives.summary",
    "study": "primitives.summary",
    "correlations": "strategies.summary.latents",
    "coherence": "strategies.summary.latents",
    "latent_spaces": "strategies.summary.latents",
    "comparison": "strategies.summary.comparison",
    "subjects": "strategies.summary.subjects",
    "effects": "strategies.summary.effects",
    "exemplars": "strategies.summary.exemplars",
}


class Summary(str):
    """Text that a notebook shows as it would be printed."""

    def __repr__(self) -> str:
        return str(self)


def summary(result: xr.DataTree | xr.Dataset) -> Summary:
    """What a result found, how sure that is, and anything that went wrong, as text."""
    module = _DESCRIBED_BY.get(kind_of(result), "display.fit_summary")
    return Summary(import_module(f"bayesmotion.{module}").describe(result))
