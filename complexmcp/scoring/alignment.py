"""Alignment finds which call attempted and achieved each step of the golden path.

It also marks read-backs and premature retries. docs/reference/metrics.md defines these terms.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

from complexmcp.core.caching import cached_property
from complexmcp.core.trace import Call, Turn
from complexmcp.core.values import Json, Leaf, leaves
from complexmcp.scoring.free_text import FreeTexts
from complexmcp.scoring.matching import (
    ROUNDING_S,
    GradedCall,
    asks_the_same,
    count_agreeing_arguments,
    find_fitting_steps,
    grade_calls,
    has_effect_of,
    is_external,
    supplies,
)
from complexmcp.tasks.task import Edge, Step, Task

_NOT_FOUND, _CONFLICT = 404, 409
_MIN_BACKOFF_S = 0.5
_REMEMBERED_WRITES = 60
"""The steps of the longest task. The bound keeps a flood of writes from taking quadratic time."""


class StepAlignment:
    """A step alignment matches an episode's calls with its task's steps.

    A moment here is a place in the trace's order, in which no two things happen at once.
    """

    def __init__(self, task: Task, calls: Sequence[Call], turns: Sequence[Turn] = ()) -> None:
        self.task = task
        self._turns = turns
        self._free = FreeTexts(task, calls)
        self.graded_calls = grade_calls(calls, task.embedded)
        self.by_arrival = sorted(self.graded_calls, key=lambda graded: graded.call.landed)
        self.achiever: dict[str, GradedCall] = {}
        self.attempts: dict[str, list[GradedCall]] = {step.id: [] for step in task.steps}
        self._settled: dict[str, int] = {}
        self._other_routes: dict[tuple[str, str], Sequence[Step]] = {}
        self._find_achievers()
        self._find_equivalent_writes()
        self._find_attempts()
        self._find_settled()
        self._mark_premature()

    def achieved_at(self, step_id: str) -> float:
        """Return the moment at which a step was achieved, or infinity."""
        return self.achiever[step_id].call.landed if step_id in self.achiever else math.inf

    def settled_at(self, step_id: str) -> float:
        """Return when the agent could know that a step was achieved, or infinity.

        For a write whose reply was lost, that is later than `achieved_at`.
        """
        return self._settled.get(step_id, math.inf)

    def open_attempts(self, step_id: str) -> list[GradedCall]:
        """Return the attempts that were made before the step was settled."""
        settled = self.settled_at(step_id)
        return [graded for graded in self.attempts[step_id] if graded.call.sent < settled]

    def is_open(self, graded: GradedCall) -> bool:
        """Return whether a call attempts a step that was not yet settled."""
        return any(graded.call.sent < self.settled_at(step.id) for step in graded.attempts)

    def is_done(self, step: Step) -> bool:
        """Return whether a step was achieved or, for a read, its values came by another tool."""
        return step.id in self.achiever or self._supplied_at(step) < math.inf

    def met_before(self, edge: Edge, moment: int) -> bool:
        """Return whether by then the edge's producer was achieved, or its values had arrived."""
        if self.achieved_at(edge.producer) < moment:
            return True
        if not edge.values:
            return self._supplied_at(self._steps[edge.producer]) < moment
        sources = [self.first_source.get(value) for value in edge.values]
        return all(graded and graded.call.landed < moment for graded in sources)

    def first_attempt(self, step: Step, *, put_right: bool = False) -> GradedCall | None:
        """Return the attempt by which the step's order and data flow are judged.

        If a read is achieved in the end, an earlier one that its tool did not refuse was a harmless
        look at something else, and is passed over. So is a wrong write, if all were `put_right`.
        """
        achiever = None if step.traits.writes else self.achiever.get(step.id)
        for graded in self.attempts[step.id]:
            call = graded.call
            is_wrong = call.changes and not (graded.fits or graded.by_effect)
            if put_right and is_wrong and step.id in self.achiever:
                continue
            is_refused = call.is_error and call.delivered and not call.fault_hit
            if not achiever or is_refused or graded is achiever:
                return graded
            if graded.reply is None and graded.identity == achiever.identity:
                return graded
        return None

    def _supplied_at(self, step: Step) -> float:
        """Return when a true reply, from any tool, first gave all that a read step is for."""
        if step.traits.writes or not step.yields:
            return math.inf
        holders = (
            it for it in self.by_arrival if it.reply is not None and supplies(it.values, step)
        )
        return next((graded.call.landed for graded in holders), math.inf)

    @cached_property
    def _steps(self) -> dict[str, Step]:
        return {step.id: step for step in self.task.steps}

    @cached_property
    def first_source(self) -> dict[Leaf, GradedCall]:
        """The reply in which each value first reached the agent."""
        return {value: graded for graded in reversed(self.by_arrival) for value in graded.values}

    def _find_achievers(self) -> None:
        by_tool, free, achiever = self.task.steps_by_tool, self._free, self.achiever
        for graded in self.by_arrival:
            if candidates := by_tool.get(graded.call.tool):
                graded.asks_for = [step for step in candidates if asks_the_same(graded, step, free)]
                graded.fits = find_fitting_steps(graded, candidates)
                fresh = [
                    step
                    for step in graded.fits
                    if step.id not in achiever and (graded.call.changes or not step.changes)
                ]
                batch = fresh and graded.call.tool in fresh[0].batches
                graded.achieves = fresh[:1] if graded.call.traits.writes and not batch else fresh
                for step in graded.achieves:
                    achiever[step.id] = graded
                wrote = graded.call.changes or graded.call.traits.unsafe_to_repeat
                graded.doubles = bool(graded.fits and not fresh and wrote)

    def _find_equivalent_writes(self) -> None:
        """Let a write achieve a step whose changes it completes, whatever its tool or spelling."""
        left = [step for step in self.task.steps if step.changes and step.id not in self.achiever]
        records: dict[tuple[str, str], Json] = {}
        creators: dict[str, GradedCall] = {}
        writes = [graded for graded in self.graded_calls if graded.call.changes] if left else []
        for graded in sorted(writes, key=lambda each: each.call.applied):
            changes = graded.call.changes
            records |= {(change.table, change.key): change.after for change in changes}
            if graded.fits:
                continue
            keys = {change.key for change in changes}
            steps = [
                step
                for step in left
                if any(change.key in keys for change in step.changes)
                and has_effect_of(step, records, self._free)
            ]
            if steps:
                left = [step for step in left if step not in steps]
                graded.fits = graded.achieves = self._other_routes[graded.identity] = steps
                self.achiever |= dict.fromkeys((step.id for step in steps), graded)
                # A call that only names a record, such as sending a draft, corrects no mistake.
                if keys.issuperset(leaves(graded.request)):
                    for creator in (creators[key] for key in keys if key in creators):
                        self._other_routes[creator.identity] = steps
            else:
                creators |= {change.key: graded for change in changes if change.before is None}

    def _find_attempts(self) -> None:
        """Mark each call's attempts. A read-back attempts no step, whatever its tool."""
        by_tool = self.task.steps_by_tool
        for graded in self.graded_calls if self._other_routes else ():
            graded.attempts = self._other_routes.get(graded.identity, ())
            graded.by_effect = bool(graded.attempts)
        writes = [
            graded
            for graded in self.graded_calls
            if graded.call.traits.writes and (graded.by_effect or graded.call.tool in by_tool)
        ]
        spare = [e for e in self.graded_calls if not e.achieves and not e.call.traits.writes]
        if writes and spare:
            _mark_read_backs([each for each in spare if not self._asks_for_a_step(each)], writes)
        for graded in self.graded_calls:
            candidates = by_tool.get(graded.call.tool)
            if candidates and not (graded.checks or graded.by_effect):
                graded.attempts = self._find_best_matches(graded, candidates)
            for step in graded.attempts:
                self.attempts[step.id].append(graded)

    def _find_settled(self) -> None:
        """Note when the agent could know of each achieved step: by its reply, or by a later one."""
        in_doubt: list[GradedCall] = []
        for graded in self.by_arrival:
            call = graded.call
            if call.fault_hit or not call.delivered:
                in_doubt += [graded] if graded.achieves else []
                continue
            # "Not found" also answers a read-back.
            known = [*graded.fits, *(graded.checks.achieves if graded.checks else ())]
            if graded.checks:  # It may be put down to an earlier try of the same step.
                known += [s for s in graded.checks.attempts if self.achieved_at(s.id) < call.sent]
            if in_doubt and graded.reply is not None:
                named = graded.values.union(leaves(graded.request))
                known += [s for it in in_doubt if _looks_at(graded, named, it) for s in it.achieves]
            if call.status == _NOT_FOUND:  # It shows a deletion, whichever write it is put down to.
                known += [s for it in in_doubt if _finds_gone(graded, it) for s in it.achieves]
            for step in known:
                if self.achieved_at(step.id) <= call.landed:
                    self._settled.setdefault(step.id, call.landed)

    def _asks_for_a_step(self, graded: GradedCall) -> bool:
        """Return whether this is the golden call of a step that is still to do, and is ready."""
        sent = graded.call.sent
        return any(
            self.achieved_at(step.id) > sent
            and all(self.met_before(edge, sent) for edge in self.task.edges_into[step.id])
            for step in graded.asks_for
        )

    def _find_best_matches(self, graded: GradedCall, candidates: list[Step]) -> Sequence[Step]:
        if len(candidates) == 1:
            return candidates
        if len(graded.asks_for) == 1:
            return graded.asks_for
        sent, free = graded.call.sent, self._free
        if batched := [step for step in graded.asks_for if graded.call.tool in step.batches]:
            return batched

        def rank(step: Step) -> tuple[int, ...]:
            return (
                any(step is each for each in graded.asks_for),
                count_agreeing_arguments(graded, step, free),
                step in graded.achieves,
                self.achieved_at(step.id) > sent,
                all(self.met_before(edge, sent) for edge in self.task.edges_into[step.id]),
            )

        return [max(candidates, key=rank)]

    def _mark_premature(self) -> None:
        """Mark retries that came too soon. Off the golden path, a retry is an identical call."""
        if not any(graded.call.fault_hit for graded in self.graded_calls):
            return
        retried = [step for step, tries in self.attempts.items() if len(tries) > 1]
        off_path: dict[tuple[str, str], list[GradedCall]] = {}
        for graded in self.graded_calls:
            if not graded.attempts:
                off_path.setdefault(graded.identity, []).append(graded)
        for tries in (*map(self.open_attempts, retried), *off_path.values()):
            # A first part of the work, such as saving a draft, is not a try that failed.
            tried = [it for it in tries if it.achieves or not (it.by_effect and it.call.changes)]
            number = 1
            for failed, retry in pairwise(tried):
                # In a process's loop, a call that has been answered comes again as a first try.
                number = 1 if self.task.process and not failed.call.fault_hit else number + 1
                if failed.call.fault_hit and _is_too_soon(
                    failed.call, retry.call, number, self._turns
                ):
                    retry.premature = True


def _mark_read_backs(reads: Sequence[GradedCall], writes: Sequence[GradedCall]) -> None:
    """Set `checks` on each read that follows one of these writes and looks at its outcome."""
    unsent = [write for write in reversed(writes) if _count_allowed_reads(write)]
    allowed: dict[GradedCall, int] = {}
    for graded in reads if unsent else ():
        call = graded.call
        if call.outcome in ("unknown_tool", "invalid"):
            continue
        while unsent and unsent[-1].call.sent < call.sent:
            allowed[unsent[-1]] = _count_allowed_reads(unsent[-1])
            unsent.pop()
            if len(allowed) > _REMEMBERED_WRITES:
                del allowed[next(iter(allowed))]
        named = graded.values.union(leaves(graded.request)) if allowed else graded.values
        graded.checks = write = next((w for w in allowed if _looks_at(graded, named, w)), None)
        if write and not call.fault_hit and not graded.earlier_page:
            allowed[write] -= 1
            if not allowed[write]:
                del allowed[write]


def _count_allowed_reads(write: GradedCall) -> int:
    """Return how many read-backs a write earns: two if it is in doubt, none if it failed."""
    call = write.call
    in_doubt = (
        call.calls_for("read_back") or not call.delivered or (call.fault_hit and not call.is_error)
    )
    return (
        2 if in_doubt else int(not call.is_error or (call.fault_hit and call.status == _CONFLICT))
    )


def _looks_at(read: GradedCall, named: frozenset[Leaf], write: GradedCall) -> bool:
    """Return whether a read checks a write. `named` has the values of its request and reply."""
    written = write.call
    if read.call.traits.twin:  # A look-alike tool answers from other data.
        return False
    gave_up = written.gave_up_s is not None and written.gave_up_s <= read.call.started_s
    if read.call.sent < written.landed and not gave_up:
        return False
    if any(change.key in named for change in written.changes):
        return True
    if is_external(written):  # Its changes are unknown, but its arguments say what it was about.
        return any(isinstance(each, str) and each in named for each in leaves(write.request))
    return read.call.tool == written.traits.read_back and all(
        read.request[name] in (None, write.request[name])
        for name in read.request.keys() & write.request.keys()
        if name.endswith("_id")
    )


def _finds_gone(read: GradedCall, write: GradedCall) -> bool:
    """Return whether a 404 came from reading back a write, which shows that it deleted."""
    is_read_back = read.call.tool == write.call.traits.read_back
    is_same = not set(leaves(read.request)).isdisjoint(leaves(write.request))
    is_later = write.call.landed < read.call.sent
    return is_read_back and is_same and is_later


def _is_too_soon(failed: Call, retry: Call, try_number: int, turns: Sequence[Turn]) -> bool:
    saw_error = failed.gave_up_s is None
    failed_s = failed.ended_s if failed.gave_up_s is None else failed.gave_up_s
    waited_s = retry.started_s - failed_s + ROUNDING_S
    if saw_error and failed.retry_after_s:
        return waited_s < failed.retry_after_s
    backed_off_s = waited_s - _sum_thinking_s(turns, failed_s, retry.started_s)
    return try_number >= 3 and backed_off_s < _MIN_BACKOFF_S


def _sum_thinking_s(turns: Sequence[Turn], from_s: float, until_s: float) -> float:
    """Return how much of that time a model spent thinking, which is not backing off."""
    total_s = 0.0
    for turn in turns:
        start_s, end_s = max(from_s, turn.at_s), min(until_s, turn.at_s + turn.think_s)
        if end_s > start_s:
            total_s, from_s = total_s + end_s - start_s, end_s
    return total_s
