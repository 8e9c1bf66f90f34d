"""A simulation puts the world, the faults, the tool list and the dispatcher together.

It is the one place where they are assembled. An episode, a replay and the proxy each make one, and
differ only in who sends the calls, which backends execute them, and what moves the clock.
"""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from complexmcp.core.agent import TaskSolution, ToolListChange
from complexmcp.core.trace import Trace
from complexmcp.scenario.model import Scenario
from complexmcp.sim.call import ToolBackend
from complexmcp.sim.clock import Clock
from complexmcp.sim.dispatch import Dispatcher
from complexmcp.sim.environment import Environment, Stop
from complexmcp.sim.fault import ActiveFault, BoundRule
from complexmcp.sim.injector import Injector, select_tools
from complexmcp.sim.tool_list import ToolSelection, VisibleTools
from complexmcp.sim.unconnected import UnconnectedBackend
from complexmcp.tasks.task import Task
from complexmcp.world.state import World
from complexmcp.world.tables import InitialState, Table
from complexmcp.world.tools import Tool


@dataclass(frozen=True, slots=True)
class EpisodeConfig:
    """The config holds everything that is fixed before an episode starts.

    Episodes on one seed share it. `Simulation.replace_tools` changes it, so an episode whose tools
    can be replaced needs one of its own.
    """

    scenario: Scenario
    rules: tuple[BoundRule, ...]
    seeded: InitialState
    task: Task
    selection: ToolSelection
    tables: Mapping[str, Table[Any]] = field(default_factory=dict)
    prepare: "Callable[[Simulation], None] | None" = None
    """Adds the task's own records and events to a new simulation."""
    policy: Callable[..., Awaitable[TaskSolution]] | None = None
    """The task's own reference solution, which the oracle runs in place of the golden path."""

    @property
    def seed(self) -> int:
        return self.seeded.seed


class Simulation:
    """A simulation is one fresh world with its faults, ready for calls through `dispatcher`."""

    def __init__(
        self,
        config: EpisodeConfig,
        backends: Iterable[ToolBackend],
        *,
        wait_tool: bool,
        stop: Stop = lambda *_: None,
        clock: Clock | None = None,
        trace: Trace | None = None,
    ) -> None:
        scenario = config.scenario
        world = World(config.seeded, enforces=scenario.guardrails == "enforce")
        self.config = config
        self.env = Environment(world, config.tables, clock or Clock(), trace or Trace(), stop)
        self.injector = injector = Injector(config.rules, self.env, config.task)
        self.tools = VisibleTools(config.selection, injector, scenario.hints, wait_tool)
        self.backends = {backend.name: backend for backend in (UnconnectedBackend(), *backends)}
        self.dispatcher = Dispatcher(scenario, self.tools, injector, self.backends)
        self.subscribers: dict[object, Callable[[ToolListChange], object]] = {}
        """The callbacks that hear of announced changes to the tool list, under any keys."""
        if any(rule.fault.announces for rule in config.rules):
            injector.on_announcement = self._announce
        if config.prepare:
            config.prepare(self)

    def replace_tools(self, new: Mapping[str, Tool], gone: Collection[str]) -> ToolListChange:
        """Follow a server's own change to its list. The rules reach whatever has joined it."""
        added = tuple(name for name in new if name not in self.config.selection)
        self.tools.replace(new, gone)
        for rule in self.config.rules:
            for name in new:
                rule.tools.pop(name, None)
            rule.tools.update(select_tools(rule.fault, new.values()))
        return ToolListChange(added, tuple(gone), tuple(name for name in new if name not in added))

    def publish(self, change: ToolListChange) -> None:
        """Tell the subscribers of a change to the tool list, unless it is empty."""
        if change != ToolListChange():
            for callback in self.subscribers.values():
                callback(change)

    def _announce(self, active: ActiveFault, began: bool) -> None:
        if self.subscribers:
            self.publish(self.tools.change_by(active, began))
