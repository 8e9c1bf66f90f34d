"""A read-only tool as a link in a chain: what it takes, and what kind of record it gives."""

import re
from dataclasses import dataclass
from functools import lru_cache

from complexmcp.baselines.planner.question import ID, NEWEST
from complexmcp.registry.search import terms
from complexmcp.tool_spec import ToolSpec
from complexmcp.values import Json

_ELSEWHERE = re.compile(
    r"(?<!not )\b(archiv|staging|sandbox|legacy|deprecated|snapshot|historical|region|test data)"
)


@dataclass(frozen=True, slots=True)
class Reader:
    name: str
    argument: str
    takes: str | None
    """The thing whose id it takes, or None if it takes text to search for."""
    prefix: str | None
    """How the example id in its argument's description begins."""
    gives: str
    keys: dict[str, tuple[str, ...]]
    """The record's single values, each with the states that it can be in, if it lists any."""
    rows: str | None
    """Where the reply keeps its records, if it has many."""
    pager: str | None
    """The argument that takes the reply's `next_<argument>`."""
    words: frozenset[str]
    newest_first: bool
    mirrors: bool
    """It says that it has the same data as another."""
    elsewhere: tuple[str, ...]
    """The words by which it says that its data is not the usual, live data."""

    @property
    def shape(self) -> tuple[str | None, ...]:
        return self.takes, self.gives, self.rows, *self.keys


def _snake(key: str) -> str:
    return re.sub(r"(?<=.)(?=[A-Z])", "_", key).lower()


def plain(reply: Json) -> dict[str, Json]:
    """A record without its envelope, and with its keys in snake case."""
    while len(reply) == 1 and isinstance(inner := next(iter(reply.values())), dict):
        reply = inner
    return {_snake(key): value for key, value in reply.items()}


def _properties(schema: Json) -> dict[str, Json]:
    """What `plain` leaves of a reply with this schema."""
    found = schema.get("properties", {})
    if len(found) == 1 and "properties" in (inner := next(iter(found.values()))):
        return _properties(inner)
    return {_snake(key): value for key, value in found.items()}


def things_in(keys: dict[str, Json]) -> list[str]:
    return [key.removesuffix("_id") for key in keys if key.endswith("_id")]


@lru_cache(maxsize=4096)
def reader_of(spec: ToolSpec) -> Reader | None:
    """None for a tool that writes, or needs more than one string, or gives no records."""
    schema = spec.input_schema
    arguments = schema.get("properties", {})
    needed = schema.get("required") or list(arguments)[:1]
    if not spec.read_only or len(needed) != 1 or arguments[needed[0]].get("type") != "string":
        return None
    argument = needed[0]
    example = ID.search(arguments[argument].get("description", ""))
    takes = argument.rsplit("_", 1)[0] if example or argument.endswith("_id") else None

    reply = record = _properties(spec.output_schema)
    lists = [key for key, each in reply.items() if "properties" in each.get("items", ())]
    rows = lists[0] if lists and not things_in(reply) else None
    if rows:
        record = _properties(reply[rows]["items"])
    elif not takes:
        return None
    summary = spec.description.partition(" Rate limit:")[0].lower()
    marks = _ELSEWHERE.findall(f"{spec.name.replace('_', ' ')} {summary}")
    return Reader(
        spec.name,
        argument,
        takes,
        prefix=example[1] if example else None,
        gives=next(iter(things_in(record)), terms(spec.name)[-1]),
        keys={
            key: tuple(each.get("enum", ()))
            for key, each in record.items()
            if each.get("type") not in ("array", "object")
        },
        rows=rows,
        pager=next((name for name in arguments if f"next_{name}" in reply), None),
        words=frozenset(terms(f"{spec.name} {summary}")),
        newest_first=bool(re.search(rf"{NEWEST}(?: \w+)? first", summary)),
        mirrors=bool(re.search(r"\b(?:copy|mirror|same|matches)\b", summary)),
        elsewhere=tuple(mark for mark in marks if not any(mark in key for key in record)),
    )
