"""This module defines `run`, `arun`, `make_task` and `sweep`."""

import asyncio
import operator
import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any, TypeAlias

from complexmcp.api.progress import show_progress
from complexmcp.api.resolve import (
    AgentLike,
    ScenarioLike,
    resolve_agent,
    resolve_agents,
    resolve_scenario,
    with_changes,
)
from complexmcp.api.results import Results
from complexmcp.core.errors import ScenarioError
from complexmcp.experiments.grid import FAULT_FREE, Grid, Variant
from complexmcp.experiments.sweep import Budget, build_header, check_grid, run_missing
from complexmcp.runner.compiled import CompiledScenario
from complexmcp.runner.episode import Episode
from complexmcp.runner.run import run_episode
from complexmcp.scenario.mcp_servers import HIDDEN
from complexmcp.scoring.metrics import Metric, metrics_by_name
from complexmcp.store.database import Store
from complexmcp.store.records import to_cell
from complexmcp.tasks.task import Task

MetricsLike: TypeAlias = Iterable[Metric] | Mapping[str, Metric]


def run(
    scenario: ScenarioLike,
    *,
    agent: AgentLike,
    seed: int = 0,
    tools: int | None = None,
    metrics: MetricsLike = (),
    allow_foreign_code: bool = False,
) -> Episode:
    """Run one agent on one seed. This works inside a running event loop too, as in Jupyter.

    Args:
        scenario: A bundled name, a path, a dict or a `Scenario`.
        agent: A baseline's name, `"file.py:Class"`, or a callable from a registry to an agent.
        seed: Fixes the task, the world, the latencies and the faults.
        tools: How many tools are listed at the start. The default is the scenario's.
        metrics: Your own metrics, as functions of the episode's `Review`.
        allow_foreign_code: Let an imported benchmark's own Python programs run, as you.
    """
    size = None if tools is None else to_int("tools", tools)
    compiled = resolve_scenario(scenario, allow_foreign_code=allow_foreign_code)
    agent_spec = resolve_agent(agent)
    return run_episode(compiled, agent_spec, to_int("seed", seed), size, metrics_by_name(metrics))


async def arun(
    scenario: ScenarioLike,
    *,
    agent: AgentLike,
    seed: int = 0,
    tools: int | None = None,
    metrics: MetricsLike = (),
    allow_foreign_code: bool = False,
) -> Episode:
    """Do what `run` does, leaving the caller's event loop free meanwhile."""
    return await asyncio.to_thread(
        run,
        scenario,
        agent=agent,
        seed=seed,
        tools=tools,
        metrics=metrics,
        allow_foreign_code=allow_foreign_code,
    )


def make_task(scenario: ScenarioLike, *, seed: int = 0, tools: int | None = None) -> Task:
    """Return the task that `run` would set. It is the same for any `tools` and any faults."""
    compiled = resolve_scenario(scenario)
    size = compiled.scenario.tools if tools is None else to_int("tools", tools)
    seed = to_int("seed", seed)
    task = compiled.config(seed, size).task
    return compiled.described_task(seed) if compiled.source(seed).is_custom else task


def sweep(
    scenario: ScenarioLike,
    *,
    agents: Iterable[AgentLike] | Mapping[str, AgentLike],
    seeds: Iterable[int],
    tools: int | Iterable[int] | None = None,
    trials: int = 1,
    vary: Mapping[str, Iterable[Any]] | None = None,
    fault_free: bool = False,
    metrics: MetricsLike = (),
    out: str | os.PathLike[str] | None = None,
    workers: Any = None,
    concurrency: int | None = None,
    budget_usd: float | None = None,
    budget_tokens: int | None = None,
    progress: bool | None = None,
    allow_foreign_code: bool = False,
) -> Results:
    """Run every agent on every seed, at every tool count.

    Args:
        agents: A list, or a dict from labels to agents.
        trials: How often each episode is run, with the same task and the same faults.
        vary: Further axes, from scenario keys such as `faults[0].rate` to their values.
        fault_free: Also run each episode without its faults, for `Results.fault_cost`.
        out: A folder to store the run in. The same call again resumes it.
        workers: A number of processes (by default one a core), 0 to stay in this one, or a Dask
            client or its scheduler's address.
        concurrency: How many episodes a worker runs at once, for agents that wait on a model.
        budget_usd: Once this call has spent so much, it starts no further episode, and warns.
        budget_tokens: The same, in input and output tokens.
        progress: Whether to show a progress bar. By default, in a terminal or a notebook.
        allow_foreign_code: Let an imported benchmark's own Python programs run, as you.
    """
    compiled = resolve_scenario(scenario, allow_foreign_code=allow_foreign_code)
    if vary and "tools" in vary and tools is not None:
        raise ScenarioError("tools: give the counts in tools= or in vary=, not in both")
    grid = Grid(
        variants=list(_build_variants(compiled, vary or {}, fault_free)),
        seeds=list_seeds(seeds),
        tools=list_tool_counts(tools),
        agent_specs=resolve_agents(agents),
        trials=max(0, to_int("trials", trials)),
        extra_metrics=metrics_by_name(metrics),
    )
    if not len(grid):
        raise ScenarioError("a sweep needs at least one agent, seed, tool count, trial and value")
    check_grid(grid)
    budget = Budget(usd=budget_usd, tokens=budget_tokens)
    store = Store(None if out is None else Path(out).expanduser())
    store.begin(build_header(grid, compiled.scenario))
    with show_progress(len(grid), progress) as advance:
        run_missing(store, grid, workers, concurrency, budget, advance)
    return Results(store, grid.make_key_filter())


def list_seeds(seeds: Iterable[int]) -> list[int]:
    if not isinstance(seeds, Iterable):
        raise ScenarioError(f"seeds: expected the seeds themselves, such as range({seeds})")
    return list(dict.fromkeys(to_int("seeds", seed) for seed in seeds))


def list_tool_counts(tools: int | Iterable[int] | None) -> list[int | None]:
    counts = tools if isinstance(tools, Iterable) else [tools]
    return list(dict.fromkeys(n if n is None else to_int("tools", n) for n in counts))


def _build_variants(
    compiled: CompiledScenario, vary: Mapping[str, object], fault_free: bool
) -> Iterator[Variant]:
    axes = {key: _list_values(key, values) for key, values in vary.items()}
    for combination in product(*axes.values()):
        values = dict(zip(axes, combination, strict=True))
        varied = with_changes(compiled, values)
        if any(HIDDEN in flag for flag in varied.arguments[len(compiled.arguments) :]):
            raise ScenarioError("vary: its values are stored, so write env and headers as ${NAME}")
        yield Variant(values, varied)
        if fault_free:
            yield Variant(values | {FAULT_FREE: True}, with_changes(varied, {"faults": []}))


def _list_values(key: str, values: object) -> list[Any]:
    """Return a varied key's values, each once."""
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise ScenarioError(f"vary: {key}: expected a list of values, such as [{values!r}]")
    return list({to_cell(value): value for value in values}.values())


def to_int(key: str, value: Any) -> int:
    """Convert to a built-in int. Random draws hash a seed's repr, which differs for NumPy's."""
    try:
        return operator.index(value) + 0
    except TypeError:
        raise ScenarioError(f"{key}: expected a whole number, not {value!r}") from None
