"""`--agent`, and the options that say which model `--agent llm` is."""

from collections.abc import Sequence
from typing import Annotated

import typer

from complexmcp.errors import ScenarioError

AGENT_HELP = (
    "A baseline's name, file.py:Class, cmd:PROGRAM, llm (with --model) "
    "or llm:PROVIDER:NAME,KEY=VALUE."
)

AgentOption = Annotated[str, typer.Option(help=AGENT_HELP)]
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


def spelled_out(
    agents: Sequence[str],
    model: str | None,
    base_url: str | None,
    design: str | None,
    settings: Sequence[str] | None,
) -> list[str]:
    """The options apply to every model's agent, unless its own text says otherwise."""
    if malformed := [each for each in settings or () if "=" not in each]:
        raise ScenarioError(f'--llm: expected KEY=VALUE, not "{malformed[0]}"')
    named = {"base_url": base_url, "design": design}
    shared = [*(f"{key}={value}" for key, value in named.items() if value), *(settings or ())]
    if ("llm" in agents) != bool(model):
        raise ScenarioError("--agent llm and --model go together, as in --model openai:NAME")
    full = [f"llm:{model}" if agent == "llm" else agent for agent in agents]
    if shared and not any(agent.startswith("llm:") for agent in full):
        raise ScenarioError("--base-url, --design and --llm are for --agent llm")
    return [_with(shared, agent) if agent.startswith("llm:") else agent for agent in full]


def _with(shared: Sequence[str], agent: str) -> str:
    name, *own = agent.split(",", 1)
    return ",".join([name, *shared, *own])
