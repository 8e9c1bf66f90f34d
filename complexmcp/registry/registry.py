"""The registry that an in-process agent holds."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from random import Random
from typing import Any, TypeVar

from complexmcp.agent import BlockingTools, DynamicToolRegistry
from complexmcp.faults.fault import Spell
from complexmcp.faults.injector import Injector
from complexmcp.registry.blocking import run_blocking
from complexmcp.registry.call_path import CallPath
from complexmcp.registry.ledger import Ledger
from complexmcp.registry.listing import Listing
from complexmcp.registry.search import best_matches
from complexmcp.seeds import Luck
from complexmcp.servers.tools import Tool
from complexmcp.tool_spec import ToolListChange, ToolResult, ToolSpec, size_bytes
from complexmcp.trace import Look, Trace

T = TypeVar("T")


class Registry(DynamicToolRegistry):
    """Everything but the interface is private, so that nothing leads an agent to the answer."""

    def __init__(
        self,
        listing: Listing,
        path: CallPath,
        injector: Injector,
        trace: Trace,
        ledger: Ledger,
        spawn: Callable[[Callable[[], Awaitable[None]]], None],
    ) -> None:
        self._listing = listing
        self._path = path
        self._clock = injector.clock
        self._seed = injector.seed
        self._trace = trace
        self._spawn = spawn
        self._subscribers: dict[object, Callable[[ToolListChange], object]] = {}
        self._random: Random | None = None
        self._ledger = ledger
        injector.on_announcement = self._announce

    def list_tools(self) -> list[ToolSpec]:
        return self._show(self._listing.tools())

    def search(self, query: str, k: int = 10) -> list[ToolSpec]:
        if k == 1 and (named := self._listing.find(query)):
            return self._show([named])
        return self._show(best_matches(self._listing.tools(), query, k))

    async def call(self, name: str, arguments: Mapping[str, Any] | None = None) -> ToolResult:
        request = self._path.submit(name, arguments)
        try:
            return await request.reply
        except asyncio.CancelledError:
            self._path.give_up(request)
            raise

    async def run_blocking(self, job: Callable[[BlockingTools], T]) -> T:
        return await run_blocking(self, job)

    def subscribe(self, callback: Callable[[ToolListChange], object]) -> Callable[[], None]:
        key = object()
        self._subscribers[key] = callback

        def unsubscribe() -> None:
            self._subscribers.pop(key, None)

        return unsubscribe

    def record_usage(
        self, *, input_tokens: int = 0, output_tokens: int = 0, cost_usd: float | None = None
    ) -> None:
        self._ledger.add(input_tokens, output_tokens, cost_usd)

    @property
    def now(self) -> float:
        return self._clock.now_s

    @property
    def random(self) -> Random:
        self._random = self._random or Random(Luck(self._seed, "agent").below(1 << 64))
        return self._random

    def _show(self, tools: list[Tool]) -> list[ToolSpec]:
        specs = [self._listing.spec(tool) for tool in tools]
        if not self._path.closed:
            events, fetched = self._trace.events, sum(map(size_bytes, specs))
            last = events[-1] if events else None
            # Looks at one instant are one event, whichever of the agent's tasks looked first.
            if isinstance(last, Look) and last.at_s == self.now:
                events[-1] = Look(last.at_s, last.order, last.size_bytes + fetched)
            else:
                events.append(Look(self.now, self._trace.next_order(), fetched))
        return specs

    def _announce(self, spell: Spell, began: bool) -> None:
        if self._subscribers:
            self._publish(self._listing.change_by(spell, began))

    def _relisted(self, change: ToolListChange) -> None:
        self._listing.forget()
        self._publish(change)

    def _publish(self, change: ToolListChange) -> None:
        if change != ToolListChange():
            for callback in self._subscribers.values():
                self._spawn(partial(_tell, callback, change))


def ledger_of(tools: DynamicToolRegistry) -> Ledger:
    """For the agents that ship with the library, whose turns are part of the trace."""
    if not isinstance(tools, Registry):
        raise TypeError(f"expected an episode's own registry, not {type(tools).__name__}")
    return tools._ledger


async def _tell(callback: Callable[[ToolListChange], object], change: ToolListChange) -> None:
    if inspect.isawaitable(told := callback(change)):
        await told
