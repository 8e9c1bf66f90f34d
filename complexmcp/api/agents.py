"""From whatever names an agent to a ready `Entrant`."""

import sys
from collections.abc import Iterable, Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import TypeAlias

from complexmcp.agent import AgentFactory, AgentUnderTest
from complexmcp.baselines import BASELINES
from complexmcp.episode.entrant import Entrant
from complexmcp.errors import ScenarioError, did_you_mean
from complexmcp.llm import factory as llm
from complexmcp.scenario.section import unknown
from complexmcp.user_code import load_module
from complexmcp.wire.command_agent import PREFIX, Command

AgentLike: TypeAlias = str | AgentFactory


def resolve_agent(given: AgentLike, label: str | None = None) -> Entrant:
    """Takes a baseline's name, `file.py:Class`, `module:Class`, `cmd:`, `llm:`, or a callable."""
    if isinstance(given, str) and given.partition(":")[0] == "llm":
        given = llm.parse(given.partition(":")[2])
    if isinstance(given, llm.Factory):
        return Entrant(label or given.label, given, given.argument or "YOUR_FILE.py:agent")
    if isinstance(given, str):
        if given in BASELINES:
            return Entrant(label or given, BASELINES[given], given)
        if given.startswith(PREFIX):
            return Entrant(label or given, Command.parse(given.removeprefix(PREFIX)), given)
        factory = _load(given)
        return Entrant(label or given.rpartition(":")[2], factory, given)
    if isinstance(given, AgentUnderTest):
        name = type(given).__name__
        raise ScenarioError(
            f"agent: pass the class {name}, not an instance; each episode makes one"
        )
    if not callable(given):
        raise ScenarioError(f"agent: expected a name or a class, not {type(given).__name__}")
    named = given.func if isinstance(given, partial) else given
    name = getattr(named, "__name__", type(named).__name__)
    module, qualified = getattr(given, "__module__", ""), getattr(given, "__qualname__", "<>")
    where = _importable_as(module, qualified, Path.cwd()) if qualified.isidentifier() else None
    return Entrant(label or name, given, where or f"YOUR_FILE.py:{name}")


def resolve_agents(given: Iterable[AgentLike] | Mapping[str, AgentLike]) -> list[Entrant]:
    if isinstance(given, Mapping):
        entrants = [resolve_agent(agent, str(label)) for label, agent in given.items()]
    else:
        several = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        entrants = [resolve_agent(agent) for agent in several]
    labels = [each.label for each in entrants]
    if twice := [label for label in labels if labels.count(label) > 1]:
        raise ScenarioError(
            f'agents: two are labelled "{twice[0]}"; pass a dict from labels to agents'
        )
    return entrants


def _load(reference: str) -> AgentFactory:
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
def _importable_as(module_name: str, qualified_name: str, here: Path) -> str | None:
    """None for an agent that only this process has, such as one defined in a notebook."""
    file = getattr(sys.modules.get(module_name), "__file__", None)
    if not file or not qualified_name.isidentifier():
        return None
    if getattr(sys.modules[module_name], "__package__", None):
        return f"{module_name}:{qualified_name}"
    path = Path(file).resolve()
    return f"{path.relative_to(here) if path.is_relative_to(here) else path}:{qualified_name}"
