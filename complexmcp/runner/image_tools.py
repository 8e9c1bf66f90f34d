"""This module finds the simulated tools that return images, by their declared replies."""

from collections.abc import Callable
from dataclasses import is_dataclass
from functools import lru_cache
from typing import Any, get_args, get_type_hints

from pydantic import BaseModel

from complexmcp.core.images import Image
from complexmcp.sim.simulation import EpisodeConfig
from complexmcp.world.tools import SimTool


def find_image_tool(config: EpisodeConfig) -> str | None:
    """Return the first of the task's own tools that returns images, if any does."""
    for name in config.task.simulated_tools:
        tool = config.selection.toolbox.tools[name]
        if isinstance(tool, SimTool) and _returns_images(tool.method):
            return tool.plain_name
    return None


@lru_cache(maxsize=4096)
def _returns_images(method: Callable[..., Any]) -> bool:
    return _holds_image(get_type_hints(method).get("return"))


def _holds_image(hint: object) -> bool:
    if isinstance(hint, type) and issubclass(hint, BaseModel):
        return any(_holds_image(field.annotation) for field in hint.model_fields.values())
    if hint is not Image and is_dataclass(hint):
        return any(map(_holds_image, get_type_hints(hint).values()))
    return hint is Image or any(map(_holds_image, get_args(hint)))
