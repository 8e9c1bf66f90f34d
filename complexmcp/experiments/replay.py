"""Replay repeats an agent's recorded actions in a fresh world, and reports what differs.

Only the agent's own actions come from the trace: its calls, waits, listings and turns, when it
stopped waiting, and how it ended. Every reply, fault, change and latency is simulated again. Real
servers are not started: their listings and results come from the trace too.

Several things can happen at one instant, so an action is repeated only when the clock has reached
its time and the trace has reached its sequence number.
"""

import asyncio
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import fields, replace
from itertools import zip_longest

from pydantic_core import to_jsonable_python

from complexmcp.backends.mcp import RecordedBackend
from complexmcp.backends.simulated import SimulatedBackend
from complexmcp.core.errors import ScenarioError
from complexmcp.core.trace import (
    Call,
    End,
    Event,
    ServerToolsListed,
    ToolsListed,
    Trace,
    Turn,
    Wait,
    WorldEvent,
    to_json,
)
from complexmcp.core.values import Json, canonical
from complexmcp.runner.compiled import ENGINE_VERSION, CompiledScenario
from complexmcp.runner.episode import Episode
from complexmcp.runner.external import mount
from complexmcp.runner.run import run_episode
from complexmcp.runner.runner import AgentSpec
from complexmcp.scenario.model import fingerprint_of
from complexmcp.sim.call import CallState, PendingCall
from complexmcp.sim.clock import TICKS_PER_S
from complexmcp.sim.dispatch import UNREADABLE, parse_error_message
from complexmcp.sim.fault import kind_of
from complexmcp.sim.simulation import Simulation
from complexmcp.sim.tool_list import WAIT_TOOL
from complexmcp.tasks.task import Task

_SHOWN_CHARS = 80
_CAUSES_FIRST = ("fault", "status", "outcome", "text", "ended_s")


class ReplayError(ScenarioError):
    """A replay did not reproduce the episode's trace. The message says what differs."""


def replay(compiled: CompiledScenario, episode: Episode) -> Episode:
    """Make an episode's calls again, and raise `ReplayError` if the trace differs."""
    replayer = TraceReplayer(compiled, episode)
    again = replace(
        episode,
        # A custom task's prompt and hash come from the user's code, which a replay does not load.
        fingerprint=episode.fingerprint if compiled.has_custom_tasks else compiled.fingerprint,
        task=episode.task if compiled.source(episode.seed).is_custom else replayer.config.task,
        events=replayer.events,
        _reference=compiled.reference(episode.seed),
    )
    return _check_same(compiled, episode, again)


def rerun(compiled: CompiledScenario, episode: Episode, agent_spec: AgentSpec) -> Episode:
    """Run the episode again with an agent that should act alike, and compare the traces."""
    if compiled.has_mcp_servers or compiled.has_foreign_code:
        raise ReplayError("it would call real servers again; replay it without rerun")
    again = run_episode(
        compiled,
        agent_spec,
        episode.seed,
        episode.tools,
        episode._extra_metrics,
        memory_json=episode._starting_memory_json,
    )
    return _check_same(compiled, episode, replace(again, _arguments=episode._arguments))


class TraceReplayer:
    """The replayer repeats a trace's actions in a new simulation, which writes `events`."""

    def __init__(self, compiled: CompiledScenario, episode: Episode) -> None:
        recorded, scenario = episode.events, compiled.scenario
        self.config, self._mounted = mount(compiled, recorded, episode.seed, episode.tools)
        offered = scenario.wait_tool
        self._simulation = simulation = Simulation(
            self.config,
            [SimulatedBackend(), RecordedBackend(episode.calls)],
            wait_tool=any(map(_found_wait_tool, recorded)) if offered == "auto" else offered,
        )
        self._clock = simulation.env.clock
        self._trace = simulation.env.trace
        self._dispatcher = simulation.dispatcher
        injector = simulation.injector
        injector.history = {}
        self._taken = {number for event in recorded for number in _sequence_numbers(event)}
        self._sent: list[tuple[Call, PendingCall]] = []
        self._to_cancel: list[tuple[Call, PendingCall]] = []
        with closing(asyncio.new_event_loop()) as self._loop:  # It only owns the calls' futures.
            self._replay_actions(recorded)
        opening = [
            each for each in recorded if isinstance(each, ServerToolsListed) and not each.order
        ]
        self.events: list[Event] = [*opening, *self._trace.events]
        self.faults_met = {
            call: injector.history[call] for _, call in self._sent if call in injector.history
        }
        """The faults that each call met, in the order in which the calls were sent."""
        self.windows = [*injector.ended_faults, *injector.active_faults]

    def _replay_actions(self, recorded: Sequence[Event]) -> None:
        actions = deque(
            event
            for event in recorded
            if isinstance(event, Call | Wait | ToolsListed | Turn | ServerToolsListed)
            and _sequence_numbers(event)[0]
        )
        while actions:
            action = actions.popleft()
            if isinstance(action, ToolsListed | Turn | ServerToolsListed):
                self._run_until(action.at_s, action.order)
                if isinstance(action, ServerToolsListed):
                    self._mounted.follow(self._simulation, action)
                else:
                    self._trace.events.append(replace(action, order=self._trace.next_order()))
                continue
            batch = [action]
            while actions and _is_same_batch(actions[0], batch[-1], self._taken):
                batch.append(actions.popleft())  # type: ignore[arg-type]
            # The number before its first call is the batch's own.
            self._run_until(_time_s(action), _sequence_numbers(action)[0] - 1)
            self._dispatcher.send([self._make_call(each) for each in batch])
        self._finish(recorded)

    def _make_call(self, action: Call | Wait) -> PendingCall:
        result = self._loop.create_future()
        if isinstance(action, Wait):
            arguments_json = canonical({"seconds": action.for_s})
            return PendingCall(Call(WAIT_TOOL.name, arguments_json, 0.0, 0), result)
        record = Call(action.tool, action.arguments_json, 0.0, 0)
        call = PendingCall(record, result, _why_unreadable(action))
        self._sent.append((action, call))
        if action.gave_up_s is not None:
            self._to_cancel.append((action, call))
        elif not action.delivered:
            result.cancel()  # That was before it was sent, or as the episode ended.
        return call

    def _finish(self, recorded: Sequence[Event]) -> None:
        end, clock = recorded[-1], self._clock
        assert isinstance(end, End)
        cut_off = {call.landed for call, _ in self._sent if call.outcome == "unanswered"}
        first = end.order
        while first - 1 in cut_off:
            first -= 1
        self._run_until(end.at_s, first)
        while clock.peek() == clock.now and any(_is_behind(*each) for each in self._sent):
            clock.next_instant()
            self._cancel_due_calls()
        self._cancel_due_calls(at_end=True)
        self._dispatcher.close(finish_writes=False)
        if end.order == 1:  # Nothing came before it, as when the worker died and left no trace.
            self._trace = Trace()
        self._trace.events.append(replace(end, order=self._trace.next_order()))

    def _run_until(self, at_s: float, number: int) -> None:
        """Run the simulation up to an action's time and number, or as near as it can get."""
        clock, trace, due = self._clock, self._trace, round(at_s * TICKS_PER_S)
        while True:
            self._cancel_due_calls()
            coming = trace.last_order + 1
            if coming < number and coming not in self._taken and self._at_limit():
                trace.next_order()  # A call past the limit took a number, and left no event.
            elif clock.now < due:
                self._advance(due)
            elif coming < number and clock.peek() == clock.now:
                clock.next_instant()
            else:
                return

    def _at_limit(self) -> bool:
        return len(self._sent) >= self.config.scenario.limits.calls

    def _advance(self, due: int) -> None:
        """Move the clock to the next instant at which the world or the agent does anything."""
        clock = self._clock
        ends = (round((call.gave_up_s or 0) * TICKS_PER_S) for call, _ in self._to_cancel)
        stop = min([due, *(each for each in ends if each > clock.now)])
        if stop < clock.peek():
            clock.timeout(stop - clock.now)
        clock.next_instant()

    def _cancel_due_calls(self, *, at_end: bool = False) -> None:
        """Stop waiting for the calls that the agent gave up on at this point."""
        while ready := [each for each in self._to_cancel if self._is_cancelled_now(*each, at_end)]:
            first = min(ready, key=lambda each: each[0].landed)
            self._to_cancel = [each for each in self._to_cancel if each is not first]
            first[1].result.cancel()
            self._dispatcher.give_up(first[1])

    def _is_cancelled_now(self, recorded: Call, call: PendingCall, at_end: bool) -> bool:
        """Return whether this is the moment at which the agent gave up on the call."""
        clock = self._clock
        if recorded.gave_up_s != clock.now_s:
            return False
        if at_end or call.state in (CallState.QUEUED, CallState.DONE):
            return True
        if call.state is CallState.DECIDED:  # Giving up finishes it, which takes a number.
            return self._trace.last_order + 1 >= recorded.landed
        return not (clock.peek() == clock.now and _is_behind(recorded, call))


def _is_behind(recorded: Call, call: PendingCall) -> bool:
    """Return whether a call without latency has yet to get as far as it had when cancelled."""
    now = call.record
    if call.state is CallState.QUEUED or now.landed or now.fault or now.reply_json or now.real_json:
        return False
    if kind_of(recorded.fault).slows_calls and recorded.gave_up_s is not None:
        return recorded.fault_hit
    return recorded.outcome == "unanswered" and bool(recorded.fault or recorded.reply_json)


def _sequence_numbers(event: Event) -> tuple[int, ...]:
    return (event.sent, event.landed, event.applied) if isinstance(event, Call) else (event.order,)


def _time_s(action: Call | Wait) -> float:
    return action.started_s if isinstance(action, Call) else action.at_s


def _is_same_batch(action: Event, last: Call | Wait, taken: set[int]) -> bool:
    """Return whether an action was sent with the last one. A new batch takes a number first."""
    if not isinstance(action, Call | Wait) or _time_s(action) != _time_s(last):
        return False
    return _sequence_numbers(action)[0] - 1 in taken


def _found_wait_tool(event: Event) -> bool:
    if isinstance(event, Call):
        return event.tool == WAIT_TOOL.name and event.outcome != "unknown_tool"
    return isinstance(event, Wait)


def _why_unreadable(call: Call) -> str | None:
    """Return why JSON could not hold the arguments, which only the error has recorded."""
    if call.arguments_json != "null":
        return None
    return parse_error_message(call.text).partition(UNREADABLE)[2] or None


def _check_same(compiled: CompiledScenario, episode: Episode, again: Episode) -> Episode:
    if problem := next(_differences(compiled, episode, again), None):
        raise ReplayError("; ".join([problem, *_version_changes(compiled, episode)]))
    return again


def find_task_changes(old: Task, new: Task) -> Iterator[str]:
    """Describe each field in which two tasks differ."""
    if old is not new:
        for name in (each.name for each in fields(Task) if each.compare):
            was, now = (to_jsonable_python(getattr(each, name)) for each in (old, new))
            if canonical(was) != canonical(now):
                yield f"its {name} {_show_difference(was, now)}"


def _differences(compiled: CompiledScenario, old: Episode, new: Episode) -> Iterator[str]:
    for change in find_task_changes(old.task, new.task):
        yield f"the task has changed: {change}"
    # A trace of store format 1 has no world events, which follow from the others anyway.
    was, now = ([e for e in each.events if not isinstance(e, WorldEvent)] for each in (old, new))
    if old.digest != new.digest or was != now:
        yield from _event_differences(was, now)
    if old.digest != new.digest:
        yield f"the digest was {old.digest} and is now {new.digest}"
    if old.ended_by == "call_limit" and len(new.calls) < _call_limit(compiled, new):
        yield f"it ended at the call limit, which its {len(new.calls)} calls no longer reach"


def _call_limit(compiled: CompiledScenario, episode: Episode) -> int:
    if episode.task.process:
        return compiled.config(episode.seed, None).scenario.limits.calls
    return episode.task.job.max_calls if episode.task.job else episode.scenario.limits.calls


def _event_differences(old: Sequence[Event], new: Sequence[Event]) -> Iterator[str]:
    """Describe how two traces differ. Each ends with `End`, so `zip` misses no difference."""
    for place, (was, now) in enumerate(zip(old, new, strict=False)):
        before, after = to_json(was), to_json(now)
        if type(was) is not type(now):
            yield f"events[{place}] was {_describe(was)} and is now {_describe(now)}"
        for key in (*_CAUSES_FIRST, *before, *after):
            if canonical(before.get(key)) != canonical(after.get(key)):
                difference = _show_difference(before.get(key), after.get(key))
                yield f"events[{place}], {_describe(was)}, differs: its {key} {difference}"


def _describe(event: Event) -> str:
    if isinstance(event, Call):
        return f"the call to {event.tool!r} at {event.started_s:g} s"
    return f"the {type(event).__name__} at {event.at_s:g} s"


def _show_difference(was: Json, now: Json) -> str:
    """Show two values side by side, cut to the part where they begin to differ."""
    texts = [canonical(was), canonical(now)]
    first = next((at for at, (a, b) in enumerate(zip_longest(*texts)) if a != b), 0)
    start = max(0, first - _SHOWN_CHARS // 2)
    end = start + _SHOWN_CHARS
    old, new = (f"{'...' * bool(start)}{t[start:end]}{'...' * (len(t) > end)}" for t in texts)
    return f"was {old} and is now {new}"


def _version_changes(compiled: CompiledScenario, episode: Episode) -> list[str]:
    if compiled.has_custom_tasks or compiled.fingerprint == episode.fingerprint:
        return []
    for version in range(ENGINE_VERSION):
        old = fingerprint_of(compiled.scenario, compiled.content_fingerprint, version)
        if old == episode.fingerprint:
            return [f"the engine was version {version} and is now {ENGINE_VERSION}"]
    changed = "the catalogue"
    if any(source.revision for source in compiled.sources):
        changed += ", or a file that tasks come from,"
    return [f"{changed} has changed since it was run, and perhaps the engine too"]
