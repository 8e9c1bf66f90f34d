"""From arguments written for a converted schema back to those that the tool takes."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from complexmcp.llm.schemas.alternatives import alternatives, as_one_object, with_required_named
from complexmcp.llm.schemas.dialects import Dialect, dialect_of
from complexmcp.llm.schemas.inlining import DEPTH, Allowance, inlined
from complexmcp.llm.schemas.keywords import Schema


def restore_arguments(
    arguments: Mapping[str, Any],
    schema: Mapping[str, Any],
    provider: str = "gemini",
    *,
    depth: int = DEPTH,
) -> dict[str, Any]:
    """Drop the nulls that stand for "not given", and parse what travelled as JSON text.

    `schema` is the tool's own. What fits neither schema is left for the tool to refuse.
    """
    dialect = dialect_of(provider)
    if not dialect.strict:
        return dict(arguments)
    return _members(arguments, as_one_object(inlined(schema, depth), Allowance()), dialect, 1)


def _members(
    given: Mapping[str, Any], schema: Schema, dialect: Dialect, level: int
) -> dict[str, Any]:
    restored = {}
    for name, value in given.items():
        if name not in schema.get("properties", {}):
            restored[name] = value
            continue
        choices = _choices(schema["properties"][name])
        stands_in = (
            value is None and dialect.all_required and name not in schema.get("required", [])
        )
        if not stands_in or any(each.get("type") == "null" for each in choices):
            restored[name] = _value(value, choices, dialect, level)
    return restored


def _choices(schema: Schema | bool) -> list[Schema]:
    return [*map(with_required_named, alternatives(schema, Allowance()))]


def _value(value: Any, choices: list[Schema], dialect: Dialect, level: int) -> Any:
    if len(choices) == 1:
        return _read_as(value, choices[0], dialect, level)
    from jsonschema import Draft202012Validator  # type: ignore[import-untyped]

    # A string that could be meant either way is JSON text, or that choice could never be made.
    for choice in sorted(choices, key=lambda each: not dialect.needs_text(each, level)):
        reading = _read_as(value, choice, dialect, level)
        if Draft202012Validator(choice).is_valid(reading) and _names_all(choice, value):
            return reading
    return value


def _names_all(choice: Schema, value: Any) -> bool:
    """Converted objects are closed, so one that was written for this choice has no other key."""
    return not isinstance(value, dict) or value.keys() <= choice.get("properties", {}).keys()


def _read_as(value: Any, choice: Schema, dialect: Dialect, level: int) -> Any:
    if dialect.needs_text(choice, level):
        with suppress(TypeError, ValueError, RecursionError):
            return json.loads(value, parse_constant=int)  # int refuses NaN, which is not JSON.
    elif isinstance(value, dict):
        return _members(value, choice, dialect, level + 1)
    elif isinstance(value, list) and "items" in choice:
        choices = _choices(choice["items"])
        return [_value(item, choices, dialect, level) for item in value]
    return value
