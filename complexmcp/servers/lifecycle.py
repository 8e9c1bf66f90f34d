"""State machines for a server's health and for business records."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Generic, TypeVar

from transitions import Machine, MachineError

from complexmcp.servers.tool_error import ToolError

S = TypeVar("S", bound=str)


class Lifecycle(Generic[S]):
    """The moves that a kind of thing may make, each as `verb=(states it leaves, state it enters)`.

    A `Machine` is slow to build and to attach, so one serves every record and holds no state,
    and it is asked about each move only once.
    """

    def __init__(self, noun: str, /, **moves: tuple[Sequence[S], S]) -> None:
        self.noun = noun
        self.moves: Mapping[str, tuple[Sequence[S], S]] = moves
        self._known: dict[tuple[str, S], S | None] = {}

    def after(self, verb: str, state: S) -> S:
        """The state that `verb` leads to, or a 409 for the agent if it is not allowed now."""
        if (verb, state) not in self._known:
            self._known[verb, state] = self._try(verb, state)
        if (entered := self._known[verb, state]) is not None:
            return entered
        action, allowed = verb.replace("_", " "), " or ".join(self.moves[verb][0])
        message = f"Cannot {action} this {self.noun}: it is {state}, and must be {allowed}."
        raise ToolError(409, message)

    def _try(self, verb: str, state: S) -> S | None:
        subject = SimpleNamespace(state=state)
        try:
            self._machine.events[verb].trigger(subject)
        except (MachineError, ValueError):  # The second is for a state that no move names.
            return None
        entered: S = subject.state
        return entered

    @cached_property
    def _machine(self) -> Machine:
        states = sorted({state for old, new in self.moves.values() for state in (*old, new)})
        machine = Machine(model=None, states=states, initial=states[0], auto_transitions=False)
        for verb, (old, new) in self.moves.items():
            machine.add_transition(verb, list(old), new)
        return machine
