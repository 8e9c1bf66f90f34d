"""A worker process runs the points that its parent sends, and replies at every heartbeat."""

import gc
import importlib
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path

from loky.backend import get_context  # type: ignore[import-untyped]

from complexmcp.core.errors import ScenarioError
from complexmcp.core.user_code import format_one_line
from complexmcp.experiments.workers.job import WorkerJob, list_user_modules
from complexmcp.experiments.workers.threads import ThreadPool, start_thread

_IDLE_S = 300
_GC_THRESHOLD = 10_000
"""Episodes leave few cycles. At Python's default, a worker mostly scans its imports again."""
_CLEAR_TIMEOUT_S = 30
_CLEAR_SPARES = "clear spares"

_idle: list["WorkerProcess"] = []
_starting = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


@dataclass(frozen=True, slots=True)
class WorkerEnv:
    """A worker applies its parent's working directory, `sys.path` and environment variables."""

    folder: Path = field(default_factory=Path.cwd)
    path: list[str] = field(default_factory=lambda: list(sys.path))
    environment: dict[str, str] = field(default_factory=lambda: dict(os.environ), repr=False)

    def apply(self) -> None:
        os.chdir(self.folder)
        sys.path[:] = self.path
        os.environ.clear()
        os.environ.update(self.environment)
        importlib.invalidate_caches()


class WorkerProcess:
    """The parent starts, talks to and ends a worker through this handle.

    `on_message` is called on another thread with each message from the worker, and with None when
    the worker ends.
    """

    def __init__(self) -> None:
        self.on_message: Callable[[object], None] = _ignore
        self.last_reply_at = time.monotonic()
        context = get_context("loky")
        self._pipe, child_end = context.Pipe()
        parent_watch, self._parent_watch = context.Pipe(duplex=False)
        self._process = context.Process(
            target=_run_worker, args=(child_end, parent_watch), daemon=True
        )
        with _starting, child_end, parent_watch:
            # A daemon, such as a Dask worker, may not start children. Ours cannot be orphaned.
            parent = multiprocessing.current_process()
            was_daemon, parent.daemon = parent.daemon, False
            try:
                self._process.start()
            finally:
                parent.daemon = was_daemon
        start_thread(self._listen)

    @classmethod
    def reuse_or_start(cls) -> "WorkerProcess":
        with suppress(IndexError):
            while not (process := _idle.pop()).is_alive():
                process.kill()
            return process
        return cls()

    def clear_spares(self) -> bool:
        """Have it stop the servers that it started early, and return whether it answered."""
        answered = threading.Event()
        self.on_message = lambda _: answered.set()
        self.send(_CLEAR_SPARES)
        return self.is_alive() and answered.wait(_CLEAR_TIMEOUT_S)

    def release(self) -> None:
        """Keep the process for a later sweep, which then need not wait for imports."""
        self.on_message = _ignore
        _idle.append(self)

    def send(self, message: object) -> None:
        with suppress(OSError):  # Its death is noticed by listening.
            self._pipe.send(message)

    def is_alive(self) -> bool:
        return bool(self._process.is_alive())

    def kill(self) -> int:
        """End the process and return its exit code, which is its own if it had ended already."""
        if self.is_alive():
            with suppress(ProcessLookupError):
                os.kill(self._process.pid, 9)
        self._process.join()
        self._parent_watch.close()
        return int(self._process.exitcode or 0)

    def _listen(self) -> None:
        """Pass on each message. This needs a thread, since a worker may freeze in mid-message."""
        try:
            while True:
                message = self._pipe.recv()
                self.last_reply_at = time.monotonic()
                self.on_message(message)
        except (EOFError, OSError):
            self.on_message(None)
        except Exception as unreadable:
            self.on_message(unreadable)


def _ignore(_message: object) -> None:
    pass


def _run_worker(pipe: Connection, parent_watch: Connection) -> None:
    """Run in the worker: send finished records by point at each heartbeat, or a fatal error."""
    _set_up_worker(pipe, parent_watch)
    try:
        _serve(pipe)
    except BaseException as error:
        with suppress(OSError):  # The parent has gone.
            pipe.send(_make_picklable(error))
    os._exit(0)  # Without waiting for any thread that an agent has left running.


def _serve(pipe: Connection) -> None:
    preloaded = list_user_modules()
    threads: ThreadPool | None = None
    token = None
    while True:
        busy = bool(threads and threads.unfinished)
        if pipe.poll(0 if busy else _IDLE_S):
            match pipe.recv():
                case WorkerJob() as job, WorkerEnv() as env:
                    if job.token != token:
                        if threads:
                            threads.close()
                        if list_user_modules() != preloaded:
                            return  # They may have been edited, so a new process takes over.
                        env.apply()
                        threads, token = ThreadPool(job.unpack(), job.limits), job.token
                    pipe.send({})
                case message if threads and message == _CLEAR_SPARES:
                    threads.spares.clear()
                    pipe.send({})
                case points if threads:
                    threads.add(points)
        elif threads and busy:
            try:
                threads.wait()
            finally:
                pipe.send(threads.take())
        else:
            return


def _set_up_worker(pipe: Connection, parent_watch: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to act on.
    gc.set_threshold(_GC_THRESHOLD)
    multiprocessing.current_process().daemon = False  # An agent may start processes.
    os.dup2(2, 1)  # What an agent prints stays out of the parent's output, which may be JSON.
    sys.stdout = sys.stderr
    if sys.platform != "win32":
        import fcntl

        os.set_inheritable(pipe.fileno(), False)
        # When the parent dies its end closes, and Linux ends us by SIGIO even if the GIL is held.
        fcntl.fcntl(parent_watch, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(parent_watch, fcntl.F_SETFL, os.O_ASYNC)


def _make_picklable(error: BaseException) -> BaseException:
    try:
        copy: BaseException = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(format_one_line(error))
    if not isinstance(error, ScenarioError):
        copy.add_note("In a worker:\n" + "".join(traceback.format_exception(error)))
    return copy
