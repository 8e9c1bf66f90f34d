"""This module plots a task: its golden DAG, a step to a row as in a commit graph."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import count
from typing import Any, NamedTuple, TypeAlias

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator

from complexmcp.rendering.canvas import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PALE,
    RED,
    make_panels,
    use_plot_style,
)
from complexmcp.rendering.text import label

Link: TypeAlias = tuple[str, str, str]
"""An edge's producer, consumer and kind."""

_EDGES: dict[str, dict[str, Any]] = {
    "data": {"color": GREY, "linewidth": 1.1},
    "state": {"color": INK, "linewidth": 1.2, "linestyle": "--"},
    "control": {"color": GREEN, "linewidth": 1.6, "linestyle": ":"},
    "violated": {"color": RED, "linewidth": 2.6},
}
_STEPS: dict[bool, dict[str, Any]] = {
    False: {"label": "read", "marker": "o", "markersize": 7, "color": BLUE},
    True: {"label": "write", "marker": "s", "markersize": 7, "color": ORANGE},
}


class StepNode(NamedTuple):
    """A step node is what the plot shows of a step."""

    id: str
    tool: str
    writes: bool


def plot_steps(
    nodes: Sequence[StepNode], links: Sequence[Link], title: str, ax: Axes | None
) -> Figure:
    lanes = assign_step_lanes([node.id for node in nodes], links)
    width = max([3, *(lane + 1 for lane in lanes.values())])
    with use_plot_style():
        panels = make_panels(ax, (4.6 + 0.22 * width, 1 + measure_rows_in(len(nodes))), title)
        (axes,) = panels.axes
        if not nodes:
            axes.text(0.5, 0.5, "This task has no golden path.", ha="center")
            axes.set_axis_off()
            return panels.figure
        handles = draw_edges(axes, links, lanes)
        for writes, style in _STEPS.items():
            if rows := [row for row, node in enumerate(nodes) if node.writes == writes]:
                handles += axes.plot([lanes[nodes[r].id] for r in rows], rows, ls="", **style)
        axes.set_yticks(range(len(nodes)), [label(node.tool) for node in nodes], fontsize=8)
        axes.set(xticks=[], xlim=(-0.7, width - 0.3), ylim=(len(nodes) - 0.4, -0.6))
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        panels.add_legend("right center", handles=handles, fontsize=8)
    return panels.figure


def plot_skills(skills: Sequence[str], title: str, ax: Axes | None) -> Figure:
    """Plot how many cases a job has of each skill, given each case's skill."""
    counts = Counter(sorted(skills))
    note = "A job has no graph of steps, so this shows its cases."
    with use_plot_style():
        panels = make_panels(ax, (7, 1.6 + 0.28 * len(counts)), title, note)
        (axes,) = panels.axes
        axes.barh(range(len(counts)), list(counts.values()), color=BLUE)
        label_skills(axes, counts)
    return panels.figure


def label_skills(axes: Axes, skills: Collection[str]) -> None:
    """Label a bar chart of cases that has a row for each skill."""
    axes.set_yticks(range(len(skills)), [*map(label, skills)])
    axes.set_xlabel("cases")
    axes.invert_yaxis()
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def measure_rows_in(steps: int) -> float:
    """Return the height that a row for each step takes, in inches."""
    return (0.28 if steps < 20 else 0.2) * steps


def assign_step_lanes(steps: Sequence[str], links: Sequence[Link]) -> dict[str, int]:
    """Return each step's lane. It is held to the last consumer, so no edge crosses a step."""
    rows = {step: row for row, step in enumerate(steps)}
    last_row = dict(rows)
    for producer, consumer, _ in links:
        last_row[producer] = max(last_row[producer], rows[consumer])
    lanes: dict[str, int] = {}
    for step, row in rows.items():
        held = {lane for earlier, lane in lanes.items() if last_row[earlier] > row}
        inherited = {lanes[producer] for producer, consumer, _ in links if consumer == step} - held
        lanes[step] = min(inherited) if inherited else next(n for n in count() if n not in held)
    return lanes


def draw_edges(axes: Axes, links: Sequence[Link], lanes: dict[str, int]) -> list[Line2D]:
    """Draw the edges over a rule for each step's row, and return their entries for a legend."""
    rows = {step: row for row, step in enumerate(lanes)}
    for *ends, kind in links:
        (x0, y0), (x1, y1) = ((lanes[step], rows[step]) for step in ends)
        bend = 0.6 * ((x1 > x0) - (x1 < x0))
        line = Path(
            [(x0, y0), (x0, y1 - 0.6), (x0, y1), (x0 + bend, y1), (x1, y1)],
            [Path.MOVETO, Path.LINETO, Path.CURVE3, Path.CURVE3, Path.LINETO],
        )
        layer = 1.5 if kind == "violated" else 1
        axes.add_patch(PathPatch(line, fill=False, zorder=layer, gid=kind, **_EDGES[kind]))
    for row in rows.values():
        axes.axhline(row, color=PALE, linewidth=0.5, zorder=0)
    used = [kind for kind in _EDGES if any(link[2] == kind for link in links)]
    return [Line2D([], [], label=f"{kind} edge", **_EDGES[kind]) for kind in used]
