"""What `summary` says of a regression, of a contrast and of a prediction."""

import json
from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from bayesmotion.curves.formulas import INTERCEPT, table_of
from bayesmotion.curves.summary.phrases import (
    difference_in_words,
    largest_credible,
    peak_cells,
    regression_methods,
    spans,
)
from bayesmotion.display.fit_summary import diagnostics
from bayesmotion.display.labels import credited, probability
from bayesmotion.display.text import counted, first_few, interval, table
from bayesmotion.io.results import group, kind_of, settings_of
from bayesmotion.trials.subjects import subjects_of

_MOST_ROWS = 8
_MOST_LEADING = 2  # terms whose size the first line gives
_FOUND_HERE = (
    " The strategies were found in the same trials, so their effects were taken as zero with the "
    "posterior probability that they are not distinct."
)
_OF_AN_ESTIMATE = ("estimate", "lower", "upper", "band_lower", "band_upper", "differs")


def describe(result: xr.DataTree | xr.Dataset) -> str:
    """The effects in the user's units, largest first."""
    if isinstance(result, xr.DataTree):
        return _regression(result)
    attrs = result.attrs
    lines = [credited(attrs["title"], result), *attrs["scope"].splitlines()]
    if kind_of(result) == "prediction":
        lines += _prediction(result)
    else:
        lines[0] += difference_in_words(result)
        duration, timing = (_with_prefix(result, f"{name}_") for name in ("duration", "timing"))
        lines += [_coverage(attrs["ci_prob"], attrs["bands"]), ""]
        lines += _effect(result, attrs["smallest_effect"], duration, attrs["duration_unit"], timing)
    notes = attrs["notes"].splitlines()
    return "\n".join(lines + [""] * bool(notes) + notes)


def _regression(fit: xr.DataTree) -> str:
    settings, effects, durations = settings_of(fit), group(fit, "effects"), group(fit, "duration")
    observed, record = group(fit, "observed_data"), group(fit, "fit")
    is_mean = effects["probability"].isnull().values
    terms, means = (effects["term"].values[own].tolist() for own in (~is_mean, is_mean))
    size, people = counted(observed.sizes["trial"], "trial"), subjects_of(observed)
    size += "" if people is None else f" by {counted(int(people.max()) + 1, 'subject')}"
    lines = [
        _finding(fit, terms, means),
        f"Model: {record.attrs['formula']}, on {credited(size, fit)}.",
        _coverage(settings["ci_prob"], settings["bands"]) + " A covariate's effect is per unit.",
        *_references(terms, table_of(observed)),
    ]
    if "probability_distinct" in record:
        distinct = probability(float(record["probability_distinct"]))
        lines.append(f"Probability that the strategies are distinct: {distinct}")
    for term in terms:
        own, duration = effects.sel(term=term), durations.sel(term=term)
        timing = group(fit, "timing").sel(term=term) if "timing" in fit else None
        smallest = str(settings["smallest_effect"] or "")
        first, *rest = _effect(own, smallest, duration, durations.attrs["unit"], timing)
        lines += ["", f"{term}. {first}", *rest]
    for block in _between_people(group(fit, "variance")), diagnostics(record):
        lines += [""] * bool(block) + block
    return "\n".join(lines)


def _finding(fit: xr.DataTree, terms: list[str], means: list[str]) -> str:
    """Which terms change what, and by how much."""
    changed = []
    for name, label in ("effects", "movement"), ("timing", "timing"), ("duration", "duration"):
        if name in fit:
            differs = group(fit, name)["differs"]
            if credible := [term for term in terms if differs.sel(term=term).any()]:
                changed.append(f"the {label} changes with {first_few(credible, _MOST_ROWS)}")
    if means != [INTERCEPT]:
        changed.append(
            f"the terms {first_few(means, _MOST_ROWS)} are mean curves, which `contrast` compares"
        )
    text = "; ".join(changed) or "no term credibly changes the movement or its duration"
    largest = {term: largest_credible(group(fit, "effects").sel(term=term)) for term in terms}
    sizes = [f"The effect of {term} is largest in {at}." for term, at in largest.items() if at]
    return " ".join([f"{text[0].upper()}{text[1:]}.", *sizes[:_MOST_LEADING]])


def _references(terms: list[str], labels: pd.DataFrame) -> Iterator[str]:
    """What the terms are measured from."""
    parts, references = {part for term in terms for part in term.split(":")}, []
    for name, values in labels.items():
        levels = values.unique()
        uncoded = [level for level in levels if f"{name}[{level}]" not in parts]
        if len(uncoded) == 1 < len(levels):
            references.append(f"{name} {uncoded[0]}")
    if references:
        yield f"Reference levels: {', '.join(references)}."
    if any(":" in term for term in terms):
        yield "A term that interacts has its own effect where the others are at reference or zero."


def _coverage(ci_prob: float, bands: str) -> str:
    held = "all phases and channels together" if bands == "all" else "each channel's whole curve"
    return f"Limits are {ci_prob:.0%} bands that hold {held}."


def _with_prefix(data: xr.Dataset, prefix: str) -> xr.Dataset | None:
    names = {prefix + name: name for name in _OF_AN_ESTIMATE if prefix + name in data}
    return data[list(names)].rename(names) if names else None


def _limits(data: xr.Dataset, prefix: str = "") -> str:
    """The estimate with its interval, or with its band if the prefix is `band_`."""
    ends = {f"{prefix}{end}": f"estimate_{end}" for end in ("lower", "upper")}
    return interval(data.rename(ends), "estimate")


def _effect(
    amplitude: xr.Dataset,
    smallest: str,
    duration: xr.Dataset | None,
    duration_unit: str,
    timing: xr.Dataset | None,
) -> list[str]:
    """One term's or contrast's probability, its joints by size, and its timing and duration."""
    size = f"an effect beyond {smallest}" if smallest else "any effect"
    lines = [f"Probability of {size}: {probability(float(amplitude['probability']))}"]
    ranked = np.argsort(amplitude["rank"].values, kind="stable")
    credible = np.isin(
        amplitude["joint"], amplitude["channel_joint"][amplitude["differs"].any("phase")]
    )
    # A joint that credibly differs is listed even if larger, less certain ones fill the table.
    shown = np.sort(np.argsort(~credible[ranked], kind="stable")[:_MOST_ROWS])
    rows = [[amplitude["joint"].values[i], *peak_cells(amplitude, i)] for i in ranked[shown]]
    lines += table([["joint", "largest effect", "credible during"], *rows])
    if len(ranked) > _MOST_ROWS:
        lines.append(f"and {len(ranked) - _MOST_ROWS} more")
    if timing is not None:
        peak = timing.isel(phase=int(np.abs(timing["estimate"].values).argmax()))
        delay = _limits(100 * peak.drop_vars("differs"), "band_")
        lines.append(
            f"Timing, where later is positive: {delay} % of the "
            f"movement at {float(peak['phase']):.0%}; credible during: {spans(timing['differs'])}"
        )
    if duration is not None:
        same = duration["lower"] == duration["upper"]
        change = "the same in all trials" if same else f"{_limits(duration)} {duration_unit}"
        lines.append(f"Duration: {change}")
    return lines


def _between_people(variance: xr.Dataset) -> list[str]:
    if "between_people" not in variance:
        return []
    shares = variance[[f"between_people{end}" for end in ("", "_lower", "_upper")]].dropna(
        "channel"
    )
    shares = (100 * shares.sortby("between_people")).round()
    ends = [
        f"{interval(shares.isel(channel=i), 'between_people')} % in {shares['channel'].values[i]}"
        for i in sorted({0, shares.sizes["channel"] - 1})
    ]
    return [f"Variance between people: {'from ' * (len(ends) > 1)}{' to '.join(ends)}."]


def _prediction(result: xr.Dataset) -> list[str]:
    """Each channel's highest value, under each of the conditions."""
    dims = [dim for dim in result["estimate"].dims if dim not in ("phase", "channel")]
    rows = [[*map(str, dims), "channel", f"highest ({result.attrs['ci_prob']:.0%} interval)"]]
    for position in np.ndindex(*(result.sizes[dim] for dim in dims)):
        own = result.isel(dict(zip(dims, position, strict=True)))
        for c in range(min(result.sizes["channel"], _MOST_ROWS)):
            peak = own.isel(channel=c, phase=own["estimate"].fillna(-np.inf).values[:, c].argmax())
            text = f"{_limits(peak)} {peak['unit'].item()}".strip() + f" at {peak['phase']:.0%}"
            rows.append([*(str(peak[name].item()) for name in (*dims, "channel")), text])
    rest = result.sizes["channel"] - _MOST_ROWS
    return ["", *table(rows), *[f"and {rest} more channels"] * (rest > 0)]


def methods(result: xr.DataTree | xr.Dataset) -> str:
    """A paragraph for a paper."""
    if isinstance(result, xr.Dataset):
        return regression_methods(result.attrs, result.sizes["phase"], "timing_estimate" in result)
    settings = settings_of(result) | group(result, "fit").attrs
    settings["priors"] = json.dumps(settings["specification"]["priors"])
    text = regression_methods(settings, result["effects"].sizes["phase"], "timing" in result)
    return text + _FOUND_HERE * ("probability_distinct" in result["fit"])
