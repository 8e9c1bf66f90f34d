"""The real time that an episode has left."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class WallTime:
    def __init__(self, limit_s: float) -> None:
        self._deadline = time.monotonic() + limit_s
        self._lock = threading.Lock()
        self._pauses = 0
        self._paused_at = 0.0

    @property
    def left_s(self) -> float:
        with self._lock:
            return self._deadline - (self._paused_at if self._pauses else time.monotonic())

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self._lock:
            self._pauses += 1
            if self._pauses == 1:
                self._paused_at = time.monotonic()
        try:
            yield
        finally:
            with self._lock:
                self._pauses -= 1
                if not self._pauses:
                    self._deadline += time.monotonic() - self._paused_at


current: ContextVar[WallTime] = ContextVar("wall_time")
"""That of the episode whose code is running. Pause it for a wait that is not the agent's fault."""
