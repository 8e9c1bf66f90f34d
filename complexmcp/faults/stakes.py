"""Counts that a task draws on, such as units in stock, and that outsiders draw on too."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from complexmcp.faults.exchange import Exchange
from complexmcp.servers.tables import Table
from complexmcp.servers.tool_error import ToolError
from complexmcp.servers.world import World

_SPARED = ("idempotency_key", "version")


@dataclass(frozen=True, slots=True)
class Stake:
    """A record whose contested count the golden path lowers, and whose value it never uses.

    So whatever outsiders take, the expected answer and the required changes stay what they were.
    """

    table: Table[Any]
    key: str
    tool: str
    """The golden tool that lowers it."""

    def left(self, world: World) -> int:
        return int(getattr(world[self.table].get(self.key), self.table.contested or ""))

    def add(self, world: World, units: int) -> None:
        record = world[self.table].get(self.key)
        version = {"version": record.version + 1} if hasattr(record, "version") else {}
        world[self.table].update(
            self.key, **{self.table.contested or "": self.left(world) + units}, **version
        )


class Outsiders:
    """What others have taken of a task's stakes."""

    def __init__(self, stakes: Sequence[Stake], world: World) -> None:
        self.stakes = stakes
        self._world = world
        self._taken: dict[Stake, int] = {}
        self._last_kind = ""

    def take(self, stake: Stake, units: int, kind: str) -> None:
        """Negative units are given back. `kind` is that of the fault behind it."""
        stake.add(self._world, -units)
        self._taken[stake] = self._taken.get(stake, 0) + units
        self._last_kind = kind

    def answer_for(self, exchange: Exchange) -> None:
        """Mark a refused call as fault-hit if it would have worked, had they taken nothing."""
        if self._taken and exchange.refusal and not (exchange.call.fault_hit or exchange.tool.real):
            world = self._world
            mark, now_s = len(world.journal), world.time.now_s
            for stake, units in self._taken.items():
                stake.add(world, units)
            spared = {name: None for name in _SPARED if name in exchange.arguments}
            with suppress(ToolError):
                exchange.tool.run(world, exchange.arguments | spared)
                exchange.spoil(self._last_kind)
            world.undo_since(mark)
            world.time.now_s = now_s
            world.broken_rules.clear()
