"""Scenarios from YAML, and changes to their keys."""

import re
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from complexmcp.errors import ScenarioError
from complexmcp.scenario.model import Scenario, as_data

MAX_FILE_BYTES = 200_000
MAX_NESTING = 20


def parse_yaml(text: str | bytes) -> Any:
    """YAML 1.2, which includes JSON. A key given twice is an error."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    if len(text) > MAX_FILE_BYTES:
        raise ScenarioError(f"a scenario may be {MAX_FILE_BYTES:,} bytes long at the most")
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_NESTING
    try:
        return yaml.load(text)
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        problem = " ".join(str(getattr(error, "problem", None) or error).split())
        advice = _advice(problem, text)
        raise ScenarioError(f"{place}not valid YAML: {problem[:200]}{advice}") from None


def _advice(problem: str, text: str | bytes) -> str:
    """The fix, for the slips that the parser's own words do not explain."""
    if "undefined alias" in problem:
        return "; put a glob that starts with * in quotes"
    if "'\\t'" in problem:
        return "; indent with spaces, not tabs"
    written = text.decode(errors="replace") if isinstance(text, bytes) else text
    if (at := written.find("\N{NO-BREAK SPACE}")) >= 0:
        line = written.count("\n", 0, at) + 1
        return f"; line {line} has a no-break space, which YAML does not take for a space"
    return ""


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ScenarioError(f"cannot be read: {error.strerror}") from None


def from_data(data: object, default_name: str = "custom") -> Scenario:
    if not isinstance(data, Mapping):
        raise ScenarioError('expected keys with values, such as "tasks: [find-file]"')
    return Scenario(**{"name": default_name} | {str(key): value for key, value in data.items()})


def overridden(scenario: Scenario, changes: Mapping[str, Any]) -> Scenario:
    """A copy with new values for keys such as `tools`, `limits.calls` or `faults[0].rate`."""
    data = as_data(scenario, secrets=True)
    for key, value in changes.items():
        *parents, last = re.findall(r"[^.\[\]]+", key) or [key]
        node: Any = data
        for part in parents:
            place = _place(node, part, key)
            node = node[place] if isinstance(node, list) else node.setdefault(place, _blank(part))
        node[_place(node, last, key)] = deepcopy(value)
    return from_data(data)


def _blank(key: str) -> object:
    return [] if key == "faults" else {}


def _place(node: object, part: str, key: str) -> Any:
    if isinstance(node, dict):
        return part
    if not isinstance(node, list):
        raise ScenarioError(f'{key}: nothing lies inside a plain value, so there is no "{part}"')
    if not part.isdecimal() or int(part) >= len(node):
        raise ScenarioError(f'{key}: "{part}" is not a position, from 0, in a list of {len(node)}')
    return int(part)
