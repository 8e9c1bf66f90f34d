"""This module draws pictures with matplotlib, one below another."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, Patch, Polygon
from matplotlib.patheffects import withStroke
from matplotlib.text import Text
from matplotlib.transforms import Affine2D, Transform

from complexmcp.rendering.canvas import make_panels, use_plot_style
from complexmcp.rendering.pictures import (
    LINE_HEIGHT,
    Label,
    Mark,
    Pen,
    Picture,
    Rect,
    wrap_text,
)

_UNITS_PER_INCH = 110
_MIN_WIDTH = 900
_MAX_SIDE_IN = 30
_FONT_SCALE = 0.88
"""Matplotlib's font is wider than the one for which text is wrapped."""


def plot_pictures(pictures: Sequence[Picture], title: str, note: str, ax: Axes | None) -> Figure:
    boxes = [picture.measure() for picture in pictures]
    width = max(_MIN_WIDTH, *(box[2] for box in boxes))
    size = max(14, width / 200)
    headings = [wrap_text(picture.title, width, size) for picture in pictures]
    gaps = [(len(lines) + 1) * size * LINE_HEIGHT for lines in headings]
    height = sum(gaps) + sum(box[3] for box in boxes)
    units_per_in = max(_UNITS_PER_INCH, max(width, height) / _MAX_SIDE_IN)
    size_in = max(_MIN_WIDTH / _UNITS_PER_INCH, width / units_per_in), height / units_per_in + 0.8
    with use_plot_style():
        panels = make_panels(ax, size_in, title, note)
        (axes,), y = panels.axes, 0.0
        axes.set(xlim=(0, width), ylim=(height, 0), aspect="equal", anchor="NW")
        axes.set_axis_off()
        for picture, box, lines, gap in zip(pictures, boxes, headings, gaps, strict=True):
            _draw(axes, Label((0, y + gap * 0.6), lines, size), axes.transData, align="left")
            place = Affine2D().translate(-box[0], y + gap - box[1]) + axes.transData
            for mark in picture.marks:
                _draw(axes, mark, place)
            y += gap + box[3]
    return panels.figure


def _draw(axes: Axes, mark: Mark, place: Transform, align: str = "center") -> None:
    common: dict[str, Any] = {"transform": place, "zorder": 1, "in_layout": False, "clip_on": False}
    if isinstance(mark, Label):
        x, y = mark.centre
        for line, drop in mark.list_baselines():
            at = (x, y + drop) if mark.is_upright else (x + drop, y)
            text = _ScaledText(*at, line, color=mark.color, ha=align, **common)
            text.set(rotation=0 if mark.is_upright else 90, rotation_mode="anchor")
            text.set_fontweight("bold" if mark.is_bold else "normal")
            if mark.has_halo:
                text.set_path_effects([withStroke(linewidth=1.5, foreground="white")])
            text.size_in_data = mark.size * _FONT_SCALE
            axes.add_artist(text)
        return
    pen = mark.pen
    common |= {"edgecolor": pen.color, "facecolor": pen.fill, "joinstyle": "round"}
    common["alpha"] = pen.opacity if pen.opacity < 1 else None
    common["linestyle"] = (0, [each / pen.width for each in pen.dashes]) if pen.dashes else "-"
    patch: _ScaledPatch
    if isinstance(mark, Rect):
        left, top, width, height = mark.box
        is_circle = 2 * mark.radius >= max(width, height)
        corners = "circle,pad=0" if is_circle else f"round,pad=0,rounding_size={mark.radius}"
        patch = _ScaledBox((left, top), width, height, corners, **common)
    else:
        patch = _ScaledPolygon(mark.points, closed=mark.points[0] == mark.points[-1], **common)
    patch.pen = pen
    axes.add_artist(patch)


def _measure_unit_pt(transform: Transform, renderer: RendererBase) -> float:
    """Return how many points long one unit of a picture is drawn."""
    return float(transform.get_matrix()[0, 0] / renderer.points_to_pixels(1))


class _ScaledText(Text):
    """A scaled text grows and shrinks with its axes, so that it stays within its shape."""

    size_in_data: float

    def draw(self, renderer: RendererBase) -> None:
        self.set_fontsize(
            max(1, self.size_in_data * _measure_unit_pt(self.get_transform(), renderer))
        )
        super().draw(renderer)


class _ScaledPatch(Patch):
    """A scaled patch has an outline that grows and shrinks with its axes."""

    pen: Pen

    def draw(self, renderer: RendererBase) -> None:
        self.set_linewidth(self.pen.width * _measure_unit_pt(self.get_data_transform(), renderer))
        super().draw(renderer)


class _ScaledBox(_ScaledPatch, FancyBboxPatch):
    pass


class _ScaledPolygon(_ScaledPatch, Polygon):
    pass
