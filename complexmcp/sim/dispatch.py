"""The dispatcher takes each call from the agent to its reply. This file is that path, in order.

submit   queue the call
_send    validate it, count it against the limit, and put it in the trace
_serve   latency, faults, the backend, faults again
_reply   shape the reply or the error, and hand it to the agent
"""

import asyncio
import html
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from http import HTTPStatus
from operator import attrgetter

from pydantic_core import from_json, to_json, to_jsonable_python

from complexmcp.core.agent import ToolResult, attach
from complexmcp.core.errors import ToolError, unknown_tool
from complexmcp.core.images import Image
from complexmcp.core.rng import draw
from complexmcp.core.trace import Call, Recovery, Wait
from complexmcp.core.values import snapshot
from complexmcp.scenario.model import Latency, Scenario
from complexmcp.sim.call import CallState, PendingCall, Process, ToolBackend, VerbatimError
from complexmcp.sim.clock import TICKS_PER_S
from complexmcp.sim.fault import ActiveFault
from complexmcp.sim.injector import Injector
from complexmcp.sim.tool_list import WAIT_TOOL, VisibleTools

MAX_ARGUMENT_CHARS = 1_000_000
MAX_NAME_CHARS = 200
UNREADABLE = "Invalid arguments: they are "
_SPARE_WAITS = 1000
_by_request = attrgetter("record.tool", "record.arguments_json")
_ERROR_STYLES = ("json", "text", "html")
# These are spelt out, because Python has renamed some between its versions.
_STATUS_PHRASES = {status.value: status.phrase for status in HTTPStatus} | {
    413: "Content Too Large",
    414: "URI Too Long",
    416: "Range Not Satisfiable",
    422: "Unprocessable Content",
}


class Dispatcher:
    """The dispatcher owns the calls of one simulation."""

    def __init__(
        self,
        scenario: Scenario,
        tools: VisibleTools,
        injector: Injector,
        backends: Mapping[str, ToolBackend],
    ) -> None:
        self.closed = False
        self.calls_by_tool: Counter[str] = Counter()
        self._scenario = scenario
        self._tools = tools
        self._injector = injector
        self._backends = backends
        self._env = env = injector.env
        self._clock = env.clock
        self._trace = env.trace
        self._calls_left = scenario.limits.calls
        self._queued: list[PendingCall] = []
        self._in_flight: dict[PendingCall, None] = {}
        self._recoveries: list[tuple[ToolResult, Recovery]] = []
        self._images_shown: list[tuple[ToolResult, dict[str, Image]]] = []

    def find_recovery(self, result: ToolResult) -> Recovery | None:
        """Return the recovery that a fault declared for a result that the agent has received."""
        return next((it for spoiled, it in reversed(self._recoveries) if spoiled is result), None)

    def find_images(self, result: ToolResult) -> Mapping[str, Image]:
        """Return a result's images, with their facts, by their placeholders.

        One that an agent has rebuilt is taken for the latest with its data, or else the latest.
        """
        if not self._images_shown:
            return {}
        latest_first = reversed(self._images_shown)
        return max(latest_first, key=lambda it: (it[0] is result, it[0].data == result.data))[1]

    def submit(self, name: object, arguments: object) -> PendingCall:
        """Queue a call, to be sent once all the agent's asyncio tasks are waiting."""
        text, unreadable = "null", None
        try:
            text = snapshot({} if arguments is None else arguments, MAX_ARGUMENT_CHARS)
        except ValueError as problem:
            unreadable = str(problem)
        label = name[:MAX_NAME_CHARS] if isinstance(name, str) else f"<{type(name).__name__}>"
        result = asyncio.get_running_loop().create_future()
        self._queued.append(call := PendingCall(Call(label, text, 0.0, 0), result, unreadable))
        if len(self._queued) > self._calls_left + _SPARE_WAITS:
            self.send_queued()  # A flood that never waits would otherwise never meet the limit.
        return call

    def send_queued(self) -> bool:
        """Send the queued calls in an order that asyncio has no say in. Return whether any were."""
        if not self._queued or self.closed:
            return False
        batch, self._queued = self._queued, []
        batch.sort(key=_by_request)
        self.send(batch)
        return True

    def send(self, batch: Sequence[PendingCall]) -> None:
        """Send calls at one instant, in the order given."""
        batch_number = self._trace.next_order()
        for call in batch:
            if not self._send(call, batch_number):
                self._env.stop("call_limit", None)
                break

    def _send(self, call: PendingCall, batch_number: int) -> bool:
        """Start one call, or return False if it is past the limit."""
        record = call.record
        record.started_s, record.sent = self._clock.now_s, self._trace.next_order()
        try:
            self._validate(call, batch_number)
        except ToolError as error:
            call.error = error
        if not call.error and call.tool is WAIT_TOOL:
            _resume(self._wait(call))
            return True
        if not self._calls_left:
            return False
        self._calls_left -= 1
        self._trace.events.append(record)
        record.broken_rule = self._injector.find_broken_rule(record)
        if call.error:  # An invalid call takes no time, and meets no fault.
            self._finish(call, self._error_result(call, call.error))
        else:
            self.calls_by_tool[record.tool] += 1
            call.state, call.nth = CallState.SENT, self.calls_by_tool[record.tool]
            self._in_flight[call] = None
            _resume(self._serve(call))
        return True

    def _validate(self, call: PendingCall, batch_number: int) -> None:
        """Set the call's tool and arguments, or record why it is refused and raise `ToolError`."""
        record = call.record
        overrides = self._injector.overrides(record.tool)
        if (tool := self._tools.find_under(overrides, record.tool)) is None:
            record.outcome, record.request = "unknown_tool", record.arguments
            if hiding := self._tools.find_hiding_fault(record.tool):
                self._blame(record, hiding, batch_number)
            raise unknown_tool(record.tool)
        record.traits = tool.traits
        try:
            if call.unreadable:
                raise ToolError(400, UNREADABLE + call.unreadable)
            call.tool, call.arguments = tool, overrides.validate(tool, record.arguments_json)
        except ToolError:
            record.outcome, record.request = "invalid", record.arguments
            if found := self._injector.find_breaking_rename(tool, record.arguments_json):
                renaming, arguments = found
                record.request = to_jsonable_python(arguments)
                self._blame(record, renaming, batch_number)
            raise
        record.request = to_jsonable_python(call.arguments)

    def _blame(self, record: Call, active: ActiveFault, batch_number: int) -> None:
        """Record that a fault's start or end made a call invalid, and excuse it if it was news."""
        record.fault = active.fault.kind
        if active.surprises(record.tool, batch_number):
            record.outcome, record.fault_hit = "error", True

    def _serve(self, call: PendingCall) -> Process:
        """Take a valid call to its backend and back."""
        clock, injector, tool = self._clock, self._injector, call.tool
        yield clock.sleep(
            latency_s(self._scenario.latency, self._env.seed, tool.plain_name, call.nth)
        )
        faults = injector.before_call(call)
        if not call.error:
            if call.delay_s:
                yield clock.sleep(call.delay_s)
                call.delay_s = 0
            call.state = CallState.EXECUTING
            yield from self._backends[tool.backend].execute(call, self._env)
            if call.reply is not None:
                injector.after_call(call, faults)
        call.state = CallState.DECIDED
        injector.on_result(call)
        if call.delay_s:
            clock.later(call.delay_s, self._reply, call)
        else:
            self._reply(call)
        if call.record.changes:
            injector.on_write(call.record.changes)

    def _reply(self, call: PendingCall) -> None:
        """Give the agent the call's error or reply, unless it has stopped waiting."""
        if call not in self._in_flight:
            return
        result = None  # A backend that broke down leaves the call unanswered.
        if call.error:
            call.record.outcome = "error"
            result = self._error_result(call, call.error)
        elif call.substitute:
            call.record.outcome, result = "ok", call.substitute
        elif call.reply is not None:
            call.record.outcome = "ok"
            reshape = partial(self._reshape, call.record)
            result = self._backends[call.tool.backend].make_result(call, call.reply, reshape)
            if call.images:
                self._attach_images(call, result)
        self._finish(call, result)

    def _attach_images(self, call: PendingCall, result: ToolResult) -> None:
        images = {name: image for name, image in call.images.items() if name in result.text}
        call.record.images = tuple(
            replace(image, facts=to_jsonable_python(image.facts)) for image in images.values()
        )
        attach(result, [replace(image, facts=None) for image in images.values()])
        self._images_shown.append((result, images))

    def _reshape(self, record: Call, reply: str) -> str:
        """Return a reply in the shape that the tool's schema has now."""
        if not (changes := self._injector.overrides(record.tool).schema_changes):
            return reply
        data = original = from_json(reply)
        for change in changes:
            data = change.reply(data)
        if data == original:
            return reply
        record.fault = record.fault or changes[0].kind
        return to_json(data).decode()

    def _error_result(self, call: PendingCall, error: ToolError) -> ToolResult:
        if isinstance(error, VerbatimError):
            return error.result
        record = call.record
        record.status, record.retry_after_s = error.status, error.retry_after_s
        shown = error if self._scenario.error_hints else error.without_advice()
        name = call.tool.plain_name if call.nth else record.tool
        return format_error(shown, self._scenario.error_style, self._env.seed, name, call.nth)

    def _finish(self, call: PendingCall, result: ToolResult | None = None) -> None:
        """Complete the call's record, and deliver the result if there is one."""
        record, call.state = call.record, CallState.DONE
        self._in_flight.pop(call, None)
        record.ended_s, record.landed = self._clock.now_s, self._trace.next_order()
        if result:
            record.text, record.delivered = result.text, not call.result.done()
            if record.recovery:
                self._recoveries.append((result, record.recovery))
            if record.delivered:
                call.result.set_result(result)

    def _wait(self, call: PendingCall) -> Process:
        """Serve the wait tool, which is traced as waiting and not as a call."""
        seconds = call.arguments["seconds"]
        self._trace.events.append(Wait(call.record.started_s, call.record.sent, seconds))
        reply = WAIT_TOOL.run(self._env.world, call.arguments)
        yield self._clock.sleep(seconds)
        if self._scenario.campaign:  # Some quirks go by the time, and this agent has no clock.
            reply = to_json(from_json(reply) | {"now_s": round(self._clock.now_s, 1)}).decode()
        if not call.result.done():
            call.result.set_result(ToolResult(False, reply, from_json(reply)))

    def give_up(self, call: PendingCall) -> None:
        """Record that the agent has stopped waiting, perhaps just as the reply came."""
        if self.closed or call.state is CallState.QUEUED:
            return
        record = call.record
        record.gave_up_s, record.delivered = self._clock.now_s, False
        if call in self._in_flight and record.fault and record.fault == call.slowed_by:
            record.fault_hit = True
        if call.state is CallState.DECIDED:
            self._finish(call)

    def close(self, *, finish_writes: bool) -> None:
        """Stop answering. With `finish_writes`, a write that is on its way still takes effect."""
        for call in (*self._queued, *self._in_flight):
            call.result.cancel()
        if finish_writes:
            self.send_queued()
            limit = self._scenario.limits.time_s * TICKS_PER_S
            while self._clock.peek() <= limit and any(map(self._will_write, self._in_flight)):
                self._clock.next_instant()
        self.closed = True
        for call in list(self._in_flight):
            self._finish(call)

    def _will_write(self, call: PendingCall) -> bool:
        """Return whether running the clock can still make a write take effect."""
        if call.state is CallState.EXECUTING:
            return call.tool.traits.writes and self._backends[call.tool.backend].runs_on_clock
        return call.tool.traits.writes and call.state is CallState.SENT


def _resume(process: Process, _event: object = None) -> None:
    """Run a process up to its next wait. Unlike a SimPy process, it starts at once."""
    if (event := next(process, None)) is not None:
        event.callbacks.append(partial(_resume, process))


def latency_s(latency: Latency, seed: int, tool: str, nth: int) -> float:
    """Return how long the nth call to a tool takes when no fault slows it."""
    return _draw_latency_s(latency.min_ms, latency.max_ms, seed, tool, nth)


@lru_cache(maxsize=8192)
def _draw_latency_s(min_ms: float, max_ms: float, seed: int, tool: str, nth: int) -> float:
    extra_us = round(draw(seed, "latency", tool, nth) * (max_ms - min_ms) * 1000)
    return (min_ms + extra_us / 1000) / 1000


def format_error(error: ToolError, style: str, *key: object) -> ToolResult:
    """Return an error as a server would send it: as JSON, plain text or an HTML page.

    Every style states the status and any wait, but only JSON has fields for them. `key` draws the
    style if that is `mixed`.
    """
    if style == "mixed":
        style = _ERROR_STYLES[int(draw(*key, "error style") * len(_ERROR_STYLES))]
    wait_s = error.retry_after_s
    message = f"{error.message} Retry after {wait_s:.12g} seconds." if wait_s else error.message
    if style == "json":
        body = {"status": error.status, "message": message, "retry_after_s": wait_s}
        return ToolResult(True, json.dumps({"error": body}), None, error.status, wait_s)
    title = f"{error.status} {_STATUS_PHRASES.get(error.status, 'Error')}"
    if style == "text":
        return ToolResult(True, f"{title}: {message}")
    page = f"<h1>{title}</h1><p>{html.escape(message)}</p>"
    return ToolResult(True, f"<html><head><title>{title}</title></head><body>{page}</body></html>")


def parse_error_message(text: str) -> str:
    """Return what an error in any of the styles says, without its wrapping."""
    if text.startswith("{"):
        return str(json.loads(text).get("error", {}).get("message", ""))
    if text.startswith("<html>"):
        return html.unescape(text.partition("<p>")[2].partition("</p>")[0])
    return text.partition(": ")[2]
