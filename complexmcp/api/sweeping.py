"""`sweep`."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from complexmcp.api.agents import AgentLike, resolve_agents
from complexmcp.api.results import Results
from complexmcp.api.running import MetricsLike, whole_number
from complexmcp.api.scenarios import ScenarioLike, resolve_scenario, with_changes
from complexmcp.episode.setup import Setup
from complexmcp.errors import ScenarioError
from complexmcp.experiments.budget import Budget
from complexmcp.experiments.grid import FAULT_FREE, Grid, Variant
from complexmcp.scenario.mcp_servers import HIDDEN
from complexmcp.scoring.metrics import named
from complexmcp.store.database import Store
from complexmcp.store.rows import Key, cell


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
    from complexmcp.experiments.sweep import fill, header_of

    setup = resolve_scenario(scenario, allow_foreign_code=allow_foreign_code)
    if vary and "tools" in vary and tools is not None:
        raise ScenarioError("tools: give the counts in tools= or in vary=, not in both")
    if not isinstance(seeds, Iterable):
        raise ScenarioError(f"seeds: expected the seeds themselves, such as range({seeds})")
    counts = tools if isinstance(tools, Iterable) else [tools]
    grid = Grid(
        variants=list(_variants(setup, vary or {}, fault_free)),
        seeds=list(dict.fromkeys(whole_number("seeds", seed) for seed in seeds)),
        tools=list(dict.fromkeys(n if n is None else whole_number("tools", n) for n in counts)),
        entrants=resolve_agents(agents),
        trials=max(0, whole_number("trials", trials)),
        collectors=named(metrics),
    )
    if not len(grid):
        raise ScenarioError("a sweep needs at least one agent, seed, tool count, trial and value")
    for variant in grid.variants:
        variant.setup.check_needs()
    budget = Budget(usd=budget_usd, tokens=budget_tokens)
    store = Store(None if out is None else Path(out).expanduser())
    store.begin(header_of(grid, setup.scenario))
    with _progress_bar(len(grid), progress) as advance:
        fill(store, grid, workers, concurrency, budget, advance)
    return Results(store, _within(grid))


def _variants(setup: Setup, vary: Mapping[str, object], fault_free: bool) -> Iterator[Variant]:
    axes = {key: _axis(key, values) for key, values in vary.items()}
    for combination in product(*axes.values()):
        values = dict(zip(axes, combination, strict=True))
        varied = with_changes(setup, values)
        if any(HIDDEN in flag for flag in varied.arguments[len(setup.arguments) :]):
            raise ScenarioError("vary: its values are stored, so write env and headers as ${NAME}")
        yield Variant(values, varied)
        if fault_free:
            yield Variant(values | {FAULT_FREE: True}, with_changes(varied, {"faults": []}))


def _axis(key: str, values: object) -> list[Any]:
    """A varied key's values, each once."""
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise ScenarioError(f"vary: {key}: expected a list of values, such as [{values!r}]")
    return list({cell(value): value for value in values}.values())


def _within(grid: Grid) -> Callable[[Key], bool]:
    """A folder may hold more than this call asked for."""
    seeds = set(grid.seeds)
    cells = {grid.key(point)._replace(seed=0) for point in replace(grid, seeds=[0])}
    return lambda key: key.seed in seeds and key._replace(seed=0) in cells


@contextmanager
def _progress_bar(total: int, wanted: bool | None) -> Iterator[Callable[[int], None]]:
    if not (sys.stderr.isatty() or "ipykernel" in sys.modules if wanted is None else wanted):
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    # In a notebook the bar is drawn as text, since rich's own would need ipywidgets.
    in_notebook = "ipykernel" in sys.modules
    console = Console(
        stderr=not in_notebook, force_jupyter=False, force_terminal=in_notebook or None
    )
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console) as bar:
        task = bar.add_task("Episodes", total=total)
        yield lambda count: bar.advance(task, count)
