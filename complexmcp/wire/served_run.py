"""The episodes that outside clients play on one scenario, each stored as it ends."""

import sqlite3
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import closing
from dataclasses import replace
from itertools import count
from pathlib import Path

from complexmcp.clock.loop import DaemonThreads
from complexmcp.episode.door import open_door
from complexmcp.episode.episode import Episode
from complexmcp.episode.setup import Setup
from complexmcp.errors import InfraError, ScenarioError
from complexmcp.experiments.grid import Grid, Variant
from complexmcp.experiments.sweep import header_of
from complexmcp.store.database import Store
from complexmcp.store.rows import Key, record_of
from complexmcp.values import canonical
from complexmcp.wire.facade import Facade

_MAX_SEED = 2**63 - 1
_LOCK_WAIT_S = 120


class ServedRun:
    """`label` names the client in the store. With no `out`, the store is a temporary one.

    `warn` is told of each episode that gets no score, and why.
    """

    def __init__(
        self,
        setup: Setup,
        label: str,
        out: Path | None,
        *,
        real: bool,
        warn: Callable[[str], object],
    ) -> None:
        self.setup, self.label, self.real = setup, label, real
        self.lost_seeds: list[int] = []
        self._warn = warn
        self._variant = Variant({}, setup)
        self._lock_file = out / "trials.lock" if out else ":memory:"
        self.store = Store(out)
        header = header_of(Grid([self._variant], [], [], [], 0, {}), setup.scenario)
        # Times on the two clocks cannot be compared, so one label keeps to one of them.
        identity = f"an MCP client on the {'real' if real else 'virtual'} clock"
        self.store.begin(replace(header, agents={label: identity}))

    def keep(self, episode: Episode, tools: int | None) -> None:
        """Store it as its seed's next trial. Other processes may be serving that seed too."""
        size = tools or self.setup.scenario.tools or 0
        first = Key(self._variant.key, episode.seed, size, canonical(self.label), 0)
        record = record_of(episode, first, {})
        with closing(sqlite3.connect(self._lock_file, _LOCK_WAIT_S)) as lock:
            lock.execute("BEGIN EXCLUSIVE")
            trials = (first._replace(trial=trial) for trial in count())
            key = next(each for each in trials if not self.store.has(each))
            self.store.add([record if key == first else record_of(episode, key, {})])

    def lose(self, seed: int, why: object) -> None:
        """Of a traceback, only the last line is told."""
        self.lost_seeds.append(seed)
        cause = str(why).strip().rpartition("\n")[2]
        self._warn(f"Seed {seed} has no score: {cause}")


class ServedEpisode:
    """Starts at once. `stored` is done once it has ended and the store has it."""

    def __init__(self, run: ServedRun, seed: int, tools: int | None) -> None:
        if abs(seed) > _MAX_SEED:
            raise ScenarioError(f"seed: expected a whole number within {_MAX_SEED} of zero")
        try:
            door, ended = open_door(run.setup, seed, tools, label=run.label, real=run.real)
        except InfraError as error:
            run.lose(seed, error)
            raise
        self._run, self._seed, self._tools = run, seed, tools
        self._wanted = True
        self.stored: Future[None] = DaemonThreads().submit(self._store, ended)
        self.facade = Facade(door, stored=self.stored)

    def close(self, *, keep: bool = True) -> None:
        """End it as `stalled` if it is still running, and wait until it is stored."""
        self._wanted = keep
        self.facade.door.leave()
        wait([self.stored])

    def _store(self, ended: Future[Episode]) -> None:
        try:
            episode = ended.result()
            if self._wanted:
                self._run.keep(episode, self._tools)
            if episode.ended_by == "infra_error":
                self._run.lose(self._seed, episode.error)
        except Exception as error:
            self._run.lose(self._seed, error)
