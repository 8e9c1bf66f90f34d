"""The record of one episode."""

import json
import shlex
from collections.abc import Mapping
from functools import cached_property

from complexmcp.agent import TaskSolution
from complexmcp.episode.audit import AuditEntry, audit_log
from complexmcp.episode.entrant import Entrant
from complexmcp.episode.play import Outcome, Play
from complexmcp.episode.setup import Setup
from complexmcp.scoring.collectors import Collector
from complexmcp.scoring.metrics import Metrics, collect
from complexmcp.scoring.reasons import reasons
from complexmcp.scoring.review import Review
from complexmcp.trace import Call, End, EndedBy, digest


class Episode:
    """What an agent did on one seed. Scores are worked out from `events` when first read."""

    def __init__(
        self,
        setup: Setup,
        entrant: Entrant,
        seed: int,
        tools: int,
        outcome: Outcome,
        collectors: Mapping[str, Collector],
    ) -> None:
        end = outcome.events[-1]
        assert isinstance(end, End)
        self.scenario = setup.scenario
        self.fingerprint = setup.fingerprint
        """Of the scenario, its catalogues and the engine. Compare only results that share it."""
        self.agent = entrant.label
        self.scripted = entrant.scripted
        """Whether the agent was told the plan."""
        self.seed = seed
        self.tools = tools
        self.task = setup.task(seed)
        self.events = outcome.events
        self.ended_by: EndedBy = end.ended_by
        self.error = outcome.error
        """The traceback behind an `agent_error` or an `infra_error`."""
        self.usage = outcome.usage
        self._end = end
        self._arguments = (*setup.arguments, "--agent", entrant.argument)
        self._yardsticks = setup.yardsticks(seed)
        self._collectors = collectors

    @property
    def calls(self) -> list[Call]:
        return [event for event in self.events if isinstance(event, Call)]

    @property
    def solution(self) -> TaskSolution | None:
        """None unless the episode ended with an answer."""
        end = self._end
        return TaskSolution(json.loads(end.answer_json), end.status) if end.status else None

    @cached_property
    def review(self) -> Review:
        """The findings behind the metrics."""
        return Review(self.task, self.events, self._yardsticks)

    @cached_property
    def metrics(self) -> Metrics:
        return collect(self.review, self._collectors)

    @property
    def why_failed(self) -> list[str]:
        return reasons(self.review)

    @property
    def audit_log(self) -> list[AuditEntry]:
        """Every write that the agent tried, with what it changed and any rule that it broke."""
        return audit_log(self.review)

    @property
    def feasible(self) -> bool:
        """Whether the oracle finishes this seed under these faults and limits."""
        return self._yardsticks.proof.feasible

    @cached_property
    def digest(self) -> str:
        return digest(self.events)

    @property
    def repro(self) -> str:
        """A shell line that runs this episode again."""
        place = ("--seed", str(self.seed), "--tools", str(self.tools))
        return shlex.join(("complexmcp", "run", *self._arguments, *place))

    def __repr__(self) -> str:
        score = self.metrics.score
        return (
            f"Episode({self.task.name}, agent={self.agent}, seed={self.seed}, tools={self.tools}, "
            f"ended_by={self.ended_by}, score={score if score is None else round(score, 3)})"
        )


def run_episode(
    setup: Setup,
    entrant: Entrant,
    seed: int,
    tools: int | None,
    collectors: Mapping[str, Collector],
) -> Episode:
    stage = setup.stage(seed, setup.scenario.tools if tools is None else tools)
    outcome = Play(stage, entrant.factory, setup.scenario.limits.wall_s).run()
    return Episode(setup, entrant, seed, stage.lineup.size, outcome, collectors)
