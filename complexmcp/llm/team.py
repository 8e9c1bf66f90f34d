"""A manager that holds no server's tools, and hands work to an expert for each server."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from complexmcp.llm.conversation import Conversation
from complexmcp.llm.shelves import Shelf
from complexmcp.llm.specs import PlainSpec, Spec
from complexmcp.registry.wait_tool import WAIT_TOOL
from complexmcp.scenario.section import unknown
from complexmcp.tool_spec import ToolResult

ASK = "ask_expert"
MANAGER = (
    f"You lead a team with one expert for each server. Get things done through {ASK}. An expert "
    "knows only what you write to it, so give it every id and value that it needs."
)
_EXPERT = (
    "You are the expert on the {} server. Do what your manager asks with your tools, and change "
    "nothing else. If an error tells you to wait, wait before you retry. Then report briefly, "
    "with every id and value that was asked for, or with the error or the rule that stopped you."
)


class Team:
    """`converse` starts a conversation with the model that all the members share.

    An expert remembers its earlier requests. Experts work one at a time, in the order asked, so
    that no trace depends on which of their replies came first.
    """

    def __init__(self, shelf: Shelf, converse: Callable[..., Conversation]) -> None:
        self._shelf = shelf
        self._converse = converse
        self._experts: dict[str, Conversation] = {}
        self._floor = asyncio.Lock()

    def specs(self) -> Sequence[Spec]:
        """The manager's."""
        roster = self._roster()
        lines = (f"{server}: {', '.join(names)}" for server, names in roster.items())
        description = "\n".join(
            ["Have an expert do something. The experts and their tools:", *lines]
        )
        properties = {"expert": {"type": "string"}, "request": {"type": "string"}}
        schema = {"type": "object", "properties": properties, "required": [*properties]}
        return [PlainSpec(ASK, description, schema), *self._specs_of(None)]

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        """The manager's."""
        if name != ASK:
            return await self._call_as(None, name, arguments)
        server, request = arguments.get("expert"), arguments.get("request")
        if not isinstance(server, str) or server not in self._roster():
            return ToolResult(True, unknown("expert", server, self._roster()))
        if not isinstance(request, str) or not request.strip():
            return ToolResult(True, 'invalid arguments: "request" must say what to do')
        async with self._floor:
            return ToolResult(False, await self._expert(server).ask(request))

    def _expert(self, server: str) -> Conversation:
        if server not in self._experts:
            self._experts[server] = self._converse(
                tools=partial(self._specs_of, server),
                call=partial(self._call_as, server),
                instructions=_EXPERT.format(server),
                speaker=f"{server} expert",
                overhead=["user"],
            )
        return self._experts[server]

    def _roster(self) -> dict[str, list[str]]:
        roster: dict[str, list[str]] = {}
        for spec in self._shelf.specs():
            if spec.name != WAIT_TOOL.name:
                roster.setdefault(_server_of(spec.name), []).append(spec.name)
        return roster

    def _specs_of(self, server: str | None) -> list[Spec]:
        specs = self._shelf.specs()
        return [s for s in specs if s.name == WAIT_TOOL.name or _server_of(s.name) == server]

    async def _call_as(
        self, server: str | None, name: str, arguments: dict[str, Any]
    ) -> ToolResult:
        """A name that nobody has goes through, to be counted as an unknown tool."""
        owner = _server_of(name)
        if owner != server and name in self._roster().get(owner, ()):
            return ToolResult(True, f"only the {owner} expert can call {name}")
        return await self._shelf.call(name, arguments)


def _server_of(tool: str) -> str:
    return tool.partition("_")[0]
