"""This module renders the HTML templates. Every value that they are given stays text."""

from __future__ import annotations

import math
import warnings
from base64 import b64encode
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from complexmcp.core.errors import ScenarioError
from complexmcp.rendering.frames import choose_frames, list_frames
from complexmcp.rendering.pictures import write_svg
from complexmcp.rendering.text import legible

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def render(template: str, /, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(values, backgrounds=set())


def write(path: Path, template: str, /, **values: object) -> Path:
    page = render(template, **values)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise ScenarioError(f"{path}: cannot be written: {error.strerror}") from None
    return path


def _format_number(value: object) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "n/a"
    if isinstance(value, float):
        return f"{value:.2f}"
    return f"{value:,}" if type(value) is int else legible(value, 80)


def _encode_figure(figure: Figure) -> str:
    """Return a figure as a data URL. As an image, it runs nothing and inherits no style."""
    import matplotlib

    # The text stays text, so the browser finds a font for what matplotlib's lacks.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "complexmcp"}):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            figure.savefig(svg := BytesIO(), format="svg", metadata={"Date": None})
        return f"data:image/svg+xml;base64,{b64encode(svg.getvalue()).decode()}"


_TEMPLATES = Environment(
    loader=PackageLoader("complexmcp.rendering"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=lambda value: value if isinstance(value, Markup) else legible(value),
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"number": _format_number, "clip": legible, "data_url": _encode_figure}
_TEMPLATES.globals |= {"zip": zip, "write_svg": write_svg}
_TEMPLATES.globals |= {"list_frames": list_frames, "choose_frames": choose_frames}
