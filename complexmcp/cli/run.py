"""`complexmcp run`."""

import sys
from contextlib import redirect_stdout

from complexmcp.api.agents import resolve_agent
from complexmcp.cli.agent_options import (
    AgentOption,
    BaseUrlOption,
    DesignOption,
    LlmOption,
    ModelOption,
    spelled_out,
)
from complexmcp.cli.episode_view import show_episode
from complexmcp.cli.options import (
    ForeignCodeFlag,
    JsonFlag,
    ScenarioArgument,
    SeedOption,
    SetOption,
    ToolsOption,
    setup_from,
)
from complexmcp.episode.running import run_episode


def run(
    scenario: ScenarioArgument,
    agent: AgentOption,
    seed: SeedOption = 0,
    tools: ToolsOption = None,
    model: ModelOption = None,
    base_url: BaseUrlOption = None,
    design: DesignOption = None,
    llm_settings: LlmOption = None,
    assignments: SetOption = None,
    allow_foreign_code: ForeignCodeFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Run one episode, and show its task, timeline and metrics."""
    (agent,) = spelled_out([agent], model, base_url, design, llm_settings)
    setup = setup_from(scenario, assignments, allow_foreign_code)
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        episode = run_episode(setup, resolve_agent(agent), seed, tools, {})
    show_episode(episode, as_json=as_json)
