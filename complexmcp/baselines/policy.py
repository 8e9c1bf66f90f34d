"""A job's reference policy works through a `PolicyContext`, which gives it no unfair view."""

import asyncio
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, NoReturn

from complexmcp.baselines.cues import CueReader
from complexmcp.baselines.scripted import (
    PrivilegedContext,
    Stuck,
    TokenStore,
    compute_backoff_s,
    flatten,
    is_final,
    normalise_key,
    read_status,
    read_wait_s,
    rename_arguments,
    undo_cents,
)
from complexmcp.core.agent import DynamicToolRegistry, TaskSolution, ToolResult
from complexmcp.core.values import Json, leaves
from complexmcp.sim.injector import select_tools
from complexmcp.tasks.jobs import Policy
from complexmcp.world.tools import Tool

_MAX_TRIES = 8


class Attempt(NamedTuple):
    """An attempt holds a call's true reply or else its error, if any, and the advised wait."""

    reply: Json
    error: ToolResult | None = None
    wait_s: float = 0.0


class PolicyContext:
    """The context lets a reference policy call tools as any agent does, within the same limits.

    Its privileges stand in for reading and looking: it is told what a text that it has seen means,
    and a reply has each image's facts in the image's place.
    """

    def __init__(
        self,
        tools: DynamicToolRegistry,
        context: PrivilegedContext,
        meanings: Mapping[str, Json],
        request: str,
        without: Collection[str],
    ) -> None:
        self.request: Json = meanings.get(request)
        """The meaning of the request, if the job has noted one."""
        self._tools = tools
        self._context = context
        self._meanings = meanings
        self._without = without
        self._shown: set[object] = set()
        self._tokens = TokenStore(context.toolbox)
        self._cues = CueReader(context.faults)
        self._fakers = [fault for fault in context.faults if fault.fakes_writes]
        self._calls_left = context.scenario.limits.calls

    def meaning(self, text: str) -> Json:
        """Return what a text from a reply means, or None if it is of no consequence."""
        if text not in self._shown:
            raise LookupError(f"the policy has not been shown this text: {text[:80]!r}")
        return self._meanings.get(text)

    def has_skill(self, skill: str) -> bool:
        """Return False in the run that checks that this skill's cases fail without it."""
        return skill not in self._without

    @property
    def now_s(self) -> float:
        return self._tools.now

    async def wait_until(self, at_s: float) -> None:
        await asyncio.sleep(max(0.0, at_s - self.now_s))

    async def call(self, tool: str, /, **arguments: Any) -> Json:
        """Return a tool's reply, in its declared shape. Failures are retried, so writes may repeat.

        A write that a fault could fake is read back, and a batch is sent until it is all done.
        If a call goes on failing, or the budget runs out, the policy gives up.
        """
        listed = self._context.toolbox.tools[tool]
        can_be_faked = any(select_tools(fault, [listed]) for fault in self._fakers)
        result = await (self._write_and_confirm if can_be_faked else self._send)(listed, arguments)
        reply = self._read(listed, result)
        if left := self._cues.count_unprocessed(result):
            ((name, items),) = arguments.items()
            rest = await self.call(tool, **{name: items[-left:]})
            return {k: reply[k] + v if isinstance(v, list) else v for k, v in rest.items()}
        return reply

    async def list_all(self, tool: str, /, **arguments: Any) -> list[Json]:
        """Return the items of every page of a list, and start again if the list shifts."""
        listed = self._context.toolbox.tools[tool]
        items: list[Json] = []
        page = arguments | {"limit": 50}
        while True:
            result = await self._send(listed, page)
            if self._cues.has_shifted(tool, page, result):
                items, page = [], arguments | {"limit": 50}
                continue
            reply = self._read(listed, result)
            items += reply["items"]
            if not reply["next_cursor"]:
                return items
            page = page | {"cursor": reply["next_cursor"]}

    async def try_call(self, tool: str, arguments: dict[str, Json]) -> Attempt:
        """Send a call once, and leave any retry to the policy."""
        listed = self._context.toolbox.tools[tool]
        result, wait_s = await self._try(listed, arguments)
        if not result or result.is_error:
            return Attempt(None, result, wait_s)
        await asyncio.sleep(self._cues.read_provisional_s(result))
        return Attempt(self._read(listed, result))

    def give_up(self) -> NoReturn:
        """End the policy, since the job can no longer be done."""
        raise Stuck

    def _read(self, tool: Tool, result: ToolResult) -> Json:
        may_have_drifted = bool(self._context.faults)
        reply = _conform(result.data, tool.output_schema) if may_have_drifted else result.data
        reply = self._context.look(result, reply)
        self._shown.update(leaves(reply))
        return reply

    async def _send(
        self, tool: Tool, arguments: dict[str, Json], *, may_be_missing: bool = False
    ) -> ToolResult:
        """Return the first true reply to a call, or raise `Stuck`."""
        for failures in range(1, _MAX_TRIES + 1):
            result, wait_s = await self._try(tool, arguments)
            if result and (not result.is_error or (may_be_missing and is_final(result))):
                return result
            if failures == _MAX_TRIES or (result and read_status(result) in (410, 422)):
                break
            await asyncio.sleep(wait_s or compute_backoff_s(failures))
        raise Stuck

    async def _try(self, tool: Tool, arguments: dict[str, Json]) -> tuple[ToolResult | None, float]:
        """Return the result, unless it is false or the tool is hidden, and any advised wait."""
        await asyncio.sleep(self._context.scenario.think_s)
        if not ((found := self._tools.search(tool.name, k=1)) and found[0].name == tool.name):
            return None, 0.0
        if not self._calls_left:
            raise Stuck
        self._calls_left -= 1
        renamed = rename_arguments(tool, found[0], arguments)
        result = await self._tools.call(tool.name, self._tokens.sign(found[0], renamed))
        result = self._context.interpret(result)
        self._tokens.update(tool.name, result)
        return None if self._cues.is_false(result) else result, read_wait_s(result)

    async def _write_and_confirm(self, tool: Tool, arguments: dict[str, Json]) -> ToolResult:
        """Send a write until its read-back gains or loses a value that the write names."""
        before = await self._read_back(tool, arguments)
        for _ in range(_MAX_TRIES):
            result = await self._send(tool, arguments)
            await asyncio.sleep(self._cues.read_provisional_s(result))
            after = await self._read_back(tool, arguments)
            written = {value for _, value in flatten([arguments, self._read(tool, result)])}
            if any(value in written for _, value in (after - before) + (before - after)):
                return result
            before = after
        raise Stuck

    async def _read_back(self, write: Tool, arguments: dict[str, Json]) -> Counter[tuple[str, str]]:
        """Return the keys and values that a write's read-back shows."""
        tool = self._context.toolbox.get(write.traits.read_back or "")
        query = {name: arguments[name] for name in sorted(tool.required) if name in arguments}
        if "cursor" in tool.parameters:
            return Counter(flatten(await self.list_all(tool.name, **query)))
        result = await self._send(tool, query, may_be_missing=True)
        return Counter(() if result.is_error else flatten(self._read(tool, result)))


async def run_policy(policy: Policy, context: PolicyContext) -> TaskSolution:
    """Run a policy, and say `blocked` if it gives up."""
    try:
        await policy(context)
    except Stuck:
        return TaskSolution(status="blocked")
    return TaskSolution()


def _conform(value: Json, schema: Json) -> Json:
    """Return a reply under the keys, nesting and number types of its schema, undoing any drift."""
    for option in schema.get("anyOf", [schema]):
        kind = option.get("type")
        if isinstance(value, dict) and "properties" in option:
            fields = {normalise_key(name): name for name in option["properties"]}
            value = undo_cents(value, fields)
            if len(value) == 1 and normalise_key(only := next(iter(value))) not in fields:
                return _conform(value[only], option)
            named = ((fields.get(normalise_key(key)), each) for key, each in value.items())
            return {
                name: _conform(each, option["properties"][name]) for name, each in named if name
            }
        if isinstance(value, list) and "items" in option:
            return [_conform(each, option["items"]) for each in value]
        if isinstance(value, list) and len(value) == 1 and kind == "string":
            return value[0]
        if isinstance(value, float) and kind == "integer":
            return int(value)
        if isinstance(value, str) and kind in ("integer", "number"):
            return int(value) if kind == "integer" else float(value)
    return value
