"""The server entries of a Claude Desktop, Cursor, VS Code or mcp-chat file."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from complexmcp.errors import ScenarioError
from complexmcp.scenario.mcp_servers import OTHER_SPELLINGS, InlineServers, ServerEntry
from complexmcp.scenario.section import explain, unknown
from complexmcp.values import Json
from complexmcp.wire.json5_file import read_json5

_KEYS = ("mcpServers", "servers", "mcp_servers")
_KNOWN = {*ServerEntry.model_fields, *OTHER_SPELLINGS}


def workspace_of(file: Path) -> Path:
    folder = file.absolute().parent
    return folder.parent if folder.name in (".vscode", ".cursor") else folder


def read_servers(file: Path, only: Sequence[str] | None = None) -> InlineServers:
    """A server that is not chosen is not checked. One marked `disabled` is taken only by name."""
    entries = _entries(read_json5(file))
    for name in only or ():
        if name not in entries:
            raise ScenarioError(unknown("server", name, entries))
    chosen = only or [name for name, entry in entries.items() if not _is_disabled(entry)]
    if not chosen:
        raise ScenarioError("it lists no server that is enabled")
    try:
        return InlineServers.model_validate({name: _ours(entries[name]) for name in chosen})
    except ValidationError as invalid:
        raise ScenarioError(explain(invalid)) from None


def _entries(config: Json) -> dict[str, Json]:
    if isinstance(config, dict):
        for key in _KEYS:
            if isinstance(entries := config.get(key), dict):
                return entries
        if "mcp" in config:  # VS Code's settings.json
            return _entries(config["mcp"])
    raise ScenarioError('expected servers by name under "mcpServers", "servers" or "mcp_servers"')


def _is_disabled(entry: Json) -> bool:
    return isinstance(entry, dict) and entry.get("disabled") is True


def _ours(entry: Json) -> Json:
    """Each client adds keys of its own, such as `autoApprove`, which say nothing to us."""
    if not isinstance(entry, dict):
        return entry
    return {key: value for key, value in entry.items() if key in _KNOWN}
