"""The reference policy for a process does each activity once the replies show that it is due.

Like the oracle on a golden path, it is told what is right. It still reads every update that an
agent would need, under the same faults and limits, and checks each write that is in doubt.
"""

from collections import Counter
from collections.abc import Collection
from http import HTTPStatus

from complexmcp.baselines.policy import Attempt, PolicyContext, run_policy
from complexmcp.baselines.scripted import (
    PrivilegedContext,
    compute_backoff_s,
    is_final,
    read_status,
)
from complexmcp.core.agent import DynamicToolRegistry, TaskSolution
from complexmcp.core.values import Json
from complexmcp.processes.bindings import make_arguments
from complexmcp.processes.run import CaseRun, ProcessRun
from complexmcp.processes.server import CASE_TOOL, WAIT_TOOL, LiveProcess
from complexmcp.processes.tokens import Token

_MAX_REFUSALS = 3
_MAX_FAILURES = 127
"""With back-off, that is an hour of trying a tool that does not say when it will be back."""
_NOTHING_WRITTEN = (None, 401, 429, 503)


async def follow_process(
    live: LiveProcess, tools: DynamicToolRegistry, context: PrivilegedContext, _: Collection[str]
) -> TaskSolution:
    """Carry out every case of a process, or say `blocked`."""
    given = PolicyContext(tools, context, {}, "", ())
    return await run_policy(_Follower(live, context, given).follow, given)


class _Follower:
    """The follower keeps track of the updates that it has been shown, and of failing tools."""

    def __init__(self, live: LiveProcess, context: PrivilegedContext, given: PolicyContext) -> None:
        self._live = live
        self._context = context
        self._given = given
        self._shown: set[int] = set()
        self._seen = 0
        """It has been shown every update up to this one."""
        self._failures: Counter[str] = Counter()
        self._refusals: Counter[str] = Counter()
        self._blocked: set[str] = set()
        self._may_be_faked = any(fault.fakes_writes for fault in context.faults)

    async def follow(self, given: PolicyContext) -> None:
        """Do all that can be done. A blocked tool holds up only the work that comes after it."""
        tools = self._live.data.tools
        while live := [it for it in self._look().cases.values() if it.engine.root.is_live]:
            due = [(case, work) for case in live for work in case.engine.list_work()]
            possible = [(it, work) for it, work in due if tools[work.node.id] not in self._blocked]
            if known := [(case, work) for case, work in possible if case.needs[work] <= self._seen]:
                await self._do(*min(known, key=lambda it: self._failures[tools[it[1].node.id]]))
            elif possible or not all(case.engine.list_work() for case in live):
                await self._listen()
            else:
                given.give_up()
        if not self._look().steps:  # Timers cancelled all the work while its tools were failing.
            given.give_up()

    async def _do(self, case: CaseRun, work: Token) -> None:
        data, steps_before = self._live.data, len(self._look().steps)
        arguments = {"case_id": case.case.id} | ({"item": work.item} if work.item else {})
        if data.is_on_catalogue_tool(work.node.id):
            arguments = make_arguments(data.bindings[work.node.id], case.engine.decider.values)
        name = data.tools[work.node.id]
        tool = self._context.toolbox.tools[name]
        attempt = await self._given.try_call(tool.name, arguments)
        new_steps = self._look().steps[steps_before:]
        status = attempt.error and read_status(attempt.error)
        await self._note_outcome(name, attempt, has_worked=bool(new_steps))
        if not tool.traits.writes or any(step.status for step in new_steps):
            is_in_doubt = False
        else:
            is_in_doubt = self._may_be_faked if attempt.reply else status not in _NOTHING_WRITTEN
        if is_in_doubt and status == HTTPStatus.CONFLICT and tool.traits.read_back:
            read_back = self._context.toolbox.get(tool.traits.read_back)
            query = {key: arguments[key] for key in sorted(read_back.required)}
            while read_back.name not in self._blocked:
                if await self._read(read_back.name, **query):
                    break
        elif is_in_doubt:
            await self._check(case)
        elif tool.server == "process":
            self._note_updates(attempt.reply)

    async def _listen(self) -> None:
        """Wait for updates or, if the tool for that is failing, sleep and then read the cases."""
        if self._choose_read(WAIT_TOOL, CASE_TOOL) == WAIT_TOOL:
            await self._read(WAIT_TOOL, after=self._seen)
        elif unseen := self._look().updates[self._seen :]:
            await self._read(CASE_TOOL, case_id=unseen[0].case_id)
        else:
            await self._given.wait_until(((self._look().next_ms or 0) + 1) / 1000)

    async def _check(self, case: CaseRun) -> None:
        """Read whether a write happened."""
        is_answered = False
        while not is_answered:
            if self._choose_read(CASE_TOOL, WAIT_TOOL) == CASE_TOOL:
                is_answered = await self._read(CASE_TOOL, case_id=case.case.id)
            else:
                is_answered = await self._read(WAIT_TOOL, after=self._seen, timeout_s=0)

    def _choose_read(self, *tools: str) -> str:
        if not (usable := [tool for tool in tools if tool not in self._blocked]):
            self._given.give_up()
        return min(usable, key=self._failures.__getitem__)

    async def _read(self, tool: str, **arguments: Json) -> bool:
        attempt = await self._given.try_call(tool, arguments)
        is_answered = attempt.reply is not None or bool(attempt.error and is_final(attempt.error))
        await self._note_outcome(tool, attempt, has_worked=is_answered)
        if tool in (WAIT_TOOL, CASE_TOOL):
            self._note_updates(attempt.reply)
        return is_answered

    async def _note_outcome(self, tool: str, attempt: Attempt, *, has_worked: bool) -> None:
        """After a failure, wait as a careful client does, or conclude that the tool is blocked."""
        if has_worked:
            self._failures[tool] = self._refusals[tool] = 0
            return
        error, now_s = attempt.error, self._given.now_s
        is_refusal = is_final(error) if error else attempt.reply and not self._may_be_faked
        self._failures[tool] += 1
        self._refusals[tool] += bool(is_refusal and not attempt.wait_s)
        retry_s = now_s + (attempt.wait_s or compute_backoff_s(self._failures[tool]))
        if (
            (error and read_status(error) == HTTPStatus.GONE)
            or self._refusals[tool] >= _MAX_REFUSALS
            or (self._failures[tool] >= _MAX_FAILURES and not attempt.wait_s)
            or retry_s >= self._context.scenario.limits.time_s - self._longest_call_s
        ):
            self._blocked.add(tool)
        else:
            await self._given.wait_until(retry_s)

    @property
    def _longest_call_s(self) -> float:
        scenario, faults = self._context.scenario, self._context.faults
        delays_s = sum(fault.longest_delay_s for fault in faults)
        return scenario.think_s + scenario.latency.max_ms / 1000 + delays_s

    def _note_updates(self, reply: Json) -> None:
        self._shown.update(update["number"] for update in (reply["updates"] if reply else ()))
        while self._seen + 1 in self._shown:
            self._seen += 1

    def _look(self) -> ProcessRun:
        assert self._context.world
        return self._live.follow(self._context.world, self._given.now_s)
