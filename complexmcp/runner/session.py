"""A session lets outside code, such as an MCP client or a training loop, drive an episode."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from typing import Any, cast

from complexmcp.core.agent import (
    AgentUnderTest,
    DynamicToolRegistry,
    TaskSolution,
    ToolListChange,
    ToolResult,
    ToolSpec,
)
from complexmcp.core.errors import EndEpisode, InfraError
from complexmcp.core.trace import Event
from complexmcp.runner.compiled import CompiledScenario
from complexmcp.runner.episode import Episode
from complexmcp.runner.memory import EMPTY, SPECS, MemoryTools
from complexmcp.runner.run import run_episode
from complexmcp.runner.runner import AgentSpec
from complexmcp.scenario.load import apply_overrides
from complexmcp.sim import watchdog
from complexmcp.sim.clock import DaemonThreads, VirtualLoop
from complexmcp.sim.registry import Registry
from complexmcp.sim.threads import EpisodeOver, LoopBridge


class EpisodeSession:
    """A session is a thread-safe handle for driving a running episode.

    Once the episode has ended, each future fails with `EpisodeOver`. With `real`, the clock follows
    real time from the first call or `start_clock`. Otherwise it moves only during calls.
    In a campaign, it adds the memory tools, and puts a briefing before the task.
    """

    def __init__(
        self, tools: DynamicToolRegistry, task_description: str, *, real: bool, think_s: float = 0
    ) -> None:
        self._task_description = task_description
        registry = cast("Registry", tools)
        scenario = registry._scenario
        self._memory = MemoryTools(registry._memory, scenario) if scenario.campaign else None
        self.on_change: Callable[[ToolListChange], object] = lambda _: None
        """The callback for changes to the tool list, which runs on the episode's thread."""
        self._tools = tools
        self._real = real
        self._think_s = think_s
        self._loop = cast("VirtualLoop", asyncio.get_running_loop())
        self._bridge = LoopBridge()
        self._solution: asyncio.Future[TaskSolution] = self._loop.create_future()
        tools.subscribe(lambda change: self.on_change(change))

    async def hold_open(self) -> TaskSolution:
        """Keep the episode running, in its agent's place, until `submit` or `close`."""
        with self._bridge:
            return await self._solution

    @property
    def task_description(self) -> str:
        if not self._memory:
            return self._task_description
        return f"{self._memory.write_briefing()}\n\nYour task: {self._task_description}"

    @property
    def events(self) -> list[Event]:
        """Return the trace so far. On the virtual clock, it stands still between calls."""
        return list(cast("Registry", self._tools)._trace.events)

    def list_tools(self) -> Future[list[ToolSpec]]:
        own = SPECS.values() if self._memory else ()
        return self._bridge.submit(lambda: [*own, *self._tools.list_tools()])

    def search(self, query: str, k: int = 10) -> Future[list[ToolSpec]]:
        return self._bridge.submit(partial(self._tools.search, query, k))

    def call(self, name: str, arguments: Mapping[str, Any] | None) -> Future[ToolResult]:
        """Call a tool. Cancelling the future stops the wait, but the call still takes effect."""
        if self._memory and isinstance(name, str) and name in SPECS:
            return self._bridge.submit(partial(self._memory.call, name, arguments))

        async def call() -> ToolResult:
            self._start_clock()
            if self._think_s:
                await asyncio.sleep(self._think_s)
            return await self._tools.call(name, arguments)

        return self._bridge.submit(call)

    def start_clock(self) -> Future[None]:
        return self._bridge.submit(self._start_clock)

    def submit(self, solution: TaskSolution) -> Future[None]:
        return self._end(partial(self._solution.set_result, solution))

    def close(self, why: Exception | None = None) -> Future[None]:
        """End the episode with no answer: as `stalled`, or as if the agent had raised `why`."""
        return self._end(partial(self._solution.set_exception, why or EndEpisode("stalled")))

    def _end(self, set_outcome: Callable[[], None]) -> Future[None]:
        def end() -> None:
            if self._solution.done():
                raise EpisodeOver("The episode has ended.")
            set_outcome()

        return self._bridge.submit(end)

    def _start_clock(self) -> None:
        if self._real:
            self._loop.follow_wall()


def compile_episode(compiled: CompiledScenario, episode: int) -> CompiledScenario:
    """Return the scenario for one episode of a campaign, as `cm.campaign` would make it."""
    scenario = apply_overrides(compiled.scenario, {"campaign.episode": episode})
    arguments = (*compiled.arguments, "--set", f"campaign.episode={episode}")
    return compiled.with_scenario(scenario, arguments)


def start_session(
    compiled: CompiledScenario,
    seed: int,
    tools: int | None,
    *,
    label: str,
    real: bool = False,
    memory_json: str | None = None,
) -> tuple[EpisodeSession, Future[Episode]]:
    """Start an episode on a thread of its own. `wall_s` does not apply: the caller must end it."""
    started: Future[EpisodeSession] = Future()
    # Time is part of a job, and a client's turns cannot be seen, so each call pays for one.
    think_s = compiled.scenario.think_s if compiled.task(seed).job and not real else 0

    class SessionAgent(AgentUnderTest):
        """This agent hands its tools to a session, and waits for the solution."""

        can_sleep = real

        async def solve_task(self, task_description: str) -> TaskSolution:
            session = EpisodeSession(self.tools, task_description, real=real, think_s=think_s)
            with watchdog.current.get().paused():
                started.set_result(session)
                return await session.hold_open()

    if compiled.scenario.campaign:
        memory_json = memory_json or EMPTY
    agent_spec = AgentSpec(label, SessionAgent, "YOUR_AGENT")
    ended = DaemonThreads().submit(
        run_episode, compiled, agent_spec, seed, tools, {}, memory_json=memory_json
    )
    wait([started, ended], return_when=FIRST_COMPLETED)
    if not started.done():
        raise InfraError(f"the episode could not start:\n{ended.result().error}")
    return started.result(), ended
