"""Faults that other faults cause: a failure that spreads, and one that hammering prolongs."""

import math

from complexmcp.faults.exchange import Exchange
from complexmcp.faults.fault import Fault, Spell
from complexmcp.faults.injector import Injector
from complexmcp.scenario.section import Duration, Share
from complexmcp.seeds import draw
from complexmcp.servers.health import Ailment
from complexmcp.servers.tool_error import ToolError

_HAMMERING_S = 0.5


class Cascade(Fault):
    """While a server is down, those that depend on it are degraded, and fail some calls."""

    kind: str = "cascade"
    fail_share: Share = 0.5

    refused_keys = ("rate", "calls")

    def begins(self, spell: Spell, injector: Injector) -> None:
        self.health_changed(spell, injector)

    def health_changed(self, spell: Spell, injector: Injector) -> None:
        down, old = injector.health.down(), spell.ailment
        tools = spell.tools.values() if down else ()
        hurt = frozenset(each.server for each in tools if down.intersection(each.owner.depends_on))
        spell.ailment = Ailment(hurt, "degraded", self.kind, math.inf) if hurt else None
        injector.health.replace(old, spell.ailment)

    def meet(self, exchange: Exchange, spell: Spell, injector: Injector) -> None:
        tool = exchange.tool
        hurt = spell.ailment and tool.server in spell.ailment.servers
        if hurt and draw(injector.seed, self.kind, tool.name, exchange.nth) < self.fail_share:
            message = f"The {tool.server} server cannot reach a server that it depends on."
            exchange.refuse(self.kind, ToolError(503, message))


class Overload(Fault):
    """To send a call again within half a second of its 503 keeps the server down for longer."""

    kind: str = "overload"
    penalty_s: Duration = 5

    refused_keys = ("rate", "calls")

    def meet(self, exchange: Exchange, spell: Spell, injector: Injector) -> None:
        server = exchange.tool.server
        if (ailment := spell.memory.get(server)) and injector.clock.now_s < ailment.until_s:
            exchange.refuse(self.kind, ToolError(503, f"The {server} server is overloaded."))

    def learn(self, exchange: Exchange, spell: Spell, injector: Injector) -> None:
        refusal, server, now_s = exchange.refusal, exchange.tool.server, injector.clock.now_s
        if not refusal or refusal.status != 503 or exchange.tool.name not in spell.tools:
            return
        failed_s, patience_s = spell.memory.get(exchange.identity, (-math.inf, 0))
        spell.memory[exchange.identity] = now_s, min(_HAMMERING_S, refusal.retry_after_s or 1)
        if 0 <= exchange.call.started_s - failed_s < patience_s - 1e-6:
            cause = injector.health.cause(server)
            from_s = cause.until_s if cause and cause.until_s < math.inf else now_s
            ailment = Ailment(frozenset([server]), "down", self.kind, from_s + self.penalty_s)
            spell.memory[server] = ailment
            injector.afflict_until(ailment)
