"""What a worker process does: it runs the points that it is sent, and reports every beat."""

import importlib
import multiprocessing
import os
import pickle
import signal
import sys
import traceback
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path

from complexmcp.errors import ScenarioError
from complexmcp.experiments.provenance import user_modules
from complexmcp.experiments.workers.crew import Crew
from complexmcp.experiments.workers.job import Job
from complexmcp.user_code import one_line

_IDLE_S = 300


@dataclass(frozen=True, slots=True)
class Surroundings:
    """Those of the process that makes it."""

    folder: Path = field(default_factory=Path.cwd)
    path: list[str] = field(default_factory=lambda: list(sys.path))
    environment: dict[str, str] = field(default_factory=lambda: dict(os.environ), repr=False)

    def adopt(self) -> None:
        os.chdir(self.folder)
        sys.path[:] = self.path
        os.environ.clear()
        os.environ.update(self.environment)
        importlib.invalidate_caches()


def work(line: Connection, lifeline: Connection) -> None:
    """It sends finished records by point (none, as a heartbeat), or an error that ends it."""
    _settle_in(line, lifeline)
    try:
        _work(line)
    except BaseException as error:
        with suppress(OSError):  # The parent has gone.
            line.send(_sendable(error))
    os._exit(0)  # Without waiting for any thread that an agent has left running.


def _work(line: Connection) -> None:
    preloaded = user_modules()
    crew: Crew | None = None
    token = None
    while True:
        busy = bool(crew and crew.unfinished)
        if line.poll(0 if busy else _IDLE_S):
            match line.recv():
                case Job() as job, Surroundings() as surroundings:
                    if job.token != token:
                        if crew:
                            crew.close()
                        if user_modules() != preloaded:
                            return  # They may have been edited, so a new process takes over.
                        surroundings.adopt()
                        crew, token = Crew(job.unpack(), job.limits), job.token
                    line.send({})
                case points if crew:
                    crew.add(points)
        elif crew and busy:
            try:
                crew.wait()
            finally:
                line.send(crew.take())
        else:
            return


def _settle_in(line: Connection, lifeline: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to act on.
    multiprocessing.current_process().daemon = False  # An agent may start processes.
    os.dup2(2, 1)  # What an agent prints stays out of the parent's output, which may be JSON.
    sys.stdout = sys.stderr
    if sys.platform != "win32":
        import fcntl

        os.set_inheritable(line.fileno(), False)
        # When the parent dies its end closes, and Linux ends us by SIGIO even if the GIL is held.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _sendable(error: BaseException) -> BaseException:
    try:
        copy: BaseException = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(one_line(error))
    if not isinstance(error, ScenarioError):
        copy.add_note("In a worker:\n" + "".join(traceback.format_exception(error)))
    return copy
