"""This module resolves what users pass to a `CompiledScenario` or an `AgentSpec`."""

import json
import os
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, TypeAlias

from complexmcp.api.agent_validation import check_agent
from complexmcp.baselines import BASELINES
from complexmcp.core.agent import AgentFactory, AgentUnderTest
from complexmcp.core.errors import ScenarioError, did_you_mean, errors_from
from complexmcp.core.user_code import load_module
from complexmcp.core.values import canonical, snapshot
from complexmcp.llm import factory as llm
from complexmcp.mcp_server.command_agent import PREFIX, Command
from complexmcp.runner.compiled import CompiledScenario
from complexmcp.runner.runner import AgentSpec
from complexmcp.scenario.load import (
    MAX_FILE_BYTES,
    apply_overrides,
    from_data,
    locate_catalogues,
    parse_yaml,
    read_bytes,
)
from complexmcp.scenario.mcp_servers import HIDDEN
from complexmcp.scenario.model import Scenario, as_data, reads_saved_files
from complexmcp.scenario.section import unknown
from complexmcp.tasks.catalogue import Catalogue, load_extended, load_installed

ScenarioLike: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | Scenario | CompiledScenario
AgentLike: TypeAlias = str | AgentFactory


@dataclass(eq=False, frozen=True)
class ParsedScenario:
    """A parsed scenario has been read, but not yet checked against its catalogue."""

    scenario: Scenario
    origin: str
    arguments: tuple[str, ...]

    @cached_property
    def is_cacheable(self) -> bool:
        """Whether it names no file or code that may change between two runs."""
        has_fixed_tasks = all(getattr(each, "is_cacheable", True) for each in self.scenario.tasks)
        return has_fixed_tasks and not reads_saved_files(self.scenario)


def resolve_scenario(given: ScenarioLike, *, allow_foreign_code: bool = False) -> CompiledScenario:
    """Compile a bundled name, a path, a dict, a `Scenario`, or a dict written as JSON or YAML."""
    if isinstance(given, CompiledScenario) and not allow_foreign_code:
        return given
    parsed = read_scenario(given)
    compile_scenario = _compile if parsed.is_cacheable else _compile.__wrapped__
    catalogue = _catalogue_of(parsed.scenario, parsed.origin)
    return compile_scenario(parsed, catalogue, allow_foreign_code is True)


def read_scenario(given: ScenarioLike) -> ParsedScenario:
    if isinstance(given, CompiledScenario):
        return ParsedScenario(given.scenario, given.origin, given.arguments)
    if isinstance(given, Scenario):
        return _read_model(given)
    if isinstance(given, str) and given in load_installed().scenarios:
        return _read_bundled(given)
    if isinstance(given, str) and not given.lstrip().startswith("{"):
        given = Path(given)
    if isinstance(given, os.PathLike):
        return _read_file(Path(given).expanduser())
    if isinstance(given, dict) and (text := _as_plain_json(given)):
        return _read_json(text)
    with errors_from("scenario"):
        scenario = from_data(parse_yaml(given) if isinstance(given, str) else given)
    return _read_model(scenario)


def with_changes(compiled: CompiledScenario, changes: Mapping[str, Any]) -> CompiledScenario:
    """Return the scenario with some keys overridden, as `--set` does."""
    if not changes:
        return compiled
    with errors_from(compiled.origin):
        scenario = apply_overrides(compiled.scenario, changes)
    flags = [
        part
        for key, value in changes.items()
        for part in ("--set", f"{key}={_format_setting(scenario, key, value)}")
    ]
    catalogue = _catalogue_of(scenario, compiled.origin)
    arguments = (*compiled.arguments, *flags)
    return CompiledScenario(
        scenario, catalogue, compiled.origin, arguments, compiled.allow_foreign_code
    )


def _format_setting(scenario: Scenario, key: str, value: object) -> str:
    """Return the value that a key was set to, with any real server's secrets hidden."""
    saved: Any = as_data(scenario)
    for part in re.findall(r"[^.\[\]]+", key):
        saved = saved[int(part)] if isinstance(saved, list) else (saved or {}).get(part)
    return canonical(saved if HIDDEN in canonical(saved) else value)


def _catalogue_of(scenario: Scenario, origin: str) -> Catalogue:
    if not scenario.catalogues:
        return load_installed()
    with errors_from(f"{origin}: catalogues"):
        return load_extended(scenario.catalogues)


@lru_cache(maxsize=128)
def _compile(
    parsed: ParsedScenario, catalogue: Catalogue, allow_foreign_code: bool
) -> CompiledScenario:
    return CompiledScenario(
        parsed.scenario, catalogue, parsed.origin, parsed.arguments, allow_foreign_code
    )


def _as_plain_json(data: Mapping[str, Any]) -> str | None:
    """Return a dict as JSON if possible, as a cache key that saves validating it on every run."""
    try:
        return snapshot(data, MAX_FILE_BYTES)
    except ValueError:
        return None


@lru_cache(maxsize=64)
def _read_model(scenario: Scenario) -> ParsedScenario:
    origin = "scenario" if scenario.name == "custom" else f"scenario {scenario.name}"
    return ParsedScenario(scenario, origin, (canonical(as_data(scenario)),))


@lru_cache(maxsize=64)
def _read_json(text: str) -> ParsedScenario:
    with errors_from("scenario"):
        scenario = from_data(json.loads(text))
    return _read_model(scenario)


@lru_cache(maxsize=64)
def _read_bundled(name: str) -> ParsedScenario:
    path = load_installed().scenarios[name]
    return _read_text(read_bytes(path), path.parent, path.name, name)


def _read_file(path: Path) -> ParsedScenario:
    if not path.suffix and not os.path.exists(path):  # noqa: PTH110 (which raises on a long name)
        if str(path) in load_installed().recipes:
            raise ScenarioError(f"{path} is a task; as a scenario, write '{{tasks: {path}}}'")
        raise ScenarioError(unknown("scenario", str(path), load_installed().scenarios))
    if path.suffix == ".py":
        advice = f"write '{{catalogues: {path}, tasks: YOUR-TASK}}'"
        raise ScenarioError(f"{path} is Python; to use its servers and tasks, {advice}")
    if path.suffix.lower() == ".bpmn":
        text = json.dumps({"tasks": [{"process": path.name}]}, ensure_ascii=False).encode()
    else:
        with errors_from(str(path)):
            text = read_bytes(path)
    return _read_text(text, path.parent, str(path), str(path))


@lru_cache(maxsize=64)
def _read_text(text: bytes, folder: Path, origin: str, argument: str) -> ParsedScenario:
    """Read a scenario, and join its paths to its folder so that it runs without the file."""
    with errors_from(origin):
        scenario = from_data(parse_yaml(text), Path(origin).stem)
    joined = {
        "catalogues": locate_catalogues(scenario, folder),
        "distractors": tuple(str(folder / Path(it).expanduser()) for it in scenario.distractors),
        "mcp_servers": scenario.mcp_servers and scenario.mcp_servers.within(folder),
        "tasks": tuple(t if isinstance(t, str) else t.within(folder) for t in scenario.tasks),
    }
    return ParsedScenario(scenario.model_copy(update=joined), origin, (argument,))


def resolve_agent(given: AgentLike, label: str | None = None) -> AgentSpec:
    """Resolve a baseline, `file.py:Class`, `module:Class`, `cmd:`, `llm:` or a callable."""
    if isinstance(given, str) and given.partition(":")[0] == "llm":
        given = llm.parse(given.partition(":")[2])
    if isinstance(given, llm.Factory):
        return AgentSpec(label or given.label, given, given.argument or "YOUR_FILE.py:agent")
    if isinstance(given, str):
        if given in BASELINES:
            return AgentSpec(label or given, BASELINES[given], given)
        if given.startswith(PREFIX):
            return AgentSpec(label or given, Command.parse(given.removeprefix(PREFIX)), given)
        factory, name = _load_agent(given), given.rpartition(":")[2]
        check_agent(factory, name)
        return AgentSpec(label or name, factory, given)
    if isinstance(given, AgentUnderTest):
        name = type(given).__name__
        raise ScenarioError(
            f"agent: pass the class {name}, not an instance; each episode makes one"
        )
    if not callable(given):
        raise ScenarioError(f"agent: expected a name or a class, not {type(given).__name__}")
    named = given.func if isinstance(given, partial) else given
    name = getattr(named, "__name__", type(named).__name__)
    check_agent(given, name)
    module, qualified = getattr(given, "__module__", ""), getattr(given, "__qualname__", "<>")
    where = _find_import_path(module, qualified, Path.cwd()) if qualified.isidentifier() else None
    return AgentSpec(label or name, given, where or f"YOUR_FILE.py:{name}")


def resolve_agents(given: Iterable[AgentLike] | Mapping[str, AgentLike]) -> list[AgentSpec]:
    if isinstance(given, Mapping):
        agent_specs = [resolve_agent(agent, str(label)) for label, agent in given.items()]
    else:
        several = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        agent_specs = [resolve_agent(agent) for agent in several]
    labels = [each.label for each in agent_specs]
    if twice := [label for label in labels if labels.count(label) > 1]:
        raise ScenarioError(
            f'agents: two are labelled "{twice[0]}"; pass a dict from labels to agents'
        )
    return agent_specs


def _load_agent(reference: str) -> AgentFactory:
    source, _, name = reference.rpartition(":")
    if reference.endswith(".py"):
        raise ScenarioError(f'agent: "{reference}" names no class; write "{reference}:MyAgent"')
    if not source:
        raise ScenarioError(
            f"agent: {unknown('agent', reference, BASELINES)} (or give file.py:Class)"
        )
    module = load_module(source)
    factory: AgentFactory | None = getattr(module, name, None)
    if not callable(factory):
        classes = [key for key, value in vars(module).items() if hasattr(value, "solve_task")]
        advice = did_you_mean(name, classes) if classes else "it defines no agent"
        raise ScenarioError(f'{source}: no agent is named "{name}"; {advice}')
    return factory


@lru_cache(maxsize=256)
def _find_import_path(module_name: str, qualified_name: str, here: Path) -> str | None:
    """Return how `--agent` names an agent, or None for one with no file, as in a notebook."""
    file = getattr(sys.modules.get(module_name), "__file__", None)
    if not file or not qualified_name.isidentifier():
        return None
    if getattr(sys.modules[module_name], "__package__", None):
        return f"{module_name}:{qualified_name}"
    path = Path(file).resolve()
    return f"{path.relative_to(here) if path.is_relative_to(here) else path}:{qualified_name}"
