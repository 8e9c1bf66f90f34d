"""The environment holds a simulation's clock, world and trace, and runs its scheduled events."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

import simpy

from complexmcp.core.trace import EndedBy, HealthEvent, Trace, WorldEvent
from complexmcp.sim.clock import Clock
from complexmcp.world.health import ServerHealth, State
from complexmcp.world.state import World
from complexmcp.world.tables import Table
from complexmcp.world.tools import Tool

Stop: TypeAlias = Callable[[EndedBy, BaseException | None], None]
"""Ends the episode for a reason that the simulation has found, such as the limit on calls."""


class Environment:
    """The environment is the state that calls, faults and other actors share.

    The agent changes the world through calls. Anyone else does so in an event, with `schedule` or
    `acting`, which puts the changes in the trace under the actor's name.
    """

    def __init__(
        self, world: World, tables: Mapping[str, Table[Any]], clock: Clock, trace: Trace, stop: Stop
    ) -> None:
        self.seed = world.seeded.episode_seed
        self.world = world
        self.tables = tables
        """The catalogue's tables, by the names that tasks and traces give them."""
        self.clock = clock
        self.trace = trace
        self.stop = stop
        self.health = world.health = ServerHealth(partial(_record_health, clock, trace))
        self._workers: dict[str, simpy.Resource] = {}
        self._actor: str | None = None
        self._journal_mark = 0

    def schedule(self, delay_s: float, actor: str, action: Callable[[], object]) -> None:
        """Run `action` on the actor's behalf after a delay."""

        def run(_event: simpy.Event) -> None:
            with self.acting(actor):
                action()

        self.clock.sleep(delay_s).callbacks.append(run)

    @contextmanager
    def acting(self, actor: str) -> Iterator[None]:
        """Trace the writes that the block makes as the actor's. The clock must not move in it."""
        outer = self._actor
        self._switch_actor(actor)
        try:
            yield
        finally:
            self._switch_actor(outer)

    def workers_of(self, tool: Tool) -> simpy.Resource:
        """Return the queue for slow work at a tool's server, which all actors share."""
        if tool.server not in self._workers:
            self._workers[tool.server] = simpy.Resource(self.clock, tool.workers)
        return self._workers[tool.server]

    def _switch_actor(self, actor: str | None) -> None:
        if self._actor and (changes := self.world.changes_since(self._journal_mark)):
            event = WorldEvent(self.clock.now_s, self.trace.last_order, self._actor, changes)
            self.trace.events.append(event)
        self._actor, self._journal_mark = actor, len(self.world.journal)


def _record_health(clock: Clock, trace: Trace, server: str, state: State) -> None:
    trace.events.append(HealthEvent(clock.now_s, trace.next_order(), server, state))
