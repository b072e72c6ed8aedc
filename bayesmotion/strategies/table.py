"""Per-trial results as a table."""

import numpy as np
import pandas as pd
import xarray as xr

from bayesmotion.io.results import group, kind_of


def trial_table(result: xr.DataTree | xr.Dataset) -> pd.DataFrame:
    """One row for each trial, with its metadata and what was found about it.

    Parameters
    ----------
    result
        A result of `find_strategies` or of `classify`.

    Returns
    -------
    pandas.DataFrame
        Indexed by `trial`. `label` is the trial's strategy, `probability` that of this label, and
        `probability_<k>` that of each strategy. The other per-trial variables of the result follow.
    """
    if isinstance(result, xr.Dataset):
        if not {"label", "probability"} <= set(result.data_vars):
            raise ValueError("expected a result of find_strategies or classify")
        found = result
    else:
        kind_of(result, "strategies")
        found = group(result, "strategies")
    probability = found["probability"].values
    each = {f"probability_{k}": column for k, column in enumerate(probability.T)}
    findings = {
        "label": found["label"].values,
        "probability": probability[np.arange(len(probability)), found["label"].values],
        **each,
    }
    findings |= {str(n): v.values for n, v in found.data_vars.items() if v.dims == ("trial",)}
    metadata = {
        f"given_{name}" if name in findings else str(name): coord.values
        for name, coord in found.coords.items()
        if coord.dims == ("trial",) and name != "trial"
    }
    return pd.DataFrame(metadata | findings, index=found.get_index("trial"))
