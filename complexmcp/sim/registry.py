"""The registry is the agent's side of a simulation: it lists, searches, calls and counts usage."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from random import Random
from statistics import fmean
from typing import Any, TypeVar

from complexmcp.core.agent import (
    BlockingTools,
    DynamicToolRegistry,
    ToolListChange,
    ToolResult,
    ToolSpec,
    Usage,
    size_bytes,
)
from complexmcp.core.errors import EndEpisode, FatalConfigError
from complexmcp.core.rng import Rng
from complexmcp.core.trace import ToolsListed, Turn, WorldEvent
from complexmcp.sim.search import Ranker, best_matches
from complexmcp.sim.simulation import Simulation
from complexmcp.sim.threads import run_blocking
from complexmcp.world.tools import Tool

T = TypeVar("T")


class Registry(DynamicToolRegistry):
    """The registry is an in-process agent's view of a simulation.

    Everything but the interface is private, so that nothing leads an agent to the answer. `spawn`
    runs the agent's callbacks.
    """

    def __init__(
        self, simulation: Simulation, spawn: Callable[[Callable[[], Awaitable[None]]], None]
    ) -> None:
        self._tools = simulation.tools
        self._scenario = simulation.config.scenario
        self._task_tools = simulation.config.task.tools
        self._dispatcher = simulation.dispatcher
        self._subscribers = simulation.subscribers
        self._clock = simulation.env.clock
        self._trace = simulation.env.trace
        self._seed = simulation.env.seed
        self._tracker = UsageTracker(simulation)
        self._spawn = spawn
        self._random: Random | None = None
        self._memory: dict[str, Any] = {}

    def list_tools(self) -> list[ToolSpec]:
        return self._fetch_specs(self._tools.all())

    def search(self, query: str, k: int = 10) -> list[ToolSpec]:
        hidden = self._tools.find_hidden(self._task_tools)
        if k == 1 and (named := self._tools.find(query)):
            return self._fetch_specs([named], unnoticed=hidden)
        listed = self._tools.all()
        would_show = best_matches([*listed, *hidden], query, k) if hidden else []
        unnoticed = [tool for tool in hidden if tool not in would_show]
        specs = self._fetch_specs(best_matches(listed, query, k), unnoticed)
        if k > 1 or query not in self._task_tools:  # Looking up a known name is no search.
            self._record_found(specs)
        return specs

    async def call(self, name: str, arguments: Mapping[str, Any] | None = None) -> ToolResult:
        call = self._dispatcher.submit(name, arguments)
        try:
            return await call.result
        except asyncio.CancelledError:
            self._dispatcher.give_up(call)
            raise

    async def run_blocking(self, job: Callable[[BlockingTools], T]) -> T:
        return await run_blocking(self, job)

    def subscribe(self, callback: Callable[[ToolListChange], object]) -> Callable[[], None]:
        key = object()
        self._subscribers[key] = lambda change: self._spawn(partial(_notify, callback, change))

        def unsubscribe() -> None:
            self._subscribers.pop(key, None)

        return unsubscribe

    def record_usage(
        self, *, input_tokens: int = 0, output_tokens: int = 0, cost_usd: float | None = None
    ) -> None:
        self._tracker.add(input_tokens, output_tokens, cost_usd)

    @property
    def now(self) -> float:
        return self._clock.now_s

    @property
    def random(self) -> Random:
        self._random = self._random or Random(Rng(self._seed, "agent").below(1 << 64))
        return self._random

    def _fetch_specs(self, tools: list[Tool], unnoticed: Sequence[Tool] = ()) -> list[ToolSpec]:
        """Return the tools' specs, and trace how many bytes the agent has fetched."""
        specs = [self._tools.spec(tool) for tool in tools]
        if self._dispatcher.closed:
            return specs
        events, fetched = self._trace.events, sum(map(size_bytes, specs))
        names, at = tuple(tool.name for tool in unnoticed), len(events) - 1
        while at >= 0 and isinstance(events[at], WorldEvent):
            at -= 1
        # Listings at one instant are one event, whichever of the agent's tasks asked first.
        if at >= 0 and isinstance(last := events[at], ToolsListed) and last.at_s == self.now:
            names = tuple(name for name in names if name in last.unnoticed)
            events[at] = replace(last, size_bytes=last.size_bytes + fetched, unnoticed=names)
        else:
            events.append(ToolsListed(self.now, self._trace.next_order(), fetched, names))
        return specs

    def _record_found(self, specs: Sequence[ToolSpec]) -> None:
        """Add a search's results to the event that traced the fetching of their specs."""
        events = self._trace.events
        for at in () if self._dispatcher.closed else reversed(range(len(events))):
            if isinstance(last := events[at], ToolsListed):
                found = {*(last.found or ()), *(spec.name for spec in specs)}
                events[at] = replace(last, found=tuple(sorted(found)))
                return


def search_with(
    tools: DynamicToolRegistry, ranker: Ranker | None, query: str, k: int
) -> list[ToolSpec]:
    """Return a ranker's best `k` tools, and trace them. With no ranker, use the registry's own."""
    if ranker is None:
        return tools.search(query, k)
    specs = list(ranker(tools.list_tools(), query, k))[:k]
    if isinstance(tools, Registry):
        tools._record_found(specs)
    return specs


def name_matches(tools: DynamicToolRegistry, query: str, k: int) -> list[str]:
    """Return the names of the best `k` listed tools. No spec is fetched, so nothing is traced."""
    listed = tools._tools.all() if isinstance(tools, Registry) else []
    return [tool.name for tool in best_matches(listed, query, k)]


def memory_limit_of(tools: DynamicToolRegistry) -> int | None:
    """Return how many bytes of memory the agent may keep, or None outside a campaign."""
    campaign = tools._scenario.campaign if isinstance(tools, Registry) else None
    return campaign.memory_bytes if campaign else None


async def _notify(callback: Callable[[ToolListChange], object], change: ToolListChange) -> None:
    if inspect.isawaitable(result := callback(change)):
        await result


class UsageTracker:
    """The tracker adds up what an agent spends on its model, and enforces the limits on that."""

    def __init__(self, simulation: Simulation) -> None:
        scenario = simulation.config.scenario
        self._limits = scenario.limits
        self._think_s = scenario.think_s
        self._clock = simulation.env.clock
        self._trace = simulation.env.trace
        self._dispatcher = simulation.dispatcher
        self._spent: Usage | None = None
        self._turns: list[Turn] | None = None
        self._memory_turns: list[Turn] = []

    def add(self, input_tokens: int, output_tokens: int, cost_usd: float | None) -> None:
        """Add to what has been spent, and raise `EndEpisode` if that goes past a limit."""
        self._spent = _add_usage(self._spent or Usage(), input_tokens, output_tokens, cost_usd)
        if self.over_budget:
            raise EndEpisode("budget_limit")

    def begin_turn(self) -> None:
        """Prepare to ask a model, and raise `EndEpisode` if no turn is left."""
        self._turns = self._turns or []
        if len(self._turns) >= self._limits.turns:
            raise EndEpisode("budget_limit")

    async def end_turn(self, turn: Turn) -> None:
        """Put the turn in the trace, add its cost, and let its thinking time pass."""
        if self._dispatcher.closed:
            return
        at_s, order = self._clock.now_s, self._trace.next_order()
        turn = replace(turn, at_s=at_s, order=order, think_s=self._think_s)
        self._trace.events.append(turn)
        self._turns = [*(self._turns or ()), turn]
        if _is_unpriced(turn) and self._limits.cost_usd:
            raise FatalConfigError(
                "limits.cost_usd: the model's price is unknown; use limits.tokens"
            )
        self.add(turn.input_tokens, turn.output_tokens, turn.cost_usd)
        await asyncio.sleep(self._think_s)

    def add_memory_turn(self, turn: Turn) -> None:
        """Record a turn that updates memory. It is usage, but takes no time and meets no limit."""
        if not self._dispatcher.closed:
            turn = replace(turn, at_s=self._clock.now_s, order=self._trace.next_order())
            self._trace.events.append(turn)
            self._memory_turns.append(turn)

    @property
    def over_budget(self) -> bool:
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
        spent, turns = spent or Usage(), [*turns, *self._memory_turns]
        for turn in self._memory_turns:
            spent = _add_usage(spent, turn.input_tokens, turn.output_tokens, turn.cost_usd)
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


def _add_usage(spent: Usage, inputs: int, outputs: int, cost_usd: float | None) -> Usage:
    total_usd = spent.cost_usd if cost_usd is None else (spent.cost_usd or 0) + cost_usd
    return Usage(spent.input_tokens + inputs, spent.output_tokens + outputs, total_usd)


def _is_unpriced(turn: Turn) -> bool:
    return turn.cost_usd is None and bool(turn.input_tokens or turn.output_tokens)


def usage_tracker_of(tools: DynamicToolRegistry) -> UsageTracker:
    """Return the tracker through which the bundled model agents trace their turns."""
    if not isinstance(tools, Registry):
        raise TypeError(f"expected an episode's own registry, not {type(tools).__name__}")
    return tools._tracker
