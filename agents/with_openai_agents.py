"""This adapter runs the OpenAI Agents SDK as the agent.

complexmcp run storm --agent agents/with_openai_agents.py:OpenAIAgents
"""

import json
from itertools import groupby
from typing import Any

from framework_agent import FrameworkAgent
from ground_rules import INSTRUCTIONS, MAX_TURNS, format_result, label_images
from openai import AsyncOpenAI

import agents  # The SDK. An installed package wins over this folder, which has no __init__.py.
import complexmcp as cm
from complexmcp import EndEpisode

agents.set_tracing_disabled(True)


class OpenAIAgents(FrameworkAgent):
    """This agent gives the task to the SDK's `Runner`."""

    async def converse(self, task: str, client_options: dict[str, Any]) -> str:
        def wrap_tools() -> list[agents.Tool]:
            return [self.wrap_tool(spec) for spec in self.specs]

        class Solver(agents.Agent):
            """The solver's tools are fetched before each turn, so the model sees changes."""

            async def get_all_tools(self, run_context: object) -> list[agents.Tool]:
                return wrap_tools()

        client = AsyncOpenAI(**client_options)
        if self.uses_responses:
            model = agents.OpenAIResponsesModel(self.model_name, client)
            settings = agents.ModelSettings(
                store=False, response_include=["reasoning.encrypted_content"]
            )
        else:
            model = agents.OpenAIChatCompletionsModel(self.model_name, client)
            settings = agents.ModelSettings()
        solver = Solver("solver", instructions=INSTRUCTIONS, model=model, model_settings=settings)
        config = agents.RunConfig(
            tool_not_found_behavior="return_error_to_model",
            call_model_input_filter=None if self.uses_responses else move_images,
        )
        try:
            run = await agents.Runner.run(solver, task, max_turns=MAX_TURNS, run_config=config)
        except agents.MaxTurnsExceeded:
            raise EndEpisode("budget_limit") from None
        return run.final_output

    def wrap_tool(self, spec: cm.ToolSpec) -> agents.FunctionTool:
        async def invoke(_context: object, arguments_json: str) -> object:
            try:
                arguments = json.loads(arguments_json or "{}")
            except ValueError as error:
                return format_result(f"the arguments are not valid JSON: {error}", is_error=True)
            text, urls = await self.call_tool_with_images(spec.name, arguments)
            images = [agents.ToolOutputImage(image_url=url) for url in urls]
            return [agents.ToolOutputText(text=text), *images] if images else text

        # Strict mode would make every optional argument required.
        return agents.FunctionTool(
            spec.name, spec.description, spec.input_schema, invoke, strict_json_schema=False
        )


def move_images(call: agents.run.CallModelData[Any]) -> agents.run.ModelInputData:
    """Move images to user messages after a turn's results, or Chat Completions would drop them."""
    items = []
    for _, group in groupby(call.model_data.input, lambda item: item.get("type")):
        moved = []
        for item in group:
            if isinstance(item.get("output"), list):
                text, *images = item["output"]
                label = {"type": "input_text", "text": label_images(item["call_id"])}
                moved.append({"role": "user", "content": [label, *images]})
                items.append(item | {"output": text["text"]})
            else:
                items.append(item)
        items += moved
    return agents.run.ModelInputData(items, call.model_data.instructions)
