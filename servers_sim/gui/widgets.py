"""A widget is a box on the screen. The same list of them is drawn, hit-tested and described."""

from collections.abc import Sequence
from dataclasses import dataclass
from textwrap import wrap
from typing import Any, Literal, NamedTuple

from complexmcp.authoring import Drawing, Image

WIDTH, HEIGHT = 960, 640
CHARACTER_PX = 8.4
"""The room that a character of ordinary text is given."""
LINE_PX = 19

Role = Literal[
    "bar", "panel", "dialog", "title", "heading", "text", "detail", "tab", "button", "field",
    "select", "option", "header", "row", "scrollbar", "alert", "status", "banner",
]  # fmt: skip
_DECORATION = ("bar", "panel", "scrollbar")
_INK, _GREY, _RULE, _WHITE = "#1c2128", "#59636e", "#c4cbd3", "#ffffff"
_NOTICE_COLOURS = {
    "alert": ("#fde7e7", "#a31515"),
    "status": ("#ddf4e2", "#14602b"),
    "banner": ("#fff3c4", "#5f4700"),
}


class Box(NamedTuple):
    left: int
    top: int
    width: int
    height: int

    def contains(self, x: int, y: int) -> bool:
        return 0 <= x - self.left <= self.width and 0 <= y - self.top <= self.height


class Cell(NamedTuple):
    column: str
    text: str
    width: int


class Palette(NamedTuple):
    accent: str
    tint: str
    paper: str


@dataclass(frozen=True, slots=True)
class Widget:
    """A widget's `command` says what a click on it does. One with none is only there to be read."""

    role: Role
    label: str
    box: Box
    command: tuple[str, ...] = ()
    value: str = ""
    cells: tuple[Cell, ...] = ()
    options: tuple[str, ...] = ()
    is_primary: bool = False
    """Marks the current tab, or the button that Enter presses in a form."""

    @property
    def key(self) -> str:
        """Return what identifies it on its page, for as long as it has the focus."""
        return " ".join((self.role, *self.command))


@dataclass(frozen=True, slots=True)
class Frame:
    """A frame holds the widgets that take input, from back to front, and those under a dialog."""

    widgets: Sequence[Widget]
    dimmed: Sequence[Widget]
    palette: Palette
    focus: str
    is_selected: bool

    @property
    def focused(self) -> Widget | None:
        return next((each for each in self.widgets if each.key == self.focus), None)

    def hit(self, x: int, y: int) -> Widget | None:
        """Return the frontmost widget at a point."""
        return next((each for each in reversed(self.widgets) if each.box.contains(x, y)), None)

    def describe(self) -> list[dict[str, Any]]:
        """Return what a reader learns from the picture, widget by widget."""
        return [
            {
                "role": each.role,
                "label": each.label,
                "value": each.value,
                "cells": {cell.column: cell.text for cell in each.cells},
                "box": list(each.box),
                "is_focused": each.key == self.focus,
                "is_selected": each.key == self.focus and self.is_selected,
            }
            for each in self.widgets
            if each.role not in _DECORATION and not self._is_under_menu(each)
        ]

    def _is_under_menu(self, widget: Widget) -> bool:
        left, top, _, height = widget.box
        front = self.hit(left + 10, top + height // 2)
        return widget.role != "option" and front is not None and front.role == "option"

    def draw(self) -> Image:
        painter = _Painter(self)
        for widget in self.dimmed:
            painter.paint(widget)
        painter.is_dim = False
        for widget in self.widgets:
            painter.paint(widget)
        return painter.drawing.finish(self.describe())


def fit(text: str, width: int, lines: int = 1) -> str:
    """Return the text, cut short if it would not fit a box of this width."""
    if count_lines(text, width) <= lines:
        return text
    return " ".join(_wrap(text, width)[:lines])[:-1] + "…"


def count_lines(text: str, width: int) -> int:
    return len(_wrap(text, width))


def _wrap(text: str, width: int) -> list[str]:
    room = _count_characters(width)
    return [text] if len(text) <= room else wrap(text, room)


def _count_characters(width: int) -> int:
    return int((width - 14) / CHARACTER_PX)


class _Painter:
    """The painter adds widgets to a drawing, in darker colours while they are under a dialog."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.is_dim = bool(frame.dimmed)
        self.drawing = Drawing(WIDTH, HEIGHT, self._shade(frame.palette.paper))

    def paint(self, widget: Widget) -> None:
        accent, tint, _ = self.frame.palette
        left, top, width, height = box = widget.box
        has_focus = widget.key == self.frame.focus and not self.is_dim
        match widget.role:
            case "bar" | "panel" | "scrollbar":
                self._rect(box, tint if widget.role == "panel" else accent)
            case "dialog":
                self._rect(box, _WHITE, accent, radius=8)
                self._text(left + 24, top + 32, widget.label, size=18, is_bold=True)
            case "tab" | "button":
                fill, ink = (accent, _WHITE) if widget.is_primary else (_WHITE, accent)
                self._rect(box, fill, accent if widget.role == "button" else None, radius=5)
                x, y = left + width // 2, top + height // 2
                self.drawing.text(x, y, widget.label, colour=self._shade(ink), align="centre")
            case "field" | "select":
                self._paint_field(widget, has_focus)
            case "header" | "row":
                self._paint_row(widget)
            case _:
                self._paint_text(widget)
        if has_focus:
            ring = left - 2, top - 2, width + 4, height + 4
            self.drawing.rect(*ring, outline="#e08600", thickness=2, radius=5)

    def _paint_text(self, widget: Widget) -> None:
        left, top, width, height = box = widget.box
        label, middle = widget.label, top + height // 2
        match widget.role:
            case "title":
                self._text(left, middle, label, _WHITE, size=17, is_bold=True)
            case "heading":
                self._text(left, middle, label, size=20, is_bold=True)
            case "detail":
                self._text(left, middle, label, _GREY)
                self._text(left + 140, middle, widget.value)
            case "option":
                self._rect(box, self.frame.palette.tint, _GREY)
                self._text(left + 10, middle, label)
            case "alert" | "status" | "banner":
                fill, ink = _NOTICE_COLOURS[widget.role]
                self._rect(box, fill, ink, radius=4)
                self._paragraph(left + 10, middle, label, width, ink)
            case _:
                self._paragraph(left, middle, label, width)

    def _paint_row(self, widget: Widget) -> None:
        left, top, _, height = widget.box
        is_header = widget.role == "header"
        self._rect(widget.box, self.frame.palette.tint if is_header else _WHITE, _RULE)
        for cell in widget.cells:
            if is_header:
                self._text(left + 8, top + height // 2, cell.text, is_bold=True)
            else:
                self._paragraph(left + 8, top + height // 2, cell.text, cell.width)
            left += cell.width

    def _paint_field(self, widget: Widget, has_focus: bool) -> None:
        left, top, width, height = widget.box
        middle, right = top + height // 2, left + width
        shown = widget.value[-_count_characters(width - 20) :]
        end = left + 9 + round(len(shown) * 8.43)
        self._text(left, top - 13, widget.label, _GREY)
        self._rect(widget.box, _WHITE, _GREY, radius=4)
        if widget.role == "select":
            arrow = (right - 24, middle - 3), (right - 12, middle - 3), (right - 18, middle + 5)
            self.drawing.polygon(arrow, _INK)
        elif has_focus and self.frame.is_selected and shown:
            self._rect(Box(left + 7, top + 6, end - left - 5, height - 12), "#b3d4fc")
        elif has_focus:
            self.drawing.line([(end + 1, top + 7), (end + 1, top + height - 7)], _INK)
        self.drawing.text(left + 9, middle, shown, colour=self._shade(_INK), font="mono")

    def _rect(self, box: Box, fill: str, outline: str | None = None, radius: int = 0) -> None:
        outline = outline and self._shade(outline)
        self.drawing.rect(*box, fill=self._shade(fill), outline=outline, radius=radius)

    def _paragraph(self, x: int, middle: int, text: str, width: int, ink: str = _INK) -> None:
        lines = _wrap(text, width)
        for number, line in enumerate(lines):
            self._text(x, middle + (2 * number + 1 - len(lines)) * LINE_PX // 2, line, ink)

    def _text(
        self, x: int, y: int, text: str, ink: str = _INK, *, size: int = 14, is_bold: bool = False
    ) -> None:
        colour = self._shade(ink)
        self.drawing.text(x, y, text, size=size, colour=colour, font="bold" if is_bold else "sans")

    def _shade(self, colour: str) -> str:
        if not self.is_dim:
            return colour
        return "#" + bytes(part * 3 // 5 for part in bytes.fromhex(colour[1:])).hex()
