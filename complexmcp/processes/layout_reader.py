"""This module reads a file's own layout (BPMN DI). It passes over whatever cannot be drawn."""

from collections.abc import Iterator
from dataclasses import replace
from xml.etree.ElementTree import Element

from complexmcp.core.images import Box
from complexmcp.processes.model import Diagram, DiagramPage, Line, Shape

_DI = "{http://www.omg.org/spec/BPMN/20100524/DI}"
_MAX_COORDINATE = 1e6
_MAX_DRAWN = 10_000
"""A layout with more shapes and waypoints than this is left unread."""
_MAX_TITLE_CHARS = 200


def add_pages(diagram: Diagram, root: Element) -> Diagram:
    """Return the diagram with the layout that is under its file's root element."""
    planes = [*root.iterfind(f"{_DI}BPMNDiagram/{_DI}BPMNPlane")]
    if sum(1 + len(it.findall("{*}waypoint")) for plane in planes for it in plane) > _MAX_DRAWN:
        return diagram
    bands = [*root.iterfind(".//{*}participant"), *root.iterfind(".//{*}lane")]
    titles = {it.get("id", ""): " ".join(it.get("name", "").split()) for it in bands}
    flows = {flow.id for flow in (*diagram.flows, *diagram.message_flows)}
    flows |= {
        it.get("id", "")
        for it in root.iterfind(".//{*}association")
        if {_follow(it, "sourceRef"), _follow(it, "targetRef")} <= diagram.by_id.keys()
    }
    pages = (
        DiagramPage(_follow(it), (*_read_shapes(it, diagram, titles),), (*_read_lines(it, flows),))
        for it in planes
    )
    return replace(diagram, pages=tuple(page for page in pages if page.shapes))


def _read_shapes(plane: Element, diagram: Diagram, titles: dict[str, str]) -> Iterator[Shape]:
    for element in plane.iterfind(f"{_DI}BPMNShape"):
        key, box = _follow(element), _read_box(element)
        if box and key in titles:
            is_vertical = element.get("isHorizontal") in ("false", "0")
            yield Shape(key, box, title=titles[key][:_MAX_TITLE_CHARS], is_vertical=is_vertical)
        elif box and key in diagram.by_id and diagram[key].kind != "pool":
            is_expanded = element.get("isExpanded") in ("true", "1")
            yield Shape(key, box, _read_box(element.find(f"{_DI}BPMNLabel")), is_expanded)


def _read_lines(plane: Element, flows: set[str]) -> Iterator[Line]:
    for element in plane.iterfind(f"{_DI}BPMNEdge"):
        read = [_read_numbers(it, "x", "y") for it in element.iterfind("{*}waypoint")]
        points = tuple((each[0], each[1]) for each in read if each)
        if _follow(element) in flows and len(points) == len(read) > 1:
            yield Line(_follow(element), points, _read_box(element.find(f"{_DI}BPMNLabel")))


def _read_box(holder: Element | None) -> Box | None:
    bounds = None if holder is None else holder.find("{*}Bounds")
    if bounds is None or not (numbers := _read_numbers(bounds, "x", "y", "width", "height")):
        return None
    left, top, width, height = numbers
    return (left, top, width, height) if min(width, height) >= 1 else None


def _read_numbers(element: Element, *names: str) -> list[float] | None:
    try:
        numbers = [float(element.get(name, "")) for name in names]
    except ValueError:
        return None
    return numbers if all(abs(each) <= _MAX_COORDINATE for each in numbers) else None


def _follow(element: Element, attribute: str = "bpmnElement") -> str:
    """Return the id that an attribute names, without any namespace's prefix."""
    return element.get(attribute, "").strip().rpartition(":")[2]
