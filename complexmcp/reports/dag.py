"""The golden DAG, a step to a row as in a commit graph, beside the agent's path through it."""

from itertools import count
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator

from complexmcp.reports.call_marks import MARKS, legend_of, marks_of
from complexmcp.reports.canvas import BLUE, GREEN, GREY, INK, PALE, RED, canvas
from complexmcp.reports.legible import label
from complexmcp.scoring.review import Review
from complexmcp.tasks.task import Task

_EDGES: dict[str, dict[str, Any]] = {
    "data": {"color": GREY, "linewidth": 1.1},
    "state": {"color": INK, "linewidth": 1.2, "linestyle": "--"},
    "control": {"color": GREEN, "linewidth": 1.6, "linestyle": ":"},
    "violated": {"color": RED, "linewidth": 2.6},
}
_NOT_ACHIEVED: dict[str, Any] = {"marker": "o", "color": INK, "markerfacecolor": "white"}
_TOO_EARLY: dict[str, Any] = {"marker": "s", "color": RED, "markersize": 12, "fillstyle": "none"}


def plot_dag(review: Review, title: str) -> Figure:
    steps = review.task.steps
    rows = {step.id: row for row, step in enumerate(steps)}
    lanes = lanes_of(review.task)
    width = max(lanes.values(), default=0) + 1
    graph_in = max(0.9, 0.22 * (width + 1))
    figure = canvas(7.6 + graph_in, 1.7 + (0.28 if len(steps) < 20 else 0.2) * len(steps), title)
    graph, path = figure.subplots(1, 2, width_ratios=[graph_in, 5.2])
    handles = [*_draw_graph(graph, review, rows, lanes), *_draw_path(path, review, rows)]
    graph.set(xlim=(-0.7, max(3, width) - 0.3), title="golden DAG" if steps else "no steps")
    graph.set_axis_off()
    path.set_yticks(range(len(steps)), [label(step.tool) for step in steps], fontsize=8)
    for axes in (graph, path):
        axes.set_ylim(max(1, len(steps)) - 0.4, -0.6)
    if handles:
        figure.legend(handles=handles, loc="outside lower center", ncols=5, fontsize=8)
    return figure


def lanes_of(task: Task) -> dict[str, int]:
    """A step holds its lane down to its last consumer, so no edge runs through another step."""
    rows = {step.id: row for row, step in enumerate(task.steps)}
    last_row = dict(rows)
    for edge in task.edges:
        last_row[edge.producer] = max(last_row[edge.producer], rows[edge.consumer])
    lanes: dict[str, int] = {}
    for step, row in rows.items():
        held = {lane for earlier, lane in lanes.items() if last_row[earlier] > row}
        inherited = sorted({lanes[edge.producer] for edge in task.edges_into[step]} - held)
        lanes[step] = inherited[0] if inherited else next(n for n in count() if n not in held)
    return lanes


def _draw_graph(
    axes: Axes, review: Review, rows: dict[str, int], lanes: dict[str, int]
) -> list[Line2D]:
    kinds = {e: "violated" if e in review.violated_edges else e.kind for e in review.task.edges}
    for edge, kind in kinds.items():
        (x0, y0), (x1, y1) = ((lanes[step], rows[step]) for step in (edge.producer, edge.consumer))
        bend = 0.6 * ((x1 > x0) - (x1 < x0))
        line = Path(
            [(x0, y0), (x0, y1 - 0.6), (x0, y1), (x0 + bend, y1), (x1, y1)],
            [Path.MOVETO, Path.LINETO, Path.CURVE3, Path.CURVE3, Path.LINETO],
        )
        layer = 1.5 if kind == "violated" else 1
        axes.add_patch(PathPatch(line, fill=False, zorder=layer, gid=kind, **_EDGES[kind]))
    achieved = review.progress.achiever
    for step, row in rows.items():
        look = {"marker": "o", "color": BLUE} if step in achieved else _NOT_ACHIEVED
        axes.axhline(row, color=PALE, linewidth=0.5, zorder=0)
        axes.plot(lanes[step], row, markersize=7, **look)
    used = [kind for kind in _EDGES if kind in kinds.values()]
    handles = [Line2D([], [], label=f"{kind} edge", **_EDGES[kind]) for kind in used]
    if len(achieved) < len(rows):
        handles.append(Line2D([], [], ls="", label="step not achieved", **_NOT_ACHIEVED))
    return handles


def _draw_path(axes: Axes, review: Review, rows: dict[str, int]) -> list[Line2D]:
    entries = review.progress.entries
    visits = [
        (number, rows[step], entry)
        for number, entry in enumerate(entries, start=1)
        for step in dict.fromkeys(each.id for each in (*entry.attempts, *entry.achieves))
    ]
    axes.plot([x for x, _, _ in visits], [y for _, y, _ in visits], color=GREY, linewidth=0.8)
    for name, look in MARKS.items():
        if points := [(x, y) for x, y, entry in visits if name in marks_of(entry)]:
            axes.plot(*zip(*points, strict=True), linestyle="", **look)
    handles = legend_of(entry for _, _, entry in visits)
    if early := dict.fromkeys(edge.consumer for edge in review.violated_edges):
        numbers = [entries.index(review.progress.attempts[step][0]) + 1 for step in early]
        handles += axes.plot(
            numbers, [rows[step] for step in early], ls="", label="tried too early", **_TOO_EARLY
        )
    strays = len(entries) - len({number for number, _, _ in visits})
    aside = f" ({strays} of {len(entries)} attempted no step)" if strays else ""
    margin = 0.5 + len(entries) / 50
    axes.set(title="the agent's path", xlabel=f"call number{aside}")
    axes.set_xlim(1 - margin, max(1, len(entries)) + margin)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid(axis="y")
    return handles
