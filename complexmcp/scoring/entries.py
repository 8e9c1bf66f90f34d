"""Each call, with what scoring has worked out about it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from pydantic_core import from_json

from complexmcp.tasks.task import Step
from complexmcp.trace import Call
from complexmcp.values import Json, Leaf, canonical, holds, leaves

ROUNDING_S = 1e-6 + 1e-9

_NOTHING = frozenset[Leaf]()
_LONGEST_CACHED = 20_000


@dataclass(eq=False, slots=True)
class Entry:
    call: Call
    request: dict[str, Json]
    reply: Json
    """The true reply, if one reached the agent."""
    values: frozenset[Leaf]
    """The values in that reply."""
    earlier_page: "Entry | None" = None
    asks_for: Sequence[Step] = ()
    """The steps all of whose arguments it has."""
    fits: Sequence[Step] = ()
    """The steps that it would achieve, if no other call had."""
    achieves: Sequence[Step] = ()
    """The steps that it was the first to achieve."""
    attempts: Sequence[Step] = ()
    checks: "Entry | None" = None
    """The write that it reads back."""
    premature: bool = False
    doubles: bool = False
    """Whether it made a write again that had already taken effect."""

    @property
    def identity(self) -> tuple[str, str]:
        return self.call.tool, canonical(self.request)


def entries_of(calls: Sequence[Call], embedded: Sequence[Leaf]) -> list[Entry]:
    """In the order in which the calls were sent."""
    entries = []
    open_pages: dict[tuple[str, str], Entry] = {}
    for call in calls:
        request = call.request if isinstance(call.request, dict) else {}
        text = call.reply_json if call.delivered else None
        if call.fault_hit:  # A false reply achieves nothing, yet its values reach the agent.
            text = call.text if call.delivered and not call.is_error else None
        heard, values = _read(text) if text else (None, _NOTHING)
        if embedded and text:
            values = values.union(each for each in embedded if _in(each, text, heard, call))
        reply = None if call.fault_hit else heard
        entry = Entry(call, request, reply, values)
        if (reply or call.fault_hit) and isinstance(cursor := request.get("cursor"), str):
            key = _page_key(entry, cursor)
            earlier = open_pages.get(key)
            if earlier and earlier.call.landed < call.sent:
                entry.earlier_page = open_pages.pop(key) if reply else earlier
        if isinstance(reply, dict) and isinstance(cursor := reply.get("next_cursor"), str):
            open_pages[_page_key(entry, cursor)] = entry
        entries.append(entry)
    return entries


def _read(text: str) -> tuple[Json, frozenset[Leaf]]:
    return (_parse if len(text) <= _LONGEST_CACHED else _parse.__wrapped__)(text)


@lru_cache(maxsize=512)
def _parse(text: str) -> tuple[Json, frozenset[Leaf]]:
    """Agents on one seed get mostly the same replies, and scoring changes none."""
    reply = from_json(text)
    return reply, frozenset(leaves(reply))


def _in(value: Leaf, text: str, heard: Json, call: Call) -> bool:
    """Simulated ids are long and random. A real server's values must stand as whole words."""
    return value in text if isinstance(value, str) and not call.real_json else holds(heard, value)


def _page_key(entry: Entry, cursor: str) -> tuple[str, str]:
    return entry.call.tool, canonical(entry.request | {"cursor": cursor, "limit": None})
