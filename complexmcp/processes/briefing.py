"""The briefing is the text of a process task: the cases, how to work, and the process itself."""

from collections.abc import Iterator
from typing import Literal

from complexmcp.core.values import canonical
from complexmcp.processes.model import ProcessData
from complexmcp.processes.procedure import write_procedure
from complexmcp.processes.server import CASE_TOOL, WAIT_TOOL
from complexmcp.processes.writer import write_xml

_RULES = (
    "Do each activity by calling its tool, once each time that the process makes it due, and only "
    "after the replies for the activities before it have come. The tools do not check this. "
    "Gateways and events need no call. Replies hold numbered updates, which tell you each "
    f"decision's outcome or data, and each event. {WAIT_TOOL} gives you the updates so far, and "
    "waits for timers, messages and activities that have begun but are not done. "
    f"{CASE_TOOL} shows a case's history. Finish when every case has ended. No answer is needed."
)
_BINDINGS = (
    "These activities use real systems. `=name` is a value from the case or from an earlier "
    "reply. Leave other arguments out, except for an idempotency key. Where a condition names such "
    "values, work out the decision yourself. A refusal by the system counts as an error in the "
    f"process. These tools' own replies hold no updates, so ask {WAIT_TOOL} for any other decision "
    "or event."
)


def write_briefing(data: ProcessData, form: Literal["procedure", "xml"]) -> str:
    """Return the task's description, with the process as a written procedure or as XML."""
    diagram = data.diagram
    cases = [it.id + (f", with {canonical(it.data)}" if it.data else "") for it in data.cases]
    name = diagram[data.pool].name or diagram.name
    parts = [_write_list(f'Carry out the process "{name}" for each of these cases:', cases), _RULES]
    if form == "procedure":
        parts.append(write_procedure(data))
    else:
        others = " Other people carry out the other pools." * (len(diagram.pools) > 1)
        errors = "An error that nothing catches ends the case."
        parts.append(f"Yours is the process with the id {data.pool}.{others} {errors}")
        parts.append(write_xml(diagram, with_layout=False).strip())
        tools = [f"{activity}: {tool}" for activity, tool in data.tools.items()]
        parts.append(_write_list("Each activity has its tool:", tools))
    if on_tools := [it for it in data.bindings if data.is_on_catalogue_tool(it)]:
        parts.append(_write_list(_BINDINGS, [" ".join(_describe(data, it)) for it in on_tools]))
    parts += (
        f'The result of "{diagram.labels[activity]}" is `{binding.result}` in conditions.'
        for activity, binding in data.bindings.items()
        if binding.result and activity not in on_tools
    )
    return "\n\n".join(parts)


def _describe(data: ProcessData, activity: str) -> Iterator[str]:
    binding = data.bindings[activity]
    yield f'"{data.diagram.labels[activity]}": {binding.tool} {canonical(binding.arguments)}.'
    if binding.free:
        yield f"Word {' and '.join(binding.free)} as you see fit."
    if binding.result:
        yield f"Its reply is `{binding.result}`."


def _write_list(heading: str, items: list[str]) -> str:
    return "\n- ".join([heading, *items])
