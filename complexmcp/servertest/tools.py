"""This module lets a model call the tools of running servers, and reports on each call."""

import asyncio
import json
import re
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias

from complexmcp.backends.mcp_results import result_of
from complexmcp.backends.mcp_tools import McpTool, MountedTools
from complexmcp.core.agent import ToolResult
from complexmcp.core.trace import ServerToolsListed, Turn
from complexmcp.core.values import Json
from complexmcp.llm.conversation import ConversationHooks
from complexmcp.llm.models import NoVision
from complexmcp.llm.tool_access import PlainSpec
from complexmcp.mcp_client.connection import ServerFailure
from complexmcp.mcp_client.secrets import Secrets
from complexmcp.rendering.text import legible
from complexmcp.scenario.section import unknown
from complexmcp.servertest.targets import Server, Target
from complexmcp.terminal.output import printable, warn

Blame: TypeAlias = Literal["server", "schema", "provider"]

_BRIEF_CHARS = 120
_BETWEEN_JOINERS = re.compile(r"[^\u200c\u200d]+")
"""The two joiners are kept, since Persian and emoji are spelt with them."""


@dataclass(frozen=True, slots=True)
class ServerCall:
    """A server call records one call, with a `blame` if it failed.

    One that reached no server has no `server` or latency.
    """

    tool: str
    arguments: Json
    reply: str
    blame: Blame | None = None
    server: str | None = None
    latency_ms: float | None = None

    @property
    def arguments_text(self) -> str:
        """Return the arguments as JSON or, if they did not parse, as the model wrote them."""
        given = self.arguments
        return given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)


@dataclass(frozen=True, slots=True)
class _OfferedTool:
    """An offered tool pairs a server's tool with the spec that the model is shown."""

    tool: McpTool
    spec: PlainSpec


class ServerTools:
    """This class holds the tools of several servers, as one model sees and calls them.

    `with` starts the servers. One that fails is left out, and `on_failure` is told why.

    Args:
        secrets: The models' keys, which a tool may come across in a file.
    """

    def __init__(
        self,
        targets: Sequence[Target],
        provider: str,
        secrets: Secrets,
        *,
        on_call: Callable[[ServerCall], object],
        on_failure: Callable[[str], object],
    ) -> None:
        self.running: dict[str, Server] = {}
        self._targets = {target.name: target for target in targets}
        self._provider = provider
        self._secrets = secrets
        self._on_call = on_call
        self._on_failure = on_failure
        self._lost: list[str] = []
        self._named = MountedTools(reserved=())
        self._offers: dict[str, _OfferedTool] = {}
        self._started = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as on_error:
            on_error.callback(self._started.close)
            self._start(list(self._targets))
            on_error.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._started.close()

    def restart_lost(self) -> None:
        """Start again the servers that were running once, and have since died or hung."""
        for name, server in list(self.running.items()):
            if server.failure:
                self._mark_lost(name, server.failure)
        lost, self._lost = self._lost, []
        self._start(lost)

    def refresh(self) -> None:
        for name, server in list(self.running.items()):
            try:
                server.refresh().result()
            except ServerFailure as failure:
                self._mark_lost(name, failure)

    def specs(self) -> list[PlainSpec]:
        """Return the tools as their servers last listed them. Each is converted once."""
        for name in self._targets:
            server = self.running.get(name)
            prefix, tools = (server.prefix, server.tools) if server else ("", [])
            self._named.update(ServerToolsListed(0, 0, name, prefix, json.dumps(tools)))
        self._offers = {name: self._offer_tool(tool) for name, tool in self._named.listed.items()}
        return [offer.spec for offer in self._offers.values()]

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        raw = None
        if offer := self._offers.get(name):
            call, raw = await self._send(offer, arguments)
        else:
            call = ServerCall(name, arguments, unknown("tool", name, self._offers), "provider")
        self._on_call(call)
        return ToolResult(call.blame is not None, call.reply, raw=raw)

    async def _send(
        self, offer: _OfferedTool, arguments: dict[str, Any]
    ) -> tuple[ServerCall, Json]:
        """Make a call, and return its record and any result that the server sent."""
        tool = offer.tool
        if not _is_sendable(arguments):
            problem = "the arguments are not valid Unicode JSON"
            return ServerCall(tool.name, arguments, problem, "provider"), None
        if not (server := self.running.get(tool.server)):
            problem = "its server has stopped"
            return ServerCall(tool.name, arguments, problem, "server", tool.server), None
        sent_s = time.perf_counter()
        try:
            reply = await asyncio.wrap_future(server.call(tool.listed["name"], arguments))
        except ServerFailure as failure:
            self._mark_lost(tool.server, failure)
            return ServerCall(tool.name, arguments, str(failure), "server", tool.server), None
        latency_ms = 1000 * (time.perf_counter() - sent_s)
        result = result_of(json.dumps(self._secrets.redact_reply(reply)))
        if tool.traits.writes:
            with suppress(ServerFailure):  # The call itself was answered.
                await asyncio.to_thread(server.catch_up)
        blame = _assign_blame(offer, arguments) if result.is_error else None
        call = ServerCall(tool.name, arguments, result.text, blame, tool.server, latency_ms)
        return call, result.raw

    def _offer_tool(self, tool: McpTool) -> _OfferedTool:
        if (known := self._offers.get(tool.name)) and known.tool is tool:
            return known
        schema = self._targets[tool.server].preferences.adapt(tool.input_schema, self._provider)
        return _OfferedTool(tool, PlainSpec(tool.name, tool.summary, schema))

    def _start(self, names: Sequence[str]) -> None:
        """Start all the servers before waiting for any."""
        starting = {}
        for name in names:
            try:
                starting[name] = server = self._targets[name].start()
                self._started.callback(server.close)
            except ServerFailure as failure:
                self._on_failure(str(failure))
        for name, server in starting.items():
            try:
                self.running[name] = server.__enter__()
            except ServerFailure as failure:
                self._on_failure(str(failure))

    def _mark_lost(self, name: str, failure: ServerFailure) -> None:
        if self.running.pop(name, None):
            self._lost.append(name)
            self._on_failure(str(failure))


def _assign_blame(offer: _OfferedTool, arguments: Mapping[str, Any]) -> Blame:
    """Blame an error by whether its arguments fit the server's schema, the model's or neither."""
    if _fits(offer.tool.input_schema, arguments):
        return "server"
    return "schema" if _fits(offer.spec.input_schema, arguments) else "provider"


def _fits(schema: Json, arguments: Mapping[str, Any]) -> bool:
    return not McpTool("", "", {"inputSchema": schema}).find_problems(dict(arguments))


def _is_sendable(arguments: Mapping[str, Any]) -> bool:
    """Return whether the SDK can send the arguments. If not, the server must not get the blame."""
    try:
        json.dumps(arguments, ensure_ascii=False, allow_nan=False).encode()
    except ValueError:
        return False
    return True


@dataclass(frozen=True)
class CallbackHooks(ConversationHooks):
    """These hooks pass on each turn, and each call that is refused before it is sent."""

    on_turn: Callable[[Turn], object]
    on_call: Callable[[ServerCall], object]

    async def after_turn(self, turn: Turn) -> None:
        self.on_turn(turn)

    async def on_invalid_arguments(self, name: str, arguments: str) -> None:
        self.on_call(ServerCall(name, arguments, "the arguments are not a JSON object", "provider"))

    def on_no_vision(self, error: NoVision) -> None:
        warn(f"The model takes no images, so it gets only the text of replies ({error})")


class CallPrinter:
    """This class prints a model's turns and calls on standard error, as they happen.

    A call is shown in full under `verbose`, or if its server has `debug`.
    """

    def __init__(self, targets: Sequence[Target], *, verbose: bool, briefly: bool) -> None:
        self._debugged = {target.name for target in targets if target.preferences.debug}
        self._verbose = verbose
        self._briefly = briefly

    def print_call(self, call: ServerCall) -> None:
        ending = "failed" if call.blame else "ok"
        if call.latency_ms is not None:
            ending += f" in {call.latency_ms:,.0f} ms"
        if self._verbose or call.server in self._debugged:
            warn(f"[tool] {call.tool} {call.arguments_text}: {ending}")
            # Marked, so that a reply cannot pass for one of our own lines.
            print(re.sub("(?m)^", "  | ", sanitise(call.reply)), file=sys.stderr)
        elif self._briefly:
            why = f": {printable(call.reply, _BRIEF_CHARS)}" if call.blame else ""
            warn(f"[tool] {printable(call.tool, _BRIEF_CHARS)}: {ending}{why}")

    def print_turn(self, turn: Turn) -> None:
        if not self._verbose:
            return
        figures = [f"{turn.input_tokens:,} tokens in", f"{turn.output_tokens:,} out"]
        if turn.cost_usd is not None:
            figures.append(f"{turn.cost_usd:.4f} USD")
        if turn.first_token_s is not None:
            figures.append(f"first token in {1000 * turn.first_token_s:,.0f} ms")
        if turn.finish_reason:
            figures.append(f"finish reason {turn.finish_reason}")
        warn(f"[model] {', '.join(figures)}")


def sanitise(text: str) -> str:
    """Keep the text's lines, make odd spaces plain, and spell out control characters."""
    spaced = re.sub(r"[^\S\n]", " ", text.replace("\r\n", "\n").expandtabs(4))
    return _BETWEEN_JOINERS.sub(lambda run: legible(run[0]), spaced)
