"""This package runs language models as agents. Only its schema functions need no `llm` extra."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from complexmcp.llm.factory import agent
    from complexmcp.llm.memory import Experience, Memory
    from complexmcp.llm.models import Model, ModelError, Reply, open_model
    from complexmcp.llm.retrieval import by_embeddings, embed
    from complexmcp.llm.schemas import SchemaError, convert_schema, lint, restore_arguments

__all__ = [
    "Experience",
    "Memory",
    "Model",
    "ModelError",
    "Reply",
    "SchemaError",
    "agent",
    "by_embeddings",
    "convert_schema",
    "embed",
    "lint",
    "open_model",
    "restore_arguments",
]

_HOMES = {
    "factory": ("agent",),
    "memory": ("Experience", "Memory"),
    "models": ("Model", "ModelError", "Reply", "open_model"),
    "retrieval": ("by_embeddings", "embed"),
    "schemas": ("SchemaError", "convert_schema", "lint", "restore_arguments"),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
