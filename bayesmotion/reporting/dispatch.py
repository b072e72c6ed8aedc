"""For each kind of result, its report's title and the modules that describe and draw it.

The modules are imported on use, so that a summary loads neither Matplotlib nor another workflow.
"""

from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

import xarray as xr

from bayesmotion.io.results import __version__, kind_of
from bayesmotion.trials.faults import suspect_notes
from bayesmotion.trials.padding import DIMS
from bayesmotion.trials.subjects import scope_notes

if TYPE_CHECKING:
    from bayesmotion.display.style import Figures

type Result = xr.DataTree | xr.Dataset

_NOT_ABOUT_PEOPLE = ("segments", "binning", "exemplars")  # they describe particular recordings


class Presentation(NamedTuple):
    """How one kind of result is shown. The defaults suit the fit of any model."""

    title: str = "A fitted model"
    summary: str = "display.fit_summary"  # has `describe(result)`, and may have `methods(result)`
    figures: str | None = None  # has `figures(result)`


_PRESENTATIONS = {
    "hmm": Presentation("The states of a movement", "hmm.summary", "hmm.plots"),
    "gpdm": Presentation(
        "Paths through a latent space", "gpdm.summary", "strategies.plots.figures"
    ),
    "regression": Presentation(
        "What changes the movement", "curves.summary.regression", "curves.plots.figures"
    ),
    "contrast": Presentation(
        "How two conditions differ", "curves.summary.regression", "curves.plots.figures"
    ),
    "prediction": Presentation(
        "A predicted movement", "curves.summary.regression", "curves.plots.figures"
    ),
    "comparison": Presentation(
        "How two groups of movements differ",
        "curves.summary.comparison",
        "curves.plots.figures",
    ),
    "subjects": Presentation(
        "Who moves differently",
        "curves.summary.subjects",
        "curves.plots.figures",
    ),
    "effects": Presentation(
        "What shifts a strategy",
        "strategies.summary.effects",
        "strategies.plots.comparison_figures",
    ),
    "exemplars": Presentation(
        "What each strategy looks like",
        "strategies.summary.exemplars",
        "strategies.plots.comparison_figures",
    ),
    "correlations": Presentation(
        "What the latent variables stand for",
        "strategies.summary.latents",
        "strategies.plots.comparison_figures",
    ),
    "coherence": Presentation("How tight the clusters are", "strategies.summary.latents"),
    "latent_spaces": Presentation(
        "A node's own latent space against the root's", "strategies.summary.latents"
    ),
    "strategies": Presentation(
        "Movement strategies", "strategies.summary.strategies", "strategies.plots.figures"
    ),
    "jcv": Presentation(
        "Clusters of joint contributions",
        "strategies.baselines.summary",
        "strategies.plots.figures",
    ),
    "kinematic_synergies": Presentation(
        "Clusters of kinematic synergies",
        "strategies.baselines.summary",
        "strategies.plots.figures",
    ),
    "segments": Presentation(
        "Segments of a recording", "segmentation.summary", "segmentation.plots.figures"
    ),
    "binning": Presentation(
        "Segments of a recording", "segmentation.summary", "segmentation.plots.figures"
    ),
    "primitives": Presentation(
        "Movement primitives", "primitives.summary", "primitives.plots.figures"
    ),
    "primitive_comparison": Presentation(
        "How synergies differ", "primitives.summary", "primitives.plots.figures"
    ),
    "selection": Presentation(
        "Movement primitives", "primitives.summary", "primitives.plots.figures"
    ),
    "study": Presentation(
        "A simulation study of model selection", "primitives.summary", "simulate.plots"
    ),
}


def presentation_of(result: Result) -> Presentation:
    """How this result is shown."""
    return _PRESENTATIONS.get(kind_of(result), Presentation())


def figures_of(result: Result) -> "Figures":
    """Draw the result's figures one at a time, each with its caption."""
    if module := presentation_of(result).figures:
        yield from import_module(f"bayesmotion.{module}").figures(result)


class Summary(str):
    """Text that a notebook shows as it would be printed."""

    def __repr__(self) -> str:
        return str(self)


def summary(result: Result) -> Summary:
    """What a result found, how sure that is, and anything that went wrong, as text."""
    module = import_module(f"bayesmotion.{presentation_of(result).summary}")
    text = module.describe(result)
    if (trials := _observed_trials(result)) is None:
        return Summary(text)
    finding, *rest = text.splitlines()
    scope = [] if kind_of(result) in _NOT_ABOUT_PEOPLE else scope_notes(trials)
    lines = [finding, *(note for note in scope if note not in text), *rest]
    if suspects := [note for note in suspect_notes(trials) if note not in text]:
        lines += ["", *suspects]
    return Summary("\n".join(lines))


def methods_paragraph(result: Result) -> Summary:
    """The model, priors, inference and software behind a result, for a paper's methods section.

    It is empty for a result that only describes another, such as exemplars.
    """
    module = import_module(f"bayesmotion.{presentation_of(result).summary}")
    if not (text := module.methods(result) if hasattr(module, "methods") else ""):
        return Summary()
    version = result.attrs.get("bayesmotion_version", __version__)
    return Summary(f"{text} The analysis used bayesmotion {version}.")


def _observed_trials(result: Result) -> xr.DataArray | None:
    """The recordings that a result keeps, if it keeps any."""
    nodes = result.subtree if isinstance(result, xr.DataTree) else ()  # a selection nests a fit
    groups = (node.to_dataset() for node in nodes if node.name == "observed_data")
    arrays = (array for observed in groups for array in observed.data_vars.values())
    return next((a for a in arrays if a.dims == DIMS and "n_frames" in a.coords), None)
