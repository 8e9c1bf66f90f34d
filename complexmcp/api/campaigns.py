"""This module defines `campaign`."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from complexmcp.api.progress import show_progress
from complexmcp.api.resolve import (
    AgentLike,
    ScenarioLike,
    resolve_agents,
    resolve_scenario,
    with_changes,
)
from complexmcp.api.results import Results
from complexmcp.api.running import MetricsLike, list_seeds, list_tool_counts, to_int
from complexmcp.core.errors import ScenarioError
from complexmcp.experiments.campaign import EPISODE, add_controls, list_rounds, mark_controls
from complexmcp.experiments.grid import Grid, Variant
from complexmcp.experiments.sweep import Budget, build_header, check_grid, run_missing
from complexmcp.runner.compiled import CompiledScenario
from complexmcp.scenario.model import MAX_EPISODES
from complexmcp.scoring.metrics import metrics_by_name
from complexmcp.store.database import Store


def campaign(
    scenario: ScenarioLike,
    *,
    agents: Iterable[AgentLike] | Mapping[str, AgentLike],
    seeds: Iterable[int],
    episodes: int,
    out: str | os.PathLike[str] | None = None,
    control: bool = True,
    tools: int | Iterable[int] | None = None,
    metrics: MetricsLike = (),
    workers: Any = None,
    concurrency: int | None = None,
    budget_usd: float | None = None,
    budget_tokens: int | None = None,
    progress: bool | None = None,
    allow_foreign_code: bool = False,
) -> Results:
    """Run each agent through a series of tasks on every seed, keeping its `memory` between them.

    The results have an `episode` column, from 0. A campaign stops at an episode that gets no
    score. The arguments that are not listed here are those of `sweep`.

    Args:
        scenario: Its `campaign` key sets the quirks. Without that key there are none.
        seeds: Each draws one company, with its quirks and its tasks.
        episodes: How many tasks a campaign has.
        out: A folder to store the run in. The same call again resumes it, and one with more
            episodes, seeds or agents extends it.
        control: Also run each agent with its memory wiped before every episode, under the label
            `<label> (wiped)`.
    """
    compiled = _with_campaign(resolve_scenario(scenario, allow_foreign_code=allow_foreign_code))
    if isinstance(episodes, bool) or not 1 <= to_int("episodes", episodes) <= MAX_EPISODES:
        raise ScenarioError(f"episodes: expected from 1 to {MAX_EPISODES:,}, not {episodes}")
    grid = Grid(
        variants=[
            Variant({EPISODE: number}, with_changes(compiled, {"campaign.episode": number}))
            for number in range(episodes)
        ],
        seeds=list_seeds(seeds),
        tools=list_tool_counts(tools),
        agent_specs=add_controls(resolve_agents(agents), control),
        trials=1,
        extra_metrics=metrics_by_name(metrics),
    )
    if not len(grid):
        raise ScenarioError("a campaign needs at least one agent, seed and tool count")
    if EPISODE in grid.extra_metrics:
        raise ScenarioError(f'metrics: "{EPISODE}" is a column of a campaign; choose another name')
    check_grid(grid)
    budget = Budget(usd=budget_usd, tokens=budget_tokens)
    store = Store(None if out is None else Path(out).expanduser())
    store.begin(mark_controls(build_header(grid, compiled.scenario)))
    with show_progress(len(grid), progress) as advance:
        run_missing(store, grid, workers, concurrency, budget, advance, list_rounds)
    return Results(store, grid.make_key_filter())


def _with_campaign(compiled: CompiledScenario) -> CompiledScenario:
    """Return the scenario with a `campaign` key. One that had none gets no quirks."""
    if not (given := compiled.scenario.campaign):
        return with_changes(compiled, {"campaign": {"quirks": [], "coincidences": 0}})
    if given.episode:
        raise ScenarioError(
            f"{compiled.origin}: campaign.episode: a campaign starts at episode 0, so leave it out"
        )
    return compiled
