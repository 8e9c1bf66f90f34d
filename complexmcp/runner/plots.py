"""This module plots one episode: its timeline, its path through the golden DAG, or its frames."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from complexmcp.core.errors import ScenarioError
from complexmcp.core.trace import Event, FaultEvent, HealthEvent
from complexmcp.rendering.canvas import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    PALE,
    PINK,
    RED,
    make_panels,
    use_plot_style,
)
from complexmcp.rendering.frame_plots import plot_frames
from complexmcp.rendering.picture_plots import plot_pictures
from complexmcp.rendering.task_plots import (
    assign_step_lanes,
    draw_edges,
    label_skills,
    measure_rows_in,
)
from complexmcp.rendering.text import label
from complexmcp.scenario.section import unknown
from complexmcp.scoring.matching import GradedCall
from complexmcp.scoring.review import Review, count_by_skill
from complexmcp.sim.fault import kind_of

_MARKS: dict[str, dict[str, Any]] = {
    "achieved a step": {"color": BLUE, "marker": "o", "markersize": 5},
    "changed a record": {"color": BLUE, "marker": "o", "markersize": 5},
    "did an activity": {"color": BLUE, "marker": "o", "markersize": 5},
    "deviation": {"color": RED, "marker": "s", "markersize": 11, "fillstyle": "none"},
    "harmful write": {"color": INK, "marker": "^", "markersize": 10},
    "hit by a fault": {"color": RED, "marker": "X", "markersize": 7, "markeredgewidth": 0},
    "other error": {"color": ORANGE, "marker": "s", "markersize": 4.5},
    "other reply": {"color": GREY, "marker": "d", "markersize": 4.5},
    "premature retry": {"color": INK, "marker": "o", "markersize": 10, "fillstyle": "none"},
}
_MAX_UNNEEDED_LANES = 8
_MAX_FAULT_LANES = 15
_MAX_DRAWN_CASES = 3
_MAX_TIME_TICKS = 9
_LONG_WAIT_S = 20
_NOT_ACHIEVED: dict[str, Any] = {"marker": "o", "color": INK, "markerfacecolor": "white"}
_TOO_EARLY: dict[str, Any] = {"marker": "s", "color": RED, "markersize": 12, "fillstyle": "none"}


def plot_episode(
    review: Review, kind: str, *, agent: str, scripted: bool, seed: int, ax: Axes | None
) -> Figure:
    path = _plot_process if review.task.process else _plot_cases if review.task.job else _plot_dag
    kinds = {"timeline": _plot_timeline, "dag": path, "frames": _plot_frames}
    if kind not in kinds:
        raise ScenarioError(f"plot: {unknown('plot', kind, kinds)}")
    who = label(agent, 24) + (" (scripted)" if scripted else "")
    success = "unverified success" if review.unverified else "success"
    outcome = (review.failure or success).replace("_", " ")
    title = f"{label(review.task.name, 30)}, seed {seed}, {who}: {outcome}"
    with use_plot_style():
        return kinds[kind](review, title, ax)


def _plot_frames(review: Review, title: str, ax: Axes | None) -> Figure:
    return plot_frames(review.calls, title, ax)


def _plot_timeline(review: Review, title: str, ax: Axes | None) -> Figure:
    """Plot the simulated clock, with a lane for each fault window and for each tool called."""
    windows = find_fault_windows(review.events, review.end.at_s)
    left_out = len(windows) - _MAX_FAULT_LANES
    windows = dict(list(windows.items())[:_MAX_FAULT_LANES])
    lane_of = _assign_tool_lanes(review)
    tools = list(dict.fromkeys(lane_of.values()))
    lanes = [*windows, *tools]
    note = f"{left_out} later fault lanes are left out." if left_out > 0 else ""
    panels = make_panels(ax, (9, 1.5 + 0.24 * max(2, len(lanes))), title, note)
    (axes,) = panels.axes
    for lane, spans in enumerate(windows.values()):
        bars = [(start_s, end_s - start_s) for start_s, end_s in spans]
        axes.broken_barh(bars, (lane - 0.35, 0.7), color=PINK, alpha=0.55, linewidth=1.5)
    _draw_calls(axes, review, {t: len(windows) + tools.index(n) for t, n in lane_of.items()})
    if windows and tools:
        axes.axhline(len(windows) - 0.5, color=GREY, linewidth=0.6)
    axes.axvline(review.end.at_s, color=GREY, linestyle=":", linewidth=1)
    axes.set_yticks(range(len(lanes)), [label(lane, 44) for lane in lanes], fontsize=8)
    span_s = max([review.end.at_s, *(call.ended_s for call in review.calls)]) or 1
    axes.set(xlim=(-0.015 * span_s, 1.02 * span_s), ylim=(max(1, len(lanes)) - 0.4, -0.6))
    axes.set_xlabel("simulated seconds" if review.calls else "simulated seconds (no call was made)")
    axes.grid()
    active = [Patch(color=PINK, alpha=0.55, label="active fault")] if windows else []
    if review.task.process:
        active += _shorten_waits(axes, review, span_s)
    if handles := [*active, *_make_legend(review.alignment.graded_calls, review)]:
        above: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 1), "ncols": 7}
        place: dict[str, Any] = above if panels.is_own_figure else {"frameon": True}
        axes.legend(handles=handles, fontsize=8, columnspacing=1, handletextpad=0.3, **place)
    return panels.figure


def _shorten_waits(axes: Axes, review: Review, span_s: float) -> list[Patch]:
    """Give each long wait the same short stretch of the time axis. Return its legend entry."""
    moments = sorted({0, span_s, *(t for it in review.calls for t in (it.started_s, it.ended_s))})
    waits = [(start, end) for start, end in pairwise(moments) if end - start > _LONG_WAIT_S]
    if not waits:
        return []
    lengths = np.diff(moments)
    busy_s = lengths[lengths <= _LONG_WAIT_S].sum() or 1
    lengths[lengths > _LONG_WAIT_S] = busy_s / max(8, 2 * len(waits))
    margin = lengths.sum() / 50
    times = [-margin, *moments, span_s + margin]
    places = np.cumsum([0, margin, *lengths, margin])
    scale = (lambda t: np.interp(t, times, places), lambda x: np.interp(x, places, times))
    axes.set_xscale("function", functions=scale)
    ticks = [0.0]
    for moment in (*(end for _, end in waits), span_s):
        if scale[0](moment) - scale[0](ticks[-1]) > places[-1] / _MAX_TIME_TICKS:
            ticks.append(moment)
    axes.set_xticks(ticks, [_format_time(tick) for tick in ticks])
    axes.set(xlim=(times[0], times[-1]), xlabel="simulated time")
    style: dict[str, Any] = {"facecolor": "white", "edgecolor": PALE, "hatch": "///", "zorder": 0}
    for start_s, end_s in waits:
        axes.axvspan(start_s, end_s, **style)
    return [Patch(label="long wait, not to scale", **style)]


def _format_time(at_s: float) -> str:
    minutes, seconds = divmod(round(at_s), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    return f"{days} d " * bool(days) + f"{hours}:{minutes:02}:{seconds:02}"


def find_fault_windows(
    events: Sequence[Event], end_s: float
) -> dict[str, list[tuple[float, float]]]:
    """Return, by lane, when each fault or health condition began and ended."""
    windows: dict[str, list[tuple[float, float]]] = defaultdict(list)
    open_places: dict[str, list[int]] = defaultdict(list)

    def begin(lane: str, at_s: float) -> None:
        open_places[lane].append(len(windows[lane]))
        windows[lane].append((at_s, end_s))

    def end(lane: str, at_s: float) -> None:
        if open_places[lane]:
            place = open_places[lane].pop(0)
            windows[lane][place] = windows[lane][place][0], at_s

    health: dict[str, str] = {}
    for event in events:
        if isinstance(event, FaultEvent):
            lane = f"{event.kind}: {'all tools' if event.where == '*' else event.where}"
            if event.began:
                begin(lane, event.at_s)
            # A stateful kind reports single actions, which take no time.
            if not event.began or kind_of(event.kind).stateful:
                end(lane, event.at_s)
        elif isinstance(event, HealthEvent):
            end(health.pop(event.server, ""), event.at_s)
            if event.state in ("degraded", "down"):  # Maintenance has its fault's lane.
                health[event.server] = f"{event.server} is {event.state}"
                begin(health[event.server], event.at_s)
    return dict(windows)


def _assign_tool_lanes(review: Review) -> dict[str, str]:
    """Return each called tool's lane. Those that the task does not need share one, if many."""
    called = dict.fromkeys(call.tool for call in review.calls)
    unneeded = {tool for tool in called if tool not in review.task.tools}
    shared = unneeded if len(unneeded) > _MAX_UNNEEDED_LANES else set()
    return {tool: f"{len(shared)} other tools" if tool in shared else tool for tool in called}


def _draw_calls(axes: Axes, review: Review, lane_of: dict[str, int]) -> None:
    """Draw each call as a bar from its request to its reply, with its mark at the reply."""
    for name, style in _MARKS.items():
        if calls := [
            entry.call
            for entry in review.alignment.graded_calls
            if name in _choose_marks(entry, review)
        ]:
            lanes = [lane_of[call.tool] for call in calls]
            starts = [call.started_s for call in calls]
            ends = [max(call.started_s, call.ended_s) for call in calls]
            if name not in ("premature retry", "deviation"):
                axes.hlines(lanes, starts, ends, color=style["color"], linewidth=3, alpha=0.5)
            axes.plot(ends, lanes, linestyle="", label=name, **style)


def _plot_dag(review: Review, title: str, ax: Axes | None) -> Figure:
    """Plot the golden DAG, a step to a row as in a commit graph, beside the agent's path."""
    steps = review.task.steps
    rows = {step.id: row for row, step in enumerate(steps)}
    links = [
        (edge.producer, edge.consumer, "violated" if edge in review.violated_edges else edge.kind)
        for edge in review.task.edges
    ]
    lanes = assign_step_lanes(list(rows), links)
    width = max(lanes.values(), default=0) + 1
    graph_in = max(0.9, 0.22 * (width + 1))
    size_in = 7.6 + graph_in, 1.7 + measure_rows_in(len(steps))
    panels = make_panels(ax, size_in, title, widths=[graph_in, 5.2])
    graph, path = panels.axes
    handles = draw_edges(graph, links, lanes)
    handles += [*_draw_steps(graph, review, rows, lanes), *_draw_path(path, review, rows)]
    graph.set(xlim=(-0.7, max(3, width) - 0.3), title="golden DAG" if steps else "no steps")
    graph.set_axis_off()
    path.set_yticks(range(len(steps)), [label(step.tool) for step in steps], fontsize=8)
    for axes in (graph, path):
        axes.set_ylim(max(1, len(steps)) - 0.4, -0.6)
    if handles:
        panels.add_legend("lower center", handles=handles, ncols=5, fontsize=8)
    return panels.figure


def _plot_process(review: Review, title: str, ax: Axes | None) -> Figure:
    """Plot the diagram for each of a few cases, with its path and its deviations."""
    from complexmcp.processes.drawing import draw_cases

    assert review.task.process
    cases = draw_cases(
        review.task.process, review.replays, review.calls, _MAX_DRAWN_CASES, passed=review.success
    )
    pictures = []
    for case in cases:
        first, *others = case.pictures
        heading = f"Case {case.case_id} {case.outcome}."
        heading = case.deviations[0].reason if case.deviations else heading
        pictures += [replace(first, title=heading), *others]
    note = max((case.key for case in cases), key=len)
    if len(cases) < len(review.replays):
        note += f"\nThis shows {len(cases)} of the {len(review.replays)} cases."
    return plot_pictures(pictures, title, note, ax)


def _plot_cases(review: Review, title: str, ax: Axes | None) -> Figure:
    """Plot how many of each skill's cases ended right, and how many wrong."""
    counts = count_by_skill(review.cases)
    note = "A job has no graph of steps, so this shows its cases."
    panels = make_panels(ax, (8.5, 1.6 + 0.28 * len(counts)), title, note)
    (axes,), rows = panels.axes, range(len(counts))
    right = [correct for correct, _ in counts.values()]
    wrong = [total - correct for correct, total in counts.values()]
    axes.barh(rows, right, color=BLUE, label="ended right")
    axes.barh(rows, wrong, left=right, color=RED, hatch="//", label="ended wrong")
    label_skills(axes, counts)
    panels.add_legend("right center")
    return panels.figure


def _draw_steps(
    axes: Axes, review: Review, rows: dict[str, int], lanes: dict[str, int]
) -> list[Line2D]:
    achieved = review.alignment.achiever
    for step, row in rows.items():
        style = {"marker": "o", "color": BLUE} if step in achieved else _NOT_ACHIEVED
        axes.plot(lanes[step], row, markersize=7, **style)
    missed = Line2D([], [], ls="", label="step not achieved", **_NOT_ACHIEVED)
    return [missed] if len(achieved) < len(rows) else []


def _draw_path(axes: Axes, review: Review, rows: dict[str, int]) -> list[Line2D]:
    entries = review.alignment.graded_calls
    visits = [
        (number, rows[step], entry)
        for number, entry in enumerate(entries, start=1)
        for step in dict.fromkeys(each.id for each in (*entry.attempts, *entry.achieves))
    ]
    axes.plot([x for x, _, _ in visits], [y for _, y, _ in visits], color=GREY, linewidth=0.8)
    for name, style in _MARKS.items():
        if points := [(x, y) for x, y, entry in visits if name in _choose_marks(entry, review)]:
            axes.plot(*zip(*points, strict=True), linestyle="", **style)
    handles = _make_legend((entry for _, _, entry in visits), review)
    if early := dict.fromkeys(edge.consumer for edge in review.violated_edges):
        numbers = [entries.index(review.alignment.attempts[step][0]) + 1 for step in early]
        handles += axes.plot(
            numbers, [rows[step] for step in early], ls="", label="tried too early", **_TOO_EARLY
        )
    unneeded = len(entries) - len({number for number, _, _ in visits})
    aside = f" ({unneeded} of {len(entries)} attempted no step)" if unneeded else ""
    margin = 0.5 + len(entries) / 50
    axes.set(title="the agent's path", xlabel=f"call number{aside}")
    axes.set_xlim(1 - margin, max(1, len(entries)) + margin)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid(axis="y")
    return handles


def _choose_marks(entry: GradedCall, review: Review) -> list[str]:
    """Return the names of a call's marks: its outcome, and whether it did harm or came early."""
    marks = ["harmful write"] if entry in review.state.collateral else []
    if entry.call.fault_hit:
        marks.append("hit by a fault")
    elif not marks:
        marks.append(_name_outcome(entry, review))
    if any(it.call and it.call.sent == entry.call.sent for it in review.deviations):
        marks.append("deviation")
    return [*marks, "premature retry"] if entry.premature else marks


def _name_outcome(entry: GradedCall, review: Review) -> str:
    if entry.achieves:
        return "achieved a step"
    if review.task.job and entry.call.changes:
        return "changed a record"
    if any(call.sent == entry.call.sent for it in review.replays for _, call in it.done):
        return "did an activity"
    return "other error" if entry.call.is_error else "other reply"


def _make_legend(entries: Iterable[GradedCall], review: Review) -> list[Line2D]:
    used = {mark for entry in entries for mark in _choose_marks(entry, review)}
    return [Line2D([], [], ls="", label=name, **_MARKS[name]) for name in _MARKS if name in used]
