"""These faults make a tool or a whole server unavailable."""

import math
from typing import Annotated, Self

from pydantic import Field, model_validator

from complexmcp.core.errors import ToolError
from complexmcp.core.rng import draw
from complexmcp.scenario.section import Duration, Share, problem_at
from complexmcp.sim.call import PendingCall
from complexmcp.sim.fault import ActiveFault, Fault, FaultContext
from complexmcp.world.health import HealthCondition, State
from complexmcp.world.tools import Tool

_HASTY_RETRY_S = 0.5


class Unavailable(Fault):
    """Single calls get a 503, or a server is down for a window."""

    kind: str = "unavailable"
    retry_after_s: Duration | None = None

    fails_server = True

    @property
    def server_state(self) -> State:
        return "down"

    def before_call(self, call: PendingCall, active: ActiveFault, context: FaultContext) -> None:
        server = call.tool.server
        message = f"The {server} server is temporarily unavailable."
        call.fail(self.kind, ToolError(503, message, self.retry_after_s))
        if not active.condition:
            context.degrade_until_next_call(server, self.kind)


class Outage(Fault):
    """A tool is still listed, but answers 410 for good."""

    kind: str = "outage"

    has_duration = True
    fails_server = True
    refused_keys = ("for_s",)

    @property
    def server_state(self) -> State:
        return "degraded" if self.per_call else "down"

    def before_call(self, call: PendingCall, active: ActiveFault, context: FaultContext) -> None:
        message = f"{call.tool.name} is out of service, and will not come back."
        call.fail(self.kind, ToolError(410, message))


class Maintenance(Fault):
    """For a window, writes fail and say until when, while reads work."""

    kind: str = "maintenance"
    for_s: Duration = 60

    has_duration = True
    fails_server = True

    @property
    def server_state(self) -> State:
        return "maintenance"

    def applies_to(self, tool: Tool) -> bool:
        return tool.traits.writes

    def covers(self, tool: Tool, selected: dict[str, Tool]) -> list[str]:
        return [name for name, each in selected.items() if each.server == tool.server]

    def before_call(self, call: PendingCall, active: ActiveFault, context: FaultContext) -> None:
        message = (
            f"The {call.tool.server} server is under maintenance, and takes no writes "
            f"until t={active.until_s:.1f} s."
        )
        wait_s = active.time_left_s(context.env.clock.now_s)
        call.fail(self.kind, ToolError(503, message, wait_s, advice="Reads still work."))


class Markov(Fault):
    """Each server's health wanders as a Markov chain, which the seed alone decides."""

    kind: str = "markov"
    step_s: Annotated[Duration, Field(ge=1)] = 2
    degrade: Share = 0.25
    """The chance, at each step, of going from healthy to degraded."""
    fail: Share = 0.3
    """From degraded to down."""
    recover: Share = 0.3
    """From down to degraded, and from degraded to healthy."""
    fail_share: Share = 0.5
    """The share of its calls that a degraded server fails."""

    fails_server = True
    refused_keys = ("rate", "calls")

    @model_validator(mode="after")
    def _check_chances(self) -> Self:
        if self.fail + self.recover > 1:
            raise problem_at("fail", "fail and recover may sum to 1 at the most")
        return self

    def before_call(self, call: PendingCall, active: ActiveFault, context: FaultContext) -> None:
        tool = call.tool
        for upstream in tool.depends_on:
            if upstream in active.rule.servers:
                self._catch_up(upstream, active, context)
        state = self._catch_up(tool.server, active, context)
        is_picked = draw(context.env.seed, self.kind, tool.plain_name, call.nth) < self.fail_share
        if state == "down" or (state == "degraded" and is_picked):
            message = f"The {tool.server} server is temporarily unavailable."
            call.fail(self.kind, ToolError(503, message))

    def _catch_up(self, server: str, active: ActiveFault, context: FaultContext) -> State:
        """Advance a server's chain to now and return its state. Idle servers thus cost nothing."""
        began_s = active.began_s
        due = math.floor(round((context.env.clock.now_s - began_s) / self.step_s, 9))
        steps_done, state = active.memory.get((server,), (0, "healthy"))
        state = self._run_chain(state, range(steps_done, due), context.env.seed, server)
        active.memory[server,] = due, state
        if state != "healthy" and due > steps_done:
            until_s = min(active.until_s, began_s + (due + 1) * self.step_s)
            context.set_health_until(
                HealthCondition(frozenset([server]), state, self.kind, until_s)
            )
        current: State = state
        return current

    def _run_chain(self, state: State, steps: range, seed: int, server: str) -> State:
        """Return the state after these steps.

        If the last few lead from every state to the same one, the weeks before them do not matter.
        """
        length = 64
        while True:
            states: set[State] = (
                {state} if length >= len(steps) else {"healthy", "degraded", "down"}
            )
            for step in steps[-length:]:
                drawn = draw(seed, self.kind, server, "step", step)
                states = {self._next(each, drawn) for each in states}
            if len(states) == 1:
                return states.pop()
            length *= 8

    def _next(self, state: State, drawn: float) -> State:
        if state == "healthy":
            return "degraded" if drawn < self.degrade else state
        if drawn < self.recover:
            return "healthy" if state == "degraded" else "degraded"
        return "down" if drawn < self.recover + self.fail else state


class Cascade(Fault):
    """While a server is down, those that depend on it are degraded, and fail some calls."""

    kind: str = "cascade"
    fail_share: Share = 0.5

    refused_keys = ("rate", "calls")

    def on_start(self, active: ActiveFault, context: FaultContext) -> None:
        self.on_health_change(active, context)

    def on_health_change(self, active: ActiveFault, context: FaultContext) -> None:
        down, old = context.env.health.down(), active.condition
        tools = active.tools.values() if down else ()
        hit = frozenset(each.server for each in tools if down.intersection(each.depends_on))
        active.condition = HealthCondition(hit, "degraded", self.kind, math.inf) if hit else None
        context.env.health.replace(old, active.condition)

    def before_call(self, call: PendingCall, active: ActiveFault, context: FaultContext) -> None:
        tool = call.tool
        is_affected = active.condition and tool.server in active.condition.servers
        key = context.env.seed, self.kind, tool.plain_name, call.nth
        if is_affected and draw(*key) < self.fail_share:
            message = f"The {tool.server} server cannot reach a server that it depends on."
            call.fail(self.kind, ToolError(503, message))


class Overload(Fault):
    """Retrying within half a second of a 503 keeps the server down for longer."""

    kind: str = "overload"
    penalty_s: Duration = 5

    refused_keys = ("rate", "calls")

    def before_call(self, call: PendingCall, active: ActiveFault, context: FaultContext) -> None:
        server = call.tool.server
        if (condition := active.memory.get(server)) and context.env.clock.now_s < condition.until_s:
            call.fail(self.kind, ToolError(503, f"The {server} server is overloaded."))

    def on_result(self, call: PendingCall, active: ActiveFault, context: FaultContext) -> None:
        error, server, now_s = call.error, call.tool.server, context.env.clock.now_s
        if not error or error.status != 503 or call.tool.name not in active.tools:
            return
        context.count_as_fired(active)  # An agent that now backs off has passed its test.
        failed_s, min_gap_s = active.memory.get(call.identity, (-math.inf, 0))
        active.memory[call.identity] = now_s, min(_HASTY_RETRY_S, error.retry_after_s or 1)
        if 0 <= call.record.started_s - failed_s < min_gap_s - 1e-6:
            cause = context.env.health.cause(server)
            from_s = cause.until_s if cause and cause.until_s < math.inf else now_s
            condition = HealthCondition(
                frozenset([server]), "down", self.kind, from_s + self.penalty_s
            )
            active.memory[server] = condition
            context.set_health_until(condition)
