"""A pending call is one tool call in progress, and a backend is where it is executed.

`dispatch.py` moves a call through its states.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, ClassVar, Literal, TypeAlias

import simpy
from pydantic_core import from_json

from complexmcp.core.agent import ToolResult, make_lazy_result
from complexmcp.core.content import get_shown
from complexmcp.core.errors import ToolError
from complexmcp.core.images import Image
from complexmcp.core.trace import Call, Recovery
from complexmcp.core.values import canonical
from complexmcp.sim.environment import Environment
from complexmcp.world.tools import Tool

Process: TypeAlias = Iterator[simpy.Event]
"""A generator that yields each event that it waits for, as a SimPy process does."""
TransportFailure: TypeAlias = Literal["protocol_error", "closed", "cut"]
"""What a client meets in place of a result: a JSON-RPC error, a closed pipe or half a message."""


class CallState(Enum):
    """A call goes through these states in order, and may skip some."""

    QUEUED = auto()
    """It is not in the trace. A wait, and a call past the limit, never leave this state."""
    SENT = auto()
    """It is valid, and latency or a fault's delay keeps it from its backend."""
    EXECUTING = auto()
    """Its backend has it."""
    DECIDED = auto()
    """It has its reply or its error, which a fault may still hold back."""
    DONE = auto()
    """Its record is complete."""


@dataclass(eq=False, slots=True)
class PendingCall:
    """A pending call holds all that is known of one call, from the request to the reply.

    Faults and backends act on it by setting `reply`, or by the methods below.
    """

    record: Call
    """Its event in the trace, which is filled in as it goes."""
    result: asyncio.Future[ToolResult]
    """What the agent awaits."""
    unreadable: str | None = None
    """Why its arguments could not be written as JSON, if they could not."""
    state: CallState = CallState.QUEUED
    tool: Tool = field(init=False, repr=False)
    arguments: dict[str, Any] = field(init=False, repr=False)
    """The validated arguments. They and `tool` are set from `SENT` on."""
    nth: int = 0
    """Which of this tool's valid calls it is, from 1. It is 0 for an invalid call."""
    reply: str | None = None
    """The reply as JSON text, which faults may have altered. It has no image's facts."""
    images: Mapping[str, Image] = field(default_factory=dict)
    """The reply's images by their placeholders. The agent gets those that are still in it."""
    error: ToolError | None = None
    """The error that the agent gets, even if there is a reply."""
    substitute: ToolResult | None = None
    """A successful result that the agent gets as it is, whatever the tool replied."""
    transport_failure: TransportFailure | None = None
    """How the proxy delivers its error, if not as a tool's result."""
    delay_s: float = 0.0
    """How much longer it takes to reach its backend or, once it has, the agent."""
    slowed_by: str | None = None
    journal_mark: int = 0
    """The length of the world's journal before its writes."""
    false_json: str | None = None
    """A whole MCP result that a fault gives in place of a custom task's tool's own.

    Unlike `substitute`, it is treated as the reply, so schema drift reshapes it. If it is set
    before the call, the tool is not run.
    """

    @property
    def identity(self) -> tuple[str, str]:
        """Return a key that a call and its retry share."""
        return self.tool.name, canonical(self.record.request)

    def show(self, true_reply: str) -> str:
        """Make a simulated tool's reply this call's, and return it as it is shown."""
        self.reply, self.images = get_shown(true_reply)
        return self.reply

    def fail(self, kind: str, error: ToolError) -> None:
        """Give the agent an error because of a fault of this kind."""
        self.error = error
        self.mark_faulted(kind)

    def spoil(self, kind: str, outcome: ToolError | ToolResult, recovery: Recovery) -> None:
        """Give the agent an error or a false result, and trace the sound recovery from it."""
        if isinstance(outcome, ToolError):
            self.error = outcome
        else:
            self.substitute = outcome
        if not self.tool.traits.writes:  # A read has done its work only if its reply arrives.
            self.record.reply_json = None
        self.record.recovery = recovery
        self.mark_faulted(kind)

    def mark_faulted(self, kind: str) -> None:
        """Record that a fault has spoiled the call. No later fault acts on it."""
        self.record.fault = kind
        self.record.fault_hit = True

    def mark_touched(self, kind: str) -> None:
        """Record that a fault has affected the call, but left it usable."""
        self.record.fault = kind

    def slow_down(self, kind: str, delay_s: float) -> None:
        """Delay the call. The fault spoils it only if the agent stops waiting."""
        self.delay_s += delay_s
        self.slowed_by = kind
        self.mark_touched(kind)


class VerbatimError(ToolError):
    """This error reaches the agent as its backend worded it, whatever the error style."""

    def __init__(self, status: int, result: ToolResult) -> None:
        super().__init__(status, result.text)
        self.result = result


class ToolBackend(ABC):
    """A backend executes the calls to those tools whose `Tool.backend` is its `name`."""

    name: ClassVar[str]
    runs_on_clock: ClassVar[bool] = True
    """True if running the clock is enough to finish its work."""

    @abstractmethod
    def execute(self, call: PendingCall, env: Environment) -> Process:
        """Do the work. Set the call's `reply` and its record's `reply_json`, or its `error`."""

    def make_result(
        self, call: PendingCall, reply: str, reshape: Callable[[str], str]
    ) -> ToolResult:
        """Return what the agent gets for a successful call, given the reply after any faults.

        `reshape` gives JSON text the shape that the tool's schema has now.
        """
        shaped = reshape(reply)
        if shaped == call.record.reply_json:
            return make_lazy_result(shaped)
        # If a fault has left invalid JSON, that must not be raised in the agent's code.
        return ToolResult(False, shaped, from_json(shaped))
