"""Scripted agents are given the golden path, but take every value from replies they receive.

The functions here read a reply as a careful client does, whatever its error style or drift.
"""

import json
import re
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache

from complexmcp.core.agent import (
    AgentUnderTest,
    DynamicToolRegistry,
    TaskSolution,
    ToolResult,
    ToolSpec,
)
from complexmcp.core.content import insert_facts
from complexmcp.core.images import Image
from complexmcp.core.trace import RECOVERY_STATUSES, Recovery
from complexmcp.core.values import Json
from complexmcp.scenario.model import Scenario
from complexmcp.sim.dispatch import parse_error_message
from complexmcp.sim.fault import TOKEN_ARGUMENT, Fault
from complexmcp.tasks.expressions import Expression
from complexmcp.tasks.task import Script, Step, Task
from complexmcp.world.state import World
from complexmcp.world.tables import InitialState
from complexmcp.world.toolbox import Toolbox
from complexmcp.world.tools import Tool

_STALE = re.compile(r'"[sS]tale":true[,}]')


@dataclass(frozen=True, slots=True)
class PrivilegedContext:
    """The privileged context holds what a scripted agent is given and other agents are not."""

    task: Task
    scenario: Scenario
    toolbox: Toolbox
    seeded: InitialState
    policy: Callable[..., Awaitable[TaskSolution]] | None = None
    faults: Sequence[Fault] = ()
    find_recovery: Callable[[ToolResult], Recovery | None] = lambda _: None
    world: World | None = None
    """The episode's own world."""
    find_images: Callable[[ToolResult], Mapping[str, Image]] = lambda _: {}

    def look(self, result: ToolResult, data: Json) -> Json:
        """Return a result's data with its images' facts in their places.

        This stands in for looking at them.
        """
        images = self.find_images(result)
        return insert_facts(data, images) if images else data

    def interpret(self, result: ToolResult) -> ToolResult:
        """Return a result whose fault declared a recovery as the usual error that calls for it.

        This stands in for reading what the result says.
        """
        if not (recovery := self.find_recovery(result)):
            return result
        wait_s = read_wait_s(result) if result.is_error else None
        return ToolResult(True, "Fault: it failed.", None, RECOVERY_STATUSES[recovery], wait_s)


class Stuck(Exception):
    """A scripted agent raises this when it can go no further."""


class TokenStore:
    """The token store keeps the access token that each server last gave."""

    def __init__(self, toolbox: Toolbox) -> None:
        self._tools = toolbox.tools
        self._by_server: dict[str, str] = {}

    def sign(self, spec: ToolSpec, arguments: dict[str, Json]) -> dict[str, Json]:
        """Return the arguments with the server's token, if there is one and the tool takes it."""
        token = self._by_server.get(self._tools[spec.name].server)
        if token and TOKEN_ARGUMENT in spec.input_schema.get("properties", ()):
            return {TOKEN_ARGUMENT: token} | arguments
        return arguments

    def update(self, tool: str, result: ToolResult) -> None:
        if read_status(result) == 401 and (found := re.search(r"tok-\d+", result.text)):
            self._by_server[self._tools[tool].server] = found[0]


class Scripted(AgentUnderTest):
    """A scripted agent runs the golden path's steps in order. A subclass defines `fetch`."""

    def __init__(self, tool_registry: DynamicToolRegistry, context: PrivilegedContext) -> None:
        super().__init__(tool_registry)
        self.context = context
        self.replies: dict[str, Json] = {}

    @property
    def script(self) -> Script:
        assert self.context.task.script
        return self.context.task.script

    async def solve_task(self, task_description: str) -> TaskSolution:
        try:
            await self.run_steps()
            answer = self.evaluate(self.script.answer)
        except Stuck:
            return TaskSolution(status="blocked")
        return TaskSolution(answer, "refused" if self.context.task.forbidden_by else "done")

    async def run_steps(self) -> None:
        for step in self.context.task.steps:
            await self.run_step(step)

    async def run_step(self, step: Step) -> None:
        self.replies[step.id] = await self.fetch(
            step, self.evaluate(self.script.arguments[step.id])
        )

    @abstractmethod
    async def fetch(self, step: Step, arguments: dict[str, Json]) -> Json:
        """Return the step's reply, or raise `Stuck`."""

    def evaluate(self, expression: Expression) -> Json:
        try:
            return expression.evaluate(self.replies)
        except (LookupError, TypeError, ValueError) as error:
            raise Stuck from error

    def find_spec(self, name: str) -> ToolSpec | None:
        """Return the tool's spec as it is listed now, or None if it is not listed."""
        found = self.tools.search(name, k=1)
        return found[0] if found and found[0].name == name else None

    def rename_arguments(self, spec: ToolSpec, arguments: dict[str, Json]) -> dict[str, Json]:
        """Return the arguments under the names that the spec now gives them."""
        return rename_arguments(self.context.toolbox.tools[spec.name], spec, arguments)

    def parse_reply(self, result: ToolResult, example_json: str) -> Json:
        """Return a reply's data and facts in the shape of the example, undoing any drift."""
        if result.text == example_json:
            return result.data
        return _undo_drift(self.context.look(result, result.data), json.loads(example_json))


def rename_arguments(tool: Tool, spec: ToolSpec, arguments: dict[str, Json]) -> dict[str, Json]:
    """Return a tool's arguments under the names that its spec now gives them."""
    names = _find_renamings(tool, spec)
    return {names.get(key, key): value for key, value in arguments.items()} if names else arguments


def read_status(result: ToolResult) -> int | None:
    """Return an error's status code, or None for a success."""
    found = result.is_error and re.search(r"\b[45]\d\d\b", result.text)
    return result.status or (int(found[0]) if found else None)


def is_final(result: ToolResult) -> bool:
    """Return whether the result is a refusal that no retry would change."""
    return read_status(result) in (403, 404, 409, 422) and "Unknown tool" not in result.text


def is_expected_error(result: ToolResult, step: Step) -> bool:
    """Return whether the result is the refusal that the golden path meets at this step."""
    if step.error_status is None or read_status(result) != step.error_status:
        return False
    shown = parse_error_message(result.text).partition(" Retry after ")[0]
    expected: str = json.loads(step.reply_json)
    return shown.startswith(expected) or expected.startswith(shown)  # It may lack its advice.


def is_external(result: ToolResult) -> bool:
    """Return whether a reply came as it is from outside the simulation, and not from a fault."""
    return bool(result.raw)


def is_stale(result: ToolResult) -> bool:
    return not (result.is_error or is_external(result)) and _STALE.search(result.text) is not None


def read_cursor(result: ToolResult) -> str | None:
    found = re.search(r'"(?:next_cursor|NextCursor)":"([^"]+)"', result.text)
    return found[1] if found else None


def read_wait_s(error: ToolResult) -> float:
    """Return the wait that an error announces, or 0."""
    found = re.search(r"Retry after ([\d.e+-]+) seconds", error.text)
    return error.retry_after_s or (float(found[1]) if found else 0.0)


def compute_backoff_s(failures: int) -> float:
    """Return 0.5 s after the first failure, and double that each time up to 30 s."""
    return min(30.0, 0.5 * 2.0 ** min(failures - 1, 10))


def normalise_key(name: str) -> str:
    """Return a key without case or underscores, so that `order_id` equals `OrderId`."""
    return name.replace("_", "").lower()


def undo_cents(reply: dict[str, Json], expected: Container[str]) -> dict[str, Json]:
    """Return a record with its sums in whole units, unless their normalised keys are expected."""
    restored = {}
    for key, value in reply.items():
        name = re.sub(r"(_cents|Cents)$", "", key) if key.endswith("ents") else key
        if name == key or normalise_key(key) in expected or isinstance(value, dict | list):
            restored[key] = value
        else:
            restored[name] = None if value is None else float(Decimal(str(value)) / 100)
    return restored


def flatten(value: Json, key: str = "") -> Iterator[tuple[str, str]]:
    """Yield each key with its value, spelt so that drift makes no difference."""
    if isinstance(value, dict):
        for name, each in undo_cents(value, ()).items():
            if normalise_key(name) != "controltotals":
                yield from flatten(each, normalise_key(name))
    elif isinstance(value, list):
        for each in value:
            yield from flatten(each, key)
    elif key != "version":
        yield key, str(value).removesuffix(".0")


def _undo_drift(reply: Json, example: Json) -> Json:
    """Return a reply's own values under the keys, nesting and types of an example."""
    if isinstance(reply, dict) and isinstance(example, dict):
        keys = {normalise_key(key): key for key in example}
        reply = undo_cents(reply, keys)
        if len(reply) == 1 and normalise_key(only := next(iter(reply))) not in keys:
            return _undo_drift(reply[only], example)
        named = {keys.get(normalise_key(key), key): value for key, value in reply.items()}
        return {key: _undo_drift(value, example.get(key)) for key, value in named.items()}
    if isinstance(reply, list) and isinstance(example, list) and example:
        return [
            _undo_drift(each, example[min(at, len(example) - 1)]) for at, each in enumerate(reply)
        ]
    if isinstance(reply, list) and len(reply) == 1 and isinstance(example, str):
        return reply[0]
    if isinstance(reply, float) and type(example) is int and reply.is_integer():
        return int(reply)
    if isinstance(reply, str) and type(example) in (int, float):
        return int(reply) if reply.lstrip("-").isdecimal() else float(reply)
    return reply


@lru_cache(maxsize=4096)
def _find_renamings(tool: Tool, spec: ToolSpec) -> dict[str, str]:
    listed = [*spec.input_schema.get("properties", ())][: len(tool.parameters)]  # A token is last.
    return {old: new for old, new in zip(tool.parameters, listed, strict=True) if old != new}
