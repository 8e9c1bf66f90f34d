"""These tools drive the application. Each action's reply is a screenshot, and nothing else."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field

from complexmcp.authoring import Image, Record, SimServer, Slow, tool
from servers_sim.gui.widgets import HEIGHT, WIDTH
from servers_sim.gui.window import KEYS, Window


class Screenshot(Record):
    screen: Image


class Node(Record):
    role: str
    label: str
    value: str
    cells: dict[str, str]
    box: list[int]
    is_focused: bool
    is_selected: bool


class Tree(Record):
    nodes: tuple[Node, ...]


class Gui(SimServer):
    """The back-office application's window, with a pointer and a keyboard."""

    standalone = True
    per_minute = 600

    @tool
    def gui_screenshot(
        self, wait_s: Annotated[float, Field(ge=0, le=60), "Seconds to wait first."] = 0
    ) -> Slow[Screenshot]:
        """See the back-office application's screen, which is 960 by 640 pixels."""
        yield wait_s
        return Screenshot(screen=Window(self.world).frame.draw())

    @tool(writes=True)
    def gui_click(
        self,
        x: Annotated[int, Field(ge=0, lt=WIDTH), "Pixels from the left."],
        y: Annotated[int, Field(ge=0, lt=HEIGHT), "Pixels from the top."],
    ) -> Screenshot:
        """Click on a point of the screen, and see the screen afterwards."""
        return self._act(lambda window: window.click(x, y))

    @tool(writes=True)
    def gui_type(
        self,
        text: Annotated[str, Field(min_length=1, max_length=200), "A newline presses Enter."],
    ) -> Screenshot:
        """Type at the end of the focused field, or over its selected text, and see the screen.

        Click on a field to focus it, and press ctrl+a to select its text.
        """
        return self._act(lambda window: window.type(text))

    @tool(writes=True)
    def gui_key(
        self, key: Annotated[str, Field(max_length=20), f"One of {', '.join(KEYS)}."]
    ) -> Screenshot:
        """Press a key, and see the screen afterwards."""
        return self._act(lambda window: window.press(key))

    @tool(writes=True)
    def gui_scroll(
        self, direction: Literal["up", "down"], rows: Annotated[int, Field(ge=1, le=1000)] = 6
    ) -> Screenshot:
        """Scroll the list on the screen by some rows, and see the screen afterwards."""
        return self._act(lambda window: window.scroll(rows if direction == "down" else -rows))

    @tool
    def gui_accessibility_tree(self) -> Tree:
        """List the screen's widgets as text. Each box is left, top, width and height, in pixels."""
        return Tree(nodes=tuple(Node(**each) for each in Window(self.world).frame.describe()))

    def _act(self, action: Callable[[Window], None]) -> Screenshot:
        window = Window(self.world)
        action(window)
        window.screen = replace(window.screen, submits_twice=False)
        window.save()
        return Screenshot(screen=window.frame.draw())
