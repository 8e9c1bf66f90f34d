"""This adapter runs CrewAI as the agent, from an environment of its own: CrewAI needs mcp 1.x.

complexmcp run storm --agent "cmd:.venv-crewai/bin/python agents/with_crewai.py"

It reads OPENAI_MODEL, OPENAI_API_KEY and, optionally, OPENAI_BASE_URL and COMPLEXMCP_OPENAI_API.
"""

import os

# CrewAI reads these as it is imported.
os.environ.update(
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_DISABLE_TRACKING="true",
    CREWAI_DISABLE_VERSION_CHECK="true",
    CREWAI_TESTING="true",  # Or a first run collects a trace, and offers to upload it.
    CREWAI_TRACING_ENABLED="false",
    OTEL_SDK_DISABLED="true",
)

import logging
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from copy import deepcopy
from functools import cache, partial
from typing import Any

import httpx
import openai
from anyio.from_thread import BlockingPortal, start_blocking_portal
from crewai import LLM, Agent, Crew, Task
from crewai.llms.hooks.base import BaseInterceptor
from crewai.tools import BaseTool
from ground_rules import (
    INSTRUCTIONS,
    MAX_TURNS,
    NO_IMAGES,
    TEXT_ALONE,
    declares_images,
    drop_commentary,
    find_ending,
    flag_failure,
    format_result,
    is_overflow,
    parse_status,
    strip_reasoning,
    uses_responses,
)
from mcp import ClientSession, types
from mcp.client.streamable_http import streamable_http_client
from pydantic import BaseModel

UNFINISHED = "unfinished_reply"
TASK_TOOLS = ("task_describe", "task_submit")

Call = Callable[[str, dict[str, Any]], types.CallToolResult]


@asynccontextmanager
async def connect() -> AsyncIterator[ClientSession]:
    async with (
        streamable_http_client(os.environ["COMPLEXMCP_URL"]) as (read, write, _),
        ClientSession(read, write) as session,
    ):
        await session.initialize()
        yield session


@cache
def warn_once(message: str) -> None:
    print(f"warning: {message}", flush=True)  # The runner shows stderr only on a failure.


def read_block(block: types.ContentBlock) -> str:
    """Return a block's text, or a placeholder for it."""
    if isinstance(block, types.EmbeddedResource):
        return getattr(block.resource, "text", f"[resource: {block.resource.uri}]")
    return block.text if block.type == "text" else f"[{block.type}: {block.mimeType}]"


def wrap_tool(listed: types.Tool, call: Call) -> BaseTool:
    class Arguments(BaseModel):
        """This model has no fields, so the arguments reach the server as they are."""

        @classmethod
        def model_json_schema(cls, *_: object, **__: object) -> dict[str, Any]:
            return deepcopy(listed.inputSchema)

    class Tool(BaseTool):
        """This tool passes each call to the MCP server."""

        def _run(self, /, **arguments: object) -> str:
            result = call(listed.name, arguments)
            if any(block.type == "image" for block in result.content):
                if declares_images((listed.meta or {}).get("complexmcp/outputSchema")):
                    print(NO_IMAGES, file=sys.stderr, flush=True)
                    os._exit(os.EX_TEMPFAIL)  # CrewAI would hand an exception to the model.
                warn_once(f"{NO_IMAGES}. {TEXT_ALONE}")
            return format_result("\n".join(map(read_block, result.content)), result.isError)

    return Tool(name=listed.name, description=listed.description, args_schema=Arguments)


class ReplyCheck(BaseInterceptor[httpx.Request, httpx.Response]):
    """This check turns an unfinished reply into an error. CrewAI would take it for the answer."""

    def on_outbound(self, message: httpx.Request) -> httpx.Request:
        return message

    def on_inbound(self, message: httpx.Response) -> httpx.Response:
        flag_failure(message)
        if not message.is_success:
            return message
        if ending := find_ending(reply := message.json()):
            return httpx.Response(400, json={"error": {"message": ending, "code": UNFINISHED}})
        return httpx.Response(200, json=drop_commentary(reply))


def solve(tools: list[BaseTool]) -> str:
    model = os.environ["OPENAI_MODEL"]
    llm = LLM(
        model=model,
        provider="openai",
        **({"api": "responses", "store": False} if uses_responses(model) else {}),
        interceptor=ReplyCheck(),
        timeout=120,
        # CrewAI makes parallel calls from threads, whose timing would not repeat.
        additional_params={"parallel_tool_calls": False},
    )
    solver = Agent(
        role="Solver",
        goal="Do the task.",
        backstory=INSTRUCTIONS,
        llm=llm,
        tools=tools,
        max_iter=MAX_TURNS,
        max_retry_limit=0,  # Starting the task again would repeat its writes.
        respect_context_window=False,
    )
    task = Task(description=os.environ["COMPLEXMCP_TASK"], expected_output="JSON", agent=solver)
    try:
        # With a cache, a retry would be handed the same error without reaching the tool.
        return Crew(agents=[solver], tasks=[task], cache=False, tracing=False).kickoff().raw
    finally:
        spent = llm.get_token_usage_summary()
        print(f"tokens: {spent.prompt_tokens} in, {spent.completion_tokens} out", flush=True)


def find_provider_error(error: BaseException | None) -> openai.APIError | None:
    """Return the provider's error among the causes, since CrewAI wraps some in others."""
    while error and not isinstance(error, openai.APIError):
        error = error.__cause__
    return error


def run_episode(session: ClientSession, portal: BlockingPortal) -> int:
    call = partial(portal.call, session.call_tool)
    listed = portal.call(session.list_tools).tools
    try:
        answer = solve([wrap_tool(each, call) for each in listed if each.name not in TASK_TOOLS])
    except SystemExit:  # How CrewAI says that the context is full.
        return os.EX_OK  # With no answer, the episode has stalled.
    except Exception as error:
        if not (failure := find_provider_error(error)):
            raise
        if failure.code == UNFINISHED:
            print(f"the model gave no answer: {failure.body['message']}", file=sys.stderr)
            return os.EX_OK  # The episode has stalled.
        message = f"the model's provider failed: {failure}"
        print(message.replace(os.environ["OPENAI_API_KEY"], "***"), file=sys.stderr)
        return os.EX_OK if is_overflow(failure) else os.EX_TEMPFAIL  # Stalled, or infra_error.
    answer = strip_reasoning(answer)
    call("task_submit", {"answer": answer, "status": parse_status(answer)})
    return os.EX_OK


def main() -> int:
    for name in ("OPENAI_MODEL", "OPENAI_API_KEY"):
        if not os.environ.get(name):
            print(f"set the environment variable {name}", file=sys.stderr)
            return os.EX_TEMPFAIL
    try:
        uses_responses(os.environ["OPENAI_MODEL"])
    except ValueError as problem:
        print(problem, file=sys.stderr)
        return os.EX_TEMPFAIL
    logging.disable()  # CrewAI logs the provider's errors, which can quote the key.
    # CrewAI's tools are synchronous, so the session lives on another thread's event loop.
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(connect()) as session:
        return run_episode(session, portal)


if __name__ == "__main__":
    sys.exit(main())
