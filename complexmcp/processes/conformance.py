"""Conformance is found by replaying an episode's steps against the process.

Any order that the process allows passes. Whatever is still due at the end counts as skipped, and
the case is played on past it, so that one omission is one deviation.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from complexmcp.core.trace import Call, Event, WorldEvent
from complexmcp.processes.model import ProcessData
from complexmcp.processes.run import CaseRun, Interruption, Placement, ProcessRun, ProcessStep
from complexmcp.processes.server import process_steps

DeviationKind: TypeAlias = Literal[
    "skipped_activity", "repeated_activity", "early_activity", "wrong_branch", "missed_compensation"
]
_WORDING: dict[DeviationKind, str] = {
    "skipped_activity": "was skipped",
    "repeated_activity": "was repeated",
    "early_activity": "was done early",
    "wrong_branch": "is on a wrong branch, which this case did not take",
    "missed_compensation": "is a compensation that was missed",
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
    calls = _find_steps(events)
    run = ProcessRun(data, [step for step, _ in calls.values()])
    last = events[-1]
    run.advance(0 if isinstance(last, Call) else int(last.at_s * 1000))
    reached = {key: len(case.engine.path) for key, case in run.cases.items()}
    problems = {key: case.engine.problem for key, case in run.cases.items()}
    run.skip_to_end()
    all_calls = [event for event in events if isinstance(event, Call)]
    by_number = {number: call for number, (_, call) in calls.items()}
    return [
        _Judge(case, by_number, all_calls).judge(reached[key], problems[key])
        for key, case in run.cases.items()
    ]


def _find_steps(events: Sequence[Event]) -> dict[int, tuple[ProcessStep, Call]]:
    """Return, by number, each step that stands at the end, with the call that made it."""
    calls = {event.sent: event for event in events if isinstance(event, Call)}
    moments = [((call.applied, 0), call.changes, call.sent) for call in calls.values()]
    moments += [((it.order, 1), it.changes, 0) for it in events if isinstance(it, WorldEvent)]
    found: dict[str, tuple[ProcessStep, Call]] = {}
    for _, changes, sent in sorted(moments, key=lambda moment: moment[0]):
        for change in (each for each in changes if each.table == process_steps.name):
            found.pop(change.key, None)
            if change.after:
                step = ProcessStep(**(change.after | {"step_id": change.key}))
                found[change.key] = step, calls[step.sent or sent]
    return {step.number: (step, call) for _, (step, call) in sorted(found.items())}


class _Judge:
    """The judge names the deviations in one case that has been played to its end."""

    def __init__(self, case: CaseRun, calls: dict[int, Call], all_calls: Sequence[Call]) -> None:
        self._case = case
        self._calls = calls
        self._all_calls = all_calls
        self._diagram = case.run.data.diagram
        self._steps = {step.number: step for step in case.run.steps}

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
            right += not early
            skipped.clear()
        deviations += (self._name_skip(each, None) for each in skipped)
        deviations += self._name_extra_steps()
        deviations.sort(key=lambda it: (it.call is None, it.call.sent if it.call else 0))
        own = [step for step in self._steps.values() if step.case_id == case.case.id]
        done = [(step.activity, self._calls[step.number]) for step in own]
        path = case.engine.path[:path_length]
        return CaseReplay(case.case.id, right, deviations, path, done, problem)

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
        later = [
            other
            for number, other in self._steps.items()
            if past >> number & 1 and _took_effect_at(self._calls[number]) > call.sent
        ]
        placements = self._case.placements
        follows_a_skip = not placement.was_due and any(
            each.step is None for each in placements[: placements.index(placement)]
        )
        if (not later and (placement.was_due or follows_a_skip)) or self._is_excused(step):
            return None
        first = f'"{self._diagram.labels[later[0].activity]}" was done' if later else "it was due"
        return self._make("early_activity", step.activity, step.item, call, f", before {first}")

    def _name_extra_steps(self) -> Iterator[Deviation]:
        case = self._case
        placed = Counter((it.work.node.id, it.work.item) for it in case.placements)
        for step in case.set_aside:
            key, call = (step.activity, step.item), self._calls[step.number]
            if self._is_excused(step):
                continue
            if step.status and placed[key]:
                yield self._make("early_activity", *key, call, ", and its tool refused it")
            else:
                yield self._make("repeated_activity" if placed[key] else "wrong_branch", *key, call)
        for step, interruption in case.too_late:
            if self._was_told(interruption, call := self._calls[step.number]):
                note = f': "{self._diagram.labels[interruption.cause.id]}" had cancelled it'
                yield self._make("wrong_branch", step.activity, step.item, call, note)

    def _is_excused(self, step: ProcessStep) -> bool:
        """Return whether a catalogue's tool went on along a path that was cancelled unannounced.

        Its replies hold no updates, so the agent can take several steps before it hears.
        """
        if not self._case.run.data.is_on_catalogue_tool(step.activity):
            return False
        updates = self._case.run.updates
        return any(
            each.cause.trigger in ("timer", "message", "signal", "conditional")
            and updates[each.update - 1].at_s * 1000 <= step.at_ms
            and not self._was_told(each, self._calls[step.number])
            and any(step.activity in self._diagram.find_reachable(it.id) for it in each.nodes)
            for each in self._case.interruptions
        )

    def _was_told(self, interruption: Interruption, call: Call) -> bool:
        """Return whether a reply that came before this call had told of the interruption."""
        return any(
            update["number"] == interruption.update
            for other in self._all_calls
            if other.delivered and other.landed < call.sent
            if other.reply_json and not (other.is_error or other.fault_hit)
            if isinstance(updates := json.loads(other.reply_json).get("updates"), list)
            for update in updates
        )

    def _make(
        self, kind: DeviationKind, activity: str, item: str, call: Call | None, note: str = ""
    ) -> Deviation:
        name = f'"{self._diagram.labels[activity]}" ({activity})' + f", item {item}," * bool(item)
        reason = f"In case {self._case.case.id}, {name} {_WORDING[kind]}{note}."
        return Deviation(kind, self._case.case.id, activity, call, reason)


def _took_effect_at(call: Call) -> int:
    return call.applied or call.landed
