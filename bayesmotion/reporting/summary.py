"""`summary`: any result in a few plain lines."""

from importlib import import_module

import xarray as xr

from bayesmotion.io.results import kind_of

# The module of this package that describes each workflow. Any other kind is a model's fit.
_DESCRIBED_BY = {
    "strategies": "strategies",
    "jcv": "baselines",
    "kinematic_synergies": "baselines",
    "segments": "segments",
    "selection": "primitives",
    "study": "primitives",
    "correlations": "latents",
    "coherence": "latents",
    "latent_spaces": "latents",
    "comparison": "comparison",
    "subjects": "subjects",
    "effects": "effects",
    "exemplars": "exemplars",
}


class Summary(str):
    """Text that a notebook shows as it would be printed."""

    def __repr__(self) -> str:
        return str(self)


def summary(result: xr.DataTree | xr.Dataset) -> Summary:
    """What a result found, how sure that is, and anything that went wrong, as text."""
    module = _DESCRIBED_BY.get(kind_of(result), "fits")
    return Summary(import_module(f"{__package__}.{module}").describe(result))
