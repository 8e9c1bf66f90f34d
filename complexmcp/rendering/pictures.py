"""A picture is made of rectangles, polylines and text, which SVG and matplotlib both draw."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from html import escape
from typing import NamedTuple, TypeAlias
from unicodedata import east_asian_width

from markupsafe import Markup

from complexmcp.core.images import Box, Point
from complexmcp.rendering.text import legible

LINE_HEIGHT = 1.15
_MARGIN = 12


class Pen(NamedTuple):
    """A pen says how an outline is stroked and filled."""

    color: str = "#222"
    width: float = 1.2
    fill: str = "none"
    dashes: tuple[float, ...] = ()
    opacity: float = 1


class Rect(NamedTuple):
    """A rectangle may have round corners, and so may be a circle."""

    box: Box
    pen: Pen
    radius: float = 0


class Polyline(NamedTuple):
    """A polyline joins points with straight lines."""

    points: Sequence[Point]
    pen: Pen


class Label(NamedTuple):
    """A label is one or more lines of text, centred on a point."""

    centre: Point
    lines: Sequence[str]
    size: float = 12
    color: str = "#222"
    is_bold: bool = False
    is_upright: bool = True
    """False if it reads from the bottom up."""
    has_halo: bool = False
    """True if a white rim keeps it legible where it crosses a line."""

    @property
    def box(self) -> Box:
        width = max((measure_text(line, self.size) for line in self.lines), default=0)
        height = len(self.lines) * self.size * LINE_HEIGHT
        width, height = (width, height) if self.is_upright else (height, width)
        return self.centre[0] - width / 2, self.centre[1] - height / 2, width, height

    def list_baselines(self) -> list[tuple[str, float]]:
        """Return each line, with how far below the centre it stands."""
        first = self.size * (0.35 - LINE_HEIGHT * (len(self.lines) - 1) / 2)
        return [(it, first + n * self.size * LINE_HEIGHT) for n, it in enumerate(self.lines)]


Mark: TypeAlias = Rect | Polyline | Label


@dataclass(frozen=True, slots=True)
class Picture:
    """A picture has a background, which others may share, with its own marks below and above."""

    title: str
    background: Sequence[Mark]
    underlay: Sequence[Mark] = ()
    overlay: Sequence[Mark] = ()

    @property
    def marks(self) -> list[Mark]:
        return [*self.underlay, *self.background, *self.overlay]

    def measure(self) -> Box:
        """Return the box that holds all its marks, with a margin."""
        points: list[Point] = []
        for mark in self.marks:
            if isinstance(mark, Polyline):
                points += mark.points
            else:
                left, top, width, height = mark.box
                points += (left, top), (left + width, top + height)
        xs, ys = zip(*points, strict=True)
        left, top = min(xs) - _MARGIN, min(ys) - _MARGIN
        return left, top, max(xs) + _MARGIN - left, max(ys) + _MARGIN - top


def measure_text(text: str, size: float) -> float:
    """Return about how wide a line is in a font such as Arial."""
    return size * sum(map(_measure_character, text))


def _measure_character(character: str) -> float:
    if character in " ijlftrI.,:;'!|()-/":
        return 0.29
    if character in "mwMW@%":
        return 0.85
    if east_asian_width(character) in "WF":
        return 1.0
    return 0.69 if character.isupper() else 0.55


def wrap_text(text: str, width: float, size: float, most_lines: int = 6) -> list[str]:
    """Break text at spaces and hyphens, and within a word that is too long for a line."""
    lines = [""]
    for word in re.findall(r"[^ -]*[ -]|[^ -]+", legible(text)):
        is_too_long = measure_text(word.rstrip(), size) > width
        for piece in word if is_too_long else [word]:
            if lines[-1] and measure_text((lines[-1] + piece).rstrip(), size) > width:
                lines.append("")
            lines[-1] += piece
    if len(lines) > most_lines:
        lines[most_lines - 1 :] = [lines[most_lines - 1][:-1] + "…"]
    return [line.strip() for line in lines if line.strip()]


def write_svg(picture: Picture, written: set[str]) -> Markup:
    """Return an SVG element. It refers to a background that is in `written`, or else adds it."""
    background = _write_marks(picture.background)
    key = "cmcp-" + blake2b(background.encode(), digest_size=6).hexdigest()
    background = f'<use href="#{key}"/>' if key in written else f'<g id="{key}">{background}</g>'
    written.add(key)
    box = picture.measure()
    return Markup(
        f'<svg class="picture" role="img" aria-label="{escape(legible(picture.title))}" '
        f'viewBox="{_join(box)}" style="--width: {box[2]:.0f}px" text-anchor="middle" '
        f'stroke-linejoin="round">{_write_marks(picture.underlay)}'
        f"{background}{_write_marks(picture.overlay)}</svg>"
    )


def _write_marks(marks: Iterable[Mark]) -> str:
    return "".join(_write_text(it) if isinstance(it, Label) else _write_outline(it) for it in marks)


def _write_outline(mark: Rect | Polyline) -> str:
    pen = mark.pen
    style = f'fill="{pen.fill}" stroke="{pen.color}" stroke-width="{pen.width:g}"'
    style += f' stroke-dasharray="{_join(pen.dashes)}"' if pen.dashes else ""
    style += f' opacity="{pen.opacity:g}"' if pen.opacity < 1 else ""
    if isinstance(mark, Polyline):
        path = _join(number for point in mark.points for number in point)
        return f'<path d="M{path}{"z" * (mark.points[0] == mark.points[-1])}" {style}/>'
    x, y, width, height, radius = _join((*mark.box, mark.radius)).split()
    return f'<rect x="{x}" y="{y}" width="{width}" height="{height}" rx="{radius}" {style}/>'


def _write_text(text: Label) -> str:
    x, y = text.centre
    style = f'font-size="{text.size:g}" fill="{text.color}"' + ' font-weight="bold"' * text.is_bold
    style += "" if text.is_upright else f' transform="rotate(-90 {_join(text.centre)})"'
    style += ' stroke="#fff" stroke-width="3" paint-order="stroke"' * text.has_halo
    lines = "".join(
        f'<text x="{x:.0f}" y="{y + drop:.0f}">{escape(line)}</text>'
        for line, drop in text.list_baselines()
    )
    return f"<g {style}>{lines}</g>"


def _join(numbers: Iterable[float]) -> str:
    return " ".join(f"{number:.1f}".removesuffix(".0") for number in numbers)
