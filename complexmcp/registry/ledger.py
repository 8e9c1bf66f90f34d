"""What an agent spends on its model, held against the scenario's limits."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from statistics import fmean

from complexmcp.agent import Usage
from complexmcp.clock.sim_clock import Clock
from complexmcp.errors import Ended, Misconfigured
from complexmcp.scenario.model import Scenario
from complexmcp.trace import Trace, Turn


class Ledger:
    def __init__(
        self, scenario: Scenario, clock: Clock, trace: Trace, is_closed: Callable[[], bool]
    ) -> None:
        self._limits = scenario.limits
        self._think_s = scenario.think_s
        self._clock = clock
        self._trace = trace
        self._is_closed = is_closed
        self._spent: Usage | None = None
        self._turns: list[Turn] | None = None

    def add(self, input_tokens: int, output_tokens: int, cost_usd: float | None) -> None:
        """Raises `Ended` if that goes past a limit."""
        spent = self._spent or Usage()
        self._spent = Usage(
            spent.input_tokens + input_tokens,
            spent.output_tokens + output_tokens,
            spent.cost_usd if cost_usd is None else (spent.cost_usd or 0) + cost_usd,
        )
        if self.is_overdrawn:
            raise Ended("budget_limit")

    def begin_turn(self) -> None:
        """Before a model is asked. Raises `Ended` if no turn is left."""
        self._turns = self._turns or []
        if len(self._turns) >= self._limits.turns:
            raise Ended("budget_limit")

    async def end_turn(self, turn: Turn) -> None:
        """Put the turn in the trace, pay for it, and let its thinking time pass."""
        if self._is_closed():
            return
        at_s, order = self._clock.now_s, self._trace.next_order()
        turn = replace(turn, at_s=at_s, order=order, think_s=self._think_s)
        self._trace.events.append(turn)
        self._turns = [*(self._turns or ()), turn]
        if _is_unpriced(turn) and self._limits.cost_usd:
            raise Misconfigured("limits.cost_usd: the model's price is unknown; use limits.tokens")
        self.add(turn.input_tokens, turn.output_tokens, turn.cost_usd)
        await asyncio.sleep(self._think_s)

    @property
    def is_overdrawn(self) -> bool:
        if not (spent := self._spent):
            return False
        tokens, cost_usd = self._limits.tokens, self._limits.cost_usd
        return bool(
            (tokens and spent.input_tokens + spent.output_tokens > tokens)
            or (cost_usd and round(spent.cost_usd or 0, 12) > cost_usd)
        )

    @property
    def usage(self) -> Usage | None:
        spent, turns = self._spent, self._turns
        if turns is None:
            return spent
        spent = spent or Usage()
        latencies = [turn.first_token_s for turn in turns if turn.first_token_s is not None]
        overhead = [each for turn in turns for each in turn.messages if each.overhead]
        return replace(
            spent,
            cost_usd=None if any(map(_is_unpriced, turns)) else spent.cost_usd,
            turns=len(turns),
            first_token_s=fmean(latencies) if latencies else None,
            overhead_messages=len(overhead),
            overhead_bytes=sum(each.size_bytes for each in overhead),
        )


def _is_unpriced(turn: Turn) -> bool:
    return turn.cost_usd is None and bool(turn.input_tokens or turn.output_tokens)
