"""A valid call on its way through a server, for faults to act on."""

from dataclasses import dataclass
from typing import Any

from complexmcp.servers.tool_error import ToolError
from complexmcp.servers.tools import Tool
from complexmcp.trace import Call


@dataclass(eq=False, slots=True)
class Exchange:
    call: Call
    tool: Tool
    arguments: dict[str, Any]
    nth: int
    """Which of this tool's valid calls it is, from 1."""
    refusal: ToolError | None = None
    """The error that the agent gets in place of a reply."""

    def refuse(self, kind: str, error: ToolError) -> None:
        self.refusal = error
        self.spoil(kind)

    def spoil(self, kind: str) -> None:
        self.call.fault = kind
        self.call.fault_hit = True
