"""A call to a catalogue's tool counts as a step if it has the arguments of a bound activity."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from pydantic_core import to_jsonable_python

from complexmcp.core.errors import ToolError
from complexmcp.core.trace import Call
from complexmcp.core.values import Json, canonical
from complexmcp.processes.expressions import resolve
from complexmcp.processes.model import Binding
from complexmcp.processes.run import CaseRun, ProcessRun
from complexmcp.processes.tokens import Token
from complexmcp.world.toolbox import Toolbox
from complexmcp.world.tools import Tool

_MAX_SHOWN_CHARS = 120


class _Candidate(NamedTuple):
    """A candidate is an activity of one case that is bound to the tool that was called."""

    case: CaseRun
    activity: str
    work: Token | None
    """None if it is not due."""
    wrong: list[str]
    """How the call's arguments differ from the activity's."""
    is_known: bool
    """False if some of its arguments need a reply that has not come."""

    def make_step(self, call: Call, result: Json, status: int | None = None) -> dict[str, Json]:
        return {
            "case_id": self.case.case.id,
            "activity": self.activity,
            "item": self.work.item if self.work else "",
            "result": result,
            "status": status,
            "sent": call.sent,
            "wrong_arguments": "; ".join(self.wrong),
        }

    def catches(self, status: int) -> bool:
        return bool(self.work and self.case.engine.catches(self.work, status))


def match_call(
    run: ProcessRun, toolbox: Toolbox, name: str, call: Call, status: int | None
) -> list[dict[str, Json]]:
    """Return the fields of each step that a call makes. `status` is its tool's refusal."""
    declared = toolbox.get(name).declared
    reply = None if status else json.loads(call.reply_json or "null")
    if call.traits.writes:
        chosen = _match_write(run, toolbox.get(name), call, status)
        return [chosen.make_step(call, reply, status)] if chosen else []
    reads = [(name, call.request, reply)]
    if declared.fallback_for:
        reads.append((declared.fallback_for, call.request, reply))
    if declared.batch_of and reply:
        reads += _split_batch(toolbox.get(declared.batch_of), reply)
    # Looking is always allowed, so a read counts only where it is due. One can serve several cases.
    steps = {
        (each.case.case.id, each.activity): each.make_step(call, result, status)
        for tool, request, result in reads
        for each in _find_candidates(run, toolbox.get(tool), _without_limit(request, result))
        if each.work and not each.wrong and not _was_sent_ahead(run, call, each.work)
        if not status or each.catches(status)
    }
    return [*steps.values()]


def make_arguments(binding: Binding, values: Mapping[str, Json]) -> dict[str, Json]:
    """Return the oracle's arguments for a bound activity, or raise `LookupError`."""
    return dict(resolve(binding.free | binding.arguments, values))


def _match_write(run: ProcessRun, tool: Tool, call: Call, status: int | None) -> _Candidate | None:
    """Return the activity that a write does, or that it was most likely meant to do.

    One that changes nothing is a step only when it is due, or is refused before it has been done.
    """
    if call.request.get("idempotency_key") and not (call.changes or status):
        return None  # The tool has only repeated its first reply.
    candidates = [*_find_candidates(run, tool, call.request)]
    exact = [each for each in candidates if each.is_known and not each.wrong]
    # Steps that were skipped leave some arguments unknown, and then the others must do.
    fitting = exact or [each for each in candidates if not each.wrong]
    if due := [each for each in fitting if each.work]:
        able = (each for each in due if not status or each.catches(status))
        return max(able, key=lambda each: _rank_equals(run, each, call), default=None)
    done = {(step.case_id, step.activity) for step in run.steps}
    untried = [each for each in fitting if (each.case.case.id, each.activity) not in done]
    if not call.changes:
        return exact[0] if status and exact and untried == exact else None
    last = {step.case_id: step.activity for step in run.steps}
    just_done = [each for each in fitting if last.get(each.case.case.id) == each.activity]
    near = sorted((each for each in candidates if each.work), key=lambda each: len(each.wrong))
    return next(iter(just_done or untried or fitting or near), None)


def _rank_equals(run: ProcessRun, candidate: _Candidate, call: Call) -> tuple[bool, int, int]:
    """Rank due activities that have equal arguments, by what the call's free arguments say.

    Failing that, the agent is taken to go on with the case that it last worked on.
    """
    case_id, free = candidate.case.case.id, run.data.bindings[candidate.activity].free
    alike = sum(call.request.get(name) == value for name, value in free.items())
    shares = Counter(step.sent for step in run.steps if step.sent)
    own = (step for step in run.steps if step.case_id == case_id and shares[step.sent] < 2)
    latest = max((step.number for step in own), default=0)
    return case_id in call.arguments_json, alike, latest


def _find_candidates(run: ProcessRun, tool: Tool, request: Json) -> Iterator[_Candidate]:
    """Yield each activity that is bound to a tool, for each case, compared with a request."""
    bound = [(key, each) for key, each in run.data.bindings.items() if each.tool == tool.name]
    for case in run.cases.values() if bound else ():
        due = {work.node.id: work for work in reversed(case.engine.list_work())}
        for activity, binding in bound:
            known = {}
            for name, argument in binding.arguments.items():
                with suppress(LookupError):
                    known[name] = resolve(argument, case.engine.decider.values)
            unknown = binding.arguments.keys() - known.keys()
            is_identified = any(known[name] != binding.arguments[name] for name in known)
            if is_identified or not unknown or activity in due:
                left_open = {*unknown, *binding.free, "idempotency_key"} - known.keys()
                given = {name: request[name] for name in request if name in left_open}
                wrong = _compare(tool, request, given | known)
                yield _Candidate(case, activity, due.get(activity), wrong, not unknown)


def _compare(tool: Tool, request: Json, wanted: Json) -> list[str]:
    """Return how a request differs, once the tool has converted values and filled in defaults."""
    with suppress(ToolError):
        wanted = to_jsonable_python(tool.validate(json.dumps(wanted)))
    return [
        f"{name} is {_show(value)}, not {_show(wanted.get(name))}"
        for name, value in request.items()
        if value != wanted.get(name)
    ]


def _show(value: Json) -> str:
    text = canonical(value)
    return text if len(text) <= _MAX_SHOWN_CHARS else text[:_MAX_SHOWN_CHARS] + "..."


def _without_limit(request: Json, reply: Json) -> Json:
    """Return a read's arguments without its page size, if that has cut nothing off."""
    is_whole = isinstance(reply, dict) and reply.get("next_cursor", True) is None
    return {name: value for name, value in request.items() if name != "limit" or not is_whole}


def _split_batch(single: Tool, reply: Json) -> Iterator[tuple[str, Json, Json]]:
    """Yield the single read that each record of a batch's reply stands for."""
    for records in (each for each in reply.values() if isinstance(each, list)):
        for record in records:
            if isinstance(record, dict) and single.required <= record.keys():
                yield single.name, {name: record[name] for name in single.required}, record


def _was_sent_ahead(run: ProcessRun, call: Call, work: Token) -> bool:
    """Return whether a call was already on its way when a step that its work follows was made."""
    return any(
        work.first_past >> step.number & 1 and step.at_ms > call.started_s * 1000 + 0.01
        for step in run.steps
    )
