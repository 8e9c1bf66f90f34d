"""Synchronous code as an agent: it runs on a thread of its own, and its calls block."""

import asyncio
import contextvars
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from complexmcp.agent import BlockingTools, DynamicToolRegistry
from complexmcp.clock.loop import DaemonThreads
from complexmcp.clock.relay import Relay
from complexmcp.tool_spec import ToolResult, ToolSpec

T = TypeVar("T")


class RelayedTools(BlockingTools):
    def __init__(self, tools: DynamicToolRegistry, relay: Relay) -> None:
        self._tools = tools
        self._relay = relay

    def list_tools(self) -> list[ToolSpec]:
        return self._relay.ask(self._tools.list_tools).result()

    def search(self, query: str, k: int = 10) -> list[ToolSpec]:
        return self._relay.ask(lambda: self._tools.search(query, k)).result()

    def call(self, name: str, arguments: Mapping[str, Any] | None = None) -> ToolResult:
        return self._relay.ask(lambda: self._tools.call(name, arguments)).result()

    def call_together(self, calls: Sequence[tuple[str, Mapping[str, Any]]]) -> list[ToolResult]:
        async def together() -> list[ToolResult]:
            return await asyncio.gather(*(self._tools.call(*each) for each in calls))

        return self._relay.ask(together).result()

    def sleep(self, seconds: float) -> None:
        self._relay.ask(lambda: asyncio.sleep(seconds)).result()


async def run_blocking(tools: DynamicToolRegistry, job: Callable[[BlockingTools], T]) -> T:
    with Relay() as relay:
        context = contextvars.copy_context()
        running = DaemonThreads().submit(context.run, job, RelayedTools(tools, relay))
        result: T = await asyncio.wrap_future(running)
        return result
