"""The families of primitives by name, and the way from a result back to its model."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields
from typing import Any

import xarray as xr

from bayesmotion.checks import check_choice, check_count
from bayesmotion.io.results import kind_of, settings_of
from bayesmotion.primitives.model.base import PrimitiveModel
from bayesmotion.primitives.model.mixtures import AMM, ICA, PPCA, SIM
from bayesmotion.primitives.model.synergies import NMF, SpaceByTime, TimeVaryingSynergies
from bayesmotion.primitives.priors import PrimitivePriors

type Family = str | PrimitiveModel
type Families = Family | Iterable[Family] | Mapping[str, Family]

FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
    "ppca": ("PPCA", {}),
    "ica": ("ICA", {}),
    "sim": ("SIM", {}),
    "amm": ("AMM", {}),
    "fada": ("AMM", {"fitter": "fada"}),
    "anechoic": ("AMM", {"fitter": "general"}),
    "synchronous_ppca": ("PPCA", {"form": "synchronous"}),
    "synchronous_ica": ("ICA", {"form": "synchronous"}),
    "nmf": ("NMF", {}),
    "temporal_nmf": ("NMF", {"form": "temporal"}),
    "time_varying": ("TimeVaryingSynergies", {}),
    "space_by_time": ("SpaceByTime", {}),
}
_CLASSES: dict[str, Any] = {
    model.__name__: model for model in (PPCA, ICA, SIM, AMM, NMF, TimeVaryingSynergies, SpaceByTime)
}
MIXTURES = ("ppca", "ica", "sim", "amm")
MAX_ORDER = 100  # far past any use; the cost of an order grows at least with its cube


def model_named(name: str, order: int = 1, **settings: Any) -> PrimitiveModel:
    """The model of a family, with further settings of its class."""
    if not isinstance(name, str):
        given = f"the class {name.__name__}" if isinstance(name, type) else type(name).__name__
        raise ValueError(f'a family is a name such as "sim" or a model such as SIM(1), not {given}')
    check_choice("a family", name.lower(), FAMILIES)
    class_name, own = FAMILIES[name.lower()]
    if class_name == "SpaceByTime":
        own = {"n_spatial": order}
    return _CLASSES[class_name](order, **own | settings)


def named_models(families: Families, noise: str) -> dict[str, PrimitiveModel]:
    """Models by their labels. Those given by name get this `noise`; the others keep their own."""
    if isinstance(families, str) or not isinstance(families, Iterable):
        families = [families]
    if isinstance(families, Mapping):
        labelled = [(str(label), family) for label, family in families.items()]
    else:
        labelled = [(_label(family), family) for family in families]
    labels = [label for label, _ in labelled]
    if not labels:
        raise ValueError("families is empty")
    if repeated := [label for label in labels if labels.count(label) > 1]:
        raise ValueError(f"two families are called {repeated[0]!r}: name them in a dictionary")
    return {
        label: family if isinstance(family, PrimitiveModel) else model_named(family, noise=noise)
        for label, family in labelled
    }


def described(models: Mapping[str, PrimitiveModel]) -> dict[str, dict[str, Any]]:
    """Each model's class and arguments, for a result's settings."""
    return {label: {"model": type(m).__name__, **asdict(m)} for label, m in models.items()}


def _label(family: Family) -> str:
    """The most specific name that a model answers to."""
    if not isinstance(family, PrimitiveModel):
        return str(family).lower()
    label = type(family).__name__
    for name, (class_name, own) in FAMILIES.items():
        fixed = (getattr(family, key, None) == own[key] for key in own)
        if class_name == type(family).__name__ and all(fixed):
            label = name
    return label


def checked_orders(orders: int | Iterable[int], name: str = "orders", least: int = 0) -> list[int]:
    """Ascending, each once."""
    found = set()
    for order in (
        orders if isinstance(orders, Iterable) and not isinstance(orders, str) else [orders]
    ):
        check_count(f"each of {name}", order, least=least)
        if order > MAX_ORDER:
            raise ValueError(f"{name} may go up to {MAX_ORDER}, not {order}")
        found.add(int(order))
    if not found:
        raise ValueError(f"{name} is empty")
    return sorted(found)


def has_setting(model: PrimitiveModel, name: str) -> bool:
    """Whether the model's class takes this argument."""
    return name in {field.name for field in fields(model)}


def fit_in(result: xr.DataTree) -> xr.DataTree:
    """A fit of primitives, or the best fit of a selection."""
    return (
        result.children["best"]
        if kind_of(result, "primitives", "selection") == "selection"
        else result
    )


def model_of(fit: xr.DataTree) -> PrimitiveModel:
    """The model that made a fit."""
    settings = settings_of(fit)
    check_choice("the fit's model", settings["model"], _CLASSES)
    model, saved = _CLASSES[settings["model"]], settings["specification"]
    known = {field.name: saved[field.name] for field in fields(model) if field.name in saved}
    return model(**known | {"priors": PrimitivePriors(**saved.get("priors", {}))})
