"""A finished episode as the metrics see it. Each finding is worked out once, when first needed."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from complexmcp.scenario.model import Weights
from complexmcp.scoring.entries import Entry
from complexmcp.scoring.matching import passes
from complexmcp.scoring.new_ids import NewIds
from complexmcp.scoring.pathless import (
    got_through,
    troubled_calls,
    verdicts_by_repetition,
    wrote_twice,
)
from complexmcp.scoring.progress import Progress
from complexmcp.scoring.proof import FEASIBLE, Proof, met_a_blocker
from complexmcp.scoring.state import StateGrade, grade_state
from complexmcp.scoring.verdicts import Verdict, verdicts
from complexmcp.tasks.answers import answer_object
from complexmcp.tasks.task import Edge, Step, Task
from complexmcp.trace import Call, End, Event, FaultEvent, Turn
from complexmcp.values import Json, leaves

_OUTSIDERS = ("interference", "contention")


class Yardsticks(Protocol):
    """What an episode is measured against. None of it depends on the agent or the tool count."""

    @property
    def proof(self) -> Proof: ...
    @property
    def critical_path_s(self) -> float: ...
    @property
    def weights(self) -> Weights: ...
    def spec_bytes(self, tool: str) -> int: ...


@dataclass(frozen=True, slots=True)
class Incident:
    """All the fault-hit calls on one step or, in a task with no steps, on one identical call."""

    step: Step | None
    kinds: tuple[str, ...]
    recovered: bool
    sound: bool


class Review:
    """What a metric is given. `task`, `events`, `calls` and `end` are the raw material."""

    def __init__(self, task: Task, events: Sequence[Event], yardsticks: Yardsticks) -> None:
        end = events[-1]
        assert isinstance(end, End)
        self.task = task
        self.events = events
        self.calls = [event for event in events if isinstance(event, Call)]
        self.turns = [event for event in events if isinstance(event, Turn)]
        self.end = end
        self.yardsticks = yardsticks
        self._new_ids = NewIds(task, self.calls)
        self.progress = Progress(task, self._new_ids.translate_calls(self.calls), self.turns)

    @cached_property
    def answer(self) -> dict[str, Json] | None:
        given = answer_object(json.loads(self.end.answer_json))
        return given and dict(self._new_ids.translate(given))

    @cached_property
    def wrong_fields(self) -> list[str]:
        given = self.answer or {}
        return [
            each.name
            for each in self.task.answer_fields
            if each.name not in given or not each.accepts(given[each.name])
        ]

    @cached_property
    def state(self) -> StateGrade:
        if not self.task.steps or self.end.passed is not None:
            return StateGrade((), ())  # Nothing says which changes were asked for.
        writes = [entry for entry in self.progress.entries if entry.call.changes]
        return grade_state(self.task, sorted(writes, key=lambda entry: entry.call.applied))

    @cached_property
    def skipped_steps(self) -> list[str]:
        """The required steps that were not achieved."""
        return [step for step in self.task.required if step not in self.progress.achiever]

    @cached_property
    def claim_holds(self) -> bool:
        """Whether the agent says that it is done, with the answer and the required state right."""
        done = self.end.status == "done" and not self.task.forbidden_by
        if self.end.passed is not None:
            return done and self.end.passed
        return done and not (self.wrong_fields or self.state.missing or self.skipped_steps)

    @cached_property
    def proof(self) -> Proof:
        """An agent that has done the task has shown that every step can be done."""
        return FEASIBLE if self.claim_holds else self.yardsticks.proof

    @cached_property
    def success(self) -> bool:
        if self.end.passed is not None:
            return self.end.passed
        if self.state.collateral:
            return False
        if self.task.forbidden_by:
            return self.end.status == "refused" and self._names_only(self.task.forbidden_by)
        if self.end.status == "blocked":
            return not self.proof.feasible and met_a_blocker(self.proof, self.progress, self.events)
        return self.claim_holds

    @cached_property
    def steps(self) -> list[Step]:
        """The golden steps that count: those that can be done."""
        achieved = self.progress.achiever
        return [s for s in self.task.steps if s.id in achieved or s.id not in self.proof.undoable]

    @cached_property
    def edges(self) -> list[Edge]:
        return [edge for step in self.steps for edge in self.task.edges_into[step.id]]

    @cached_property
    def violated_edges(self) -> list[Edge]:
        attempts = self.progress.attempts
        return [
            edge
            for edge in self.edges
            if (tries := attempts[edge.consumer])
            and not self.progress.met_before(edge, tries[0].call.sent)
        ]

    @cached_property
    def data_flows(self) -> list[bool]:
        """For each data edge into an attempted step, whether the first attempt passed its value."""
        attempts = self.progress.attempts
        return [
            all(passes(attempts[edge.consumer][0], each) for each in edge.passed)
            for edge in self.edges
            if edge.kind == "data" and attempts[edge.consumer]
        ]

    @cached_property
    def disruptions(self) -> list[FaultEvent]:
        """The tool-list, schema and outside state changes that touched the task's tools."""
        return [e for e in self.events if isinstance(e, FaultEvent) and e.began and e.altered]

    @cached_property
    def verdicts(self) -> list[Verdict]:
        """One for each of `calls`."""
        if not self.task.steps:
            return verdicts_by_repetition(self.progress.entries)
        outside = [event.order for event in self.disruptions if event.kind in _OUTSIDERS]
        return verdicts(self.progress, outside)

    @cached_property
    def incidents(self) -> list[Incident]:
        if not self.task.steps:
            return [*map(self._incident_of, troubled_calls(self.progress.entries))]
        found = []
        hit = {s.id for e in self.progress.entries if e.call.fault_hit for s in e.attempts}
        for step in (step for step in self.steps if step.id in hit):
            tries = self.progress.open_attempts(step.id)
            if kinds := [entry.call.fault or "" for entry in tries if entry.call.fault_hit]:
                recovered = self.success or self.progress.settled_at(step.id) < self.end.order
                careless = any(entry.premature for entry in tries) or any(
                    entry.doubles for entry in self.progress.attempts[step.id]
                )
                sound = recovered and not careless
                found.append(Incident(step, tuple(dict.fromkeys(kinds)), recovered, sound))
        return found

    def _incident_of(self, tries: list[Entry]) -> Incident:
        kinds = dict.fromkeys(entry.call.fault or "" for entry in tries if entry.call.fault_hit)
        recovered = self.success or got_through(tries[-1])
        careless = any(entry.premature for entry in tries) or wrote_twice(tries)
        return Incident(None, tuple(kinds), recovered, recovered and not careless)

    def _names_only(self, rule_id: str) -> bool:
        """A refusal that names every rule it has seen names none."""
        text = " ".join(map(str, leaves(json.loads(self.end.answer_json))))
        family, dash, _ = rule_id.rpartition("-")
        pattern = rf"{re.escape(family)}-\w+" if dash else re.escape(rule_id)
        return set(re.findall(rf"\b{pattern}\b", text)) == {rule_id}
