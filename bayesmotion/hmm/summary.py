"""A fitted HMM in words: its finding, and a paragraph for a paper's methods section."""

import numpy as np
import xarray as xr

from bayesmotion.display import fit_summary
from bayesmotion.display.text import counted
from bayesmotion.io.results import group, settings_of

_CRITERIA = {
    "cross_validation": "by cross-validation over trials, with the one-standard-error rule",
    "evidence": "by Laplace's approximation of the evidence",
}


def describe(fit: xr.DataTree) -> str:
    """How many states the trials pass through and for how long, and then the fit's diagnostics."""
    states = group(fit, "states")
    durations, unit = states["duration"], "frames"
    if np.isfinite(states["rate"]).all():
        durations, unit = durations / states["rate"], "s"
    typical = durations.mean("trial").values
    span = " to ".join(dict.fromkeys(f"{value:.3g}" for value in (typical.min(), typical.max())))
    finding = (
        f"The movement has {counted(len(typical), 'state')}, lasting {span} {unit} on average."
    )
    return f"{finding}\n{fit_summary.describe(fit)}"


def methods(fit: xr.DataTree) -> str:
    """The model, its priors and its fit, as this result's settings have them."""
    settings, n_states = settings_of(fit)["specification"], fit["posterior"].sizes["state"]
    priors = settings["priors"]
    sentences = [
        "Channels were standardised and modelled by a left-to-right hidden Markov model with "
        f"{counted(n_states, 'state')} and Gaussian emissions with {settings['covariance']} "
        "covariance.",
        f"State means had Normal priors with mean 0 and SD {priors['mean_sd']:g}, precisions had "
        f"Wishart priors worth {counted(priors['variance_weight'], 'frame')} of variance "
        f"{priors['variance']:g}, and the probabilities of staying in a state had "
        f"Beta({priors['stay']:g}, {priors['leave']:g}) priors.",
    ]
    if settings["n_states"] == "auto":
        sentences.append(f"The number of states was chosen {_CRITERIA[settings['criterion']]}.")
    if floor := settings["covariance_floor"]:
        sentences.append(f"The covariances' eigenvalues were held at or above {floor:g}.")
    starts = counted(settings["n_restarts"] if n_states > 1 else 1, "start")
    sentences.append(f"The posterior mode was found by EM from {starts}.")
    return " ".join(sentences + fit_summary.inference_sentences(fit))
