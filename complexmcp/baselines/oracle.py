"""The oracle is the reference agent. Its run decides whether an episode is feasible."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial
from itertools import count
from typing import TypeAlias

from pydantic_core import from_json

from complexmcp.baselines.cues import CueReader
from complexmcp.baselines.scripted import (
    PrivilegedContext,
    Scripted,
    Stuck,
    TokenStore,
    compute_backoff_s,
    flatten,
    is_expected_error,
    is_external,
    is_final,
    read_cursor,
    read_status,
    read_wait_s,
)
from complexmcp.core.agent import DynamicToolRegistry, TaskSolution, ToolResult, ToolSpec
from complexmcp.core.errors import ToolError
from complexmcp.core.values import Json, canonical, leaves
from complexmcp.faults.quirks import Quirk, Sent, Unreliable
from complexmcp.tasks.task import Step
from complexmcp.world.state import World
from complexmcp.world.systems import REGISTER_TOOL, write_entry

Attempt: TypeAlias = Callable[[ToolSpec], Awaitable[ToolResult]]

_NOT_YET = ToolResult(True, "It looked fine, but was not.")
_MARGIN_S = 0.001


class Oracle(Scripted):
    """The oracle runs the golden path, in parallel where it can, and handles faults soundly."""

    runs_policies = True
    """On a task that has a reference policy, such as a job, it runs that."""
    without: Collection[str] = ()
    """The skills that the policy is to do without."""

    def __init__(self, tool_registry: DynamicToolRegistry, context: PrivilegedContext) -> None:
        super().__init__(tool_registry, context)
        self.calls_left = context.scenario.limits.calls
        self.faults = context.faults
        self.quirks = [fault for fault in self.faults if isinstance(fault, Quirk)]
        self.sent: list[Sent] = []
        self.tokens = TokenStore(context.toolbox)
        self.cues = CueReader(self.faults)
        self.write_lock = asyncio.Lock()
        checks = any(fault.ambiguous_write or fault.forces_reread for fault in self.faults)
        steps = context.task.steps if checks else ()
        self.read_back_locks = {step.traits.read_back: asyncio.Lock() for step in steps}
        """A lock per tool, so that a read-back never looks like a premature retry of a step."""

    @cached_property
    def expected(self) -> ExpectedState:
        return ExpectedState(self.context)

    async def solve_task(self, task_description: str) -> TaskSolution:
        if REGISTER_TOOL in self.context.task.tools:
            try:
                await self.read_register()
            except Stuck:
                return TaskSolution(status="blocked")
        if self.context.policy:
            return await self.context.policy(self.tools, self.context, self.without)
        return await super().solve_task(task_description)

    async def read_register(self) -> None:
        """Read the register, and only then learn which tool of record each plain name means."""
        context = self.context
        if context.policy:
            await asyncio.sleep(context.scenario.think_s)
        entries = (await self.send(REGISTER_TOOL, {})).data["entries"]
        for tool in map(context.toolbox.get, context.task.simulated_tools):
            if (
                tool.name != tool.plain_name
                and write_entry(context.seeded, tool.server) not in entries
            ):
                raise LookupError(f"the register does not name the system of {tool.name}")
        limits = context.scenario.limits.model_copy(update={"calls": self.calls_left})
        scenario = context.scenario.model_copy(update={"limits": limits})
        self.context = replace(context, scenario=scenario, toolbox=context.toolbox.with_aliases())

    async def run_steps(self) -> None:
        """Run each step once it is ready. A stuck step holds up only those that depend on it."""
        task = self.context.task
        running: dict[str, asyncio.Task[bool]] = {}

        async def run_when_ready(step: Step) -> bool:
            for edge in task.edges_into[step.id]:
                if not await running[edge.producer]:
                    return False
            try:
                await self.run_step(step)
            except Stuck:
                return False
            return True

        for step in task.steps:
            running[step.id] = asyncio.create_task(run_when_ready(step))
        try:
            async with asyncio.timeout_at(self.context.scenario.limits.time_s):
                done = [await each for each in running.values()]
        except TimeoutError:
            raise Stuck from None
        if not all(done):
            raise Stuck

    async def fetch(self, step: Step, arguments: dict[str, Json]) -> Json:
        method = (
            self.provoke if step.error_status else self.write if step.traits.writes else self.read
        )
        whole, arguments = arguments, dict(arguments)
        attempt = partial(method, step, arguments)
        async with self.read_back_locks.get(step.tool) or nullcontext():
            names = [*self.find_detour(step.tool, arguments), step.tool, *step.fallbacks]
            result = await self.retry(names, attempt)
        if arguments != whole:  # A batch went in parts, whose replies make up the golden one.
            return from_json(step.reply_json)
        return self.parse_reply(result, step.reply_json)

    def find_detour(self, name: str, arguments: dict[str, Json]) -> list[str]:
        """Return the tools to try first, several times over, if a quirk would spoil this read."""
        tools = self.context.toolbox.tools
        for quirk in self.quirks:
            is_its = tools[name].plain_name in quirk.tools and quirk.is_unreliable_for(arguments)
            if is_its and isinstance(quirk, Unreliable):
                return [tools[each].name for each in quirk.fallbacks] * 8
        return []

    async def retry(self, names: Sequence[str], attempt: Attempt) -> ToolResult:
        """Try these tools in turn until one answers, for as long as the limits allow."""
        for failures in count():
            turn = failures % len(names)
            specs = map(self.find_spec, [*names[turn:], *names[:turn]] if turn else names)
            wait_s = 0.0
            if spec := next(filter(None, specs), None):
                result = await attempt(spec)
                if not result.is_error:
                    return result
                if read_status(result) == 410:  # The tool is gone for good.
                    names = [name for name in names if name != spec.name]
                if not names or is_external(result):  # A server's own refusal will not pass.
                    break
                wait_s = read_wait_s(result)
            await self.pause(wait_s or compute_backoff_s(failures + 1))
        raise Stuck

    async def read(self, step: Step, arguments: dict[str, Json], spec: ToolSpec) -> ToolResult:
        result = await self.send_as_listed(spec, arguments)
        poll_s = self.context.toolbox.tools[spec.name].traits.poll_s
        if poll_s and not result.is_error:
            reply = self.parse_reply(result, step.reply_json)
            if not set(leaves(reply)).issuperset(step.yields):
                return ToolResult(True, "Not done yet.", retry_after_s=poll_s)
        return result

    async def provoke(self, step: Step, arguments: dict[str, Json], spec: ToolSpec) -> ToolResult:
        """Try a step that the tool is expected to refuse, and take that refusal for success."""
        result = await self.write_once(step, arguments, spec)
        if is_expected_error(result, step):
            return ToolResult(False, step.reply_json, from_json(step.reply_json))
        return result

    async def write(self, step: Step, arguments: dict[str, Json], spec: ToolSpec) -> ToolResult:
        """Try a write once, and read it back if a fault could have left it in doubt."""
        if not step.traits.read_back or not any(fault.ambiguous_write for fault in self.faults):
            return await self.write_once(step, arguments, spec)
        async with self.write_lock:  # One at a time, so that a read-back can mean only one thing.
            if not (listed := self.find_spec(spec.name)):
                return _NOT_YET
            result = await self.write_once(step, arguments, listed)
            suspect = not result.is_error and any(fault.fakes_writes for fault in self.faults)
            in_doubt = read_status(result) == 504
            if wait_s := read_wait_s(result) if in_doubt else self.cues.read_provisional_s(result):
                await self.pause(wait_s)
            if suspect or in_doubt:
                result = await self.confirm(step, arguments)
            if not result.is_error:
                self.expected.apply(step, arguments)
            return result

    async def write_once(
        self, step: Step, arguments: dict[str, Json], spec: ToolSpec
    ) -> ToolResult:
        if not step.traits.read_back and "idempotency_key" in step.left_open:
            arguments = arguments | {"idempotency_key": step.id}
        result = await self.send_as_listed(spec, arguments)
        if left := self.cues.count_unprocessed(result):
            ((name, items),) = arguments.items()
            self.expected.apply(step, {name: items[:-left]})
            arguments[name] = items[-left:]  # The next try sends only these.
            return _NOT_YET
        if (
            read_status(result) == 409
            and step.traits.read_back
            and not is_expected_error(result, step)
        ):
            await self.read_back(step)
        return result

    async def confirm(self, step: Step, arguments: dict[str, Json]) -> ToolResult:
        """Return the golden reply if the read-back shows the write, or else an error.

        The oracle learns nothing unfairly, since the read-back holds every value that the step
        yields.
        """
        seen = await self.read_back(step)
        if not shows_the_write(seen, *self.expected.predict(step, arguments)):
            return _NOT_YET
        return ToolResult(False, step.reply_json, from_json(step.reply_json))

    async def read_back(self, step: Step) -> list[Json]:
        """Return the pages of a write's read-back."""
        name, arguments = self.expected.plan_read_back(step)

        async def read_page(spec: ToolSpec) -> ToolResult:
            result = await self.send_as_listed(spec, arguments)
            if is_final(result):  # "Not found" also answers a read-back.
                return ToolResult(False, "{}", {})
            return result

        async with self.read_back_locks.get(name) or nullcontext():
            names = [*self.find_detour(name, arguments), name]
            pages = [await self.retry(names, read_page)]
            while cursor := read_cursor(pages[-1]):
                arguments["cursor"] = cursor
                pages.append(await self.retry(names, read_page))
        return [self.context.look(page, page.data) for page in pages]

    async def send_as_listed(self, spec: ToolSpec, arguments: dict[str, Json]) -> ToolResult:
        """Send a call with the argument names and the token that the tool now wants.

        A read that shows itself to be false comes back as an error.
        """
        send = self.send_around_quirks if self.quirks else self.send_signed
        result = await send(spec, arguments)
        if self.context.toolbox.tools[spec.name].traits.writes:
            return result
        has_shifted = self.cues.has_shifted(spec.name, arguments, result)
        return _NOT_YET if has_shifted or self.cues.is_false(result) else result

    async def send_around_quirks(self, spec: ToolSpec, arguments: dict[str, Json]) -> ToolResult:
        """Send a call when, and as, the company's quirks allow."""
        name = self.context.toolbox.tools[spec.name].plain_name
        quirks = [quirk for quirk in self.quirks if name in quirk.tools]
        while True:
            call = Sent(name, arguments, self.tools.now)
            wait_s = max((quirk.find_wait_s(call, self.sent) for quirk in quirks), default=0)
            if wait_s <= 0:
                break
            await asyncio.sleep(wait_s + _MARGIN_S)
        if not (listed := self.find_spec(spec.name)):
            return _NOT_YET
        for quirk in quirks:
            arguments = quirk.adapt(name, arguments)
        self.sent.append(call)
        result = await self.send_signed(listed, arguments)
        call.ended_s = self.tools.now
        return result

    async def send_signed(self, spec: ToolSpec, arguments: dict[str, Json]) -> ToolResult:
        signed = self.tokens.sign(spec, self.rename_arguments(spec, arguments))
        result = await self.send(spec.name, signed)
        self.tokens.update(spec.name, result)
        return result

    async def send(self, name: str, arguments: dict[str, Json]) -> ToolResult:
        if not self.calls_left:
            raise Stuck
        self.calls_left -= 1
        return self.context.interpret(await self.tools.call(name, arguments))

    async def pause(self, wait_s: float) -> None:
        """Wait, or raise `Stuck` if another try might not end within the time limit."""
        scenario = self.context.scenario
        longest_s = scenario.latency.max_ms / 1000 + sum(f.longest_delay_s for f in self.faults)
        if self.tools.now + wait_s + longest_s > scenario.limits.time_s:
            raise Stuck
        await asyncio.sleep(wait_s)


class ExpectedState:
    """The expected state tells the oracle what a read-back should show.

    It is a private world with the writes that the oracle has seen take effect. No fault or
    concurrent actor reaches it.
    """

    def __init__(self, context: PrivilegedContext) -> None:
        self._world = World(context.seeded)
        self._toolbox = context.toolbox

    def plan_read_back(self, step: Step) -> tuple[str, dict[str, Json]]:
        """Return the tool and the arguments that show whether a write happened."""
        tool = self._toolbox.get(step.traits.read_back or "")
        return tool.name, {name: step.request[name] for name in sorted(tool.required)}

    def apply(self, step: Step, arguments: dict[str, Json]) -> None:
        self._call(step.tool, arguments)

    def predict(self, step: Step, arguments: dict[str, Json]) -> tuple[list[Json], list[Json]]:
        """Return the pages of the read-back without the write, and with it."""
        mark, without_write = len(self._world.journal), self._read_pages(step)
        self.apply(step, arguments)
        with_write = self._read_pages(step)
        self._world.undo_since(mark)
        return without_write, with_write

    def _read_pages(self, step: Step) -> list[Json]:
        name, arguments = self.plan_read_back(step)
        pages = [self._call(name, arguments)]
        while cursor := pages[-1].get("next_cursor"):
            pages.append(self._call(name, arguments | {"cursor": cursor}))
        return pages

    def _call(self, name: str, arguments: dict[str, Json]) -> Json:
        tool = self._toolbox.get(name)
        try:
            return from_json(tool.run(self._world, tool.validate(canonical(arguments))))
        except ToolError:
            return {}


def shows_the_write(seen: list[Json], without_write: list[Json], with_write: list[Json]) -> bool:
    """Return whether the pages seen are at least as near to those with the write.

    They may equal neither, since concurrent actors and the clock can change a value or two.
    """
    facts = Counter(flatten(seen))

    def count_differences(pages: list[Json]) -> int:
        other = Counter(flatten(pages))
        return (facts - other).total() + (other - facts).total()

    return count_differences(with_write) <= count_differences(without_write)
