"""The file that says which faults the proxy injects."""

import sys
from pathlib import Path

import complexmcp.faults  # noqa: F401 (which makes the kinds of fault known)
from complexmcp.episode.setup import errors_from
from complexmcp.errors import ScenarioError
from complexmcp.scenario.model import Scenario
from complexmcp.scenario.reading import from_data, read_bytes
from complexmcp.scenario.section import MAX_TIME_S
from complexmcp.scenario.yaml_text import parse_yaml

_TRANSPARENT = {"tasks": "none", "latency": {"min_ms": 0, "max_ms": 0}, "hints": False}
_UNLIMITED = {"calls": sys.maxsize, "time_s": MAX_TIME_S}


def read_fault_file(path: Path) -> Scenario:
    """A list of rules, or a scenario that needs no tasks, and whose defaults change nothing."""
    with errors_from(str(path)):
        data = parse_yaml(read_bytes(path))
        if isinstance(data, list):
            data = {"faults": data}
        if not isinstance(data, dict):
            raise ScenarioError('expected rules, such as "faults: [{kind: slow, rate: 0.1}]"')
        given = {key: value for key, value in data.items() if value is not None}
        if isinstance(limits := given.get("limits", {}), dict):
            stated = {key: value for key, value in limits.items() if value is not None}
            given["limits"] = _UNLIMITED | stated
        return from_data(_TRANSPARENT | given)
