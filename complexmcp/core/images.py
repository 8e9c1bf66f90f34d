"""An image is a list of shapes, which becomes pixels only when someone looks at it.

Traces, digests and stores hold the shapes, so they are the same on every machine.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from pydantic_core import CoreSchema, core_schema

from complexmcp.core.values import Json

Font: TypeAlias = Literal["sans", "bold", "mono", "serif"]
Point: TypeAlias = tuple[float, float]


@dataclass(frozen=True, slots=True)
class Image:
    """An image is a field of a tool's reply. The agent gets it as an MCP image block."""

    width: int
    height: int
    background: str
    shapes: tuple[tuple[Any, ...], ...]
    facts: Json = None
    """What a reader learns from it. Only reference solutions and scoring are told this."""
    skew_deg: float = 0
    noise: float = 0
    noise_seed: int = 0

    @classmethod
    def __get_pydantic_core_schema__(cls, _source: object, _handler: object) -> CoreSchema:
        return core_schema.any_schema()  # A true reply has the facts here, which may be anything.

    @classmethod
    def __get_pydantic_json_schema__(cls, _schema: object, _handler: object) -> dict[str, str]:
        return {"type": "string", "description": "Stands for one of the reply's images, in order."}


def read_image(data: Json) -> Image:
    """Return the image whose fields a trace holds as JSON."""
    shapes = tuple((kind, tuple(points), *rest) for kind, points, *rest in data["shapes"])
    return Image(**data | {"shapes": shapes})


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
        thickness: int = 1,
        radius: int = 0,
    ) -> None:
        box = _round([(left, top), (left + width, top + height)])
        self._shapes.append(("rect", box, fill, outline, thickness, radius))

    def ellipse(
        self,
        left: float,
        top: float,
        width: float,
        height: float,
        *,
        fill: str | None = None,
        outline: str | None = None,
        thickness: int = 1,
    ) -> None:
        box = _round([(left, top), (left + width, top + height)])
        self._shapes.append(("ellipse", box, fill, outline, thickness))

    def line(self, points: Iterable[Point], colour: str = "#000000", thickness: int = 1) -> None:
        self._shapes.append(("line", _round(points), colour, thickness))

    def polygon(self, points: Iterable[Point], fill: str, outline: str | None = None) -> None:
        self._shapes.append(("polygon", _round(points), fill, outline))

    def text(
        self,
        x: float,
        y: float,
        text: str,
        *,
        size: int = 14,
        colour: str = "#000000",
        font: Font = "sans",
        align: Literal["left", "centre", "right"] = "left",
    ) -> None:
        """Write one line of text, whose middle is at the height `y`."""
        self._shapes.append(("text", _round([(x, y)]), text, size, colour, font, align))

    def finish(
        self, facts: Json = None, *, skew_deg: float = 0, noise: float = 0, noise_seed: int = 0
    ) -> Image:
        """Return the image. A skew, and noise from 0 to 1, make it look like a scan."""
        size = self.width, self.height
        return Image(*size, self._background, (*self._shapes,), facts, skew_deg, noise, noise_seed)


def _round(points: Iterable[Point]) -> tuple[int, ...]:
    return tuple(round(value) for point in points for value in point)
