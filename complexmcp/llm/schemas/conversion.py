"""Rewrite a tool's input schema for a provider."""

import difflib
import json
from collections.abc import Collection, Mapping
from typing import Any

from complexmcp.llm.schemas.alternatives import alternatives, as_one_object, with_required_named
from complexmcp.llm.schemas.dialects import Dialect, dialect_of
from complexmcp.llm.schemas.inlining import DEPTH, Allowance, inlined
from complexmcp.llm.schemas.keywords import ANNOTATIONS, Schema, described, noted

_NULL = {"type": "null"}


def convert_schema(
    schema: Mapping[str, Any], provider: str = "gemini", *, depth: int = DEPTH
) -> dict[str, Any]:
    """A new schema that `gemini`, or `openai` or `anthropic` in strict mode, takes.

    A recursive reference is followed `depth` times. A constraint that the provider cannot take
    moves into the description. Pass the model's arguments through `restore_arguments`.
    """
    converter = _Converter(dialect_of(provider))
    converted = converter.whole(inlined(schema, depth))
    return dict(json.loads(json.dumps(converted)))  # So that no two parts are one object.


def schema_diff(name: str, before: Mapping[str, Any], after: Mapping[str, Any]) -> str:
    """A unified diff of a tool's schema, which is empty if only the keys' order differs."""
    old, new = (
        json.dumps(schema, indent=2, sort_keys=True, ensure_ascii=False).split("\n")
        for schema in (before, after)
    )
    return "\n".join(difflib.unified_diff(old, new, name, f"{name} (converted)", lineterm=""))


class _Converter:
    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._allowance = Allowance()

    def whole(self, schema: Schema) -> Schema:
        return self._structured(as_one_object(schema, self._allowance), 0)

    def _value(self, schema: Schema | bool, level: int, *, or_null: bool = False) -> Schema:
        about, rest = _split(schema if isinstance(schema, dict) else {"allOf": [schema]})
        found = [self._alternative(each, level) for each in alternatives(rest, self._allowance)]
        found = [*{json.dumps(each, sort_keys=True): each for each in found}.values()]
        found = found or [described(_NULL, "No value is valid here.")]
        about = self._sayable(about)
        if len(found) == 1:
            own, only = _split(found[0])
            about, found = described(own | about, own.get("description", "")), [only]
        if or_null and not any(each.get("type") == "null" for each in found):
            found.append(_NULL)
        return (found[0] if len(found) == 1 else {"anyOf": found}) | about

    def _alternative(self, schema: Schema, level: int) -> Schema:
        schema = with_required_named(schema)
        if not self._dialect.needs_text(schema, level):
            return self._structured(schema, level)
        about, shape = _split(schema)
        text = described(self._sayable(about), "Write this value as JSON, inside a string.")
        return {"type": "string"} | noted(text, shape)

    def _structured(self, given: Schema, level: int) -> Schema:
        schema = dict(given)
        if self._dialect.strict:
            schema.setdefault("type", "object" if "properties" in schema else "array")
        closing = self._dialect.strict and schema["type"] == "object"
        if closing or schema.get("additionalProperties") in (True, False, {}):
            schema.pop("additionalProperties", None)
        if closing:
            schema.pop("patternProperties", None)
            schema.setdefault("properties", {})
        if schema.get("type") == "array" or "items" in schema:
            schema["items"] = self._value(schema.get("items", {}), level)
        if "properties" in schema:
            schema |= self._properties(schema["properties"], schema.get("required", []), level + 1)
        return self._sayable(schema) | ({"additionalProperties": False} if closing else {})

    def _properties(self, given: Schema, required: Collection[str], level: int) -> Schema:
        forced = self._dialect.all_required
        properties = {
            name: self._value(part, level, or_null=forced and name not in required)
            for name, part in given.items()
        }
        return {"properties": properties} | ({"required": [*properties]} if forced else {})

    def _sayable(self, schema: Schema) -> Schema:
        kept = {key: value for key, value in schema.items() if self._dialect.can_say(key, value)}
        return noted(kept, {key: value for key, value in schema.items() if key not in kept})


def _split(schema: Schema) -> tuple[Schema, Schema]:
    """What only informs, and what constrains."""
    about = {key: value for key, value in schema.items() if key in ANNOTATIONS}
    return about, {key: value for key, value in schema.items() if key not in about}
