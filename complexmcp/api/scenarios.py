"""From whatever names a scenario to a ready `Setup`."""

import json
import os
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeAlias

from complexmcp.episode.setup import Setup, errors_from
from complexmcp.errors import ScenarioError
from complexmcp.scenario.model import Scenario, as_data
from complexmcp.scenario.reading import (
    MAX_FILE_BYTES,
    from_data,
    overridden,
    parse_yaml,
    read_bytes,
)
from complexmcp.scenario.section import unknown
from complexmcp.tasks.catalogue import installed
from complexmcp.values import canonical, snapshot

ScenarioLike: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | Scenario


def resolve_scenario(given: ScenarioLike) -> Setup:
    """Takes a bundled name, a path, a dict, a `Scenario`, or a dict written as JSON or YAML."""
    if isinstance(given, Scenario):
        return _of_model(given)
    if isinstance(given, str) and given in installed().scenarios:
        return _bundled(given)
    if isinstance(given, str) and not given.lstrip().startswith("{"):
        given = Path(given)
    if isinstance(given, os.PathLike):
        return _of_file(Path(given).expanduser())
    if isinstance(given, dict) and (text := _as_plain_json(given)):
        return _of_json(text)
    with errors_from("scenario"):
        scenario = from_data(parse_yaml(given) if isinstance(given, str) else given)
    return _of_model(scenario)


def _as_plain_json(data: Mapping[str, Any]) -> str | None:
    """A key to cache by, which spares a loop of `run` from validating one dict over and over."""
    try:
        return snapshot(data, MAX_FILE_BYTES)
    except ValueError:
        return None


def with_changes(setup: Setup, changes: Mapping[str, Any]) -> Setup:
    """The same scenario with some keys set, as by `--set`."""
    if not changes:
        return setup
    with errors_from(setup.origin):
        scenario = overridden(setup.scenario, changes)
    flags = [
        part for key, value in changes.items() for part in ("--set", f"{key}={canonical(value)}")
    ]
    return Setup(scenario, setup.catalogue, setup.origin, (*setup.arguments, *flags))


@lru_cache(maxsize=64)
def _of_model(scenario: Scenario) -> Setup:
    origin = "scenario" if scenario.name == "custom" else f"scenario {scenario.name}"
    return Setup(scenario, installed(), origin, (canonical(as_data(scenario)),))


@lru_cache(maxsize=64)
def _of_json(text: str) -> Setup:
    with errors_from("scenario"):
        scenario = from_data(json.loads(text))
    return _of_model(scenario)


@lru_cache(maxsize=64)
def _bundled(name: str) -> Setup:
    path = installed().scenarios[name]
    return _of_text(read_bytes(path), path.name, name)


def _of_file(path: Path) -> Setup:
    if not path.suffix and not os.path.exists(path):  # noqa: PTH110 (which raises on a long name)
        raise ScenarioError(unknown("scenario", str(path), installed().scenarios))
    with errors_from(str(path)):
        text = read_bytes(path)
    return _of_text(text, str(path), str(path))


@lru_cache(maxsize=64)
def _of_text(text: bytes, origin: str, argument: str) -> Setup:
    with errors_from(origin):
        scenario = from_data(parse_yaml(text), Path(origin).stem)
    return Setup(scenario, installed(), origin, (argument,))
