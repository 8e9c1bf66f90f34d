"""The process server has a tool for each activity, and two that tell what has happened.

Its state is the log of steps, so that faults which undo or delay writes act on it as on any table.
"""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Callable, Collection, Mapping
from functools import cache, partial
from typing import Annotated, Any
from weakref import WeakKeyDictionary

from pydantic import BeforeValidator, Field

from complexmcp.core.errors import ToolError
from complexmcp.core.values import Json
from complexmcp.processes.model import Diagram, Node, ProcessData
from complexmcp.processes.run import CaseRun, ProcessRun, ProcessStep, Update
from complexmcp.world.lookalikes import ToolCopy
from complexmcp.world.records import Record
from complexmcp.world.server import SimServer, Slow, tool
from complexmcp.world.state import World
from complexmcp.world.tables import Row, table
from complexmcp.world.tools import SimTool, tools_of

WAIT_TOOL = "process_wait"
CASE_TOOL = "process_get_case"
_MAX_NAME_CHARS = 56

CaseId = Annotated[str, Field(max_length=100)]
Item = Annotated[
    str,
    BeforeValidator(lambda given: str(given) if type(given) in (int, float) else given),
    Field(pattern=r"^[0-9]{1,2}(\.[0-9]{1,2}){0,19}$"),
]
Function = Callable[[Mapping[str, Json]], Json]
"""Does a bound activity, given the case's values."""


@table("STEP", size=0, log=True)
def process_steps(row: Row) -> ProcessStep | None:
    return None


class Updates(Record):
    """These are the updates that a reply brings, oldest first."""

    updates: tuple[Update, ...]


class ActivityReply(Record):
    """This is what has happened since the last activity, with a bound function's result."""

    updates: tuple[Update, ...]
    result: Any = None


class CaseHistory(Record):
    """This is a case's data, and all that has happened in it."""

    case_id: str
    data: dict[str, Any]
    has_ended: bool
    updates: tuple[Update, ...]


class LiveProcess:
    """A live process keeps, for each world, the run that follows from that world's log."""

    def __init__(self, data: ProcessData, functions: Mapping[str, Function]) -> None:
        self.data = data
        self.functions = functions
        self._runs: WeakKeyDictionary[World, ProcessRun] = WeakKeyDictionary()

    def follow(self, world: World, now_s: float) -> ProcessRun:
        """Return the run as it stands now. It is replayed if a fault has changed the log."""
        log, run = world[process_steps], self._runs.get(world)
        now_ms = math.floor(now_s * 1000 + 1e-3)
        # A fault can only take steps off the end of the log, so its length shows any change.
        if run is None or len(run.steps) != len(log.written) or run.now_ms > now_ms:
            self._runs[world] = run = ProcessRun(self.data, log)
        run.advance(now_ms)
        return run

    def record(self, world: World, run: ProcessRun, **fields: Json) -> list[Update]:
        """Add a step to the log and to the run, and return the updates for its reply."""
        number = run.steps[-1].number + 1 if run.steps else 1
        step = ProcessStep(step_id=f"STEP-{number:06}", at_ms=run.now_ms, **fields)
        return run.take(world[process_steps].insert(step))

    def make_tools(self) -> dict[str, SimTool]:
        """Return the server's tools by name."""
        data, server = self.data, partial(ProcessServer, live=self)
        tools = [
            _ProcessTool(name, _load_patterns()[name], server) for name in (WAIT_TOOL, CASE_TOOL)
        ]
        repeated = _find_repeated(data.diagram, data.diagram[data.pool])
        for activity, name in data.tools.items():
            if not data.is_on_catalogue_tool(activity):
                pattern = _load_patterns()["do_item" if activity in repeated else "do"]
                owner = partial(ProcessServer, live=self, activity=activity)
                tools.append(_ProcessTool(name, pattern, owner, _describe(data.diagram, activity)))
        return {each.name: each for each in tools}


class ProcessServer(SimServer):
    """The workflow system, which records the activities of each case."""

    name = "process"
    standalone = True

    def __init__(self, world: World, live: LiveProcess, activity: str = "") -> None:
        super().__init__(world)
        self._live = live
        self._activity = activity

    @tool(writes=True, read_back=CASE_TOOL)
    def do(self, case_id: CaseId) -> ActivityReply:
        """Do the activity."""
        return self._do(case_id, "")

    @tool(writes=True, read_back=CASE_TOOL)
    def do_item(
        self,
        case_id: CaseId,
        item: Annotated[Item | None, "Which item, as an update listed it, such as 2."] = None,
    ) -> ActivityReply:
        """Do the activity for one item."""
        case = self._find_case(self._follow(), case_id)
        due = [work.item for work in case.engine.list_work() if work.node.id == self._activity]
        if item is None and due and "" not in due:
            raise ToolError(422, "This activity is done for each item: say which.")
        return self._do(case_id, item or "")

    @tool
    def process_wait(
        self,
        after: Annotated[int, Field(ge=0), "The number of the last update that you have seen."] = 0,
        timeout_s: Annotated[
            Annotated[float, Field(ge=0)] | None, "The longest to wait. Give 0 only to look."
        ] = None,
    ) -> Slow[Updates]:
        """Get the later updates of all cases, and wait for one if there is none yet.

        It returns none at once if nothing will happen unless you act.
        """
        began_s = self.now_s
        until_s = math.inf if timeout_s is None else self.now_s + timeout_s
        while len((run := self._follow()).updates) <= after and self.now_s < until_s:
            if run.next_ms is None:
                break
            # It looks again now and then, since a call in parallel may have brought an update.
            look_s = self.now_s + max(1, 3 * (self.now_s - began_s))
            yield max(min(run.next_ms / 1000, until_s, look_s) - self.now_s, 0.001)
        return Updates(updates=tuple(run.updates[after:]))

    @tool
    def process_get_case(self, case_id: CaseId) -> CaseHistory:
        """Get a case's data and all its updates so far. It shows whether an activity was done."""
        run = self._follow()
        case = self._find_case(run, case_id)
        return CaseHistory(
            case_id=case_id,
            data=case.case.data,
            has_ended=not case.engine.root.is_live,
            updates=tuple(update for update in run.updates if update.case_id == case_id),
        )

    def _do(self, case_id: str, item: str) -> ActivityReply:
        run, activity = self._follow(), self._activity
        case, result, status = self._find_case(run, case_id), None, None
        if function := self._live.functions.get(activity):
            try:
                result = function(case.engine.decider.values | {"item": item})
            except ToolError as refusal:
                work = case.find_work(activity, item)
                if not (work and case.engine.catches(work, refusal.status)):
                    raise
                result, status = {"error": refusal.message}, refusal.status
        step = {"case_id": case_id, "activity": activity, "item": item}
        updates = self._live.record(self.world, run, **step, result=result, status=status)
        return ActivityReply(updates=tuple(updates), result=result)

    def _follow(self) -> ProcessRun:
        return self._live.follow(self.world, self.now_s)

    def _find_case(self, run: ProcessRun, case_id: str) -> CaseRun:
        if case_id not in run.cases:
            raise ToolError(404, f"No case has the id '{case_id}'.")
        return run.cases[case_id]


class _ProcessTool(ToolCopy):
    """This tool is one of the server's methods, under its own name and for one process."""

    def __init__(
        self, name: str, pattern: SimTool, owner: Callable[[World], SimServer], summary: str = ""
    ) -> None:
        self._declare(ProcessServer, pattern.method, pattern.declared)
        self.name = name
        self.original = pattern
        self.summary = summary or pattern.summary
        self._make_server = owner

    def make_server(self, world: World) -> SimServer:
        return self._make_server(world)


def name_tools(diagram: Diagram, pool: Node, taken: Collection[str]) -> dict[str, str]:
    """Return a tool's name for each task of a pool, which no provider refuses and none shares."""
    names: dict[str, str] = {}
    used = {WAIT_TOOL, CASE_TOOL, *taken}
    for node in (each for each in diagram.walk(pool) if each.kind == "task"):
        plain = unicodedata.normalize("NFKD", node.name.casefold())
        words = re.findall("[a-z0-9]+", "".join(c for c in plain if not unicodedata.combining(c)))
        if not (words and words[0][0].isalpha()):
            words.insert(0, "task")
        name = stem = "_".join(words)[:_MAX_NAME_CHARS].rstrip("_")
        for number in range(2, len(used) + 3):
            if name not in used:
                break
            name = f"{stem}_{number}"
        used.add(name)
        names[node.id] = name
    return names


@cache
def _load_patterns() -> dict[str, SimTool]:
    return {each.name: each for each in tools_of(ProcessServer)}


def _find_repeated(diagram: Diagram, pool: Node) -> set[str]:
    """Return the nodes that can run for an item, with their compensation handlers."""
    outer = [it for it in diagram.walk(pool) if it.loop and it.loop.kind != "standard"]
    outer += [diagram[node.handler] for node in outer if node.handler]
    return {node.id for each in outer for node in (each, *diagram.walk(each))}


def _describe(diagram: Diagram, activity: str) -> str:
    what = f'the activity "{diagram.labels[activity]}" ({activity}) for a case'
    if diagram[activity].trigger == "message":
        return f"Begin to wait at {what}. Call it once: {WAIT_TOOL} tells when the message comes."
    return f"Do {what}."
