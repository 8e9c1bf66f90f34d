"""The golden DAG's edges, worked out from what a recipe's calls used, read and wrote."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from complexmcp.servers.tables import Seeded
from complexmcp.servers.tool_error import ToolError
from complexmcp.servers.world import World
from complexmcp.tasks.expressions import Ref
from complexmcp.tasks.recording import Recording
from complexmcp.tasks.task import Edge, Passed
from complexmcp.values import Leaf, leaves


def values_from(step: str, refs: Iterable[Ref]) -> tuple[Leaf, ...]:
    return tuple(dict.fromkeys(leaves([ref.value for ref in refs if ref.step == step])))


def find_edges(calls: Sequence[Recording], used: Sequence[Ref], seeded: Seeded) -> list[Edge]:
    """One edge for each pair of steps that must keep their order."""
    edges: list[Edge] = []
    ancestors: dict[str, set[str]] = {}
    writers: list[Recording] = []
    for place, call in enumerate(calls):
        own = {edge.producer: edge for edge in _declared_edges(call)}
        ancestors[call.id] = before = {*own}.union(*[ancestors[producer] for producer in own])
        for earlier in reversed(calls[:place] if call.changes else writers):
            if earlier.id in before or not may_interfere(earlier, call):
                continue
            so_far = calls[: place + 1]
            put_off = [c for c in so_far if c is earlier or earlier.id in ancestors[c.id]]
            swapped = [c for c in so_far if all(c is not late for late in put_off)] + put_off
            pair = earlier.id, call.id
            if _outcome(swapped, pair, used, seeded) != _outcome(so_far, pair, used, seeded):
                own[earlier.id] = Edge(earlier.id, call.id, "state")
                before |= {earlier.id, *ancestors[earlier.id]}
        edges += own.values()
        if call.changes:
            writers.append(call)
    return edges


def _declared_edges(call: Recording) -> Iterator[Edge]:
    """Lowest rank first, since a later edge from the same producer replaces an earlier one."""
    for ref in call.conditions:
        yield Edge(ref.step, call.id, "control", values_from(ref.step, call.conditions))
    for producer in call.follows:
        yield Edge(producer, call.id, "state")
    for producer in dict.fromkeys(ref.step for ref in call.sources):
        passed = [
            Passed(name, value, in_text)
            for name, argument in call.arguments.items()
            for value, in_text in argument.carried(producer)
        ]
        needed = values_from(producer, [*call.sources, *call.conditions])
        yield Edge(producer, call.id, "data", needed, tuple(passed))


def may_interfere(one: Recording, other: Recording) -> bool:
    """Whether either call wrote where the other looked. Only then is it worth swapping them."""
    return _disturbs(one, other) or _disturbs(other, one)


def _disturbs(writer: Recording, reader: Recording) -> bool:
    for change in writer.changes:
        if (change.table, change.key) in reader.reads or (change.table, None) in reader.reads:
            return True
    return False


def _outcome(
    calls: Sequence[Recording], pair: tuple[str, str], used: Sequence[Ref], seeded: Seeded
) -> object:
    """The final state, and what the pair of steps yields, if the calls are made in this order."""
    world = World(seeded)
    replies: dict[str, Any] = {call.id: call.reply.value for call in calls}
    try:
        for call in calls:
            if call.changes or call.id in pair:
                replies[call.id] = json.loads(call.tool.run(world, call.validated))
        yields = [
            ref.evaluate(replies) for ref in used if ref.step in pair and _within(ref, replies)
        ]
    except (ToolError, LookupError):
        return None
    return yields, {(change.table, change.key): change.after for change in world.changes_since(0)}


def _within(ref: Ref, replies: dict[str, Any]) -> bool:
    return all(source.step in replies for source in ref.sources())
