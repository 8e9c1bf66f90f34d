"""A series holds one campaign's tasks in order, each with the records from which it starts."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from threading import Lock
from typing import Any

from complexmcp.core.errors import ScenarioError, ToolError
from complexmcp.runner.source import SourceContext, TaskSource
from complexmcp.scenario.model import Campaign, Scenario
from complexmcp.tasks.catalogue import CACHED_SEEDS, Catalogue
from complexmcp.tasks.task import Task
from complexmcp.world.state import World
from complexmcp.world.tables import InitialState

MOST_DRAWS = 200
"""How often an episode's task is drawn before its source counts as used up."""


class Series:
    """A series makes a seed's tasks one after another, each only once, so that no request repeats.

    A source that is None takes its turn, but its tasks depend on no others, and none on them.
    """

    def __init__(
        self, seed: int, sources: Sequence[TaskSource[Any] | None], context: SourceContext
    ) -> None:
        self._seed, self._sources, self._context = seed, sources, context
        self._company = context.initial_state(seed)
        self._episodes: list[tuple[InitialState, Task | None]] = []
        self._requests: set[str] = set()
        self._lock = Lock()

    def __getitem__(self, episode: int) -> tuple[InitialState, Task | None]:
        with self._lock:
            while len(self._episodes) <= episode:
                self._episodes.append(self._draw(len(self._episodes)))
            return self._episodes[episode]

    def _draw(self, episode: int) -> tuple[InitialState, Task | None]:
        source = self._sources[(self._seed + episode) % len(self._sources)]
        if source is None:
            return self._company.for_episode(episode), None
        problem = "it has no request left that an earlier episode did not make"
        for attempt in range(MOST_DRAWS):
            seeded = self._company.for_episode(episode, attempt)
            try:
                task = source.make_task(self._seed, replace(self._context, seeded=seeded))
            except ScenarioError as error:
                if not seeded.carried:
                    raise
                problem = f"earlier episodes have used up the records that it needs ({error})"
                continue
            if task.description not in self._requests:
                self._requests.add(task.description)
                self._carry(seeded, task)
                return seeded, task
        raise ScenarioError(
            f"campaign: seed {self._seed}, episode {episode}: {source.name or 'generate'}: "
            f"{problem}; run fewer episodes, list more tasks, or use generated ones"
        )

    def _carry(self, seeded: InitialState, task: Task) -> None:
        """Keep what the golden path writes for the next episode, if records carry over."""
        campaign = self._context.scenario.campaign
        if not (campaign and campaign.records == "carry"):
            return
        world = World(seeded)
        for step in task.steps:
            tool = self._context.catalogue.toolbox.get(step.tool)
            with suppress(ToolError):  # A refused call can be a step.
                tool.run(world, tool.validate(step.arguments_json))
        self._company = world.to_initial_state()


def find_series(seed: int, sources: Sequence[TaskSource[Any]], context: SourceContext) -> Series:
    """Return a seed's series, which the scenarios of all its episodes share."""
    scenario = context.scenario
    assert scenario.campaign
    drawn = tuple(each.whole if each.is_from_catalogue else None for each in sources)
    world = scenario.locale, scenario.long_new_ids, scenario.campaign.records
    return _make_series(seed, drawn, context.catalogue, *world)


@lru_cache(maxsize=CACHED_SEEDS)
def _make_series(
    seed: int,
    sources: tuple[TaskSource[Any] | None, ...],
    catalogue: Catalogue,
    locale: str,
    long_new_ids: bool,
    records: Any,
) -> Series:
    campaign = Campaign(records=records)
    bare = Scenario(tasks=("any",), locale=locale, long_new_ids=long_new_ids, campaign=campaign)
    return Series(seed, sources, SourceContext(bare, catalogue, False))


def check_series(campaign: Campaign, cycle: Sequence[tuple[int, TaskSource[Any]]]) -> None:
    """Refuse tasks that would come round a second time, or whose records cannot carry over."""
    for place, source in cycle:
        if campaign.records == "carry" and not source.is_from_catalogue:
            raise ScenarioError(
                f"campaign.records: only recipes and generated tasks can carry records over, "
                f"and tasks[{place}] is neither; use reset"
            )
        if source.is_fixed and campaign.episode >= len(cycle):
            raise ScenarioError(
                f"campaign: task {source.name} is always the same, and a campaign repeats no "
                f"request; run at most as many episodes as there are tasks, which is {len(cycle)}"
            )
