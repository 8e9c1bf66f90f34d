"""The runner drives one agent in one simulation, and ends the episode whatever the agent does."""

import inspect
import json
import reprlib
import traceback
from collections.abc import Awaitable, Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

from complexmcp.backends.simulated import SimulatedBackend
from complexmcp.baselines.plan_follower import PlanFollower
from complexmcp.baselines.scripted import PrivilegedContext, Scripted
from complexmcp.core.agent import TaskSolution, Usage
from complexmcp.core.errors import EndEpisode, FatalConfigError
from complexmcp.core.trace import Call, End, Event
from complexmcp.core.values import snapshot
from complexmcp.runner.image_tools import find_image_tool
from complexmcp.runner.memory import dump_memory
from complexmcp.runner.supervisor import Ending, Supervisor
from complexmcp.scenario.model import Scenario
from complexmcp.sim.clock import VirtualLoop
from complexmcp.sim.fault import FaultBug
from complexmcp.sim.registry import Registry, usage_tracker_of
from complexmcp.sim.simulation import EpisodeConfig, Simulation
from complexmcp.sim.watchdog import run_watched

MAX_ANSWER_CHARS = 1_000_000


@dataclass(frozen=True, slots=True)
class AgentSpec:
    """An agent spec holds the factory that makes an agent, and the names that it goes by."""

    label: str
    factory: Callable[..., Any]
    argument: str
    """What to give `--agent` on a command line."""

    @property
    def scripted(self) -> bool:
        """Return whether the agent is told the plan."""
        return is_scripted(self.factory)

    def can_run(self, config: EpisodeConfig) -> bool:
        """Return False if it needs a script or a policy that the task does not have."""
        has_policy = config.policy and getattr(self.factory, "runs_policies", False)
        return bool(not self.scripted or config.task.script or has_policy)

    def check_tools(self, scenario: Scenario, tools: int | None) -> None:
        """Let a factory that has `check_tools(count)` refuse the number of tools to be listed."""
        check, count = getattr(self.factory, "check_tools", None), tools or scenario.tools
        if check and count:
            check(count + _offers_wait_tool(scenario, self.factory))

    def check_vision(self, configs: Iterable[EpisodeConfig], *, may_probe: bool = True) -> None:
        """Let a factory that has `check_vision` refuse tasks whose tools return images."""
        check = getattr(self.factory, "check_vision", None)
        if check and (tool := next(filter(None, map(find_image_tool, configs)), None)):
            check(tool, may_probe=may_probe)


def _offers_wait_tool(scenario: Scenario, factory: object) -> bool:
    if scenario.wait_tool == "auto":
        return not getattr(factory, "can_sleep", True)
    return scenario.wait_tool


@dataclass(frozen=True, slots=True)
class RunResult:
    """The result is what running an agent leaves behind, before any scoring."""

    events: list[Event]
    usage: Usage | None
    error: str | None
    """The traceback behind an `agent_error` or an `infra_error`."""
    fired_rules: Sequence[int] = ()
    has_fault_bug: bool = False

    @property
    def end(self) -> End:
        return cast("End", self.events[-1])


def is_scripted(factory: object) -> bool:
    return takes_context(factory) or _makes(factory, PlanFollower)


def takes_context(factory: object) -> bool:
    return _makes(factory, Scripted)


def _makes(factory: object, kind: type) -> bool:
    made = factory.func if isinstance(factory, partial) else factory
    return isinstance(made, type) and issubclass(made, kind)


class EpisodeRunner:
    """The runner runs an agent on a virtual event loop, on a thread that a watchdog can abandon.

    `factory` makes the agent from a registry. `attach` may add backends before the agent starts.
    In a campaign, `memory_json` is the memory that the agent starts with.
    """

    def __init__(
        self,
        config: EpisodeConfig,
        factory: Callable[..., Any],
        wall_s: float,
        *,
        description: str | None = None,
        attach: Callable[[Simulation, VirtualLoop], None] = lambda *_: None,
        memory_json: str | None = None,
    ) -> None:
        self._config = config
        self._factory = factory
        self._description = description or config.task.description
        self._attach = attach
        self._supervisor = supervisor = Supervisor(wall_s)
        wait_tool = _offers_wait_tool(config.scenario, factory)
        self._simulation = simulation = Simulation(
            config, [SimulatedBackend()], wait_tool=wait_tool, stop=supervisor.end
        )
        self._clock = simulation.env.clock
        self._trace = simulation.env.trace
        self._dispatcher = simulation.dispatcher
        self._registry = Registry(simulation, supervisor.spawn)
        self._tracker = usage_tracker_of(self._registry)
        self._memory_json = memory_json
        self._agent_attributes: dict[str, Any] = {}
        if memory_json is not None:
            self._registry._memory = json.loads(memory_json)
        # It is a list because the watchdog's thread may add to it too. The first counts.
        self._results: list[RunResult] = []

    def run(self) -> RunResult:
        run_watched(self._run_loop, self._supervisor.wall, self._abandon)
        error = self._supervisor.endings[0].error
        if isinstance(error, KeyboardInterrupt | FatalConfigError):
            raise error
        return self._results[0]

    def _run_loop(self) -> None:
        supervisor, dispatcher = self._supervisor, self._dispatcher
        limit_s = self._config.scenario.limits.time_s
        loop = VirtualLoop(self._clock, limit_s, dispatcher.send_queued, supervisor.end)
        supervisor.loop = loop
        try:
            self._attach(self._simulation, loop)
            supervisor.spawn(self._solve)
            try:
                loop.run_forever()
            except (SystemExit, KeyboardInterrupt) as exit_request:
                supervisor.end("agent_error", exit_request)
            if not supervisor.endings:
                supervisor.end("agent_error", RuntimeError("the agent stopped the event loop"))
            if not dispatcher.closed:
                dispatcher.close(finish_writes=supervisor.endings[0].ended_by != "time_limit")
                self._record_result(self._trace.events)
        finally:
            supervisor.wind_down()

    async def _solve(self) -> None:
        config, factory = self._config, self._factory
        if is_scripted(factory):
            context = PrivilegedContext(
                config.task,
                config.scenario,
                config.selection.toolbox,
                config.seeded,
                config.policy,
                [rule.fault for rule in config.rules],
                self._dispatcher.find_recovery,
                self._simulation.env.world,
                self._dispatcher.find_images,
            )
            if takes_context(factory):
                agent = factory(self._registry, context)
            else:
                agent = factory(self._registry)
                agent._context = context
        else:
            agent = factory(self._registry)
        if not callable(getattr(agent, "solve_task", None)):
            raise FatalConfigError(f"agent: {type(agent).__name__} has no solve_task method")
        if self._memory_json is not None:
            self._give_memory(agent)
        pending = agent.solve_task(self._description)
        if not isinstance(pending, Awaitable):
            name = type(agent).__name__
            raise FatalConfigError(f"agent: {name}.solve_task must be declared with `async def`")
        solution = await pending
        if self._tracker.over_budget:  # The agent has caught the `EndEpisode` and carried on.
            raise EndEpisode("budget_limit")
        if not isinstance(solution, TaskSolution):
            raise TypeError(f"solve_task must return a TaskSolution, not {reprlib.repr(solution)}")
        try:
            answer_json = snapshot(solution.answer, MAX_ANSWER_CHARS)
        except ValueError as problem:
            raise ValueError(f"the answer is {problem}") from None
        self._supervisor.finish(Ending("answer", None, solution.status, answer_json))

    def _give_memory(self, agent: object) -> None:
        """Set `agent.memory`, even if the agent wraps its registry or its class has a default."""
        if inspect.isdatadescriptor(getattr(type(agent), "memory", None)):
            raise FatalConfigError(
                f"agent: {type(agent).__name__} has a property of its own called memory, which "
                "hides the memory that a campaign keeps; rename it"
            )
        self._agent_attributes = getattr(agent, "__dict__", {})
        self._agent_attributes.setdefault("memory", self._registry._memory)

    def _abandon(self) -> None:
        """End the episode from the caller's thread, while its own thread is still busy."""
        self._dispatcher.closed = True
        self._supervisor.endings.append(Ending("wall_limit"))
        events = [copy(event) for event in list(self._trace.events) if not isinstance(event, End)]
        for call in events:
            if isinstance(call, Call) and not call.landed:
                call.ended_s, call.landed = self._clock.now_s, self._trace.next_order()
        self._record_result(events)
        if loop := self._supervisor.loop:
            loop.stop_from_outside()

    def _record_result(self, events: Sequence[Event]) -> None:
        ending, self._supervisor.is_recorded = self._supervisor.endings[0], True
        now_s, order = self._clock.now_s, self._trace.next_order()
        end = End(now_s, order, ending.ended_by, ending.status, ending.answer_json)
        error = "".join(traceback.format_exception(ending.error)) if ending.error else None
        fired_rules = sorted(rank for rank in self._simulation.injector.fired_rules if rank >= 0)
        usage, has_bug = self._tracker.usage, isinstance(ending.error, FaultBug)
        if self._memory_json is not None:
            end, error = self._keep_memory(end, error)
        self._results.append(RunResult([*events, end], usage, error, fired_rules, has_bug))

    def _keep_memory(self, end: End, error: str | None) -> tuple[End, str | None]:
        """Put the agent's memory in the ending. One that cannot be kept voids its answer."""
        memory = self._agent_attributes.get("memory", self._registry._memory)
        try:
            return replace(end, memory_json=dump_memory(memory, self._config.scenario)), error
        except ValueError as problem:
            if end.ended_by == "answer":
                end = End(end.at_s, end.order, "agent_error")
            error = f"{error or ''}ValueError: {problem}; the earlier memory is kept\n"
            return replace(end, memory_json=self._memory_json), error
