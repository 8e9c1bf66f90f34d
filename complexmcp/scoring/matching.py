"""Matching compares one call with one golden step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from pydantic_core import from_json

from complexmcp.core.trace import Call
from complexmcp.core.values import (
    Json,
    Leaf,
    canonical,
    leaves,
    same_number,
    text_contains,
    value_contains,
)
from complexmcp.scoring.agreement import agrees, record_agrees
from complexmcp.scoring.free_text import FreeTexts
from complexmcp.tasks.task import Passed, Step

ROUNDING_S = 1e-6 + 1e-9
"""The tolerance when comparing simulated times, which are rounded to microseconds."""

_NOTHING = frozenset[Leaf]()
_LONGEST_CACHED = 20_000


@dataclass(eq=False, slots=True)
class GradedCall:
    """A graded call holds a call and what scoring has found out about it."""

    call: Call
    request: dict[str, Json]
    reply: Json
    """The true reply, if one reached the agent."""
    values: frozenset[Leaf]
    """The values in that reply."""
    earlier_page: "GradedCall | None" = None
    asks_for: Sequence[Step] = ()
    """The steps whose arguments it has in full."""
    fits: Sequence[Step] = ()
    """The steps that it would achieve, if no other call had."""
    achieves: Sequence[Step] = ()
    """The steps that it was the first to achieve."""
    attempts: Sequence[Step] = ()
    checks: "GradedCall | None" = None
    """The write that it reads back."""
    by_effect: bool = False
    """Whether it belongs to another route to the changes of the steps that it attempts."""
    premature: bool = False
    doubles: bool = False
    """Whether it made a write again that had already taken effect."""

    @property
    def identity(self) -> tuple[str, str]:
        """The tool and the arguments, which are equal for identical calls."""
        return self.call.tool, canonical(self.request)


def grade_calls(calls: Sequence[Call], embedded: Sequence[Leaf]) -> list[GradedCall]:
    """Parse each call's reply, and link the pages of each list. The calls keep their order."""
    graded_calls = []
    open_pages: dict[tuple[str, str], GradedCall] = {}
    for call in calls:
        request = call.request if isinstance(call.request, dict) else {}
        text = call.reply_json if call.delivered else None
        if call.fault_hit:  # A false reply achieves nothing, yet its values reach the agent.
            text = call.text if call.delivered and not call.is_error else None
        received, values = _read_reply(text) if text else (None, _NOTHING)
        if call.images and call.fault_hit and text:  # So do the facts in a false reply's images.
            values = values.union(leaves([image.facts for image in call.images]))
        if embedded and text:
            values = values.union(each for each in embedded if _embeds(each, text, received, call))
        reply = None if call.fault_hit else received
        graded = GradedCall(call, request, reply, values)
        if (reply or call.fault_hit) and isinstance(cursor := request.get("cursor"), str):
            key = _make_page_key(graded, cursor)
            earlier = open_pages.get(key)
            if earlier and earlier.call.landed < call.sent:
                graded.earlier_page = open_pages.pop(key) if reply else earlier
        if isinstance(reply, dict) and isinstance(cursor := reply.get("next_cursor"), str):
            open_pages[_make_page_key(graded, cursor)] = graded
        graded_calls.append(graded)
    return graded_calls


def is_external(call: Call) -> bool:
    """Return whether a call ran outside the simulated world.

    Its changes then cannot be seen, and its values follow no known format.
    """
    return bool(call.real_json)


def _read_reply(text: str) -> tuple[Json, frozenset[Leaf]]:
    return (_parse_reply if len(text) <= _LONGEST_CACHED else _parse_reply.__wrapped__)(text)


@lru_cache(maxsize=512)
def _parse_reply(text: str) -> tuple[Json, frozenset[Leaf]]:
    """Parse a reply. Agents on one seed get mostly the same replies, and scoring changes none."""
    try:
        reply = from_json(text, allow_partial=text.startswith("{"))  # A fault may cut it short.
    except ValueError:  # A false reply of a real tool may be plain text.
        reply = {"text": text}
    return reply, frozenset(leaves(reply))


def _embeds(value: Leaf, text: str, received: Json, call: Call) -> bool:
    """Return whether a reply holds a value inside longer text.

    Simulated ids are long and random, so any occurrence counts. Other values must be whole words.
    """
    return (
        value in text
        if isinstance(value, str) and not is_external(call)
        else value_contains(received, value)
    )


def _make_page_key(graded: GradedCall, cursor: str) -> tuple[str, str]:
    return graded.call.tool, canonical(graded.request | {"cursor": cursor, "limit": None})


def count_agreeing_arguments(graded: GradedCall, step: Step, free: FreeTexts) -> int:
    """Count the step's arguments that the call has. A batch may have them anywhere in its lists."""
    if graded.call.tool in step.batches:
        given = set(leaves(graded.request))
        return sum(given.issuperset(leaves(value)) for value in step.request.values())
    request = graded.request
    return sum(
        name in request and agrees(value, request[name], free, any_order=True)
        for name, value in step.request.items()
    )


def asks_the_same(graded: GradedCall, step: Step, free: FreeTexts) -> bool:
    """Return whether the call has all of the step's arguments."""
    if graded.call.tool in step.batches:
        return count_agreeing_arguments(graded, step, free) == len(step.request)
    request = graded.request
    for name, value in step.request.items():
        if name not in request or not agrees(value, request[name], free, any_order=True):
            return False
    return True


def find_fitting_steps(graded: GradedCall, candidates: Sequence[Step]) -> Sequence[Step]:
    """Return the steps that this call would achieve, if no other call had."""
    call = graded.call
    if call.reply_json is None:
        is_refusal = call.outcome == "error" and call.delivered and not call.fault_hit
        return [s for s in graded.asks_for if is_refusal and call.status == (s.error_status or 0)]
    candidates = [step for step in candidates if not step.error_status]
    if call.traits.writes:
        return [step for step in graded.asks_for if not step.error_status]
    if graded.reply is None:
        return []
    values = _gather_page_values(graded)
    # A golden call is for its own step, even if its reply happens to hold another's values too.
    own = [s for s in graded.asks_for if supplies(values, s) and not s.error_status]
    return own or [
        step
        for step in candidates
        if step.yields and supplies(values, step) and not _names_another(graded, step)
    ]


def supplies(values: frozenset[Leaf], step: Step) -> bool:
    """Return whether a reply with these values gives all that a read step is for."""
    return values.issuperset(step.yields) and values.issuperset(step.subject)


def _gather_page_values(graded: GradedCall) -> frozenset[Leaf]:
    """Return the values of a reply and its earlier pages, which count as one reply."""
    values, page = graded.values, graded.earlier_page
    while page:
        values, page = values | page.values, page.earlier_page
    return values


def _names_another(graded: GradedCall, step: Step) -> bool:
    """Return whether the call is about another record, which merely mentions the step's."""
    return any(
        name.endswith("_id") and value in step.subject and graded.request.get(name, value) != value
        for name, value in step.request.items()
    )


def has_effect_of(step: Step, records: Mapping[tuple[str, str], Json], free: FreeTexts) -> bool:
    """Return whether records, by table and id, are as a step's own changes leave them."""
    last = {(change.table, change.key): change for change in step.changes}
    for place, change in last.items():
        if place not in records:
            return False
        before, after, given = change.before, change.after, records[place]
        untouched = (
            [name for name in after if before[name] == after[name]] if before and after else None
        )
        if not record_agrees(
            after, given, free, step.left_open if untouched is None else untouched
        ):
            return False
    return bool(last)


def passes(graded: GradedCall, passed: Passed) -> bool:
    """Return whether the call passes a data edge's value in the right argument.

    In a batch form, or under a fault such as a renaming, the argument may have another name.
    """
    call = graded.call
    if isinstance(passed.value, str) and graded.request.get(passed.argument) == passed.value:
        return True
    any_name = call.fault or any(call.tool in step.batches for step in graded.attempts)
    given = leaves(graded.request.get(passed.argument, graded.request if any_name else None))
    value = passed.value
    if value in given:
        return True
    if passed.in_text:
        return any(isinstance(each, str) and text_contains(each, value) for each in given)
    numbers = (each for each in given if not isinstance(each, str))
    return not isinstance(value, str) and any(same_number(value, each) for each in numbers)
