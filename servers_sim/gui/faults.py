"""The application's own faults change the screen just before an action lands on it."""

from typing import Annotated, Any

from pydantic import Field

from complexmcp.authoring import CustomFault, FaultCall, World
from servers_sim.gui.pages import POP_UPS
from servers_sim.gui.state import Screen, get_screen, screens
from servers_sim.gui.window import Window


class SlowLoad(CustomFault, kind="gui_slow_load", recovery="retry", server="gui"):
    """The next page that is opened takes `load_s` seconds to appear."""

    load_s: Annotated[float, Field(gt=0, le=300)] = 12

    def on_request(self, call: FaultCall) -> None:
        _change(call, next_load_s=self.load_s)


class PopUp(CustomFault, kind="gui_pop_up", recovery="retry", server="gui"):
    """A pop-up covers the page, and takes all input until it is closed."""

    def on_request(self, call: FaultCall) -> None:
        if _look(call).pop_up is None:
            _change(call, spoils=True, pop_up=call.rng.below(len(POP_UPS)))


class LayoutShift(CustomFault, kind="gui_layout_shift", recovery="retry", server="gui"):
    """A banner comes or goes, and moves the page under the pointer. Dialogs and tabs stay put."""

    def on_request(self, call: FaultCall) -> None:
        _change(call, has_banner=not _look(call).has_banner)


class SessionExpiry(CustomFault, kind="gui_session_expiry", recovery="retry", server="gui"):
    """The application asks for the staff code again, and forgets what was not saved."""

    def on_request(self, call: FaultCall) -> None:
        if not _look(call).is_signed_out:
            _change(
                call, spoils=True, is_signed_out=True, entries=(), focus="", dialog="", error=""
            )


class DoubleSubmit(CustomFault, kind="gui_double_submit", recovery="read_back", server="gui"):
    """An order form is sent twice. The next screen shows both orders, and one must be cancelled."""

    def on_request(self, call: FaultCall) -> None:
        if call.act(lambda world: _sends_order(world, call)):
            _change(call, submits_twice=True)


def _sends_order(world: World, call: FaultCall) -> bool:
    """Return whether the action presses the order form's button, or Enter in that form."""
    window, given = Window(world), call.arguments
    if call.tool == "gui_click":
        widget = window.frame.hit(given["x"], given["y"])
        return widget is not None and widget.command == ("place_order",)
    is_enter = given.get("key", "").casefold() in ("enter", "return", "space")
    return window.screen.page == "new_order" and (is_enter or "\n" in given.get("text", ""))


def _look(call: FaultCall) -> Screen:
    screen: Screen = call.act(get_screen)
    return screen


def _change(call: FaultCall, *, spoils: bool = False, **fields: Any) -> None:
    """Change the screen, unless the call only looks at it."""
    if call.writes:
        key = _look(call).screen_id
        call.act(lambda world: world[screens].update(key, **fields), spoils=spoils)
