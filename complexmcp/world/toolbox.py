"""The toolbox holds all the tools of a set of servers, and checks their declarations."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Iterable, Iterator, Mapping
from copy import copy
from functools import cached_property

from complexmcp.core.errors import ScenarioError, did_you_mean
from complexmcp.core.user_code import format_one_line
from complexmcp.world.lookalikes import ToolCopy, lookalikes_of
from complexmcp.world.server import SimServer
from complexmcp.world.tools import PORTABLE_NAME, SimTool, Tool, tools_of


class Toolbox:
    """A toolbox holds servers' tools by name, and knows their fallbacks and batch forms.

    It starts with the original simulated tools. `with_lookalikes` and `with_external` widen it.
    """

    def __init__(self, servers: Iterable[type[SimServer]]) -> None:
        self.servers: dict[str, type[SimServer]] = {}
        self.simulated: dict[str, SimTool] = {}
        self.fallbacks: dict[str, tuple[str, ...]] = {}
        self.batches: dict[str, tuple[str, ...]] = {}
        for server in sorted(servers, key=lambda each: each.name):
            if self.servers.setdefault(server.name, server) is not server:
                raise ScenarioError(f'two servers are named "{server.name}"')
            for tool in tools_of(server):
                self._add(tool)
        self.tools: dict[str, Tool] = dict(self.simulated)
        """Every tool, whatever its backend."""
        self.distractors = {
            name: tool
            for name, tool in self.simulated.items()
            if not tool.owner.standalone and not tool.declared.diagnostic
        }
        """The tools that may be listed for a task that does not need them."""
        self.lookalikes: dict[str, ToolCopy] = {}
        self.aliases: dict[str, SimTool] = {}
        """Where servers run as several systems, the tool of record for each plain name."""

    @property
    def tool_names(self) -> list[str]:
        """Return the names by which a rule can select a tool."""
        return [*self.tools, *self.aliases]

    @property
    def server_names(self) -> set[str]:
        return {*self.servers, *(tool.server for tool in self.tools.values())}

    @cached_property
    def with_lookalikes(self) -> Toolbox:
        """Return a toolbox with look-alikes too."""
        if self.lookalikes:
            return self
        return self.with_copies(lookalikes_of(list(self.distractors.values())))

    def with_copies(self, copies: Iterable[ToolCopy]) -> Toolbox:
        """Return a toolbox with these too, except those whose name is taken or too long."""
        wider = copy(self)
        vars(wider).pop("with_lookalikes", None)
        taken = self.server_names - {each.server for each in self.lookalikes.values()}
        added: dict[str, ToolCopy] = {
            each.name: each
            for each in copies
            if each.name not in self.tools
            and each.server not in taken
            and PORTABLE_NAME.fullmatch(each.name)
        }
        wider.lookalikes = self.lookalikes | added
        wider.tools, wider.simulated = self.tools | added, self.simulated | added
        wider.servers = self.servers | {each.server: each.owner for each in added.values()}
        return wider

    def with_external(self, external: Mapping[str, Tool], needed: Collection[str]) -> Toolbox:
        """Return a toolbox with other backends' tools too.

        Their servers replace simulated servers of the same name, except for the `needed` tools.
        """
        servers = {tool.server for tool in external.values()}
        wider = copy(self)
        vars(wider).pop("with_lookalikes", None)
        wider.simulated = kept = {
            name: tool
            for name, tool in self.simulated.items()
            if name in needed or (tool.server not in servers and name not in external)
        }
        wider.distractors = {name: tool for name, tool in self.distractors.items() if name in kept}
        wider.tools = {**kept, **external}
        return wider

    def with_own(self, own: Mapping[str, SimTool]) -> Toolbox:
        """Return a toolbox with the simulated tools that a task brings along."""
        if not own:
            return self
        wider = copy(self)
        vars(wider).pop("with_lookalikes", None)
        wider.tools, wider.simulated = self.tools | {**own}, self.simulated | {**own}
        wider.servers = self.servers | {tool.server: tool.owner for tool in own.values()}
        return wider

    def with_aliases(self) -> Toolbox:
        """Return a toolbox in which a tool of record can also be found by its plain name."""
        wider = copy(self)
        wider.tools, wider.simulated = self.tools | self.aliases, self.simulated | self.aliases
        return wider

    def get(self, name: str) -> SimTool:
        """Return a simulated tool, or raise an error that suggests the nearest name."""
        if name not in self.simulated:
            raise ScenarioError(f'no tool is named "{name}"; {did_you_mean(name, self.simulated)}')
        return self.simulated[name]

    def with_partners(self, name: str) -> list[str]:
        """Return a tool's name with those of its fallbacks, its batch forms and its read-back."""
        read_back = self.get(name).traits.read_back
        alternatives = [*self.fallbacks.get(name, ()), *self.batches.get(name, ())]
        return [name, *alternatives, *([read_back] if read_back else [])]

    def _add(self, tool: SimTool) -> None:
        if self.simulated.setdefault(tool.name, tool) is not tool:
            raise ScenarioError(f'two tools are named "{tool.name}"')
        declared = tool.declared
        for original, index in (
            (declared.fallback_for, self.fallbacks),
            (declared.batch_of, self.batches),
        ):
            if original:
                index[original] = (*index.get(original, ()), tool.name)


def find_flaws(toolbox: Toolbox, names: Iterable[str]) -> Iterator[str]:
    """Yield a line for each flaw that shows without a call, in these tools and their servers."""
    tools = [toolbox.get(name) for name in names]
    for server in dict.fromkeys(tool.owner for tool in tools):
        for needed in server.depends_on:
            if needed not in toolbox.servers:
                advice = did_you_mean(needed, toolbox.servers)
                yield f'server {server.name}: depends_on: no server is named "{needed}"; {advice}'
    for tool in tools:
        for flaw in (*_check_schemas(tool), *_check_partners(tool, toolbox)):
            yield f"tool {tool.name}: {flaw}"


def _check_schemas(tool: SimTool) -> Iterator[str]:
    if inspect.iscoroutinefunction(tool.method):
        yield "it must be a plain `def`; a tool that takes time yields seconds, and returns Slow"
    annotated = tool.method.__annotations__
    bare = [f'its argument "{name}"' for name in tool.parameters if name not in annotated]
    bare += [] if "return" in annotated else ["what it returns"]
    yield from (f"{each} needs a type annotation" for each in bare)
    if bare:
        return
    try:
        schemas = tool.input_schema, tool.output_schema
    except Exception as error:
        yield f"its annotations give no JSON Schema: {format_one_line(error)}"
        return
    if any(schema.get("type") != "object" for schema in schemas):
        yield "it must return a Record, since a reply is a JSON object"


def _check_partners(tool: SimTool, toolbox: Toolbox) -> Iterator[str]:
    named = {
        "read_back": tool.traits.read_back,
        "fallback_for": tool.declared.fallback_for,
        "batch_of": tool.declared.batch_of,
    }
    for key, name in named.items():
        if name is None:
            continue
        partner = toolbox.tools.get(name)
        if partner is None:
            yield f'{key}: no tool is named "{name}"; {did_you_mean(name, toolbox.tools)}'
        elif key == "read_back" and partner.traits.writes:
            yield f"{key}: {name} must be a read"
        elif key == "read_back" and (lacking := sorted(partner.required - tool.required)):
            yield f'{key}: {name} requires "{lacking[0]}", which this tool does not'
        elif key == "fallback_for" and partner.parameters != tool.parameters:
            yield f"{key}: it must take the same arguments as {name}"
