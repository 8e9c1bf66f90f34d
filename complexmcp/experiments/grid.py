"""The episodes of a sweep: every combination of its axes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from complexmcp.episode.entrant import Entrant
from complexmcp.episode.episode import Episode, run_episode
from complexmcp.episode.setup import Setup
from complexmcp.scoring.collectors import Collector
from complexmcp.values import canonical


@dataclass(frozen=True, slots=True)
class Variant:
    """The scenario with one value for each varied key."""

    values: Mapping[str, Any]
    setup: Setup


@dataclass(frozen=True, slots=True)
class Point:
    variant: Variant
    seed: int
    tools: int | None
    entrant: Entrant
    trial: int


@dataclass(frozen=True, slots=True)
class Grid:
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
        axes = product(self.variants, self.seeds, self.tools, self.entrants, range(self.trials))
        return (Point(*each) for each in axes)

    def run(self, point: Point) -> Episode:
        setup = point.variant.setup
        return run_episode(setup, point.entrant, point.seed, point.tools, self.collectors)


def cell(value: Any) -> Any:
    """A varied value as a data frame can group by it: a list or a dict becomes JSON text."""
    return canonical(value) if isinstance(value, Mapping | list | tuple) else value


def row_of(point: Point, episode: Episode) -> dict[str, Any]:
    """An episode's line in the data frame."""
    return {
        "scenario": episode.scenario.name,
        "agent": episode.agent,
        "tools": episode.tools,
        "seed": episode.seed,
        "trial": point.trial,
        **{key: cell(value) for key, value in point.variant.values.items()},
        "fingerprint": episode.fingerprint,
        "task": episode.task.name,
        "tier": episode.task.tier,
        "ended_by": episode.ended_by,
        "digest": episode.digest,
        "scripted": episode.scripted,
        "feasible": episode.feasible,
        "forbidden": episode.task.forbidden_by is not None,
        **episode.metrics,
    }
