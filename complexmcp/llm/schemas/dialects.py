"""What each provider takes. Gemini's is its SDK's `Schema`; the others' is their strict mode."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from complexmcp.errors import did_you_mean
from complexmcp.llm.schemas.inlining import MAX_NESTING, SchemaError
from complexmcp.llm.schemas.keywords import BOUNDS, COUNTS, Schema, words


@dataclass(frozen=True, slots=True)
class Dialect:
    name_pattern: str
    keeps: frozenset[str]
    """The keywords that a converted schema may have."""
    rejects: Callable[[str], bool]
    """Whether a keyword is known to be refused. One merely in doubt is neither kept nor this."""
    values: Mapping[str, Callable[[Any], bool]]
    """For a keyword that is kept with some values only."""
    strict: bool = False
    """Every value needs a type, and every object a closed list of properties."""
    all_required: bool = False
    recursive: bool = True
    max_levels: int = MAX_NESTING
    max_counts: Mapping[str, int] = field(default_factory=dict)

    def can_say(self, keyword: str, value: Any) -> bool:
        return keyword in self.keeps and (keyword not in self.values or self.values[keyword](value))

    def needs_text(self, alternative: Schema, level: int) -> bool:
        """Whether such a value, inside `level` objects, can only travel as JSON in a string."""
        if not self.strict:
            return False
        if alternative.get("type") == "object" or "properties" in alternative:
            free_form = not alternative.get("properties") and not _is_closed(alternative)
            return free_form or level >= self.max_levels
        if alternative.get("type") == "array" or "items" in alternative:
            return alternative.get("items", True) in ({}, True)
        return "type" not in alternative


def _is_closed(schema: Schema) -> bool:
    return schema.get("additionalProperties") is False and "patternProperties" not in schema


def _are_scalars(values: list[Any]) -> bool:
    return not any(isinstance(value, dict | list) for value in values)


_COMMON = words("type title description enum format items properties required anyOf")
_FORMATS = words("date-time time date duration email hostname ipv4 ipv6 uuid")
_CONDITIONS = words("not if then else dependentRequired dependentSchemas")
_GEMINI = _COMMON | COUNTS | words("default example minimum maximum pattern propertyOrdering")

_DIALECTS = {
    "gemini": Dialect(
        name_pattern=r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}",
        keeps=_GEMINI,
        rejects=lambda keyword: keyword not in _GEMINI | {"nullable", "additionalProperties"},
        values={
            "enum": lambda values: all(isinstance(value, str) for value in values),
            "format": words("date-time int32 int64 float double").__contains__,
        },
    ),
    "openai": Dialect(
        name_pattern=r"[A-Za-z0-9_-]{1,64}",
        keeps=_COMMON | BOUNDS | words("pattern minItems maxItems"),
        rejects=(_CONDITIONS | words("allOf oneOf")).__contains__,
        values={
            "enum": _are_scalars,
            "format": _FORMATS.__contains__,
            "pattern": lambda pattern: not re.search(r"\(\?<?[=!]", pattern),
        },
        strict=True,
        all_required=True,
        max_levels=10,
        max_counts={"properties": 5000, "enum values": 1000},
    ),
    "anthropic": Dialect(
        name_pattern=r"[A-Za-z0-9_-]{1,128}",
        keeps=_COMMON | words("default minItems"),
        rejects=(BOUNDS | words("oneOf not minLength maxLength maxItems")).__contains__,
        values={
            "enum": _are_scalars,
            "format": (_FORMATS | {"uri"}).__contains__,
            "minItems": lambda count: count <= 1,
        },
        strict=True,
        recursive=False,
        max_counts={"optional properties": 24, "unions": 16},
    ),
}
PROVIDERS = tuple(_DIALECTS)


def dialect_of(provider: str) -> Dialect:
    """`google` is Gemini too, as in a model's name."""
    if dialect := _DIALECTS.get("gemini" if provider == "google" else provider):
        return dialect
    raise SchemaError(f"unknown provider {provider!r}; {did_you_mean(provider, PROVIDERS)}")
