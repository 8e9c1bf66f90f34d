"""An image is a list of shapes, which becomes pixels only when someone looks at it.

Traces, digests and stores hold the shapes, so they are the same on every machine.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias, get_args

from pydantic_core import CoreSchema, core_schema

from complexmcp.core.errors import did_you_mean
from complexmcp.core.values import Json

Font: TypeAlias = Literal["sans", "bold", "mono", "serif"]
Point: TypeAlias = tuple[float, float]
Box: TypeAlias = tuple[float, float, float, float]
"""Its left, top, width and height."""

MAX_SIDE = 4096
MAX_SHAPES = 20_000
_MAX_FONT_SIZE = 200
_FONTS = get_args(Font)
_ALIGNMENTS = ("left", "centre", "right")


@dataclass(frozen=True, slots=True)
class Image:
    """An image is a field of a tool's reply. The agent gets it as an MCP image block."""

    width: int
    height: int
    background: str
    shapes: tuple[tuple[Any, ...], ...]
    facts: Json = field(default=None, hash=False)
    """What a reader learns from it. Only reference solutions and scoring are told this."""
    skew_deg: float = 0
    noise: float = 0
    noise_seed: int = 0

    def __post_init__(self) -> None:
        if not all(type(it) is int and 0 < it <= MAX_SIDE for it in (self.width, self.height)):
            size = f"{self.width} by {self.height}"
            raise ValueError(f"an image's sides are whole numbers from 1 to {MAX_SIDE}, not {size}")
        if len(self.shapes) > MAX_SHAPES:
            raise ValueError(
                f"an image has at most {MAX_SHAPES:,} shapes, not {len(self.shapes):,}"
            )
        if not (0 <= self.noise <= 1 and abs(self.skew_deg) <= 360):
            raise ValueError("an image's noise runs from 0 to 1, and its skew from -360 to 360")

    @classmethod
    def __get_pydantic_core_schema__(cls, _source: object, _handler: object) -> CoreSchema:
        return core_schema.any_schema()  # A true reply has the facts here, which may be anything.

    @classmethod
    def __get_pydantic_json_schema__(cls, _schema: object, _handler: object) -> dict[str, str]:
        return {"type": "string", "description": "Stands for one of the reply's images, in order."}


def read_image(data: Json) -> Image:
    """Return the image whose fields are given as JSON, or raise a `ValueError` if it is unsound."""
    image = Image(**data)
    return replace(image, shapes=tuple(map(_read_shape, image.shapes)))


def _read_shape(shape: Json) -> tuple[Any, ...]:
    match shape:
        case "text", [int(), int()], str(), size, str(), font, align:
            _check_text(size, font, align)
        case "rect", [_, _, _, _], str() | None, str() | None, int(), int() | float():
            pass
        case ("ellipse", [_, _, _, _], _, _, int()) | ("line" | "polygon", list(), _, _):
            pass
        case _:
            raise ValueError(f"an image cannot have the shape {str(shape)[:80]}")
    kind, points, *style = shape
    return kind, tuple(points), *style


def _check_text(size: float, font: str, align: str) -> None:
    if not 1 <= size <= _MAX_FONT_SIZE:
        raise ValueError(f"a text's size runs from 1 to {_MAX_FONT_SIZE}, not {size}")
    if font not in _FONTS:
        raise ValueError(f"unknown font {font!r}; {did_you_mean(font, _FONTS)}")
    if align not in _ALIGNMENTS:
        raise ValueError(f"unknown alignment {align!r}; {did_you_mean(align, _ALIGNMENTS)}")


class Drawing:
    """A drawing collects an image's shapes, from back to front. Its units are pixels.

    Colours are written as `#rrggbb`. Coordinates are rounded, and text is never measured, so that
    nothing depends on the machine.
    """

    def __init__(self, width: int, height: int, background: str = "#ffffff") -> None:
        self.width, self.height = width, height
        self._background = background
        self._shapes: list[tuple[Any, ...]] = []

    def rect(
        self,
        left: float,
        top: float,
        width: float,
        height: float,
        *,
        fill: str | None = None,
        outline: str | None = None,
        thickness: float = 1,
        radius: int = 0,
    ) -> None:
        box = _round([(left, top), (left + width, top + height)])
        self._shapes.append(("rect", box, fill, outline, round(thickness), radius))

    def ellipse(
        self,
        left: float,
        top: float,
        width: float,
        height: float,
        *,
        fill: str | None = None,
        outline: str | None = None,
        thickness: float = 1,
    ) -> None:
        box = _round([(left, top), (left + width, top + height)])
        self._shapes.append(("ellipse", box, fill, outline, round(thickness)))

    def line(self, points: Iterable[Point], colour: str = "#000000", thickness: float = 1) -> None:
        self._shapes.append(("line", _round(points), colour, round(thickness)))

    def polygon(self, points: Iterable[Point], fill: str, outline: str | None = None) -> None:
        self._shapes.append(("polygon", _round(points), fill, outline))

    def text(
        self,
        x: float,
        y: float,
        text: str,
        *,
        size: float = 14,
        colour: str = "#000000",
        font: Font = "sans",
        align: Literal["left", "centre", "right"] = "left",
    ) -> None:
        """Write one line of text, whose middle is at the height `y`."""
        _check_text(size, font, align)
        point = round(x), round(y)
        self._shapes.append(("text", point, str(text), round(size), colour, font, align))

    def finish(
        self, facts: Json = None, *, skew_deg: float = 0, noise: float = 0, noise_seed: int = 0
    ) -> Image:
        """Return the image. A skew, and noise from 0 to 1, make it look like a scan."""
        size = self.width, self.height
        return Image(*size, self._background, (*self._shapes,), facts, skew_deg, noise, noise_seed)


def _round(points: Iterable[Point]) -> tuple[int, ...]:
    return tuple(round(value) for point in points for value in point)
