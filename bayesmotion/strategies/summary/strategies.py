"""What `summary` says of a result of `find_strategies`."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from bayesmotion.display.fit_summary import (
    describe_data,
    diagnostics,
    headline,
    inference_sentences,
)
from bayesmotion.display.labels import probability
from bayesmotion.display.text import counted, first_few, table
from bayesmotion.inference.intervals import CI_PROB, interval_quantiles
from bayesmotion.io.results import group, settings_of
from bayesmotion.strategies.published.summary import describe_published
from bayesmotion.strategies.summary.crossing import crossed
from bayesmotion.strategies.summary.outline import outline, within_people
from bayesmotion.trials.container import trial_name

_UNSURE = 0.9  # a trial whose best strategy is less probable than this is counted as uncertain
_WORTH_LISTING = 0.01  # a count's probability
_MOST_NAMED, _MOST_CHANNELS = 5, 3


def describe(result: xr.DataTree) -> str:
    """The strategies, how sure they are and how they differ, the tree, and notes on the data."""
    settings = settings_of(result)
    if settings["method"] == "published":
        return describe_published(result)
    trials = group(result, "observed_data")["trials"]
    strategies, tree = group(result, "strategies"), group(result, "tree")
    labels, top = strategies["label"].values, strategies["strategy_node"].values.tolist()
    notes = [*describe_data(result)[1:], *strategies.attrs.get("notes", "").splitlines()]
    if "fit" in result:
        notes += diagnostics(group(result, "fit"))
    heading, changes = _differences(result)
    largest = ", which differ most in {}, by {} at {} of the movement".format(*changes[0])
    paragraphs = [
        [headline(result) + largest * (len(top) > 1), *_counts(result)],
        _table(result, trials),
        [heading, *("  {}: {}, {} through the movement".format(*own) for own in changes)],
        [*crossed(trials, labels, settings.get("order") or "repetition")],
        ["Motion tree", *outline(tree, top)] if tree["supported"].sum() > 1 else [],
        [*within_people(tree)],
        [*_doubts(strategies, trials), *dict.fromkeys(notes)],
    ]
    return "\n\n".join("\n".join(lines).strip("\n") for lines in paragraphs if lines)


def methods(result: xr.DataTree) -> str:
    """The model, its priors and its fit, as this result's settings have them."""
    settings = settings_of(result)
    if "priors" not in settings:
        by = "the divisive GPDM-HMM clustering of Choudry's thesis"
        by = by if settings["method"] == "published" else "a search with a test for gaps"
        return f"Strategies were found by {by}."
    priors, posterior = settings["priors"], group(result, "posterior")
    space = "the latent space of a Gaussian process dynamical model"
    sentences = [
        "Each trial was described by its channels' means in the "
        f"{posterior.sizes['state']} states of a hidden Markov model that aligned the trials in "
        f"{space if settings['n_latent'] else 'their channels'}, by its time-normalised course, "
        "and by its channels' quantiles and band amplitudes, reduced to "
        f"{counted(posterior.sizes['axis'], 'principal component')}.",
        "These were modelled by a mixture of multivariate Student's t components "
        f"({priors['tail_freedom']:g} degrees of freedom), each with its own covariance, and a "
        f"diffuse component for outliers (share {priors['outlier_share']:g}).",
        f"Shares had a Dirichlet({priors['concentration']:g}) prior, locations normal priors "
        f"scaled by the axes' variances, and precisions Wishart priors worth {priors['roundness']} "
        "trials, centred on a sphere whose radius was log-normal with median "
        f"{priors['spread']:g}.",
    ]
    if "person_spread" in posterior:
        sentences.append(
            "Each person had a random effect, an interaction with each component, and shares of "
            "their own."
        )
    if "drift_sd" in posterior:
        sentences.append("Drift over repetitions was modelled as a smooth random walk.")
    if settings["n_strategies"]:
        sentences.append(f"The number of strategies was fixed at {settings['n_strategies']}.")
    else:
        sentences.append(
            "The number of components had a geometric prior and was weighed by the variational "
            "evidence. In each posterior draw, components that lay less than about "
            f"{priors['gap']:g} SDs apart formed one strategy."
        )
    if settings["method"] == "gibbs":
        sentences.append(
            f"The posterior was sampled by Gibbs sampling, in "
            f"{counted(posterior.sizes['chain'], 'chain')} of {posterior.sizes['draw']:,} draws."
        )
    return " ".join(sentences + inference_sentences(result))


def _counts(result: xr.DataTree) -> Iterator[str]:
    if "counts" not in result:  # format 1 has only the root's support
        support = group(result, "tree")["support"].values[0]
        yield f"Probability of distinct strategies: {probability(support)}"
        return
    if result["counts"].sizes["n_components"] == 1:
        yield (
            "The number of strategies was not weighed: the prior allows one component only, as it "
            "does with fewer than six distinct trials."
        )
        return
    counts = group(result, "counts")["probability"].to_series()
    likely = counts[counts >= _WORTH_LISTING].nlargest(_MOST_NAMED).sort_index()
    each = ", ".join(f"{count}: {probability(value)}" for count, value in likely.items())
    several = probability(1 - counts[1])
    yield f"Probability of more than one strategy, under StrategyMixture: {several}"
    yield f"Probability of each number of strategies: {each}"
    if (
        len(result["strategies/component_strategy"])
        == settings_of(result)["priors"]["max_components"]
        > 1
    ):
        yield "The fit uses all the components that max_components allows, so there may be more."


def _table(result: xr.DataTree, trials: xr.DataArray) -> list[str]:
    strategies, shares = group(result, "strategies"), np.asarray(result["posterior/share"])
    durations, unit = trials["n_frames"].values / trials["rate"].values, "s"
    if np.isnan(durations).any():
        durations, unit = trials["n_frames"].values, "frames"
    headings = [f"share ({CI_PROB:.0%} interval)", f"median duration ({unit})", "most typical"]
    rows = [["strategy", "trials", *headings]]
    for k, typical in enumerate(strategies["typical_trial"].values):
        own = strategies["label"].values == k
        low, high = np.quantile(shares[..., k], interval_quantiles())
        share = f"{shares[..., k].mean():.2f} ({low:.2f} to {high:.2f})"
        share = share if shares.shape[-1] > 1 else "all"
        duration = (
            f"{np.median(durations[own]):.3g}"
            if unit == "s"
            else f"{np.median(durations[own]):,.0f}"
        )
        rows.append([str(k), str(own.sum()), share, duration, trial_name(trials, typical)])
    return table(rows)


def _differences(result: xr.DataTree) -> tuple[str, list[tuple[str, str, str]]]:
    """A heading, and the channels that differ most, with how much and when.

    They differ between the strategies, or along the one strategy's main axis.
    """
    posterior, scaling = result["posterior"].to_dataset(), result["scaling"].to_dataset()
    curves = posterior["mean_curve"].values.mean(axis=(0, 1))
    if len(curves) > 1:
        change = np.ptp(curves, axis=0)
        heading = "Largest differences between strategies, after aligning them in time"
    else:
        change = np.abs(np.asarray(result["nodes/0/variation_axis"]))
        heading = "Main axis of variation: largest changes per SD along it"
    kept, units = np.flatnonzero(scaling["kept"].values), scaling["unit"].values
    size = change[:, kept].max(axis=0)
    comparable = len(set(units[kept])) == 1 and units[kept[0]]
    if not comparable:
        size = size / scaling["scale"].values[kept]
    changes = []
    for rank in np.argsort(-size, kind="stable")[:_MOST_CHANNELS]:
        c = kept[rank]
        state = change[:, c].argmax()
        amount = f"{change[state, c]:.3g} {units[c]}".strip()
        amount += "" if comparable else f" ({size[rank]:.1f} SD)"
        when = np.asarray(result["strategies/phase"])[state]
        changes.append((scaling["channel"].values[c], amount, f"{when:.0%}"))
    return heading + (":" if comparable else ", ranked in SDs of each channel:"), changes


def _doubts(strategies: xr.Dataset, trials: xr.DataArray) -> Iterator[str]:
    unsure = strategies["probability"].values.max(axis=1) < _UNSURE
    doubts = {
        f"Uncertain of their strategy (probability under {_UNSURE})": unsure,
        "More probably outliers than of any strategy": strategies["outlier"].values,
    }
    for what, which in doubts.items():
        if which.any():
            names = [trial_name(trials, int(i)) for i in np.flatnonzero(which)]
            yield f"{what}: {first_few(names, _MOST_NAMED)}."
