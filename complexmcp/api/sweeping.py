"""`sweep`."""

from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any

from complexmcp.api.agents import AgentLike, resolve_agents
from complexmcp.api.results import Results
from complexmcp.api.running import MetricsLike, whole_number
from complexmcp.api.scenarios import ScenarioLike, resolve_scenario, with_changes
from complexmcp.errors import ScenarioError
from complexmcp.experiments.grid import Grid, Variant, cell, row_of
from complexmcp.scoring.metrics import named


def sweep(
    scenario: ScenarioLike,
    *,
    agents: Iterable[AgentLike] | Mapping[str, AgentLike],
    seeds: Iterable[int],
    tools: int | Iterable[int] | None = None,
    trials: int = 1,
    vary: Mapping[str, Iterable[Any]] | None = None,
    metrics: MetricsLike = (),
    progress: bool = False,
) -> Results:
    """Run every agent on every seed, at every tool count.

    Args:
        agents: A list, or a dict from labels to agents.
        trials: How often each episode is run, with the same task and the same faults.
        vary: Further axes, from scenario keys such as `faults[0].rate` to their values.
        progress: Whether to show a progress bar.
    """
    from rich.console import Console
    from rich.progress import track

    setup = resolve_scenario(scenario)
    axes = {key: _axis(key, values) for key, values in (vary or {}).items()}
    if "tools" in axes and tools is not None:
        raise ScenarioError("tools: give the counts in tools= or in vary=, not in both")
    combinations = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    if not isinstance(seeds, Iterable):
        raise ScenarioError(f"seeds: expected the seeds themselves, such as range({seeds})")
    counts = tools if isinstance(tools, Iterable) else [tools]
    grid = Grid(
        variants=[Variant(values, with_changes(setup, values)) for values in combinations],
        seeds=list(dict.fromkeys(whole_number("seeds", seed) for seed in seeds)),
        tools=list(dict.fromkeys(n if n is None else whole_number("tools", n) for n in counts)),
        entrants=resolve_agents(agents),
        trials=max(0, whole_number("trials", trials)),
        collectors=named(metrics),
    )
    if not len(grid):
        raise ScenarioError("a sweep needs at least one agent, seed, tool count, trial and value")
    points = track(grid, "Episodes", len(grid), console=Console(stderr=True)) if progress else grid
    rows = [row_of(point, grid.run(point)) for point in points]
    sized = tools is not None or setup.scenario.tools is not None
    return Results(rows, ["agent", *(["tools"] if sized and "tools" not in axes else []), *axes])


def _axis(key: str, values: object) -> list[Any]:
    """A varied key's values, each once."""
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise ScenarioError(f"vary: {key}: expected a list of values, such as [{values!r}]")
    return list({cell(value): value for value in values}.values())
