"""Writing motions as CSV, MOT and TRC files."""

import os
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bayesmotion.arrays import Floats
from bayesmotion.io.errors import errors_in
from bayesmotion.io.formats.opensim import UNITS_SETTING, si_unit
from bayesmotion.io.replacing import CHECKSUM, check_replaceable, replacing, sealed
from bayesmotion.io.results import group
from bayesmotion.io.spreadsheet import as_text, write_csv
from bayesmotion.trials.container import DIMS, TrialsLike, as_trials, trial_coords, unpad
from bayesmotion.trials.names import listed, role_of, standard_unit, tidy, unit_factor
from bayesmotion.trials.skeleton import AXES, Skeleton

_FIELD = re.compile(r"\{(\w+)\}")


def write(
    trials: TrialsLike | xr.DataTree,
    path: str | os.PathLike[str],
    *,
    format: Literal["csv", "mot", "trc"] | None = None,
    rate: ArrayLike | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Write motions, such as a strategy's exemplar, for other programs or for `read`.

    Each file appears whole or not at all. It replaces only a motion that this function wrote, and
    that no other program has changed since.

    Parameters
    ----------
    trials
        One motion or several, or the result of `exemplars`. Another dimension in place of `trial`,
        such as `strategy`, will do.
    path
        The file to write. A CSV file holds any number of trials, and a MOT or TRC file holds one.
        With fields, as in `"{subject}_{trial}.mot"`, each trial gets a file named by its labels.
    format
        If the suffix does not say so. TRC takes markers (`<name>_x`, `<name>_y` and `<name>_z`), or
        angles with a skeleton, whose joints become the markers.
    rate
        Frames per second, in place of the trials' own. MOT and TRC need one.
    overwrite
        Replace files whatever they hold.

    Returns
    -------
    list of pathlib.Path
        The files that were written.

    Raises
    ------
    ValueError
        If the format cannot hold these trials, a path cannot be written to, or it holds a file of
        yours. Nothing has then been written.
    """
    kind = format or Path(path).suffix.lower().removeprefix(".")
    with errors_in(path):
        if kind not in _WRITERS:
            raise ValueError(
                "motions are written as csv, mot or trc; results go to bayesmotion.save"
            )
        trials = as_trials(_with_trial_dimension(trials), rate=rate)
        paths = _paths(trials, str(path))
        if kind != "csv" and len(paths) < len(trials):
            raise ValueError(
                f"a {kind.upper()} file holds one trial, and there are {len(trials)}; select one, "
                f"or name a file for each, as in 'motion_{{trial}}.{kind}'"
            )
        if kind != "csv" and np.isnan(trials["rate"].values).any():
            raise ValueError(
                f"a {kind.upper()} file needs times, so give the frame rate with rate="
            )
        trials = _as_markers(trials) if kind == "trc" else _with_safe_names(trials, kind)
    for target in paths:
        check_replaceable(target, "motion", overwrite=overwrite)
    for i, target in enumerate(paths):
        _WRITERS[kind](trials if len(paths) == 1 else trials.isel(trial=[i]), target, overwrite)
    return paths


def _with_trial_dimension(trials: TrialsLike | xr.DataTree) -> TrialsLike:
    if isinstance(trials, xr.DataTree) and trials.attrs.get("kind") == "exemplars":
        return group(trials, "generated")["motion"]
    if isinstance(trials, xr.DataTree | xr.Dataset):
        raise ValueError("give one array of motions; a whole result goes to bayesmotion.save")
    if isinstance(trials, xr.DataArray) and "trial" not in trials.dims:
        others = [dim for dim in trials.dims if dim not in DIMS]
        if len(others) == 1:
            labels = {others[0]: trials[others[0]].values}
            trials = trials.drop_vars([others[0], "trial"], errors="ignore")
            trials = trials.rename({others[0]: "trial"})
            return trials.assign_coords({name: ("trial", v) for name, v in labels.items()})
    return trials


def _paths(trials: xr.DataArray, template: str) -> list[Path]:
    coords = trial_coords(trials)
    fields = _FIELD.findall(template)
    if unknown := [name for name in fields if name not in coords]:
        raise ValueError(f"the trials have no label {unknown[0]!r}; they have {listed(coords, 12)}")

    def named(i: int) -> Path:
        def label(field: re.Match[str]) -> str:  # never another folder, nor a hidden file
            return re.sub(r"[^\w.+-]|^\.", "_", str(coords[field[1]].values[i]))

        return Path(_FIELD.sub(label, template))

    paths = [named(i) for i in range(len(trials) if fields else 1)]
    name, count = Counter(str(path).casefold() for path in paths).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{count} trials would be written to {name}; add {{trial}} to the name")
    return paths


def _with_safe_names(trials: xr.DataArray, kind: str) -> xr.DataArray:
    names = [tidy(name) for name in trials["channel"].values]
    roles = ("time", "frame", "trial", "group") if kind == "csv" else ("time", "frame")
    if unfit := [name for name in names if not name or role_of(name) in roles]:
        raise ValueError(f"the channel {unfit[0]!r} would not be read as a channel; rename it")
    return trials.assign_coords(channel=names)


def _write_table(trials: xr.DataArray, path: Path, overwrite: bool) -> None:
    """A row for each frame: the trial and its labels, the frame, the time, then the channels."""
    lengths, rates = trials["n_frames"].values, trials["rate"].values
    timed = not np.isnan(rates).any()
    left_out = ["n_frames", "file"] + ["rate"] * bool(timed or np.isnan(rates).all())
    coords = {n: c.values for n, c in trial_coords(trials).items() if n not in left_out}
    columns: dict[str, Any] = {"trial": coords.pop("trial"), **coords}
    columns = {name: np.repeat(values, lengths) for name, values in columns.items()}
    columns["frame"] = np.concatenate([np.arange(length) for length in lengths])
    if timed:
        columns["time (s)"] = columns["frame"] / np.repeat(rates, lengths)
    labels = zip(trials["channel"].values, trials["unit"].values, strict=True)
    headings = [f"{name} ({unit})" if unit else name for name, unit in labels]
    values = pd.DataFrame(np.concatenate(unpad(trials)), columns=headings, copy=False)
    write_csv(
        pd.concat([pd.DataFrame(columns), values], axis=1), path, "motion", overwrite=overwrite
    )


def _write_mot(trial: xr.DataArray, path: Path, overwrite: bool) -> None:
    """OpenSim takes all angles in one unit, and translations and forces in SI units."""
    (values,), names = unpad(trial), trial["channel"].values.tolist()
    own = [standard_unit(unit) for unit in trial["unit"].values]
    angle = "rad" if "rad" in own and "deg" not in own else "deg"
    wanted = [si_unit(name) or angle for name in names]
    factors = [unit_factor(old, new) for old, new in zip(own, wanted, strict=True)]
    units = [new if factor else old for old, new, factor in zip(own, wanted, factors, strict=True)]
    header = [
        f"Coordinates {CHECKSUM}",
        "version=1",
        f"nRows={len(values)}",
        f"nColumns={len(names) + 1}",
        f"inDegrees={'yes' if 'deg' in units else 'no'}",
        f"{UNITS_SETTING}={'|'.join(map(tidy, units))}",
        "endheader",
        "\t".join(["time", *map(as_text, names)]),
    ]
    times = np.arange(len(values)) / trial["rate"].item()
    rows = np.column_stack([times, values * [factor or 1.0 for factor in factors]])
    _write_text(path, header, pd.DataFrame(rows), "nan", overwrite)


def _as_markers(trials: xr.DataArray) -> xr.DataArray:
    """Trials whose channels are the x, y and z of each marker in turn, in one unit."""
    skeleton = Skeleton.of(trials) if "skeleton" in trials.attrs else None
    if skeleton and any(joint.rotations for joint in skeleton.joints):
        points = skeleton.positions(trials).values.reshape(*trials.shape[:2], -1)
        return as_trials(
            [values[:n] for values, n in zip(points, trials["n_frames"].values, strict=True)],
            rate=trials["rate"].values,
            channels=[f"{name}_{axis}" for name in skeleton.names for axis in AXES],
            units=skeleton.length_unit,
        )
    positions: dict[str, dict[str, int]] = {}
    units = [standard_unit(unit) for unit in trials["unit"].values]
    for i, (name, unit) in enumerate(zip(trials["channel"].values, units, strict=True)):
        match = re.fullmatch(r"(.+?)[_.: -]([xyz])", tidy(name), re.IGNORECASE)
        if not match or (unit and not unit_factor(unit, "m")):
            raise ValueError(f"a TRC file holds markers' x, y and z, and {name} is not one")
        if positions.setdefault(match[1], {}).setdefault(match[2].lower(), i) != i:
            raise ValueError(f"{name} repeats an axis of the marker {match[1]}")
    if partial := [marker for marker, axes in positions.items() if len(axes) < len(AXES)]:
        raise ValueError(f"a TRC file needs x, y and z of each marker; {partial[0]} lacks some")
    unit = next(filter(None, units), "")
    order = [axes[axis] for axes in positions.values() for axis in AXES]
    factors = np.array([unit_factor(units[i], unit) or 1.0 for i in order])
    return (trials.isel(channel=order) * factors).assign_coords(
        channel=[f"{marker}_{axis}" for marker in positions for axis in AXES],
        unit=("channel", [unit] * len(order)),
    )


def _write_trc(trial: xr.DataArray, path: Path, overwrite: bool) -> None:
    (values,), rate = unpad(trial), trial["rate"].item()
    markers = [as_text(name[:-2]) for name in trial["channel"].values[::3]]
    settings = {
        "DataRate": rate,
        "CameraRate": rate,
        "NumFrames": len(values),
        "NumMarkers": len(markers),
        "Units": trial["unit"].values[0] or "-",
        "OrigDataRate": rate,
        "OrigDataStartFrame": 1,
        "OrigNumFrames": len(values),
    }
    header = [
        f"PathFileType\t4\t(X/Y/Z)\t{CHECKSUM}",
        "\t".join(settings),
        "\t".join(map(str, settings.values())),
        "Frame#\tTime\t" + "\t".join(f"{marker}\t\t" for marker in markers),
        "\t\t" + "\t".join(f"{axis}{i + 1}" for i in range(len(markers)) for axis in "XYZ"),
        "",
    ]
    table = pd.DataFrame(np.column_stack([np.arange(len(values)) / rate, _seen_origin(values)]))
    table.insert(0, "frame", np.arange(1, len(values) + 1))
    _write_text(path, header, table, "", overwrite)


def _seen_origin(values: Floats) -> Floats:
    """Three zeros mean that a marker was hidden, so one that is at the origin gets minus zero."""
    points = values.reshape(len(values), -1, 3)
    return np.where((points == 0).all(axis=2, keepdims=True), -0.0, points).reshape(values.shape)


def _write_text(
    path: Path, header: list[str], rows: pd.DataFrame, missing: str, overwrite: bool
) -> None:
    body = rows.to_csv(sep="\t", header=False, index=False, na_rep=missing, lineterminator="\n")
    with replacing(path, "motion", overwrite=overwrite) as draft:
        draft.write_bytes(sealed("\n".join([*header, body]).encode()))


_WRITERS: dict[str, Callable[[xr.DataArray, Path, bool], None]] = {
    "csv": _write_table,
    "mot": _write_mot,
    "trc": _write_trc,
}
