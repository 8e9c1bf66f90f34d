"""How a call is drawn: by what became of it, in a colour and a shape that each tell it alone."""

from collections.abc import Iterable
from typing import Any

from matplotlib.lines import Line2D

from complexmcp.reports.canvas import BLUE, GREY, INK, ORANGE, RED
from complexmcp.scoring.entries import Entry

MARKS: dict[str, dict[str, Any]] = {
    "achieved a step": {"color": BLUE, "marker": "o", "markersize": 5},
    "hit by a fault": {"color": RED, "marker": "X", "markersize": 7, "markeredgewidth": 0},
    "other error": {"color": ORANGE, "marker": "s", "markersize": 4.5},
    "other reply": {"color": GREY, "marker": "d", "markersize": 4.5},
    "premature retry": {"color": INK, "marker": "o", "markersize": 10, "fillstyle": "none"},
}


def marks_of(entry: Entry) -> list[str]:
    """The first says what became of the call."""
    if entry.call.fault_hit:
        fate = "hit by a fault"
    elif entry.achieves:
        fate = "achieved a step"
    else:
        fate = "other error" if entry.call.is_error else "other reply"
    return [fate, "premature retry"] if entry.premature else [fate]


def legend_of(entries: Iterable[Entry]) -> list[Line2D]:
    used = {mark for entry in entries for mark in marks_of(entry)}
    return [Line2D([], [], ls="", label=name, **MARKS[name]) for name in MARKS if name in used]
