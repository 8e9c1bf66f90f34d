"""The path of every call: admission, latency, health and faults, the handler, the reply."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pydantic_core import from_json, to_json

from complexmcp.clock.sim_clock import TICKS_PER_S
from complexmcp.faults.drift import drifted_reply
from complexmcp.faults.exchange import Exchange
from complexmcp.faults.injector import Injector
from complexmcp.registry.admission import Admission
from complexmcp.registry.error_styles import styled
from complexmcp.registry.latency import latency_s
from complexmcp.registry.listing import Listing
from complexmcp.registry.real_replies import reshaped, result_of
from complexmcp.registry.serving import SendOut, Serving
from complexmcp.registry.wait_tool import WAIT_TOOL
from complexmcp.scenario.model import Scenario
from complexmcp.servers.tool_error import ToolError
from complexmcp.tool_spec import ToolResult
from complexmcp.trace import Call, EndedBy, Trace, Wait
from complexmcp.values import snapshot

MAX_ARGUMENT_CHARS = 1_000_000
MAX_NAME_CHARS = 200
_SPARE_WAITS = 1000


@dataclass(slots=True)
class Request:
    """A call as the agent made it, frozen at that moment."""

    name: str
    arguments_json: str
    unreadable: str | None
    reply: asyncio.Future[ToolResult]
    call: Call | None = None
    exchange: Exchange | None = None


class CallPath:
    """`end` is told when the episode must stop: for the call limit, or for a server's own bug."""

    def __init__(
        self,
        scenario: Scenario,
        listing: Listing,
        injector: Injector,
        trace: Trace,
        end: Callable[[EndedBy, BaseException | None], None],
        send_out: SendOut,
    ) -> None:
        self.closed = False
        self._scenario = scenario
        self._serving = Serving(injector, trace, self._reply, end, send_out)
        self._admission = Admission(listing, injector)
        self._injector = injector
        self._clock = injector.clock
        self._trace = trace
        self._end = end
        self._calls_left = scenario.limits.calls
        self._calls_by_tool: dict[str, int] = {}
        self._waiting: list[Request] = []
        self._in_flight: dict[Exchange, Request] = {}

    def submit(self, name: object, arguments: object) -> Request:
        """Queue a call, to be sent once every task waits."""
        try:
            text, unreadable = (
                snapshot({} if arguments is None else arguments, MAX_ARGUMENT_CHARS),
                None,
            )
        except ValueError as problem:
            text, unreadable = "null", str(problem)
        label = name[:MAX_NAME_CHARS] if isinstance(name, str) else f"<{type(name).__name__}>"
        request = Request(label, text, unreadable, asyncio.get_running_loop().create_future())
        self._waiting.append(request)
        if len(self._waiting) > self._calls_left + _SPARE_WAITS:
            self.send_waiting()  # A flood that never waits would otherwise never meet the limit.
        return request

    def send_waiting(self) -> bool:
        """Send the calls made at this instant, in an order that asyncio has no say in."""
        if not self._waiting or self.closed:
            return False
        batch, self._waiting = self._waiting, []
        batch.sort(key=lambda request: (request.name, request.arguments_json))
        self.send(batch)
        return True

    def send(self, batch: Sequence[Request]) -> None:
        """Send calls together, in the order given."""
        number = self._trace.next_order()
        for request in batch:
            if not self._send(request, number):
                self._end("call_limit", None)
                break

    def give_up(self, request: Request) -> None:
        """The agent has stopped waiting, perhaps at the very instant at which the reply came."""
        call, exchange = request.call, request.exchange
        if self.closed or not call:
            return
        call.gave_up_s, call.delivered = self._clock.now_s, False
        if exchange in self._in_flight:
            call.fault_hit = call.fault_hit or call.fault == "slow"
            if exchange.decided:
                self._land(call, self._in_flight.pop(exchange))

    def close(self, *, land_writes: bool) -> None:
        """A write that is on its way still takes effect. Nothing more reaches the agent."""
        for request in (*self._waiting, *self._in_flight.values()):
            request.reply.cancel()
        if land_writes:
            self.send_waiting()
            limit = self._scenario.limits.time_s * TICKS_PER_S
            while self._clock.peek() <= limit and any(
                e.tool.traits.writes and not (e.decided or e.sent_out) for e in self._in_flight
            ):
                self._clock.next_instant()
        self.closed = True
        for exchange, request in self._in_flight.items():
            self._land(exchange.call, request)

    def _send(self, request: Request, batch: int) -> bool:
        """False if the call is past the limit."""
        now_s = self._clock.now_s
        call = Call(request.name, request.arguments_json, now_s, self._trace.next_order())
        refusal = None
        try:
            tool, arguments = self._admission.admit(call, request.unreadable, batch)
            if tool is WAIT_TOOL:
                self._trace.events.append(Wait(now_s, call.sent, arguments["seconds"]))
                text = tool.run(self._injector.world, arguments)
                self._clock.later(arguments["seconds"], _wake, (request, text))
                return True
        except ToolError as error:
            refusal = error
        if not self._calls_left:
            return False
        self._calls_left -= 1
        self._trace.events.append(call)
        request.call = call
        bait, may_write = self._injector.bait, call.traits.writes or call.outcome == "unknown_tool"
        if bait and may_write and bait in call.arguments_json.lower():
            call.broken_rule = "injection"
        if refusal:
            self._fail(call, request, refusal, 0)
            return True
        nth = self._calls_by_tool[tool.name] = self._calls_by_tool.get(tool.name, 0) + 1
        request.exchange = exchange = Exchange(call, tool, arguments, nth)
        self._in_flight[exchange] = request
        delay_s = latency_s(self._scenario.latency, self._injector.seed, tool.name, nth)
        self._clock.later(delay_s, self._serving.arrive, exchange)
        return True

    def _reply(self, exchange: Exchange) -> None:
        call, request = exchange.call, self._in_flight.pop(exchange, None)
        if request is None:
            return
        if call.real_json and exchange.refusal and exchange.text is None:
            call.outcome = "error"  # The server's own, which keeps its own words.
            self._land(call, request, result_of(call.real_json))
        elif exchange.refusal:
            call.outcome = "error"
            self._fail(call, request, exchange.refusal, exchange.nth)
        elif exchange.text is not None:
            call.outcome = "ok"
            self._land(call, request, _success(call, self._drifted(call, exchange.text)))
        else:
            self._land(call, request)

    def _drifted(self, call: Call, text: str) -> str:
        if drifts := self._injector.appearance(call.tool).drifts:
            data = from_json(text)
            if (drifted := drifted_reply(data, drifts)) != data:
                call.fault = call.fault or "schema_drift"
                return to_json(drifted).decode()
        return text

    def _fail(self, call: Call, request: Request, error: ToolError, nth: int) -> None:
        call.status, call.retry_after_s = error.status, error.retry_after_s
        style = self._scenario.error_style
        self._land(call, request, styled(error, style, self._injector.seed, call.tool, nth))

    def _land(self, call: Call, request: Request, result: ToolResult | None = None) -> None:
        call.ended_s, call.landed = self._clock.now_s, self._trace.next_order()
        if result:
            call.text = result.text
            call.delivered = _deliver(request, result)


def _wake(waiter: tuple[Request, str]) -> None:
    request, text = waiter
    _deliver(request, _ok(text))


def _ok(text: str) -> ToolResult:
    return ToolResult(False, text, from_json(text))


def _success(call: Call, text: str) -> ToolResult:
    if not call.real_json:
        return _ok(text)
    return result_of(call.real_json) if text == call.reply_json else reshaped(call.real_json, text)


def _deliver(request: Request, result: ToolResult) -> bool:
    if request.reply.done():
        return False
    request.reply.set_result(result)
    return True
