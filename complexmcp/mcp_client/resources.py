"""This module offers a server's resources as two tools, which meet faults and are traced."""

import json
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from mcp import Client, MCPError, types

from complexmcp.core.content import dump_mcp_model
from complexmcp.core.values import Json


@dataclass(frozen=True, slots=True)
class ResourceTool:
    """A resource tool answers a call by a request for resources."""

    description: str
    schema: dict[str, Json]
    call: Callable[[Client, Mapping[str, Any]], Awaitable[Json]]

    def describe(self, name: str) -> Json:
        """Return the tool as a server would list it."""
        return {
            "name": name,
            "description": self.description,
            "inputSchema": {"type": "object", **self.schema},
            "annotations": {"readOnlyHint": True},
        }


async def _list(client: Client, arguments: Mapping[str, Any]) -> Json:
    cursor = arguments.get("cursor") or None
    page = await client.list_resources(cursor=cursor)
    data: dict[str, Json] = {"resources": [*map(dump_mcp_model, page.resources)]}
    if page.next_cursor:
        data["next_cursor"] = page.next_cursor
    if not cursor:
        with suppress(MCPError):  # Many servers have no handler for templates.
            templates = await client.list_resource_templates()
            data["templates"] = [*map(dump_mcp_model, templates.resource_templates)]
    text = json.dumps(data, ensure_ascii=False)
    return {"content": [{"type": "text", "text": text}], "structuredContent": data}


async def _read(client: Client, arguments: Mapping[str, Any]) -> Json:
    result: types.ReadResourceResult = await client.read_resource(str(arguments.get("uri")))
    return {
        "content": [
            {"type": "resource", "resource": dump_mcp_model(each)} for each in result.contents
        ]
    }


_TOOLS = {
    "list_resources": ResourceTool(
        "List this server's resources and URI templates. Pass next_cursor as cursor for more.",
        {"properties": {"cursor": {"type": "string"}}},
        _list,
    ),
    "read_resource": ResourceTool(
        "Read one of this server's resources by its URI.",
        {"properties": {"uri": {"type": "string"}}, "required": ["uri"]},
        _read,
    ),
}


def name_resource_tools(taken: Collection[str]) -> dict[str, ResourceTool]:
    """Return the tools by name. A name that the server has taken gets `mcp_` before it."""
    named = {}
    for name, tool in _TOOLS.items():
        free = name
        while free in taken:
            free = f"mcp_{free}"
        named[free] = tool
    return named
