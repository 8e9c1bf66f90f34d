"""The scoring reference holds what every episode on one seed is measured against."""

import heapq
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from complexmcp.baselines.oracle import Oracle
from complexmcp.core.agent import size_bytes
from complexmcp.core.errors import InfraError
from complexmcp.core.trace import Call, Event
from complexmcp.runner.runner import EpisodeRunner
from complexmcp.scenario.model import Weights
from complexmcp.scoring.feasibility import FEASIBLE, Feasibility, explain_infeasibility
from complexmcp.scoring.review import Review
from complexmcp.sim.clock import TICKS_PER_S
from complexmcp.sim.dispatch import latency_s
from complexmcp.sim.simulation import EpisodeConfig
from complexmcp.sim.tool_list import spec_of
from complexmcp.tasks.task import Step
from complexmcp.world.systems import REGISTER_TOOL

ORACLE_WALL_S = 3600
"""The scenario's own `wall_s` would make feasibility depend on the machine."""


class SeedReference:
    """This `ScoringReference` computes each value on first use, running the oracle if need be."""

    def __init__(self, config: EpisodeConfig) -> None:
        self._config = config
        self._fault_bug: str | None = None

    @property
    def weights(self) -> Weights:
        return self._config.scenario.weights

    def spec_bytes(self, tool: str) -> int:
        config = self._config
        return size_bytes(spec_of(config.selection.toolbox.tools[tool], config.scenario.hints))

    def find_fault_bug(self) -> str | None:
        """Return the traceback of a bug in a user's own fault, if the oracle's run meets one."""
        if any(rule.fault.own_kind for rule in self._config.rules):
            _ = self.feasibility
        return self._fault_bug

    @cached_property
    def feasibility(self) -> Feasibility:
        task = self._config.task
        if not (task.is_simulated or self._config.policy):
            return FEASIBLE  # Assumed: a run of the oracle would act on real servers.
        result = EpisodeRunner(self._config, Oracle, ORACLE_WALL_S).run()
        if result.has_fault_bug:
            self._fault_bug = result.error
            return FEASIBLE  # No episode on this seed is scored.
        if result.error:
            raise InfraError(f"the oracle could not run {task.name}:\n{result.error}")
        review = Review(task, result.events, self)
        if review.claim_holds or review.end.status == "refused":
            return FEASIBLE
        if review.end.status == "done":
            raise InfraError(
                f"task {task.name}, seed {self._config.seed}: the oracle said done and was wrong, "
                "which is a bug in the task, its servers or ComplexMCP, so nothing can be scored. "
                + " ".join(review.reasons)
            )
        if review.process:
            return review.process.explain_infeasibility()
        return explain_infeasibility(review.alignment, result.events)

    @cached_property
    def critical_path_s(self) -> float:
        """Return when the last step ends, if each is sent as early as it can be, with no faults."""
        config = self._config
        task, latency = config.task, config.scenario.latency
        tools = config.selection.toolbox.tools
        if task.is_simulated and any(tools[step.tool].slow for step in task.steps):
            # How long slow work takes depends on when it starts, so it has to be simulated.
            scenario = config.scenario.model_copy(update={"faults": ()})
            fault_free = replace(config, rules=(), scenario=scenario)
            return EpisodeRunner(fault_free, Oracle, ORACLE_WALL_S).run().end.at_s

        def count_ticks(tool: str, nth: int) -> int:
            name = tools[tool].plain_name if tool in tools else tool
            return round(latency_s(latency, config.seeded.episode_seed, name, nth) * TICKS_PER_S)

        first = count_ticks(REGISTER_TOOL, 1) if REGISTER_TOOL in task.tools else 0
        ends: dict[str, int] = {}
        waiting_for = {step.id: len(task.edges_into[step.id]) for step in task.steps}
        consumers: dict[str, list[str]] = {step.id: [] for step in task.steps}
        for edge in task.edges:
            consumers[edge.producer].append(edge.consumer)
        # Calls sent at one instant draw their latencies in this order, as in an episode.
        keys = {step.id: (step.tool, step.arguments_json, step.id) for step in task.steps}
        ready = sorted((first, *keys[step]) for step, count in waiting_for.items() if not count)
        sent: Counter[str] = Counter()
        while ready:
            start, tool, _, step = heapq.heappop(ready)
            sent[tool] += 1
            ends[step] = start + count_ticks(tool, sent[tool])
            for consumer in consumers[step]:
                waiting_for[consumer] -= 1
                if not waiting_for[consumer]:
                    latest = max(ends[edge.producer] for edge in task.edges_into[consumer])
                    heapq.heappush(ready, (latest, *keys[consumer]))
        return max(ends.values(), default=0) / TICKS_PER_S


def list_steps(events: Iterable[Event]) -> tuple[Step, ...]:
    """Return the calls of a reference policy's run as the steps of a golden path."""
    calls = (event for event in events if isinstance(event, Call))
    return tuple(
        Step(f"s{n}", it.tool, it.arguments_json, it.request, it.traits, it.reply_json or "null")
        for n, it in enumerate(calls, start=1)
    )
