"""Agents backed by a language model. They need the `llm` extra; `convert_schema` does not."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from complexmcp.llm.factory import agent
    from complexmcp.llm.models import open_model
    from complexmcp.llm.schemas import convert_schema, lint, restore_arguments

__all__ = ["agent", "convert_schema", "lint", "open_model", "restore_arguments"]

_HOMES = {
    "agent": "factory",
    "convert_schema": "schemas",
    "lint": "schemas",
    "restore_arguments": "schemas",
    "open_model": "models",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
