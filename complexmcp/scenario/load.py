"""This module reads scenarios from YAML and plain data, and overrides their keys.

YAML is read within limits on size and depth, and no value is silently turned into another.
"""

import json
import re
from collections.abc import Mapping
from copy import deepcopy
from functools import reduce
from pathlib import Path
from typing import Any, NoReturn

from complexmcp.core.errors import ScenarioError
from complexmcp.scenario.model import Scenario, as_data

MAX_FILE_BYTES = 200_000
MAX_NESTING = 20
MAX_EXPANDED_CHARS = 400_000

_TOO_DEEP = f"it is nested more than {MAX_NESTING} deep"
_TEXT_TAG = "tag:yaml.org,2002:str"
_NON_JSON_KINDS = ("binary", "timestamp", "value")
_NO_BREAK_SPACE = "a no-break space, which YAML does not take for a space"
_TEXT_KEYS = {"after", "args", "env", "exact", "free", "headers", "id", "ids", "name", "only"}
_TEXT_KEYS |= {"pool", "read_only"}
_JSON_KEYS = {"answer", "arguments", "yields"}
"""These keys take both text and numbers, so only a value's spelling says which it is."""
_OPEN_KEYS = {"env", "headers", *_JSON_KEYS}
"""The keys nested in these are the user's own, and say nothing about their values' types."""
_SHORTEST_DECIMAL = re.compile(r"-?(0|[1-9][0-9]*)\.[0-9]*[1-9]")


def read_bytes(path: Path) -> bytes:
    """Read a file, but only far enough for `parse_yaml` to see that it is too long."""
    try:
        with path.open("rb") as file:
            return file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ScenarioError(f"cannot be read: {error.strerror}") from None


def read_large_text(path: Path, max_bytes: int) -> str:
    """Read a JSON or YAML file that a scenario names, in any encoding that JSON allows."""
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
        if len(content) > max_bytes:
            raise ScenarioError(f"it may be {max_bytes:,} bytes long at the most")
        return content.decode(json.detect_encoding(content))
    except OSError as error:
        raise ScenarioError(f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ScenarioError("not UTF-8 text; save the file as UTF-8") from None


def from_data(data: object, default_name: str = "custom") -> Scenario:
    if not isinstance(data, Mapping):
        raise ScenarioError('expected keys with values, such as "tasks: [find-file]"')
    return Scenario(**{"name": default_name} | {str(key): value for key, value in data.items()})


def locate_catalogues(scenario: Scenario, folder: Path) -> tuple[str, ...]:
    """Return a scenario's catalogues, with each file's path joined to the scenario's folder."""
    return tuple(
        str(folder / Path(each).expanduser()) if each.endswith(".py") else each
        for each in scenario.catalogues
    )


def apply_overrides(scenario: Scenario, changes: Mapping[str, Any]) -> Scenario:
    """Return a copy with new values for keys such as `limits.calls` or `faults[0].rate`."""
    data = as_data(scenario, secrets=True)
    for key, value in changes.items():
        *parents, last = re.findall(r"[^.\[\]]+", key) or [key]
        node: Any = data
        for part in parents:
            place = _subscript(node, part, key)
            node = (
                node[place]
                if isinstance(node, list)
                else node.setdefault(place, _empty_value(part))
            )
        node[_subscript(node, last, key)] = deepcopy(value)
    return from_data(data)


def _empty_value(key: str) -> object:
    return [] if key == "faults" else {}


def _subscript(node: object, part: str, key: str) -> Any:
    """Return the dict key or list index that one part of an override's key names."""
    if isinstance(node, dict):
        return part
    if not isinstance(node, list):
        raise ScenarioError(f'{key}: nothing lies inside a plain value, so there is no "{part}"')
    if not re.fullmatch("[0-9]{1,9}", part) or int(part) >= len(node):
        raise ScenarioError(f'{key}: "{part}" is not a position, from 0, in a list of {len(node)}')
    return int(part)


def parse_yaml(text: str | bytes, key: str = "") -> Any:
    """Parse YAML 1.2, which includes JSON. For a part of a scenario, `key` says which part."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    if len(text) > MAX_FILE_BYTES:
        raise ScenarioError(f"a scenario may be {MAX_FILE_BYTES:,} bytes long at the most")
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_NESTING
    try:
        if (root := yaml.compose(text)) is None:
            return None
        _NodeChecker().visit(root, reduce(_governing_key, re.findall(r"[^\W\d]\w*", key), ""), 1)
        return yaml.constructor.construct_document(root)
    except ScenarioError:
        raise
    # The parser lets Python's own errors out for mistakes such as `!!bool maybe` and `%YAML 1.3`.
    except (YAMLError, ValueError, TypeError, LookupError, OverflowError, AssertionError) as error:
        raise ScenarioError(explain_yaml_error(error, text)) from None


def explain_yaml_error(error: Exception, text: str | bytes) -> str:
    """Return the place of a mistake that the parser found in `text`, its kind, and any fix."""
    place = _position(getattr(error, "problem_mark", None))
    problem = " ".join(str(getattr(error, "problem", None) or error).split())
    if problem.startswith("maximum depth"):
        return place + _TOO_DEEP
    return f"{place}not valid YAML: {problem[:200]}{_suggest_fix(problem, text)}"


def keep_as_text(scalar: Any) -> None:
    """Make a YAML scalar text if JSON cannot spell it so, as with a date or the digits 007."""
    kind = _kind(scalar)
    if kind in _NON_JSON_KINDS or (kind == "int" and not _survives_as_a_number(scalar.value)):
        scalar.tag = _TEXT_TAG


class _NodeChecker:
    """The checker visits a document's nodes, following aliases, before any becomes a value."""

    def __init__(self) -> None:
        self._chars_left = MAX_EXPANDED_CHARS

    def visit(self, node: Any, key: str, depth: int) -> None:
        self._chars_left -= 1 + (len(node.value) if node.id == "scalar" else 0)
        if self._chars_left < 0:
            raise ScenarioError(f"its aliases expand to over {MAX_EXPANDED_CHARS:,} characters")
        if depth > MAX_NESTING:
            _refuse(node, f"{_TOO_DEEP} once its aliases are followed")
        if node.id == "scalar":
            if key == "tasks" and ":\N{NO-BREAK SPACE}" in node.value:
                _refuse(node, f"a colon is followed by {_NO_BREAK_SPACE}")
            _keep_as_written(node, key)
        elif node.id == "sequence":
            for item in node.value:
                self.visit(item, key, depth + 1)
        else:
            for name, value in node.value:
                self.visit(name, "name", depth + 1)
                if name.id != "scalar":
                    _refuse(name, "expected a key; put text that starts with { or [ in quotes")
                if key in _JSON_KEYS and _kind(value) == "null" and not value.value:
                    fix = "put text that has a comma or a # in quotes, or write null"
                    _refuse(name, f"{name.value[:80]!r} has no value; {fix}")
                self.visit(value, _governing_key(key, name.value), depth + 1)


def _governing_key(outer: str, inner: str) -> str:
    """Return the key that decides how the values under `inner` are read."""
    return outer if outer in _OPEN_KEYS else inner


def _keep_as_written(scalar: Any, key: str) -> None:
    """Keep YAML from reading 007 as 7 or 1.10 as 1.1, and from respelling a time zone."""
    kind, text = _kind(scalar), scalar.value
    if kind in _NON_JSON_KINDS:
        scalar.tag = _TEXT_TAG
    elif kind in ("int", "float") and not _survives_as_a_number(text):
        if key in _TEXT_KEYS:
            scalar.tag = _TEXT_TAG
        elif key in _JSON_KEYS and not _SHORTEST_DECIMAL.fullmatch(text):
            fix = "put text in quotes, and write a number in its plainest form, such as 7 or 1.1"
            _refuse(scalar, f"{text[:80]} could be text or a number; {fix}")
    elif not text.isascii():  # JSON writes an emoji as two escapes, which YAML leaves apart.
        scalar.value = text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def _survives_as_a_number(text: str) -> bool:
    try:
        return str(json.loads(text)) == text
    except ValueError:
        return False


def _kind(node: Any) -> str:
    return str(node.tag).rpartition(":")[2]


def _refuse(node: Any, problem: str) -> NoReturn:
    raise ScenarioError(_position(node.start_mark) + problem)


def _position(mark: Any) -> str:
    return f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""


def _suggest_fix(problem: str, text: str | bytes) -> str:
    """Return advice for the mistakes that the parser's own message does not explain."""
    if "undefined alias" in problem:
        return "; put a glob that starts with * in quotes"
    if "'\\t'" in problem:
        return "; indent with spaces, not tabs"
    if re.search("invalid (start|continuation) byte", problem):
        return "; save the file as UTF-8"
    if "'`'" in problem:
        return "; remove any Markdown fence, and put text that starts with ` in quotes"
    written = text.decode(errors="replace") if isinstance(text, bytes) else text
    if (at := written.find("\N{NO-BREAK SPACE}")) >= 0:
        line = written.count("\n", 0, at) + 1
        return f"; line {line} has {_NO_BREAK_SPACE}"
    return ""
