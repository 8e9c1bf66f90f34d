"""Runs what a store still lacks of a grid."""

import platform
import warnings
from collections.abc import Callable, Iterator
from importlib.metadata import version
from typing import Any

from complexmcp.episode.setup import ENGINE_VERSION
from complexmcp.experiments.budget import Budget, BudgetSpent
from complexmcp.experiments.crashes import Crashes
from complexmcp.experiments.grid import FAULT_FREE, Grid, Point
from complexmcp.experiments.identity import identity_of
from complexmcp.experiments.workers import run_points
from complexmcp.scenario.model import Scenario, as_data
from complexmcp.store.database import Store
from complexmcp.store.header import Header

_PACKAGES = ("complexmcp", "faker", "pydantic", "simpy", "transitions")


def header_of(grid: Grid, scenario: Scenario) -> Header:
    return Header(
        scenario=as_data(scenario),
        varied=[key for key in grid.variants[0].values if key != FAULT_FREE],
        variants={each.key: as_data(each.setup.scenario) for each in grid.variants},
        catalogues={each.key: each.setup.content_fingerprint for each in grid.variants},
        engine_version=ENGINE_VERSION,
        agents={each.label: identity_of(each.factory) for each in grid.entrants},
        metrics={name: identity_of(each) for name, each in grid.collectors.items()},
        packages={"python": platform.python_version()}
        | {each: version(each) for each in _PACKAGES},
    )


def fill(
    store: Store,
    grid: Grid,
    workers: Any,
    concurrency: int | None,
    budget: Budget,
    advance: Callable[[int], None],
) -> None:
    """`advance` is told of episodes as they are stored, or are found to be there already."""

    def missing() -> Iterator[Point]:
        resuming = not store.is_empty()
        for point in grid:
            if resuming and store.has(grid.key(point)):
                advance(1)
            else:
                yield point

    points, crashes = missing(), Crashes()
    for wave in budget.waves(points):
        for records in run_points(grid, wave, workers, concurrency):
            store.add(records)
            advance(len(records))
            budget.charge(records)
            crashes.note(records)
    crashes.warn()
    if unplayed := sum(1 for _ in points):
        news = f"the budget is spent, with {unplayed} of {len(grid)} episodes not played"
        warnings.warn(news, BudgetSpent, stacklevel=3)
