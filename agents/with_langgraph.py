"""This adapter runs LangGraph as the agent.

complexmcp run storm --agent agents/with_langgraph.py:LangGraph
"""

import asyncio
from typing import Any

from framework_agent import FrameworkAgent
from ground_rules import INSTRUCTIONS, MAX_TURNS, format_result, label_images
from langchain_core.messages import AnyMessage, HumanMessage, InvalidToolCall, ToolCall, ToolMessage
from langchain_openai import ChatOpenAI
from langgraph.errors import GraphRecursionError
from langgraph.graph import END, START, MessagesState, StateGraph
from langsmith import tracing_context

from complexmcp import EndEpisode


class LangGraph(FrameworkAgent):
    """This agent is a graph in which one node asks the model, and the other calls the tools."""

    async def converse(self, task: str, client_options: dict[str, Any]) -> str:
        stateless = {"store": False, "include": ["reasoning.encrypted_content"]}
        self.model = ChatOpenAI(
            model=self.model_name,
            http_async_client=client_options["http_client"],
            max_retries=client_options["max_retries"],
            use_responses_api=self.uses_responses,
            **(stateless if self.uses_responses else {}),
        )
        graph = StateGraph(MessagesState).add_node(self.think).add_node(self.act)
        graph.add_edge(START, "think").add_edge("act", "think")
        graph.add_conditional_edges("think", lambda state: "act" if list_calls(state) else END)

        opening = {"messages": [("system", INSTRUCTIONS), ("user", task)]}
        try:
            with tracing_context(enabled=False):
                state = await graph.compile().ainvoke(opening, {"recursion_limit": 2 * MAX_TURNS})
        except GraphRecursionError:
            raise EndEpisode("budget_limit") from None
        return state["messages"][-1].text

    async def think(self, state: MessagesState) -> MessagesState:
        functions = [
            {"name": spec.name, "description": spec.description, "parameters": spec.input_schema}
            for spec in self.specs
        ]
        # Strict mode would make every optional argument required.
        tools = [{"type": "function", "function": each | {"strict": False}} for each in functions]
        return {"messages": [await self.model.bind_tools(tools).ainvoke(state["messages"])]}

    async def act(self, state: MessagesState) -> MessagesState:
        answers = await asyncio.gather(*map(self.answer, list_calls(state)))
        messages = [message for answer in answers for message in answer]
        # Nothing may come between a turn's results.
        return {"messages": sorted(messages, key=lambda each: isinstance(each, HumanMessage))}

    async def answer(self, call: ToolCall | InvalidToolCall) -> list[AnyMessage]:
        """Return a call's result. On Chat Completions, only a user message can hold its images."""
        if call["type"] == "invalid_tool_call":
            text, urls = format_result("the arguments are not valid JSON", is_error=True), []
        else:
            text, urls = await self.call_tool_with_images(call["name"], call["args"])
        images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        if images and self.uses_responses:
            return [ToolMessage([{"type": "text", "text": text}, *images], tool_call_id=call["id"])]
        messages: list[AnyMessage] = [ToolMessage(text, tool_call_id=call["id"])]
        if images:
            label = {"type": "text", "text": label_images(call["id"])}
            messages.append(HumanMessage([label, *images]))
        return messages


def list_calls(state: MessagesState) -> list[ToolCall | InvalidToolCall]:
    reply = state["messages"][-1]
    return [*reply.tool_calls, *reply.invalid_tool_calls]
