"""Health that wanders between healthy, degraded and down, as a seeded Markov chain."""

import math
from typing import Annotated, Self

from pydantic import Field, model_validator

from complexmcp.faults.exchange import Exchange
from complexmcp.faults.fault import Fault, Spell
from complexmcp.faults.injector import Injector
from complexmcp.scenario.section import Duration, Share, problem_at
from complexmcp.seeds import draw
from complexmcp.servers.health import Ailment, State
from complexmcp.servers.tool_error import ToolError


class Markov(Fault):
    """Each server has a chain of its own, which starts healthy and depends on the seed alone."""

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

    def meet(self, exchange: Exchange, spell: Spell, injector: Injector) -> None:
        tool = exchange.tool
        for upstream in tool.owner.depends_on:
            if upstream in spell.aim.servers:
                self._catch_up(upstream, spell, injector)
        state = self._catch_up(tool.server, spell, injector)
        unlucky = draw(injector.seed, self.kind, tool.name, exchange.nth) < self.fail_share
        if state == "down" or (state == "degraded" and unlucky):
            message = f"The {tool.server} server is temporarily unavailable."
            exchange.refuse(self.kind, ToolError(503, message))

    def _catch_up(self, server: str, spell: Spell, injector: Injector) -> State:
        """A chain is walked only when it matters, so that idle servers cost nothing."""
        began_s = spell.began_s
        due = math.floor(round((injector.clock.now_s - began_s) / self.step_s, 9))
        walked, state = spell.memory.get((server,), (0, "healthy"))
        for step in range(walked, due):
            state = self._next(state, draw(injector.seed, self.kind, server, "step", step))
        spell.memory[server,] = due, state
        if state != "healthy" and due > walked:
            until_s = min(spell.until_s, began_s + (due + 1) * self.step_s)
            injector.afflict_until(Ailment(frozenset([server]), state, self.kind, until_s))
        current: State = state
        return current

    def _next(self, state: State, luck: float) -> State:
        if state == "healthy":
            return "degraded" if luck < self.degrade else state
        if luck < self.recover:
            return "healthy" if state == "degraded" else "degraded"
        return "down" if luck < self.recover + self.fail else state
