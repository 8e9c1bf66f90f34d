"""A layout places widgets from the top down. The seed decides their order, sides and colours."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from complexmcp.authoring import InitialState
from servers_sim.gui.state import Screen
from servers_sim.gui.widgets import (
    HEIGHT,
    LINE_PX,
    WIDTH,
    Box,
    Cell,
    Frame,
    Palette,
    Role,
    Widget,
    fit,
)

T = TypeVar("T")
Command = tuple[str, ...]

_PALETTES = (
    Palette("#1f5fa8", "#dfeaf7", "#f7f9fc"),
    Palette("#1b6b4a", "#dcefe5", "#f6faf7"),
    Palette("#6a3d9a", "#eae1f4", "#faf8fc"),
    Palette("#8a4513", "#f4e6d8", "#fcf9f5"),
    Palette("#34404d", "#e1e5ea", "#f5f6f8"),
)
_BAR_PX, _SIDE_PX, _MARGIN_PX, _CONTROL_PX, _FOOTER_PX = 44, 136, 20, 34, 46
_BANNER = "Planned maintenance: reports will be unavailable on Sunday from 02:00 to 04:00."


class Layout:
    """A layout collects the widgets of one frame."""

    def __init__(self, seeded: InitialState, screen: Screen) -> None:
        self._seeded, self._screen = seeded, screen
        rng = seeded.rng("gui", "look")
        self._palette = rng.pick(_PALETTES)
        self._side = rng.pick(("left", "right", "top"))
        self._has_buttons_right = rng.chance(0.5)
        self._row_px = rng.pick((30, 33, 36))
        self._left, self._top, self._width = _MARGIN_PX, _BAR_PX + 10, WIDTH - 2 * _MARGIN_PX
        self._widgets = [Widget("bar", "", Box(0, 0, WIDTH, _BAR_PX))]
        self._add("title", "Back Office", Box(_MARGIN_PX, 0, 200, _BAR_PX))
        self._menu: list[Widget] = []
        self._dimmed: list[Widget] = []
        self.last_first_row = 0
        """How far the page's table can scroll."""

    def shuffle(self, items: Sequence[T], purpose: str) -> list[T]:
        return self._seeded.rng("gui", purpose, self._screen.page).sample(items, len(items))

    def tabs(self, pages: Sequence[str], current: str) -> None:
        is_across = self._side == "top"
        left = WIDTH - _SIDE_PX if self._side == "right" else 0
        panel = (0, _BAR_PX, WIDTH, 48) if is_across else (left, _BAR_PX, _SIDE_PX, HEIGHT)
        self._add("panel", "", Box(*panel))
        for place, page in enumerate(self._seeded.rng("gui", "tabs").sample(pages, len(pages))):
            x, y = (20 + 126 * place, 7) if is_across else (left + 10, 14 + 46 * place)
            box = Box(x, _BAR_PX + y, 116, _CONTROL_PX)
            tab = Widget("tab", page.title(), box, ("open", page, ""), is_primary=page == current)
            self._widgets.append(tab)
        self._top += 48 * is_across
        self._left += _SIDE_PX * (self._side == "left")
        self._width -= _SIDE_PX * (not is_across)
        if self._screen.has_banner:
            self._add("banner", _BANNER, self._take(36, gap=8))

    def heading(self, text: str) -> None:
        self._add("heading", text, self._take(36))

    def text(self, text: str) -> None:
        self._add("text", text, self._take(40))

    def details(self, values: Mapping[str, str]) -> None:
        half, shuffled = self._width // 2, self.shuffle([*values], "details")
        for start in range(0, len(shuffled), 2):
            line = self._take(26, gap=0)
            for place, label in enumerate(shuffled[start : start + 2]):
                box = line._replace(left=line.left + place * half, width=half)
                value = fit(values[label], half - 130)
                self._widgets.append(Widget("detail", label, box, value=value))
        self._top += 12

    def field(
        self, label: str, initial: str = "", *, role: Role = "field", options: Sequence[str] = ()
    ) -> str:
        """Add a field, and return its value. A text field's options are offered as it is typed."""
        self._top += 24
        box = self._take(_CONTROL_PX, gap=12)._replace(width=340)
        value = dict(self._screen.entries).get(label, initial)
        field = Widget(role, label, box, ("focus", label), value, options=tuple(options))
        self._widgets.append(field)
        if field.key == self._screen.focus and self._screen.is_menu_open:
            typed = value.strip().casefold() if role == "field" else ""
            offered = [each for each in options if typed in each.casefold() != typed]
            for place, option in enumerate(offered[:6]):
                below = Box(box.left, box.top + box.height + 3 + 30 * place, box.width, 30)
                self._menu.append(Widget("option", option, below, ("choose", label, option)))
        return value

    def buttons(self, commands: Mapping[str, Command], primary: str = "") -> None:
        self._top += 4
        self._place_buttons(self._take(_CONTROL_PX, gap=14), commands, primary)

    def error(self) -> None:
        if self._screen.error:
            self._add("alert", fit(self._screen.error, self._width, 2), self._take(46))

    def table(
        self,
        columns: Mapping[str, int],
        rows: Sequence[tuple[Command, Mapping[str, str]]],
        lines: int = 1,
    ) -> None:
        """Fill the rest of the page with rows, in columns that are at least so wide."""
        spare = (self._width - 12 - sum(columns.values())) // len(columns)
        widths = {name: columns[name] + spare for name in self.shuffle([*columns], "columns")}
        height = self._row_px + (lines - 1) * LINE_PX

        def add(role: Role, command: Command, texts: Mapping[str, str], height: int) -> None:
            cells = (Cell(name, fit(texts[name], px, lines), px) for name, px in widths.items())
            box = self._take(height, gap=0)._replace(width=self._width - 12)
            self._widgets.append(Widget(role, "", box, command, cells=tuple(cells)))

        add("header", (), {name: name for name in widths}, 30)
        top, room = self._top, (HEIGHT - _FOOTER_PX - 26 - self._top) // height
        self.last_first_row = max(0, len(rows) - room)
        first = min(self._screen.first_row, self.last_first_row)
        shown = rows[first : first + room]
        for command, texts in shown:
            add("row", command, texts, height)
        if self.last_first_row:
            per_row = room * height / len(rows)
            x, y = self._left + self._width - 8, top + round(first * per_row)
            self._add("scrollbar", "", Box(x, y, 7, max(8, round(room * per_row))))
        count = f"Rows {first + 1} to {first + len(shown)} of {len(rows)}" if rows else "No rows"
        more = ". Scroll for more." if first < self.last_first_row else ""
        self._add("text", count + more, self._take(26))

    def notices(self) -> None:
        for place, notice in enumerate(self._screen.notices):
            box = Box(self._left + 380 * place, HEIGHT - _FOOTER_PX, 370, 36)
            self._add("status", notice, box)

    def dialog(self, title: str, text: str, commands: Mapping[str, Command]) -> None:
        """Dim all that is there so far, and put a dialog in front of it."""
        self._dimmed += self._widgets
        self._widgets, self._menu = [], []
        rng = self._seeded.rng("gui", "dialog", title)
        left, top = rng.between(160, 320), rng.between(150, 280)
        self._add("dialog", title, Box(left, top, 480, 190))
        self._add("text", text, Box(left + 24, top + 54, 432, 66))
        self._place_buttons(Box(left + 24, top + 134, 432, _CONTROL_PX), commands, "")

    def finish(self) -> Frame:
        widgets, screen = self._widgets + self._menu, self._screen
        return Frame(widgets, self._dimmed, self._palette, screen.focus, screen.is_selected)

    def _place_buttons(self, line: Box, commands: Mapping[str, Command], primary: str) -> None:
        widths = {label: 36 + 8 * len(label) for label in self.shuffle([*commands], "buttons")}
        spare = line.width + 14 - sum(width + 14 for width in widths.values())
        left = line.left + spare * self._has_buttons_right
        for label, width in widths.items():
            box = line._replace(left=left, width=width)
            button = Widget("button", label, box, commands[label], is_primary=label == primary)
            self._widgets.append(button)
            left += width + 14

    def _take(self, height: int, gap: int = 6) -> Box:
        box = Box(self._left, self._top, self._width, height)
        self._top += height + gap
        return box

    def _add(self, role: Role, label: str, box: Box) -> None:
        self._widgets.append(Widget(role, label, box))
