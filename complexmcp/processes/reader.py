"""The reader turns a BPMN 2.0 file from any modelling tool into a `Diagram`.

It reads the standard's own elements, under any prefix, and passes over tools' extensions. It
puts right the slips of exporters whose meaning is clear, and records the rest as flaws.
"""

import codecs
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from typing import cast, get_args
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring
from pydantic import TypeAdapter, ValidationError

from complexmcp.core.errors import ScenarioError
from complexmcp.processes.layout_reader import add_pages
from complexmcp.processes.model import Diagram, Flaw, Flow, Kind, Loop, Node, Trigger

NAMESPACE = "http://www.omg.org/spec/BPMN/20100524/MODEL"
MAX_BYTES = 10_000_000
MAX_TAGS = 400_000
MAX_ELEMENTS = 3000
"""The most nodes and flows in one file."""
MAX_DEPTH = 20
MAX_ITEMS = 20
MAX_TIMER_REPEATS = 10
DEFAULT_TIMER_S = 3600
"""A timer that states no length, or only a date, runs for this long."""
MAX_TIMER_S = 10 * 366 * 86400

_MAX_NAME_CHARS = 200
_MAX_TEXT_CHARS = 1000
_TASKS = ("task", "userTask", "manualTask", "serviceTask", "scriptTask", "businessRuleTask")
_KINDS: dict[str, Kind] = {
    **dict.fromkeys((*_TASKS, "sendTask", "receiveTask"), "task"),
    **dict.fromkeys(("subProcess", "transaction", "callActivity"), "subprocess"),
    "exclusiveGateway": "exclusive",
    "parallelGateway": "parallel",
    "inclusiveGateway": "inclusive",
    "eventBasedGateway": "event_based",
    "startEvent": "start",
    "endEvent": "end",
    "intermediateCatchEvent": "catch",
    "intermediateThrowEvent": "throw",
    "boundaryEvent": "boundary",
}
_UNSUPPORTED: dict[str, Kind] = {
    "complexGateway": "inclusive",
    "adHocSubProcess": "subprocess",
    "implicitThrowEvent": "throw",
    "choreographyTask": "task",
}
"""Each with what stands in for it in a pool that the simulator plays."""
_NODES = _KINDS | _UNSUPPORTED
_DECLARATION = re.compile(rb"""\s*<\?xml[^>]{0,80}encoding\s*=\s*["']([\w.-]{1,40})""")
_UNIT_S = {"sec": 1, "min": 60, "hour": 3600, "day": 86400, "week": 604800, "month": 2592000}
_SPOKEN_LENGTH = re.compile(rf"(\d+(?:\.\d+)?)[ -]*({'|'.join(_UNIT_S)})", re.IGNORECASE)
_DURATION = TypeAdapter(timedelta)


def read_diagram(content: bytes, name: str) -> Diagram:
    """Return the diagram in a file's bytes, or raise a `ScenarioError` that names the element."""
    root = parse_xml(content)
    return add_pages(_Reader(root).read(name), root)


def parse_xml(content: bytes) -> Element:
    """Return the root element of a BPMN file, with no entity expanded."""
    if len(content) > MAX_BYTES:
        raise ScenarioError(f"it is larger than {MAX_BYTES:,} bytes")
    if content.count(b"<") > MAX_TAGS:
        raise ScenarioError(f"it has more than {MAX_TAGS:,} XML tags")
    try:
        root: Element = fromstring(_decode(content), forbid_dtd=True)
    except DefusedXmlException:
        raise ScenarioError("it has a DOCTYPE; XML entities are not expanded") from None
    except (ParseError, ValueError, LookupError) as error:
        raise ScenarioError(f"it cannot be read as XML: {error}") from None
    prefix = root.tag.removesuffix("definitions")
    if prefix and not (prefix.endswith("}") and "bpmn" in prefix.lower()):
        raise ScenarioError(f"it is not BPMN 2.0: its root element is {root.tag[:200]}")
    for element in root.iter():  # Some tools write a draft's namespace, or none.
        if "}" not in (name := element.tag.removeprefix(prefix)):
            element.tag = f"{{{NAMESPACE}}}{name}"
    return root


def _decode(content: bytes) -> str | bytes:
    """Decode a file as it declares, since the XML parser knows no multi-byte encoding but UTF."""
    if not (declared := _DECLARATION.match(content)):
        return content
    encoding = codecs.lookup(declared[1].decode()).name
    if encoding in ("idna", "punycode"):
        raise LookupError(f"{encoding} is not an encoding for files")
    # A declaration that can be read a byte at a time is not in UTF-16, whatever it says.
    encoding = "utf-8" if encoding.startswith("utf-16") else encoding
    try:
        return content.decode(encoding).lstrip()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        advice = "correct the encoding that its first line declares"
        raise ValueError(f"line {line} is not in {encoding}; {advice}") from None


class _Reader:
    """The reader collects the nodes and flows of one file."""

    def __init__(self, root: Element) -> None:
        self._root = root
        self._elements = {it.get("id", ""): it for it in root.iter() if _tag(it) and it.get("id")}
        self._filled = {key for key, it in self._elements.items() if _holds_nodes(it)}
        self._ends = {
            (_tag(child), self._follow(child.text)): key
            for key, element in self._elements.items()
            for child in element
            if _tag(child) in ("incoming", "outgoing")
        }
        self._nodes: dict[str, Node] = {}
        self._flows: dict[str, Flow] = {}
        self._flaws: list[Flaw] = []

    def read(self, name: str) -> Diagram:
        tags = (*_NODES, "process", "sequenceFlow", "messageFlow")
        if sum(_tag(each) in tags for each in self._root.iter()) > MAX_ELEMENTS:
            raise ScenarioError(f"it has more than {MAX_ELEMENTS:,} nodes and flows")
        pool_names = {
            self._follow(each.get("processRef")): _read_name(each)
            for each in self._find_all("participant")
        }
        for number, process in enumerate(self._find_all("process"), 1):
            key = process.get("id") or f"process {number}"
            self._add(Node(key, pool_names.get(key) or _read_name(process), "pool", body=key))
            self._read_body(process, key, depth=1)
        self._place_boundary_events()
        self._drop_broken_flows()
        self._pair_links()
        self._attach_handlers()
        self._name_lanes()
        messages = tuple(map(self._read_flow, self._find_all("messageFlow")))
        nodes, flows = tuple(self._nodes.values()), tuple(self._flows.values())
        return Diagram(name, nodes, flows, messages, flaws=tuple(self._flaws))

    def _read_body(self, holder: Element, key: str, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise _refuse(holder, f"sub-processes are nested more than {MAX_DEPTH} deep")
        for element in holder:
            if _tag(element) == "sequenceFlow":
                flow = self._read_flow(element)
                if not flow.id or flow.id in self._flows:
                    flow = replace(flow, id=f"flow {len(self._flows) + 1}")
                self._flows[flow.id] = flow
            elif _tag(element) in _NODES:
                self._add(node := self._read_node(element, key))
                if node.body == node.id:
                    self._read_body(element, node.id, depth + 1)

    def _add(self, node: Node) -> None:
        if not node.id:
            raise ScenarioError(f'a {node.noun} named "{node.name}" has no id')
        if self._nodes.setdefault(node.id, node) is not node:
            raise ScenarioError(f"{node}: another element has the same id")

    def _read_node(self, element: Element, parent: str) -> Node:
        tag = _tag(element)
        body = self._find_body(element) if _NODES[tag] == "subprocess" else ""
        is_empty = _NODES[tag] == "subprocess" and not body
        is_event_subprocess = _is_true(element.get("triggeredByEvent"))
        if tag in _UNSUPPORTED:
            self._note(element, parent, "this kind of element is not supported")
        if element.get("eventGatewayType") == "Parallel":
            self._note(element, parent, "a parallel event-based gateway is not supported")
        if is_empty and is_event_subprocess:
            body, is_empty = element.get("id", ""), False
        node = Node(
            element.get("id", ""),
            _read_name(element),
            "task" if is_empty else _NODES[tag],
            parent,
            tag,
            body=body,
            attached_to=self._follow(element.get("attachedToRef")),
            interrupts=_is_true(element.get("cancelActivity", element.get("isInterrupting", "1"))),
            is_event_subprocess=is_event_subprocess,
            loop=_read_loop(element),
            documentation=_read_text(element, "documentation"),
        )
        if node.attached_to and node.kind == "catch":
            node = replace(node, kind="boundary")
        elif node.kind != "boundary":
            node = replace(node, attached_to="")
        if tag == "receiveTask":
            return replace(node, trigger="message", code=self._read_code(element, "message"))
        return self._read_trigger(element, node)

    def _find_body(self, element: Element) -> str:
        """Return the id of what holds an activity's nodes, or "" if the file has none of them."""
        key = element.get("id", "")
        if _tag(element) == "callActivity":
            key = self._follow(element.get("calledElement"))
            return key if key in self._filled and _tag(self._elements[key]) == "process" else ""
        return key if _holds_nodes(element) else ""

    def _read_trigger(self, element: Element, node: Node) -> Node:
        referred = (self._follow(it.text) for it in _children(element, "eventDefinitionRef"))
        shared = (self._elements[key] for key in referred if key in self._elements)
        candidates = dict.fromkeys([*element, *shared])
        definitions = [each for each in candidates if _tag(each).endswith("EventDefinition")]
        if not definitions:
            return node
        trigger = cast("Trigger", _tag(definitions[0]).removesuffix("EventDefinition"))
        if trigger not in get_args(Trigger):
            raise _refuse(element, "BPMN has no such trigger")
        if len(definitions) > 1:
            self._note(element, node.parent, "an event with several triggers is not supported")
        node = replace(node, trigger=trigger, code=self._read_code(definitions[0], trigger))
        if trigger == "link":
            return replace(node, code=node.code or node.name)
        if trigger == "timer":
            return _read_timer(definitions[0], node)
        return replace(node, interrupts=True) if trigger in ("error", "cancel") else node

    def _read_code(self, definition: Element, trigger: Trigger) -> str:
        if trigger == "link":
            return _read_name(definition)
        if trigger == "compensate":
            return self._follow(definition.get("activityRef"))
        key = self._follow(definition.get(f"{trigger}Ref"))
        if (named := self._elements.get(key)) is None:
            return key[:_MAX_NAME_CHARS]
        return (named.get(f"{trigger}Code") or _read_name(named) or key)[:_MAX_NAME_CHARS]

    def _read_flow(self, element: Element) -> Flow:
        key = element.get("id", "")
        source = self._follow(element.get("sourceRef")) or self._ends.get(("outgoing", key), "")
        has_condition = any(True for _ in _children(element, "conditionExpression"))
        return Flow(
            key,
            source,
            self._follow(element.get("targetRef")) or self._ends.get(("incoming", key), ""),
            _read_name(element),
            _read_text(element, "conditionExpression") if has_condition else None,
            source in self._elements and self._elements[source].get("default") == key,
        )

    def _attach_handlers(self) -> None:
        sources = {flow.source for flow in self._flows.values()}
        for association in self._find_all("association"):
            ends = [self._follow(association.get(end)) for end in ("sourceRef", "targetRef")]
            for one, other in (ends, ends[::-1]):
                event, handler = self._nodes.get(one), self._nodes.get(other)
                if not (event and handler and event.trigger == "compensate"):
                    continue
                if event.attached_to in self._nodes and handler.is_activity:
                    activity = self._nodes[event.attached_to]
                    self._nodes[activity.id] = replace(activity, handler=other)
                    if other in sources:
                        problem = f"{handler}: no flow may leave a compensation handler"
                        self._flaws.append(Flaw(handler.parent, problem))

    def _name_lanes(self) -> None:
        for lane in self._find_all("lane"):
            name = _read_name(lane)
            for member in _children(lane, "flowNodeRef"):
                if name and (node := self._nodes.get(self._follow(member.text))):
                    self._nodes[node.id] = replace(node, lane=name)

    def _place_boundary_events(self) -> None:
        """Put each beside its activity. Leave out one that has none, since it cannot occur."""
        started = {node.parent for node in self._nodes.values() if node.kind == "start"}
        for node in [each for each in self._nodes.values() if each.kind == "boundary"]:
            host = self._nodes.get(node.attached_to)
            if host and host.is_activity:
                self._nodes[node.id] = replace(node, parent=host.parent)
                continue
            del self._nodes[node.id]
            self._flows = {key: it for key, it in self._flows.items() if it.source != node.id}
            # With no start event, what came after it would be taken for a start.
            holder = "" if node.parent in started else node.parent
            self._flaws.append(Flaw(holder, f"{node}: it is attached to no activity"))

    def _drop_broken_flows(self) -> None:
        """Leave out each flow that does not join two nodes. It is a flaw in what it touches."""
        for flow in [*self._flows.values()]:
            ends = map(self._nodes.get, (flow.source, flow.target))
            nodes = [node for node in ends if node and node.parent]
            if len(nodes) == 2 and nodes[1].kind == "boundary":
                problem = f"no flow may lead to {nodes[1]}"
            elif len(nodes) == 2 and nodes[0].parent == nodes[1].parent:
                continue
            else:
                touched = "only " * (len(nodes) == 1) + " and ".join(map(str, nodes))
                problem = f"it must join two nodes of one process, and it touches {touched}"
            del self._flows[flow.id]
            named = f'"{flow.name}" ({flow.id})' if flow.name else flow.id
            self._flaws += (Flaw(it.parent, f"sequence flow {named}: {problem}") for it in nodes)

    def _pair_links(self) -> None:
        """Lead a link whose name matches none to the catch event that is plainly meant."""
        links = [node for node in self._nodes.values() if node.trigger == "link"]
        codes = {(it.parent, it.kind == "catch", it.code) for it in links}
        lone = [it for it in links if (it.parent, it.kind != "catch", it.code) not in codes]
        for throw in (each for each in lone if each.kind != "catch"):
            beside = [each for each in lone if each.parent == throw.parent and each is not throw]
            named = [each for each in beside if each.kind == "catch" and each.name == throw.name]
            meant = named or beside
            if len(meant) == 1 and meant[0].kind == "catch":
                self._nodes[throw.id] = replace(throw, code=meant[0].code)

    def _note(self, element: Element, holder: str, problem: str) -> None:
        self._flaws.append(Flaw(holder, str(_refuse(element, problem))))

    def _follow(self, reference: str | None) -> str:
        """Return the id that a reference names. It may have a namespace's prefix."""
        key = (reference or "").strip()
        return key if key in self._elements else key.rpartition(":")[2]

    def _find_all(self, tag: str) -> Iterator[Element]:
        return self._root.iter(f"{{{NAMESPACE}}}{tag}")


def _read_loop(activity: Element) -> Loop | None:
    for element in _children(activity, "standardLoopCharacteristics"):
        most = _read_count(element.get("loopMaximum", ""))
        return Loop("standard", most, tests_first=_is_true(element.get("testBefore")))
    for element in _children(activity, "multiInstanceLoopCharacteristics"):
        count = _read_count(_read_text(element, "loopCardinality"))
        if count and count > MAX_ITEMS:
            raise _refuse(activity, f"it has more than {MAX_ITEMS} instances")
        return Loop(
            "sequential" if _is_true(element.get("isSequential")) else "parallel",
            count,
            may_end_early=bool(_read_text(element, "completionCondition")),
        )
    return None


def _read_count(text: str) -> int | None:
    found = re.fullmatch(r"(?:[$#]\{|=)?\s*([0-9]{1,1000})\s*\}?", text.strip())
    return (int(found[1]) or None) if found else None


def _read_timer(definition: Element, node: Node) -> Node:
    """Return the event with its length: from ISO 8601, else from words such as `7 days`."""
    text = _read_text(definition, "timeDuration") or _read_text(definition, "timeCycle")
    text = text.strip("=\"' ")
    repeats = 1
    if cycle := re.match(r"R([0-9]*)/", text):
        repeats = min(int(cycle[1] or MAX_TIMER_REPEATS), MAX_TIMER_REPEATS)
    try:
        seconds = _DURATION.validate_python(text.rpartition("/")[2]).total_seconds()
    except ValidationError as error:
        spoken = _SPOKEN_LENGTH.search(f"{text} {node.name}")
        seconds = float(spoken[1]) * _UNIT_S[spoken[2].lower()] if spoken else DEFAULT_TIMER_S
        if text.startswith(("P", "R")) and re.search("too large|exceed", error.errors()[0]["msg"]):
            seconds = float("inf")
    if not 0 <= seconds <= MAX_TIMER_S:
        raise ScenarioError(f"{node}: a timer runs for between no time and ten years")
    return replace(node, timer_s=float(seconds), repeats=repeats)


def _tag(element: Element) -> str:
    """Return a standard element's name, or "" for any other."""
    namespace, _, name = element.tag.rpartition("}")
    return name if namespace == "{" + NAMESPACE else ""


def _children(element: Element, tag: str) -> Iterator[Element]:
    return (child for child in element if _tag(child) == tag)


def _holds_nodes(element: Element) -> bool:
    return any(_tag(child) in _NODES for child in element)


def _read_name(element: Element) -> str:
    return tidy_name(element.get("name", ""))


def tidy_name(name: str) -> str:
    """Return a name as a diagram holds it, however its spaces and accents were typed."""
    return _tidy(name, _MAX_NAME_CHARS)


def _read_text(element: Element, tag: str) -> str:
    return _tidy(" ".join(child.text or "" for child in _children(element, tag)), _MAX_TEXT_CHARS)


def _tidy(text: str, most: int) -> str:
    """Return text on one line, with its accents composed, and cut to a length."""
    return unicodedata.normalize("NFC", " ".join(text[: 10 * most].split()))[:most]


def _is_true(value: str | None) -> bool:
    return (value or "").strip() in ("true", "1")


def _refuse(element: Element, problem: str) -> ScenarioError:
    name, key = _read_name(element), element.get("id", "")
    named = f'"{name}" ({key})' if name else key
    return ScenarioError(f"{_tag(element)} {named}: {problem}")
