"""What `summary` says of a result of `compare_subjects`."""

import numpy as np
import xarray as xr

from bayesmotion.curves.subjects import ranked
from bayesmotion.curves.summary.phrases import peak_cells, regression_methods
from bayesmotion.display.labels import credited, probability
from bayesmotion.display.text import first_few, table

_MOST_SUBJECTS = 12
_MOST_PARTS = 3  # joints or channels of one unusual person


def describe(result: xr.Dataset) -> str:
    """Who stands out, and where each person is farthest from the others."""
    by, level, result = result.attrs["by"], result.attrs["ci_prob"], ranked(result)
    unusual = result["subject"].values[result["unusual"].any(by)]
    n_subjects, verb = result.sizes["subject"], "stands" if len(unusual) < 2 else "stand"
    verdict = f"{len(unusual) or 'None'} of {n_subjects} subjects {verb} out from the others"
    if len(unusual):
        verdict += f": {first_few([str(name) for name in unusual], _MOST_SUBJECTS)}"
    rows = [
        ["subject", by, "score", "chance", f"less the others ({level:.0%} band)", "credible during"]
    ]
    for i in range(min(n_subjects, _MOST_SUBJECTS)):
        own = result.isel(subject=i)
        order = np.lexsort([-own["score"].fillna(0), own["chance"].fillna(2)])
        for part in order[: np.clip(int(own["unusual"].sum()), 1, _MOST_PARTS)]:
            score, chance = (own[name].values[part] for name in ("score", "chance"))
            cells = [f"{score:.1f}", probability(chance), *peak_cells(own, part)]
            cells = ["", "", "too many gaps to compare", ""] if np.isnan(score) else cells
            rows.append([str(own["subject"].item()), own[by].values[part], *cells])
    lines = [
        credited(verdict, result),
        "A score is a person's distance from the others' mean, in SDs between people. Its chance "
        "is that of one so high anywhere, if all were of one population.",
        f"Standing out is a chance below {1 - level:.2g}, which here takes a score of about "
        f"{float(result['score_needed']):.1f}.",
        "",
        *table(rows),
    ]
    if n_subjects > _MOST_SUBJECTS:
        lines.append(f"and {n_subjects - _MOST_SUBJECTS} more")
    notes = result.attrs["notes"].splitlines()
    return "\n".join(lines + [""] * bool(notes) + notes)


def methods(result: xr.Dataset) -> str:
    """A paragraph for a paper."""
    model = regression_methods(result.attrs, result.sizes["phase"])
    return (
        model
        and model
        + " Each person in turn was the group 'own', and chances allow for the number of people."
    )
