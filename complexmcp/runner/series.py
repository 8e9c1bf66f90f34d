"""A series holds one campaign's tasks in order, each with the records from which it starts."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from threading import Lock
from typing import Any

from complexmcp.core.caching import CACHED_SEEDS
from complexmcp.core.errors import ScenarioError, ToolError
from complexmcp.core.values import canonical
from complexmcp.runner.source import SourceContext, TaskSource
from complexmcp.scenario.model import Campaign, Scenario
from complexmcp.tasks.catalogue import Catalogue
from complexmcp.tasks.task import Step, Task
from complexmcp.world.state import World
from complexmcp.world.tables import InitialState

MAX_DRAWS = 200
"""How often an episode's task is drawn before its source counts as used up."""
COMPARED_DRAWS = 12
"""How many draws are searched for a task that repeats none of the earlier episodes' reads."""


class Series:
    """A series makes a seed's tasks one after another, so that no request or answer repeats.

    A source that is None takes its turn, but its tasks depend on no others, and none on them.
    """

    def __init__(
        self, seed: int, sources: Sequence[TaskSource[Any] | None], context: SourceContext
    ) -> None:
        self._seed, self._sources, self._context = seed, sources, context
        self._company = context.initial_state(seed)
        self._episodes: list[tuple[InitialState, Task | None]] = []
        self._asked: set[str] = set()
        """The requests and the answers so far."""
        self._calls: set[tuple[str, str, str]] = set()
        self._used_up: set[TaskSource[Any]] = set()
        self._lock = Lock()

    def __getitem__(self, episode: int) -> tuple[InitialState, Task | None]:
        with self._lock:
            while len(self._episodes) <= episode:
                self._episodes.append(self._make_next(len(self._episodes)))
            return self._episodes[episode]

    def _make_next(self, episode: int) -> tuple[InitialState, Task | None]:
        """Make an episode's task. A source that is used up passes its turn to the next."""
        turn = (self._seed + episode) % len(self._sources)
        if self._sources[turn] is None:
            return self._company.for_episode(episode), None
        for source in filter(None, (*self._sources[turn:], *self._sources[:turn])):
            if source not in self._used_up and (drawn := [*self._draw(source, episode)]):
                seeded, task = min(drawn, key=lambda each: self._count_known_reads(each[1]))
                self._asked.update(_list_asked(task))
                self._calls.update(map(_describe_call, task.steps))
                self._carry(seeded, task)
                return seeded, task
            self._used_up.add(source)
        names = dict.fromkeys(each.name or "the generator" for each in filter(None, self._sources))
        raise ScenarioError(
            f"campaign: seed {self._seed}, episode {episode}: no new request with a new answer is "
            f"left in {', '.join(names)}; run fewer episodes, or add {{generate: {{steps: N}}}} "
            "or other recipes to tasks"
        )

    def _draw(self, source: TaskSource[Any], episode: int) -> Iterator[tuple[InitialState, Task]]:
        """Yield new tasks, until one repeats no read or enough have been compared."""
        has_any = False
        for attempt in range(MAX_DRAWS):
            if has_any and attempt >= COMPARED_DRAWS:
                return
            seeded = self._company.for_episode(episode, attempt)
            try:
                task = source.make_task(self._seed, replace(self._context, seeded=seeded))
            except ScenarioError:
                if not (seeded.carried or attempt):
                    raise
                continue  # Earlier episodes may have used up the records that it needs.
            if self._asked.isdisjoint(_list_asked(task)):
                has_any = True
                yield seeded, task
                if not any(self._count_known_reads(task)):
                    return

    def _count_known_reads(self, task: Task) -> tuple[int, int]:
        """Count the reads whose replies an earlier episode had: those for the answer, and all.

        The former matter most, since to skip a read that a later step needs costs planning.
        """
        reads = (step for step in task.steps if not step.traits.writes)
        known = {step.id for step in reads if _describe_call(step) in self._calls}
        return len(known - {edge.producer for edge in task.edges}), len(known)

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


def _list_asked(task: Task) -> tuple[str, str]:
    return task.description, canonical(task.expected_answer)


def _describe_call(step: Step) -> tuple[str, str, str]:
    return step.tool, step.arguments_json, step.reply_json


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
                f"campaign: tasks[{place}] is always the same, and a campaign repeats no "
                f"request; run at most as many episodes as there are tasks, which is {len(cycle)}"
            )
