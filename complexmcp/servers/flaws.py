"""What is wrong with servers' declarations, as far as that shows without calling a tool."""

import inspect
from collections.abc import Iterable, Iterator

from complexmcp.errors import did_you_mean
from complexmcp.servers.toolbox import Toolbox
from complexmcp.servers.tools import Tool
from complexmcp.user_code import one_line


def flaws(toolbox: Toolbox, names: Iterable[str]) -> Iterator[str]:
    """A line for each flaw of the tools with these names, and of their servers."""
    tools = [toolbox.tools[name] for name in names]
    for server in dict.fromkeys(tool.owner for tool in tools):
        for needed in server.depends_on:
            if needed not in toolbox.servers:
                advice = did_you_mean(needed, toolbox.servers)
                yield f'server {server.name}: depends_on: no server is named "{needed}"; {advice}'
    for tool in tools:
        for flaw in (*_of_schemas(tool), *_of_partners(tool, toolbox)):
            yield f"tool {tool.name}: {flaw}"


def _of_schemas(tool: Tool) -> Iterator[str]:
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
        yield f"its annotations give no JSON Schema: {one_line(error)}"
        return
    if any(schema.get("type") != "object" for schema in schemas):
        yield "it must return a Record, since a reply is a JSON object"


def _of_partners(tool: Tool, toolbox: Toolbox) -> Iterator[str]:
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
