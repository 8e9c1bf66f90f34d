"""What JSON Schema's keywords hold, which types they apply to, and how to say them in prose."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

Schema: TypeAlias = dict[str, Any]


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
ANNOTATIONS = words("title description default examples example deprecated readOnly writeOnly")
DEFINITIONS = words("$defs definitions")
BOUNDS = words("minimum maximum exclusiveMinimum exclusiveMaximum multipleOf")
COUNTS = words("minLength maxLength minItems maxItems minProperties maxProperties")
UNIONS = words("anyOf oneOf allOf")

HOLD_ONE = words(
    "items additionalItems additionalProperties contains propertyNames not if then else"
    " unevaluatedItems unevaluatedProperties"
)
HOLD_LIST = UNIONS | {"prefixItems"}
HOLD_NAMED = DEFINITIONS | words("properties patternProperties dependentSchemas")

OF_TYPE = {
    "string": words("minLength maxLength pattern format"),
    "integer": BOUNDS | {"format"},
    "number": BOUNDS | {"format"},
    "array": words("items prefixItems minItems maxItems uniqueItems contains"),
    "object": words(
        "properties required additionalProperties patternProperties propertyNames"
        " minProperties maxProperties dependentRequired dependentSchemas"
    ),
}


def type_of(value: object) -> str:
    if isinstance(value, float):
        return "integer" if value.is_integer() else "number"
    names = {str: "string", int: "integer", bool: "boolean", list: "array", dict: "object"}
    return names.get(type(value), "null")


def types_of(schema: Schema) -> list[str]:
    """The types that the schema names; none if it leaves the type open."""
    named = schema.get("type", [])
    return named if isinstance(named, list) else [named]


def _is_schema(value: object) -> bool:
    return isinstance(value, dict | bool)


def _is_pattern(value: Any) -> bool:
    try:
        re.compile(value)
    except (re.error, TypeError):
        return False
    return True


def _list_of(test: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list) and all(map(test, value))


def _are_named_schemas(value: object) -> bool:
    return isinstance(value, dict) and all(map(_is_schema, value.values()))


_SHAPES: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(HOLD_ONE, _is_schema),
    **dict.fromkeys(HOLD_LIST, _list_of(_is_schema)),
    **dict.fromkeys(HOLD_NAMED, _are_named_schemas),
    **dict.fromkeys(BOUNDS, lambda value: type(value) in (int, float)),
    **dict.fromkeys(COUNTS, lambda value: type_of(value) == "integer"),
    **dict.fromkeys(("title", "description", "format", "$ref"), lambda v: isinstance(v, str)),
    "enum": lambda value: isinstance(value, list),
    "pattern": _is_pattern,
    "patternProperties": lambda value: _are_named_schemas(value) and all(map(_is_pattern, value)),
    "required": _list_of(lambda name: isinstance(name, str)),
    "type": lambda value: value in TYPES or (value != [] and _list_of(TYPES.__contains__)(value)),
}


def well_formed(keyword: str, value: object) -> bool:
    return keyword not in _SHAPES or _SHAPES[keyword](value)


def parts(schema: Schema) -> Iterator[tuple[str, Schema]]:
    """The schemas directly inside this one, each with its path from here."""
    for keyword, value in schema.items():
        inside: dict[str, Any] = {}
        if keyword in HOLD_NAMED and isinstance(value, dict):
            inside = {f"{keyword}/{name}": part for name, part in value.items()}
        elif keyword in HOLD_LIST | {"items"} and isinstance(value, list):
            inside = {f"{keyword}/{at}": part for at, part in enumerate(value)}
        elif keyword in HOLD_ONE:
            inside = {keyword: value}
        yield from ((path, part) for path, part in inside.items() if isinstance(part, dict))


def described(schema: Schema, sentence: str) -> Schema:
    """The schema with a sentence added to its description, unless it already ends so."""
    before = schema.get("description", "")
    if before.endswith(sentence):
        return schema
    return {**schema, "description": f"{before} {sentence}".lstrip()}


def noted(schema: Schema, constraints: Mapping[str, Any]) -> Schema:
    """The schema with these constraints told in its description: `(multipleOf: 5)`."""
    told = [f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in constraints.items()]
    return described(schema, f"({', '.join(told)})") if told else schema
