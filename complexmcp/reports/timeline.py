"""An episode on the clock: a lane for each fault that lasted, and one for each tool called."""

from collections import defaultdict
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from complexmcp.reports.call_marks import MARKS, legend_of, marks_of
from complexmcp.reports.canvas import GREY, PINK, canvas
from complexmcp.reports.legible import label
from complexmcp.scenario.rule import Rule
from complexmcp.scoring.review import Review
from complexmcp.trace import Event, FaultEvent, HealthEvent

_MAX_STRAY_LANES = 8
_MAX_FAULT_LANES = 15


def plot_timeline(review: Review, title: str) -> Figure:
    windows = fault_windows(review.events, review.end.at_s)
    left_out = len(windows) - _MAX_FAULT_LANES
    windows = dict(list(windows.items())[:_MAX_FAULT_LANES])
    lane_of = _tool_lanes(review)
    tools = list(dict.fromkeys(lane_of.values()))
    lanes = [*windows, *tools]
    note = f"{left_out} later fault lanes are left out." if left_out > 0 else ""
    figure = canvas(9, 1.5 + 0.24 * max(2, len(lanes)), title, note)
    axes = figure.subplots()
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
    in_force = [Patch(color=PINK, alpha=0.55, label="fault in force")] if windows else []
    if handles := [*in_force, *legend_of(review.progress.entries)]:
        axes.legend(
            handles=handles,
            loc="lower right",
            bbox_to_anchor=(1, 1),
            ncols=6,
            fontsize=8,
            columnspacing=1,
            handletextpad=0.3,
        )
    return figure


def fault_windows(events: Sequence[Event], end_s: float) -> dict[str, list[tuple[float, float]]]:
    """By lane, when each fault or spell of ill health began and ended."""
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
            # A kind that remembers reports single deeds, which take no time.
            if not event.began or getattr(Rule.kinds.get(event.kind), "remembers", False):
                end(lane, event.at_s)
        elif isinstance(event, HealthEvent):
            end(health.pop(event.server, ""), event.at_s)
            if event.state in ("degraded", "down"):  # Maintenance has its fault's lane.
                health[event.server] = f"{event.server} is {event.state}"
                begin(health[event.server], event.at_s)
    return dict(windows)


def _tool_lanes(review: Review) -> dict[str, str]:
    """Tools that the task does not need share one lane, if there are many."""
    called = dict.fromkeys(call.tool for call in review.calls)
    strays = {tool for tool in called if tool not in review.task.tools}
    shared = strays if len(strays) > _MAX_STRAY_LANES else set()
    return {tool: f"{len(shared)} other tools" if tool in shared else tool for tool in called}


def _draw_calls(axes: Axes, review: Review, lane_of: dict[str, int]) -> None:
    """A call is a bar from its request to its reply, with its mark at the reply."""
    for name, look in MARKS.items():
        if calls := [entry.call for entry in review.progress.entries if name in marks_of(entry)]:
            lanes = [lane_of[call.tool] for call in calls]
            starts = [call.started_s for call in calls]
            ends = [max(call.started_s, call.ended_s) for call in calls]
            if name != "premature retry":
                axes.hlines(lanes, starts, ends, color=look["color"], linewidth=3, alpha=0.5)
            axes.plot(ends, lanes, linestyle="", label=name, **look)
