"""503s: on single calls, or from a server that is down."""

from complexmcp.faults.exchange import Exchange
from complexmcp.faults.fault import Fault, Spell
from complexmcp.faults.injector import Injector
from complexmcp.scenario.section import Duration
from complexmcp.servers.health import State
from complexmcp.servers.tool_error import ToolError


class Unavailable(Fault):
    kind: str = "unavailable"
    retry_after_s: Duration | None = None

    fails_server = True

    @property
    def server_state(self) -> State:
        return "down"

    def meet(self, exchange: Exchange, spell: Spell, injector: Injector) -> None:
        server = exchange.tool.server
        message = f"The {server} server is temporarily unavailable."
        exchange.refuse(self.kind, ToolError(503, message, self.retry_after_s))
        if not spell.ailment:
            injector.stumble(server, self.kind)
