"""What an agent sees of a tool: its spec, its results, and news that the list has changed."""

import json
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A listed tool. Each read of a schema gives a fresh copy, which is the reader's to change."""

    name: str
    description: str
    read_only: bool
    error_handling_hints: tuple[str, ...]
    rate_limit: int | None
    """Calls a minute."""
    _input_json: str = field(repr=False)
    _output_json: str = field(repr=False)

    @property
    def input_schema(self) -> dict[str, Any]:
        return dict(json.loads(self._input_json))

    @property
    def output_schema(self) -> dict[str, Any]:
        return dict(json.loads(self._output_json))


def size_bytes(spec: ToolSpec) -> int:
    """What showing this spec to a model costs."""
    return len((spec.name + spec.description + spec._input_json + spec._output_json).encode())


@dataclass(slots=True)
class ToolResult:
    """A reply, as a client could read it off the wire: a text or HTML error has `text` alone."""

    is_error: bool
    text: str
    data: Any = None
    """A dict on success, otherwise None."""
    status: int | None = None
    retry_after_s: float | None = None
    real: Any = field(default=None, repr=False)
    """A real server's whole result as MCP shapes it, images and all, or `{"error": {...}}`."""


@dataclass(frozen=True, slots=True)
class ToolListChange:
    """What a subscriber is told: the names of the tools that came, went or changed schema."""

    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()
