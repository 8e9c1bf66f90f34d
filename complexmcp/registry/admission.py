"""The first stop of a call: is the tool listed, and are the arguments valid?"""

import json
from typing import Any

from pydantic_core import to_jsonable_python

from complexmcp.faults.drift import renamed_argument
from complexmcp.faults.fault import Spell
from complexmcp.faults.injector import Injector
from complexmcp.faults.kinds.schema_drift import SchemaDrift
from complexmcp.registry.listing import Listing
from complexmcp.servers.tool_error import ToolError, unknown_tool
from complexmcp.servers.tools import Tool
from complexmcp.trace import Call

UNREADABLE = "Invalid arguments: they are "


class Admission:
    def __init__(self, listing: Listing, injector: Injector) -> None:
        self._listing = listing
        self._injector = injector

    def admit(self, call: Call, unreadable: str | None, batch: int) -> tuple[Tool, dict[str, Any]]:
        """The tool and its validated arguments. Or a ToolError, with the call marked as to why."""
        tool = self._listing.find(call.tool)
        if tool is None:
            call.outcome, call.request = "unknown_tool", call.arguments
            if removal := self._listing.removal(call.tool):
                self._blame(call, removal, True, batch)
            raise unknown_tool(call.tool)
        call.traits = tool.traits
        renamed = "rename_argument" in self._injector.appearance(tool.name).drifts
        try:
            if unreadable:
                raise ToolError(400, UNREADABLE + unreadable)
            arguments = _validate(tool, call.arguments_json, renamed)
        except ToolError:
            call.outcome, call.request = "invalid", call.arguments
            if renaming := self._renaming_that_broke(call, tool, renamed):
                self._blame(call, renaming, renamed, batch)
            raise
        call.request = to_jsonable_python(arguments)
        return tool, arguments

    def _renaming_that_broke(self, call: Call, tool: Tool, renamed: bool) -> Spell | None:
        """The drift whose beginning or end made valid arguments invalid."""
        for spell in reversed(self._injector.spells if renamed else self._injector.ended):
            fault = spell.fault
            renames = isinstance(fault, SchemaDrift) and fault.change == "rename_argument"
            if renames and tool.name in spell.tools:
                try:
                    call.request = to_jsonable_python(
                        _validate(tool, call.arguments_json, not renamed)
                    )
                except ToolError:
                    return None
                return spell
        return None

    @staticmethod
    def _blame(call: Call, spell: Spell, in_force: bool, batch: int) -> None:
        call.fault = spell.fault.kind
        if spell.surprises(call.tool, in_force, batch):
            call.outcome, call.fault_hit = "error", True


def _validate(tool: Tool, arguments_json: str, renamed: bool) -> dict[str, Any]:
    if not renamed or not arguments_json.startswith("{"):
        return tool.validate(arguments_json)
    old, new = renamed_argument(tool)
    swap = {old: new, new: old}
    swapped = {swap.get(name, name): value for name, value in json.loads(arguments_json).items()}
    return tool.validate(json.dumps(swapped), shown_as=swap)
