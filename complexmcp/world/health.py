"""Each server's health is a state machine that faults drive, and that decides which calls get in.

Faults add and remove health conditions. A server gets worse when a condition calls for that, and
recovers only when no condition holds it where it is.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from operator import eq
from types import SimpleNamespace
from typing import Literal, TypeAlias, get_args

import transitions

State: TypeAlias = Literal["healthy", "degraded", "maintenance", "down"]

_BEST_TO_WORST: tuple[State, ...] = get_args(State)
_WORSENING_MOVES: dict[State, str] = {
    "degraded": "degrade",
    "maintenance": "start_maintenance",
    "down": "fail",
}


@dataclass(eq=False, slots=True)
class HealthCondition:
    """A health condition is a reason for some servers not to be healthy."""

    servers: frozenset[str]
    state: State
    fault: str
    until_s: float
    """When it is expected to end: infinity if nobody knows."""


class ServerHealth:
    """This class tracks every server of a world. Each is in the state of its worst condition.

    A server is tracked, and `on_change` hears of it, only from the first time that it is looked at.
    """

    def __init__(self, on_change: Callable[[str, State], None] = lambda *_: None) -> None:
        self._on_change = on_change
        self._conditions: list[HealthCondition] = []
        self._servers: dict[str, ServerStatus] = {}

    def state(self, server: str) -> State:
        return self._track(server).state

    def unhealthy(self) -> list[str]:
        """Return the names of the servers that are not healthy, in order."""
        return sorted({server for condition in self._conditions for server in condition.servers})

    def down(self) -> set[str]:
        return {name for each in self._conditions if each.state == "down" for name in each.servers}

    def cause(self, server: str) -> HealthCondition | None:
        """Return a server's worst condition and, of equals, the one that lasts longest."""
        own = [condition for condition in self._conditions if server in condition.servers]
        return max(own, key=lambda each: (_rank(each.state), each.until_s), default=None)

    def refusal(self, server: str, *, writes: bool) -> HealthCondition | None:
        """Return the condition for which the server refuses this call, or None."""
        status = self._track(server)
        is_taken = status.takes_writes if writes else status.takes_reads
        return None if is_taken else self.cause(server)

    def replace(self, old: HealthCondition | None, new: HealthCondition | None) -> None:
        """Swap one condition for another. Either may be None, to only add or only remove."""
        if old:
            self._conditions.remove(old)
        if new:
            self._conditions.append(new)
        for server, status in self._servers.items():
            if (old and server in old.servers) or (new and server in new.servers):
                status.settle()

    def _track(self, server: str) -> "ServerStatus":
        if server not in self._servers:
            self._servers[server] = ServerStatus(server, self._conditions, self._on_change)
            if self._conditions:
                self._servers[server].settle()
        return self._servers[server]


@dataclass(eq=False, slots=True)
class ServerStatus:
    """A status holds one server's state, and moves it as the health machine allows."""

    name: str
    conditions: list[HealthCondition]
    """The live list of all servers' conditions."""
    on_change: Callable[[str, State], None]
    state: State = "healthy"

    @property
    def takes_reads(self) -> bool:
        return self.state != "down"

    @property
    def takes_writes(self) -> bool:
        return self.state in ("healthy", "degraded")

    def settle(self) -> None:
        """Move to the state of the server's worst condition."""
        target = self._find_target()
        if target != self.state:
            is_worse = _rank(target) > _rank(self.state)
            self._move_to(target, _WORSENING_MOVES[target] if is_worse else "recover")

    def move(self, name: str) -> bool:
        """Make a move, or return False if a guard stops it. An illegal one is a `MachineError`."""
        return self._move_to(self._find_target(), name)

    def _move_to(self, target: State, move: str) -> bool:
        if is_allowed := _leads_to(move, self.state, target):
            self.state = target
            self.on_change(self.name, target)
        return is_allowed

    def _find_target(self) -> State:
        held: list[State] = [each.state for each in self.conditions if self.name in each.servers]
        return max(held, key=_rank, default="healthy")


@cache
def _leads_to(move: str, state: State, target: State) -> bool:
    """Return whether a move goes from a state to the target. The machine is slow, so ask once."""
    return _build_machine().events[move].trigger(SimpleNamespace(state=state), target)


@cache
def _build_machine() -> transitions.Machine:
    """Build the one machine that all servers share. Each move is given the state to reach."""
    machine = transitions.Machine(
        model=None, states=_BEST_TO_WORST, initial="healthy", auto_transitions=False
    )
    for worse, move in _WORSENING_MOVES.items():
        for better in _BEST_TO_WORST[: _rank(worse)]:
            machine.add_transition(move, better, worse, conditions=partial(eq, worse))
            machine.add_transition("recover", worse, better, conditions=partial(eq, better))
    return machine


def _rank(state: State) -> int:
    return _BEST_TO_WORST.index(state)
