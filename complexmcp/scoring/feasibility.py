"""The oracle's run shows whether an episode can be done and, if not, what blocks it."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from complexmcp.core.trace import Call, Event, FaultEvent, ToolsListed
from complexmcp.scoring.alignment import StepAlignment
from complexmcp.sim.fault import kind_of

_CONVINCING_TRIES = 3


@dataclass(frozen=True, slots=True)
class Feasibility:
    """Feasibility says whether a task can be done under the faults and limits of one seed."""

    feasible: bool
    unreachable_steps: tuple[str, ...] = ()
    """The ids of the steps that cannot be achieved."""
    blockers: tuple[tuple[str, str], ...] = ()
    """Each tool that stood in the way to the end, with the kind of its fault."""
    tries_needed: int = 1
    """How many failures show that a blocker which gives no sign of it is there to stay."""


FEASIBLE = Feasibility(True)


def explain_infeasibility(oracle: StepAlignment, events: Sequence[Event]) -> Feasibility:
    """Return the steps that a failed run of the oracle did not reach, and what blocked it."""
    unreachable_steps = [step for step in oracle.task.steps if step.id not in oracle.achiever]
    tries: dict[tuple[str, str], list[Call]] = {}
    for graded in oracle.graded_calls:
        if graded.checks or any(step in unreachable_steps for step in graded.attempts):
            tries.setdefault(graded.identity, []).append(graded.call)
    blockers = {_identify_blocker(calls) for calls in tries.values() if calls[-1].fault_hit}
    failures = [
        sum((call.tool, call.fault) in blockers for call in calls) for calls in tries.values()
    ]
    tries_needed = min(_CONVINCING_TRIES, max([1, *failures]))
    hidden = _find_hidden_tools(events)
    for step in unreachable_steps:
        if all(edge.producer in oracle.achiever for edge in oracle.task.edges_into[step.id]):
            blockers |= {(t, kind) for t, kind in hidden if t in (step.tool, *step.fallbacks)}
    ids = tuple(step.id for step in unreachable_steps)
    return Feasibility(False, ids, tuple(sorted(blockers)), tries_needed)


def explain_blocked_process(
    events: Sequence[Event], undone: Sequence[str], needs: Collection[Collection[str]]
) -> Feasibility:
    """Return what kept the oracle from the `undone` activities. Each need lists its tools."""
    failing: dict[str, list[Call]] = {}
    for call in (event for event in events if isinstance(event, Call)):
        if call.fault_hit and not call.changes:
            failing.setdefault(call.tool, []).append(call)
        else:
            failing.pop(call.tool, None)
    suspects = {*map(_identify_blocker, failing.values()), *_find_hidden_tools(events)}
    unusable = {tool for tool, _ in suspects}
    blocked = {tool for tools in needs if unusable.issuperset(tools) for tool in tools}
    blockers = sorted(pair for pair in suspects if pair[0] in blocked)
    most_tries = max((len(failing[tool]) for tool in blocked & {*failing}), default=1)
    return Feasibility(False, tuple(undone), tuple(blockers), min(_CONVINCING_TRIES, most_tries))


def _identify_blocker(tries: list[Call]) -> tuple[str, str]:
    """Return the tool of a call that never got through, and the kind of fault to blame.

    Transient faults hit such a call too, so blame goes to a permanent one, or else to the most
    frequent.
    """
    last = tries[-1]
    if last.calls_for("give_up"):
        return last.tool, last.fault or ""
    kinds = Counter(call.fault or "" for call in tries if call.fault_hit)
    return last.tool, kinds.most_common(1)[0][0]


def met_a_blocker(
    feasibility: Feasibility, alignment: StepAlignment, events: Sequence[Event]
) -> bool:
    """Return whether the agent found out that every way to do some step is blocked."""
    seen = {tool for tool, _ in _find_seen_missing(events) & {*feasibility.blockers}}
    met = seen | {
        tool for tool, kind in feasibility.blockers if _has_met(feasibility, alignment, tool, kind)
    }
    if alignment.task.process:
        return bool(met)
    blocked = {tool for tool, _ in feasibility.blockers}
    for step in alignment.task.steps:
        ways = blocked.intersection((step.tool, *step.fallbacks)) or blocked & {
            step.traits.read_back
        }
        if step.id in feasibility.unreachable_steps and ways and met >= ways:
            return True
        # A write that may be lost or faked holds up the rest, if nothing can show that it happened.
        if step.id in alignment.achiever and step.traits.read_back in met:
            return True
    return False


def _has_met(feasibility: Feasibility, alignment: StepAlignment, tool: str, kind: str) -> bool:
    """Return whether a tool's last answers to the agent showed that it would not work in time.

    One does if it says that the tool is gone. Otherwise it takes several, with proper waits.
    """
    failures, next_sent = 0, math.inf
    for graded in reversed(alignment.by_arrival):
        call = graded.call
        if call.tool != tool or not call.delivered:
            continue
        if not (call.is_error or call.fault_hit):
            break
        if call.fault == kind and (call.calls_for("give_up") or kind_of(kind).hides_tools):
            return True
        if (
            call.fault == kind
            and call.fault_hit
            and not graded.premature
            and call.landed < next_sent
        ):
            failures, next_sent = failures + 1, call.sent
    return failures >= feasibility.tries_needed


def _find_seen_missing(events: Sequence[Event]) -> set[tuple[str, str]]:
    """Return the tools that a listing or a search showed to be gone, and that have stayed so."""
    active: Counter[tuple[str, str]] = Counter()
    seen: set[tuple[str, str]] = set()
    for event in events:
        if isinstance(event, ToolsListed):
            seen |= {pair for pair in +active if pair[0] not in event.unnoticed}
        elif isinstance(event, FaultEvent) and kind_of(event.kind).hides_tools:
            for tool in event.altered:
                active[tool, event.kind] += 1 if event.began else -1
            seen &= {*+active}
    return seen


def _find_hidden_tools(events: Sequence[Event]) -> set[tuple[str, str]]:
    """Return each tool that is off the list after these events, with the kind that hides it."""
    active: Counter[tuple[str, str]] = Counter()
    for event in events:
        if isinstance(event, FaultEvent) and kind_of(event.kind).hides_tools:
            for tool in event.altered:
                active[tool, event.kind] += 1 if event.began else -1
    return {pair for pair, count in active.items() if count}
