"""This module defines `complexmcp rate`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from complexmcp.api import rating
from complexmcp.cli.sweep import catch_sweep_warnings, exit_if_interrupted
from complexmcp.store.records import read_level
from complexmcp.terminal.options import (
    AgentOption,
    BaseUrlOption,
    DesignOption,
    JsonFlag,
    LlmOption,
    ModelOption,
    ScenarioArgument,
    SetOption,
    compile_scenario,
    expand_agents,
)
from complexmcp.terminal.output import print_json, print_table, printable


def rate(
    scenario: ScenarioArgument,
    agent: AgentOption,
    episodes: Annotated[int, typer.Option(min=1, help="How many episodes to play.")] = 40,
    max_level: Annotated[int, typer.Option(help="The highest level to play.")] = rating.MAX_LEVEL,
    model: ModelOption = None,
    base_url: BaseUrlOption = None,
    design: DesignOption = None,
    llm_settings: LlmOption = None,
    assignments: SetOption = None,
    out: Annotated[Path | None, typer.Option(help="A folder to store and resume the run.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Find the level of jobs at which an agent passes half the time."""
    (agent,) = expand_agents([agent], model, base_url, design, llm_settings)
    compiled = compile_scenario(scenario, assignments)
    with exit_if_interrupted(out), redirect_stdout(sys.stderr), catch_sweep_warnings():
        found = rating.rate(compiled, agent=agent, episodes=episodes, out=out, max_level=max_level)
    levels = _count_by_level(found)
    if as_json:
        names = ("agent", "level", "low", "high", "passed", "counted")
        figures = {name: getattr(found, name) for name in names}
        print_json(figures | {"levels": levels, "message": str(found)})
        return
    print_table(list(levels[0]), [[*map(str, row.values())] for row in levels], right="0123")
    print(f"\n{printable(str(found))}")


def _count_by_level(found: rating.Rating) -> list[dict[str, int]]:
    df = found.results.df
    outcomes = df["success"].astype(float).where(df["feasible"])
    table = outcomes.groupby(df["tier"].map(read_level)).agg(["size", "count", "sum"])
    return [
        {"level": level, "episodes": played, "counted": counted, "passed": int(passed)}
        for level, played, counted, passed in table.itertuples(name=None)
    ]
