"""What `summary` says of a result of `exemplars`."""

import xarray as xr

from bayesmotion.display.labels import credited
from bayesmotion.display.text import table
from bayesmotion.io.results import group
from bayesmotion.trials.container import trial_name


def describe(result: xr.DataTree) -> str:
    """Each mean motion's size, and the most typical trial."""
    generated, recorded = group(result, "generated"), group(result, "observed_data")["trials"]
    rows = [["", "trials", "frames", "most typical"]]
    for i in range(len(recorded)):
        cells = (str(generated[name].values[i]) for name in ("name", "n_trials", "n_frames"))
        rows.append([*cells, trial_name(recorded, i)])
    return "\n".join(
        [credited("Mean motions", result), *table(rows), *generated.attrs["notes"].splitlines()]
    )
