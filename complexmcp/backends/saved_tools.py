"""This module reads real servers' saved tool listings, whose tools serve as distractors."""

import json
from collections.abc import Iterator, Sequence
from hashlib import blake2b
from pathlib import Path

from complexmcp.backends.mcp_results import replace_lone_surrogates
from complexmcp.backends.mcp_tools import McpTool, MountedTools
from complexmcp.core.errors import ScenarioError, errors_from
from complexmcp.core.trace import ServerToolsListed
from complexmcp.core.values import MAX_DEPTH, Json, is_too_deep
from complexmcp.scenario.load import read_large_text
from complexmcp.sim.tool_list import WAIT_TOOL
from complexmcp.sim.unconnected import UnconnectedBackend

MAX_LISTING_BYTES = 20_000_000
MAX_SAVED_TOOLS = 50_000


class SavedTool(McpTool):
    """A saved tool is listed as a real server once listed it, but nothing stands behind it."""

    backend = UnconnectedBackend.name


class SavedTools:
    """This class holds the tools of some files, named as mounted tools are, and a hash of them."""

    def __init__(self, files: Sequence[str]) -> None:
        by_server: dict[str, dict[str, Json]] = {}
        count = 0
        for file in dict.fromkeys(files):
            with errors_from(f"distractors: {file}"):
                for server, tool in _read_listing(Path(file).expanduser()):
                    if (count := count + 1) > MAX_SAVED_TOOLS:
                        raise ScenarioError(f"the files may hold {MAX_SAVED_TOOLS:,} tools in all")
                    by_server.setdefault(server, {}).setdefault(tool["name"], tool)
        mounted = MountedTools([WAIT_TOOL.name])
        for server, tools in sorted(by_server.items()):
            listed = json.dumps([*tools.values()])
            mounted.update(ServerToolsListed(0, 0, server, f"{server}_", listed))
        self.tools = {
            name: SavedTool(name, each.server, each.listed) for name, each in mounted.listed.items()
        }
        content = json.dumps([[name, each.listed] for name, each in self.tools.items()])
        self.revision = blake2b(content.encode(), digest_size=8).hexdigest()


def _read_listing(path: Path) -> Iterator[tuple[str, Json]]:
    """Yield each tool with its server, which is the file's name unless the tool states one."""
    text = replace_lone_surrogates(read_large_text(path, MAX_LISTING_BYTES))
    try:
        data = json.loads(text, parse_constant=str)
    except (ValueError, RecursionError) as error:
        raise ScenarioError(f"not valid JSON: {error}") from None
    for wrapper in ("result", "tools"):
        data = data.get(wrapper, data) if isinstance(data, dict) else data
    if not (isinstance(data, list) and data):
        raise ScenarioError('expected a list of tools, or a `tools/list` reply with "tools"')
    for at, tool in enumerate(data):
        if not (isinstance(tool, dict) and isinstance(tool.get("name"), str)):
            raise ScenarioError(f'tools[{at}]: expected a tool with a "name"')
        if not isinstance(tool.setdefault("inputSchema", tool.pop("input_schema", None)), dict):
            raise ScenarioError(f'tools[{at}]: expected a tool with an "inputSchema"')
        if is_too_deep(tool):
            raise ScenarioError(f"tools[{at}]: it is nested more than {MAX_DEPTH} deep")
        yield str(tool.pop("server", None) or path.stem), tool
