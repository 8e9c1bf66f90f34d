"""A tool that is still listed, but gone for good."""

from complexmcp.faults.exchange import Exchange
from complexmcp.faults.fault import Fault, Spell
from complexmcp.faults.injector import Injector
from complexmcp.servers.health import State
from complexmcp.servers.tool_error import ToolError


class Outage(Fault):
    kind: str = "outage"

    lasts = True
    fails_server = True
    refused_keys = ("for_s",)

    @property
    def server_state(self) -> State:
        return "degraded" if self.per_call else "down"

    def meet(self, exchange: Exchange, spell: Spell, injector: Injector) -> None:
        message = f"{exchange.tool.name} is out of service, and will not come back."
        exchange.refuse(self.kind, ToolError(410, message))
