"""A worker process, as its parent sees it."""

import multiprocessing
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from loky.backend import get_context  # type: ignore[import-untyped]

from complexmcp.experiments.workers.crew import start_thread
from complexmcp.experiments.workers.work_loop import work

_warm: list["Process"] = []
_starting = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_warm.clear)


class Process:
    """`on_message` is called on another thread with all that it sends, and with None at its end."""

    def __init__(self) -> None:
        self.on_message: Callable[[object], None] = _ignore
        self.heard_at = time.monotonic()
        context = get_context("loky")
        self._line, far_end = context.Pipe()
        lifeline, self._lifeline = context.Pipe(duplex=False)
        self._process = context.Process(target=work, args=(far_end, lifeline), daemon=True)
        with _starting, far_end, lifeline:
            # A daemon, as Dask's workers are, may have no children, lest it orphan them. Ours die.
            parent = multiprocessing.current_process()
            was_daemon, parent.daemon = parent.daemon, False
            try:
                self._process.start()
            finally:
                parent.daemon = was_daemon
        start_thread(self._listen)

    @classmethod
    def warm_or_new(cls) -> "Process":
        with suppress(IndexError):
            while not (process := _warm.pop()).is_alive():
                process.kill()
            return process
        return cls()

    def keep_warm(self) -> None:
        self.on_message = _ignore
        _warm.append(self)

    def send(self, message: object) -> None:
        with suppress(OSError):  # Its death is noticed by listening.
            self._line.send(message)

    def is_alive(self) -> bool:
        return bool(self._process.is_alive())

    def kill(self) -> int:
        """Gives the exit code, which is its own if it had ended already."""
        if self.is_alive():
            with suppress(ProcessLookupError):
                os.kill(self._process.pid, 9)
        self._process.join()
        self._lifeline.close()
        return int(self._process.exitcode or 0)

    def _listen(self) -> None:
        """On a thread, since a worker may freeze half-way through a message."""
        try:
            while True:
                message = self._line.recv()
                self.heard_at = time.monotonic()
                self.on_message(message)
        except (EOFError, OSError):
            self.on_message(None)
        except Exception as unreadable:
            self.on_message(unreadable)


def _ignore(_message: object) -> None:
    pass
