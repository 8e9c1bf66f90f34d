"""A call to a catalogue's tool counts as a step if it has the arguments of a bound activity."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress

from complexmcp.core.trace import Call
from complexmcp.core.values import Json
from complexmcp.processes.expressions import resolve
from complexmcp.processes.model import Binding
from complexmcp.processes.run import CaseRun, ProcessRun


def match_call(run: ProcessRun, tool: str, call: Call, status: int | None) -> dict[str, Json]:
    """Return the fields of the step that a call makes, or none. `status` is its tool's refusal.

    Looking is always allowed, so a read makes a step only when it is due. A write makes one
    whenever it changes something, or is refused before its activity has been done.
    """
    result = None if status else json.loads(call.reply_json or "null")
    step = {"result": result, "status": status, "sent": call.sent}
    candidates = list(_find_candidates(run, tool, call.request))
    for case, activity in candidates:
        for work in (each for each in case.engine.list_work() if each.node.id == activity):
            if status and not case.engine.catches(work, status):
                return {}
            return step | {"case_id": case.case.id, "activity": activity, "item": work.item}
    done = {(each.case_id, each.activity) for each in run.steps}
    untried = [(case, it) for case, it in candidates if (case.case.id, it) not in done]
    is_attempt = status and call.traits.writes and len(untried) == len(candidates)
    if candidates and (call.changes or is_attempt):
        case, activity = (untried or candidates)[0]
        return step | {"case_id": case.case.id, "activity": activity, "item": ""}
    return {}


def make_arguments(binding: Binding, values: Mapping[str, Json]) -> dict[str, Json]:
    """Return the oracle's arguments for a bound activity, or raise `LookupError`."""
    return dict(resolve(binding.free | binding.arguments, values))


def _find_candidates(run: ProcessRun, tool: str, request: Json) -> Iterator[tuple[CaseRun, str]]:
    """Yield each case and activity whose arguments, as far as they are known, the request has."""
    for activity, binding in run.data.bindings.items():
        for case in run.cases.values() if binding.tool == tool else ():
            wanted = {}
            for name, argument in binding.arguments.items():
                with suppress(LookupError):
                    wanted[name] = resolve(argument, case.engine.decider.values)
            is_known = wanted or not binding.arguments
            if is_known and all(request.get(name) == value for name, value in wanted.items()):
                yield case, activity
