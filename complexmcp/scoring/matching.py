"""Which golden steps a call's arguments and reply fit."""

from collections.abc import Sequence

from complexmcp.scoring.agreement import FreeTexts, agrees
from complexmcp.scoring.entries import Entry
from complexmcp.tasks.task import Passed, Step
from complexmcp.values import Leaf, leaves, same_number, states


def agreeing_arguments(entry: Entry, step: Step, free: FreeTexts) -> int:
    """How many of the step's arguments the call has. A batch has them somewhere in its lists."""
    if entry.call.tool in step.batches:
        given = set(leaves(entry.request))
        return sum(given.issuperset(leaves(value)) for value in step.request.values())
    request = entry.request
    return sum(
        name in request
        and (value == request[name] or agrees(value, request[name], free, any_order=True))
        for name, value in step.request.items()
    )


def asks_the_same(entry: Entry, step: Step, free: FreeTexts) -> bool:
    if entry.call.tool in step.batches:
        return agreeing_arguments(entry, step, free) == len(step.request)
    request = entry.request
    for name, value in step.request.items():
        if name not in request or not (
            value == request[name] or agrees(value, request[name], free, any_order=True)
        ):
            return False
    return True


def steps_fitted(entry: Entry, candidates: Sequence[Step]) -> Sequence[Step]:
    """The steps that this call would achieve."""
    if entry.call.reply_json is None:
        return []
    if entry.call.traits.writes:
        return entry.asks_for
    if entry.reply is None:
        return []
    values = _values_so_far(entry)
    # A golden call is for its own step, even if its reply happens to hold another's values too.
    own = [step for step in entry.asks_for if _holds(values, step)]
    return own or [
        step
        for step in candidates
        if step.yields and _holds(values, step) and not _names_another(entry, step)
    ]


def _holds(values: frozenset[Leaf], step: Step) -> bool:
    return values.issuperset(step.yields) and values.issuperset(step.subject)


def _values_so_far(entry: Entry) -> frozenset[Leaf]:
    """The pages of one list count as one reply."""
    values, page = entry.values, entry.earlier_page
    while page:
        values, page = values | page.values, page.earlier_page
    return values


def _names_another(entry: Entry, step: Step) -> bool:
    """Whether the call is about another record, which merely mentions the step's."""
    return any(
        name.endswith("_id") and value in step.subject and entry.request.get(name, value) != value
        for name, value in step.request.items()
    )


def passes(entry: Entry, passed: Passed) -> bool:
    """In a batch form, or under a fault such as a renaming, the argument may have another name."""
    call = entry.call
    if isinstance(passed.value, str) and entry.request.get(passed.argument) == passed.value:
        return True
    any_name = call.fault or any(call.tool in step.batches for step in entry.attempts)
    given = leaves(entry.request.get(passed.argument, entry.request if any_name else None))
    value = passed.value
    if value in given:
        return True
    if passed.in_text:
        return any(isinstance(each, str) and states(each, value) for each in given)
    return not isinstance(value, str) and any(same_number(value, each) for each in given)
