"""Key poses, and a compact description from which the motion can be drawn again."""

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.checks import check_count
from bayesmotion.io.results import group
from bayesmotion.segmentation.binning.kernels.polynomials import least_squares, legendre_basis
from bayesmotion.segmentation.tables import each_segment, recordings_of
from bayesmotion.trials.container import as_trials, with_trial_coords
from bayesmotion.trials.prepare.series import continuous


def key_poses(result: xr.DataTree) -> xr.DataArray:
    """The pose at each segment's start, and at each recording's end.

    Returns
    -------
    xarray.DataArray
        `(pose, channel)` as recorded, with the fitted curve where a value is missing. The
        coordinates `recording`, `frame` and `seconds` say where each is from.
    """
    trials, segments = recordings_of(result), group(result, "segments")
    starts = [segments["recording"].values, segments["start"].values]
    ends = [np.arange(len(trials)), trials["n_frames"].values - 1]
    recording, frame = np.unique(np.hstack([starts, ends]), axis=1)
    recorded = trials.values[recording, frame]
    fitted = group(result, "curve")["fitted"].values[recording, frame]
    coords = {
        **trials["channel"].coords,
        "recording": ("pose", recording),
        "frame": ("pose", frame),
        "seconds": ("pose", frame / trials["rate"].values[recording]),
    }
    poses = np.where(np.isnan(recorded), fitted, recorded)
    return xr.DataArray(poses, coords, ("pose", "channel"), name="pose", attrs=trials.attrs)


def compress(result: xr.DataTree, order: int | None = None) -> xr.Dataset:
    """Describe each segment by its first pose and the coefficients of its polynomial.

    A segment is `pose + sum(coefficient[k] * (P_k(u) - P_k(-1)))`, with Legendre polynomials `P_k`
    and `u` running from -1 to 1 over its frames. They are fitted by least squares.

    Parameters
    ----------
    result
        Of `segment` or `BayesianBinning`.
    order
        Of the polynomials. By default the result's.

    Returns
    -------
    xarray.Dataset
        `recording`, `start`, `stop`, `pose` and `coefficient`, which `reconstruct` takes.
        `n_values` counts those, `compression` is the recorded values over that, `rmse` is each
        channel's error, and `variance_explained` is the mean share over the channels that vary.
    """
    trials, segments = recordings_of(result), group(result, "segments")
    if order is None:
        if "order" not in (method := group(result, "method")):
            raise ValueError("cycles have no polynomial order of their own: pass order=")
        order = int(method["order"])
    check_count("order", order, least=0)
    sequences = continuous(trials)
    fits = np.array([least_squares(sequences[i][a:b], order) for i, a, b in each_segment(segments)])
    description = segments[["recording", "start", "stop"]].assign(
        pose=(("segment", "channel"), (-1.0) ** np.arange(order + 1) @ fits),
        coefficient=(("segment", "degree", "channel"), fits[:, 1:]),
    )
    description = description.assign_coords(
        {"degree": np.arange(1, order + 1), **trials["channel"].coords}
    )
    recorded = np.ma.masked_invalid(np.concatenate(sequences))
    error = np.ma.mean((recorded - np.concatenate(_curves(description))) ** 2, axis=0)
    varies = (recorded.max(axis=0) > recorded.min(axis=0)).filled(False)
    n_values = fits.size + len(fits)  # and a length for each segment
    description = description.assign(
        n_values=n_values,
        compression=recorded.count() / n_values,
        rmse=("channel", np.sqrt(error.filled(np.nan))),
        variance_explained=float(1 - np.mean(error[varies] / recorded.var(axis=0)[varies])),
    )
    description.attrs = {k: v for k, v in trials.attrs.items() if k in ("skeleton", "source")}
    return with_trial_coords(description, trials)


def _curves(description: xr.Dataset) -> list[Floats]:
    """Each segment's `(time, channel)` values."""
    pose, coefficient = description["pose"].values, description["coefficient"].values
    curves = []
    for row, (_, start, stop) in enumerate(each_segment(description)):
        basis = legendre_basis(stop - start, coefficient.shape[1])[:, 1:]
        curves.append(pose[row] + (basis - basis[0]) @ coefficient[row])
    return curves


def reconstruct(description: xr.Dataset) -> xr.DataArray:
    """The trials that `compress` described. Angles that wrapped come back continuous."""
    if not isinstance(description, xr.Dataset) or "coefficient" not in description:
        raise ValueError("expected a description made by compress")
    shape = (
        description.sizes["trial"],
        int(description["stop"].max()),
        description.sizes["channel"],
    )
    values = np.full(shape, np.nan)
    for (i, start, stop), curve in zip(
        each_segment(description), _curves(description), strict=True
    ):
        values[i, start:stop] = curve
    coords = {**description["trial"].coords, **description["channel"].coords}
    dims = ("trial", "time", "channel")
    return as_trials(xr.DataArray(values, coords, dims, attrs=description.attrs))
