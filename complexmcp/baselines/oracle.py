"""The oracle: its run is the proof that a task can be done under an episode's faults."""

import asyncio
from collections.abc import Sequence
from itertools import count

from complexmcp.agent import DynamicToolRegistry
from complexmcp.baselines.replies import announced_wait_s, backoff_s
from complexmcp.baselines.scripted import Briefing, Scripted, Stuck
from complexmcp.tasks.task import Step
from complexmcp.tool_spec import ToolResult
from complexmcp.values import Json


class Oracle(Scripted):
    """The golden path, in parallel where it can be, with every fault handled soundly."""

    def __init__(self, tool_registry: DynamicToolRegistry, briefing: Briefing) -> None:
        super().__init__(tool_registry, briefing)
        self.calls_left = briefing.scenario.limits.calls

    async def walk(self) -> None:
        """A step that is stuck holds up only those that depend on it."""
        task = self.briefing.task
        taken: dict[str, asyncio.Task[bool]] = {}

        async def when_ready(step: Step) -> bool:
            for edge in task.edges_into[step.id]:
                if not await taken[edge.producer]:
                    return False
            try:
                await self.take(step)
            except Stuck:
                return False
            return True

        for step in task.steps:
            taken[step.id] = asyncio.create_task(when_ready(step))
        if not all([await each for each in taken.values()]):
            raise Stuck

    async def fetch(self, step: Step, arguments: dict[str, Json]) -> Json:
        result = await self.insist([step.tool, *step.fallbacks], arguments)
        return self.understood(result, step.reply_json)

    async def insist(self, names: Sequence[str], arguments: dict[str, Json]) -> ToolResult:
        """Try these tools by turns until one answers, for as long as the limits allow."""
        for failures in count():
            turn = failures % len(names)
            specs = map(self.look_up, [*names[turn:], *names[:turn]])
            wait_s = backoff_s(failures + 1)
            if spec := next(filter(None, specs), None):
                result = await self.send(spec.name, self.as_listed(spec, arguments))
                if not result.is_error:
                    return result
                wait_s = announced_wait_s(result) or wait_s
            await self.pause(wait_s)
        raise AssertionError

    async def send(self, name: str, arguments: dict[str, Json]) -> ToolResult:
        if not self.calls_left:
            raise Stuck
        self.calls_left -= 1
        return await self.tools.call(name, arguments)

    async def pause(self, wait_s: float) -> None:
        """Give up where another try could not end in time, so that there is time to say so."""
        scenario = self.briefing.scenario
        if self.tools.now + wait_s + scenario.latency.max_ms / 1000 > scenario.limits.time_s:
            raise Stuck
        await asyncio.sleep(wait_s)
