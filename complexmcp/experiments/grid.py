"""The episodes of a sweep: every combination of its axes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

from complexmcp.episode.entrant import Entrant
from complexmcp.episode.play import Outcome
from complexmcp.episode.running import run_episode
from complexmcp.episode.setup import Setup
from complexmcp.scoring.collectors import Collector
from complexmcp.store.rows import Key, Record, record_of
from complexmcp.trace import End, EndedBy
from complexmcp.values import canonical

FAULT_FREE = "fault_free"
"""The column that marks the twin of an episode, run on the same seed with no faults."""


@dataclass(frozen=True, slots=True)
class Variant:
    """The scenario with one value for each varied key."""

    values: Mapping[str, Any]
    setup: Setup

    @property
    def key(self) -> str:
        return canonical(self.values)


class Point(NamedTuple):
    """One episode. `variant` and `entrant` are places in the grid's lists."""

    variant: int
    seed: int
    tools: int | None
    entrant: int
    trial: int


@dataclass(frozen=True, slots=True)
class Grid:
    """It can be sent to another process with cloudpickle."""

    variants: Sequence[Variant]
    seeds: Sequence[int]
    tools: Sequence[int | None]
    entrants: Sequence[Entrant]
    trials: int
    collectors: Mapping[str, Collector]

    def __len__(self) -> int:
        axes = len(self.variants) * len(self.seeds) * len(self.tools)
        return axes * len(self.entrants) * self.trials

    def __iter__(self) -> Iterator[Point]:
        """Seed by seed, so that each task and its proof are worked out once."""
        variants, entrants = range(len(self.variants)), range(len(self.entrants))
        for seed in self.seeds:
            for variant, *rest in product(variants, self.tools, entrants, range(self.trials)):
                yield Point(variant, seed, *rest)  # type: ignore[arg-type]

    def key(self, point: Point) -> Key:
        variant, label = self.variants[point.variant], self.entrants[point.entrant].label
        tools = point.tools or variant.setup.scenario.tools or 0
        return Key(variant.key, point.seed, tools, canonical(label), point.trial)

    def run(self, point: Point) -> Record:
        return self._record(point, None)

    def lose(self, point: Point, ended_by: EndedBy, error: str | None) -> Record:
        """The record of an episode that left no trace, since its worker did not survive it."""
        return self._record(point, Outcome([End(0.0, 1, ended_by)], None, error))

    def _record(self, point: Point, outcome: Outcome | None) -> Record:
        variant, entrant = self.variants[point.variant], self.entrants[point.entrant]
        episode = run_episode(
            variant.setup, entrant, point.seed, point.tools, self.collectors, outcome
        )
        return record_of(episode, self.key(point), variant.values)
