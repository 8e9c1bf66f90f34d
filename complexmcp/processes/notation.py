"""This module draws a page of a diagram in BPMN's standard notation."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from complexmcp.core.images import Box, Point
from complexmcp.processes.model import Diagram, DiagramPage, Flow, Line, Node, Shape
from complexmcp.rendering.pictures import (
    LINE_HEIGHT,
    Label,
    Mark,
    Pen,
    Polyline,
    Rect,
    measure_text,
    wrap_text,
)

_INK, _WHITE = "#222", "#fff"
_THIN, _HOLLOW, _SOLID = Pen(), Pen(fill=_WHITE), Pen(fill=_INK)
_BAND = 26
"""How wide the strip is that holds the name of a pool or a lane."""
_GATEWAYS = ("exclusive", "parallel", "inclusive", "event_based")


def _make_arc(radius: float, degrees: Iterable[int], x: float = 0, y: float = 0) -> list[Point]:
    """Return points on a circle, by their angles clockwise from its top."""
    angles = (math.radians(each % 360) for each in degrees)
    return [(x + radius * math.sin(it), y - radius * math.cos(it)) for it in angles]


def _parse(symbol: str) -> list[list[Point]]:
    """Return the strokes of a symbol that is written as `x,y x,y; x,y x,y`."""
    strokes = ([point.split(",") for point in each.split()] for each in symbol.split(";"))
    return [[(float(x), float(y)) for x, y in stroke] for stroke in strokes]


# Each symbol is about 20 units wide, around the origin. A stroke that is closed can be filled.
_CIRCLE = range(0, 361, 20)
_TRIGGERS = {
    "message": _parse("-9,-6 9,-6 9,6 -9,6 -9,-6; -9,-6 0,1 9,-6"),
    "timer": [_make_arc(10, _CIRCLE), *_parse("2,-7 0,0 5,0; 0,8 0,10; -8,0 -10,0; 8,0 10,0")],
    "signal": _parse("0,-10 9,6 -9,6 0,-10"),
    "error": _parse("-8,8 -3,-8 3,1 8,-8 3,8 -3,-1 -8,8"),
    "escalation": _parse("0,-10 7,8 0,2 -7,8 0,-10"),
    "conditional": _parse("-7,-8 7,-8 7,8 -7,8 -7,-8; -4,-4 4,-4; -4,0 4,0; -4,4 4,4"),
    "link": _parse("-8,-3 2,-3 2,-8 9,0 2,8 2,3 -8,3 -8,-3"),
    "terminate": [_make_arc(11, _CIRCLE)],
    "compensate": _parse("-10,0 -2,-6 -2,6 -10,0; -2,0 6,-6 6,6 -2,0"),
    "cancel": _parse("-8,-5 -5,-8 0,-3 5,-8 8,-5 3,0 8,5 5,8 0,3 -5,8 -8,5 -3,0 -8,-5"),
}
_GATEWAY_SYMBOLS = {
    "exclusive": _parse("-8,-8 8,8; -8,8 8,-8"),
    "parallel": _parse("-12,0 12,0; 0,-12 0,12"),
    "inclusive": [_make_arc(11, _CIRCLE)],
    "event_based": [*(_make_arc(r, _CIRCLE) for r in (14, 11)), _make_arc(7, range(0, 361, 72))],
}
_TASK_SYMBOLS = {
    "userTask": [_make_arc(4.5, _CIRCLE, y=-5), *_parse("-8,9 -8,3 -3,0 3,0 8,3 8,9 -8,9")],
    "manualTask": _parse(
        "-9,-3 -3,-8 0,-7 -2,-4 10,-4 10,-1 8,-1 8,3 6,3 6,7 -9,7 -9,-3; 1,-1 8,-1"
    ),
    "serviceTask": [
        [_make_arc(10 if it // 15 % 3 else 7, [it])[0] for it in range(0, 361, 15)],
        _make_arc(3, _CIRCLE),
    ],
    "scriptTask": _parse("-5,-9 9,-9 5,-3 8,3 5,9 -9,9 -5,3 -8,-3 -5,-9; -4,-3 2,-3; -2,3 4,3"),
    "businessRuleTask": _parse("-9,-7 9,-7 9,7 -9,7 -9,-7; -9,-3 9,-3; -9,2 9,2; -4,-3 -4,7"),
    "sendTask": _TRIGGERS["message"],
    "receiveTask": _TRIGGERS["message"],
}
_MARKERS = {
    "standard": [_make_arc(8, range(200, -101, -20)), *_parse("-11,-3 -8,2 -3,-1")],
    "parallel": _parse("-6,-8 -6,8; 0,-8 0,8; 6,-8 6,8"),
    "sequential": _parse("-8,-6 8,-6; -8,0 8,0; -8,6 8,6"),
    "compensation": _TRIGGERS["compensate"],
    "collapsed": _parse("-9,-9 9,-9 9,9 -9,9 -9,-9; -5,0 5,0; 0,-5 0,5"),
}


def draw_page(diagram: Diagram, page: DiagramPage) -> list[Mark]:
    """Return a page's marks, from the back to the front."""
    flows = {flow.id: flow for flow in (*diagram.flows, *diagram.message_flows)}
    shapes = sorted(page.shapes, key=lambda it: -it.box[2] * it.box[3])
    nodes = [(diagram[it.element], it) for it in shapes if it.title is None]
    marks = [mark for it in shapes if it.title is not None for mark in _draw_band(it, shapes)]
    for node, shape in nodes:
        if node.is_activity:
            marks += _draw_activity(diagram, node, shape, is_open(diagram, shape, page))
    for line in page.lines:
        marks += _draw_line(diagram, flows.get(line.element), line)
    for node, shape in nodes:
        if not node.is_activity:
            draw = _draw_gateway if node.kind in _GATEWAYS else _draw_event
            marks += draw(node, shape.box)
    labels = [_label_node(it, shape, page.lines) for it, shape in nodes if not it.is_activity]
    named = ((flows[it.element].name, it) for it in page.lines if it.element in flows)
    labels += (_label_line(name, line) for name, line in named)
    marks += (label._replace(has_halo=True) for label in labels)
    return [mark for mark in marks if not isinstance(mark, Label) or mark.lines]


def is_open(diagram: Diagram, shape: Shape, page: DiagramPage) -> bool:
    """Return whether a shape is a sub-process that has its nodes drawn within it."""
    node = diagram[shape.element]
    inner = {it.id for it in diagram.children[node.body]} if node.body else ()
    return any(it.element in inner and _holds(shape.box, it.box) for it in page.shapes)


def draw_outline(node: Node, box: Box, pen: Pen, margin: float = 0) -> Mark:
    """Return a node's outline: a rounded rectangle, a diamond or a circle."""
    x, y = _find_centre(box)
    across, down = box[2] / 2 + margin, box[3] / 2 + margin
    if node.kind in _GATEWAYS:
        corners = [(x - across, y), (x, y - down), (x + across, y), (x, y + down)]
        return Polyline([*corners, corners[0]], pen)
    if not node.is_activity:
        across = down = min(across, down)
    radius = 9 + margin if node.is_activity else across
    return Rect((x - across, y - down, max(0, 2 * across), max(0, 2 * down)), pen, radius)


def _draw_band(shape: Shape, shapes: Sequence[Shape]) -> Iterator[Mark]:
    """Draw a pool or a lane. An empty pool has its name in the middle."""
    left, top, width, height = box = shape.box
    others, title = [it for it in shapes if it is not shape], shape.title or ""
    is_lane = any(it.title is not None and _holds(it.box, box) for it in others)
    yield Rect(box, Pen("#666", 1))
    if not is_lane and not any(_holds(box, it.box) for it in others):
        yield _fit_text(title, box, 13)
    elif title:
        strip = (left, top, width, _BAND) if shape.is_vertical else (left, top, _BAND, height)
        if not is_lane:
            yield Rect(strip, Pen("#666", 1, "#f2f2f2"))
        text = _fit_text(title, (0, 0, (width if shape.is_vertical else height) - 4, _BAND))
        yield text._replace(centre=_find_centre(strip), is_upright=shape.is_vertical)


def _draw_activity(diagram: Diagram, node: Node, shape: Shape, is_open: bool) -> Iterator[Mark]:
    left, top, width, height = shape.box
    pen = Pen(width=3 if node.tag == "callActivity" else 1.3, fill="none" if is_open else _WHITE)
    yield draw_outline(node, shape.box, pen._replace(dashes=(2, 3) * node.is_event_subprocess))
    if node.tag == "transaction":
        yield draw_outline(node, shape.box, _THIN, -3)
    if symbol := _TASK_SYMBOLS.get(node.tag):
        yield from _place(symbol, (left + 11, top + 10), 0.65, is_filled=node.tag == "sendTask")
    markers: list[str] = [node.loop.kind] if node.loop else []
    markers += ["compensation"] * (node.id in diagram.handlers)
    can_open = node.kind == "subprocess" or node.tag in ("subProcess", "transaction")
    markers += ["collapsed"] * (can_open and not is_open)
    for place, marker in enumerate(markers):
        x = left + width / 2 + 16 * (place - (len(markers) - 1) / 2)
        yield from _place(_MARKERS[marker], (x, top + height - 9), 0.65)
    if is_open:
        lines = wrap_text(node.name, width - 20, 12, most_lines=1)
        yield Label((left + 10 + measure_text("".join(lines), 12) / 2, top + 13), lines)
    else:
        above, below = 13 if symbol else 2, 15 if markers else 2
        yield _fit_text(node.name, (left + 5, top + above, width - 10, height - above - below))


def _draw_gateway(node: Node, box: Box) -> Iterator[Mark]:
    scale = min(box[2:]) / 50
    yield draw_outline(node, box, _HOLLOW)
    width = 1 if node.kind == "event_based" else round(3.5 * scale, 1)
    yield from _place(_GATEWAY_SYMBOLS[node.kind], _find_centre(box), scale, width=width)


def _draw_event(node: Node, box: Box) -> Iterator[Mark]:
    pen = Pen(width=3.2 if node.kind == "end" else 1.2, dashes=() if node.interrupts else (4, 2))
    yield draw_outline(node, box, pen._replace(fill=_WHITE))
    if node.kind not in ("start", "end"):
        yield draw_outline(node, box, pen, -2.8)
    symbol, throws = _TRIGGERS.get(node.trigger, []), node.kind in ("throw", "end")
    yield from _place(symbol, _find_centre(box), min(box[2:]) / 38, is_filled=throws)


def _place(
    symbol: list[list[Point]], at: Point, scale: float, *, is_filled: bool = False, width: float = 1
) -> Iterator[Mark]:
    for stroke in symbol:
        pen = Pen(width=width)
        if is_filled:
            pen = _SOLID if stroke[0] == stroke[-1] else Pen(_WHITE)
        yield Polyline([(at[0] + x * scale, at[1] + y * scale) for x, y in stroke], pen)


def _draw_line(diagram: Diagram, flow: Flow | None, line: Line) -> Iterator[Mark]:
    """Draw a sequence flow, a message flow or, for None, an association."""
    points, backwards = line.points, line.points[::-1]
    head = _orient("9,-4 0,0 9,4 9,-4", backwards)
    if not flow:
        yield from (Polyline(points, Pen(dashes=(1.5, 3.5))), Polyline(head[:3], _THIN))
    elif flow not in diagram.outgoing.get(flow.source, ()):
        (x, y), pen = points[0], Pen("#666", 1, _WHITE)
        yield Polyline(points, Pen("#666", 1, dashes=(7, 5)))
        yield from (Polyline(head, pen), Rect((x - 3.5, y - 3.5, 7, 7), pen, 3.5))
    else:
        yield from (Polyline(points, _THIN), Polyline(head, _SOLID))
        if flow.is_default:
            yield Polyline(_orient("6,-5 12,5", points), _THIN)
        elif flow.condition is not None and diagram[flow.source].is_activity:
            yield Polyline(_orient("0,0 7,-4 14,0 7,4 0,0", points), _HOLLOW)


def _orient(stroke: str, points: Sequence[Point]) -> list[Point]:
    """Return a stroke that is moved to a line's first point, and turned to run along it."""
    (x, y), towards = points[0], next((it for it in points if it != points[0]), points[0])
    angle = math.atan2(towards[1] - y, towards[0] - x)
    cos, sin = math.cos(angle), math.sin(angle)
    return [(x + a * cos - b * sin, y + a * sin + b * cos) for a, b in _parse(stroke)[0]]


def _label_node(node: Node, shape: Shape, lines: Sequence[Line]) -> Label:
    """Return the name of an event or a gateway: where the file puts it, or else clear of flows."""
    if shape.label_box:
        return _label_box(node.name, shape.label_box)
    (x, y), (_, _, width, height) = _find_centre(shape.box), shape.box
    text = Label((x, y), wrap_text(node.name, 100, 11), 11)
    across, down = (text.box[2] + width) / 2, (text.box[3] + height) / 2 + 3
    ends = [it.points[end] for it in lines for end in (0, -1)]
    is_busy = [
        any(math.dist(end, (x, y + side * height / 2)) < 6 for end in ends) for side in (1, -1)
    ]
    if not is_busy[0]:
        return text._replace(centre=(x, y + down))
    if is_busy[1] or node.kind == "boundary":
        return text._replace(centre=(x - across + width / 2 - 6, y + down))
    return text._replace(centre=(x, y - down))


def _label_line(name: str, line: Line) -> Label:
    """Return a flow's name: where the file puts it, or else beside its longest stretch."""
    if line.label_box:
        return _label_box(name, line.label_box)
    start, end = max(pairwise(line.points), key=lambda ends: math.dist(*ends))
    x, y = (start[0] + end[0]) / 2, (start[1] + end[1]) / 2
    text = Label((x, y), wrap_text(name, 100, 11), 11)
    if abs(start[0] - end[0]) < abs(start[1] - end[1]):
        return text._replace(centre=(x + text.box[2] / 2 + 5, y))
    return text._replace(centre=(x, y - text.box[3] / 2 - 3))


def _label_box(name: str, box: Box) -> Label:
    longest = max((measure_text(word, 11) for word in name.split()), default=0)
    return Label(_find_centre(box), wrap_text(name, max(box[2] + 4, min(longest, 140), 50), 11), 11)


def _fit_text(text: str, box: Box, largest: int = 12) -> Label:
    """Return text in the middle of a box, as large as fits with no word broken."""
    _, _, width, height = box
    for size in range(largest, 7, -1):
        room = max(1, int(height / (size * LINE_HEIGHT)))
        words_fit = all(measure_text(it, size) <= width for it in text.replace("-", " ").split())
        if words_fit and len(wrap_text(text, width, size, room + 1)) <= room:
            break
    return Label(_find_centre(box), wrap_text(text, width, size, room), size)


def _find_centre(box: Box) -> Point:
    return box[0] + box[2] / 2, box[1] + box[3] / 2


def _holds(outer: Box, inner: Box) -> bool:
    """Return whether a box is the larger of two, and has the other's centre in it."""
    (x, y), (left, top, width, height) = _find_centre(inner), outer
    return (
        left < x < left + width and top < y < top + height and width * height > inner[2] * inner[3]
    )
