"""A review holds the findings about a finished episode, and a scorer decides its outcome."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol

from complexmcp.core.caching import cached_property
from complexmcp.core.errors import ScenarioError
from complexmcp.core.trace import Call, End, Event, FaultEvent, Turn
from complexmcp.core.values import Json
from complexmcp.scenario.model import Weights
from complexmcp.scenario.section import unknown
from complexmcp.scoring.alignment import StepAlignment
from complexmcp.scoring.feasibility import FEASIBLE, Feasibility
from complexmcp.scoring.incidents import (
    Incident,
    find_call_incidents,
    find_process_incidents,
    find_step_incidents,
)
from complexmcp.scoring.matching import GradedCall, passes
from complexmcp.scoring.new_ids import NewIds
from complexmcp.scoring.state import NOT_GRADED, StateGrade
from complexmcp.scoring.verdicts import Verdict, excuse_checks, judge_by_repetition, judge_by_steps
from complexmcp.sim.fault import kind_of
from complexmcp.tasks.answers import parse_answer
from complexmcp.tasks.task import Edge, Step, Task

if TYPE_CHECKING:
    from complexmcp.processes.conformance import CaseReplay, Deviation
    from complexmcp.scoring.process import ProcessFindings

UNVERIFIED_REASON = "nothing checked what the agent's writes did; give the task a `check`."

_ENDINGS = {
    "call_limit": "The agent went past the limit on calls.",
    "time_limit": "The agent ran out of simulated time.",
    "wall_limit": "The agent ran out of wall time: it spun, blocked or was too slow.",
    "context_limit": "The agent's context overflowed.",
    "output_limit": "The model's reply was cut off at its limit on output tokens.",
    "model_refusal": "The model, or its provider's content filter, declined to reply.",
    "budget_limit": "The agent ran out of budget.",
    "stalled": "The agent left, or waited for something that could never happen.",
    "agent_error": "The agent raised an error.",
    "infra_error": "The episode is not scored, since something else broke. Its `error` says what.",
}


class Scorer(ABC):
    """A scorer decides the outcome of the episodes whose `Task.scorer` is its name.

    To add one, write `class MyScorer(Scorer, name="mine")` in a new file in `complexmcp/scorers/`.
    One instance serves every episode, so it keeps no state. `Review` calls its methods and keeps
    their results: read `review.state` rather than calling `grade_state` again.
    """

    by_name: ClassVar[dict[str, Scorer]] = {}

    def __init_subclass__(cls, *, name: str) -> None:
        if name in Scorer.by_name:
            raise ValueError(f'{cls.__name__}: there is already a scorer named "{name}"')
        Scorer.by_name[name] = cls()

    @abstractmethod
    def is_task_done(self, review: Review) -> bool:
        """Return whether the work is really done, whatever the agent says of it."""

    @abstractmethod
    def explain_failure(self, review: Review) -> Failure:
        """Return why an episode failed, given that the agent ended it with a status."""

    def grade_state(self, review: Review) -> StateGrade:
        """Return the required changes that are missing, and the writes that went beyond them."""
        return NOT_GRADED

    def grade_cases(self, review: Review) -> list[CaseResult]:
        """Return how each case ended, in a task that has cases."""
        return []

    def is_success(self, review: Review) -> bool:
        return review.claim_holds

    def score(self, review: Review) -> float:
        """Return the episode's score, from 0 to 1."""
        return float(review.success)


class CaseResult(NamedTuple):
    """A case result says whether one case of a job ended right and, if not, what is wrong."""

    id: str
    skill: str
    correct: bool
    problem: str = ""


def count_by_skill(cases: Sequence[CaseResult]) -> dict[str, tuple[int, int]]:
    """Return, for each skill, how many of its cases ended right, and how many it has."""
    skills = sorted({case.skill for case in cases})
    outcomes = {skill: [it.correct for it in cases if it.skill == skill] for skill in skills}
    return {skill: (sum(each), len(each)) for skill, each in outcomes.items()}


class Failure(NamedTuple):
    """A failure has a cause, by which reports count episodes, and a sentence for each reason."""

    cause: str
    reasons: list[str]


class ScoringReference(Protocol):
    """A scoring reference holds what every episode on one seed is measured against.

    None of it depends on the agent or on the number of tools.
    """

    @property
    def feasibility(self) -> Feasibility: ...
    @property
    def critical_path_s(self) -> float: ...
    @property
    def weights(self) -> Weights: ...
    def spec_bytes(self, tool: str) -> int: ...


class Review:
    """A review holds a finished episode and the findings about it. Every metric is given one.

    Each finding is computed when it is first read. The task's scorer decides those about the
    outcome; the others follow from the trace and from the golden path, if the task has one.
    """

    def __init__(self, task: Task, events: Sequence[Event], reference: ScoringReference) -> None:
        end = events[-1]
        assert isinstance(end, End)
        self.task = task
        self.events = events
        self.calls = [event for event in events if isinstance(event, Call)]
        self.turns = [event for event in events if isinstance(event, Turn)]
        self.end = end
        self.reference = reference
        self._new_ids = NewIds(task, self.calls)
        self.alignment = StepAlignment(task, self._new_ids.translate_calls(self.calls), self.turns)

    @property
    def scorer(self) -> Scorer:
        if self.task.scorer not in Scorer.by_name:
            problem = unknown("scorer", self.task.scorer, Scorer.by_name)
            raise ScenarioError(f"task {self.task.name}: {problem}")
        return Scorer.by_name[self.task.scorer]

    @cached_property
    def success(self) -> bool:
        return self.scorer.is_success(self)

    @cached_property
    def claim_holds(self) -> bool:
        """Whether the agent said `done`, and the task really is."""
        return self.end.status == "done" and self.scorer.is_task_done(self)

    @cached_property
    def unchecked_writes(self) -> list[Call]:
        """The writes whose effects neither a golden path nor the task's own check can show."""
        has_check, grades_state = self.end.passed is not None, self.task.scorer != "answer"
        return [
            call
            for call in self.calls
            if (call.real_json and call.traits.writes and not has_check)
            or (call.changes and not grades_state)
        ]

    @property
    def unverified(self) -> bool:
        """Whether it counts as a success, though it made a write that nothing checked."""
        return self.success and bool(self.unchecked_writes)

    @cached_property
    def state(self) -> StateGrade:
        return self.scorer.grade_state(self)

    @cached_property
    def cases(self) -> list[CaseResult]:
        """How each of a job's cases ended. Other tasks have none."""
        return self.scorer.grade_cases(self)

    @cached_property
    def replays(self) -> list[CaseReplay]:
        """Each of a process's cases, replayed against the diagram. Other tasks have none."""
        if not self.task.process:
            return []
        from complexmcp.processes.conformance import replay_cases

        return replay_cases(self.task.process, self.events)

    @cached_property
    def process(self) -> ProcessFindings | None:
        """What the usual metrics need to know of a process, or None for another task."""
        if not self.task.process:
            return None
        from complexmcp.scoring.process import ProcessFindings

        return ProcessFindings(self)

    @cached_property
    def deviations(self) -> list[Deviation]:
        """Where the agent left the process, in the order in which that showed."""
        found = [deviation for replay in self.replays for deviation in replay.deviations]
        return sorted(found, key=lambda it: it.call.sent if it.call else self.end.order)

    @property
    def conformance(self) -> float | None:
        """The activities done in their place, as a share of those and the deviations."""
        right = sum(replay.right for replay in self.replays)
        if not self.deviations:
            return 1.0 if self.replays else None
        return right / (right + len(self.deviations))

    @property
    def failure(self) -> str | None:
        """The chief cause of the failure in a word or two, or None on success."""
        if self.success:
            return None
        if self.end.status and self.state.collateral:
            return "collateral"
        return self._explain_failure().cause

    @property
    def reasons(self) -> list[str]:
        """A sentence for each reason why the episode failed."""
        if self.end.ended_by == "infra_error":
            return [_ENDINGS["infra_error"]]
        if self.success:
            return []
        return self._explain_failure().reasons + [
            f"The call to {graded.call.tool} at {graded.call.started_s:g} s made a change that "
            "the task did not ask for."
            for graded in self.state.collateral
        ]

    def _explain_failure(self) -> Failure:
        if self.end.status is None:
            cause = str(self.end.ended_by)  # An old store holds whatever its agent gave.
            return Failure(cause, [_ENDINGS.get(cause, f"The agent gave no answer: {cause}.")])
        return self.scorer.explain_failure(self)

    @cached_property
    def answer(self) -> dict[str, Json] | None:
        """The agent's answer, with its new records under their golden ids. None if it has none."""
        given = parse_answer(json.loads(self.end.answer_json))
        return given and dict(self._new_ids.translate(given))

    @cached_property
    def wrong_fields(self) -> list[str]:
        """The names of the answer's fields that are missing or wrong."""
        given = self.answer or {}
        return [
            each.name
            for each in self.task.answer_fields
            if each.name not in given or not each.accepts(given[each.name])
        ]

    @cached_property
    def feasibility(self) -> Feasibility:
        """What could be done. An agent that has done the task has shown that every step can be."""
        return FEASIBLE if self.claim_holds else self.reference.feasibility

    @cached_property
    def steps(self) -> list[Step]:
        """The golden steps that count: those that can be done."""
        achieved = self.alignment.achiever
        return [
            s
            for s in self.task.steps
            if s.id in achieved or s.id not in self.feasibility.unreachable_steps
        ]

    @cached_property
    def edges(self) -> list[Edge]:
        return [edge for step in self.steps for edge in self.task.edges_into[step.id]]

    @cached_property
    def violated_edges(self) -> list[Edge]:
        """The edges that were not yet met when their consumer was first attempted."""
        return [
            edge
            for edge, first in self._attempted_edges
            if not self.alignment.met_before(edge, first.call.sent)
        ]

    @cached_property
    def data_flows(self) -> list[bool]:
        """For each data edge into an attempted step, whether the first attempt passed its value."""
        return [
            first.by_effect or all(passes(first, each) for each in edge.passed)
            for edge, first in self._attempted_edges
            if edge.kind == "data"
        ]

    @cached_property
    def _attempted_edges(self) -> list[tuple[Edge, GradedCall]]:
        """Each edge into an attempted step, with that step's first attempt.

        A read that gets its values by another query needs no data from the golden one's producers.
        """
        found = []
        put_right = self.state.complete and not self.state.collateral
        for step in self.steps:
            if (edges := self.task.edges_into[step.id]) and (
                first := self.alignment.first_attempt(step, put_right=put_right)
            ):
                achiever = self.alignment.achiever.get(step.id)
                is_other_query = (
                    achiever
                    and not step.traits.writes
                    and step not in first.asks_for
                    and first.identity == achiever.identity
                )
                found += [(e, first) for e in edges if not (is_other_query and e.kind == "data")]
        return found

    @cached_property
    def disruptions(self) -> list[FaultEvent]:
        """The changes to the tool list, a schema or the state that touched the task's tools."""
        return [e for e in self.events if isinstance(e, FaultEvent) and e.began and e.altered]

    @cached_property
    def verdicts(self) -> list[Verdict]:
        """The verdict on each of `calls`."""
        graded_calls = self.alignment.graded_calls
        if self.process:
            verdicts = self.process.judge_calls()
        elif self.task.steps:
            changed_at = [e.order for e in self.disruptions if kind_of(e.kind).changes_state]
            verdicts = judge_by_steps(self.alignment, changed_at)
        else:
            verdicts = judge_by_repetition(graded_calls)
        if any(isinstance(e, FaultEvent) and kind_of(e.kind).misleads for e in self.events):
            verdicts = excuse_checks(graded_calls, verdicts)
        if self.task.campaign:  # An agent could have learnt of a quirk, so that excuses nothing.
            judged = zip(self.calls, verdicts, strict=True)
            return ["redundant" if call.hit_quirk else verdict for call, verdict in judged]
        return verdicts

    @cached_property
    def incidents(self) -> list[Incident]:
        """The fault-hit calls, grouped by step or, in a task with no steps, by identical call."""
        graded_calls = self.alignment.graded_calls
        if not (self.task.steps or self.process):
            return find_call_incidents(graded_calls, self.success)
        blocked = [tool for tool, _ in self.feasibility.blockers]
        if self.process:
            return find_process_incidents(graded_calls, self.success, blocked)
        return find_step_incidents(self.alignment, self.steps, self.success, blocked)
