"""What a kind of fault can do, and the spell in which it does it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from complexmcp.faults.exchange import Exchange
from complexmcp.scenario.rule import Rule
from complexmcp.servers.health import Ailment, State
from complexmcp.servers.tools import Tool

if TYPE_CHECKING:
    from complexmcp.faults.aiming import Aim
    from complexmcp.faults.injector import Injector

SERVER_FAILURE = "a server's failure"
"""The trigger that every fault with `fails_server` pulls."""


@dataclass(frozen=True, slots=True)
class Appearance:
    """How faults make a tool look in the list just now."""

    removed_by: Spell | None = None
    added: bool = False
    drifts: tuple[str, ...] = ()
    per_minute: int | None = None


class Fault(Rule):
    """A rule with its behaviour. A kind overrides the few hooks that it needs."""

    lasts: ClassVar[bool] = False
    """If true, a call that sets it off starts a spell of `for_s`. If not, it alone is hit."""
    disrupts: ClassVar[bool] = False
    """Whether its spells change the tool list or a schema, which an agent must adapt to."""
    offers: ClassVar[bool] = False
    """Whether its spells list tools that the episode did not start with."""
    fails_server: ClassVar[bool] = False
    """Whether monitoring takes it for a server's failure."""
    remembers: ClassVar[bool] = False
    """If true, one spell covers its window, and asks `set_off_by` of each call."""
    casts_doubt: ClassVar[bool] = False
    """Whether it can leave an agent unsure that a write happened."""
    fakes_writes: ClassVar[bool] = False
    """Whether it can make a write that did not happen look as if it had."""

    @property
    def longest_delay_s(self) -> float:
        return 0

    def can_touch(self, tool: Tool) -> bool:
        return True

    @property
    def trigger(self) -> str | None:
        """What it waits for, if anything."""
        return self.after

    @property
    def pulls(self) -> tuple[str, ...]:
        """The triggers that it pulls when it fires."""
        return (self.kind, SERVER_FAILURE) if self.fails_server else (self.kind,)

    @property
    def announces(self) -> bool:
        """Whether subscribers hear when a spell begins and ends."""
        return False

    @property
    def server_state(self) -> State | None:
        """The health that a spell puts a server in. One aimed at some tools only degrades it."""
        return None

    def reach(self, tool: Tool, selected: dict[str, Tool]) -> list[str]:
        """The tools that a spell covers when a call to `tool` starts it."""
        return [tool.name]

    def watches(self, name: str, selected: dict[str, Tool]) -> bool:
        """Whether a call to that tool can set it off."""
        return name in selected

    def alter(self, appearance: Appearance, spell: Spell) -> Appearance:
        """How a covered tool is listed."""
        return appearance

    def meet(self, exchange: Exchange, spell: Spell, injector: Injector) -> None:
        """Act on a call that has reached its server, and that no other fault has spoiled."""

    def meet_reply(self, exchange: Exchange, spell: Spell, injector: Injector) -> None:
        """Act on a call that its handler has served, and that no other fault has spoiled."""

    def begins(self, spell: Spell, injector: Injector) -> None:
        """A spell has just begun."""

    def learn(self, exchange: Exchange, spell: Spell, injector: Injector) -> None:
        """The outcome of a call, to any tool, has been decided during a spell."""

    def health_changed(self, spell: Spell, injector: Injector) -> None:
        """Some server's ailments have changed during a spell."""


@dataclass(eq=False, slots=True)
class Spell:
    """A stretch of time in which a fault is in force on some tools."""

    aim: Aim
    seed: int
    tools: dict[str, Tool]
    began_s: float = 0.0
    until_s: float = math.inf
    started_by: Exchange | None = None
    ailment: Ailment | None = None
    memory: dict[Any, Any] = field(default_factory=dict)
    """The fault's own notes, since rules are frozen and shared."""

    @property
    def fault(self) -> Fault:
        return self.aim.fault

    @property
    def rank(self) -> int:
        """Its rule's place in the scenario. Earlier rules get at a call first."""
        return self.aim.rank

    def set_off_by(self, exchange: Exchange) -> bool:
        return not self.fault.per_call or self.aim.fires(
            self.seed, exchange.tool.name, exchange.nth
        )

    @property
    def where(self) -> str:
        """What it covers, in words."""
        fault, servers = self.fault, self.fault.servers
        if len(self.tools) == 1:
            return next(iter(self.tools))
        if self.started_by or fault.offers:
            servers = tuple(dict.fromkeys(tool.server for tool in self.tools.values()))
        return ", ".join(fault.tools or servers or ["*"])

    def surprises(self, tool: str, in_force: bool, batch: int) -> bool:
        """Whether a call that this spell's beginning or end broke could not have known better.

        That holds for the first one, and those sent with it, if the change was not announced.
        """
        return not self.fault.announces and self.memory.setdefault((tool, in_force), batch) == batch

    def time_left_s(self, now_s: float) -> int | None:
        """In whole seconds, as a Retry-After header gives it."""
        return None if self.until_s == math.inf else math.ceil(round(self.until_s - now_s, 6))
