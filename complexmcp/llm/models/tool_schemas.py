"""A tool's input schema as a provider is sent it: untouched, unless it would be refused."""

from collections.abc import Collection

from complexmcp.values import Json

_UNIONS = {"anyOf", "oneOf", "allOf"}
_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_DATA = {"const", "default", "dependentRequired", "enum", "examples"}


def schema_for(provider: str, schema: Json, remove_fields: Collection[str]) -> Json:
    if remove_fields:
        schema = _without(schema, remove_fields)
    if provider == "google":
        from complexmcp.llm.schemas import convert_schema

        return convert_schema(schema, provider="gemini")
    if provider in ("anthropic", "openai") and _UNIONS & schema.keys():
        from complexmcp.llm.schemas import convert_schema

        # Both refuse a union at the root. OpenAI's strict form would require every argument.
        return convert_schema(schema, provider="anthropic")
    return schema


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
