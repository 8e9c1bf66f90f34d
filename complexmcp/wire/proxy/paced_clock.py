"""The SimPy clock, kept in step with an ordinary event loop."""

import asyncio
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from complexmcp.clock.sim_clock import TICKS_PER_S, Clock


class PacedClock(Clock):
    """It stands at 0 until `start`. `settled` is called whenever all that was due has happened."""

    def __init__(self, settled: Callable[[], None]) -> None:
        super().__init__()
        self._settled = settled
        self._loop = asyncio.get_running_loop()
        self._epoch: float | None = None
        self._alarm: asyncio.TimerHandle | None = None

    def start(self) -> None:
        if self._epoch is None:
            self._epoch = self._loop.time()

    @contextmanager
    def at_present(self) -> Iterator[None]:
        """Around anything that reads the clock or schedules on it."""
        self.catch_up()
        yield
        self.catch_up()

    def catch_up(self) -> None:
        if self._epoch is not None:
            now = round((self._loop.time() - self._epoch) * TICKS_PER_S)
            if now > self.now:
                self.run(until=now)
            while self.peek() <= now:
                self.step()
            if self._alarm:
                self._alarm.cancel()
            if (due := self.peek()) < math.inf:
                self._alarm = self._loop.call_at(self._epoch + due / TICKS_PER_S, self.catch_up)
        self._settled()
