"""429s: by chance, for a window, or from a quota over a sliding minute."""

import math
from collections import deque
from dataclasses import replace
from typing import Literal, Self

from pydantic import model_validator

from complexmcp.clock.sim_clock import TICKS_PER_S
from complexmcp.faults.exchange import Exchange
from complexmcp.faults.fault import Appearance, Fault, Spell
from complexmcp.faults.injector import Injector
from complexmcp.scenario.section import Count, Duration, problem_at
from complexmcp.servers.tool_error import ToolError
from complexmcp.servers.tools import Tool

_DEFAULT_WAIT_S = 5
_MINUTE = 60 * TICKS_PER_S


class RateLimit(Fault):
    kind: str = "rate_limit"
    retry_after_s: Duration | None = None
    per_minute: Count | Literal["declared"] | None = None
    """Each selected tool's quota. `declared` enforces the one that its description states."""

    @model_validator(mode="before")
    @classmethod
    def _check_quota_value(cls, data: object) -> object:
        quota = data.get("per_minute") if isinstance(data, dict) else None
        if quota not in (None, "declared") and not (str(quota).isdecimal() and int(str(quota))):
            raise problem_at("per_minute", 'expected a whole number from 1, or "declared"')
        return data

    @model_validator(mode="after")
    def _check_quota(self) -> Self:
        if self.per_minute and (self.per_call or self.retry_after_s):
            problem = "a quota sets its own waits, so it takes no rate, calls or retry_after_s"
            raise problem_at("per_minute", problem)
        return self

    def can_touch(self, tool: Tool) -> bool:
        return self.per_minute != "declared" or bool(tool.per_minute)

    def alter(self, appearance: Appearance, spell: Spell) -> Appearance:
        if not isinstance(self.per_minute, int):
            return appearance
        tightest = min(self.per_minute, appearance.per_minute or self.per_minute)
        return replace(appearance, per_minute=tightest)

    def meet(self, exchange: Exchange, spell: Spell, injector: Injector) -> None:
        if self.per_minute:
            wait_s: float | None = self._take_from_quota(exchange, spell, injector.clock.now)
        else:
            wait_s = (
                self.retry_after_s or spell.time_left_s(injector.clock.now_s) or _DEFAULT_WAIT_S
            )
        if wait_s:
            message = f"The rate limit of {exchange.tool.name} is exceeded."
            exchange.refuse(self.kind, ToolError(429, message, wait_s))

    def _take_from_quota(self, exchange: Exchange, spell: Spell, now: float) -> int | None:
        """The seconds until the quota has room, or None if this call fits. Refusals are free."""
        tool = exchange.tool
        quota = self.per_minute if isinstance(self.per_minute, int) else tool.per_minute
        taken: deque[float] = spell.memory.setdefault(tool.name, deque())
        while taken and taken[0] + _MINUTE <= now:
            taken.popleft()
        if len(taken) >= quota:
            return math.ceil((taken[0] + _MINUTE - now) / TICKS_PER_S)
        taken.append(now)
        return None
