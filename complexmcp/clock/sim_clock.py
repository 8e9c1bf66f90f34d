"""The SimPy environment that holds an episode's time."""

from collections.abc import Callable
from heapq import heappop
from typing import Any

import simpy

TICKS_PER_S = 1_000_000


class Clock(simpy.Environment):
    """Counts whole microseconds, so that 0.1 + 0.2 is the same instant as 0.3.

    Events due at one instant happen in the order in which they were scheduled.
    """

    now_s = 0.0

    def sleep(self, seconds: float, value: object = None) -> simpy.Timeout:
        """An event that far ahead. Any positive delay moves the clock, however short it is."""
        ticks = max(1, round(seconds * TICKS_PER_S)) if seconds > 0 else 0
        return simpy.Timeout(self, ticks, value)

    def later(self, seconds: float, callback: Callable[[Any], None], argument: object) -> None:
        self.sleep(seconds, argument).callbacks.append(lambda _: callback(argument))

    def drop_while(self, is_void: Callable[[object], bool]) -> None:
        """Forget the next events for as long as their values are void. SimPy cannot cancel one."""
        while self._queue and is_void(self._queue[0][-1]._value):
            heappop(self._queue)

    def next_instant(self) -> None:
        """Go to the next event, and run every event that is due then."""
        queue = self._queue
        instant = queue[0][0]
        self.now_s = instant / TICKS_PER_S
        while queue and queue[0][0] == instant:
            self.step()

    def advance_to(self, ticks: int) -> None:
        """For a moment before the next event."""
        self.run(until=ticks)
        self.now_s = ticks / TICKS_PER_S
