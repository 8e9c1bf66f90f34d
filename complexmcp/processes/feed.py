"""The feed puts into words what happens in the agent's pool. Other pools go unreported."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol, TypeAlias

from complexmcp.core.values import Json, canonical
from complexmcp.processes.decisions import Decision
from complexmcp.processes.model import Diagram, Node
from complexmcp.processes.tokens import Token

UpdateKind: TypeAlias = Literal[
    "started", "done", "in_progress", "decision", "items", "event", "cancelled", "ended"
]


class Cancellation(NamedTuple):
    """A cancellation lists the tokens that an event has ended."""

    cause: Node
    tokens: list[Token]


class Observer(Protocol):
    """An observer is told what happens in the agent's pool."""

    def announce(self, kind: UpdateKind, node: Node, item: str, text: str, **details: Json) -> None:
        """Take note of something that the agent can be told."""

    def offer(self, work: Token) -> None:
        """Take note of work that has become due."""

    def withdraw(self, cancellation: Cancellation) -> None:
        """Take note that an event has cancelled what was under way."""


def format_name(diagram: Diagram, node_id: str, item: str) -> str:
    """Return a node's label in quotes, with its item if it has one."""
    return f'"{diagram.labels[node_id]}"' + (f" for item {item}" if item else "")


def describe_begun(name: str) -> str:
    return f"{name} has begun, and is not done."


def describe_done(name: str, status: int | None = None) -> str:
    return f"{name} failed with status {status}." if status else f"{name} is done."


class Feed:
    """The feed tells an observer all that an agent cannot work out from the diagram."""

    def __init__(self, diagram: Diagram, root: Token, observer: Observer) -> None:
        self.path: list[str] = []
        self._diagram = diagram
        self._root = root
        self._observer = observer

    def trace(self, token: Token, *ids: str) -> None:
        """Add nodes and flows to the path."""
        if token.root is self._root:
            self.path += ids

    def tell_start(self, scope: Token, start: Node | None) -> None:
        subject = self._name(scope) if scope.parent else "The case"
        where = f' at "{self._diagram.labels[start.id]}"' if start else ""
        self._tell("started", scope, f"{subject} has started{where}.", start)

    def tell_end(self, root: Token) -> None:
        self._tell("ended", root, "The case has ended.")

    def tell_begun(self, work: Token) -> None:
        self._tell("in_progress", work, describe_begun(self._name(work)))

    def tell_done(self, work: Token, status: int | None = None) -> None:
        self._tell("done", work, describe_done(self._name(work), status))

    def tell_decision(self, token: Token, decision: Decision) -> None:
        flows, is_stated, values = decision
        if is_stated:
            outcome = " and ".join(map(self._diagram.label_flow, flows))
            text = f"At {self._name(token)}, the outcome is {outcome}."
            self._tell("decision", token, text, flows=[flow.id for flow in flows])
        elif values:
            facts = ", ".join(f"{path} is {canonical(value)}" for path, value in values.items())
            self._tell("decision", token, f"At {self._name(token)}, {facts}.", values=values)

    def tell_round(self, activity: Token, *, repeats: bool) -> None:
        verdict = ("is" if repeats else "is not") + " to be done" + " again" * bool(activity.rounds)
        self._tell("decision", activity, f"{self._name(activity)} {verdict}.", repeat=repeats)

    def tell_items(self, activity: Token, items: Sequence[str]) -> None:
        text = f"{self._name(activity)} has these items: {', '.join(items)}."
        self._tell("items", activity, text, items=[*items])

    def tell_completion(self, activity: Token, *, holds: bool) -> None:
        verdict = "holds: no more items" if holds else "does not hold yet"
        text = f"The completion condition of {self._name(activity)} {verdict}."
        self._tell("decision", activity, text, complete=holds)

    def tell_event(self, owner: Token, event: Node) -> None:
        name = self._name(owner, event)
        if event.kind == "task":
            self._tell("event", owner, f"The message came for {name}, so that is done.", event)
        else:
            self._tell("event", owner, f"The {event.noun} {name} occurred.", event)

    def tell_cancellation(self, cause: Node, tokens: list[Token]) -> None:
        if tokens and tokens[0].root is self._root:
            self._observer.withdraw(Cancellation(cause, tokens))

    def _name(self, token: Token, node: Node | None = None) -> str:
        return format_name(self._diagram, (node or token.node).id, token.item)

    def _tell(
        self, kind: UpdateKind, token: Token, text: str, node: Node | None = None, **details: Json
    ) -> None:
        if token.root is self._root:
            self._observer.announce(kind, node or token.node, token.item, text, **details)
