"""A maintenance window: writes fail and say until when, and reads work."""

from complexmcp.faults.exchange import Exchange
from complexmcp.faults.fault import Fault, Spell
from complexmcp.faults.injector import Injector
from complexmcp.scenario.section import Duration
from complexmcp.servers.health import State
from complexmcp.servers.tool_error import ToolError
from complexmcp.servers.tools import Tool


class Maintenance(Fault):
    kind: str = "maintenance"
    for_s: Duration = 60

    lasts = True
    fails_server = True

    @property
    def server_state(self) -> State:
        return "maintenance"

    def can_touch(self, tool: Tool) -> bool:
        return tool.traits.writes

    def reach(self, tool: Tool, selected: dict[str, Tool]) -> list[str]:
        return [name for name, each in selected.items() if each.server == tool.server]

    def meet(self, exchange: Exchange, spell: Spell, injector: Injector) -> None:
        message = (
            f"The {exchange.tool.server} server is under maintenance, and takes no writes "
            f"until t={spell.until_s:.1f} s. Reads still work."
        )
        exchange.refuse(self.kind, ToolError(503, message, spell.time_left_s(injector.clock.now_s)))
