"""Tools that leave the list, and tools that join it."""

from dataclasses import replace

from complexmcp.faults.exchange import Exchange
from complexmcp.faults.fault import SERVER_FAILURE, Appearance, Fault, Spell
from complexmcp.faults.injector import Injector
from complexmcp.servers.tool_error import unknown_tool
from complexmcp.servers.tools import Tool


class ToolRemoved(Fault):
    kind: str = "tool_removed"
    announced: bool = True

    lasts = True
    disrupts = True

    @property
    def announces(self) -> bool:
        return self.announced

    def alter(self, appearance: Appearance, spell: Spell) -> Appearance:
        return replace(appearance, removed_by=spell)

    def meet(self, exchange: Exchange, spell: Spell, injector: Injector) -> None:
        """Only a call that was already on its way gets this far."""
        spell.surprises(exchange.tool.name, True, exchange.call.sent)
        exchange.refuse(self.kind, unknown_tool(exchange.tool.name))


class ToolAdded(Fault):
    """Offers the diagnostics kit, or the tools that it names. By default, when a server fails."""

    kind: str = "tool_added"

    lasts = True
    offers = True

    def can_touch(self, tool: Tool) -> bool:
        return not tool.real and (tool.declared.diagnostic or self.tools is not None)

    @property
    def trigger(self) -> str | None:
        timed = self.per_call or self.at_s is not None
        return self.after or (None if timed else SERVER_FAILURE)

    @property
    def announces(self) -> bool:
        return True

    def watches(self, name: str, selected: dict[str, Tool]) -> bool:
        return True

    def reach(self, tool: Tool, selected: dict[str, Tool]) -> list[str]:
        return list(selected)

    def alter(self, appearance: Appearance, spell: Spell) -> Appearance:
        return replace(appearance, added=True)
