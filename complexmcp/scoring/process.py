"""A process has no golden path, so its usual metrics follow from the replay of its cases."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Protocol

from complexmcp.core.trace import Call, Event, FaultEvent
from complexmcp.processes.conformance import CaseReplay, Deviation, find_when_told
from complexmcp.processes.server import CASE_TOOL, WAIT_TOOL
from complexmcp.scoring.alignment import StepAlignment
from complexmcp.scoring.feasibility import Feasibility, explain_blocked_process
from complexmcp.scoring.verdicts import Verdict, find_register_read
from complexmcp.tasks.task import Task
from complexmcp.world.systems import SYSTEMS

_WASTEFUL = ("repeated_activity", "wrong_branch", "wrong_arguments")


class ProcessReview(Protocol):
    """This is the part of a `Review` that the findings are drawn from."""

    task: Task
    events: Sequence[Event]
    calls: list[Call]
    alignment: StepAlignment

    @property
    def replays(self) -> list[CaseReplay]: ...
    @property
    def deviations(self) -> list[Deviation]: ...
    @property
    def disruptions(self) -> list[FaultEvent]: ...
    @property
    def verdicts(self) -> list[Verdict]: ...
    @property
    def feasibility(self) -> Feasibility: ...
    @property
    def success(self) -> bool: ...


class ProcessFindings:
    """These are the findings about a process's episode, with activities in the place of steps."""

    def __init__(self, review: ProcessReview) -> None:
        assert review.task.process
        self._review = review
        self._data = review.task.process
        self._omissions = [(it.case_id, it.activity) for it in review.deviations if it.is_omission]
        self.early = sum(it.kind == "early_activity" for it in review.deviations)
        self.done = self.early + sum(replay.right for replay in review.replays)
        """How many of the activities that became due were done, in their place or early."""

    @cached_property
    def _undone(self) -> list[str]:
        """The activities that were left undone, though they could have been done."""
        impossible = Counter(self._review.feasibility.unreachable_steps)
        left = Counter(f"{case} {activity}" for case, activity in self._omissions) - impossible
        return [each.partition(" ")[2] for each in left.elements()]

    @property
    def share_done(self) -> float | None:
        botched = sum(it.kind == "wrong_arguments" for it in self._review.deviations)
        if not (possible := self.done + botched + len(self._undone)):
            return 1.0 if self._review.success else None
        return self.done / possible

    @property
    def needed_tools(self) -> set[str]:
        """The tools of the activities that the cases called for."""
        made = {call.tool for call, verdict in self._judged() if verdict == "achieved"}
        return made | {*map(self._find_tool, self._undone)}

    def judge_calls(self) -> list[Verdict]:
        """Return a verdict for each call.

        A read is useful if it brings a new update. Each write, and the start of each case, earns
        one more read, and a write in doubt earns two.
        """
        review = self._review
        graded_calls = review.alignment.graded_calls
        steps = {call.sent for replay in review.replays for _, call in replay.done}
        extra = (it for it in review.deviations if it.kind in _WASTEFUL)
        wrong = {it.call.sent for it in extra if it.call}
        news = {*find_when_told(self._data, review.events).values()}
        register, tools = find_register_read(graded_calls), {*review.task.tools}
        free_reads = len(self._data.cases)
        verdicts: list[Verdict] = []
        for graded in graded_calls:
            call = graded.call
            if call.sent in steps:
                verdicts.append("redundant" if call.sent in wrong else "achieved")
            elif graded.premature or call.tool not in tools:
                verdicts.append("redundant")
            elif call.fault_hit or graded in register:
                verdicts.append("excused")
            elif call.traits.writes or call.outcome in ("unknown_tool", "invalid"):
                verdicts.append("redundant")
            elif call.landed in news:
                verdicts.append("useful")
            else:
                verdicts.append("excused" if free_reads else "redundant")
                free_reads = max(0, free_reads - 1)
            if call.traits.writes and verdicts[-1] != "redundant":
                free_reads += 1 + (call.fault_hit or not call.delivered)
        return verdicts

    def list_adaptations(self) -> Iterator[bool]:
        """Yield, for each change to a tool that was still needed, whether its work was done."""
        undone = {*map(self._find_tool, self._undone)}
        last_used = {call.tool: call.landed for call, it in self._judged() if it == "achieved"}
        for change in self._review.disruptions:
            if not undone.isdisjoint(change.altered):
                yield self._review.success
            elif any(last_used.get(tool, 0) > change.order for tool in change.altered):
                yield True

    def explain_infeasibility(self) -> Feasibility:
        """Return what could not be done and why, given that this is the oracle's failed run."""
        undone = [f"{case} {activity}" for case, activity in self._omissions]
        needs = [[WAIT_TOOL, CASE_TOOL], *([self._find_tool(it)] for _, it in self._omissions)]
        return explain_blocked_process(self._review.events, undone, needs)

    def _judged(self) -> Iterator[tuple[Call, Verdict]]:
        return zip(self._review.calls, self._review.verdicts, strict=True)

    def _find_tool(self, activity: str) -> str:
        """Return the name under which an activity's tool is listed, which may name a system."""
        name, listed = self._data.tools[activity], self._review.task.tools
        found = (it for it in listed for each in SYSTEMS if it.replace(f"_{each}_", "_", 1) == name)
        return name if name in listed else next(found, name)
