"""What a provider would reject in a tool, found without asking it."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from complexmcp.llm.schemas import keywords
from complexmcp.llm.schemas.dialects import Dialect, dialect_of
from complexmcp.llm.schemas.inlining import SchemaError, inlined
from complexmcp.llm.schemas.keywords import Schema, types_of, well_formed


def lint(name: str, schema: Mapping[str, Any], provider: str = "gemini") -> list[str]:
    """One line for each objection, which begins with its place. Empty if there is none."""
    dialect = dialect_of(provider)
    found = []
    if not re.fullmatch(dialect.name_pattern, name):
        found.append(f"name: {name!r} does not match {dialect.name_pattern}")
    try:
        once = inlined(schema, depth=1)
        recursive = not dialect.recursive and once != inlined(schema, depth=2)
    except SchemaError as error:
        return [*found, f"#: {error}"]
    root = dict(schema)
    if root.get("type") != "object":
        found.append('#: the type must be "object"')
    for path, part in _walk(root, "#"):
        found += [f"{path}: {objection}" for objection in _objections(part, dialect)]
    if dialect.strict:
        unions = [key for key in root if key in keywords.UNIONS and not dialect.rejects(key)]
        found += [f"#: {key} is not accepted at the top" for key in unions]
    if recursive:
        found.append("#: recursion is not accepted in strict mode")
    return found + [f"#: {excess} in strict mode" for excess in _excesses(once, dialect)]


def _walk(schema: Schema, path: str) -> Iterator[tuple[str, Schema]]:
    waiting = [(path, schema)]
    while waiting:
        path, schema = waiting.pop()
        yield path, schema
        waiting += reversed([(f"{path}/{step}", part) for step, part in keywords.parts(schema)])


def _objections(schema: Schema, dialect: Dialect) -> Iterator[str]:
    mode = " in strict mode" if dialect.strict else ""
    for key, value in schema.items():
        if dialect.rejects(key):
            yield f"{key} is not accepted{mode}"
        elif not well_formed(key, value):
            yield f"{key} has a malformed value"
        elif key in ("enum", "minItems") and not dialect.can_say(key, value):
            yield f"{key} is not accepted with this value{mode}"
    if not dialect.strict:
        yield from _gemini_objections(schema)
    elif "object" in types_of(schema):
        yield from _strict_object_objections(schema, dialect)


def _gemini_objections(schema: Schema) -> Iterator[str]:
    if isinstance(schema.get("type"), list):
        yield "a list of types is not accepted"
    if schema.get("additionalProperties"):
        yield "additionalProperties is not accepted by the Developer API, unless false"


def _strict_object_objections(schema: Schema, dialect: Dialect) -> Iterator[str]:
    if schema.get("additionalProperties") is not False:
        yield "additionalProperties must be false in strict mode"
    if dialect.all_required and (optional := _optional(schema)):
        yield f"{', '.join(map(repr, optional))} must be required in strict mode"


def _optional(schema: Schema) -> list[str]:
    named, required = schema.get("properties", {}), schema.get("required", [])
    if not (well_formed("properties", named) and well_formed("required", required)):
        return []
    return [name for name in named if name not in required]


def _excesses(schema: Schema, dialect: Dialect) -> Iterator[str]:
    counts = Counter[str]()
    for _, part in _walk(schema, "#"):
        counts["properties"] += len(part.get("properties", {}))
        counts["optional properties"] += len(_optional(part))
        counts["enum values"] += len(part.get("enum", []))
        counts["unions"] += "anyOf" in part or len(types_of(part)) > 1
    counts["levels of objects"] = _levels(schema)
    for what, most in {**dialect.max_counts, "levels of objects": dialect.max_levels}.items():
        if counts[what] > most:
            yield f"{counts[what]:,} {what} are more than the {most:,} accepted"


def _levels(schema: Schema) -> int:
    below = max((_levels(part) for _, part in keywords.parts(schema)), default=0)
    return below + ("object" in types_of(schema))
