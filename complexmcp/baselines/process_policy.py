"""The reference policy for a process does each activity once the replies show that it is due.

Like the oracle on a golden path, it is told what is right. It still reads every update that an
agent would need, under the same faults and limits, and checks each write that is in doubt.
"""

from collections.abc import Collection

from complexmcp.baselines.policy import PolicyContext, run_policy
from complexmcp.baselines.scripted import PrivilegedContext
from complexmcp.core.agent import DynamicToolRegistry, TaskSolution
from complexmcp.core.values import Json
from complexmcp.processes.bindings import make_arguments
from complexmcp.processes.engine import Token
from complexmcp.processes.run import CaseRun, ProcessRun
from complexmcp.processes.server import CASE_TOOL, WAIT_TOOL, LiveProcess

_MOST_TRIES = 8


async def follow_process(
    live: LiveProcess, tools: DynamicToolRegistry, context: PrivilegedContext, _: Collection[str]
) -> TaskSolution:
    """Carry out every case of a process, or say `blocked`."""
    given = PolicyContext(tools, context, {}, "", ())
    return await run_policy(_Follower(live, context, given).follow, given)


class _Follower:
    """The follower keeps track of the updates that it has been shown."""

    def __init__(self, live: LiveProcess, context: PrivilegedContext, given: PolicyContext) -> None:
        self._live = live
        self._context = context
        self._given = given
        self._seen = 0
        self._may_be_faked = any(fault.fakes_writes for fault in context.faults)

    async def follow(self, given: PolicyContext) -> None:
        fruitless = 0
        while fruitless < _MOST_TRIES:
            run = self._look()
            progress = len(run.steps), self._seen
            due = [(it, work) for it in run.cases.values() for work in it.engine.list_work()]
            if known := [(case, work) for case, work in due if case.needs[work] <= self._seen]:
                await self._do(*known[0])
            elif due or any(case.engine.root.is_live for case in run.cases.values()):
                self._note(await given.call(WAIT_TOOL, after=self._seen))
            else:
                return
            fruitless = fruitless + 1 if progress == (len(self._look().steps), self._seen) else 0
        given.give_up()

    async def _do(self, case: CaseRun, work: Token) -> None:
        data, given = self._live.data, self._given
        arguments = {"case_id": case.case.id} | ({"item": work.item} if work.item else {})
        if data.is_on_catalogue_tool(work.node.id):
            arguments = make_arguments(data.bindings[work.node.id], case.engine.decider.values)
        tool = self._context.toolbox.tools[data.tools[work.node.id]]
        reply = await given.try_call(tool.name, arguments)
        is_refused = any(step.status for step in self._look().steps[-1:])
        if tool.traits.writes and not is_refused and (reply is None or self._may_be_faked):
            await given.call(CASE_TOOL, case_id=case.case.id)
        elif reply and tool.server == "process":
            self._note(reply)

    def _note(self, reply: Json) -> None:
        for update in reply["updates"]:
            self._seen += update["number"] == self._seen + 1

    def _look(self) -> ProcessRun:
        assert self._context.world
        return self._live.follow(self._context.world, self._given.now_s)
