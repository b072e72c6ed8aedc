"""A fitted GPDM in words: its finding, and a paragraph for a paper's methods section."""

import xarray as xr

from bayesmotion.display import fit_summary
from bayesmotion.display.text import counted
from bayesmotion.gpdm.priors import CHANNEL_NOISE_FLOOR
from bayesmotion.io.results import group, settings_of


def describe(fit: xr.DataTree) -> str:
    """How closely the latent space describes the channels, and then the fit's diagnostics."""
    scaling = group(fit, "scaling")
    noise = group(fit, "posterior_hyperparameters")["channel_noise"].median(("chain", "draw"))
    share = float((noise / abs(scaling["scale"])).where(scaling["kept"]).median())
    dimensions = counted(fit["mode"].sizes["latent_dim"], "latent dimension")
    finding = f"With {dimensions}, the median channel's noise is {share:.0%} of its SD."
    return f"{finding}\n{fit_summary.describe(fit)}"


def methods(fit: xr.DataTree) -> str:
    """The model, its priors and its fit, as this result's settings have them."""
    mode = group(fit, "mode")
    sentences = [
        "Channels were standardised and modelled by a Gaussian process dynamical model (Wang, "
        f"Fleet and Hertzmann, 2008) with {counted(mode.sizes['latent_dim'], 'latent dimension')}.",
        "A Gaussian process with an RBF kernel mapped latent positions to the channels, and one "
        "with RBF and linear kernels predicted each position from the two before it.",
        "The hyperparameters had log-normal priors, and each channel's noise was at least "
        f"{CHANNEL_NOISE_FLOOR:.0%} of its SD.",
    ]
    if "inducing" in mode.sizes:
        sentences.append(
            "The likelihood was replaced by Titsias' variational lower bound, with "
            f"{mode.sizes['inducing']} inducing points."
        )
    if settings_of(fit)["specification"]["n_latent"] == "auto":
        sentences.append("The dimension was chosen by the reconstruction of held-out frames.")
    sentences.append("The posterior mode was found by L-BFGS from the principal components.")
    return " ".join(sentences + fit_summary.inference_sentences(fit))
