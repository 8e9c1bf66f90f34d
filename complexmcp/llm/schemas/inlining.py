"""A schema as one tree: no references, no older drafts' spellings, no malformed keywords."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any
from urllib.parse import unquote

from complexmcp.errors import ScenarioError
from complexmcp.llm.schemas import keywords
from complexmcp.llm.schemas.keywords import ANNOTATIONS, Schema, described, noted

DEPTH = 3
"""How many times a recursive reference is followed along one path."""
MAX_PARTS = 20_000
MAX_NESTING = 64
_CHARACTERS_A_PART = 200
_BOOKKEEPING = keywords.DEFINITIONS | keywords.words("$schema $id $anchor $comment discriminator")


class SchemaError(ScenarioError):
    """A schema that cannot be converted."""


class Allowance:
    """References and unions multiply, so a small schema can stand for an enormous one."""

    def __init__(self) -> None:
        self._left = MAX_PARTS

    def spend(self, parts: int = 1) -> None:
        self._left -= parts
        if self._left < 0:
            raise SchemaError(
                f"the schema grows past {MAX_PARTS:,} parts as its references and unions are "
                "written out; simplify it, or lower the depth if it is recursive"
            )


def inlined(schema: Mapping[str, Any], depth: int = DEPTH) -> Schema:
    """A copy that shares nothing with the original."""
    if not isinstance(schema, Mapping):
        raise SchemaError(f"a tool's schema must be a JSON object, not {type(schema).__name__}")
    if depth < 1:
        raise SchemaError(f"depth must be at least 1, not {depth}")
    root = dict(schema)
    return _Inliner(root, depth).expand(root, ("#",), 0)


def target_of(reference: str, root: Schema) -> Schema | bool:
    """What a JSON pointer into the schema itself leads to. Nothing is ever fetched."""
    start, *steps = unquote(reference).split("/")
    if start != "#":
        raise SchemaError(f"$ref {reference!r} is not a pointer into this schema, like '#/$defs/x'")
    found: Any = root
    for step in steps:
        if isinstance(found, list):
            found = {str(at): item for at, item in enumerate(found)}
        name = step.replace("~1", "/").replace("~0", "~")
        found = found.get(name) if isinstance(found, dict) else None
    if not isinstance(found, dict | bool):
        raise SchemaError(f"$ref {reference!r} points to no schema")
    return found


class _Inliner:
    def __init__(self, root: Schema, depth: int) -> None:
        self._root = root
        self._depth = depth
        self._allowance = Allowance()

    def expand(self, given: Schema | bool, followed: tuple[str, ...], nesting: int) -> Schema:
        self._allowance.spend()
        if nesting > MAX_NESTING:
            raise SchemaError(f"the schema is nested more than {MAX_NESTING} deep")
        if isinstance(given, bool):
            return {} if given else {"not": {}}

        def inner(part: Schema | bool) -> Schema:
            return self.expand(part, followed, nesting + 1)

        schema: Schema = {}
        malformed = {}
        for key, value in _modernised(given).items():
            if not keywords.well_formed(key, value):
                malformed[key] = self._copy(value)
            elif key in keywords.HOLD_NAMED:
                schema[key] = {name: inner(part) for name, part in value.items()}
            elif key in keywords.HOLD_LIST:
                schema[key] = [*map(inner, value)]
            elif key in keywords.HOLD_ONE and isinstance(value, dict):
                schema[key] = inner(value)
            else:
                schema[key] = self._copy(value)
        if "$ref" in schema:
            schema = _beside(self._follow(schema.pop("$ref"), followed, nesting), schema)
        return noted(schema, {key: value for key, value in malformed.items() if value is not None})

    def _follow(self, reference: str, followed: tuple[str, ...], nesting: int) -> Schema:
        target = target_of(reference, self._root)
        if followed.count(reference) < self._depth or isinstance(target, bool):
            return self.expand(target, (*followed, reference), nesting + 1)
        outline = self.expand({"type": target.get("type")}, followed, nesting)
        return described(outline, "Recursive: shaped like the level that encloses it.")

    def _copy(self, value: Any) -> Any:
        self._allowance.spend(len(str(value)) // _CHARACTERS_A_PART)
        return deepcopy(value)


def _beside(target: Schema, siblings: Schema) -> Schema:
    if siblings.keys() <= ANNOTATIONS:
        return target | siblings
    return siblings | {"allOf": [target, *siblings.get("allOf", [])]}


def _modernised(given: Schema) -> Schema:
    """Draft 4's exclusive flags and draft 7's tuples, as the 2020 draft spells them."""
    schema = {key: value for key, value in given.items() if key not in _BOOKKEEPING}
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema["items"]
        schema["items"] = schema.pop("additionalItems", True)
    return schema
