"""One call that a recipe made, with all that edges are later worked out from."""

from dataclasses import dataclass
from typing import Any

from complexmcp.servers.tools import Tool
from complexmcp.tasks.expressions import Expression, Ref
from complexmcp.trace import Change


@dataclass(slots=True)
class Recording:
    id: str
    tool: Tool
    arguments: dict[str, Expression]
    arguments_json: str
    sources: list[Ref]
    """The parts of earlier replies that its arguments are made from."""
    validated: dict[str, Any]
    reply_json: str
    reply: Ref
    changes: tuple[Change, ...]
    reads: set[tuple[str, str | None]]
    conditions: tuple[Ref, ...]
    """The values that decided that this call is made at all."""
    follows: tuple[str, ...]
    """The steps that the request says must come first."""
