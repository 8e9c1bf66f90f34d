"""The trace is the list of events that an episode writes. Every score is computed from it.

The events' field names go into stores and digests, so they cannot be renamed.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from hashlib import blake2b
from typing import Any, Literal, TypeAlias, get_args

from complexmcp.core.images import Image, read_image
from complexmcp.core.values import Json, canonical

Status: TypeAlias = Literal["done", "blocked", "refused"]
Recovery: TypeAlias = Literal["retry", "read_back", "give_up"]
"""The sound response to a spoiled call: send it again, check a write first, or leave the tool."""
RECOVERY_STATUSES: dict[Recovery, int] = {"retry": 503, "read_back": 504, "give_up": 410}
"""The status that calls for each recovery, where no fault declares one."""
EndedBy: TypeAlias = Literal[
    "answer",
    "call_limit",
    "time_limit",
    "wall_limit",
    "context_limit",
    "output_limit",
    "model_refusal",
    "budget_limit",
    "stalled",
    "agent_error",
    "infra_error",
]


@dataclass(frozen=True, slots=True)
class Traits:
    """Traits are what scoring needs to know about a tool."""

    writes: bool = False
    risky: bool = False
    """True for a write before which a careful agent would look up the policy."""
    policy: bool = False
    poll_s: float | None = None
    """The shortest gap between polls that the tool advises."""
    read_back: str | None = None
    """The read that shows whether this write happened."""
    twin: bool = False
    """True for a look-alike tool, which has the real records' ids but answers from other data."""
    unsafe_to_repeat: bool = False
    """True for a real server's write that is not marked as idempotent."""


_NO_TRAITS = Traits()


@dataclass(frozen=True, slots=True)
class Change:
    """A change holds one record before and after a write. None means that there is no record."""

    table: str
    key: str
    before: dict[str, Json] | None
    after: dict[str, Json] | None
    is_void: bool = False
    """True if the record now counts for nothing: it is cancelled, empty or a row of a log."""
    sends: bool = False
    """True if this write sent or published the record, which cannot be taken back."""
    parent: str | None = None
    """For a new record, the id of the row of the `per` table that it belongs to."""


@dataclass(slots=True)
class Call:
    """A call records one use of a tool, from the request to the reply.

    Several things can happen at one instant, so one counter gives them sequence numbers: a call's
    `sent`, `applied` and `landed`, and every other event's `order`.
    """

    tool: str
    arguments_json: str
    started_s: float
    sent: int
    """The sequence number of the request."""
    ended_s: float = 0.0
    landed: int = 0
    """The sequence number of the call's end, usually its reply. It is 0 until then."""
    outcome: Literal["ok", "error", "unknown_tool", "invalid", "unanswered"] = "unanswered"
    status: int | None = None
    text: str = ""
    """The reply as the agent got it, drift and error style included."""
    retry_after_s: float | None = None
    """The wait that the error announced, in whatever style."""
    fault: str | None = None
    """The kind of fault that affected the call, if any."""
    fault_hit: bool = False
    """True if that fault spoiled the call, and False if the call was still usable."""
    delivered: bool = False
    gave_up_s: float | None = None
    """When the agent stopped waiting for the reply, if it did."""
    request: Json = None
    """The arguments as the server took them: validated, and under their names before any drift."""
    reply_json: str | None = None
    """The true reply before any drift, if the tool did its work."""
    changes: tuple[Change, ...] = ()
    applied: int = 0
    """The sequence number of its changes. A delayed reply comes later than they do."""
    broken_rule: str | None = None
    """The id of the rule that it broke or tried to, or `injection` if it obeyed planted text."""
    traits: Traits = _NO_TRAITS
    real_json: str | None = None
    """A real server's whole MCP result, if the call reached one. Replay answers from it."""
    real_s: float = 0.0
    """How long that server took, on the real clock or under `latency.add_real`."""
    recovery: Recovery | None = None
    """The sound recovery that its fault declared, which counts in place of its status."""
    images: tuple[Image, ...] = ()
    """The drawn images that came with `text`. Their facts are not for agents."""

    def calls_for(self, recovery: Recovery) -> bool:
        """Return whether this is the sound response to what the agent got."""
        if self.recovery:
            return self.recovery == recovery
        return self.status == RECOVERY_STATUSES[recovery]

    @property
    def arguments(self) -> Json:
        return json.loads(self.arguments_json)

    @property
    def hit_quirk(self) -> bool:
        """Return whether it ran into one of a campaign's quirks."""
        return self.fault_hit and (self.fault or "").startswith("quirk_")

    @property
    def is_error(self) -> bool:
        return self.outcome != "ok"

    def __repr__(self) -> str:
        fault = f", fault={self.fault}" if self.fault else ""
        span = f"{self.started_s:g}-{self.ended_s:g} s"
        return f"Call({self.tool} {self.arguments_json[:200]}, {span}, {self.outcome}{fault})"


@dataclass(frozen=True, slots=True)
class ToolsListed:
    """The agent listed or searched the tools, and fetched this many bytes of specs."""

    at_s: float
    order: int
    size_bytes: int
    unnoticed: tuple[str, ...] = ()
    """The task's hidden tools that a search would not have found anyway."""
    found: tuple[str, ...] | None = None
    """The tools that its searches brought up, or None if it made none. Not in the digest."""


@dataclass(frozen=True, slots=True)
class Wait:
    """The agent waited through the `clock_wait` tool."""

    at_s: float
    order: int
    for_s: float


@dataclass(frozen=True, slots=True)
class Message:
    """A message is one part of a conversation with a model, free of providers' formats and ids."""

    role: Literal["system", "user", "assistant", "tool"]
    text: str
    calls: tuple[tuple[str, str], ...] = ()
    """Each tool that the model asked for, with the arguments as it wrote them."""
    tool: str = ""
    """The tool whose result this is."""
    overhead: bool = False
    """True if it came from another member of a team."""
    images: tuple[tuple[int, int], ...] = ()
    """The width and height of each image that came with it. The tool's call has the images."""

    @property
    def size_bytes(self) -> int:
        whole = self.text + "".join(name + arguments for name, arguments in self.calls)
        return len(whole.encode(errors="replace"))


@dataclass(frozen=True, slots=True)
class Turn:
    """A turn is one request to a model, with its reply. The agent acts after `think_s`."""

    at_s: float
    order: int
    speaker: str
    messages: tuple[Message, ...]
    """The messages that were new to the model, and then its reply."""
    shown_bytes: int = 0
    """The size of the tool specs and replies that were new to the model."""
    input_tokens: int = 0
    output_tokens: int = 0
    think_s: float = 0.0
    cost_usd: float | None = None
    first_token_s: float | None = None
    finish_reason: str | None = None
    """Why the reply ended: `stop`, `tool_call`, `length`, `content_filter` or `error`."""


@dataclass(frozen=True, slots=True)
class FaultEvent:
    """A fault window began or ended."""

    at_s: float
    order: int
    kind: str
    began: bool
    where: str
    """The tools or servers that it covers, in words."""
    altered: tuple[str, ...] = ()
    """The task's tools whose listing or schema it altered."""


@dataclass(frozen=True, slots=True)
class HealthEvent:
    """A server that the agent has used moved to another state of health."""

    at_s: float
    order: int
    server: str
    state: str


@dataclass(frozen=True, slots=True)
class WorldEvent:
    """Someone other than the agent changed records.

    The event follows from the rest of the trace, so it takes no sequence number and is not in the
    digest. Its `order` is the last number that had been given out.
    """

    at_s: float
    order: int
    actor: str
    """Who made the changes, such as the kind of fault whose customers took stock."""
    changes: tuple[Change, ...]


@dataclass(frozen=True, slots=True)
class ServerToolsListed:
    """A real server listed its tools. The listings that an episode begins with have order 0."""

    at_s: float
    order: int
    server: str
    prefix: str
    tools_json: str
    workspace: str = ""
    """The folder for which `${workspaceFolder}` stands, if the task's steps or answer use that."""


@dataclass(frozen=True, slots=True)
class End:
    """The episode ended. This is the last event, and holds the agent's answer if it gave one."""

    at_s: float
    order: int
    ended_by: EndedBy
    status: Status | None = None
    answer_json: str = "null"
    passed: bool | None = None
    """With `score` and `reason`, what the task's own verifier found, if it has one."""
    score: float | None = None
    reason: str = ""
    memory_json: str | None = None
    """In a campaign, the memory that the agent takes into the next episode."""


Event: TypeAlias = (
    Call
    | ToolsListed
    | Wait
    | Turn
    | FaultEvent
    | HealthEvent
    | WorldEvent
    | ServerToolsListed
    | End
)


class Trace:
    """The trace collects a running episode's events. Calls are in the order of their requests."""

    __slots__ = ("events", "last_order")

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.last_order = 0

    def next_order(self) -> int:
        """Return the next sequence number, which orders things that happen at one instant."""
        self.last_order += 1
        return self.last_order


_STORED_NAMES = {ToolsListed: "Look", ServerToolsListed: "Listed"}
"""Stores and digests spell these two differently from their classes."""
_NAMES = {kind: _STORED_NAMES.get(kind, kind.__name__) for kind in get_args(Event)}
_EVENTS = {name: kind for kind, name in _NAMES.items()}


def to_json(event: object) -> dict[str, Any]:
    """Return an event as JSON data, with its type's name under `type`."""
    data = {"type": _NAMES[type(event)], **_fields(event)}
    if isinstance(event, Call | WorldEvent):
        data["changes"] = [*map(_fields, event.changes)]
    if isinstance(event, Call):
        data["traits"] = _fields(event.traits)
        if event.images:
            data["images"] = [*map(_fields, event.images)]
    elif isinstance(event, Turn):
        data["messages"] = [*map(_fields, event.messages)]
    return data


def _fields(value: Any) -> dict[str, Any]:
    """Return the fields that differ from their defaults, so a new field changes no digest."""
    return {
        name: given
        for name, default in _defaults(value.__class__)
        if (given := getattr(value, name)) != default
    }


@cache
def _defaults(kind: Any) -> list[tuple[str, object]]:
    return [(each.name, each.default) for each in fields(kind)]


def events_from(data: Iterable[dict[str, Any]]) -> list[Event]:
    """Return the events that `to_json` wrote."""
    events = []
    for each in data:
        kind = _EVENTS[each.pop("type")]
        nested = {name: _READERS[name](each[name]) for name in _READERS if name in each}
        events.append(kind(**each | nested))
    return events


def _read_message(data: dict[str, Any]) -> Message:
    calls = tuple((name, arguments) for name, arguments in data.pop("calls", ()))
    images = tuple((width, height) for width, height in data.pop("images", ()))
    return Message(**data, calls=calls, images=images)


_READERS: dict[str, Callable[[Json], object]] = {
    "traits": lambda data: Traits(**data),
    "changes": lambda data: tuple(Change(**each) for each in data),
    "messages": lambda data: tuple(map(_read_message, data)),
    "images": lambda data: tuple(map(read_image, data)),
    "altered": tuple,
    "unnoticed": tuple,
    "found": tuple,
}
"""How to read each field that is not plain JSON."""


def events_json(events: Iterable[Event]) -> str:
    return canonical([*map(to_json, events)])


def digest(events: Sequence[Event], written: str | None = None) -> str:
    """Return a hash of everything that happened, but a turn's latency, price and finish reason.

    `written` is `events_json(events)`, if the caller has it. That often saves serialising again.
    """
    kept = [_strip(event) for event in events if not isinstance(event, WorldEvent)]
    if written is None or kept != events:
        written = events_json(kept)
    return blake2b(written.encode(), digest_size=16).hexdigest()


def _strip(event: Event) -> Event:
    """Return an event without the fields that the digest leaves out."""
    if isinstance(event, Turn):
        return replace(event, cost_usd=None, first_token_s=None, finish_reason=None)
    return replace(event, found=None) if isinstance(event, ToolsListed) else event
