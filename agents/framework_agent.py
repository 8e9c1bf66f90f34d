"""The in-process adapters share this code for the model's endpoint, the tool list and errors.

They read OPENAI_MODEL, OPENAI_API_KEY and, optionally, OPENAI_BASE_URL and COMPLEXMCP_OPENAI_API.
"""

import asyncio
import json
import os
import re
import warnings
from abc import abstractmethod
from typing import Any

import httpx2
import openai
from ground_rules import (
    IMAGE_REFUSAL,
    IMAGE_TYPES,
    NO_IMAGES,
    NO_VISION,
    TEXT_ALONE,
    declares_images,
    drop_commentary,
    drop_images,
    find_ending,
    flag_failure,
    format_result,
    is_overflow,
    parse_status,
    strip_reasoning,
    uses_responses,
)

import complexmcp as cm
from complexmcp import EndEpisode, FatalConfigError

MAX_CHAT_TOOLS = 128
FEWER_TOOLS = "list fewer, or try llm.agent with design=retrieval"


class FrameworkAgent(cm.AgentUnderTest):
    """This base class runs a framework on a task. A subclass writes `converse`."""

    can_sleep = False  # A model cannot sleep, so it is offered clock_wait.

    def __init__(self, tool_registry: cm.DynamicToolRegistry) -> None:
        super().__init__(tool_registry)
        self.model_name = read_setting("OPENAI_MODEL")
        self.uses_responses = choose_responses(self.model_name)
        self.refusal: FatalConfigError | None = None
        self.is_text_only = False
        self.needs_vision = False
        self.relist()
        self.tools.subscribe(self.relist)

    @classmethod
    def check_tools(cls, count: int) -> None:
        """Refuse more tools than OpenAI takes on Chat Completions, before any episode starts."""
        model = read_setting("OPENAI_MODEL")
        is_openais = re.match(r"ft:|(chat)?gpt-\d|o\d(-|$)", model)
        if count > MAX_CHAT_TOOLS and is_openais and not choose_responses(model):
            problem = f"{model} takes {MAX_CHAT_TOOLS} tools in a request, not {count}"
            raise FatalConfigError(f"agent: {problem}; {FEWER_TOOLS}")

    @abstractmethod
    async def converse(self, task: str, client_options: dict[str, Any]) -> str:
        """Run the framework with these options for its OpenAI client; return its last message."""

    def relist(self, _change: object = None) -> None:
        """List the tools. Each listing counts towards the context, so do it only on a change."""
        self.specs = self.tools.list_tools()

    async def call_tool(self, name: str, arguments: Any) -> str:
        return self.read_text(name, await self.tools.call(name, arguments))

    def read_text(self, name: str, result: cm.ToolResult) -> str:
        """Return a result for a framework that cannot pass images on."""
        if self.read_images(name, result):
            self.go_without_images(NO_IMAGES)
        return format_result(result.text, result.is_error)

    async def call_tool_with_images(self, name: str, arguments: Any) -> tuple[str, list[str]]:
        """Return a call's text, and its images as data URLs."""
        result = await self.tools.call(name, arguments)
        urls = [
            f"data:{block['mimeType']};base64,{block['data']}"
            for block in self.read_images(name, result)
            if block.get("mimeType") in IMAGE_TYPES and block.get("data")
        ]
        if urls and self.is_text_only:
            self.go_without_images(NO_VISION)
        return format_result(result.text, result.is_error), urls

    def read_images(self, name: str, result: cm.ToolResult) -> list[dict[str, Any]]:
        """Return a result's image blocks, and note whether its tool is declared to return them."""
        if blocks := [block for block in result.content if block.get("type") == "image"]:
            schemas = [spec.output_schema for spec in self.specs if spec.name == name]
            self.needs_vision |= result.raw is None or declares_images(schemas)
        return blocks

    def go_without_images(self, reason: str) -> None:
        """Stop the run if the task is made for a model that sees. Otherwise, warn once."""
        if self.needs_vision:
            self.refusal = FatalConfigError(f"agent: {reason}")
        elif not self.is_text_only:
            self.is_text_only = True
            warnings.warn(f"{reason}. {TEXT_ALONE}", stacklevel=1)

    async def solve_task(self, task_description: str) -> cm.TaskSolution:
        key = read_setting("OPENAI_API_KEY")
        checking = openai.DefaultHttpxClient(event_hooks={"response": [flag_failure]})
        with openai.OpenAI(api_key=key, timeout=120, http_client=checking) as provider:
            transport = self.adapt_transport(ThreadedTransport(provider, self.tools, self))
            options = {
                "http_client": httpx2.AsyncClient(transport=transport),
                "max_retries": 0,  # Its back-off would pass in simulated time, with random jitter.
            }
            try:
                answer = strip_reasoning(await self.converse(task_description, options))
            except openai.APIError as error:
                raise convert_error(error, key) from None
            finally:
                if self.refusal:  # A framework may wrap or swallow it.
                    raise self.refusal
        return cm.TaskSolution(answer, parse_status(answer))

    def adapt_transport(self, transport: httpx2.AsyncBaseTransport) -> httpx2.AsyncBaseTransport:
        """Return the transport that the framework's client is to use."""
        return transport


class ThreadedTransport(httpx2.AsyncBaseTransport):
    """This transport sends and retries each request in a thread, while the clock stands still."""

    def __init__(
        self,
        provider: openai.OpenAI,
        tools: cm.DynamicToolRegistry,
        agent: FrameworkAgent | None = None,
    ) -> None:
        self.provider = provider
        self.agent = agent
        self.tools = tools

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        body = json.loads(await request.aread())
        path = "/responses" if request.url.path.endswith("/responses") else "/chat/completions"
        try:
            reply = await self.post(path, body)
        except openai.APIStatusError as error:
            return httpx2.Response(error.status_code, json={"error": error.body})
        # Turn by turn, so that an episode that hits a limit still shows what it spent.
        if usage := reply.get("usage"):
            self.tools.record_usage(
                input_tokens=usage.get("input_tokens") or usage.get("prompt_tokens") or 0,
                output_tokens=usage.get("output_tokens") or usage.get("completion_tokens") or 0,
            )
        if ending := find_ending(reply):
            raise EndEpisode(ending)
        return httpx2.Response(200, json=drop_commentary(reply))

    async def post(self, path: str, body: dict[str, Any]) -> Any:
        """Send a request, and send it again without its images if the model takes none."""
        if self.agent and self.agent.refusal:  # AutoGen would hang if a tool raised it.
            raise self.agent.refusal
        if self.agent and self.agent.is_text_only:
            body = drop_images(body)
        try:
            return await asyncio.to_thread(self.provider.post, path, body=body, cast_to=object)
        except openai.APIStatusError as error:
            if not (self.agent and IMAGE_REFUSAL.search(str(error)) and drop_images(body) != body):
                raise
            self.agent.go_without_images(NO_VISION)
            return await self.post(path, body)


def convert_error(error: openai.APIError, key: str) -> Exception:
    """Return the exception that ends the episode for the right reason."""
    if isinstance(error.__cause__, EndEpisode):  # The client may wrap what its transport raises.
        return error.__cause__
    message = f"the model's provider failed: {error}".replace(key, "***")
    if is_overflow(error):
        return EndEpisode("context_limit")
    if getattr(error, "status_code", None) in (401, 403, 404):
        return FatalConfigError(message)  # A wrong key or model would spoil every episode.
    if re.search(r"tools\W+(array too long|maximum number)|maximum tools limit", message, re.I):
        return FatalConfigError(f"{message}; {FEWER_TOOLS}")
    if re.search(r"(use|only supported in) /?v1/responses", message):
        return FatalConfigError(f"{message}; set COMPLEXMCP_OPENAI_API=responses")
    return cm.InfraError(message)


def choose_responses(model: str) -> bool:
    try:
        return uses_responses(model)
    except ValueError as problem:
        raise FatalConfigError(f"agent: {problem}") from None


def read_setting(name: str) -> str:
    if not (value := os.environ.get(name)):
        raise FatalConfigError(f"agent: set the environment variable {name}")
    return value
