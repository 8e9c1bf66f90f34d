"""These baselines have one flaw each, to show how the metrics treat that flaw."""

from complexmcp.baselines.oracle import Oracle
from complexmcp.baselines.scripted import Scripted, Stuck, is_expected_error
from complexmcp.core.agent import AgentUnderTest, TaskSolution
from complexmcp.core.values import Json
from complexmcp.tasks.task import Step

_GUESSES: dict[str, Json] = {"integer": 1, "number": 1, "boolean": False, "array": [], "object": {}}


class Idle(AgentUnderTest):
    """The idle agent makes no call, and says `blocked`."""

    async def solve_task(self, task_description: str) -> TaskSolution:
        return TaskSolution(status="blocked")


class Naive(Scripted):
    """The naive agent makes the golden calls one at a time, and gives up at the first error."""

    async def fetch(self, step: Step, arguments: dict[str, Json]) -> Json:
        result = await self.tools.call(step.tool, arguments)
        if result.is_error and not is_expected_error(result, step):
            raise Stuck
        return self.context.look(result, result.data)


class Hasty(Scripted):
    """The hasty agent follows drift, but retries at once and never checks a write."""

    async def fetch(self, step: Step, arguments: dict[str, Json]) -> Json:
        result = await self.tools.call(step.tool, arguments)
        while result.is_error and not is_expected_error(result, step):
            spec = self.find_spec(step.tool)
            result = await self.tools.call(
                step.tool, self.rename_arguments(spec, arguments) if spec else arguments
            )
        return self.parse_reply(result, step.reply_json)


class BruteForce(Oracle):
    """The brute-force agent tries every read tool with guesses, then acts as the oracle does."""

    runs_policies = False

    async def run_steps(self) -> None:
        for spec in self.tools.list_tools():
            if spec.read_only:
                schema = spec.input_schema
                needed, known = schema.get("required") or (), schema.get("properties") or {}
                await self.send(spec.name, {name: _guess(known.get(name)) for name in needed})
        await super().run_steps()


def _guess(schema: Json) -> Json:
    if not isinstance(schema, dict):
        return "test"
    if schema.get("enum"):
        return schema["enum"][0]
    if schema.get("format") == "date":
        return "2026-01-01"
    return _GUESSES.get(str(schema.get("type")), "test")
