"""This module shares points among worker processes, on this machine or on a Dask cluster."""

import signal
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from itertools import groupby, islice, zip_longest
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple
from uuid import uuid4

from complexmcp.core.errors import ScenarioError, needs_extra
from complexmcp.core.trace import EndedBy
from complexmcp.experiments.grid import GridPoint
from complexmcp.experiments.workers.job import ADVICE, WorkerJob
from complexmcp.experiments.workers.process import WorkerEnv, WorkerProcess
from complexmcp.experiments.workers.threads import HEARTBEAT_S
from complexmcp.store.records import StoredEpisode

MAX_ASSIGNED = 256
_MIN_SILENCE_S = 2.0
"""A shorter silence may mean only that the machine is busy."""
_MAX_FAILED_STARTS = 4
_DASK_BATCH_S = 0.4
_KILL_CODES = (-9, -signal.SIGTERM)


class WorkerCrash(NamedTuple):
    """A crash names an episode that killed or blocked its worker."""

    point: GridPoint
    ended_by: EndedBy
    error: str | None


@dataclass(eq=False, slots=True)
class _WorkerSlot:
    """A slot holds the state of one worker, and passes it to that worker's replacement."""

    process: WorkerProcess | None = None
    ready: bool = False
    failed_starts: int = 0
    last_finished: int = 0
    """How many episodes it finished in its last heartbeat."""
    queue: deque[GridPoint] = field(default_factory=deque)
    """The rest of the seed that it is working on."""
    assigned: list[GridPoint] = field(default_factory=list)
    suspects: deque[GridPoint] = field(default_factory=deque)
    """The episodes that were assigned to a worker when it died."""


class ProcessPool:
    """The pool runs points in worker processes, and finds the episode that made one crash.

    The episodes that a dead worker held become suspects, and its replacement runs them one by one.
    """

    def __init__(self, job: WorkerJob, points: Iterator[GridPoint], size: int) -> None:
        self._job = job
        self._env = WorkerEnv()
        self._seed_groups = _group_by_seed(points)
        self._slots = [_WorkerSlot() for _ in range(size)]
        self._inbox: SimpleQueue[tuple[_WorkerSlot, WorkerProcess, object]] = SimpleQueue()
        self._crashes: Counter[GridPoint] = Counter()
        self._finished: list[StoredEpisode | WorkerCrash] = []

    def run(self) -> Iterator[list[StoredEpisode | WorkerCrash]]:
        try:
            while self._assign():
                try:
                    self._listen()
                    self._check_heartbeats()
                finally:  # What has finished is stored even on Ctrl-C or an error.
                    finished, self._finished = self._finished, []
                    if finished:
                        yield finished
        finally:
            for slot in self._slots:
                if not (process := slot.process):
                    continue
                if slot.assigned or (self._job.starts_early and not process.clear_spares()):
                    process.kill()
                else:
                    process.release()

    def _assign(self) -> bool:
        """Send points to the workers that have capacity, and return whether any work is left."""
        shares: dict[_WorkerSlot, list[GridPoint]] = {slot: [] for slot in self._slots}
        # Workers take a point each in turn, or a high concurrency would give all to the first.
        for one_each in zip_longest(*map(self._take_share, self._slots)):
            for points, point in zip(shares.values(), one_each, strict=True):
                points += [point] if point else []
        # All start before any is sent the job, since a large one blocks until it has been read.
        started = [self._start(slot) for slot in shares if shares[slot] and not slot.process]
        for process in started:
            process.send((self._job, self._env))
        for slot, points in shares.items():
            if points:
                self._send(slot, points)
        return any(slot.assigned for slot in self._slots)

    def _take_share(self, slot: _WorkerSlot) -> Iterator[GridPoint]:
        """Return an iterator that takes as many points as the worker has room for."""
        if slot.suspects:
            return islice(slot.suspects, 0 if slot.assigned else 1)
        wanted = max(self._job.limits) + min(3 * slot.last_finished, MAX_ASSIGNED)
        return islice(self._take_points(slot), max(0, wanted - len(slot.assigned)))

    def _take_points(self, slot: _WorkerSlot) -> Iterator[GridPoint]:
        """Yield whole seeds while they last, and then points from another worker's queue."""
        while True:
            slot.queue = slot.queue or deque(next(self._seed_groups, ()))
            if not (queue := slot.queue or max((each.queue for each in self._slots), key=len)):
                return
            yield queue.popleft()

    def _start(self, slot: _WorkerSlot) -> WorkerProcess:
        afresh = slot.suspects or slot.failed_starts
        slot.process = new = WorkerProcess() if afresh else WorkerProcess.reuse_or_start()
        new.on_message = lambda message: self._inbox.put((slot, new, message))
        return new

    def _send(self, slot: _WorkerSlot, points: list[GridPoint]) -> None:
        assert slot.process
        if not slot.assigned:
            slot.process.last_reply_at = time.monotonic()
        slot.assigned += points
        slot.process.send(points)

    def _listen(self) -> None:
        with suppress(Empty):
            self._receive(*self._inbox.get(timeout=HEARTBEAT_S))
            while True:
                self._receive(*self._inbox.get_nowait())

    def _receive(self, slot: _WorkerSlot, sender: WorkerProcess, message: Any) -> None:
        if sender is not slot.process:
            return
        if isinstance(message, BaseException):
            raise message
        if message is None:
            self._handle_crash(slot, sender, blocked=False)
            return
        slot.ready, slot.failed_starts, slot.last_finished = True, 0, len(message)
        slot.assigned = [point for point in slot.assigned if point not in message]
        self._finished += message.values()
        if message and slot.suspects:
            self._crashes.pop(slot.suspects.popleft(), None)

    def _check_heartbeats(self) -> None:
        """Replace silent workers. One that replies is left alone, however long it takes."""
        for slot in self._slots:
            if slot.process and slot.assigned:
                wall_s = min(self._job.wall_s[point.variant] for point in slot.assigned)
                silent_s = time.monotonic() - slot.process.last_reply_at
                if silent_s > _MIN_SILENCE_S and not slot.process.is_alive():
                    # It died unnoticed, since a process that it forked holds its pipe open.
                    self._handle_crash(slot, slot.process, blocked=False)
                elif slot.ready and silent_s > max(wall_s + HEARTBEAT_S, _MIN_SILENCE_S):
                    self._handle_crash(slot, slot.process, blocked=True)

    def _handle_crash(self, slot: _WorkerSlot, process: WorkerProcess, *, blocked: bool) -> None:
        code = process.kill()
        assigned, had_started = slot.assigned, slot.ready
        slot.process, slot.ready, slot.assigned, slot.last_finished = None, False, [], 0
        if not had_started:
            slot.failed_starts += 1
            if slot.failed_starts == _MAX_FAILED_STARTS:
                raise ScenarioError(
                    f"workers: each one {_describe_exit(code)} as it started; {ADVICE}"
                )
            slot.queue.extendleft(() if slot.suspects else reversed(assigned))
        elif not slot.suspects:
            slot.suspects.extend(assigned)
        elif assigned:
            self._attribute_crash(slot, code, blocked)

    def _attribute_crash(self, slot: _WorkerSlot, code: int, blocked: bool) -> None:
        """Blame the suspect that ran alone. A kill may come from outside, so it must recur."""
        point = slot.suspects[0]
        self._crashes[point] += 1
        if blocked:
            self._finished.append(WorkerCrash(point, "wall_limit", None))
        elif code not in _KILL_CODES or self._crashes[point] > 1:
            error = f"The worker process {_describe_exit(code)} while it ran this episode alone."
            self._finished.append(WorkerCrash(point, "agent_error", error))
        else:
            return
        del self._crashes[slot.suspects.popleft()]


def _group_by_seed(points: Iterator[GridPoint]) -> Iterator[list[GridPoint]]:
    for _, same_seed in groupby(points, key=lambda point: point.seed):
        while group := list(islice(same_seed, MAX_ASSIGNED)):
            yield group


def _describe_exit(code: int) -> str:
    if code < 0:
        return f"was ended by signal {-code} ({signal.strsignal(-code)})"
    return f"exited with code {code}"


def run_on_dask(
    job: WorkerJob, points: Iterator[GridPoint], given: Any
) -> Iterator[list[StoredEpisode | WorkerCrash]]:
    """Run points on Dask. `given` is a client, which is left open, or a scheduler's address.

    Each task runs its batch in a `ProcessPool` under the Dask worker, so an agent that crashes or
    blocks cannot take that worker down. Dask itself reruns the tasks of a lost worker.
    """
    with needs_extra("dask"):
        import distributed
    dask: Any = distributed
    with ExitStack() as cleanup:
        client = given
        if isinstance(given, str):
            client = cleanup.enter_context(dask.Client(given, set_as_default=False))
        running: set[Any] = set()
        cleanup.callback(lambda: client.cancel(list(running)))
        # Sent once, and as a task, so that Dask can make it again if its worker is lost.
        shared = client.submit(_return_job, job, key=f"complexmcp-job-{uuid4().hex}")
        size = least = max(job.limits)
        while True:
            capacity = 2 * max(1, sum(client.nthreads().values()))
            while len(running) < capacity and (batch := list(islice(points, size))):
                running.add(client.submit(_run_batch, shared, _Batch(batch), pure=False))
            if not running:
                return
            for future in _wait_for_any(running, dask):
                running.remove(future)
                finished, took_s = future.result()
                fitting = int(len(finished) * _DASK_BATCH_S / took_s)
                size = max(least, min(fitting, 2 * size, MAX_ASSIGNED))
                yield finished


def _wait_for_any(running: set[Any], dask: Any) -> set[Any]:
    """Return the finished futures. It waits a second at most, so that new workers get work."""
    with suppress(TimeoutError):
        return set(dask.wait(running, timeout=1, return_when="FIRST_COMPLETED").done)
    return set()


class _Batch:
    """A batch wraps its points, since Dask would search a bare list of tuples for tasks."""

    def __init__(self, points: list[GridPoint]) -> None:
        self.points = points


def _return_job(job: WorkerJob) -> WorkerJob:
    return job


def _run_batch(job: WorkerJob, batch: _Batch) -> tuple[list[StoredEpisode | WorkerCrash], float]:
    started = time.perf_counter()
    finished = [each for some in ProcessPool(job, iter(batch.points), 1).run() for each in some]
    return finished, time.perf_counter() - started
