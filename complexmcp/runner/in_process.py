"""These connections reach tools in this process: plain functions, or an MCP server object."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from complexmcp.backends.functions import FunctionTool, format_exception
from complexmcp.backends.mcp_tools import IN_PROCESS_KEY
from complexmcp.core.content import dump_mcp_model
from complexmcp.core.errors import InfraError, ScenarioError
from complexmcp.core.values import Json
from complexmcp.runner.user_thread import UserThread
from complexmcp.scenario.section import unknown
from complexmcp.sim import watchdog

SERVER_NAME = "custom"


class InProcessConnection(ABC):
    """This `McpConnection` runs each call to its end on the user's thread."""

    name = SERVER_NAME
    prefix = ""

    def __init__(self, thread: UserThread, listed: Sequence[Json], read_only: Collection[str]):
        names = [each["name"] for each in listed]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ScenarioError(f'tools: two are named "{twice[0]}"')
        if stray := [name for name in read_only if name not in names]:
            raise ScenarioError(f"read_only: {unknown('tool', stray[0], names)}")
        self._thread = thread
        self._read_only = read_only
        self.tools = [*map(self._mark, listed)]
        self.on_change: Callable[[list[Json]], object] = lambda _: None

    def call(self, tool: str, arguments: Mapping[str, Any]) -> Future[Json]:
        future: Future[Json] = Future()
        try:
            with watchdog.current.get().paused():  # A slow tool is not the agent's fault.
                future.set_result(self._call(tool, arguments))
        except InfraError as failure:
            future.set_exception(failure)
        return future

    @abstractmethod
    def catch_up(self) -> None:
        """Report any change to the list of tools."""

    @abstractmethod
    def _call(self, tool: str, arguments: Mapping[str, Any]) -> Json:
        """Return a call's result, or raise `InfraError`."""

    def _mark(self, listed: Json) -> Json:
        marked = listed | {"_meta": listed.get("_meta", {}) | {IN_PROCESS_KEY: True}}
        if listed["name"] in self._read_only:
            marked["annotations"] = listed.get("annotations", {}) | {"readOnlyHint": True}
        return marked


class FunctionConnection(InProcessConnection):
    """This connection calls functions. An exception becomes the tool's error."""

    def __init__(
        self,
        thread: UserThread,
        functions: Sequence[Callable[..., Any]],
        read_only: Collection[str],
    ) -> None:
        tools = [*map(FunctionTool, functions)]
        super().__init__(thread, [each.listed for each in tools], read_only)
        self._tools = {each.name: each for each in tools}

    def catch_up(self) -> None:
        """Do nothing, since the functions stay the same."""

    def _call(self, tool: str, arguments: Mapping[str, Any]) -> Json:
        function, what = self._tools[tool], f"tool {tool}"
        done = self._thread.run(partial(function.call, arguments), what)
        if (error := done.exception()) is None:
            return done.result()
        if isinstance(error, InfraError):
            raise error
        if advice := explain_wrong_thread(error):
            raise InfraError(f"{what}: {error}{advice}")
        return format_exception(error)


class ServerConnection(InProcessConnection):
    """This connection calls a server object, through the client that `connect` gives."""

    def __init__(self, thread: UserThread, client: Any, read_only: Collection[str]) -> None:
        self._thread, self._client = thread, client
        super().__init__(thread, self._ask(self._list_tools, "listing the tools"), read_only)

    def catch_up(self) -> None:
        tools = [*map(self._mark, self._ask(self._list_tools, "listing the tools"))]
        if tools != self.tools:
            self.tools = tools
            self.on_change(tools)

    def _call(self, tool: str, arguments: Mapping[str, Any]) -> Json:
        from mcp import MCPError

        async def call() -> Json:
            try:
                return dump_mcp_model(await self._client.call_tool(tool, dict(arguments)))
            except MCPError as refusal:
                return {"error": dump_mcp_model(refusal.error)}

        return self._ask(call, f"tool {tool}")

    async def _list_tools(self) -> list[Json]:
        from complexmcp.mcp_client.pages import gather_tools

        async def fetch_page(cursor: str | None) -> tuple[list[Json], str | None]:
            page = await self._client.list_tools(cursor=cursor)
            return [*map(dump_mcp_model, page.tools)], page.next_cursor

        return await gather_tools(fetch_page)

    def _ask(self, request: Callable[[], Any], what: str) -> Any:
        done = self._thread.run(request, what)
        if (error := done.exception()) and not isinstance(error, InfraError):
            raise InfraError(f"{what} failed: {type(error).__name__}: {error}")
        return done.result()


def is_server(given: object) -> bool:
    """Return whether this is the SDK's server or FastMCP's, without importing either."""
    return any(
        each.__name__ in ("Server", "MCPServer", "FastMCP")
        and each.__module__.partition(".")[0] in ("mcp", "fastmcp")
        for each in type(given).__mro__
    )


@asynccontextmanager
async def connect(server: Any, thread: UserThread) -> AsyncIterator[Any]:
    """Start a server object, with its lifespan, and give a client of it."""
    from mcp import Client

    thread.divert_anyio_workers()
    if any(each.__module__.startswith("fastmcp.") for each in type(server).__mro__):
        async with (
            server._lifespan_manager(),
            Client(server._mcp_server, validate_tool_results=False, cache=None) as client,
        ):
            yield client
    else:
        async with Client(server, validate_tool_results=False, cache=None) as client:
            yield client


def explain_wrong_thread(error: BaseException) -> str:
    """Return advice if sqlite3 has refused a connection that was made outside the task."""
    is_refusal = "can only be used in that same thread" in str(error)
    return " Open the connection inside the task's function." if is_refusal else ""
