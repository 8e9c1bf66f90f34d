"""All the tools of a set of servers, by name, and how they stand in for each other."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from copy import copy
from functools import cached_property

from complexmcp.errors import ScenarioError, did_you_mean
from complexmcp.servers.server import SimServer
from complexmcp.servers.tools import PORTABLE_NAME, Tool, tools_of
from complexmcp.servers.twins import Twin, twins_of


class Toolbox:
    """It holds originals only. `with_twins` is the toolbox that has their near-twins too."""

    def __init__(self, servers: Iterable[type[SimServer]]) -> None:
        self.servers: dict[str, type[SimServer]] = {}
        self.tools: dict[str, Tool] = {}
        self.fallbacks: dict[str, tuple[str, ...]] = {}
        self.batches: dict[str, tuple[str, ...]] = {}
        for server in sorted(servers, key=lambda each: each.name):
            if self.servers.setdefault(server.name, server) is not server:
                raise ScenarioError(f'two servers are named "{server.name}"')
            for tool in tools_of(server):
                self._add(tool)
        self.distractors = dict.fromkeys(
            name
            for name, tool in self.tools.items()
            if not tool.owner.standalone and not tool.declared.diagnostic
        )
        """The tools that may be listed for a task that does not need them."""
        self.twins: dict[str, Twin] = {}

    @cached_property
    def with_twins(self) -> Toolbox:
        """A twin whose name is taken, or would be too long, is left out."""
        if self.twins:
            return self
        wider = copy(self)
        wider.twins = {
            twin.name: twin
            for twin in twins_of([self.tools[name] for name in self.distractors])
            if twin.name not in self.tools
            and twin.server not in self.servers
            and PORTABLE_NAME.fullmatch(twin.name)
        }
        wider.tools = self.tools | wider.twins
        wider.servers = self.servers | {twin.server: twin.owner for twin in wider.twins.values()}
        return wider

    def with_real(self, real: Mapping[str, Tool], needed: Collection[str]) -> Toolbox:
        """A real server takes the place of a simulated namesake, but for the `needed` tools."""
        servers = {tool.server: tool.owner for tool in real.values()}
        wider = copy(self)
        vars(wider).pop("with_twins", None)
        wider.servers = self.servers | servers
        wider.tools = {
            name: tool
            for name, tool in self.tools.items()
            if name in needed or (tool.server not in servers and name not in real)
        }
        wider.distractors = {name: None for name in self.distractors if name in wider.tools}
        wider.tools |= real
        return wider

    def get(self, name: str) -> Tool:
        if name not in self.tools:
            raise ScenarioError(f'no tool is named "{name}"; {did_you_mean(name, self.tools)}')
        return self.tools[name]

    def with_partners(self, name: str) -> list[str]:
        """A tool, with its fallbacks, its batch forms and its read-back."""
        read_back = self.get(name).traits.read_back
        stand_ins = [*self.fallbacks.get(name, ()), *self.batches.get(name, ())]
        return [name, *stand_ins, *([read_back] if read_back else [])]

    def _add(self, tool: Tool) -> None:
        if self.tools.setdefault(tool.name, tool) is not tool:
            raise ScenarioError(f'two tools are named "{tool.name}"')
        declared = tool.declared
        for original, index in (
            (declared.fallback_for, self.fallbacks),
            (declared.batch_of, self.batches),
        ):
            if original:
                index[original] = (*index.get(original, ()), tool.name)
