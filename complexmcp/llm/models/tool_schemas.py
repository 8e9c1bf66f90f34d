"""A tool's input schema as a provider is sent it: untouched, unless it would be refused."""

from collections.abc import Collection

from complexmcp.llm.schemas import convert_schema
from complexmcp.values import Json

_UNIONS = {"anyOf", "oneOf", "allOf"}
_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_DATA = {"const", "default", "dependentRequired", "enum", "examples"}


def schema_for(provider: str, schema: Json, remove_fields: Collection[str]) -> Json:
    if remove_fields:
        schema = _without(schema, remove_fields)
    # Gemini's form is the one that has no union at its root and yet changes no argument's shape.
    refused = provider in ("anthropic", "openai") and _UNIONS & schema.keys()
    return convert_schema(schema, provider="gemini") if provider == "google" or refused else schema


def _without(schema: Json, keywords: Collection[str]) -> Json:
    """An argument that is named like a keyword stays, and so does a default's content."""
    if isinstance(schema, list):
        return [_without(each, keywords) for each in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {key: value for key, value in schema.items() if key not in keywords}
    for key, value in kept.items():
        if key in _BY_NAME and isinstance(value, dict):
            kept[key] = {name: _without(each, keywords) for name, each in value.items()}
        elif key not in _DATA:
            kept[key] = _without(value, keywords)
    return kept
