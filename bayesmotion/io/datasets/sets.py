"""Each public data set: its files, its labels and its credit."""

from collections.abc import Collection, Iterable
from itertools import product
from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr

from bayesmotion.io.datasets.downloads import fetch, registry
from bayesmotion.io.formats.matlab import matlab_variables
from bayesmotion.io.reading import read
from bayesmotion.trials.container import as_trials
from bayesmotion.trials.events import encode_events
from bayesmotion.trials.names import listed

type Some[T] = T | Iterable[T] | None

_CMU = (
    "mocap.cs.cmu.edu; the CMU Graphics Lab Motion Capture Database, funded by NSF EIA-0196217; "
    "free to use, not to resell"
)
_EXERCISES = {"deep_squat": "m01", "hurdle_step": "m02"}
_TECHNIQUES = {"correct": "", "incorrect": "_inc"}


def _sides(parts: str) -> list[str]:
    return [f"{side}_{part}" for part in parts.split() for side in ("left", "right")]


# Each has three columns, in this order.
_UIPRMD_SEGMENTS = [
    *["head", *_sides("head neck clavicle"), "thorax", *_sides("thorax"), "pelvis"],
    *_sides("pelvis hip femur knee tibia ankle foot toe"),
    *_sides("shoulder elbow radius wrist upperhand hand"),
]
_UIPRMD_BODY = ["thorax", "pelvis", *_sides("femur tibia foot")]
_LEG, _ARM = "femur tibia foot toes", "clavicle humerus radius wrist hand fingers thumb"
_WALK_JOG_BONES = [
    "root",
    *(side + bone for side in "lr" for bone in _LEG.split()),
    *("lowerback", "upperback", "thorax", "lowerneck", "upperneck", "head"),
    *(side + bone for side in "lr" for bone in _ARM.split()),
]
_LONGEST_JOG = 50  # frames: jogs cross the room in 35 to 44, and walks in 90 or more
_MUSCLES = ["VL", "RF", "VM", "TA", "BF", "ST", "GM", "GL", "SM", "SL", "PL", "PB"]


def uiprmd(
    exercise: Some[str] = None,
    *,
    subject: Some[int] = None,
    technique: Some[str] = None,
    channels: Literal["body", "all"] | Iterable[str] = "body",
    progressbar: bool = True,
) -> xr.DataArray:
    """Rehabilitation exercises from UI-PRMD: 400 trials of Vicon angles, in degrees at 100 Hz.

    Parameters
    ----------
    exercise
        `"deep_squat"` or `"hurdle_step"`. The default is both.
    subject
        One or several of 1 to 10. Only the files that are needed are downloaded.
    technique
        `"correct"` or `"incorrect"`. Subjects chose their own ways to be incorrect, so compare
        technique within a subject.
    channels
        `"body"` for the 24 of the thorax, the pelvis and each femur, tibia and foot, whose angles
        to their parents are those of the hip, knee and ankle; `"all"` for all 117, some of which
        mirror others or wrap at 180 degrees; or names of channels or joints.
    progressbar
        Show the progress of a download.

    Returns
    -------
    xarray.DataArray
        Trials labelled by `exercise`, `subject`, `technique` and `repetition`. A segment's
        `_x`, `_y` and `_z` are its three columns in the files' order.
    """
    rows = list(
        product(
            _among(exercise, _EXERCISES, "exercise"),
            _among(subject, range(1, 11), "subject"),
            _among(technique, _TECHNIQUES, "technique"),
            range(1, 11),
        )
    )
    names = [
        f"uiprmd/{_EXERCISES[e]}_s{s:02}_e{r:02}_angles{_TECHNIQUES[t]}.txt.gz"
        for e, s, t, r in rows
    ]
    if isinstance(channels, str):
        channels = {"body": _UIPRMD_BODY, "all": _UIPRMD_SEGMENTS}.get(channels, [channels])
    trials = read(
        fetch(names, progressbar),
        names=[f"{segment}_{axis}" for segment in _UIPRMD_SEGMENTS for axis in "xyz"],
        channels=channels,
        rate=100,
        units="deg",
        time=False,
    )
    labels = zip(
        ("exercise", "subject", "technique", "repetition"), zip(*rows, strict=True), strict=True
    )
    return _credited(
        trials.assign_coords({name: ("trial", list(values)) for name, values in labels}),
        "UI-PRMD, Vakanski et al. 2018; by Vakanski, Jun, Paul and Baker, "
        "doi:10.3390/data3010002; public domain (PDDL)",
    )


def cmu_amc(recording: str = "86_01", *, progressbar: bool = True) -> xr.DataArray:
    """A whole CMU recording with its skeleton: 62 channels at 120 Hz.

    Parameters
    ----------
    recording
        `"86_01"`, a sequence of activities, or `"35_01"`, a walk.
    progressbar
        Show the progress of a download.
    """
    subject = _among([recording], ("86_01", "35_01"), "recording")[0][:2]
    motion, skeleton = fetch([f"cmu/{recording}.amc", f"cmu/{subject}.asf"], progressbar)
    trials = read(motion, skeleton=skeleton, rate=120, subject=int(subject), recording=recording)
    return _credited(trials, _CMU)


def cmu_86(recording: Some[str] = None, *, progressbar: bool = True) -> xr.DataArray:
    """Long sequences of activities by CMU's subject 86: four angles, in degrees at 120 Hz.

    Parameters
    ----------
    recording
        One or several of `"86_01"`, `"86_02"`, `"86_07"` and `"86_11"`. The default is all.
    progressbar
        Show the progress of a download.
    """
    chosen = _among(recording, ("86_01", "86_02", "86_07", "86_11"), "recording")
    trials = read(
        fetch([f"cmu/{name}_four_angles.txt" for name in chosen], progressbar),
        names=_sides("humerus femur"),
        rate=120,
        units="deg",
        time=False,
        subject=86,
        recording=chosen,
    )
    return _credited(trials, f"{_CMU}; the four angles as selected for Time2State")


def cmu_walk_jog(*, progressbar: bool = True) -> xr.DataArray:
    """CMU's subject 35 walking and jogging: 33 trials of 62 channels at 30 Hz, with the skeleton.

    Trials are labelled by `gait`, which follows from their length, and by the `split` into 31 for
    training and 2 for testing.
    """
    arrays = matlab_variables(fetch(["cmu/35_walk_jog.mat"], progressbar)[0])
    motions, splits = [], []
    for split, suffix in (("train", ""), ("test", "test")):
        (values,), (members,) = arrays[f"Y{suffix}"], arrays[f"lbls{suffix}"]
        motions += [values[rows] for rows in members.T.astype(bool)]
        splits += [split] * members.shape[1]
    walk = cmu_amc("35_01", progressbar=progressbar)
    bones = [_WALK_JOG_BONES.index(joint) for joint in walk["joint"].values]
    labels = walk["channel"][np.argsort(bones, kind="stable")]
    trials = as_trials(
        motions,
        rate=30,
        channels=labels.values.tolist(),
        joints=labels["joint"].values.tolist(),
        units=labels["unit"].values.tolist(),
        subject=35,
        gait=["jog" if len(motion) < _LONGEST_JOG else "walk" for motion in motions],
        split=splits,
    )
    return _credited(trials.assign_attrs(walk.attrs), f"{_CMU}; as prepared for GPmat (BSD-3)")


def mocap6(*, progressbar: bool = True) -> xr.DataArray:
    """Six sequences of exercises: 12 channels at 10 Hz.

    The start of each activity, as labelled by E. Fox and M. Hughes, is among the `events`.
    """
    arrays = matlab_variables(fetch(["mocap6/mocap6.mat"], progressbar)[0])
    channels = [str(name).replace(".", "_") for name in arrays["ChannelNames"]]
    recordings = [str(name) for name in arrays["DataBySeq.filename"]]
    rate, events = 10, []
    for codes in arrays["DataBySeq.TrueZ"]:
        starts = np.flatnonzero(np.diff(codes.astype(int), prepend=0))
        events += [
            encode_events((str(arrays["ActionNames"][codes[i] - 1]), i / rate) for i in starts)
        ]
    trials = as_trials(
        arrays["DataBySeq.X"],
        rate=rate,
        channels=channels,
        units=["" if name == "root_ty" else "deg" for name in channels],
        subject=[int(name[:2]) for name in recordings],
        recording=recordings,
        events=events,
    )
    return _credited(
        trials, f"mocap6, Fox et al. 2014; by Fox, Hughes, Sudderth and Jordan, BSD-2; from {_CMU}"
    )


def emg_sit_to_stand(*, progressbar: bool = True) -> xr.DataArray:
    """EMG envelopes of 20 people standing up: 99 cycles of 100 points and 12 muscles.

    Cycles are normalised in time, so they have no rate. They are labelled by `subject`,
    `repetition` and their `duration` in seconds.
    """
    names = ["emg-sit-to-stand/V_cycles.npy", "emg-sit-to-stand/cycle_metadata.csv"]
    envelopes, described = fetch(names, progressbar)
    cycles = pd.read_csv(described)
    trials = read(
        envelopes,
        names=_MUSCLES,
        subject=cycles["subject_id"].tolist(),
        repetition=cycles["trial_idx"].tolist(),
        duration=cycles["cycle_seconds"].tolist(),
    )
    return _credited(
        trials,
        "Gait120, Boo et al. 2025; doi:10.1038/s41597-025-05391-0; "
        "processed by Yu-Hsin Chang (MIT)",
    )


def files() -> pd.DataFrame:
    """Each file's `path` below the data folder, `sha256` and `address`, to fill a folder with."""
    rows = [(path, *entry) for path, entry in registry().items()]
    return pd.DataFrame(rows, columns=["path", "sha256", "address"])


def _among[T](wanted: Some[T], known: Collection[T], name: str) -> list[T]:
    if wanted is None:
        return list(known)
    items = np.ravel(wanted if np.isscalar(wanted) else list(wanted)).tolist()  # type: ignore[arg-type]
    if not items or any(item not in known for item in items):
        raise ValueError(
            f"{name} must be among {listed(list(map(repr, known)), 10)}, not {wanted!r}"
        )
    return [next(option for option in known if option == item) for item in dict.fromkeys(items)]


def _credited(trials: xr.DataArray, source: str) -> xr.DataArray:
    """Titles and summaries cite `source` up to its first semicolon, and reports in full."""
    trials.attrs.pop("notes", None)  # on how the files were read, which is known to be right
    return trials.assign_attrs(source=source)
