"""Background customers, who queue for the same workers and buy the same stock as the agent."""

from collections.abc import Generator
from itertools import count

import simpy

from complexmcp.faults.fault import Fault, Spell
from complexmcp.faults.injector import Injector
from complexmcp.faults.stakes import Stake
from complexmcp.scenario.section import Duration
from complexmcp.seeds import draw
from complexmcp.servers.tools import Tool

_SERVICE_S = 1


class Contention(Fault):
    kind: str = "contention"
    every_s: Duration = 3
    """The mean gap between customers. Each buys one unit, until none is left."""

    remembers = True
    refused_keys = ("rate", "calls")

    def can_touch(self, tool: Tool) -> bool:
        return tool.traits.writes and not tool.real

    def begins(self, spell: Spell, injector: Injector) -> None:
        for stake in injector.outsiders.stakes:
            if stake.tool in spell.tools:
                injector.clock.process(self._customers(stake, spell, injector))

    def _customers(
        self, stake: Stake, spell: Spell, injector: Injector
    ) -> Generator[simpy.Event, object, None]:
        clock, world = injector.clock, injector.world
        for number in count():
            yield clock.sleep(2 * self.every_s * draw(injector.seed, self.kind, stake.key, number))
            with injector.workers_of(spell.tools[stake.tool]).request() as turn:
                yield turn
                yield clock.sleep(_SERVICE_S)
            if stake.left(world) <= 0 or clock.now_s >= spell.until_s:
                return
            if not number:
                injector.report(self, stake.tool)
            injector.outsiders.take(stake, 1, self.kind)
