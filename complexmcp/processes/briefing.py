"""The briefing is the text of a process task: the cases, the rules of play and the process."""

from typing import Literal

from complexmcp.core.values import canonical
from complexmcp.processes.model import ProcessData
from complexmcp.processes.server import CASE_TOOL, WAIT_TOOL

_RULES = (
    "Do each activity by calling its tool, once each time that the process makes it due, and only "
    "after the replies for the activities before it have come. The tools do not check this. "
    "Gateways and events need no call. Replies hold numbered updates, which tell you each "
    f"decision's outcome or data, and each event. {WAIT_TOOL} gives you later updates, and waits "
    "for timers, messages and activities that have begun but are not done. "
    f"{CASE_TOOL} shows a case's history. Finish when every case has ended. No answer is needed."
)


def write_briefing(data: ProcessData, form: Literal["procedure", "xml"]) -> str:
    """Return the task's description, with the process as a written procedure or as XML."""
    name = data.diagram[data.pool].name or data.diagram.name
    cases = [it.id + (f", with {canonical(it.data)}" if it.data else "") for it in data.cases]
    opening = f'Carry out the process "{name}" for each of these cases:\n- ' + "\n- ".join(cases)
    return f"{opening}\n\n{_RULES}"
