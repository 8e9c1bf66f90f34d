"""Scenarios from files and plain data, and changes to their keys."""

import re
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from complexmcp.errors import ScenarioError
from complexmcp.scenario.model import Scenario, as_data
from complexmcp.scenario.yaml_text import MAX_FILE_BYTES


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
    if not re.fullmatch("[0-9]{1,9}", part) or int(part) >= len(node):
        raise ScenarioError(f'{key}: "{part}" is not a position, from 0, in a list of {len(node)}')
    return int(part)
