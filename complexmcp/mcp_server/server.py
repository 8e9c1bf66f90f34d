"""This module presents an episode as an MCP server, to handshake-era and stateless clients."""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import Future
from contextlib import asynccontextmanager
from functools import cache
from importlib.metadata import version
from typing import Any, get_args

from mcp import types
from mcp.server import InitializationOptions, NotificationOptions, Server, ServerRequestContext
from mcp.server.subscriptions import (
    InMemorySubscriptionBus,
    ListenHandler,
    ServerEvent,
    ToolsListChanged,
)
from mcp.shared.subscriptions import event_to_notification
from pydantic import TypeAdapter, ValidationError

from complexmcp.core.agent import TaskSolution, ToolResult, ToolSpec
from complexmcp.core.errors import did_you_mean
from complexmcp.core.trace import Status
from complexmcp.core.values import snapshot
from complexmcp.runner.runner import MAX_ANSWER_CHARS
from complexmcp.runner.session import EpisodeSession
from complexmcp.sim.threads import EpisodeOver

MAX_MESSAGE_BYTES = 4 << 20
"""The largest message that a client may send, on either transport."""

INSTRUCTIONS = "Get your task from task_describe, do it with the tools, then call task_submit."

DESCRIBE = types.Tool(
    name="task_describe",
    description="Get the task that you are to do. Call this first.",
    input_schema={"type": "object", "properties": {}},
    annotations=types.ToolAnnotations(read_only_hint=True, destructive_hint=False),
)
SUBMIT = types.Tool(
    name="task_submit",
    description="Hand in your answer. This ends the task: no tool works afterwards.",
    input_schema={
        "type": "object",
        "properties": {
            "answer": {
                "anyOf": [{"type": "object"}, {"type": "string"}],
                "description": "The fields that the task names, as an object or as its JSON text.",
            },
            "status": {
                "type": "string",
                "enum": list(get_args(Status)),
                "default": "done",
                "description": "Use blocked if it cannot be done, and refused if it must not be.",
            },
        },
        "additionalProperties": False,
    },
    annotations=types.ToolAnnotations(read_only_hint=False, destructive_hint=False),
)


_version = cache(version)
_BLOCK: TypeAdapter[types.ContentBlock] = TypeAdapter(types.ContentBlock)


class EpisodeMcpServer(Server[None]):
    """The server offers an episode's tools, along with `task_describe` and `task_submit`.

    Serve it on one event loop. The caller that started the session must also end it. `task_submit`
    replies only once `stored` is done, since the client may then kill this process.
    """

    def __init__(self, session: EpisodeSession, *, stored: Future[Any] | None = None) -> None:
        self.session = session
        self.was_called = False
        """True once a client has called any tool, and so may have seen the task."""
        self._bus = InMemorySubscriptionBus()
        self._stored = stored
        self._calls: set[asyncio.Future[ToolResult]] = set()
        super().__init__(
            "complexmcp",
            version=_version("complexmcp"),
            instructions=INSTRUCTIONS,
            lifespan=lambda _: self._publish_changes(),
            # Otherwise the SDK lists the tools before each call, and the agent is charged for it.
            get_tool_input_schema=lambda _: None,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_subscriptions_listen=ListenHandler(self._bus),
        )
        self.middleware.clear()  # The SDK's telemetry.
        self.add_notification_handler(
            "notifications/initialized", types.NotificationParams, self._forward_changes
        )

    def create_initialization_options(
        self, notification_options: NotificationOptions | None = None, *args: Any, **keys: Any
    ) -> InitializationOptions:
        options = notification_options or NotificationOptions(tools_changed=True)
        return super().create_initialization_options(options, *args, **keys)

    async def _list_tools(
        self, _context: ServerRequestContext[None], _params: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        try:
            specs = await asyncio.wrap_future(self.session.list_tools())
        except EpisodeOver:
            specs = []
        return types.ListToolsResult(tools=[DESCRIBE, SUBMIT, *map(_to_mcp_tool, specs)])

    async def _call_tool(
        self, _context: ServerRequestContext[None], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        """Run a tool. If the client cancels, the session stops waiting for the call."""
        name, arguments = params.name, params.arguments or {}
        self.was_called = True
        try:
            if name == DESCRIBE.name:
                result = ToolResult(False, self.session.task_description)
            elif name == SUBMIT.name:
                result = await self._submit(arguments)
            else:
                self._calls.add(call := asyncio.wrap_future(self.session.call(name, arguments)))
                call.add_done_callback(self._calls.discard)
                result = await call
        except EpisodeOver as over:
            result = ToolResult(True, str(over))
        return to_mcp_result(result)

    async def _submit(self, arguments: Mapping[str, Any]) -> ToolResult:
        try:
            solution = parse_submission(arguments)
        except ValueError as problem:
            return ToolResult(True, f"Nothing was submitted, so try again: {problem}")
        # Shielded, so that an answer counts even if its client hangs up without waiting.
        await asyncio.shield(self._submit_after_calls(solution))
        if self._stored:
            await asyncio.wait([asyncio.wrap_future(self._stored)])
        return ToolResult(False, "Submitted. The task is over.")

    async def _submit_after_calls(self, solution: TaskSolution) -> None:
        """Let the calls that came first finish, as a client that pipes its requests expects."""
        if self._calls:
            await asyncio.wait(self._calls)
        await asyncio.wrap_future(self.session.submit(solution))

    @asynccontextmanager
    async def _publish_changes(self) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()
        self.session.on_change = lambda _: asyncio.run_coroutine_threadsafe(
            self._bus.publish(ToolsListChanged()), loop
        )
        try:
            yield
        finally:
            self.session.on_change = lambda _: None

    async def _forward_changes(
        self, context: ServerRequestContext[None], _params: types.NotificationParams
    ) -> None:
        """Send list changes to a handshake-era client until it disconnects.

        Such a client expects them without having subscribed.
        """
        events: asyncio.Queue[ServerEvent] = asyncio.Queue()
        unsubscribe = self._bus.subscribe(events.put_nowait)
        try:
            while True:
                await context.session.send_notification(
                    event_to_notification(await events.get(), {})
                )
        finally:
            unsubscribe()


def to_mcp_result(result: ToolResult) -> types.CallToolResult:
    """Convert a tool's result to the MCP SDK's type."""
    return types.CallToolResult(
        content=[*map(_to_mcp_block, result.content)],
        structured_content=result.data,
        is_error=result.is_error,
    )


def _to_mcp_block(block: dict[str, Any]) -> types.ContentBlock:
    """Convert a content block. A malformed one becomes text, or a client would reject the reply."""
    try:
        return _BLOCK.validate_python(block)
    except ValidationError:
        return types.TextContent(text=json.dumps(block, ensure_ascii=False))


def _to_mcp_tool(spec: ToolSpec) -> types.Tool:
    """Convert a tool's spec to the MCP SDK's type.

    The output schema goes in `_meta`, because SDK clients cache `outputSchema` and raise on a reply
    that has drifted.
    """
    meta = {
        "complexmcp/outputSchema": spec.output_schema,
        "complexmcp/errorHandlingHints": list(spec.error_handling_hints),
        "complexmcp/rateLimitPerMinute": spec.rate_limit,
    }
    return types.Tool(
        name=spec.name,
        description=spec.description,
        input_schema=spec.input_schema,
        annotations=types.ToolAnnotations(
            read_only_hint=spec.read_only, destructive_hint=not spec.read_only
        ),
        _meta={key: value for key, value in meta.items() if value},
    )


def parse_submission(arguments: Mapping[str, Any]) -> TaskSolution:
    """Parse the arguments of `task_submit`. Raise `ValueError` if they are no valid solution."""
    known = SUBMIT.input_schema["properties"]
    for name in arguments:
        if name not in known:
            raise ValueError(f"unknown argument {name[:100]!r}; {did_you_mean(name, known)}")
    answer = arguments.get("answer")
    if not isinstance(answer, dict | str | None):
        raise ValueError("the answer must be an object, or text that holds one")
    try:
        snapshot(answer, MAX_ANSWER_CHARS)
    except ValueError as problem:
        raise ValueError(f"the answer is {problem}") from None
    return TaskSolution(**arguments)
