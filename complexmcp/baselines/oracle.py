"""The oracle: its run is the proof that a task can be done under an episode's faults."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from itertools import count
from typing import TypeAlias

from pydantic_core import from_json

from complexmcp.agent import DynamicToolRegistry
from complexmcp.baselines.replies import (
    announced_wait_s,
    backoff_s,
    is_final,
    is_stale,
    next_cursor,
    status_of,
)
from complexmcp.baselines.scripted import Briefing, Scripted, Stuck
from complexmcp.baselines.shadow import Shadow, shows_the_write
from complexmcp.faults.fault import Fault
from complexmcp.tasks.task import Step
from complexmcp.tool_spec import ToolResult, ToolSpec
from complexmcp.values import Json, leaves

Try: TypeAlias = Callable[[ToolSpec], Awaitable[ToolResult]]

_NOT_YET = ToolResult(True, "It looked fine, but was not.")


class Oracle(Scripted):
    """The golden path, in parallel where it can be, with every fault handled soundly."""

    def __init__(self, tool_registry: DynamicToolRegistry, briefing: Briefing) -> None:
        super().__init__(tool_registry, briefing)
        self.calls_left = briefing.scenario.limits.calls
        self.faults = [rule for rule in briefing.scenario.faults if isinstance(rule, Fault)]
        self.writing = asyncio.Lock()
        checks = any(fault.casts_doubt or fault.kind == "interference" for fault in self.faults)
        steps = briefing.task.steps if checks else ()
        self.read_backs = {step.traits.read_back: asyncio.Lock() for step in steps}
        """So that a read-back is never mistaken for a hasty retry of a step with the same tool."""

    @cached_property
    def shadow(self) -> Shadow:
        return Shadow(self.briefing)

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
        try:
            async with asyncio.timeout_at(self.briefing.scenario.limits.time_s):
                done = [await each for each in taken.values()]
        except TimeoutError:
            raise Stuck from None
        if not all(done):
            raise Stuck

    async def fetch(self, step: Step, arguments: dict[str, Json]) -> Json:
        one_try = partial(self.write if step.traits.writes else self.read, step, arguments)
        async with self.read_backs.get(step.tool) or nullcontext():
            result = await self.insist([step.tool, *step.fallbacks], one_try)
        return self.understood(result, step.reply_json)

    async def insist(self, names: Sequence[str], one_try: Try) -> ToolResult:
        """Try these tools by turns until one answers, for as long as the limits allow."""
        for failures in count():
            turn = failures % len(names)
            specs = map(self.look_up, [*names[turn:], *names[:turn]] if turn else names)
            wait_s = 0.0
            if spec := next(filter(None, specs), None):
                result = await one_try(spec)
                if not result.is_error:
                    return result
                if result.real:  # A real server's own refusal is no fault to wait out.
                    break
                if status_of(result) == 410 and not (names := [n for n in names if n != spec.name]):
                    break
                wait_s = announced_wait_s(result)
            await self.pause(wait_s or backoff_s(failures + 1))
        raise Stuck

    async def read(self, step: Step, arguments: dict[str, Json], spec: ToolSpec) -> ToolResult:
        result = await self.send(spec.name, self.as_listed(spec, arguments))
        poll_s = self.briefing.toolbox.tools[spec.name].traits.poll_s
        if poll_s and not result.is_error:
            reply = self.understood(result, step.reply_json)
            if not set(leaves(reply)).issuperset(step.yields):
                return ToolResult(True, "Not done yet.", retry_after_s=poll_s)
        return _NOT_YET if is_stale(result) else result

    async def write(self, step: Step, arguments: dict[str, Json], spec: ToolSpec) -> ToolResult:
        if not step.traits.read_back or not any(fault.casts_doubt for fault in self.faults):
            return await self.write_once(step, arguments, spec)
        async with self.writing:  # One at a time, so that a read-back can mean only one thing.
            if not (listed := self.look_up(spec.name)):
                return _NOT_YET
            result = await self.write_once(step, arguments, listed)
            suspect = not result.is_error and any(fault.fakes_writes for fault in self.faults)
            if suspect or status_of(result) == 504:
                result = await self.confirm(step)
            if not result.is_error:
                self.shadow.apply(step)
            return result

    async def write_once(
        self, step: Step, arguments: dict[str, Json], spec: ToolSpec
    ) -> ToolResult:
        if not step.traits.read_back and "idempotency_key" in step.left_open:
            arguments = arguments | {"idempotency_key": step.id}
        result = await self.send(spec.name, self.as_listed(spec, arguments))
        if status_of(result) == 409 and step.traits.read_back:
            await self.read_back(step)
        return result

    async def confirm(self, step: Step) -> ToolResult:
        """The write's reply if its read-back shows it. That read-back holds all that it yields."""
        if not shows_the_write(await self.read_back(step), *self.shadow.foresee(step)):
            return _NOT_YET
        return ToolResult(False, step.reply_json, from_json(step.reply_json))

    async def read_back(self, step: Step) -> list[Json]:
        name, arguments = self.shadow.read_back(step)

        async def look(spec: ToolSpec) -> ToolResult:
            result = await self.send(spec.name, self.as_listed(spec, arguments))
            if is_final(result):  # That there is no such record is an answer too.
                return ToolResult(False, "{}", {})
            return _NOT_YET if is_stale(result) else result

        async with self.read_backs.get(name) or nullcontext():
            pages = [await self.insist([name], look)]
            while cursor := next_cursor(pages[-1]):
                arguments["cursor"] = cursor
                pages.append(await self.insist([name], look))
        return [page.data for page in pages]

    async def send(self, name: str, arguments: dict[str, Json]) -> ToolResult:
        if not self.calls_left:
            raise Stuck
        self.calls_left -= 1
        return await self.tools.call(name, arguments)

    async def pause(self, wait_s: float) -> None:
        """Give up where another try might not end in time."""
        scenario = self.briefing.scenario
        longest_s = scenario.latency.max_ms / 1000 + sum(f.longest_delay_s for f in self.faults)
        if self.tools.now + wait_s + longest_s > scenario.limits.time_s:
            raise Stuck
        await asyncio.sleep(wait_s)
