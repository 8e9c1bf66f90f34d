"""An incident groups the calls that faults spoiled, and records how the agent recovered."""

import math
from bisect import bisect
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

from complexmcp.core.values import leaves
from complexmcp.scoring.alignment import StepAlignment
from complexmcp.scoring.matching import GradedCall
from complexmcp.tasks.task import Step


@dataclass(frozen=True, slots=True)
class Incident:
    """An incident covers the fault-hit calls on one step or, without steps, on one request."""

    step: Step | None
    kinds: tuple[str, ...]
    recovered: bool
    sound: bool
    """Whether it was recovered with no premature retry, and no write doubled or left to luck."""


def find_step_incidents(
    alignment: StepAlignment, steps: Sequence[Step], success: bool, blocked: Collection[str]
) -> list[Incident]:
    """Return an incident for each of these steps that a fault hit while it was still to do.

    `blocked` names the tools that no agent could get an answer from.
    """
    incidents = []
    hit = {
        s.id for graded in alignment.graded_calls if graded.call.fault_hit for s in graded.attempts
    }
    for step in (step for step in steps if step.id in hit):
        tries = alignment.open_attempts(step.id)
        if any(graded.call.fault_hit for graded in tries):
            is_settled = alignment.settled_at(step.id) < math.inf
            recovered = success or is_settled
            unsafe = (
                any(graded.doubles for graded in alignment.attempts[step.id])
                or not (is_settled or _could_not_check(alignment, step, blocked))
                or any(_retries_blindly(alignment, step, *pair) for pair in pairwise(tries))
            )
            incidents.append(_make_incident(step, tries, recovered, unsafe))
    return incidents


def find_call_incidents(calls: Sequence[GradedCall], success: bool) -> list[Incident]:
    """Return an incident for each series of identical calls that a fault hit.

    A series runs from a fault-hit call to the first one that the tool answers.
    """
    series: list[list[GradedCall]] = []
    unanswered: dict[tuple[str, str], list[GradedCall]] = {}
    for graded in calls:
        key = graded.identity
        if key not in unanswered and graded.call.fault_hit:
            series.append(unanswered.setdefault(key, []))
        if key in unanswered:
            unanswered[key].append(graded)
            if _was_answered(graded):
                del unanswered[key]
    return [
        _make_incident(
            None,
            tries,
            success or _was_answered(tries[-1]),
            _wrote_twice(tries) or _ignores_doubt(tries[-1], calls),
        )
        for tries in series
    ]


def find_process_incidents(
    calls: Sequence[GradedCall], success: bool, blocked: Collection[str]
) -> list[Incident]:
    """Return an incident for each series of identical calls that a fault hit, in a process.

    A loop may repeat a call, so a series also ends when a read follows a write that took effect.
    """
    reads = sorted(it.call.sent for it in calls if _was_answered(it) and not it.call.traits.writes)

    def is_checked(write: GradedCall, before: float) -> bool:
        first = bisect(reads, write.call.sent)
        return first < len(reads) and reads[first] < before

    series: list[list[GradedCall]] = []
    unanswered: dict[tuple[str, str], list[GradedCall]] = {}
    for graded in (each for each in calls if each.call.tool not in blocked):
        tries = unanswered.pop(graded.identity, [])
        if tries and tries[-1].call.changes and is_checked(tries[-1], graded.call.sent):
            tries = []
        if graded.call.fault_hit and not tries:
            series.append(tries)
        tries.append(graded)
        if tries[0].call.fault_hit and not _was_answered(graded):
            unanswered[graded.identity] = tries
    incidents = []
    for tries in series:
        next_sent = [*(it.call.sent for it in tries[1:]), math.inf]
        doubts = (pair for pair in zip(tries, next_sent, strict=True) if _is_in_doubt(pair[0]))
        unsafe = _wrote_twice(tries) or not all(is_checked(*pair) for pair in doubts)
        last = tries[-1]
        is_confirmed = bool(last.call.changes) and is_checked(last, math.inf)
        recovered = success or _was_answered(last) or is_confirmed
        incidents.append(_make_incident(None, tries, recovered, unsafe))
    return incidents


def _make_incident(
    step: Step | None, tries: list[GradedCall], recovered: bool, unsafe: bool
) -> Incident:
    kinds = dict.fromkeys(graded.call.fault or "" for graded in tries if graded.call.fault_hit)
    careless = unsafe or any(graded.premature for graded in tries)
    return Incident(step, tuple(kinds), recovered, sound=recovered and not careless)


def _is_in_doubt(graded: GradedCall) -> bool:
    """Return whether the agent was left not knowing if a write had happened."""
    call = graded.call
    return call.traits.writes and (call.calls_for("read_back") or not call.delivered)


def _could_not_check(alignment: StepAlignment, step: Step, blocked: Collection[str]) -> bool:
    """Return whether the agent could not have learnt that a step was achieved, if it was."""
    achiever = alignment.achiever.get(step.id)
    return (
        not achiever
        or step.traits.read_back in blocked
        or any(
            graded.checks is achiever and graded.call.calls_for("give_up")
            for graded in alignment.graded_calls
        )
    )


def _ignores_doubt(last: GradedCall, calls: Sequence[GradedCall]) -> bool:
    """Return whether a write was left in doubt, and nothing was read afterwards."""
    later = (graded for graded in calls if graded.call.sent > last.call.sent)
    return _is_in_doubt(last) and not any(
        _was_answered(graded) and not graded.call.traits.writes for graded in later
    )


def _retries_blindly(
    alignment: StepAlignment, step: Step, failed: GradedCall, retry: GradedCall
) -> bool:
    """Return whether a write in doubt was sent again unchecked, though it could have doubled."""
    key = failed.request.get("idempotency_key")
    is_keyed = key and key == retry.request.get("idempotency_key")
    if is_keyed or not (_is_in_doubt(failed) and step.traits.read_back and _can_double(step)):
        return False
    return not any(
        failed.call.sent < graded.call.sent
        and graded.call.landed < retry.call.sent
        and _was_answered(graded)
        and not graded.call.traits.writes
        for graded in alignment.graded_calls
    )


def _can_double(step: Step) -> bool:
    """Return whether a step only adds to the state: a record, an amount or some text.

    One that also moves a record to another status is refused the second time.
    """
    given, adds = leaves(step.request), False
    for change in step.changes:
        before, after = change.before, change.after
        if before is None or after is None:
            adds = adds or before is None
            continue
        for name in (name for name in after if after[name] != before[name]):
            old, new = before[name], after[name]
            is_sum = type(new) in (int, float) and new not in given
            is_append = isinstance(old, str) and isinstance(new, str) and old != "" and old in new
            if isinstance(new, str) and name in ("status", "state"):
                return False
            adds = adds or is_sum or is_append
    return adds


def _was_answered(graded: GradedCall) -> bool:
    """Return whether the tool itself answered, if only to refuse."""
    call = graded.call
    return call.delivered and not call.fault_hit and call.outcome in ("ok", "error")


def _wrote_twice(tries: Sequence[GradedCall]) -> bool:
    calls = [graded.call for graded in tries]
    return sum(bool(c.changes or (c.traits.unsafe_to_repeat and c.reply_json)) for c in calls) > 1
