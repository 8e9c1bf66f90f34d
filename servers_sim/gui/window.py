"""The window turns clicks and keys into changes to the screen, and into calls of the ERP."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

from complexmcp.authoring import ToolError, World
from servers_sim.erp import Erp, Tier, Wanted, products
from servers_sim.gui.pages import lay_out
from servers_sim.gui.state import Screen, get_screen, get_staff_code, screens
from servers_sim.gui.widgets import Frame, Widget

KEYS = (
    "enter", "tab", "shift+tab", "escape", "backspace", "delete", "ctrl+a", "space",
    "up", "down", "pageup", "pagedown", "home", "end",
)  # fmt: skip
_SCROLLS = {"up": -1, "down": 1, "pageup": -6, "pagedown": 6, "home": -10_000, "end": 10_000}
_ALIASES = {"return": "enter", "esc": "escape", "control+a": "ctrl+a", "cmd+a": "ctrl+a"}
_MAX_CHARACTERS = 100


class Window:
    """A window handles one action. The screen's state is kept only if it is saved."""

    def __init__(self, world: World) -> None:
        self._world = world
        self.screen = get_screen(world)

    @property
    def frame(self) -> Frame:
        return lay_out(self._world, self.screen).finish()

    def save(self) -> None:
        self._world[screens].update(self.screen.screen_id, **vars(self.screen))

    def click(self, x: int, y: int) -> None:
        widget = self.frame.hit(x, y)
        if widget and widget.command:
            self._activate(widget)
        else:
            self._change(focus="", is_menu_open=False)

    def type(self, text: str) -> None:
        for part in filter(None, re.split(r"([\n\t])", text)):
            if part in "\n\t":
                self.press("enter" if part == "\n" else "tab")
            elif (field := self.frame.focused) and field.role == "field":
                kept = "" if self.screen.is_selected else field.value
                self._enter(field.label, kept + "".join(filter(str.isprintable, part)), True)
            elif field and field.role == "select":
                matches = (each for each in field.options if each.startswith(part.casefold()))
                self._enter(field.label, next(matches, field.value))

    def press(self, name: str) -> None:
        key = re.sub(r"[\s_]|arrow", "", name.casefold())
        key, frame = _ALIASES.get(key, key), self.frame
        if key not in KEYS:
            raise ToolError(400, f"There is no such key. Choose from {', '.join(KEYS)}.")
        focused = frame.focused
        if key == "escape":
            self._close()
        elif key in ("tab", "shift+tab"):
            self._move_focus(frame, 1 if key == "tab" else -1)
        elif focused and focused.role in ("field", "select"):
            self._press_in(focused, key)
        elif focused and key in ("enter", "space"):
            self._activate(focused)
        elif key in _SCROLLS:
            self.scroll(_SCROLLS[key])

    def scroll(self, rows: int) -> None:
        layout = lay_out(self._world, self.screen)
        if not layout.finish().dimmed:
            last = layout.last_first_row
            self._change(first_row=min(max(min(self.screen.first_row, last) + rows, 0), last))

    def _press_in(self, field: Widget, key: str) -> None:
        label, value, options = field.label, field.value, field.options
        match field.role, key:
            case "select", "enter" if self.screen.is_menu_open:
                self._change(is_menu_open=False)
            case _, "enter":
                for each in self.frame.widgets:
                    if each.role == "button" and each.is_primary:
                        self._activate(each)
            case "select", "space":
                self._activate(field)
            case "select", "up" | "down":
                place = min(max(options.index(value) + _SCROLLS[key], 0), len(options) - 1)
                self._enter(label, options[place], self.screen.is_menu_open)
            case "field", "space":
                self.type(" ")
            case "field", "ctrl+a":
                self._change(is_selected=True)
            case "field", "backspace" | "delete":
                kept = value[:-1] if key == "backspace" else value
                self._enter(label, "" if self.screen.is_selected else kept, True)
            case _ if key in _SCROLLS:
                self.scroll(_SCROLLS[key])

    def _activate(self, widget: Widget) -> None:
        match widget.command:
            case "open", page, subject:
                self._open(page, subject)
            case "focus", _:
                was_open = self.screen.is_menu_open and self.screen.focus == widget.key
                opens = widget.role == "select" and not was_open
                self._change(focus=widget.key, is_selected=False, is_menu_open=opens)
            case "choose", label, option:
                self._enter(label, option)
            case "ask", command:
                self._change(dialog=command, focus="", error="")
            case ("close",):
                self._close()
            case (command,):
                fields = {it.label: it.value.strip() for it in self.frame.widgets}
                try:
                    self._submit(command, fields)
                except ToolError as refusal:
                    self._change(error=refusal.message, dialog="", is_menu_open=False)

    def _submit(self, command: str, fields: dict[str, str]) -> None:
        """Carry out a form or a dialog. A `ToolError` is a message for the screen."""
        erp, key = Erp(self._world), self.screen.subject
        match command:
            case "sign_in":
                if fields["Staff code"] != get_staff_code(self._world.seeded):
                    raise ToolError(401, "That staff code is not right.")
                self._change(is_signed_out=False, entries=(), focus="", error="")
            case "place_order":
                lines = [self._read_line(fields)]
                placed = [erp.place_order(key, lines)]
                if self.screen.submits_twice:
                    with suppress(ToolError):  # The first may have taken the last of the stock.
                        placed.append(erp.place_order(key, lines))
                self._open("customer", key, *(f"Order {it.order_id} was placed." for it in placed))
            case "set_tier":
                erp.set_customer_tier(key, cast("Tier", fields["Tier"]))
                self._open("customer", key, "The tier was saved.")
            case "set_price":
                erp.set_price(key, _read_price(fields["Price"]))
                self._open("product", key, "The price was saved.")
            case "mark_paid":
                erp.mark_order_paid(key)
                self._open("order", key, f"Order {key} was marked as paid.")
            case "cancel_order":
                customer_id = erp.cancel_order(key).customer_id
                self._open("customer", customer_id, f"Order {key} was cancelled.")

    def _read_line(self, fields: dict[str, str]) -> Wanted:
        wanted, quantity = fields["Product"].casefold(), fields["Quantity"]
        everything = self._world[products]
        found = [it for it in everything if wanted in (it.name.casefold(), it.product_id.lower())]
        if not found:
            raise ToolError(422, "Product: enter a product's full name, or choose one as you type.")
        if not (re.fullmatch("[0-9]+", quantity) and 1 <= int(quantity) <= 10_000):
            raise ToolError(422, "Quantity: enter a whole number from 1 to 10000.")
        return Wanted(product_id=found[0].product_id, quantity=int(quantity))

    def _open(self, page: str, subject: str, *notices: str) -> None:
        old = self.screen
        due_s = self._world.time.now_s + old.next_load_s if old.next_load_s else old.loaded_at_s
        self.screen = Screen(
            screen_id=old.screen_id,
            page=page,
            subject=subject,
            notices=notices,
            has_banner=old.has_banner,
            loaded_at_s=due_s,
        )

    def _close(self) -> None:
        if self.screen.pop_up is not None:
            self._change(pop_up=None)
        else:
            self._change(dialog="", is_menu_open=False)

    def _move_focus(self, frame: Frame, step: int) -> None:
        """Move through the page's controls, and then through the tabs."""
        controls = [each for each in frame.widgets if each.command and each.role != "option"]
        keys = [each.key for each in sorted(controls, key=lambda each: each.role == "tab")]
        place = keys.index(frame.focus) + step if frame.focus in keys else min(step, 0)
        self._change(focus=keys[place % len(keys)], is_selected=True, is_menu_open=False)

    def _enter(self, label: str, value: str, is_menu_open: bool = False) -> None:
        entries = tuple((dict(self.screen.entries) | {label: value[:_MAX_CHARACTERS]}).items())
        self._change(entries=entries, is_selected=False, is_menu_open=is_menu_open, first_row=0)

    def _change(self, **fields: Any) -> None:
        self.screen = replace(self.screen, **fields)


def _read_price(text: str) -> float:
    if not (re.fullmatch(r"[0-9]+(\.[0-9]{1,2})?", text) and 0 < float(text) <= 100_000):
        raise ToolError(422, "Price: enter an amount from 0.01 to 100000, such as 12.50.")
    return float(text)
