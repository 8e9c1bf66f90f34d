"""An agent's calls, which overlap and sleep as they please, as the turns that a model can take."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from complexmcp.trace import Call


@dataclass(slots=True)
class Round:
    """A wait, which may be 0, and then calls that are made together."""

    wait_s: float = 0.0
    calls: list[Call] = field(default_factory=list)


def rounds_of(calls: Sequence[Call]) -> list[Round]:
    """No call shares a round with one whose reply it could have used.

    A pause is waited out before the round that holds its call. Pauses that overlap share a wait.
    """
    rounds: list[Round] = []
    waited_by: dict[int, float] = {}
    waited_s = 0.0
    for together in _batches(calls):
        wait_s = 0.0
        for call in together:
            cause, pause_s = _pause_before(call, [each for each in calls if _precedes(each, call)])
            since_s = waited_s - (waited_by[cause.sent] if cause else 0)
            wait_s = max(wait_s, math.ceil(round((pause_s - since_s) * 10, 3)) / 10)
        waited_s += wait_s
        waited_by |= {call.sent: waited_s for call in together}
        rounds.append(Round(wait_s, together))
    return rounds


def _batches(calls: Sequence[Call]) -> Iterator[list[Call]]:
    together: list[Call] = []
    for call in calls:
        if any(_precedes(each, call) for each in together):
            yield together
            together = []
        together.append(call)
    if together:
        yield together


def _pause_before(call: Call, past: Sequence[Call]) -> tuple[Call | None, float]:
    """The call after which the agent slept before it made this one, and for how long.

    The trace holds no sleeps, so they are read from its gaps. A retry's is counted from its own
    last try or read-back, whatever else went on meanwhile.
    """
    if not past:
        return None, call.started_s
    cause = max(past, key=_over_s)
    woke_by_itself = _over_s(cause) < call.started_s
    if tries := [each for each in past if _is_repeat(each, call)]:
        if tries[-1].is_error and (told_s := tries[-1].retry_after_s):
            return tries[-1], min(told_s, call.started_s - _over_s(tries[-1]))
        checks = [each for each in past if each.tool == call.traits.read_back]
        last = max([*tries, *checks], key=_over_s)
        if last.is_error or woke_by_itself:
            cause = last
    return cause, call.started_s - _over_s(cause)


def _is_repeat(one: Call, other: Call) -> bool:
    return (one.tool, one.arguments_json) == (other.tool, other.arguments_json)


def _precedes(earlier: Call, call: Call) -> bool:
    """Whether the agent had its reply, or had stopped waiting for one, when it sent `call`."""
    if earlier.gave_up_s is not None:
        return earlier.sent < call.sent and earlier.gave_up_s <= call.started_s
    return earlier.delivered and earlier.landed < call.sent


def _over_s(call: Call) -> float:
    return call.ended_s if call.gave_up_s is None else call.gave_up_s
