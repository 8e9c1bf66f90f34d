"""The MCP backends execute the tools of real servers: live, or from a recorded trace."""

import json
import time
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from typing import Any, Protocol, TypeAlias, cast

import simpy
from pydantic_core import from_json, to_json

from complexmcp.backends.function_media import draw_images
from complexmcp.backends.mcp_results import alter_result, find_breakdown, result_of
from complexmcp.backends.mcp_tools import McpTool, MountedTools
from complexmcp.core.agent import ToolResult
from complexmcp.core.errors import InfraError
from complexmcp.core.trace import Call, ServerToolsListed
from complexmcp.core.values import Json
from complexmcp.sim import watchdog
from complexmcp.sim.call import PendingCall, Process, ToolBackend, VerbatimError
from complexmcp.sim.clock import VirtualLoop
from complexmcp.sim.environment import Environment
from complexmcp.sim.simulation import Simulation

Fetch: TypeAlias = Generator[simpy.Event, None, str]
"""A process that returns a server's whole result as JSON."""

_BAD_GATEWAY = 502


class McpConnection(Protocol):
    """A connection gives access to a real server. Its tools and results are MCP's own JSON."""

    name: str
    prefix: str
    """The prefix of its tools' names. If it is empty, they keep their own, portable or not."""
    tools: list[Json]
    on_change: Callable[[list[Json]], object]
    """The callback for a new list of tools, which may be called on any thread."""

    def call(self, tool: str, arguments: Mapping[str, Any]) -> Future[Json]:
        """Start a call. The future fails with an `InfraError` if the server fails."""

    def catch_up(self) -> None:
        """Wait until `on_change` has reported every change that earlier calls made to the list."""


class RecordedResult(Future[Json]):
    """This result comes from a recording, with the time that the server took then."""

    real_s = 0.0


def listing_of(connection: McpConnection, workspace: str) -> ServerToolsListed:
    """Return a server's list as an event with order 0, such as an episode begins with."""
    # It is not canonical JSON, since the order of a tool's arguments counts.
    tools_json = json.dumps(connection.tools)
    return ServerToolsListed(0.0, 0, connection.name, connection.prefix, tools_json, workspace)


class McpBackend(ToolBackend):
    """An MCP backend turns a server's result into a reply. A subclass says where it comes from."""

    name = McpTool.backend
    runs_on_clock = False

    @abstractmethod
    def fetch(self, call: PendingCall, env: Environment) -> Fetch:
        """Return the call's whole result as JSON, after waiting if need be."""

    def execute(self, call: PendingCall, env: Environment) -> Process:
        if call.false_json:  # A fault has answered, so the tool is not run.
            call.reply = to_json(result_of(call.false_json).data).decode()
            return
        record = call.record
        record.real_json = yield from self.fetch(call, env)
        if (result := result_of(record.real_json)).is_error:
            call.error = VerbatimError(_BAD_GATEWAY, result)
            record.status, record.retry_after_s = result.status, result.retry_after_s
        else:
            call.reply = to_json(result.data).decode()
            as_in_steps = cast("McpTool", call.tool).workspace.abbreviate(result.data)
            record.reply_json = to_json(as_in_steps).decode()

    def make_result(
        self, call: PendingCall, reply: str, reshape: Callable[[str], str]
    ) -> ToolResult:
        """Return the server's result, with only those parts changed that the faults concern."""
        real_json = call.false_json or call.record.real_json or ""
        if call.tool.in_process:
            real_json, call.record.images = draw_images(real_json)
        result = result_of(real_json)
        added = {key: value for key, value in from_json(reply).items() if key not in result.data}
        return alter_result(result, added, reshape)


class LiveBackend(McpBackend):
    """This backend calls running servers. On the virtual clock, no time passes while it waits."""

    def __init__(
        self, connections: Mapping[str, McpConnection], simulation: Simulation, loop: VirtualLoop
    ) -> None:
        self._connections = connections
        self._simulation = simulation
        self._loop = loop

    def follow(self, mounted: MountedTools, first: ServerToolsListed) -> None:
        """Keep the simulation in step with the list of the server that began with `first`."""
        connection, simulation, known = self._connections[first.server], self._simulation, first

        def update(tools: list[Json]) -> None:
            nonlocal known
            listing = replace(first, tools_json=json.dumps(tools))
            if listing != known and not simulation.dispatcher.closed:
                known = listing
                simulation.publish(mounted.follow(simulation, listing))

        connection.on_change = lambda tools: self._call_soon(update, tools)
        self._call_soon(lambda: update(connection.tools))  # It may have changed already.

    def fetch(self, call: PendingCall, env: Environment) -> Fetch:
        tool, loop = cast("McpTool", call.tool), self._loop
        connection = self._connections[tool.server]
        began_s = time.perf_counter()
        future = connection.call(tool.listed["name"], tool.workspace.expand(call.arguments))
        try:
            if loop.follows_wall and loop.is_running():
                arrived, sent_s = env.clock.event(), env.clock.now_s
                future.add_done_callback(lambda _: self._call_soon(arrived.succeed))
                yield arrived
                result = future.result()
                call.record.real_s = round(env.clock.now_s - sent_s, 6)
            else:
                with watchdog.current.get().paused():  # A slow server is not the agent's fault.
                    result = future.result()
                    if self._simulation.config.scenario.latency.add_real:
                        call.record.real_s = round(time.perf_counter() - began_s, 6)
                        if isinstance(future, RecordedResult):
                            call.record.real_s = future.real_s
                    if tool.traits.writes and not find_breakdown(result):
                        connection.catch_up()
        except InfraError as failure:
            env.stop("infra_error", failure)
            yield env.clock.event()  # It never comes, so the call stays unanswered.
        if find_breakdown(result):  # The call still gets its error, so that the trace has it.
            problem = f"failed a call to {tool.listed['name']}: {result['error']['message']}"
            env.stop("infra_error", InfraError(f'MCP server "{tool.server}" {problem}'))
        elif not loop.follows_wall:
            yield from spend_real_time(call, env, json.dumps(result), call.record.real_s)
        return json.dumps(result)

    def _call_soon(self, job: Callable[..., object], *arguments: object) -> None:
        """Run `job` on the episode's loop, from any thread, unless the episode is over."""
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(job, *arguments)


class RecordedBackend(McpBackend):
    """This backend answers each call as a server answered its counterpart in a trace."""

    def __init__(self, recorded: Iterable[Call]) -> None:
        self._recorded = {call.sent: call for call in recorded}

    def fetch(self, call: PendingCall, env: Environment) -> Fetch:
        recorded = self._recorded.get(call.record.sent)
        while not (recorded and recorded.real_json):
            yield env.clock.event()  # It never comes, so the call stays unanswered.
        yield from spend_real_time(call, env, recorded.real_json, recorded.real_s)
        return recorded.real_json


def spend_real_time(call: PendingCall, env: Environment, real_json: str, real_s: float) -> Process:
    """Let a tool's real duration pass. Its result is traced first, as the episode may end."""
    if real_s:
        call.record.real_json, call.record.real_s = real_json, real_s
        yield env.clock.sleep(real_s)
