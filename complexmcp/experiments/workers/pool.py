"""Shares points among worker processes, and finds the episode to blame when one is lost.

The episodes that a lost worker held become suspects, and its successor runs them one at a time.
"""

import signal
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby, islice
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from complexmcp.errors import ScenarioError
from complexmcp.experiments.grid import Point
from complexmcp.experiments.workers.crew import BEAT_S
from complexmcp.experiments.workers.job import Job
from complexmcp.experiments.workers.process import Process
from complexmcp.experiments.workers.work_loop import Surroundings
from complexmcp.store.rows import Record
from complexmcp.trace import EndedBy

MOST_HELD = 256
_LEAST_SILENCE_S = 2.0
"""A shorter one may be only a busy machine."""
_FALSE_STARTS = 4
_FROM_OUTSIDE = (-9, -signal.SIGTERM)


class Loss(NamedTuple):
    """An episode that takes its worker down with it."""

    point: Point
    ended_by: EndedBy
    error: str | None


@dataclass(eq=False, slots=True)
class _Seat:
    """The place of one worker, and of its successors."""

    process: Process | None = None
    ready: bool = False
    false_starts: int = 0
    pace: int = 0
    """How many episodes it finished in its last beat."""
    share: deque[Point] = field(default_factory=deque)
    """The rest of the seed that it is working on."""
    held: list[Point] = field(default_factory=list)
    suspects: deque[Point] = field(default_factory=deque)


class Pool:
    def __init__(self, job: Job, points: Iterator[Point], size: int) -> None:
        self._job = job
        self._surroundings = Surroundings()
        self._shares = _by_seed(points)
        self._seats = [_Seat() for _ in range(size)]
        self._inbox: SimpleQueue[tuple[_Seat, Process, object]] = SimpleQueue()
        self._deaths: Counter[Point] = Counter()
        self._finished: list[Record | Loss] = []

    def run(self) -> Iterator[list[Record | Loss]]:
        try:
            while self._feed():
                try:
                    self._listen()
                    self._check_pulses()
                finally:  # What has finished is stored even on Ctrl-C or an error.
                    finished, self._finished = self._finished, []
                    if finished:
                        yield finished
        finally:
            for seat in self._seats:
                if seat.process and seat.held:
                    seat.process.kill()
                elif seat.process:
                    seat.process.keep_warm()

    def _feed(self) -> bool:
        """Says whether any work is left."""
        for seat in self._seats:
            if seat.suspects:
                points = [] if seat.held else [seat.suspects[0]]
            else:
                wanted = max(self._job.limits) + min(3 * seat.pace, MOST_HELD)
                points = list(islice(self._supply(seat), max(0, wanted - len(seat.held))))
            if points:
                self._send(seat, points)
        return any(seat.held for seat in self._seats)

    def _supply(self, seat: _Seat) -> Iterator[Point]:
        """Whole seeds while they last, and then what another worker has not got to."""
        while True:
            seat.share = seat.share or deque(next(self._shares, ()))
            if not (share := seat.share or max((each.share for each in self._seats), key=len)):
                return
            yield share.popleft()

    def _send(self, seat: _Seat, points: list[Point]) -> None:
        was_idle = not seat.held
        seat.held += points
        if not seat.process:
            afresh = seat.suspects or seat.false_starts
            seat.process = new = Process() if afresh else Process.warm_or_new()
            new.on_message = lambda message: self._inbox.put((seat, new, message))
            new.send((self._job, self._surroundings))
        if was_idle:
            seat.process.heard_at = time.monotonic()
        seat.process.send(points)

    def _listen(self) -> None:
        with suppress(Empty):
            self._receive(*self._inbox.get(timeout=BEAT_S))
            while True:
                self._receive(*self._inbox.get_nowait())

    def _receive(self, seat: _Seat, sender: Process, message: Any) -> None:
        if sender is not seat.process:
            return
        if isinstance(message, BaseException):
            raise message
        if message is None:
            self._bury(seat, sender, blocked=False)
            return
        seat.ready, seat.false_starts, seat.pace = True, 0, len(message)
        seat.held = [point for point in seat.held if point not in message]
        self._finished += message.values()
        if message and seat.suspects:
            self._deaths.pop(seat.suspects.popleft(), None)

    def _check_pulses(self) -> None:
        """A worker that reports is left alone, however long its episodes take."""
        for seat in self._seats:
            if seat.process and seat.held:
                wall_s = min(self._job.wall_s[point.variant] for point in seat.held)
                silent_s = time.monotonic() - seat.process.heard_at
                if silent_s > _LEAST_SILENCE_S and not seat.process.is_alive():
                    self._bury(seat, seat.process, blocked=False)  # A fork holds its line open.
                elif seat.ready and silent_s > max(wall_s + BEAT_S, _LEAST_SILENCE_S):
                    self._bury(seat, seat.process, blocked=True)

    def _bury(self, seat: _Seat, process: Process, *, blocked: bool) -> None:
        code = process.kill()
        held, had_started = seat.held, seat.ready
        seat.process, seat.ready, seat.held, seat.pace = None, False, [], 0
        if not had_started:
            seat.false_starts += 1
            if seat.false_starts == _FALSE_STARTS:
                advice = "pass workers=0 to stay in this process"
                raise ScenarioError(f"workers: each one {_fate(code)} as it started; {advice}")
            seat.share.extendleft(() if seat.suspects else reversed(held))
        elif not seat.suspects:
            seat.suspects.extend(held)
        elif held:
            self._accuse(seat, code, blocked)

    def _accuse(self, seat: _Seat, code: int, blocked: bool) -> None:
        """The first suspect was alone. A kill may be somebody else's doing, unless it recurs."""
        point = seat.suspects[0]
        self._deaths[point] += 1
        if blocked:
            self._finished.append(Loss(point, "wall_limit", None))
        elif code not in _FROM_OUTSIDE or self._deaths[point] > 1:
            error = f"The worker process {_fate(code)} while it ran this episode alone."
            self._finished.append(Loss(point, "agent_error", error))
        else:
            return
        del self._deaths[seat.suspects.popleft()]


def _by_seed(points: Iterator[Point]) -> Iterator[list[Point]]:
    for _, same_seed in groupby(points, key=lambda point: point.seed):
        while share := list(islice(same_seed, MOST_HELD)):
            yield share


def _fate(code: int) -> str:
    if code < 0:
        return f"was ended by signal {-code} ({signal.strsignal(-code)})"
    return f"exited with code {code}"
