"""The layout says where to draw each element of a diagram, from left to right.

Sub-processes are expanded, pools are stacked, and each called process has a page of its own.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from textwrap import wrap

from complexmcp.core.images import Box, Point
from complexmcp.processes.grid import GATEWAYS, GridEdge, LayoutGrid, Row
from complexmcp.processes.implied_elements import ImpliedElements
from complexmcp.processes.model import Diagram, DiagramPage, Flow, Line, Node, Shape

_EVENT = 36
_GATEWAY = 50
_MARGIN = 20
"""The space on each side of a row or a column."""
_TRACK = 12
"""The distance between two lines that run side by side."""
_HEADER = 30
"""The room for the name of a pool, a lane or a sub-process."""
_BOUNDARY_STEP = 96
_ORIGIN = 40


def lay_out(diagram: Diagram) -> tuple[DiagramPage, ...]:
    """Return a new layout, in which no shapes overlap and no flow crosses a node.

    A line that is neither a sequence flow nor a message flow is a compensation's association.
    """
    layout = _Layout(diagram)
    pages = [layout.draw_collaboration()] if layout.implied.participants else []
    framed = {party.pool for party in layout.implied.participants}
    for process in dict.fromkeys([*diagram.pools, *diagram.children[""]]):
        if diagram.children[process.id] and process.id not in framed:
            pages.append(layout.draw_process(process).to_page(process.id))
    return tuple(pages)


@dataclass
class _Drawing:
    """A drawing is some shapes and lines, placed from its own top left corner."""

    width: float = 0
    height: float = 0
    shapes: list[Shape] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)

    def paste(self, other: _Drawing, x: float, y: float) -> None:
        def move(box: Box) -> Box:
            return box[0] + x, box[1] + y, box[2], box[3]

        for shape in other.shapes:
            label = shape.label_box and move(shape.label_box)
            self.shapes.append(replace(shape, box=move(shape.box), label_box=label))
        for line in other.lines:
            points = tuple((left + x, top + y) for left, top in line.points)
            self.lines.append(Line(line.element, points, line.label_box and move(line.label_box)))
        self.width = max(self.width, x + other.width)
        self.height = max(self.height, y + other.height)

    def widen(self, width: float) -> None:
        """Stretch the drawing and its lanes to a width."""
        self.width = width
        self.shapes = [
            it if it.title is None else replace(it, box=(*it.box[:2], width, it.box[3]))
            for it in self.shapes
        ]

    def to_page(self, element: str) -> DiagramPage:
        page = _Drawing()
        page.paste(self, _ORIGIN, _ORIGIN)
        return DiagramPage(element, tuple(page.shapes), tuple(page.lines))


class _Layout:
    """The layout draws the processes of one diagram, and the message flows between them."""

    def __init__(self, diagram: Diagram) -> None:
        self.diagram = diagram
        self.implied = ImpliedElements(diagram)
        self.flows: dict[str, list[Flow]] = defaultdict(list)
        for flow in (*diagram.flows, *self.implied.associations):
            if (parent := diagram[flow.source].parent) == diagram[flow.target].parent:
                self.flows[parent].append(flow)
        self._levels: dict[str, int] = {}
        for level, party in enumerate(self.implied.participants):
            inside = self.implied.list_contents(diagram[party.pool]) if party.pool else []
            self._levels |= dict.fromkeys([party.id, *(node.id for node in inside)], level)
        self._messages = [
            it for it in diagram.message_flows if {it.source, it.target} <= self._levels.keys()
        ]
        self.linked_below = {
            min(it.source, it.target, key=self._levels.__getitem__) for it in self._messages
        }
        """The nodes that have a message flow at their lower edge."""

    def draw_process(self, holder: Node) -> _Drawing:
        lanes = self.implied.lanes.get(holder.id, {})
        flows = self.flows[holder.id]
        nodes = [it for it in self.diagram.children[holder.id] if not it.attached_to]
        joined = {
            self.diagram[key].attached_to or key for it in flows for key in (it.source, it.target)
        }
        apart = [it for it in nodes if it.is_event_subprocess and it.id not in joined and not lanes]
        grid = LayoutGrid(self.diagram, [it for it in nodes if it not in apart], flows, list(lanes))
        drawing = _Body(self, grid, lanes).draw()
        x, y = 0.0, drawing.height
        for node in apart:
            part = _Body(self, LayoutGrid(self.diagram, [node], [], []), {}).draw()
            drawing.paste(part, x, y)
            x += part.width
        return drawing

    def draw_collaboration(self) -> DiagramPage:
        parties = self.implied.participants
        bodies = [
            self.draw_process(self.diagram[it.pool]) if it.pool else _Drawing() for it in parties
        ]
        width = max(400, *(body.width for body in bodies))
        page, y = _Drawing(), 0.0
        gaps = [self._choose_gap(flow) for flow in self._messages]
        for level, (party, body) in enumerate(zip(parties, bodies, strict=True)):
            body.widen(width)
            box = (0, y, _HEADER + width, body.height or 60)
            page.shapes.append(Shape(party.id, box, title=party.name))
            page.paste(body, _HEADER, y)
            y += box[3] + 3 * _MARGIN + _TRACK * sum(gap == level for gap in gaps)
        boxes = {shape.element: shape.box for shape in page.shapes}
        tracks: Counter[int] = Counter()
        for flow, gap in zip(self._messages, gaps, strict=True):
            _, top, _, height = boxes[parties[gap].id]
            tracks[gap] += 1
            page.lines.append(self._route_message(flow, top + height, tracks[gap], boxes))
        return page.to_page(self.implied.collaboration)

    def _sort_ends(self, flow: Flow) -> list[str]:
        """Return a message flow's ends. A participant comes last, since any x will do for it."""
        return sorted((flow.source, flow.target), key=lambda it: it not in self.diagram.by_id)

    def _choose_gap(self, flow: Flow) -> int:
        """Return the number of the pool beneath which a message flow runs sideways."""
        first, last = (self._levels[end] for end in self._sort_ends(flow))
        return last - 1 if first < last else last

    def _route_message(self, flow: Flow, top: float, track: int, boxes: dict[str, Box]) -> Line:
        """Lead both ends of a message flow to its track in a gap between pools, and join them."""
        first, last = self._sort_ends(flow)
        y = top + _MARGIN + track * _TRACK
        one = self._reach_gap(first, first == flow.source, _HEADER + track % 10 * 36, y, boxes)
        other = self._reach_gap(last, last == flow.source, one[-1][0], y, boxes)
        points = one + other[::-1] if first == flow.source else other + one[::-1]
        width, height = _measure(flow.name)
        label = (max(one[-1][0], other[-1][0]) + 4, y - height / 2, width, height)
        return Line(flow.id, _straighten(points), label if flow.name else None)

    def _reach_gap(
        self, key: str, sends: bool, x: float, goal: float, boxes: dict[str, Box]
    ) -> list[Point]:
        """Return a way up or down from an element to a height, around the nodes between."""
        left, top, width, height = boxes[key]
        sign = 1 if goal > top else -1
        y = top + height if sign > 0 else top
        node = self.diagram.by_id.get(key)
        if node:
            x = left + ((42 if sends else 28) if node.is_activity else width / 2)
        points = [(x, y)]
        if node and node.attached_to:
            points = [(x, top + height), (x, y := top + height + _TRACK)]
        obstacles = self._list_obstacles(node, boxes)
        for left, top, width, height in sorted(
            obstacles, key=lambda it: sign * (it[1] + it[3] * (sign < 0))
        ):
            edge = top if sign > 0 else top + height
            if left - 4 < x < left + width + 4 and sign * y < sign * edge < sign * goal:
                aside = left - _TRACK if x <= left + width / 2 else left + width + _TRACK
                y = edge - sign * _TRACK
                points += [(x, y), (x := aside, y)]
        return [*points, (x, goal)]

    def _list_obstacles(self, node: Node | None, boxes: dict[str, Box]) -> list[Box]:
        """Return the boxes, with boundary events, of all but a node and what holds it."""
        around = set()
        while node:
            around.add(node.id)
            node = self.diagram.by_id.get(node.parent)
        found = []
        for it in self.diagram.nodes:
            if it.id in boxes and it.id not in around and it.attached_to in ("", *around):
                left, top, width, height = boxes[it.id]
                found.append(
                    (left, top, width, height + bool(self.diagram.boundaries[it.id]) * _EVENT / 2)
                )
        return found


class _Body:
    """A body turns the cells of a grid into coordinates."""

    def __init__(self, layout: _Layout, grid: LayoutGrid, lanes: dict[str, str]) -> None:
        self._layout, self._diagram, self._grid = layout, layout.diagram, grid
        self._nodes = [self._diagram[key] for key in grid.columns]
        self._insides = {it.id: layout.draw_process(it) for it in self._nodes if it.body == it.id}
        self._sizes = {node.id: self._choose_size(node) for node in self._nodes}
        self._tracks: dict[int, dict[tuple[str, bool], int]] = defaultdict(dict)
        """For the gap before each column, the number of each upright line in it."""
        self._turns = {
            (edge, leaves): self._choose_turn(edge, leaves)
            for leaves in (True, False)
            for edge in grid.edges
        }
        self._drawing = _Drawing()
        self._boxes: dict[str, Box] = {}
        self._gaps: dict[int, float] = {}
        self._xs: dict[int, float] = {}
        self._ys: dict[Row, float] = {}
        self._floors: dict[Row, float] = {}
        self._space_columns(_HEADER if lanes else 0)
        self._space_rows(lanes)

    def draw(self) -> _Drawing:
        for node in self._nodes:
            self._draw_node(node)
        self._drawing.lines += [self._draw_edge(edge) for edge in self._grid.edges]
        return self._drawing

    def _choose_size(self, node: Node) -> Point:
        if not node.is_activity:
            return (_GATEWAY, _GATEWAY) if node.kind in GATEWAYS else (_EVENT, _EVENT)
        least = 4 + _BOUNDARY_STEP * len(self._diagram.boundaries[node.id])
        if inside := self._insides.get(node.id):
            return max(inside.width, least, 140), inside.height + _HEADER + _MARGIN
        longest = max(map(len, node.name.split()), default=0)
        for_text = min(max(longest * 7 + 10, len(node.name) * 3.5), 300) // 20 * 20
        return max(100, least, for_text + 20 * (for_text >= 100)), 80

    def _choose_turn(self, edge: GridEdge, leaves: bool) -> tuple[int, int] | None:
        """Return the gap and the track in which an end of an edge changes rows, if it needs one."""
        grid, key = self._grid, edge.source if leaves else edge.target
        node, run = self._diagram[key], grid.runs[edge]
        if run == grid.rows[key]:
            return None
        if leaves and edge.is_from_boundary:
            purpose, is_direct = "boundary", run > grid.rows[key]
        else:
            is_plain = node.is_activity and not self._diagram.boundaries[key]
            purpose = "out" if leaves else "in"
            is_direct = node.kind in GATEWAYS or (is_plain and grid.is_return(edge))
        if is_direct and grid.claim_column(key, run, purpose):
            return None
        gap = grid.columns[key] + leaves
        tracks, end = self._tracks[gap], edge.flow.source if leaves else key
        return gap, tracks.setdefault((end, leaves), len(tracks))

    def _space_columns(self, x: float) -> None:
        widths: dict[int, float] = defaultdict(float)
        for node in self._nodes:
            label = 0 if node.is_activity else _measure(node.name)[0] - _MARGIN
            column = self._grid.columns[node.id]
            widths[column] = max(widths[column], self._sizes[node.id][0], label)
        labels: dict[int, float] = defaultdict(float)
        for edge in self._grid.edges:
            if not self._grid.is_return(edge):
                gap = self._grid.columns[edge.source] + 1
                labels[gap] = max(labels[gap], _measure(edge.flow.name)[0] - _MARGIN)
        for column in range(max(widths, default=0) + 2):
            self._gaps[column] = x = x + _MARGIN
            x += _TRACK * len(self._tracks[column]) + labels[column] + _MARGIN
            self._xs[column] = x + widths[column] / 2
            x += widths[column]
        self._drawing.width = x - _TRACK

    def _space_rows(self, lanes: dict[str, str]) -> None:
        above: dict[Row, float] = defaultdict(float)
        below: dict[Row, float] = defaultdict(float)
        for node in self._nodes:
            row, half = self._grid.rows[node.id], self._sizes[node.id][1] / 2
            label = 0 if node.is_activity else _measure(node.name)[1]
            is_above = self._has_label_above(node)
            hanging = [
                _EVENT / 2 + _measure(it.name)[1] + 4 for it in self._diagram.boundaries[node.id]
            ]
            above[row] = max(above[row], half + label * is_above)
            below[row] = max(below[row], half + max(hanging, default=label * (not is_above)))
        for edge, row in self._grid.runs.items():
            above[row] = max(above[row], _measure(edge.flow.name)[1] - _TRACK)
        y = 0.0
        for number, (name, key) in enumerate(lanes.items() or [("", "")]):
            top = y
            for row in (it for it in self._grid.used_rows if it[0] == number):
                self._ys[row] = y = y + _MARGIN + above[row]
                self._floors[row] = y = y + below[row] + _MARGIN
            if key:
                y = max(y, top + 120)
                self._drawing.shapes.append(
                    Shape(key, (0, top, self._drawing.width, y - top), title=name)
                )
        self._drawing.height = y

    def _has_label_above(self, node: Node) -> bool:
        return node.kind in GATEWAYS or node.id in self._layout.linked_below

    def _draw_node(self, node: Node) -> None:
        row = self._grid.rows[node.id]
        x, y = self._xs[self._grid.columns[node.id]], self._ys[row]
        width, height = self._sizes[node.id]
        left, top, label = x - width / 2, y - height / 2, None
        if node.name and not node.is_activity:
            across, down = _measure(node.name)
            ends = (it for it in self._grid.edges if node.id in (it.source, it.target))
            is_crossed = node.kind in GATEWAYS and any(self._grid.runs[it] < row for it in ends)
            label_top = top - down - 4 if self._has_label_above(node) else top + height + 4
            label = (x - across - 4 if is_crossed else x - across / 2, label_top, across, down)
        self._add(Shape(node.id, (left, top, width, height), label, node.id in self._insides))
        if node.id in self._insides:
            self._drawing.paste(self._insides[node.id], left, top + _HEADER - _MARGIN / 2)
        depths = {
            it.flow.source: run for it, run in self._grid.runs.items() if it.source == node.id
        }
        events = sorted(self._diagram.boundaries[node.id], key=lambda it: depths.get(it.id, row))
        for number, event in enumerate(events):
            x, y = left + width - 24 - number * _BOUNDARY_STEP, top + height
            across, down = _measure(event.name)
            label = (x - across - 3, y + _EVENT / 2 + 2, across, down) if event.name else None
            self._add(Shape(event.id, (x - _EVENT / 2, y - _EVENT / 2, _EVENT, _EVENT), label))

    def _add(self, shape: Shape) -> None:
        self._boxes[shape.element] = shape.box
        self._drawing.shapes.append(shape)

    def _draw_edge(self, edge: GridEdge) -> Line:
        leaving, entering = self._reach_run(edge, True), self._reach_run(edge, False)
        (x, y), (width, height) = leaving[-1], _measure(edge.flow.name)
        if self._grid.is_return(edge):
            x = (x + entering[-1][0] - width) / 2
        else:
            gap = self._grid.columns[edge.source] + 1
            tracks = len(self._tracks[gap])
            x = self._gaps[gap] + (tracks * _TRACK if tracks else 4 - _MARGIN)
        label = (x, y - height - 3, width, height) if edge.flow.name else None
        return Line(edge.flow.id, _straighten(leaving + entering[::-1]), label)

    def _reach_run(self, edge: GridEdge, leaves: bool) -> list[Point]:
        """Return the way from one end of an edge to the row along which it runs."""
        key = edge.source if leaves else edge.target
        is_boundary = leaves and edge.is_from_boundary
        left, top, width, height = self._boxes[edge.flow.source if is_boundary else key]
        x, y, goal = left + width / 2, top + height / 2, self._ys[self._grid.runs[edge]]
        side = (left + width * leaves, y)
        if turn := self._turns[edge, leaves]:
            track = self._gaps[turn[0]] + (turn[1] + 0.5) * _TRACK
            if is_boundary:
                y = self._floors[self._grid.rows[key]] - 4 - turn[1] % 3 * 5
            start = [(x, top + height), (x, y)] if is_boundary else [side]
            return [*start, (track, y), (track, goal)]
        return [side] if goal == y else [(x, top + height * (goal > y)), (x, goal)]


def _measure(text: str) -> Point:
    """Return about how wide and high a label is, in even numbers."""
    lines = wrap(text, 14)
    return min(max(map(len, lines), default=0) * 8, 90), len(lines) * 14


def _straighten(points: list[Point]) -> tuple[Point, ...]:
    """Return a line's ends and corners."""
    kept = points[:1]
    for point in points[1:]:
        if len(kept) > 1 and any(kept[-2][i] == kept[-1][i] == point[i] for i in (0, 1)):
            kept.pop()
        kept.append(point)
    return tuple(kept)
