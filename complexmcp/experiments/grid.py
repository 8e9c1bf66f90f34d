"""A grid lists the episodes of a sweep: every combination of its axes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

from complexmcp.core.trace import End, EndedBy
from complexmcp.core.values import canonical
from complexmcp.runner.compiled import CompiledScenario
from complexmcp.runner.run import run_episode
from complexmcp.runner.runner import AgentSpec, RunResult
from complexmcp.scoring.metrics import Metric
from complexmcp.store.records import Key, StoredEpisode, pack_episode

FAULT_FREE = "fault_free"
"""The column that marks an episode that repeats another's seed with no faults."""


@dataclass(frozen=True, slots=True)
class Variant:
    """A variant is the scenario with one value for each varied key."""

    values: Mapping[str, Any]
    compiled: CompiledScenario

    @property
    def key(self) -> str:
        return canonical(self.values)


class GridPoint(NamedTuple):
    """A point identifies one episode. `variant` and `agent_spec` index the grid's lists."""

    variant: int
    seed: int
    tools: int | None
    agent_spec: int
    trial: int
    memory_json: str | None = None
    """In a campaign, the memory that the agent starts with."""


@dataclass(frozen=True, slots=True)
class Grid:
    """A grid holds a sweep's axes and runs its points. cloudpickle can send it to a worker."""

    variants: Sequence[Variant]
    seeds: Sequence[int]
    tools: Sequence[int | None]
    agent_specs: Sequence[AgentSpec]
    trials: int
    extra_metrics: Mapping[str, Metric]

    def __len__(self) -> int:
        axes = len(self.variants) * len(self.seeds) * len(self.tools)
        return axes * len(self.agent_specs) * self.trials

    def __iter__(self) -> Iterator[GridPoint]:
        """Yield points seed by seed, so that each task and its feasibility are computed once."""
        variants, agent_specs = range(len(self.variants)), range(len(self.agent_specs))
        for seed in self.seeds:
            for variant, *rest in product(variants, self.tools, agent_specs, range(self.trials)):
                yield GridPoint(variant, seed, *rest)  # type: ignore[arg-type]

    def key(self, point: GridPoint) -> Key:
        variant, label = self.variants[point.variant], self.agent_specs[point.agent_spec].label
        tools = point.tools or variant.compiled.scenario.tools or 0
        return Key(variant.key, point.seed, tools, canonical(label), point.trial)

    def make_key_filter(self) -> Callable[[Key], bool]:
        """Return a test for the grid's episodes, since a folder may hold others too."""
        seeds = set(self.seeds)
        cells = {self.key(point) for point in replace(self, seeds=[0])}
        return lambda key: key.seed in seeds and key._replace(seed=0) in cells

    def prepare(self, point: GridPoint) -> None:
        """Make the point's task and choose its tools, which `run` then finds in a cache."""
        compiled = self.variants[point.variant].compiled
        compiled.config(point.seed, compiled.scenario.tools if point.tools is None else point.tools)

    def run(self, point: GridPoint) -> StoredEpisode:
        return self._record(point, None)

    def record_crash(self, point: GridPoint, ended_by: EndedBy, error: str | None) -> StoredEpisode:
        """Return the record of an episode that left no trace, since its worker died."""
        return self._record(point, RunResult([End(0.0, 1, ended_by)], None, error))

    def _record(self, point: GridPoint, result: RunResult | None) -> StoredEpisode:
        variant, agent_spec = self.variants[point.variant], self.agent_specs[point.agent_spec]
        episode = run_episode(
            variant.compiled,
            agent_spec,
            point.seed,
            point.tools,
            self.extra_metrics,
            result,
            memory_json=point.memory_json,
            may_probe=False,
        )
        return pack_episode(episode, self.key(point), variant.values)
