"""The groups of a fit of primitives, labelled and in the user's units."""

import math
from collections.abc import Iterable

import numpy as np
import xarray as xr

from bayesmotion.arrays import Floats
from bayesmotion.inference.supports import Point
from bayesmotion.primitives.forms.base import Form, Labelled
from bayesmotion.primitives.forms.delayed import DelayedCourses
from bayesmotion.primitives.forms.whole_trials import WholeTrials
from bayesmotion.primitives.signals import Signals
from bayesmotion.trials.container import with_trial_coords

_UNITS = {"delays": "frames", "delay_spread": "frames", "cutoff": "cycles per trial"}
_NUMBERED = ("source", "time", "temporal", "spatial")
_RESERVED = ("noise_sd", "offset", "observed", "reconstruction", "log_likelihood", "vaf")


def as_dataset(
    signals: Signals, draws: Iterable[Labelled], shape: tuple[int, ...] = ()
) -> xr.Dataset:
    """Stack the draws into `(chain, draw)` of this shape. Without a shape there is only one."""
    stacks: dict[str, Floats] = {}
    for i, draw in enumerate(draws):
        for name, (_, values) in draw.items():
            if not i:
                stacks[name] = np.empty((math.prod(shape), *np.shape(values)))
            stacks[name][i] = values
    leading = ("chain", "draw")[: len(shape)]
    variables = {
        name: (
            leading + draw[name][0],
            stack.reshape(shape + stack.shape[1:]),
            {"units": _UNITS[name]} if name in _UNITS else {},
        )
        for name, stack in stacks.items()
    }
    dataset = xr.Dataset(variables)
    coords: dict[str, object] = {
        d: np.arange(dataset.sizes[d]) for d in _NUMBERED if d in dataset.dims
    }
    if "person" in dataset.dims:
        coords["person"] = signals.person_names
    dataset = dataset.assign_coords(coords | signals.scaling.coords())
    return with_trial_coords(dataset, signals.trials, _RESERVED)


def mode_group(point: Point, signals: Signals) -> xr.Dataset:
    """The PyMC model's variables at the mode, by which new trials are scored."""
    variables = {
        name: ([f"{name}_axis_{axis}" for axis in range(values.ndim)], values)
        for name, values in point.items()
    }
    return xr.Dataset(variables, attrs={"stride": signals.stride})


def rendered(form: Form, point: Point) -> Floats:
    """The recorded values as the sources at `point` explain them, with least-squares weights."""
    if isinstance(form, DelayedCourses):
        factors = form.delayed_factors(point)
    elif isinstance(form, WholeTrials):
        factors = form.scaled_to_user(form.factors(point))
    else:
        factors = {name: values for name, (_, values) in form.draw_factors(point, None).items()}
        factors["has_baselines"] = np.ones(())
        if "person_sources" in factors:
            factors = {
                n: factors[f"person_{n}"][form.signals.people] for n in ("sources", "offset")
            }
    return form.explain(form.signals.recorded, factors).fitted
