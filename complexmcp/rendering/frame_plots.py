"""This module plots an episode's frames in a grid, with the calls that followed each."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from complexmcp.core.errors import ScenarioError
from complexmcp.core.trace import Call
from complexmcp.rendering.canvas import BLUE, GREY, INK, RED, make_panels
from complexmcp.rendering.frames import Frame, choose_frames, list_frames
from complexmcp.rendering.text import label

_MAX_FRAMES = 36
_MAX_LINES = 9
_COLUMNS = 3
_WIDTH_IN = 4
_LINE_PT = 11


def plot_frames(calls: Sequence[Call], title: str, ax: Axes | None) -> Figure:
    if not (frames := list_frames(calls)):
        raise ScenarioError("plot: the agent got no image in this episode, so it has no frames")
    shown = choose_frames(frames, _MAX_FRAMES)
    note = "Under each image are the calls that followed it. A ring marks where one pointed."
    if len(shown) < len(frames):
        note += f" {len(frames) - len(shown)} of the {len(frames)} frames are left out."
    columns = min(_COLUMNS, len(shown))
    rows = math.ceil(len(shown) / columns)
    shape = max((it.file.height / it.file.width for it in shown if it.file), default=0.5)
    lines = min(_MAX_LINES, max(len(each.actions) for each in shown))
    row_in = _WIDTH_IN * min(shape, 1.5) + 0.35 + lines * _LINE_PT / 72
    size_in = _WIDTH_IN * max(2, columns), 0.6 + rows * row_in
    panels = make_panels(ax, size_in, title, note, rows=rows, widths=[1] * columns)
    for axes, frame in zip(panels.axes, shown, strict=False):
        _draw_image(axes, frame)
        _write_actions(axes, frame)
    for axes in panels.axes[len(shown) :]:
        axes.set_axis_off()
    return panels.figure


def _draw_image(axes: Axes, frame: Frame) -> None:
    origin, call = frame.origin, frame.origin.call
    title = f"Frame {frame.number}, from call {origin.number} at {call.ended_s:.0f} s"
    title += f": {label(call.fault, 20)}" if call.fault else ""
    axes.set_title(title, fontsize=8.5, color=RED if call.fault else INK)
    axes.set(xticks=[], yticks=[], anchor="NW")
    axes.spines[:].set(visible=True, color=GREY)
    if not (file := frame.file):
        axes.text(0.5, 0.5, "not a readable PNG, JPEG, GIF or WebP image", ha="center", color=GREY)
        return
    axes.imshow(np.asarray(file.decode()), extent=(0, file.width, file.height, 0))
    for action in frame.actions:
        if point := action.find_point(file):
            colour = RED if action.problem else BLUE
            x, y = point[0] * file.width, point[1] * file.height
            for edge, width in (("white", 3.5), (colour, 1.8)):
                axes.plot(
                    x, y, "o", ms=11, mfc="none", mec=edge, mew=width, scalex=False, scaley=False
                )
            axes.annotate(
                str(action.number),
                (x, y),
                (7, 6),
                textcoords="offset points",
                color="white",
                fontsize=7,
                bbox={"boxstyle": "round,pad=0.15", "color": colour},
                in_layout=False,
            )


def _write_actions(axes: Axes, frame: Frame) -> None:
    lines = []
    for each in frame.actions:
        problem = f" ({label(each.problem, 26)})" if each.problem else ""
        text = label(f"{each.number}. {each.call.tool} {each.arguments}", 58 - len(problem))
        lines.append((text + problem, RED if problem else INK))
    if len(lines) > _MAX_LINES:
        lines[_MAX_LINES - 1 :] = [(f"and {len(lines) - _MAX_LINES + 1} more calls", GREY)]
    axes.set_xlabel("\n".join(" " for _ in lines), size=_LINE_PT / 1.2)  # This makes room for them.
    for row, (text, colour) in enumerate(lines, 1):
        place = 0, -row * _LINE_PT
        axes.annotate(
            text,
            (0, 0),
            place,
            "axes fraction",
            "offset points",
            color=colour,
            size=8,
            in_layout=False,
        )
