"""Agents that are told the plan, but take every value from replies that they really received."""

import json
from abc import abstractmethod
from dataclasses import dataclass
from functools import lru_cache

from complexmcp.agent import AgentUnderTest, DynamicToolRegistry, TaskSolution
from complexmcp.baselines.replies import in_known_shape
from complexmcp.scenario.model import Scenario
from complexmcp.servers.tables import Seeded
from complexmcp.servers.toolbox import Toolbox
from complexmcp.servers.tools import Tool
from complexmcp.tasks.expressions import Expression
from complexmcp.tasks.task import Step, Task
from complexmcp.tool_spec import ToolResult, ToolSpec
from complexmcp.values import Json


@dataclass(frozen=True, slots=True)
class Briefing:
    task: Task
    scenario: Scenario
    toolbox: Toolbox
    seeded: Seeded


class Stuck(Exception):
    """The agent can go no further."""


class Scripted(AgentUnderTest):
    def __init__(self, tool_registry: DynamicToolRegistry, briefing: Briefing) -> None:
        super().__init__(tool_registry)
        assert briefing.task.script
        self.briefing = briefing
        self.script = briefing.task.script
        self.replies: dict[str, Json] = {}

    async def solve_task(self, task_description: str) -> TaskSolution:
        try:
            await self.walk()
            answer = self.work_out(self.script.answer)
        except Stuck:
            return TaskSolution(status="blocked")
        return TaskSolution(answer, "refused" if self.briefing.task.forbidden_by else "done")

    async def walk(self) -> None:
        for step in self.briefing.task.steps:
            await self.take(step)

    async def take(self, step: Step) -> None:
        self.replies[step.id] = await self.fetch(
            step, self.work_out(self.script.arguments[step.id])
        )

    @abstractmethod
    async def fetch(self, step: Step, arguments: dict[str, Json]) -> Json:
        """The step's reply, or `Stuck`."""

    def work_out(self, expression: Expression) -> Json:
        try:
            return expression.evaluate(self.replies)
        except (LookupError, TypeError, ValueError) as surprise:
            raise Stuck from surprise

    def look_up(self, name: str) -> ToolSpec | None:
        """The tool as it is listed now, if it is."""
        found = self.tools.search(name, k=1)
        return found[0] if found and found[0].name == name else None

    def as_listed(self, spec: ToolSpec, arguments: dict[str, Json]) -> dict[str, Json]:
        """The arguments under the names that the spec now gives them."""
        names = _renamings(self.briefing.toolbox.tools[spec.name], spec)
        return (
            {names.get(key, key): value for key, value in arguments.items()} if names else arguments
        )

    @staticmethod
    def understood(result: ToolResult, example_json: str) -> Json:
        if result.text == example_json:
            return result.data
        return in_known_shape(result.data, json.loads(example_json))


@lru_cache(maxsize=4096)
def _renamings(tool: Tool, spec: ToolSpec) -> dict[str, str]:
    listed = spec.input_schema.get("properties", ())
    return {old: new for old, new in zip(tool.parameters, listed, strict=True) if old != new}
