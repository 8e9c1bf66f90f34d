"""A diagram is a BPMN file as plain data, and a process task adds its cases and bindings."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeAlias

from complexmcp.core.errors import ScenarioError
from complexmcp.core.images import Box, Point
from complexmcp.core.values import Json

Kind: TypeAlias = Literal[
    "pool",
    "task",
    "subprocess",
    "exclusive",
    "parallel",
    "inclusive",
    "event_based",
    "start",
    "end",
    "catch",
    "throw",
    "boundary",
]
Trigger: TypeAlias = Literal[
    "none",
    "message",
    "timer",
    "signal",
    "error",
    "escalation",
    "conditional",
    "link",
    "terminate",
    "compensate",
    "cancel",
]

_FAILURES = ("error", "escalation", "cancel")
_NOUNS: dict[Kind, str] = {
    "subprocess": "sub-process",
    "exclusive": "exclusive gateway",
    "parallel": "parallel gateway",
    "inclusive": "inclusive gateway",
    "event_based": "event-based gateway",
    "start": "start event",
    "end": "end event",
    "catch": "catch event",
    "throw": "throw event",
    "boundary": "boundary event",
}


@dataclass(frozen=True, slots=True)
class Loop:
    """A loop repeats an activity: while a condition holds, or once for each of several items."""

    kind: Literal["standard", "sequential", "parallel"]
    count: int | None = None
    """The most rounds of a standard loop, or the number of items. If None, the seed decides."""
    tests_first: bool = False
    may_end_early: bool = False
    """True if a multi-instance activity has a completion condition."""


@dataclass(frozen=True, slots=True)
class Node:
    """A node is an activity, a gateway, an event or a whole process (a `pool`)."""

    id: str
    name: str
    kind: Kind
    parent: str = ""
    """The id of the process or sub-process that holds it."""
    tag: str = ""
    """Its XML element, such as `userTask`."""
    trigger: Trigger = "none"
    """What an event catches or throws. A receive task has `message`."""
    code: str = ""
    """Which message, signal, error, escalation or link it is, or which activity to compensate."""
    body: str = ""
    """For a pool or a sub-process, the `parent` of its nodes: itself, or the process it calls."""
    attached_to: str = ""
    interrupts: bool = True
    is_event_subprocess: bool = False
    handler: str = ""
    """The activity that compensates this one."""
    timer_s: float = 0.0
    repeats: int = 1
    """How many times a non-interrupting timer fires."""
    loop: Loop | None = None
    lane: str = ""
    documentation: str = ""

    @property
    def is_activity(self) -> bool:
        return self.kind in ("task", "subprocess")

    @property
    def noun(self) -> str:
        is_event = self.trigger != "none" and self.kind != "task"
        return (f"{self.trigger} " if is_event else "") + _NOUNS.get(self.kind, self.kind)

    def __str__(self) -> str:
        return f'{self.noun} "{self.name}" ({self.id})' if self.name else f"{self.noun} {self.id}"


@dataclass(frozen=True, slots=True)
class Flow:
    """A flow is a sequence flow or a message flow."""

    id: str
    source: str
    target: str
    name: str = ""
    condition: str | None = None
    """The text of its condition, which may be empty, or None if it has none."""
    is_default: bool = False


@dataclass(frozen=True, slots=True)
class Flaw:
    """A flaw is something that cannot be run as it is written. It bars only the pool it is in."""

    holder: str
    """The id of the process or sub-process that it is in, or "" if it bars no pool."""
    problem: str


@dataclass(frozen=True, slots=True)
class Shape:
    """A shape says where a node, a lane or a participant is drawn."""

    element: str
    box: Box
    label_box: Box | None = None
    is_expanded: bool = False
    title: str | None = None
    """The name of a lane or a participant. It is None for a node."""
    is_vertical: bool = False
    """True for a lane or a participant that has its name along its top."""


@dataclass(frozen=True, slots=True)
class Line:
    """A line says where a flow is drawn."""

    element: str
    points: tuple[Point, ...]
    label_box: Box | None = None


@dataclass(frozen=True, slots=True)
class DiagramPage:
    """A page is one drawing: the whole diagram, or the inside of a collapsed sub-process."""

    element: str
    """The id of the collaboration, process or sub-process that it shows."""
    shapes: tuple[Shape, ...]
    lines: tuple[Line, ...]


@dataclass(frozen=True)
class Diagram:
    """A diagram holds all the processes of a file, with nodes and flows in the file's order."""

    name: str
    nodes: tuple[Node, ...] = field(repr=False)
    flows: tuple[Flow, ...] = field(repr=False)
    message_flows: tuple[Flow, ...] = field(default=(), repr=False)
    pages: tuple[DiagramPage, ...] = field(default=(), repr=False)
    """The modeller's layout, if the file has one."""
    flaws: tuple[Flaw, ...] = field(default=(), repr=False)

    def __getitem__(self, node_id: str) -> Node:
        return self.by_id[node_id]

    @cached_property
    def by_id(self) -> dict[str, Node]:
        return {node.id: node for node in self.nodes}

    @cached_property
    def outgoing(self) -> dict[str, list[Flow]]:
        return self._group_flows("source")

    @cached_property
    def incoming(self) -> dict[str, list[Flow]]:
        return self._group_flows("target")

    @cached_property
    def children(self) -> dict[str, list[Node]]:
        """Return the nodes of each process and sub-process."""
        return self._group_nodes("parent")

    @cached_property
    def boundaries(self) -> dict[str, list[Node]]:
        """Return the boundary events of each activity."""
        return self._group_nodes("attached_to")

    @cached_property
    def pools(self) -> list[Node]:
        """Return the processes that hold something, and that no call activity calls."""
        called = {node.body for node in self.nodes if node.kind == "subprocess"}
        return [it for it in self.children[""] if it.id not in called and self.children[it.id]]

    @cached_property
    def labels(self) -> dict[str, str]:
        """Return for each node a name that no other has."""
        seen: Counter[str] = Counter()
        labels = {}
        for node in sorted(self.nodes, key=lambda it: it.kind != "task"):
            label = name = node.name or f"Unnamed {node.noun}"
            while seen[label.casefold()]:
                seen[name.casefold()] += 1
                label = f"{name} ({seen[name.casefold()]})"
            seen[label.casefold()] += 1
            labels[node.id] = label
        return labels

    def label_flow(self, flow: Flow) -> str:
        """Return a flow's name, or say where it leads if that does not tell it from the others."""
        names = [each.name.casefold() for each in self.outgoing[flow.source]]
        if flow.name and names.count(flow.name.casefold()) == 1:
            return f'"{flow.name}"'
        return f'the path to "{self.labels[flow.target]}"'

    def walk(self, holder: Node) -> list[Node]:
        """Return all the nodes within a pool or sub-process, at any depth, each once."""
        bodies, found = [holder.body] if holder.body else [], []
        for body in bodies:
            found += self.children[body]
            inner = dict.fromkeys(it.body for it in self.children[body] if it.body)
            bodies += [each for each in inner if each not in bodies]
        return found

    def check_flaws(self, pool: Node) -> list[str]:
        """Raise a `ScenarioError` for a flaw within a pool. Return the others, as warnings."""
        bodies = {node.body for node in (pool, *self.walk(pool)) if node.body}
        for flaw in self.flaws:
            if flaw.holder in bodies:
                raise ScenarioError(flaw.problem)
        where = "; it is outside the agent's pool"
        return [flaw.problem + where * bool(flaw.holder) for flaw in self.flaws]

    def find_starts(self, holder: Node) -> list[Node]:
        return [node for node in self.children[holder.body] if node.kind == "start"]

    def find_implicit_starts(self, holder: Node) -> list[Node]:
        """Return the nodes that all begin at once in a process that has no start event."""
        return [
            node
            for node in self.children[holder.body]
            if not (self.incoming[node.id] or node.attached_to or node.is_event_subprocess)
            and node.trigger != "link"
            and node.id not in self.handlers
        ]

    def find_event_starts(self, holder: Node) -> list[Node]:
        """Return the start events of the event sub-processes that lie directly in a holder."""
        inner = (node for node in self.children[holder.body] if node.is_event_subprocess)
        return [start for node in inner for start in self.find_starts(node)]

    @cached_property
    def handlers(self) -> frozenset[str]:
        return frozenset(node.handler for node in self.nodes if node.handler)

    @cached_property
    def links(self) -> dict[str, Node]:
        """Return the catch event to which each link's throw event leads."""
        events = [node for node in self.nodes if node.trigger == "link"]
        catches = {(it.parent, it.code): it for it in events if it.kind == "catch"}
        throws = (it for it in events if it.kind != "catch" and (it.parent, it.code) in catches)
        return {it.id: catches[it.parent, it.code] for it in throws}

    @cached_property
    def receivers(self) -> dict[str, list[str]]:
        """Return the events and receive tasks that each node's message or signal reaches."""
        found: dict[str, list[str]] = defaultdict(list)
        catching: dict[tuple[str, str], list[str]] = defaultdict(list)
        for node in self.nodes:
            if node.trigger in ("message", "signal") and node.kind not in ("throw", "end"):
                catching[node.trigger, node.code].append(node.id)
        for flow in self.message_flows:
            target = self.by_id.get(flow.target)
            if target and flow.source in self.by_id and target.trigger == "message":
                found[flow.source].append(target.id)
        for node in self.nodes:
            if node.kind in ("throw", "end") and node.code and node.id not in found:
                found[node.id] = catching[node.trigger, node.code]
        return {sender: targets for sender, targets in found.items() if targets}

    @cached_property
    def senders(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for sender, targets in self.receivers.items():
            for target in targets:
                found[target].append(sender)
        return dict(found)

    def list_successors(self, node_id: str) -> Iterator[str]:
        """Yield the nodes to which a token can go next: by a flow, a boundary event or a link."""
        yield from (flow.target for flow in self.outgoing[node_id])
        yield from (it.id for it in self.boundaries[node_id] if it.trigger != "compensate")
        if node_id in self.links:
            yield self.links[node_id].id

    def find_reachable(self, node_id: str, *, avoiding: str = "") -> frozenset[str]:
        """Return a node and all that follow it in its own process or sub-process."""
        if (node_id, avoiding) not in self._reachable:
            found, left = {node_id}, [node_id]
            while left:
                new = {*self.list_successors(left.pop())} - found - {avoiding}
                found |= new
                left += new
            self._reachable[node_id, avoiding] = frozenset(found)
        return self._reachable[node_id, avoiding]

    @cached_property
    def distances(self) -> dict[str, int]:
        """Return the fewest flows from each node to an end. A node that reaches none is absent.

        An end that reports a failure counts as further than any other, since it may be retried.
        """
        before = defaultdict(list)
        for node in self.nodes:
            for successor in self.list_successors(node.id):
                if self[successor].kind != "boundary" or self[successor].interrupts:
                    before[successor].append(node.id)
        ends = [it for it in self.nodes if not (self.outgoing[it.id] or it.id in self.links)]
        found: dict[str, int] = {}
        for fails in (False, True):
            order = [it.id for it in ends if fails == (it.trigger in _FAILURES)]
            found |= dict.fromkeys(order, fails * len(self.nodes))
            for node_id in order:
                for earlier in before[node_id]:
                    if earlier not in found:
                        found[earlier] = found[node_id] + 1
                        order.append(earlier)
        return found

    @cached_property
    def _reachable(self) -> dict[tuple[str, str], frozenset[str]]:
        return {}

    def _group_flows(self, end: str) -> dict[str, list[Flow]]:
        groups: dict[str, list[Flow]] = {node.id: [] for node in self.nodes}
        for flow in self.flows:
            groups[getattr(flow, end)].append(flow)
        return groups

    def _group_nodes(self, link: str) -> dict[str, list[Node]]:
        groups: dict[str, list[Node]] = {"": [], **{node.id: [] for node in self.nodes}}
        for node in self.nodes:
            groups[getattr(node, link)].append(node)
        return groups


@dataclass(frozen=True, slots=True)
class Binding:
    """A binding has a catalogue's tool, or a user's function, do an activity."""

    tool: str | None
    """None for a function, which the activity's own tool calls."""
    arguments: dict[str, Json]
    """Each is a value, or `=` and the name of one, such as `=order.total`."""
    free: dict[str, Json]
    """The arguments that the agent may word as it likes, each with the oracle's value."""
    result: str | None
    """The name under which conditions and later arguments find the reply."""


@dataclass(frozen=True, slots=True)
class ProcessCase:
    """A case is one instance of the process."""

    id: str
    key: str
    """Its draws follow from this."""
    data: dict[str, Json] = field(default_factory=dict)


@dataclass(frozen=True)
class ProcessData:
    """The process data is all that a process task's episodes are run and judged by."""

    diagram: Diagram
    pool: str
    """The id of the process that the agent carries out."""
    cases: tuple[ProcessCase, ...]
    tools: dict[str, str] = field(default_factory=dict)
    """The tool for each of the pool's tasks."""
    bindings: dict[str, Binding] = field(default_factory=dict)
    max_calls: int = 0
    time_s: float = 0.0

    def is_on_catalogue_tool(self, activity: str) -> bool:
        return activity in self.bindings and self.bindings[activity].tool is not None
