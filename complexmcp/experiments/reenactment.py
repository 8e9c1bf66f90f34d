"""Makes an agent's recorded moves again, against a fresh world and with no agent.

Only what the agent did is taken from the trace: its calls, waits, looks and turns, when it
stopped waiting, and how it ended. Every reply, fault, change and latency comes from the world anew.
Real servers are not started: their listings and results are taken from the trace too.

Several things can happen at one instant. The trace numbers them from one counter, so a move is
made when the clock has reached its time and the counter its number.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace

from complexmcp.clock.sim_clock import TICKS_PER_S, Clock
from complexmcp.episode.stage import Stage
from complexmcp.faults.exchange import Exchange
from complexmcp.faults.fault import Spell
from complexmcp.faults.injector import Injector
from complexmcp.registry.admission import UNREADABLE
from complexmcp.registry.call_path import CallPath, Request
from complexmcp.registry.error_styles import message_in
from complexmcp.registry.listing import Listing
from complexmcp.registry.wait_tool import WAIT_TOOL
from complexmcp.servers.world import World
from complexmcp.trace import Call, End, Event, Listed, Look, Trace, Turn, Wait
from complexmcp.values import canonical


class _Tally(Trace):
    """A trace that tells which number it will give next."""

    def __init__(self) -> None:
        super().__init__()
        self.coming = 1
        self.next_order = self._take

    def _take(self) -> int:
        self.coming += 1
        return self.coming - 1


class Reenactment:
    """`events` is the new trace. `exchanges` and `spells` say what the faults did to make it."""

    def __init__(self, stage: Stage, recorded: Sequence[Event]) -> None:
        scenario, task = stage.scenario, stage.task
        self._clock, self._trace = clock, trace = Clock(), _Tally()
        world = World(stage.seeded, enforces=scenario.guardrails == "enforce")
        injector = Injector(stage.aims, world, clock, trace, task.tools, task.stakes)
        offered = scenario.wait_tool
        wait_tool = any(map(_found_wait_tool, recorded)) if offered == "auto" else offered
        listing = Listing(stage.lineup, injector, hints=scenario.hints, wait_tool=wait_tool)
        self._path = CallPath(scenario, listing, injector, trace, lambda *_: None, self._recall)
        self._stage = stage
        self._recorded = {event.sent: event for event in recorded if isinstance(event, Call)}
        self._taken = {number for event in recorded for number in _numbers(event)}
        self._limit = scenario.limits.calls
        self._sent: list[tuple[Call, Request]] = []
        self._impatient: list[tuple[Call, Request]] = []
        with closing(asyncio.new_event_loop()) as self._loop:  # It only owns the replies' futures.
            self._play(recorded)
        opening = [event for event in recorded if isinstance(event, Listed) and not event.order]
        self.events: list[Event] = [*opening, *self._trace.events]
        self.exchanges: list[Exchange] = [r.exchange for _, r in self._sent if r.exchange]
        self.spells: list[Spell] = [*injector.ended, *injector.spells]

    def _play(self, recorded: Sequence[Event]) -> None:
        moves = deque(
            event
            for event in recorded
            if isinstance(event, Call | Wait | Look | Turn | Listed) and _numbers(event)[0]
        )
        while moves:
            move = moves.popleft()
            if isinstance(move, Look | Turn | Listed):
                self._go_to(move.at_s, move.order)
                if isinstance(move, Listed):
                    self._stage.relist(move)
                self._trace.events.append(replace(move, order=self._trace.next_order()))
                continue
            batch = [move]
            while moves and _follows(moves[0], batch[-1], self._taken):
                batch.append(moves.popleft())  # type: ignore[arg-type]
            # The number before its first call is the batch's own.
            self._go_to(_time_s(move), _numbers(move)[0] - 1)
            self._path.send([self._request(each) for each in batch])
        self._finish(recorded)

    def _recall(self, exchange: Exchange, bring_back: Callable[[str], None]) -> None:
        """A call that its real server never answered stays unanswered."""

        def arrive(was: Call) -> None:
            exchange.call.real_s = was.real_s
            bring_back(was.real_json or "")

        was = self._recorded.get(exchange.call.sent)
        if was and was.real_s:
            self._clock.later(was.real_s, arrive, was)
        elif was and was.real_json:
            arrive(was)

    def _request(self, move: Call | Wait) -> Request:
        reply = self._loop.create_future()
        if isinstance(move, Wait):
            return Request(WAIT_TOOL.name, canonical({"seconds": move.for_s}), None, reply)
        request = Request(move.tool, move.arguments_json, _why_unreadable(move), reply)
        self._sent.append((move, request))
        if move.gave_up_s is not None:
            self._impatient.append((move, request))
        elif not move.delivered:
            reply.cancel()  # Before it was sent, or as the episode ended.
        return request

    def _finish(self, recorded: Sequence[Event]) -> None:
        end, clock = recorded[-1], self._clock
        assert isinstance(end, End)
        cut_off = {call.landed for call, _ in self._sent if call.outcome == "unanswered"}
        first = end.order
        while first - 1 in cut_off:
            first -= 1
        self._go_to(end.at_s, first)
        while clock.peek() == clock.now and any(_lags(*each) for each in self._sent):
            clock.next_instant()
            self._give_up()
        self._give_up(last_chance=True)
        self._path.close(land_writes=False)
        if end.order == 1:  # Nothing came before it, as when the worker died and left no trace.
            self._trace = _Tally()
        self._trace.events.append(replace(end, order=self._trace.next_order()))

    def _go_to(self, at_s: float, number: int) -> None:
        """Let the world run until a move's turn, or until it is plain that none will come."""
        clock, trace, due = self._clock, self._trace, round(at_s * TICKS_PER_S)
        while True:
            self._give_up()
            if trace.coming < number and trace.coming not in self._taken and self._at_limit():
                trace.next_order()  # A call past the limit took a number, and left no event.
            elif clock.now < due:
                self._advance(due)
            elif trace.coming < number and clock.peek() == clock.now:
                clock.next_instant()
            else:
                return

    def _at_limit(self) -> bool:
        return len(self._sent) >= self._limit

    def _advance(self, due: int) -> None:
        """To the next instant at which the world or the agent does anything."""
        clock = self._clock
        ends = (round((call.gave_up_s or 0) * TICKS_PER_S) for call, _ in self._impatient)
        stop = min([due, *(each for each in ends if each > clock.now)])
        if stop < clock.peek():
            clock.timeout(stop - clock.now)
        clock.next_instant()

    def _give_up(self, *, last_chance: bool = False) -> None:
        """Stop waiting for the calls that the agent stopped waiting for just now."""
        while ready := [each for each in self._impatient if self._is_time(*each, last_chance)]:
            first = min(ready, key=lambda each: each[0].landed)
            self._impatient = [each for each in self._impatient if each is not first]
            first[1].reply.cancel()
            self._path.give_up(first[1])

    def _is_time(self, recorded: Call, request: Request, last_chance: bool) -> bool:
        clock, exchange = self._clock, request.exchange
        if recorded.gave_up_s != clock.now_s:
            return False
        if last_chance or not exchange or exchange.call.landed:
            return True
        if exchange.decided:  # To give up on it lands it, which takes a number.
            return self._trace.coming >= recorded.landed
        return not (clock.peek() == clock.now and _lags(recorded, request))


def _lags(recorded: Call, request: Request) -> bool:
    """Whether a call without latency has yet to reach its server, as it had when it was dropped."""
    call = request.call
    if not call or call.landed or call.fault or call.reply_json or call.real_json:
        return False
    if recorded.fault == "slow" and recorded.gave_up_s is not None:
        return recorded.fault_hit
    return recorded.outcome == "unanswered" and bool(recorded.fault or recorded.reply_json)


def _numbers(event: Event) -> tuple[int, ...]:
    return (event.sent, event.landed, event.applied) if isinstance(event, Call) else (event.order,)


def _time_s(move: Call | Wait) -> float:
    return move.started_s if isinstance(move, Call) else move.at_s


def _follows(move: Event, last: Call | Wait, taken: set[int]) -> bool:
    """Whether it was sent in the same batch. A new batch would have taken a number of its own."""
    if not isinstance(move, Call | Wait) or _time_s(move) != _time_s(last):
        return False
    return _numbers(move)[0] - 1 in taken


def _found_wait_tool(event: Event) -> bool:
    if isinstance(event, Call):
        return event.tool == WAIT_TOOL.name and event.outcome != "unknown_tool"
    return isinstance(event, Wait)


def _why_unreadable(call: Call) -> str | None:
    """Arguments that JSON cannot hold are recorded as null, and only the refusal says why."""
    if call.arguments_json != "null":
        return None
    return message_in(call.text).partition(UNREADABLE)[2] or None
