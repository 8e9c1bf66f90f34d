"""This module runs several episodes at once, on the threads of one process."""

import contextvars
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice
from queue import Empty, SimpleQueue

from complexmcp.experiments.grid import Grid, GridPoint
from complexmcp.runner.early_start import Spares
from complexmcp.sim.watchdog import THREAD_NAME
from complexmcp.store.records import StoredEpisode

HEARTBEAT_S = 0.1
"""How long a finished episode may wait to be passed on."""


def start_thread(target: Callable[[], None]) -> None:
    """Start a daemon thread under the engine's name, so no episode waits for it as an agent's."""
    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=[target], name=THREAD_NAME, daemon=True).start()


class ThreadPool:
    """The pool runs episodes on threads, and at most `limits[n]` of agent `n`'s at once.

    `ThreadPoolExecutor` joins its threads at exit, so Ctrl-C would wait for every running episode.
    """

    def __init__(self, grid: Grid, limits: Sequence[int]) -> None:
        self.unfinished = 0
        self.spares = Spares()
        self._grid = grid
        self._size = max(limits)
        self._threads = 0
        self._closed = False
        self._semaphores = [threading.Semaphore(limit) for limit in limits]
        self._preparing = threading.Lock()
        self._waiting: SimpleQueue[GridPoint | None] = SimpleQueue()
        self._results: SimpleQueue[tuple[GridPoint, StoredEpisode] | BaseException] = SimpleQueue()
        self._finished: dict[GridPoint, StoredEpisode] = {}

    def add(self, points: Iterable[GridPoint]) -> None:
        for point in points:
            self._waiting.put(point)
            self.unfinished += 1
        while self._threads < min(self._size, self.unfinished):
            start_thread(self._work)
            self._threads += 1

    def wait(self) -> None:
        """Wait for one heartbeat, or until all are finished. Raise what an episode raised."""
        until = time.monotonic() + HEARTBEAT_S
        with suppress(Empty):
            while self.unfinished:
                result = self._results.get(timeout=max(0, until - time.monotonic()))
                if isinstance(result, BaseException):
                    raise result
                self._finished.update([result])
                self.unfinished -= 1

    def take(self) -> dict[GridPoint, StoredEpisode]:
        """Return the records that have finished since the last call."""
        finished, self._finished = self._finished, {}
        return finished

    def close(self) -> None:
        """Start no further episode."""
        self._closed = True
        self.spares.close()
        for _ in range(self._threads):
            self._waiting.put(None)

    def _work(self) -> None:
        while point := self._waiting.get():
            with self._semaphores[point.agent_spec]:
                try:
                    # Making a task takes only CPU. Threads that all did it at once would fight
                    # for the GIL, and each would fill the same caches.
                    with self._preparing:
                        if self._closed:
                            return
                        self._grid.prepare(point)
                    self._results.put((point, _run(self._grid, point, self.spares)))
                except BaseException as error:
                    self._closed = True
                    self._results.put(error)


def _run(grid: Grid, point: GridPoint, spares: Spares) -> StoredEpisode:
    with spares.in_use():
        return grid.run(point)


def run_in_process(
    grid: Grid, points: Iterator[GridPoint], limits: Sequence[int]
) -> Iterator[list[StoredEpisode]]:
    """Yield records as they finish, using threads only if some agent allows concurrency."""
    if max(limits) == 1:
        with closing(Spares()) as spares:
            yield from ([_run(grid, point, spares)] for point in points)
        return
    with closing(ThreadPool(grid, limits)) as threads:
        while True:
            threads.add(islice(points, 2 * max(limits) - threads.unfinished))
            if not threads.unfinished:
                return
            try:
                threads.wait()
            finally:  # What has finished is stored even on Ctrl-C.
                if finished := threads.take():
                    yield list(finished.values())
