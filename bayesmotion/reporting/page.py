"""`report`: a result as one HTML page that needs no other file, script or network."""

import base64
import io
import json
import os
import platform
from collections.abc import Iterable
from html import escape
from importlib.metadata import version
from importlib.resources import files
from string import Template
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from bayesmotion.display.labels import source_in
from bayesmotion.io.replacing import CHECKSUM, check_replaceable, replacing, sealed
from bayesmotion.reporting.diagnostics import explained
from bayesmotion.reporting.dispatch import figures_of, methods_paragraph, presentation_of, summary

_LIBRARIES = ("bayesmotion", "pymc", "arviz", "xarray", "numpy", "scipy", "numba")
_WARNING = "Warning: "


class Report(str):
    """The page's HTML. A notebook shows it in a frame."""

    def __repr__(self) -> str:
        return f"<bayesmotion report of {len(self) / 1000:,.0f} kB>"

    def _repr_html_(self) -> str:
        style = "width:100%;height:40em;border:0"
        return f'<iframe sandbox srcdoc="{escape(self)}" style="{style}"></iframe>'


def report(
    result: xr.DataTree | xr.Dataset,
    path: str | os.PathLike[str] | None = None,
    *,
    title: str | None = None,
    overwrite: bool = False,
) -> Report:
    """One self-contained HTML page: the finding, its figures, diagnostics, settings and versions.

    Parameters
    ----------
    result
        Of any workflow or fit, fresh or loaded.
    path
        Where to write the page. An existing file is replaced only if it is an earlier report that
        nobody has edited. Without a path, the page is only returned.
    title
        The heading. By default, the kind of analysis.
    overwrite
        Replace the file whatever it holds.

    Notes
    -----
    The page shows the names of channels, files and subjects that the summary and figures show.
    """
    presentation = presentation_of(result)
    if path is not None:
        check_replaceable(path, "report", overwrite=overwrite)
    page = Template(
        files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    ).substitute(
        checksum=CHECKSUM,
        title=escape(title or presentation.title),
        finding=_finding(summary(result)),
        figures="\n".join(_figure(*drawn) for drawn in figures_of(result)),
        methods=_methods(methods_paragraph(result)),
        data=_table("Data", [("source", source)] if (source := source_in(result)) else []),
        diagnostics=_table("Diagnostics", explained(result)),
        settings=_table("Settings", _flattened(_settings(result))),
        versions=_table("Versions", _versions(result)),
    )
    content = sealed(page.encode())
    if path is not None:
        with replacing(path, "report", overwrite=overwrite) as draft:
            draft.write_bytes(content)
    return Report(content.decode())


def _finding(text: str) -> str:
    """Sentences as paragraphs, and the summary's tables and trees in their own layout."""
    parts = []
    for block in filter(str.strip, text.split("\n\n")):
        lines = block.splitlines()
        if any("  " in line or line.startswith(("|", "`")) for line in lines):
            parts.append(f"<pre>{escape(block)}</pre>")
            continue
        for line in lines:
            style = ' class="warning"' if line.startswith(_WARNING) else ""
            parts.append(f"<p{style}>{escape(line)}</p>")
    return "\n".join(parts)


def _methods(text: str) -> str:
    return f"<h2>Methods</h2>\n<p>{escape(text)}</p>" if text else ""


def _figure(caption: str, drawn: Any) -> str:
    figure = drawn if isinstance(drawn, Figure) else np.ravel(drawn)[0].get_figure(root=True)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=120)
    plt.close(figure)
    source = "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()
    text = escape(caption)
    return f'<figure><img src="{source}" alt="{text}"><figcaption>{text}</figcaption></figure>'


def _settings(result: xr.DataTree | xr.Dataset) -> dict[str, Any]:
    """A comparison or its kin keeps its few settings as plain attributes."""
    if "settings" in result.attrs:
        return dict(json.loads(result.attrs["settings"]))
    return {str(k): v for k, v in result.attrs.items() if k not in ("kind", "notes", "source")}


def _flattened(settings: dict[str, Any], prefix: str = "") -> Iterable[tuple[str, object]]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _versions(result: xr.DataTree | xr.Dataset) -> Iterable[tuple[str, object]]:
    if "bayesmotion_version" in result.attrs:
        yield "bayesmotion, for the analysis", result.attrs["bayesmotion_version"]
    yield "Python", platform.python_version()
    yield from ((name, version(name)) for name in _LIBRARIES)


def _table(heading: str, rows: Iterable[tuple[object, ...]]) -> str:
    texts = ([escape(_cell(value)) for value in row] for row in rows)
    cells = "".join(f"<tr><th>{a}</th><td>{'</td><td>'.join(rest)}</td></tr>" for a, *rest in texts)
    return f"<section><h2>{heading}</h2><table>{cells}</table></section>" if cells else ""


def _cell(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_cell, value))
    return f"{value:,.6g}" if isinstance(value, float) else str(value)
