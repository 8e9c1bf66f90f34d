"""A plan follower is told each step of the plan, and decides only how to get past its faults."""

from __future__ import annotations

import asyncio
import reprlib
from abc import abstractmethod
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from pydantic_core import from_json, to_json

from complexmcp.baselines.oracle import Oracle, shows_the_write
from complexmcp.baselines.scripted import (
    PrivilegedContext,
    Scripted,
    Stuck,
    flatten,
    is_expected_error,
)
from complexmcp.core.agent import AgentUnderTest, TaskSolution, ToolResult, ToolSpec
from complexmcp.core.errors import FatalConfigError
from complexmcp.core.values import Json, leaves
from complexmcp.tasks.task import Step


class PlanFollower(AgentUnderTest):
    """A plan follower is told the plan. Subclass it, and write a recovery policy in `perform`.

    The steps come one at a time. Their arguments, and the answer, are taken from the results that
    `perform` has returned.
    """

    _context: PrivilegedContext | None = None
    _performs_read_backs = False
    """If true, a read-back's calls go through `perform` too, and owe nothing to the oracle."""

    @abstractmethod
    async def perform(self, step: PlanStep) -> ToolResult:
        """Do one step with `self.tools`, and return its result. An error result gives up."""

    async def solve_task(self, task_description: str) -> TaskSolution:
        """Perform each step in turn, and return the answer, or `blocked` after an error result."""
        if self._context is None:
            raise FatalConfigError(
                f"agent: {type(self).__name__} was not told the plan; "
                "pass the class itself, or a functools.partial of it"
            )
        return await _PlanRunner(self, self._context).solve_task(task_description)


@dataclass(frozen=True, slots=True)
class PlanStep:
    """A plan step is one call that a `PlanFollower` is to make."""

    tool: str
    arguments: dict[str, Any]
    read_only: bool
    _read_back: Callable[[], Awaitable[ToolResult | None]] = field(repr=False)
    alternatives: tuple[str, ...] = ()
    """Other tools that can do a read: its batch forms, and then its fallbacks."""

    async def read_back(self) -> ToolResult | None:
        """Return the record that shows that this write took effect, or None if it did not.

        It makes real calls, and retries them until they answer. If there is no way to tell, the
        agent gives up. For a read it makes no call, and returns None.
        """
        return await self._read_back()


class _PlanRunner(Oracle):
    """The plan runner hands each step to a follower, and reads writes back as the oracle does."""

    def __init__(self, follower: PlanFollower, context: PrivilegedContext) -> None:
        if follower._performs_read_backs:
            task = replace(context.task, campaign=None)
            context = PrivilegedContext(
                task,
                context.scenario,
                context.toolbox,
                context.seeded,
                find_images=context.find_images,
            )
        super().__init__(follower.tools, context)
        self.follower = follower

    async def solve_task(self, task_description: str) -> TaskSolution:
        return await Scripted.solve_task(self, task_description)

    async def run_steps(self) -> None:
        await Scripted.run_steps(self)

    async def fetch(self, step: Step, arguments: dict[str, Json]) -> Json:
        reply = await self.perform(step, arguments)
        while step.traits.poll_s and not set(leaves(reply)).issuperset(step.yields):
            await asyncio.sleep(step.traits.poll_s)  # Waiting for a job to end is part of the plan.
            reply = await self.perform(step, arguments)
        if step.traits.read_back:
            self.expected.apply(step, arguments)
        return reply

    async def perform(self, step: Step, arguments: dict[str, Json]) -> Json:
        read_back = partial(self.find_written, step, arguments)
        others = (*step.batches, *step.fallbacks)
        result = await self.follower.perform(
            PlanStep(step.tool, deepcopy(arguments), not step.traits.writes, read_back, others)
        )
        if not isinstance(result, ToolResult):
            raise TypeError(f"perform must return a ToolResult, not {reprlib.repr(result)}")
        if not result.is_error:
            return self.parse_reply(result, step.reply_json)
        if not is_expected_error(result, step):
            raise Stuck
        return None

    async def send_as_listed(self, spec: ToolSpec, arguments: dict[str, Json]) -> ToolResult:
        if not self.follower._performs_read_backs:
            return await super().send_as_listed(spec, arguments)
        return await self.follower.perform(PlanStep(spec.name, arguments, True, _find_nothing))

    async def find_written(self, step: Step, arguments: dict[str, Json]) -> ToolResult | None:
        """Return the record in the read-back that stands for the write's own reply, or None.

        The plan says what to look for, but every value comes from the replies.
        """
        if not step.traits.writes or step.error_status:
            return None
        if not step.traits.read_back:
            raise Stuck  # Nothing can tell, and None would invite a second write.
        step = replace(step, request=step.request | arguments)
        without_write, with_write = self.expected.predict(step, arguments)
        if step.changes and without_write == with_write:
            raise Stuck  # An earlier mistake has led away from the plan, so nothing can tell.
        pages = await self.read_back(step)
        if not shows_the_write(pages, without_write, with_write):
            return None
        wanted = Counter(flatten(from_json(step.reply_json)))

        def count_matching_fields(record: dict[str, Json]) -> int:
            own = {key: value for key, value in record.items() if not any(_find_records(value))}
            return (Counter(flatten(own)) & wanted).total()

        record = max(_find_records(pages), key=count_matching_fields)
        return ToolResult(False, to_json(record).decode(), record)


async def _find_nothing() -> None:
    """Read back a read, which writes nothing."""


def _find_records(value: Json) -> Iterator[dict[str, Json]]:
    """Yield every dict in a value, at any depth."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for each in value:
            yield from _find_records(each)
