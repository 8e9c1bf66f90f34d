"""Conformance is found by replaying an episode's steps against the process.

Any order that the process allows passes. Whatever is still due at the end counts as skipped, and
the case is played on past it, so that one omission is one deviation.
"""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

from complexmcp.core.trace import Call, Event, WorldEvent
from complexmcp.core.values import Json
from complexmcp.processes.model import ProcessData
from complexmcp.processes.run import CaseRun, Placement, ProcessRun, ProcessStep, Withdrawal
from complexmcp.processes.server import CASE_TOOL, WAIT_TOOL, process_steps

DeviationKind: TypeAlias = Literal[
    "skipped_activity",
    "repeated_activity",
    "early_activity",
    "wrong_branch",
    "missed_compensation",
    "wrong_arguments",
]
_OUTSIDE_TRIGGERS = ("timer", "message", "signal", "conditional")
_WORDING: dict[DeviationKind, str] = {
    "skipped_activity": "was skipped",
    "repeated_activity": "was repeated",
    "early_activity": "was done early",
    "wrong_branch": "is on a wrong branch, which this case did not take",
    "missed_compensation": "is a compensation that was missed",
    "wrong_arguments": "was done with wrong arguments",
}


@dataclass(frozen=True, slots=True)
class Deviation:
    """A deviation is one way in which the agent left the process."""

    kind: DeviationKind
    case_id: str
    activity: str
    """The id of the activity."""
    call: Call | None
    """The call at which it showed, or None if that was only at the end."""
    reason: str

    @property
    def is_omission(self) -> bool:
        return self.kind in ("skipped_activity", "missed_compensation")


@dataclass(frozen=True, slots=True)
class CaseReplay:
    """A case replay holds what the agent did right and wrong in one case."""

    case_id: str
    right: int
    """How many activities were done in their place."""
    deviations: list[Deviation]
    """In the order in which they showed."""
    path: list[str]
    """The ids of the nodes and flows that the agent's steps took the case through."""
    done: list[tuple[str, Call]]
    """Each activity that the agent did, in or out of place, with its call."""
    problem: str = ""
    """Why the real replies could not decide a gateway, if the case ended for that reason."""


def replay_cases(data: ProcessData, events: Sequence[Event]) -> list[CaseReplay]:
    """Return the replay of each case of a finished episode."""
    run, told_at = ProcessRun(data), find_when_told(data, events)
    judges = {key: _Judge(case, told_at) for key, case in run.cases.items()}
    for step, call in _find_steps(events):
        run.advance(step.at_ms)
        judges[step.case_id].note(step, call)
        run.take(step)
    # An agent that does nothing at all cannot pass by waiting for timers to cancel its work.
    if run.steps and not isinstance(last := events[-1], Call):
        run.advance(int(last.at_s * 1000))
    reached = {key: (len(it.engine.path), it.engine.problem) for key, it in run.cases.items()}
    run.skip_to_end()
    return [judge.judge(*reached[key]) for key, judge in judges.items()]


def find_when_told(data: ProcessData, events: Sequence[Event]) -> dict[int, int]:
    """Return, by an update's number, when the first true reply that held it reached the agent."""
    own = {name for key, name in data.tools.items() if not data.is_on_catalogue_tool(key)}
    own |= {WAIT_TOOL, CASE_TOOL}
    calls = (it for it in events if isinstance(it, Call) and it.tool in own and it.delivered)
    return {
        update["number"]: call.landed
        for call in sorted(calls, key=lambda it: -it.landed)
        if call.reply_json and not (call.is_error or call.fault_hit)
        for update in json.loads(call.reply_json)["updates"]
    }


def _find_steps(events: Sequence[Event]) -> list[tuple[ProcessStep, Call]]:
    """Return, in order, each step that stands at the end, with the call that made it."""
    calls = {event.sent: event for event in events if isinstance(event, Call)}
    moments = [((call.applied, 0), call.changes, call.sent) for call in calls.values()]
    moments += [((it.order, 1), it.changes, 0) for it in events if isinstance(it, WorldEvent)]
    found: dict[str, tuple[ProcessStep, Call]] = {}
    for _, changes, sent in sorted(moments, key=lambda moment: moment[0]):
        for change in (each for each in changes if each.table == process_steps.name):
            found.pop(change.key, None)
            if change.after:
                fields: dict[str, Json] = {**change.after, "step_id": change.key}
                step = ProcessStep(**fields)
                found[change.key] = step, calls[step.sent or sent]
    return [found[key] for key in sorted(found)]


class _Judge:
    """The judge watches one case being replayed, and names its deviations once it has ended."""

    def __init__(self, case: CaseRun, told_at: dict[int, int]) -> None:
        self._case = case
        self._told_at = told_at
        self._diagram = case.run.data.diagram
        self._done: list[tuple[str, Call]] = []
        self._calls: dict[int, Call] = {}
        self._withdrawals_before: dict[int, int] = {}
        self._while_in_progress: set[int] = set()

    def note(self, step: ProcessStep, call: Call) -> None:
        """Take note of how the case stands just before a step."""
        self._done.append((step.activity, call))
        self._calls[step.number] = call
        self._withdrawals_before[step.number] = len(self._case.withdrawals)
        if self._case.is_in_progress(step):
            self._while_in_progress.add(step.number)

    def judge(self, path_length: int, problem: str) -> CaseReplay:
        case, right = self._case, 0
        deviations: list[Deviation] = []
        skipped: list[Placement] = []
        for placement in case.placements:
            step = placement.step
            if not step:
                skipped.append(placement)
                continue
            deviations += (self._name_skip(each, step) for each in skipped)
            if early := self._find_earliness(step, placement):
                deviations.append(early)
            if wrong := step.wrong_arguments:
                key, call = (step.activity, step.item), self._calls[step.number]
                deviations.append(self._make("wrong_arguments", *key, call, f": {wrong}"))
            right += not (early or wrong)
            skipped.clear()
        deviations += (self._name_skip(each, None) for each in skipped)
        deviations += self._name_extra_steps()
        deviations.sort(key=lambda it: (it.call is None, it.call.sent if it.call else 0))
        path = case.engine.path[:path_length]
        return CaseReplay(case.case.id, right, deviations, path, self._done, problem)

    def _name_skip(self, placement: Placement, next_step: ProcessStep | None) -> Deviation:
        work = placement.work
        undoes = any(
            token.node.trigger in ("compensate", "cancel") for token in work.list_holders()
        )
        kind: DeviationKind = "missed_compensation" if undoes else "skipped_activity"
        call = self._calls[next_step.number] if next_step else None
        return self._make(kind, work.node.id, work.item, call)

    def _find_earliness(self, step: ProcessStep, placement: Placement) -> Deviation | None:
        """Return the deviation if a step was sent before something that it had to follow."""
        call, past = self._calls[step.number], placement.work.first_past
        placements = self._case.placements
        later = [
            other
            for number, other, effect in self._placed
            if effect > call.sent and past >> number & 1
        ]
        follows_a_skip = not placement.was_due and any(
            each.step is None for each in placements[: placements.index(placement)]
        )
        if (not later and (placement.was_due or follows_a_skip)) or self._is_excused(step):
            return None
        first = f'"{self._diagram.labels[later[0].activity]}" was done' if later else "it was due"
        return self._make("early_activity", step.activity, step.item, call, f", before {first}")

    @cached_property
    def _placed(self) -> list[tuple[int, ProcessStep, int]]:
        """Return each step that did an activity, with its number and when it took effect."""
        steps = (each.step for each in self._case.placements if each.step)
        return [(it.number, it, _took_effect_at(self._calls[it.number])) for it in steps]

    def _name_extra_steps(self) -> Iterator[Deviation]:
        case = self._case
        placed = Counter((it.work.node.id, it.work.item) for it in case.placements)
        placed.update((step.activity, step.item) for step, _ in case.too_late)
        for step in case.set_aside:
            key, call = (step.activity, step.item), self._calls[step.number]
            if self._is_excused(step):
                continue
            if step.status and placed[key]:
                yield self._make("early_activity", *key, call, ", and its tool refused it")
            elif placed[key]:
                note = " while it was in progress" * (step.number in self._while_in_progress)
                yield self._make("repeated_activity", *key, call, note)
            else:
                yield self._make("wrong_branch", *key, call)
        for step, withdrawal in case.too_late:
            if self._was_told(withdrawal, call := self._calls[step.number]):
                note = f': "{self._diagram.labels[withdrawal.cause.id]}" had cancelled it'
                yield self._make("wrong_branch", step.activity, step.item, call, note)

    def _is_excused(self, step: ProcessStep) -> bool:
        """Return whether a step went on along a path that was cancelled without the agent knowing.

        That can happen while it sleeps through a timer, or while it calls a catalogue's tools,
        whose replies hold no updates.
        """
        hears_nothing = self._case.run.data.is_on_catalogue_tool(step.activity)
        return any(
            step.activity in self._diagram.find_reachable(node.id)
            for each in self._case.withdrawals[: self._withdrawals_before[step.number]]
            if not self._was_told(each, self._calls[step.number])
            for node in each.nodes
            if (node.kind, node.trigger) == ("catch", "timer")
            or (hears_nothing and each.cause.trigger in _OUTSIDE_TRIGGERS)
        )

    def _was_told(self, withdrawal: Withdrawal, call: Call) -> bool:
        """Return whether a reply that came before this call had told of the withdrawal."""
        return self._told_at.get(withdrawal.update, math.inf) < call.sent

    def _make(
        self, kind: DeviationKind, activity: str, item: str, call: Call | None, note: str = ""
    ) -> Deviation:
        name = f'"{self._diagram.labels[activity]}" ({activity})' + f", item {item}," * bool(item)
        reason = f"In case {self._case.case.id}, {name} {_WORDING[kind]}{note}."
        return Deviation(kind, self._case.case.id, activity, call, reason)


def _took_effect_at(call: Call) -> int:
    return call.applied or call.landed
