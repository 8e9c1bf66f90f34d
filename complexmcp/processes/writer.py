"""The writer turns a `Diagram` into a BPMN 2.0 file, which the reader reads back unchanged."""

from collections import defaultdict, deque
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from complexmcp.core.images import Box
from complexmcp.processes.implied_elements import ImpliedElements
from complexmcp.processes.layout import lay_out
from complexmcp.processes.model import Diagram, DiagramPage, Flow, Kind, Loop, Node
from complexmcp.processes.reader import NAMESPACE

_LAYOUT_NAMESPACES = {
    "xmlns:bpmndi": "http://www.omg.org/spec/BPMN/20100524/DI",
    "xmlns:dc": "http://www.omg.org/spec/DD/20100524/DC",
    "xmlns:di": "http://www.omg.org/spec/DD/20100524/DI",
}
_TAGS: dict[Kind, str] = {
    "task": "task",
    "subprocess": "subProcess",
    "exclusive": "exclusiveGateway",
    "parallel": "parallelGateway",
    "inclusive": "inclusiveGateway",
    "event_based": "eventBasedGateway",
    "start": "startEvent",
    "end": "endEvent",
    "catch": "intermediateCatchEvent",
    "throw": "intermediateThrowEvent",
    "boundary": "boundaryEvent",
}


def write_xml(diagram: Diagram, *, with_layout: bool) -> str:
    """Return a diagram as XML. With a layout, which is always a new one, a modeller can open it."""
    root = _Writer(diagram, with_layout).write()
    indent(root, " ")
    declaration = '<?xml version="1.0" encoding="UTF-8"?>\n' if with_layout else ""
    return declaration + tostring(root, encoding="unicode").replace(" />", "/>") + "\n"


class _Writer:
    """The writer builds the elements of one file."""

    def __init__(self, diagram: Diagram, with_layout: bool) -> None:
        self._diagram = diagram
        self._with_layout = with_layout
        self._implied = ImpliedElements(diagram)
        self._root = Element("definitions", xmlns=NAMESPACE, targetNamespace="urn:complexmcp")
        self._declared: dict[tuple[str, str], str] = {}
        self._flows: dict[str, list[int]] = defaultdict(list)
        for index, flow in enumerate(diagram.flows):
            self._flows[diagram[flow.source].parent].append(index)
        self._associations = defaultdict(list)
        for association in self._implied.associations:
            self._associations[diagram[association.source].parent].append(association)

    def write(self) -> Element:
        self._declare_codes()
        if self._implied.participants:
            self._write_collaboration()
        for pool in self._diagram.children[""]:
            process = _add(self._root, "process", id=pool.id, name=pool.name)
            _add_text(process, "documentation", pool.documentation)
            self._write_lanes(process, pool)
            self._write_body(process, pool)
        if self._with_layout:
            self._root.attrib |= {"id": self._implied.make_id("definitions"), **_LAYOUT_NAMESPACES}
            for page in lay_out(self._diagram):
                self._write_page(page)
        return self._root

    def _declare_codes(self) -> None:
        for node in self._diagram.nodes:
            trigger, code = node.trigger, node.code
            is_declared = trigger in ("message", "signal", "error", "escalation")
            if is_declared and code and (trigger, code) not in self._declared:
                key = self._declared[trigger, code] = self._implied.make_id(trigger)
                element = _add(self._root, trigger, id=key, name=code)
                if trigger in ("error", "escalation"):
                    element.set(f"{trigger}Code", code)

    def _write_collaboration(self) -> None:
        element = _add(self._root, "collaboration", id=self._implied.collaboration)
        for party in self._implied.participants:
            _add(element, "participant", id=party.id, name=party.name, processRef=party.pool)
        for flow in self._diagram.message_flows:
            _add_flow(element, "messageFlow", flow)

    def _write_lanes(self, process: Element, pool: Node) -> None:
        if not (lanes := self._implied.lanes[pool.id]):
            return
        lane_set = _add(process, "laneSet", id=self._implied.make_id("lanes"))
        elements = {name: _add(lane_set, "lane", id=key, name=name) for name, key in lanes.items()}
        for node in self._implied.list_contents(pool):
            if node.lane:
                _add_text(elements[node.lane], "flowNodeRef", node.id)

    def _write_body(self, element: Element, holder: Node) -> None:
        """Write a holder's nodes, and its flows in their order among those of sub-processes."""
        flows = deque(self._flows[holder.id])
        for node in self._diagram.children[holder.id]:
            inside = (node, *self._implied.list_contents(node))
            first = min((it for each in inside for it in self._flows[each.id][:1]), default=-1)
            while flows and flows[0] < first:
                _add_flow(element, "sequenceFlow", self._diagram.flows[flows.popleft()])
            self._write_node(element, node)
        for index in flows:
            _add_flow(element, "sequenceFlow", self._diagram.flows[index])
        for association in self._associations[holder.id]:
            _add_flow(element, "association", association).set("associationDirection", "One")

    def _write_node(self, parent: Element, node: Node) -> None:
        outgoing = self._diagram.outgoing[node.id]
        stays_on = "cancelActivity" if node.kind == "boundary" else "isInterrupting"
        element = _add(
            parent,
            _choose_tag(node),
            id=node.id,
            name=node.name,
            attachedToRef=node.attached_to,
            calledElement=node.body if node.body != node.id else "",
            triggeredByEvent="true" if node.is_event_subprocess else "",
            isForCompensation="true" if node.id in self._diagram.handlers else "",
            default=next((flow.id for flow in outgoing if flow.is_default), ""),
            **{stays_on: "" if node.interrupts else "false"},
        )
        _add_text(element, "documentation", node.documentation)
        if self._with_layout:
            for flow in self._diagram.incoming[node.id]:
                _add_text(element, "incoming", flow.id)
            for flow in outgoing:
                _add_text(element, "outgoing", flow.id)
        if node.loop:
            _add_loop(element, node.loop)
        if node.trigger != "none":
            self._write_trigger(element, node)
        if node.body == node.id:
            self._write_body(element, node)

    def _write_trigger(self, element: Element, node: Node) -> None:
        if node.kind != "task":
            element = _add(element, f"{node.trigger}EventDefinition")
        if key := self._declared.get((node.trigger, node.code)):
            element.set(f"{node.trigger}Ref", key)
        elif node.trigger == "link":
            element.set("name", node.code)
        elif node.trigger == "compensate" and node.code:
            element.set("activityRef", node.code)
        elif node.trigger == "conditional":
            _add(element, "condition")
        elif node.trigger == "timer" and node.repeats == 1:
            _add_text(element, "timeDuration", _write_duration(node.timer_s))
        elif node.trigger == "timer":
            _add_text(element, "timeCycle", f"R{node.repeats}/{_write_duration(node.timer_s)}")

    def _write_page(self, page: DiagramPage) -> None:
        make_id = self._implied.make_id
        drawing = _add(self._root, "bpmndi:BPMNDiagram", id=make_id("page"))
        plane = _add(drawing, "bpmndi:BPMNPlane", id=make_id("plane"), bpmnElement=page.element)
        for shape in page.shapes:
            key, node = shape.element, self._diagram.by_id.get(shape.element)
            element = _add(plane, "bpmndi:BPMNShape", id=make_id(f"{key}_di"), bpmnElement=key)
            if node is None:
                element.set("isHorizontal", "true")
            elif node.kind == "exclusive":
                element.set("isMarkerVisible", "true")
            elif shape.is_expanded:
                element.set("isExpanded", "true")
            _add_bounds(element, shape.box)
            if shape.label_box:
                _add_bounds(_add(element, "bpmndi:BPMNLabel"), shape.label_box)
        for line in page.lines:
            key = line.element
            element = _add(plane, "bpmndi:BPMNEdge", id=make_id(f"{key}_di"), bpmnElement=key)
            for x, y in line.points:
                _add(element, "di:waypoint", x=f"{x:.0f}", y=f"{y:.0f}")
            if line.label_box:
                _add_bounds(_add(element, "bpmndi:BPMNLabel"), line.label_box)


def _choose_tag(node: Node) -> str:
    if node.kind == "task" and node.trigger == "message":
        return "receiveTask"
    if node.body and node.body != node.id:
        return "callActivity"
    return node.tag or _TAGS[node.kind]


def _add(parent: Element, tag: str, /, **attributes: str) -> Element:
    """Add an element with those of its attributes that are not empty."""
    return SubElement(parent, tag, {name: value for name, value in attributes.items() if value})


def _add_text(parent: Element, tag: str, text: str) -> None:
    if text:
        SubElement(parent, tag).text = text


def _add_flow(parent: Element, tag: str, flow: Flow) -> Element:
    ends = {"sourceRef": flow.source, "targetRef": flow.target}
    element = _add(parent, tag, id=flow.id, name=flow.name, **ends)
    if flow.condition is not None:
        SubElement(element, "conditionExpression").text = flow.condition
    return element


def _add_loop(activity: Element, loop: Loop) -> None:
    count = str(loop.count or "")
    if loop.kind == "standard":
        tests_first = "true" if loop.tests_first else ""
        _add(activity, "standardLoopCharacteristics", testBefore=tests_first, loopMaximum=count)
        return
    is_sequential = "true" if loop.kind == "sequential" else "false"
    element = _add(activity, "multiInstanceLoopCharacteristics", isSequential=is_sequential)
    _add_text(element, "loopCardinality", count)
    if loop.may_end_early:
        _add_text(element, "completionCondition", "An update says that enough items are done")


def _add_bounds(parent: Element, box: Box) -> None:
    x, y, width, height = (f"{each:.0f}" for each in box)
    _add(parent, "dc:Bounds", x=x, y=y, width=width, height=height)


def _write_duration(seconds: float) -> str:
    """Return a length of time in ISO 8601, such as `P2DT30M`."""
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(int(minutes), 60)
    days, hours = divmod(hours, 24)
    parts = {"H": str(hours), "M": str(minutes), "S": f"{seconds:.6f}".rstrip("0").rstrip(".")}
    time = "".join(count + unit for unit, count in parts.items() if count != "0")
    if not days:
        return f"PT{time or '0S'}"
    return f"P{days}DT{time}" if time else f"P{days}D"
