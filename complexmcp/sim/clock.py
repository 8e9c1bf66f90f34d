"""The clock holds an episode's simulated time, and the virtual loop runs asyncio code on it.

Wherever an ordinary event loop would sleep, the virtual one jumps the clock to its next event.
"""

import asyncio
import ctypes
import math
import selectors
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from contextvars import Context
from heapq import heappop
from typing import Any, Literal, TypeAlias

import simpy

from complexmcp.sim.watchdog import foreign_threads_exist

Ready: TypeAlias = list[tuple[selectors.SelectorKey, int]]

TICKS_PER_S = 1_000_000
STALL_GRACE_S = 1.0
"""The real time that an unknown thread has to wake the loop, before the episode stalls."""

_NEVER_S = 1e300
_WIND_DOWN_ROUNDS = 100
# Unlike epoll, these cost no system call to set up.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class Clock(simpy.Environment):
    """The clock is a SimPy environment that counts whole microseconds.

    So 0.1 + 0.2 is the same instant as 0.3. Events that are due at one instant happen in the order
    in which they were scheduled.
    """

    now_s = 0.0

    def sleep(self, seconds: float, value: object = None) -> simpy.Timeout:
        """Return an event after a delay. Any positive delay, however short, moves the clock."""
        ticks = max(1, round(seconds * TICKS_PER_S)) if seconds > 0 else 0
        return simpy.Timeout(self, ticks, value)

    def later(self, seconds: float, callback: Callable[[Any], None], argument: object) -> None:
        self.sleep(seconds, argument).callbacks.append(lambda _: callback(argument))

    def drop_while(self, is_cancelled: Callable[[object], bool]) -> None:
        """Drop the next events while their values are cancelled. SimPy cannot cancel an event."""
        while self._queue and is_cancelled(self._queue[0][-1]._value):
            heappop(self._queue)

    def drop_all(self) -> None:
        """Drop every event that is still to come, and with them their references to the clock."""
        self._queue.clear()

    def next_instant(self) -> None:
        """Go to the next event, and run every event that is due then."""
        queue = self._queue
        instant = queue[0][0]
        self.now_s = instant / TICKS_PER_S
        while queue and queue[0][0] == instant:
            self.step()

    def advance_to(self, ticks: int) -> None:
        """Move the clock to a time before the next event."""
        self.run(until=ticks)
        self.now_s = ticks / TICKS_PER_S


class VirtualLoop(asyncio.SelectorEventLoop):
    """This event loop's timers are SimPy events, so they are instant and fire in a fixed order.

    `before_jump` runs once every task is waiting, and returns whether it did anything. `halt` is
    called when time has run out or nothing more can happen.
    """

    _ready: deque[asyncio.Handle]
    _stopping: bool
    _csock: object = None

    def __init__(
        self,
        clock: Clock,
        limit_s: float,
        before_jump: Callable[[], bool],
        halt: Callable[[Literal["time_limit", "stalled"]], None],
    ) -> None:
        self._clock = clock
        self._limit = round(limit_s * TICKS_PER_S)
        self._before_jump = before_jump
        self._halt = halt
        self._freezes = 0
        self._epoch: float | None = None
        self._io: selectors.BaseSelector = _Selector()
        super().__init__(self._io)
        self._registered = self._io.get_map()

    def time(self) -> float:
        return self._clock.now_s

    def call_at(  # type: ignore[override]
        self,
        when: float,
        callback: Callable[..., object],
        *args: Any,
        context: Context | None = None,
    ) -> asyncio.TimerHandle:
        timer = asyncio.TimerHandle(when, callback, args, self, context)
        if when < _NEVER_S:
            self._clock.later(when - self.time(), self._ready.append, timer)
        return timer

    def run_in_executor(  # type: ignore[override]
        self, executor: Any, func: Callable[..., Any], *args: Any
    ) -> asyncio.Future[Any]:
        job = super().run_in_executor(executor or DaemonThreads(), func, *args)
        self.freeze()
        job.add_done_callback(lambda _: self.thaw())
        return job

    def freeze(self) -> None:
        """Stop the clock until `thaw`, so that the speed of outside work affects no trace."""
        self._freezes += 1

    def thaw(self) -> None:
        self._freezes -= 1

    @property
    def follows_wall(self) -> bool:
        return self._epoch is not None

    def follow_wall(self) -> None:
        """Switch to the real clock: a simulated second takes a real one, even when frozen."""
        if self._epoch is None:
            self._epoch = time.monotonic() - self.time()

    def stop_from_outside(self) -> None:
        with suppress(RuntimeError):  # It may have closed meanwhile.
            self.call_soon_threadsafe(self.stop)

    def wind_down(self) -> None:
        """Cancel the remaining tasks, let them clean up on a stopped clock, and close the loop."""
        if tasks := asyncio.all_tasks(self):
            self.set_exception_handler(lambda *_: None)
            self._cancel(tasks)
        self.close()
        self._clock.drop_all()

    def _cancel(self, tasks: set[asyncio.Task[Any]]) -> None:
        for attempt in range(_WIND_DOWN_ROUNDS):
            if not attempt or not self._ready:
                for task in tasks:
                    task.cancel()
            self.stop()
            with suppress(SystemExit):
                self.run_forever()
            if not (tasks := asyncio.all_tasks(self)):
                return
        # These swallow every exception, as a bare `except` in a retry loop does. Collecting one
        # would resume it with no watchdog, to spin for ever, so it is kept even at exit.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(tasks))

    def _make_self_pipe(self) -> None:
        """Put off making the sockets by which other threads wake the loop until `_block`."""

    def _close_self_pipe(self) -> None:
        if self._csock:
            super()._close_self_pipe()  # type: ignore[misc]

    def _block(self, real_s: float | None) -> Ready:
        """Wait in real time, which most episodes never do."""
        if not self._csock:
            super()._make_self_pipe()  # type: ignore[misc]
            if self._ready:
                self._write_to_self()  # type: ignore[attr-defined]
        return self._io.select(real_s)

    def _run_once(self) -> None:
        """Run one iteration as asyncio does, but leave the timers to the clock."""
        ready = self._ready
        # Anything beyond the loop's own wake-up socket is the agent's I/O.
        has_sockets = len(self._registered) > bool(self._csock)
        if not ready and not self._stopping:
            events = self._wait(has_sockets)
        else:
            events = self._io.select(0) if has_sockets else []
        if events:
            self._process_events(events)  # type: ignore[attr-defined]
        for _ in range(len(ready)):
            handle = ready.popleft()
            if not handle._cancelled:
                handle._run()

    def _wait(self, has_sockets: bool) -> Ready:
        """Make progress when no task is ready: wait for real work, jump the clock, or halt."""
        if self._epoch is not None:
            return [] if self._before_jump() else self._wait_in_real_time(self._epoch)
        if self._freezes:
            return self._block(None)
        if self._before_jump() and (self._ready or self._stopping):
            return []
        self._clock.drop_while(_is_cancelled_timer)
        due = self._clock.peek()
        if has_sockets:
            # A jump would fire the client's own timeout before its reply could come.
            real_s = (min(due, self._limit) - self._clock.now) / TICKS_PER_S
            if ready := self._block(min(real_s, 86_400)):
                return ready
        elif due == math.inf:
            if ready := self._block(STALL_GRACE_S if foreign_threads_exist() else 0):
                return ready
            self._halt("stalled")
            return []
        self._jump(due)
        return []

    def _wait_in_real_time(self, epoch: float) -> Ready:
        due = self._clock.peek()
        until = min(due, self._limit)
        ready = self._block(min(86_400, max(0, epoch + until / TICKS_PER_S - time.monotonic())))
        now = round((time.monotonic() - epoch) * TICKS_PER_S)
        if now >= until:
            self._jump(due)
        elif now > self._clock.now:
            self._clock.advance_to(now)
        return ready

    def _jump(self, due: float) -> None:
        if due <= self._limit:
            self._clock.next_instant()
            return
        if self._clock.now < self._limit:
            self._clock.advance_to(self._limit)
        self._halt("time_limit")


class DaemonThreads(Executor):
    """This executor runs each job on a daemon thread.

    The standard pool joins its threads at exit, so one stuck agent would hang the program.
    """

    def submit(self, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()

        def work() -> None:
            try:
                future.set_result(job(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        return future


def _is_cancelled_timer(value: object) -> bool:
    return isinstance(value, asyncio.TimerHandle) and value.cancelled()
