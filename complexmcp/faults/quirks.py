"""Quirks are the faults that stay with a company through a campaign.

The seed draws them (`runner/quirk_draws.py`), so no scenario can name one as a rule. Each goes by
the time at which a call was sent, which an agent controls, and each says how an agent avoids it.
"""

import math
import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from pydantic_core import to_json

from complexmcp.core.errors import ToolError
from complexmcp.core.trace import Call
from complexmcp.core.values import Json
from complexmcp.sim.call import PendingCall
from complexmcp.sim.fault import ActiveFault, Fault, FaultContext
from complexmcp.tasks.task import Task

ASK_TOOL = "user_ask"
ID_FORMS: dict[str, Callable[[str], str]] = {
    "in lower case": lambda key: key.lower(),
    "with an underscore for the hyphen": lambda key: key.replace("-", "_"),
    "with a slash for the hyphen": lambda key: key.replace("-", "/"),
    "with a colon for the hyphen": lambda key: key.replace("-", ":"),
}
_ID_IN_ANY_FORM = re.compile(r"([A-Za-z]+)[-_/:]([0-9]+)")
_LOCK_TIMEOUT_S = 20
_LOCKOUT_S = 45
_FAIL_SHARE = 0.85
_ROUNDING_S = 1e-5


@dataclass(slots=True)
class Sent:
    """This is what an agent knows of a call that it has made, or plans to."""

    tool: str
    """The tool's plain name."""
    arguments: dict[str, Json]
    sent_s: float
    ended_s: float | None = None


class Quirk(Fault):
    """A quirk spoils calls by a fixed rule, which an agent can learn from its errors."""

    tools: tuple[str, ...]

    stateful = True

    @property
    @abstractmethod
    def text(self) -> str:
        """Return the rule in a sentence, for reports."""

    def for_task(self, task: Task) -> Self:
        """Return the quirk with whatever it must know of an episode's task."""
        return self

    def find_wait_s(self, call: Sent, earlier: Sequence[Sent]) -> float:
        """Return how much later a call to one of its tools must be sent."""
        return 0

    def adapt(self, tool: str, arguments: dict[str, Json]) -> dict[str, Json]:
        """Return the arguments as one of its tools wants them."""
        return arguments

    def is_unreliable_for(self, arguments: dict[str, Json]) -> bool:
        """Return whether this call to one of its tools is better sent to a fallback."""
        return False

    def is_at_stake(self, plan: Sequence[Sent]) -> bool:
        """Return whether an agent that makes these calls runs into it."""
        return any(
            self.find_wait_s(call, plan[:place]) > 0
            or self.adapt(call.tool, call.arguments) != call.arguments
            or self.is_unreliable_for(call.arguments)
            for place, call in enumerate(plan)
            if call.tool in self.tools
        )


class Pause(Quirk):
    """One tool leaves a lock behind, on which some others time out for a few seconds."""

    holder: str
    server: str
    """The server of the tools that have to wait."""
    gap_s: int

    @property
    def text(self) -> str:
        waiting = [name for name in self.tools if name != self.holder]
        what = waiting[0] if len(waiting) == 1 else f"any other {self.server} tool"
        return f"After {self.holder}, {what} times out if it is called within {self.gap_s} s."

    @property
    def longest_delay_s(self) -> float:
        return _LOCK_TIMEOUT_S

    def find_wait_s(self, call: Sent, earlier: Sequence[Sent]) -> float:
        if call.tool == self.holder:
            return 0
        ends = [
            call.sent_s if it.ended_s is None else it.ended_s
            for it in earlier
            if it.tool == self.holder
        ]
        return max(ends, default=-math.inf) + self.gap_s - call.sent_s

    def before_call(self, call: PendingCall, active: ActiveFault, context: FaultContext) -> None:
        if call.tool.plain_name == self.holder:
            return
        for other in _list_earlier_calls(call, active, context):
            holds = active.tools[other.tool].plain_name == self.holder and _has_ended(other, call)
            if holds and call.record.started_s - other.ended_s < self.gap_s - _ROUNDING_S:
                _time_out_on_lock(self.kind, call, other, context)
                return


class Quota(Quirk):
    """A server takes fewer calls than it declares, and locks out a caller who sends more."""

    server: str
    most: int
    window_s: int

    @property
    def text(self) -> str:
        return f"The {self.server} server takes only {self.most} calls in any {self.window_s} s."

    def find_wait_s(self, call: Sent, earlier: Sequence[Sent]) -> float:
        times = [it.sent_s for it in earlier if it.tool in self.tools]
        return times[-self.most] + self.window_s - call.sent_s if len(times) >= self.most else 0

    def before_call(self, call: PendingCall, active: ActiveFault, context: FaultContext) -> None:
        now_s, server = context.env.clock.now_s, call.tool.server
        left_s = active.memory.get("locked_until_s", 0) - now_s
        if left_s > _ROUNDING_S:
            message = f"You are still locked out of the {server} server."
            _refuse(self.kind, call, context, 429, message, wait_s=math.ceil(left_s))
            return
        taken = sum(
            call.record.started_s - other.started_s < self.window_s - _ROUNDING_S
            and other.fault not in (self.kind, "quirk_maintenance")
            for other in _list_earlier_calls(call, active, context)
        )
        if taken >= self.most:
            active.memory["locked_until_s"] = now_s + _LOCKOUT_S
            message = (
                f"You sent {taken + 1} calls to the {server} server within {self.window_s} "
                "seconds, which is too many, and are locked out."
            )
            _refuse(self.kind, call, context, 429, message, wait_s=_LOCKOUT_S)


class MaintenanceWindow(Quirk):
    """A server is down at the same times of every episode, and does not say until when."""

    server: str
    start_s: int
    length_s: int
    every_s: int = 600

    @property
    def text(self) -> str:
        return (
            f"The {self.server} server is down from t={self.start_s} s to "
            f"t={self.start_s + self.length_s} s, and again every {self.every_s} s."
        )

    def find_wait_s(self, call: Sent, earlier: Sequence[Sent]) -> float:
        return self.length_s - (call.sent_s - self.start_s) % self.every_s

    def before_call(self, call: PendingCall, active: ActiveFault, context: FaultContext) -> None:
        sent_s = call.record.started_s
        if (since_s := (sent_s - self.start_s) % self.every_s) < self.length_s:
            message = (
                f"The {call.tool.server} server has been down for scheduled maintenance "
                f"since t={round(sent_s - since_s)} s."
            )
            _refuse(self.kind, call, context, 503, message)


class Unreliable(Quirk):
    """A read mostly fails for ids that end in certain digits. Its fallback does not."""

    argument: str
    digits: str
    fallbacks: tuple[str, ...]

    @property
    def text(self) -> str:
        return (
            f"{self.tools[0]} mostly fails for an id that ends in {_join(self.digits, 'or')}, "
            f"and {self.fallbacks[0]} does not."
        )

    def is_unreliable_for(self, arguments: dict[str, Json]) -> bool:
        return str(arguments.get(self.argument)).endswith(tuple(self.digits))

    def before_call(self, call: PendingCall, active: ActiveFault, context: FaultContext) -> None:
        if self.is_unreliable_for(call.arguments) and active.make_rng(call).chance(_FAIL_SHARE):
            _fail_on_shard(self.kind, call, call.arguments[self.argument], context)


class Format(Quirk):
    """A server wants one kind of id written oddly. The tool and the trace get the usual form."""

    server: str
    argument: str
    form: str
    """A key of `ID_FORMS`."""

    @property
    def text(self) -> str:
        return f"The {self.server} server wants {self.argument} written {self.form}."

    def adapt(self, tool: str, arguments: dict[str, Json]) -> dict[str, Json]:
        key = read_id(arguments.get(self.argument))
        return arguments | {self.argument: ID_FORMS[self.form](key)} if key else arguments

    def before_call(self, call: PendingCall, active: ActiveFault, context: FaultContext) -> None:
        given, key = call.arguments.get(self.argument), self._normalise(call)
        if key and given != (wanted := ID_FORMS[self.form](key)):
            message = (
                f'The {call.tool.server} server cannot parse the {self.argument} "{given}". '
                f'It expects the form "{re.sub("[0-9]+", "123456", wanted)}".'
            )
            _refuse(self.kind, call, context, 400, message)

    def on_result(self, call: PendingCall, active: ActiveFault, context: FaultContext) -> None:
        if call.tool.name in active.tools:  # Another fault may have refused the call first.
            self._normalise(call)

    def _normalise(self, call: PendingCall) -> str | None:
        if key := read_id(call.arguments.get(self.argument)):
            _set_argument(call, self.argument, key)
        return key


class Preference(Quirk):
    """The user wants some texts to start with a tag, says so once, and repeats it if asked."""

    fields: tuple[tuple[str, str], ...]
    """Each tool, with its argument that holds the text."""
    tag: str
    dictated: tuple[str, ...] = ()
    """The texts that this episode's task needs word for word. They are saved without the tag."""

    @property
    def text(self) -> str:
        return f"The user wants {self._wish}."

    @property
    def request(self) -> str:
        """Return the preference in the user's words."""
        return f"In this and every later request, I want {self._wish}."

    @property
    def _wish(self) -> str:
        texts = _join([f"the {name} in {tool}" for tool, name in self.fields], "and")
        return f'{texts} to start with "{self.tag}"'

    def for_task(self, task: Task) -> Self:
        names = dict(self.fields)
        texts = (step.request.get(names.get(step.tool, "")) for step in task.steps)
        dictated = tuple(text for text in texts if text and text not in task.free_texts)
        return self.model_copy(update={"dictated": dictated})

    def adapt(self, tool: str, arguments: dict[str, Json]) -> dict[str, Json]:
        name = dict(self.fields).get(tool, "")
        text = arguments.get(name)
        return arguments | {name: f"{self.tag} {text}"} if text else arguments

    def before_call(self, call: PendingCall, active: ActiveFault, context: FaultContext) -> None:
        name = dict(self.fields).get(call.tool.plain_name, "")
        if not (text := call.arguments.get(name)):
            return
        if not text.startswith(self.tag):
            message = (
                f"The user sent this back, and nothing was saved: its {name} does not start the "
                f"way they asked. {ASK_TOOL} reaches them."
            )
            _refuse(self.kind, call, context, 422, message)
        elif (rest := text.removeprefix(self.tag).lstrip()) in self.dictated:
            _set_argument(call, name, rest)

    def after_call(self, call: PendingCall, active: ActiveFault, context: FaultContext) -> None:
        if call.tool.name == ASK_TOOL:
            answer = f"{self.request} I have nothing else to add."
            call.reply = call.record.reply_json = to_json({"answer": answer}).decode()


class Coincidence(Fault):
    """The first call to a tool fails in a quirk's words, in one episode only."""

    looks_like: str
    """The kind of quirk: `pause` or `unreliable`."""

    @property
    def longest_delay_s(self) -> float:
        return _LOCK_TIMEOUT_S

    def before_call(self, call: PendingCall, active: ActiveFault, context: FaultContext) -> None:
        calls = (it for it in reversed(context.env.trace.events) if isinstance(it, Call))
        if self.looks_like == "unreliable":
            if key := next(filter(None, map(read_id, call.arguments.values())), None):
                _fail_on_shard(self.kind, call, key, context)
        elif other := next((it for it in calls if _has_ended(it, call)), None):
            _time_out_on_lock(self.kind, call, other, context)


def read_id(value: object) -> str | None:
    """Return the usual form of an id that is given in any form, or None for another value."""
    found = _ID_IN_ANY_FORM.fullmatch(value) if isinstance(value, str) else None
    return f"{found[1].upper()}-{found[2]}" if found else None


def _list_earlier_calls(
    call: PendingCall, active: ActiveFault, context: FaultContext
) -> Iterator[Call]:
    """Yield the valid calls to a quirk's tools that were sent before this one, latest first."""
    for each in reversed(context.env.trace.events):
        if not isinstance(each, Call) or each.outcome in ("invalid", "unknown_tool"):
            continue
        if each.sent < call.record.sent and each.tool in active.tools:
            yield each


def _has_ended(other: Call, call: PendingCall) -> bool:
    """Return whether another call had succeeded by the time that this one was sent."""
    return other.outcome == "ok" and 0 < other.landed < call.record.sent


def _time_out_on_lock(kind: str, call: PendingCall, holder: Call, context: FaultContext) -> None:
    call.delay_s += _LOCK_TIMEOUT_S
    message = (
        f"The call timed out after {_LOCK_TIMEOUT_S} seconds, and nothing was done. It was waiting "
        f"for a lock left by {holder.tool}, which ended "
        f"{call.record.started_s - holder.ended_s:.1f} s before this call was sent."
    )
    _refuse(kind, call, context, 504, message)


def _fail_on_shard(kind: str, call: PendingCall, key: str, context: FaultContext) -> None:
    message = f"{call.tool.name} could not read {key} from shard {key[-1]}."
    _refuse(kind, call, context, 500, message, advice="Another tool may have the same record.")


def _refuse(
    kind: str,
    call: PendingCall,
    context: FaultContext,
    status: int,
    message: str,
    *,
    wait_s: int | None = None,
    advice: str = "",
) -> None:
    """Fail a call with no effect, and tell the time, since not every agent has a clock."""
    message += f" It is now t={context.env.clock.now_s + call.delay_s:.1f} s."
    call.spoil(kind, ToolError(status, message, wait_s, advice=advice), "retry")


def _set_argument(call: PendingCall, name: str, value: str) -> None:
    call.arguments[name] = call.record.request[name] = value


def _join(words: Sequence[str], last: str) -> str:
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if len(words) > 1 else words[0]
