"""This module defines and parses the options that several commands share."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from complexmcp.api.resolve import resolve_scenario, with_changes
from complexmcp.core.errors import ScenarioError, errors_from
from complexmcp.core.values import MAX_DEPTH
from complexmcp.runner.compiled import CompiledScenario
from complexmcp.runner.memory import dump_memory
from complexmcp.scenario.load import parse_yaml
from complexmcp.scenario.model import Campaign

MAX_MEMORY_INPUT_BYTES = 60_000_000
"""The largest memory fits in this even if every character is escaped."""
_MAX_MEMORY_GROWTH = 100
"""Escapes and indentation may make a memory this many times as long as its compact JSON."""

ScenarioArgument = Annotated[
    str,
    typer.Argument(
        help="A name from 'complexmcp list scenarios', a YAML file, or inline YAML or JSON."
    ),
]
StoredRunArgument = Annotated[
    Path, typer.Argument(metavar="out", help="The folder of a stored run.")
]
SeedOption = Annotated[int, typer.Option(help="Fixes the task, the world and the faults.")]
ToolsOption = Annotated[int | None, typer.Option(help="How many tools are listed.")]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else.")]
ForeignCodeFlag = Annotated[
    bool,
    typer.Option("--allow-foreign-code", help="Let an imported benchmark's own programs run."),
]
SetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Override a scenario key, such as faults[0].rate=0.3."
    ),
]
MemoryOption = Annotated[
    str | None,
    typer.Option(metavar="JSON", help="The memory that the agent starts with, or - to read it."),
]

AGENT_HELP = (
    "A name from 'complexmcp list agents', file.py:Class, cmd:PROGRAM, "
    "llm (with --model) or llm:PROVIDER:NAME,KEY=VALUE."
)

AgentOption = Annotated[str, typer.Option("--agent", metavar="AGENT", help=AGENT_HELP)]
ModelOption = Annotated[
    str | None, typer.Option(metavar="PROVIDER:NAME", help="The model behind --agent llm.")
]
BaseUrlOption = Annotated[
    str | None, typer.Option(metavar="URL", help="Where the model is served.")
]
DesignOption = Annotated[
    str | None, typer.Option(help="function-calling (the default), react, retrieval or team.")
]
LlmOption = Annotated[
    list[str] | None,
    typer.Option(
        "--llm", metavar="KEY=VALUE", help="Another setting, such as temperature=0. Repeatable."
    ),
]


def import_from_here() -> None:
    """Look for the user's modules in the current folder too, as `python -m` does."""
    sys.path.append(str(Path.cwd()))


def compile_scenario(
    scenario: str, assignments: list[str] | None, allow_foreign_code: bool = False
) -> CompiledScenario:
    """Compile a scenario argument, with its `--set` assignments applied."""
    import_from_here()
    compiled = resolve_scenario(scenario, allow_foreign_code=allow_foreign_code)
    return with_changes(compiled, dict(map(parse_assignment, assignments or ())))


def parse_assignment(text: str) -> tuple[str, object]:
    """Parse the `KEY=VALUE` of a `--set`."""
    key, equals, value = text.partition("=")
    if not equals:
        raise ScenarioError(f'--set: expected KEY=VALUE, not "{text}"')
    with errors_from(f"--set {key}"):
        return key.strip(), parse_yaml(value, key)


def parse_memory(text: str | None, compiled: CompiledScenario) -> str | None:
    """Parse a `--memory`, which is a JSON object, or `-` for one on standard input."""
    if text is None:
        return None
    allowed = (compiled.scenario.campaign or Campaign()).memory_bytes
    most = min(_MAX_MEMORY_GROWTH * allowed, MAX_MEMORY_INPUT_BYTES)
    given = sys.stdin.buffer.read(most + 1) if text == "-" else text
    if len(given) > most:
        raise ScenarioError(
            f"--memory: it takes over {most:,} bytes, and campaign.memory_bytes allows {allowed:,}"
        )
    try:
        memory = json.loads(given)
    except RecursionError:
        raise ScenarioError(f"--memory: the memory is nested more than {MAX_DEPTH} deep") from None
    except ValueError as error:
        raise ScenarioError(f"--memory: expected a JSON object ({error})") from None
    try:
        return dump_memory(memory, compiled.scenario)
    except ValueError as problem:
        raise ScenarioError(f"--memory: {problem}") from None


def expand_agents(
    agents: Sequence[str],
    model: str | None,
    base_url: str | None,
    design: str | None,
    settings: Sequence[str] | None,
) -> list[str]:
    """Return the agents with the model options written into each `llm` agent's text.

    A setting in the agent's own text takes precedence.
    """
    if malformed := [each for each in settings or () if "=" not in each]:
        raise ScenarioError(f'--llm: expected KEY=VALUE, not "{malformed[0]}"')
    named = {"base_url": base_url, "design": design}
    shared = [*(f"{key}={value}" for key, value in named.items() if value), *(settings or ())]
    if ("llm" in agents) != bool(model):
        raise ScenarioError("--agent llm and --model go together, as in --model openai:NAME")
    full = [f"llm:{model}" if agent == "llm" else agent for agent in agents]
    if shared and not any(agent.startswith("llm:") for agent in full):
        raise ScenarioError("--base-url, --design and --llm are for --agent llm")
    return [_add_settings(shared, agent) if agent.startswith("llm:") else agent for agent in full]


def _add_settings(shared: Sequence[str], agent: str) -> str:
    name, *own = agent.split(",", 1)
    return ",".join([name, *shared, *own])
