"""A tool's arguments or replies change shape, with or without word to subscribers."""

from dataclasses import replace

from complexmcp.faults.drift import Drift, renamed_argument
from complexmcp.faults.exchange import Exchange
from complexmcp.faults.fault import Appearance, Fault, Spell
from complexmcp.faults.injector import Injector
from complexmcp.servers.tool_error import ToolError
from complexmcp.servers.tools import Tool


class SchemaDrift(Fault):
    kind: str = "schema_drift"
    change: Drift = "rename"
    announced: bool = False

    lasts = True
    disrupts = True

    def can_touch(self, tool: Tool) -> bool:
        return self.change != "rename_argument" or bool(tool.parameters)

    @property
    def announces(self) -> bool:
        return self.announced

    def alter(self, appearance: Appearance, spell: Spell) -> Appearance:
        return replace(appearance, drifts=tuple(sorted({*appearance.drifts, self.change})))

    def meet(self, exchange: Exchange, spell: Spell, injector: Injector) -> None:
        """The call that sets off a renaming is the first to be broken by it."""
        if self.change == "rename_argument" and spell.started_by is exchange:
            old, new = renamed_argument(exchange.tool)
            if old in exchange.call.arguments:
                spell.surprises(exchange.tool.name, True, exchange.call.sent)
                message = f'Invalid arguments: unknown argument "{old}" (did you mean "{new}"?)'
                exchange.refuse(self.kind, ToolError(400, message))
