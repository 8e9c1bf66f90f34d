"""What a model is told of a tool."""

import json
from dataclasses import dataclass
from typing import Any, Protocol


class Spec(Protocol):
    """A `ToolSpec` is one, and so is a `PlainSpec`."""

    @property
    def name(self) -> str: ...
    @property
    def description(self) -> str: ...
    @property
    def input_schema(self) -> dict[str, Any]: ...


@dataclass(frozen=True, slots=True)
class PlainSpec:
    name: str
    description: str
    input_schema: dict[str, Any]


def schema_text(spec: Spec) -> str:
    return json.dumps(spec.input_schema, ensure_ascii=False, separators=(",", ":"))
