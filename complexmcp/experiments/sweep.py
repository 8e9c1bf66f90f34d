"""This module runs the episodes of a grid that a store still lacks, within a budget."""

import json
import math
import platform
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from importlib.metadata import version
from itertools import islice
from numbers import Real
from typing import Any

from complexmcp.core.errors import ScenarioError
from complexmcp.experiments.grid import FAULT_FREE, Grid, GridPoint
from complexmcp.experiments.identity import identity_of
from complexmcp.experiments.sweep_warnings import ErrorCounter, SweepWarning, find_unfired_rules
from complexmcp.experiments.workers import run_points
from complexmcp.runner.compiled import ENGINE_VERSION, CompiledScenario
from complexmcp.scenario.model import Scenario, as_data
from complexmcp.store.database import Store
from complexmcp.store.header import Header
from complexmcp.store.records import StoredEpisode

_PACKAGES = ("complexmcp", "faker", "pydantic", "simpy", "transitions")
_MAX_BATCH = 256
_SAMPLED_TASKS = 4


class BudgetSpent(SweepWarning):
    """A sweep has stopped with episodes left to run."""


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

    def split(self, points: Iterator[GridPoint]) -> Iterator[Iterable[GridPoint]]:
        """Yield batches until the budget is spent. Charge each before asking for the next."""
        if not self._left:
            yield points
            return
        size = 1
        while min(self._left.values()) > 0 and (batch := list(islice(points, size))):
            yield batch
            affordable = [self._left[name] // most for name, most in self._highest.items() if most]
            size = max(1, int(min(2 * size, _MAX_BATCH, min(affordable, default=1))))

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


def run_missing(
    store: Store,
    grid: Grid,
    workers: Any,
    concurrency: int | None,
    budget: Budget,
    advance: Callable[[int], None],
) -> None:
    """Run and store the missing episodes. `advance` gets counts of those stored or found."""

    def find_missing() -> Iterator[GridPoint]:
        resuming = not store.is_empty()
        for point in grid:
            if resuming and store.has(grid.key(point)):
                advance(1)
            else:
                yield point

    points, errors = find_missing(), ErrorCounter()
    for batch in budget.split(points):
        for records in run_points(grid, batch, workers, concurrency):
            store.add(records)
            advance(len(records))
            budget.charge(records)
            errors.add(records)
    for warning in (*errors.describe(), *find_unfired_rules(store, grid)):
        warnings.warn(warning, stacklevel=3)
    if left := sum(1 for _ in points):
        message = f"the budget is spent, with {left} of {len(grid)} episodes not run"
        warnings.warn(message, BudgetSpent, stacklevel=3)
