"""From whatever names a scenario to a ready `Setup`."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeAlias

from complexmcp.episode.imports import Import
from complexmcp.episode.setup import Setup, errors_from
from complexmcp.errors import ScenarioError
from complexmcp.scenario.imported import Imported
from complexmcp.scenario.mcp_servers import HIDDEN
from complexmcp.scenario.model import Scenario, as_data
from complexmcp.scenario.reading import from_data, overridden, read_bytes
from complexmcp.scenario.section import unknown
from complexmcp.scenario.written import Written
from complexmcp.scenario.yaml_text import MAX_FILE_BYTES, parse_yaml
from complexmcp.tasks.catalogue import Catalogue, extended, installed
from complexmcp.values import canonical, snapshot
from complexmcp.wire.mounting import connect

ScenarioLike: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | Scenario | Setup


@dataclass(eq=False, frozen=True, slots=True)
class Reading:
    """A scenario that has not yet met its catalogue. `origin` and `arguments` are as in `Setup`."""

    scenario: Scenario
    origin: str
    arguments: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class _Importer:
    allow_foreign_code: bool

    def read(self, entry: Imported, scenario: Scenario) -> list[Import]:
        from complexmcp.imported.importer import import_tasks

        return import_tasks(entry, scenario, self.allow_foreign_code)


def resolve_scenario(given: ScenarioLike, *, allow_foreign_code: bool = False) -> Setup:
    """Takes a bundled name, a path, a dict, a `Scenario`, or a dict written as JSON or YAML."""
    if isinstance(given, Setup) and not allow_foreign_code:
        return given
    reading = read_scenario(given)
    # A checkout, and the variables that its tasks need, may change between two calls.
    imports = any(isinstance(each, Imported) for each in reading.scenario.tasks)
    set_up = _set_up.__wrapped__ if imports else _set_up
    catalogue = _catalogue_of(reading.scenario, reading.origin)
    return set_up(reading, catalogue, allow_foreign_code is True)


def read_scenario(given: ScenarioLike) -> Reading:
    if isinstance(given, Setup):
        return Reading(given.scenario, given.origin, given.arguments)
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
        part
        for key, value in changes.items()
        for part in ("--set", f"{key}={_shown(scenario, key, value)}")
    ]
    catalogue = _catalogue_of(scenario, setup.origin)
    arguments = (*setup.arguments, *flags)
    return Setup(scenario, catalogue, setup.origin, arguments, setup.connect, setup.importer)


def _shown(scenario: Scenario, key: str, value: object) -> str:
    """The value that a key was set to, without any secret of a real server's."""
    saved: Any = as_data(scenario)
    for part in re.findall(r"[^.\[\]]+", key):
        saved = saved[int(part)] if isinstance(saved, list) else (saved or {}).get(part)
    return canonical(saved if HIDDEN in canonical(saved) else value)


def _catalogue_of(scenario: Scenario, origin: str) -> Catalogue:
    if not scenario.catalogues:
        return installed()
    with errors_from(f"{origin}: catalogues"):
        return extended(scenario.catalogues)


@lru_cache(maxsize=128)
def _set_up(reading: Reading, catalogue: Catalogue, allow_foreign_code: bool) -> Setup:
    importer = _Importer(allow_foreign_code)
    return Setup(reading.scenario, catalogue, reading.origin, reading.arguments, connect, importer)


@lru_cache(maxsize=64)
def _of_model(scenario: Scenario) -> Reading:
    origin = "scenario" if scenario.name == "custom" else f"scenario {scenario.name}"
    return Reading(scenario, origin, (canonical(as_data(scenario)),))


@lru_cache(maxsize=64)
def _of_json(text: str) -> Reading:
    with errors_from("scenario"):
        scenario = from_data(json.loads(text))
    return _of_model(scenario)


@lru_cache(maxsize=64)
def _bundled(name: str) -> Reading:
    path = installed().scenarios[name]
    return _of_text(read_bytes(path), path.parent, path.name, name)


def _of_file(path: Path) -> Reading:
    if not path.suffix and not os.path.exists(path):  # noqa: PTH110 (which raises on a long name)
        if str(path) in installed().recipes:
            raise ScenarioError(f"{path} is a task; as a scenario, write '{{tasks: {path}}}'")
        raise ScenarioError(unknown("scenario", str(path), installed().scenarios))
    if path.suffix == ".py":
        advice = f"write '{{catalogues: {path}, tasks: YOUR-TASK}}'"
        raise ScenarioError(f"{path} is Python; to use its servers and tasks, {advice}")
    with errors_from(str(path)):
        text = read_bytes(path)
    return _of_text(text, path.parent, str(path), str(path))


@lru_cache(maxsize=64)
def _of_text(text: bytes, folder: Path, origin: str, argument: str) -> Reading:
    """Its files are joined to its folder, so that the `Scenario` can be run without the YAML."""
    with errors_from(origin):
        scenario = from_data(parse_yaml(text), Path(origin).stem)
    sources = tuple(
        str(folder / Path(each).expanduser()) if each.endswith(".py") else each
        for each in scenario.catalogues
    )
    joined = {
        "catalogues": sources,
        "mcp_servers": scenario.mcp_servers and scenario.mcp_servers.within(folder),
        "tasks": tuple(
            t.within(folder) if isinstance(t, Written | Imported) else t for t in scenario.tasks
        ),
    }
    return Reading(scenario.model_copy(update=joined), origin, (argument,))
