"""`run`, `arun` and `make_task`."""

import asyncio
import operator
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from complexmcp.api.agents import AgentLike, resolve_agent
from complexmcp.api.scenarios import ScenarioLike, resolve_scenario
from complexmcp.episode.episode import Episode
from complexmcp.episode.running import run_episode
from complexmcp.errors import ScenarioError
from complexmcp.scoring.collectors import Collector
from complexmcp.scoring.metrics import named
from complexmcp.tasks.task import Task

MetricsLike: TypeAlias = Iterable[Collector] | Mapping[str, Collector]


def whole_number(key: str, value: Any) -> int:
    """A plain int, since NumPy's print otherwise and would key other luck."""
    try:
        return operator.index(value) + 0
    except TypeError:
        raise ScenarioError(f"{key}: expected a whole number, not {value!r}") from None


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
    size = None if tools is None else whole_number("tools", tools)
    setup = resolve_scenario(scenario, allow_foreign_code=allow_foreign_code)
    entrant = resolve_agent(agent)
    return run_episode(setup, entrant, whole_number("seed", seed), size, named(metrics))


async def arun(
    scenario: ScenarioLike,
    *,
    agent: AgentLike,
    seed: int = 0,
    tools: int | None = None,
    metrics: MetricsLike = (),
    allow_foreign_code: bool = False,
) -> Episode:
    """`run`, leaving the caller's event loop free meanwhile."""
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
    """The task that `run` would set. It is the same for any `tools` and any faults."""
    setup = resolve_scenario(scenario)
    size = setup.scenario.tools if tools is None else whole_number("tools", tools)
    return setup.stage(whole_number("seed", seed), size).task
