"""Someone else gets in just before a write. No value that the task uses is changed by it."""

import math
from typing import Literal

from complexmcp.faults.exchange import Exchange
from complexmcp.faults.fault import Fault, Spell
from complexmcp.faults.injector import Injector
from complexmcp.faults.stakes import Stake
from complexmcp.scenario.section import Duration
from complexmcp.servers.tool_error import ToolError
from complexmcp.servers.tools import Tool
from complexmcp.values import leaves


class Interference(Fault):
    """Each write, tool or stake is interfered with once. What follows from it is in `memory`."""

    kind: str = "interference"
    change: Literal["edit", "permission", "stock"] = "edit"
    back_after_s: Duration = 30
    """When the permission or the stock comes back."""

    remembers = True

    def can_touch(self, tool: Tool) -> bool:
        if tool.real:
            return tool.traits.writes and self.change == "permission"
        return tool.traits.writes and (self.change != "edit" or bool(tool.traits.read_back))

    def meet(self, exchange: Exchange, spell: Spell, injector: Injector) -> None:
        changes = {"edit": self._edit, "permission": self._revoke, "stock": self._take_stock}
        changes[self.change](exchange, spell, injector)

    def learn(self, exchange: Exchange, spell: Spell, injector: Injector) -> None:
        if self.change == "edit" and not (exchange.tool.traits.writes or exchange.call.fault_hit):
            for identity, write in spell.memory.items():
                if write and _reads_again(exchange, write):
                    spell.memory[identity] = None

    def _edit(self, exchange: Exchange, spell: Spell, injector: Injector) -> None:
        if exchange.identity not in spell.memory and spell.set_off_by(exchange):
            spell.memory[exchange.identity] = exchange
            injector.report(self, exchange.tool.name)
        if spell.memory.get(exchange.identity):
            message = "Someone else has just changed this record. Read it again, then retry."
            exchange.refuse(self.kind, ToolError(409, message))

    def _revoke(self, exchange: Exchange, spell: Spell, injector: Injector) -> None:
        name, now_s = exchange.tool.name, injector.clock.now_s
        if name not in spell.memory and spell.set_off_by(exchange):
            spell.memory[name] = now_s + self.back_after_s
            injector.report(self, name)
        if (left_s := math.ceil(round(spell.memory.get(name, 0) - now_s, 6))) > 0:
            message = f"An administrator has withdrawn your permission to use {name}, for now."
            exchange.refuse(self.kind, ToolError(403, message, left_s))

    def _take_stock(self, exchange: Exchange, spell: Spell, injector: Injector) -> None:
        def give_back(stake: Stake) -> None:
            injector.outsiders.take(stake, -spell.memory[stake], self.kind)

        name, wanted = exchange.tool.name, injector.outsiders.stakes
        fresh = [each for each in wanted if each.tool == name and each not in spell.memory]
        if fresh and spell.set_off_by(exchange):
            for stake in fresh:
                spell.memory[stake] = max(0, stake.left(injector.world))
                injector.outsiders.take(stake, spell.memory[stake], self.kind)
                injector.clock.later(self.back_after_s, give_back, stake)
            injector.report(self, name)


def _reads_again(read: Exchange, write: Exchange) -> bool:
    """By the write's read-back, or by any read that answers about one of its ids."""
    ids = [value for name, value in write.call.request.items() if name.endswith("_id")]
    text = "" if read.tool.traits.twin else read.text or ""
    about_it = any(str(each) in text for each in leaves(ids))
    return read.tool.name == write.tool.traits.read_back or about_it
