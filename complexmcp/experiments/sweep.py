"""This module runs the episodes of a grid that a store still lacks, within a budget."""

import json
import math
import platform
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from importlib.metadata import version
from itertools import islice, product
from numbers import Real
from typing import Any

from complexmcp.core.errors import ScenarioError
from complexmcp.experiments.grid import FAULT_FREE, Grid, GridPoint
from complexmcp.experiments.identity import identity_of
from complexmcp.experiments.sweep_warnings import ErrorCounter, SweepWarning, find_unfired_rules
from complexmcp.experiments.workers import PointRunner
from complexmcp.runner.compiled import ENGINE_VERSION, CompiledScenario
from complexmcp.runner.runner import AgentSpec
from complexmcp.scenario.model import Scenario, as_data
from complexmcp.store.database import Store
from complexmcp.store.header import Header
from complexmcp.store.records import StoredEpisode

_PACKAGES = ("complexmcp", "faker", "pydantic", "simpy", "transitions")
_MAX_BATCH = 256
_SAMPLED_TASKS = 4


class BudgetSpent(SweepWarning):
    """A sweep has stopped with episodes left to run."""


class CampaignStopped(SweepWarning):
    """A campaign has stopped at an episode that got no score, since later ones need its memory."""


class Budget:
    """A budget caps what one call of a sweep spends.

    Episodes start in batches that the remainder should pay for, and a batch is always finished. So
    nothing that was paid for is thrown away, and no episode is cut short by the others' spending.
    """

    def __init__(self, *, usd: float | None, tokens: int | None) -> None:
        given = {"budget_usd": usd, "budget_tokens": tokens}
        self._left = {name: cap for name, cap in given.items() if cap is not None}
        for name, cap in self._left.items():
            if isinstance(cap, bool) or not isinstance(cap, Real) or not 0 < cap < math.inf:
                raise ScenarioError(f"{name}: expected a number above 0, not {cap!r}")
        self._highest = dict.fromkeys(self._left, 0.0)
        self._size = 1

    def split(self, points: Iterator[GridPoint]) -> Iterator[Iterable[GridPoint]]:
        """Yield batches until the budget is spent. Charge each before asking for the next."""
        if not self._left:
            yield points
            return
        while min(self._left.values()) > 0 and (batch := list(islice(points, self._size))):
            yield batch
            affordable = [self._left[name] // most for name, most in self._highest.items() if most]
            self._size = max(1, int(min(2 * self._size, _MAX_BATCH, min(affordable, default=1))))

    def charge(self, records: Iterable[StoredEpisode]) -> None:
        for record in records if self._left else ():
            row = json.loads(record.row_json)
            tokens = (row["input_tokens"] or 0) + (row["output_tokens"] or 0)
            if "budget_usd" in self._left and tokens and row["cost_usd"] is None:
                raise ScenarioError(
                    f'budget_usd: the price of "{row["agent"]}" is unknown; use budget_tokens'
                )
            amounts = {"budget_usd": row["cost_usd"] or 0, "budget_tokens": tokens}
            for name in self._left:
                self._left[name] = round(self._left[name] - amounts[name], 12)
                self._highest[name] = max(self._highest[name], amounts[name])


def check_grid(grid: Grid) -> None:
    """Refuse, before any episode runs, what this machine, an agent or a task cannot do."""
    for variant in grid.variants:
        variant.compiled.check_needs()
        for agent_spec, count in product(grid.agent_specs, grid.tools):
            agent_spec.check_tools(variant.compiled.scenario, count)
    check_tool_counts(grid)
    for variant in grid.variants:
        check_vision(variant.compiled, grid.agent_specs, grid.seeds)


def check_vision(
    compiled: CompiledScenario, agent_specs: Iterable[AgentSpec], seeds: Iterable[int]
) -> None:
    """Refuse a model that cannot see, if these seeds' tasks have a tool that returns images."""
    one_for_each_source = {compiled.turn(seed): seed for seed in seeds}.values()
    for agent_spec in agent_specs:
        agent_spec.check_vision(compiled.config(seed, None) for seed in one_for_each_source)


def check_tool_counts(grid: Grid) -> None:
    """Refuse a number of tools that does not suit some seed's task, and name one that does."""
    checked: list[tuple[CompiledScenario, list[int]]] = []
    for variant in grid.variants:
        compiled = variant.compiled
        given = (compiled.scenario.tools if count is None else count for count in grid.tools)
        counts = [count for count in given if count is not None]
        # Real servers' and custom tasks' tools can be counted only once they have been started.
        if counts and not (compiled.has_mcp_servers or FAULT_FREE in variant.values):
            checked.append((compiled, counts))
    if short := [(it, min(n)) for it, n in checked if not _fits(it, grid.seeds, min(n))]:
        needs = ((it, count, seed) for it, count in short for seed in grid.seeds)
        compiled, count, seed = max(needs, key=lambda each: _count_needed(each[0], each[2]))
        raise ScenarioError(
            f"{compiled.origin}: tools: {count} is too few; these seeds need at least "
            f"{_count_needed(compiled, seed)}, for task {compiled.task(seed).name} on seed {seed}"
        )
    for compiled, counts in checked:
        for seed in {compiled.turn(seed): seed for seed in grid.seeds}.values():
            compiled.config(seed, max(counts))  # This refuses too many.


def _fits(compiled: CompiledScenario, seeds: Iterable[int], count: int) -> bool:
    """Return whether the seeds' tasks fit in so many tools.

    Making every task here would undo the gain from workers. So an entry of `tasks` is taken on
    trust once its first few have all fitted in half the number.
    """
    sizes: dict[int, set[int]] = defaultdict(set)
    made = Counter[int]()
    for seed in seeds:
        source = compiled.turn(seed)
        if made[source] < _SAMPLED_TASKS or 2 * max(sizes[source]) > count:
            made[source] += 1
            sizes[source].add(_count_needed(compiled, seed))
            if max(sizes[source]) > count:
                return False
    return True


def _count_needed(compiled: CompiledScenario, seed: int) -> int:
    return compiled.config(seed, None).selection.size


def build_header(grid: Grid, scenario: Scenario) -> Header:
    """Return the header that a store checks before this grid may add to it."""
    return Header(
        scenario=as_data(scenario),
        varied=[key for key in grid.variants[0].values if key != FAULT_FREE],
        variants={each.key: as_data(each.compiled.scenario) for each in grid.variants},
        catalogues={each.key: each.compiled.content_fingerprint for each in grid.variants},
        engine_version=ENGINE_VERSION,
        agents={each.label: identity_of(each.factory) for each in grid.agent_specs},
        metrics={name: identity_of(each) for name, each in grid.extra_metrics.items()},
        packages={"python": platform.python_version()}
        | {each: version(each) for each in _PACKAGES},
    )


def _list_one_round(
    store: Store, grid: Grid, advance: Callable[[int], None]
) -> Iterator[Iterator[GridPoint]]:
    """Yield all the missing episodes as one round, since none depends on another."""

    def find_missing() -> Iterator[GridPoint]:
        resuming = not store.is_empty()
        for point in grid:
            if resuming and store.has(grid.key(point)):
                advance(1)
            else:
                yield point

    yield find_missing()


def run_missing(
    store: Store,
    grid: Grid,
    workers: Any,
    concurrency: int | None,
    budget: Budget,
    advance: Callable[[int], None],
    list_rounds: Callable[..., Iterator[Iterator[GridPoint]]] = _list_one_round,
) -> None:
    """Run and store the missing episodes. `advance` gets counts of those stored or found.

    Each round that `list_rounds` yields is stored before the next is asked for.
    """
    left, unaffordable = len(grid), 0

    def count_done(count: int) -> None:
        nonlocal left
        left -= count
        advance(count)

    runner, errors = PointRunner(grid, workers, concurrency), ErrorCounter()
    for points in list_rounds(store, grid, count_done):
        for batch in budget.split(points):
            for records in runner.run(batch):
                store.add(records)
                count_done(len(records))
                budget.charge(records)
                errors.add(records)
        unaffordable += sum(1 for _ in points)
    for warning in (*errors.describe(), *find_unfired_rules(store, grid)):
        warnings.warn(warning, stacklevel=3)
    not_run = f"with {left} of {len(grid)} episodes not run"
    if unaffordable:
        warnings.warn(f"the budget is spent, {not_run}", BudgetSpent, stacklevel=3)
    elif left:
        message = f"campaigns stopped where an episode got no score, {not_run}; resume to retry"
        warnings.warn(message, CampaignStopped, stacklevel=3)
