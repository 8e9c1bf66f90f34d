"""A run takes an episode's steps through the process, and numbers the updates that follow.

Tools do not enforce the order, so a step may come when its activity is not due. Such a step is
set aside, and counts for the activity if that becomes due later.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from complexmcp.core.values import Json
from complexmcp.processes.engine import Engine
from complexmcp.processes.feed import (
    Cancellation,
    UpdateKind,
    describe_begun,
    describe_done,
    format_name,
)
from complexmcp.processes.model import Node, ProcessCase, ProcessData
from complexmcp.processes.tokens import Token
from complexmcp.world.records import Record


class Update(Record):
    """An update is one thing that has happened in a case. They are numbered across all cases."""

    number: int
    case_id: str
    at_s: float
    kind: UpdateKind
    element_id: str
    item: str | None
    text: str
    details: dict[str, Any]


class ProcessStep(Record):
    """A step is one activity that the agent has done. The trace holds each as a row of a log."""

    step_id: str
    case_id: str
    activity: str
    item: str
    at_ms: int
    result: Any = None
    """The reply of the tool or function that the activity is bound to."""
    status: int | None = None
    """The status with which that refused it."""
    sent: int = 0
    """For a catalogue's tool, the sequence number of the call."""
    wrong_arguments: str = ""
    """How that call's arguments differ from the activity's."""

    @property
    def number(self) -> int:
        return int(self.step_id.rpartition("-")[2])


class Placement(NamedTuple):
    """A placement says which step did an activity that was due."""

    step: ProcessStep | None
    """None if the activity was skipped."""
    work: Token
    was_due: bool
    """False if the step had been set aside."""


class Withdrawal(NamedTuple):
    """A withdrawal is a cancellation, with the number of the update that tells of it."""

    update: int
    cause: Node
    nodes: list[Node]


@dataclass(eq=False)
class CaseRun:
    """A case run observes one case's engine, and places the agent's steps in it."""

    run: ProcessRun
    case: ProcessCase
    aim: str = ""
    placements: list[Placement] = field(default_factory=list)
    set_aside: list[ProcessStep] = field(default_factory=list)
    too_late: list[tuple[ProcessStep, Withdrawal]] = field(default_factory=list)
    """The steps for work that had been cancelled. They count for nothing."""
    withdrawals: list[Withdrawal] = field(default_factory=list)
    needs: dict[Token, int] = field(default_factory=dict)
    """For each piece of work, the last update from which an agent can tell that it is due."""

    def __post_init__(self) -> None:
        self.engine = Engine(self.run.data, self.case, self, self.aim)
        self.last_needed = 0
        self._withdrawn: dict[tuple[str, str], Withdrawal] = {}
        self._diagram = self.run.data.diagram

    def find_work(self, activity: str, item: str) -> Token | None:
        due = (it for it in self.engine.list_work() if it.node.id == activity and it.item == item)
        return next(due, None)

    def is_in_progress(self, step: ProcessStep) -> bool:
        """Return whether a step's activity has been begun already, and is not done."""
        begun = (it for it in self.engine.root.walk() if it.role == "waiting" and it.is_live)
        return any((it.node.id, it.item) == (step.activity, step.item) for it in begun)

    def take(self, step: ProcessStep) -> None:
        """Apply a step of the agent's."""
        node = self._diagram[step.activity]
        name = format_name(self._diagram, step.activity, step.item)
        if work := self.find_work(step.activity, step.item):
            self.place(step, work, was_due=True)
        elif withdrawal := self._withdrawn.pop((step.activity, step.item), None):
            self.too_late.append((step, withdrawal))
            self.announce("cancelled", node, step.item, f"{name} had already been cancelled.")
        elif self._follows_a_race(node):
            self.announce("in_progress", node, step.item, f"{name} is done by its message alone.")
        else:
            self.set_aside.append(step)
            self._keep_result(step)
            if self.is_in_progress(step):
                self.announce("in_progress", node, step.item, describe_begun(name))
            else:
                self.announce("done", node, step.item, describe_done(name))

    def place(self, step: ProcessStep | None, work: Token, *, was_due: bool) -> None:
        """Do work that is due with a step or, for None, as if it had been done."""
        self.placements.append(Placement(step, work, was_due))
        if step:
            self._keep_result(step)
        elif (binding := self.run.data.bindings.get(work.node.id)) and binding.result:
            # An earlier round's reply would send a skipped loop round for ever.
            self.engine.decider.values.pop(binding.result, None)
        self.engine.perform(work, 1 << step.number if step else 0, step.status if step else None)

    def offer(self, work: Token) -> None:
        self.needs[work] = self.last_needed
        self._withdrawn.pop((work.node.id, work.item), None)
        for step in self.set_aside:
            if (step.activity, step.item) == (work.node.id, work.item) and not step.status:
                self.set_aside.remove(step)
                self.place(step, work, was_due=False)
                break

    def withdraw(self, cancellation: Cancellation) -> None:
        cause, tokens = cancellation
        begun = (token for token in tokens if token.role in ("work", "waiting"))
        if activities := [token for token in begun if token.node.kind == "task"]:
            names = ", ".join(format_name(self._diagram, it.node.id, it.item) for it in activities)
            text = f'"{self._diagram.labels[cause.id]}" has cancelled {names}.'
            self.announce("cancelled", cause, "", text, ids=[it.node.id for it in activities])
        withdrawal = Withdrawal(self.last_needed, cause, [token.node for token in tokens])
        self.withdrawals.append(withdrawal)
        due = (token for token in tokens if token.role == "work")
        self._withdrawn |= {(work.node.id, work.item): withdrawal for work in due}

    def announce(self, kind: UpdateKind, node: Node, item: str, text: str, **details: Json) -> None:
        updates = self.run.updates
        updates.append(
            Update(
                number=len(updates) + 1,
                case_id=self.case.id,
                at_s=self.engine.now_ms / 1000,
                kind=kind,
                element_id=node.id,
                item=item or None,
                text=text,
                details=details,
            )
        )
        if not (kind == "done" and self.run.data.is_on_catalogue_tool(node.id)):
            self.last_needed = len(updates)

    def _follows_a_race(self, node: Node) -> bool:
        """Return whether an event-based gateway does a task's waiting, so that it needs no call."""
        diagram = self._diagram
        return {diagram[flow.source].kind for flow in diagram.incoming[node.id]} == {"event_based"}

    def _keep_result(self, step: ProcessStep) -> None:
        binding = self.run.data.bindings.get(step.activity)
        if binding and binding.result and not step.status:
            self.engine.decider.values[binding.result] = step.result


class ProcessRun:
    """A run holds all the cases of an episode, as they stand after some steps."""

    def __init__(self, data: ProcessData, steps: Iterable[ProcessStep] = (), aim: str = "") -> None:
        self.data = data
        self.steps: list[ProcessStep] = []
        self.updates: list[Update] = []
        self.now_ms = 0
        self.cases = {case.id: CaseRun(self, case, aim) for case in data.cases}
        self._replied = 0
        for case in self.cases.values():
            case.engine.start()
        for step in steps:
            self.take(step)

    @property
    def next_ms(self) -> int | None:
        """Return when something next happens without the agent, or None if nothing will."""
        times = [at for case in self.cases.values() if (at := case.engine.next_ms) is not None]
        return min(times) if times else None

    def advance(self, to_ms: int) -> None:
        """Let all that is due up to a moment happen."""
        engines = [case.engine for case in self.cases.values()]
        while (due_ms := self.next_ms) is not None and due_ms <= to_ms:
            next(engine for engine in engines if engine.next_ms == due_ms).run_next()
        self.now_ms = max(self.now_ms, to_ms)
        for engine in engines:
            engine.now_ms = self.now_ms

    def take(self, step: ProcessStep) -> list[Update]:
        """Apply a step. Return the updates for its reply: all since the last step's reply."""
        self.advance(step.at_ms)
        self.steps.append(step)
        self.cases[step.case_id].take(step)
        if self.data.is_on_catalogue_tool(step.activity):
            return []
        first, self._replied = self._replied, len(self.updates)
        return self.updates[first:]

    def skip_to_end(self) -> None:
        """Finish every case as if each activity were done as soon as it is due."""
        while True:
            for case in self.cases.values():
                while work := case.engine.list_work():
                    case.place(None, work[0], was_due=True)
            if (due_ms := self.next_ms) is None:
                return
            self.advance(due_ms)
