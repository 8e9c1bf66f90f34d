"""The supervisor runs an agent's code as asyncio tasks, and notes why its episode stopped."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from complexmcp.core.errors import EndEpisode, FatalConfigError, InfraError
from complexmcp.core.trace import EndedBy, Status
from complexmcp.sim.clock import VirtualLoop
from complexmcp.sim.fault import FaultBug
from complexmcp.sim.watchdog import WallTime


class Ending(NamedTuple):
    """An ending is one reason for which an episode stopped. Only the first counts."""

    ended_by: EndedBy
    error: BaseException | None = None
    status: Status | None = None
    answer_json: str = "null"


class Supervisor:
    """The supervisor stops an episode's loop at the first ending.

    The simulation calls back into it, so it holds no part of the simulation. A finished episode
    is then freed at once, and leaves no cycle for the garbage collector.
    """

    def __init__(self, wall_s: float) -> None:
        self.wall = WallTime(wall_s)
        self.endings: list[Ending] = []
        """A list, because the watchdog's thread may add to it too."""
        self.is_recorded = False
        self.loop: VirtualLoop | None = None
        self._tasks: list[asyncio.Task[None]] = []

    def spawn(self, start: Callable[[], Awaitable[None]]) -> None:
        """Run the agent's code as a task, whose errors end the episode."""
        if self.loop and not self.endings:
            self._tasks.append(self.loop.create_task(self._guard(start)))

    def end(self, ended_by: EndedBy, error: BaseException | None = None) -> None:
        self.finish(Ending(ended_by, error))

    def finish(self, ending: Ending) -> None:
        """Stop the loop at the first ending. An agent that has overrun is too late to answer."""
        if not self.endings:
            self.endings.append(Ending("wall_limit") if self.wall.left_s < 0 else ending)
            if self.loop:
                self.loop.stop()
        elif isinstance(ending.error, FaultBug) and not self.is_recorded:
            self.endings[0] = ending  # It met a write that was still on its way at the end.

    def wind_down(self) -> None:
        """Cancel the remaining tasks, close the loop, and let go of both."""
        if self.loop:
            self.loop.wind_down()
        self.loop = None
        self._tasks.clear()

    async def _guard(self, start: Callable[[], Awaitable[None]]) -> None:
        try:
            await start()
        except BaseException as error:
            cause = _find_cause(error)
            if isinstance(cause, EndEpisode):
                self.end(cause.by)
            else:
                self.end("infra_error" if isinstance(cause, InfraError) else "agent_error", cause)


def _find_cause(error: BaseException) -> BaseException:
    """Return the error that decides the ending, from inside a task group's errors if need be."""
    if isinstance(error, BaseExceptionGroup):
        for kind in (FatalConfigError, InfraError, EndEpisode):
            if known := error.subgroup(kind):
                return _find_cause(known.exceptions[0])
    return error
