"""What `summary` says of a comparison of strategies or groups."""

import numpy as np
import xarray as xr

from bayesmotion.curves.summary.phrases import difference_in_words, peak_cells, regression_methods
from bayesmotion.display.labels import credited, probability
from bayesmotion.display.text import first_few, interval, table

_MOST_ROWS = 8
_MOST_SUBJECTS = 12  # named for each group


def describe(comparison: xr.Dataset) -> str:
    """The joints or channels that differ most, by how much and when, and notes."""
    attrs, by = comparison.attrs, comparison.attrs["by"]
    (first, second), sizes = comparison["group"].values, comparison["n_trials"].values
    paired = "Paired within subjects, with" if attrs["design"] == "paired" else "With"
    lines = [
        credited(f"{second} ({sizes[1]} trials) less {first} ({sizes[0]} trials)", comparison)
        + difference_in_words(comparison),
        *attrs.get("scope", "").splitlines(),
        f"{paired} {attrs['independent_unit']}s as the units; {attrs['ci_prob']:.0%} intervals.",
    ]
    if "subject_trials" in comparison and attrs["design"] != "paired":
        lines += _people(comparison["subject_trials"])
    if "probability_distinct" in comparison:
        distinct = float(comparison["probability_distinct"])
        lines.append(f"Probability that they are distinct: {probability(distinct)}")
    if "probability" in comparison:
        lines.append(
            f"Probability of any difference: {probability(float(comparison['probability']))}"
        )
    rows = [[by, "largest difference", "credible during", "included (nats per frame)"]]
    for i in np.argsort(-comparison["included"].values, kind="stable")[:_MOST_ROWS]:
        own = comparison.isel({by: i})
        rows.append([own[by].item(), *peak_cells(comparison, i), interval(own, "included")])
    lines += ["", *table(rows)]
    if comparison.sizes[by] > _MOST_ROWS:
        lines.append(f"and {comparison.sizes[by] - _MOST_ROWS} more")
    notes = attrs["notes"].splitlines()
    return "\n".join(lines + [""] * bool(notes) + notes)


def _people(counts: xr.DataArray) -> list[str]:
    """Who is in each group, with their share of trials if they are in both."""
    lines, totals = [], counts.values.sum(axis=0)
    for name, row in zip(counts["group"].values, counts.values, strict=True):
        people = [
            f"{subject}" + f" ({n} of {total} trials)" * bool(n < total)
            for subject, n, total in zip(counts["subject"].values, row, totals, strict=True)
            if n
        ]
        if not name.endswith(f"={','.join(people)}"):  # or the name says it
            lines.append(f"Subjects in {name}: {first_few(people, _MOST_SUBJECTS)}")
    return lines if len(totals) > 1 else []


def methods(result: xr.Dataset) -> str:
    """A paragraph for a paper."""
    model = regression_methods(result.attrs, result.sizes["phase"])
    return model and model + " Here 'second' marks the second group, and 'first' the first."
