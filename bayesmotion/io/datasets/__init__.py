"""Public recordings as labelled trials.

Files are downloaded on first use and checked against their checksums, or taken from the folder in
the environment variable `BAYESMOTION_DATA`. Each set's credit and terms are in `attrs["source"]`.
"""

from bayesmotion.io.datasets.sets import (
    cmu_86,
    cmu_amc,
    cmu_walk_jog,
    emg_sit_to_stand,
    files,
    mocap6,
    uiprmd,
)

__all__ = ["cmu_86", "cmu_amc", "cmu_walk_jog", "emg_sit_to_stand", "files", "mocap6", "uiprmd"]
