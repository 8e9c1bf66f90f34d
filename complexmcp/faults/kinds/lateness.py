"""Replies that come late or never: with no effect, or after the write has happened."""

from complexmcp.faults.exchange import Exchange
from complexmcp.faults.fault import Fault, Spell
from complexmcp.faults.injector import Injector
from complexmcp.scenario.section import Duration
from complexmcp.servers.tool_error import ToolError
from complexmcp.servers.tools import Tool


class Slow(Fault):
    kind: str = "slow"
    delay_s: Duration = 20

    @property
    def longest_delay_s(self) -> float:
        return self.delay_s

    def meet(self, exchange: Exchange, spell: Spell, injector: Injector) -> None:
        exchange.delay_s += self.delay_s
        exchange.call.fault = self.kind


class Timeout(Fault):
    kind: str = "timeout"
    timeout_s: Duration = 30

    casts_doubt = True

    @property
    def longest_delay_s(self) -> float:
        return self.timeout_s

    def meet(self, exchange: Exchange, spell: Spell, injector: Injector) -> None:
        self.time_out(exchange)

    def time_out(self, exchange: Exchange) -> None:
        """The same words whether or not a write happened, since a client could not tell."""
        exchange.delay_s += self.timeout_s
        doubt = " It may or may not have taken effect." if exchange.tool.traits.writes else ""
        message = f"The call got no reply in {self.timeout_s:g} seconds.{doubt}"
        exchange.refuse(self.kind, ToolError(504, message))


class LostReply(Timeout):
    kind: str = "lost_reply"

    def can_touch(self, tool: Tool) -> bool:
        """Only a write that an agent can check, or can repeat safely. Or any real one."""
        checkable = bool(tool.traits.read_back) or "idempotency_key" in tool.parameters
        return tool.traits.writes and (checkable or tool.real)

    def meet(self, exchange: Exchange, spell: Spell, injector: Injector) -> None:
        """The call gets through."""

    def meet_reply(self, exchange: Exchange, spell: Spell, injector: Injector) -> None:
        self.time_out(exchange)
