"""The state of a case is a tree of tokens, with the events for which each of them listens.

A pool's token holds one for each node that is under way in it. An activity's token listens for its
boundary events, and holds one token for each instance. The instance of a task is work to be done,
and the instance of a sub-process is a scope, which holds tokens in turn.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from complexmcp.processes.model import Diagram, Node

Role: TypeAlias = Literal["moving", "waiting", "activity", "work", "scope", "compensating"]


@dataclass(eq=False, slots=True)
class Token:
    """A token is something that is under way."""

    node: Node
    parent: Token | None
    item: str = ""
    """Which instance of a multi-instance activity it is within, such as `2.1`, or ""."""
    past: int = 0
    """The steps that led to it, with one bit for each step's number."""
    role: Role = "moving"
    flow: str = ""
    """The flow by which it came."""
    is_live: bool = True
    first_past: int = 0
    """What `past` was when it began."""
    children: list[Token] = field(default_factory=list)
    listeners: list[Listener] = field(default_factory=list)
    rounds: int = 0
    """In a standard loop, how many rounds have begun."""
    items_left: list[str] = field(default_factory=list)
    """In a multi-instance activity, the items that have not begun."""
    completed: list[Token] = field(default_factory=list)
    """In a scope, the instances that could be compensated."""
    to_undo: list[Token] = field(default_factory=list)
    """In a compensation, the instances whose undoing has not begun."""
    undoes: Token | None = None
    """The one instance that it is compensating."""

    @property
    def root(self) -> Token:
        return self.parent.root if self.parent else self

    @property
    def holder(self) -> Token:
        """Return the parent of a token that is not a pool's."""
        assert self.parent
        return self.parent

    def list_holders(self) -> Iterator[Token]:
        """Yield itself and each token that holds it, from the inside out."""
        token: Token | None = self
        while token:
            yield token
            token = token.parent

    def list_listeners(self) -> list[Listener]:
        """Return the listeners of itself and of each token that holds it, from the inside out."""
        return [listener for token in self.list_holders() for listener in token.listeners]

    def walk(self) -> Iterator[Token]:
        yield self
        for child in self.children:
            yield from child.walk()

    def precedes(self, later: Token) -> bool:
        """Return whether this completed instance had to be done before another could begin."""
        return bool(self.past & ~self.first_past & later.first_past)

    def find_catcher(self, trigger: str, code: str) -> Listener | None:
        """Return the nearest listener for an error, an escalation or a cancellation from here."""
        inner = self
        for holder in self.list_holders():
            # An event sub-process's own errors leave the scope that it belongs to.
            if not inner.node.is_event_subprocess:
                events = [it for it in holder.listeners if it.event.trigger == trigger]
                if found := [it for it in events if catches(it.event, code, self.node)]:
                    return max(found, key=lambda it: (it.event.code == code, not it.event.code))
            inner = holder
        return None


@dataclass(eq=False, slots=True)
class Listener:
    """A listener is an event that a token is ready for."""

    event: Node
    owner: Token
    due_ms: int = 0
    tasks_left: int = 0
    """If it is drawn to occur, how many more tasks are begun within its owner before it does."""

    @property
    def is_live(self) -> bool:
        return self.owner.is_live and self in self.owner.listeners


def catches(event: Node, code: str, thrower: Node) -> bool:
    """Return whether an event catches a code. One that names no status catches any refusal."""
    is_refusal = thrower.kind == "task"
    return event.code in ("", code) or not code or (is_refusal and not event.code.isdigit())


def find_arrivals(gateway: Node, scope: Token) -> dict[str, Token]:
    """Return the oldest token that waits on each of a gateway's incoming flows."""
    waiting = [it for it in scope.children if it.node is gateway and it.role == "waiting"]
    return {token.flow: token for token in reversed(waiting)}


def awaits_more(diagram: Diagram, gateway: Node, scope: Token) -> bool:
    """Return whether a token can reach an empty flow into an inclusive join, and no filled one."""
    arrivals, incoming = find_arrivals(gateway, scope), diagram.incoming[gateway.id]
    filled = {flow.source for flow in incoming if flow.id in arrivals}
    empty = {flow.source for flow in incoming if flow.id not in arrivals}
    for token in scope.children if empty else ():
        if token.node is not gateway:
            ahead = diagram.find_reachable(token.node.id, avoiding=gateway.id)
            if not ahead.isdisjoint(empty) and ahead.isdisjoint(filled):
                return True
        elif token.role == "moving":
            return True
    return False
