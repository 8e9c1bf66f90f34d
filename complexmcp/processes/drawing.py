"""This module draws a process, and over it each case's path, calls and deviations."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from complexmcp.core.images import Point
from complexmcp.core.trace import Call
from complexmcp.processes.layout import lay_out
from complexmcp.processes.model import Diagram, DiagramPage, Node, ProcessData, Shape
from complexmcp.processes.notation import draw_outline, draw_page, is_open
from complexmcp.rendering.pictures import Label, Mark, Pen, Picture, Polyline, Rect

if TYPE_CHECKING:
    from complexmcp.processes.conformance import CaseReplay, Deviation

_BLUE, _SKY, _RED, _WHITE = "#0072b2", "#56b4e9", "#c24a00", "#fff"
_MAX_NUMBERS = 4


@dataclass(frozen=True, slots=True)
class CaseDrawing:
    """A case drawing has a picture of each page on which something happened in a case."""

    case_id: str
    deviations: Sequence[Deviation]
    pictures: Sequence[Picture]
    outcome: str
    """What is said of the case if it has no deviation."""

    @property
    def key(self) -> str:
        """Return what the marks mean."""
        key = "A thick line is the case's path, up to any skipped activity. A number is a call."
        return key + " A dashed frame is a later deviation." * (len(self.deviations) > 1)


def draw_process(data: ProcessData) -> list[Picture]:
    """Return a picture of each page that shows a part of the agent's process."""
    return [_draw_background(data, page) for page in _choose_pages(data)]


def draw_cases(
    data: ProcessData,
    replays: Sequence[CaseReplay],
    calls: Sequence[Call],
    most: int,
    *,
    passed: bool,
) -> list[CaseDrawing]:
    """Return drawings of at most `most` cases, beginning with the one that deviated first.

    An episode that `passed` with work left undone was right to stop, so that is no deviation.
    """
    numbers = {call.sent: number for number, call in enumerate(calls, start=1)}
    pages = [(page, _draw_background(data, page)) for page in _choose_pages(data)]

    def rank(replay: CaseReplay) -> tuple[bool, int]:
        call = replay.deviations[0].call if replay.deviations else None
        return not replay.deviations, numbers[call.sent] if call else len(calls) + 1

    def draw(replay: CaseReplay) -> CaseDrawing:
        outcome = "could not be finished" if replay.deviations else "followed the process"
        replay = replace(replay, deviations=[]) if passed else replay
        first, *others = (
            replace(
                picture,
                underlay=[*_draw_path(data.diagram, page, replay)],
                overlay=[*_draw_overlay(data.diagram, page, replay, numbers)],
            )
            for page, picture in pages
        )
        pictures = [first, *(each for each in others if each.underlay or each.overlay)]
        return CaseDrawing(replay.case_id, replay.deviations, pictures, outcome)

    return [draw(replay) for replay in sorted(replays, key=rank)[:most]]


def _choose_pages(data: ProcessData) -> list[DiagramPage]:
    """Return the pages that show the agent's process, from the outside in."""
    diagram = data.diagram
    nodes = [node.id for node in diagram.walk(diagram[data.pool])]
    pages = _complete_pages(diagram, diagram[data.pool])
    places = {it.element: n for n in reversed(range(len(pages))) for it in pages[n].shapes}
    return [pages[n] for n in dict.fromkeys(places[node] for node in nodes if node in places)]


def _complete_pages(diagram: Diagram, pool: Node) -> Sequence[DiagramPage]:
    """Return the file's pages, and new ones for each sub-process whose inside it does not show.

    If it shows only a part of a process or sub-process, all the pages are new.
    """
    pages = [*diagram.pages]
    for holder in (it for it in (pool, *diagram.walk(pool)) if it.body):
        drawn = {shape.element for page in pages for shape in page.shapes}
        drawn |= {line.element for page in pages for line in page.lines}
        nodes = {node.id for node in diagram.children[holder.body]}
        if nodes | {flow.id for node in nodes for flow in diagram.outgoing[node]} <= drawn:
            continue
        if holder is pool or nodes & drawn:
            return lay_out(diagram)
        pages += lay_out(_extract(diagram, holder))
    return pages


def _extract(diagram: Diagram, holder: Node) -> Diagram:
    """Return a diagram whose process is the inside of a sub-process."""
    nodes = diagram.walk(holder)
    called = [it.body for it in nodes if it.body not in ("", it.id)]
    pools = (Node(key, "", "pool", body=key) for key in dict.fromkeys((holder.body, *called)))
    flows = (flow for node in nodes for flow in diagram.outgoing[node.id])
    return Diagram(holder.name, (*pools, *nodes), (*flows,))


def _draw_background(data: ProcessData, page: DiagramPage) -> Picture:
    diagram = data.diagram
    shown = {shape.element for shape in page.shapes}
    holders = (diagram[data.pool], *diagram.walk(diagram[data.pool]))
    holder = next(
        it for it in holders if it.body and any(n.id in shown for n in diagram.children[it.body])
    )
    title = f'Within "{diagram.labels[holder.id]}"'
    if holder.kind == "pool":
        title = f'The agent carries out "{holder.name or diagram.name}".'
    return Picture(title, draw_page(diagram, page))


def _draw_path(diagram: Diagram, page: DiagramPage, replay: CaseReplay) -> Iterator[Mark]:
    """Draw a thick line along each flow that was taken, and around each node that was reached."""
    path = set(replay.path)
    path |= {flow.target for flow in diagram.flows if flow.id in path}
    for line in page.lines:
        if line.element in path:
            yield Polyline(line.points, Pen(_SKY, 7))
    for shape in page.shapes:
        if shape.element in path:
            yield draw_outline(diagram[shape.element], shape.box, Pen(_SKY, 5), 2.5)


def _draw_overlay(
    diagram: Diagram, page: DiagramPage, replay: CaseReplay, numbers: dict[int, int]
) -> Iterator[Mark]:
    """Shade each node that was completed, frame each deviation, and number each call."""
    shapes = [(diagram[it.element], it) for it in page.shapes if it.title is None]
    done = defaultdict(list)
    for activity, call in replay.done:
        done[activity].append(numbers[call.sent])
    tags: list[Mark] = []
    for node, shape in shapes:
        left, top, width, _ = shape.box
        hidden = [] if is_open(diagram, shape, page) else diagram.walk(node)
        if node.id in replay.path and not is_open(diagram, shape, page):
            yield draw_outline(node, shape.box, Pen("none", 0, _BLUE, opacity=0.13))
        within = {node.id, *(it.id for it in hidden)}
        if found := [it for it in replay.deviations if it.activity in within]:
            yield from _draw_deviation(node, shape, found[0], found[0] is replay.deviations[0])
        if calls := done.get(node.id):
            words = ", ".join(map(str, calls[:_MAX_NUMBERS])) + "…" * (len(calls) > _MAX_NUMBERS)
            tags += _draw_tag((left + width - 8, top), words, _RED if found else _BLUE)
    yield from tags


def _draw_deviation(node: Node, shape: Shape, found: Deviation, is_first: bool) -> Iterator[Mark]:
    left, top, width, _ = shape.box
    pen = Pen(_RED, 4.5) if is_first else Pen(_RED, 2, dashes=(6, 4))
    yield draw_outline(node, shape.box, pen, 7)
    kind = found.kind.removesuffix("_activity").replace("_", " ")
    words = kind if found.activity == node.id else f"{kind}, within"
    if is_first:
        yield from _draw_tag((left + width / 2, top - 22), f"First deviation: {words}", _RED)
    else:
        yield from _draw_tag((left + width / 2, top - 18), words, _RED, is_quiet=True)


def _draw_tag(centre: Point, words: str, color: str, *, is_quiet: bool = False) -> list[Mark]:
    """Return a few words on a ground of their own."""
    ink, ground, size = (color, _WHITE, 11) if is_quiet else (_WHITE, color, 13)
    text = Label(centre, [words], size, ink, is_bold=True)
    width, height = text.box[2] * 1.3 + 10, size + 6
    box = centre[0] - width / 2, centre[1] - height / 2, width, height
    return [Rect(box, Pen(ink, 1, ground), 8), text]
