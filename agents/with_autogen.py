"""This adapter runs AutoGen as the agent.

complexmcp run storm --agent agents/with_autogen.py:AutoGen
"""

from collections.abc import Mapping
from typing import Any

import httpx2
from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.messages import ToolCallSummaryMessage
from autogen_core.models import ModelInfo
from autogen_core.tools import StaticWorkbench, TextResultContent, ToolResult, ToolSchema
from autogen_ext.models.openai import OpenAIChatCompletionClient
from framework_agent import FrameworkAgent
from ground_rules import INSTRUCTIONS, MAX_TURNS
from opentelemetry import trace
from responses_transport import ResponsesTransport

from complexmcp import EndEpisode

trace.set_tracer_provider(trace.NoOpTracerProvider())

# AutoGen refuses a model's name that it does not know, unless it is told what the model can do.
ABILITIES = ModelInfo(
    family="unknown",
    function_calling=True,
    json_output=False,
    structured_output=False,
    vision=False,
)


class AutoGen(FrameworkAgent):
    """This agent gives the task to an `AssistantAgent`."""

    async def converse(self, task: str, client_options: dict[str, Any]) -> str:
        solver = AssistantAgent(
            "solver",
            OpenAIChatCompletionClient(
                model=self.model_name, model_info=ABILITIES, **client_options
            ),
            workbench=EpisodeWorkbench(self),
            system_message=INSTRUCTIONS,
            max_tool_iterations=MAX_TURNS,
        )
        last = (await solver.run(task=task)).messages[-1]
        if isinstance(last, ToolCallSummaryMessage):  # Out of turns: a tool's reply is no answer.
            raise EndEpisode("budget_limit")
        return last.to_text()

    def adapt_transport(self, transport: httpx2.AsyncBaseTransport) -> httpx2.AsyncBaseTransport:
        """Translate the requests if need be, since AutoGen has no client for the Responses API."""
        return ResponsesTransport(transport) if self.uses_responses else transport


class EpisodeWorkbench(StaticWorkbench):
    """This workbench offers the episode's tools. It is asked before each turn, so changes show."""

    def __init__(self, agent: FrameworkAgent) -> None:
        super().__init__([])
        self.agent = agent

    async def list_tools(self) -> list[ToolSchema]:
        return [
            ToolSchema(name=spec.name, description=spec.description, parameters=spec.input_schema)
            for spec in self.agent.specs
        ]

    async def call_tool(
        self, name: str, arguments: Mapping[str, Any] | None = None, **_: object
    ) -> ToolResult:
        result = await self.agent.tools.call(name, arguments)
        text = TextResultContent(content=self.agent.read_text(name, result))
        return ToolResult(name=name, result=[text], is_error=result.is_error)
