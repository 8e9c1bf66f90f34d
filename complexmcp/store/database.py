"""A store is the SQLite file that holds a run: a header, and the episodes with their tasks.

Each write is one transaction, so a crash loses nothing that was written before.
"""

import json
import sqlite3
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from complexmcp.core.errors import ScenarioError, errors_from
from complexmcp.core.values import Json
from complexmcp.runner.episode import Episode
from complexmcp.runner.stored_trace import FILE_NAME, read_task_and_trace
from complexmcp.scenario.load import from_data
from complexmcp.scenario.model import Scenario
from complexmcp.store.header import Header
from complexmcp.store.records import (
    MAX_UNPACKED_BYTES,
    Key,
    StoredEpisode,
    load_row,
    unpack,
    unpack_memory,
)
from complexmcp.store.validation import DamagedStore, RowReader, check_file, read_header, reading

FORMAT = 2

_APPLICATION_ID = int.from_bytes(b"CMCP")
_BUSY_S = 120
_PAGE = 500
_SYSTEM_ERRORS = tuple(
    f"SQLITE_{name}" for name in ("BUSY", "CANTOPEN", "FULL", "IOERR", "LOCKED", "PERM", "READONLY")
)
"""SQLite's errors that say nothing against the file. Each name is a prefix."""
_KEY = "variant, seed, tools, agent, trial"
_SCHEMA = (
    "CREATE TABLE header (json TEXT NOT NULL)",
    "CREATE TABLE tasks (variant TEXT, seed INT, task BLOB NOT NULL, UNIQUE (variant, seed))",
    "CREATE TABLE episodes (id INTEGER PRIMARY KEY, variant TEXT, seed INT, tools INT, agent TEXT,"
    f" trial INT, scored INT NOT NULL, row TEXT NOT NULL, UNIQUE ({_KEY}))",
    "CREATE TABLE traces (id INTEGER PRIMARY KEY, trace BLOB NOT NULL)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)
_IMAGES = "CREATE TABLE IF NOT EXISTS images (hash TEXT PRIMARY KEY, image BLOB NOT NULL)"
"""This table is made when the first image is stored."""


class Store:
    """A store reads and writes one run. With no folder, it lasts only as long as this object."""

    def __init__(self, folder: Path | None, *, create: bool = True) -> None:
        self.name = str(folder or "results")
        if folder and not create and not (folder / FILE_NAME).is_file():
            raise ScenarioError(f"{folder}: there is no stored run here (no {FILE_NAME})")
        try:
            if folder:
                folder.mkdir(parents=True, exist_ok=True)
            path = folder / FILE_NAME if folder else ""
            self._db = sqlite3.connect(
                path, timeout=_BUSY_S, isolation_level=None, check_same_thread=False
            )
        except (OSError, sqlite3.Error) as error:
            raise ScenarioError(
                f"{folder}: cannot be used as a folder of results: {error}"
            ) from None
        weakref.finalize(self, self._db.close)
        self._lock = threading.Lock()
        self._scenarios: dict[str | None, Scenario] = {}
        with self._transaction(writes=create) as db:
            db.execute("PRAGMA trusted_schema = OFF")
            self._check_format(db, create)
        with self._transaction() as db:
            check_file(db)
            read_header(db)

    @property
    def header(self) -> Header:
        with self._transaction() as db:
            if header := read_header(db):
                return header
        raise ScenarioError(f"{self.name}: the run was stopped before it stored anything")

    def begin(self, new: Header) -> None:
        """Start a run, or check that `new` may add to the one that is here."""
        with self._transaction(writes=True) as db:
            old = read_header(db)
            header = old.extended_by(new, self.name) if old else new
            db.execute("DELETE FROM header")
            db.execute("INSERT INTO header VALUES (?)", [json.dumps(asdict(header))])

    def has(self, key: Key) -> bool:
        """Tell whether the episode is stored and scored. An `infra_error` is to be tried again."""
        with self._transaction() as db:
            query = f"SELECT 1 FROM episodes WHERE ({_KEY}) = (?, ?, ?, ?, ?) AND scored"
            return db.execute(query, key).fetchone() is not None

    def is_empty(self) -> bool:
        with self._transaction() as db:
            return db.execute("SELECT 1 FROM episodes LIMIT 1").fetchone() is None

    def sets_tools(self) -> bool:
        """Tell whether any episode was given a number of tools, beyond its task's own."""
        with self._transaction() as db:
            return db.execute("SELECT 1 FROM episodes WHERE tools LIMIT 1").fetchone() is not None

    def add(self, records: Iterable[StoredEpisode]) -> None:
        """Write episodes. A scored one is never replaced, so of two writers the first wins.

        A file in an older format takes the current one, since an older version could not read the
        new episodes.
        """
        with self._transaction(writes=True) as db:
            for each in records:
                added = db.execute(
                    f"INSERT INTO episodes ({_KEY}, scored, row) VALUES (?, ?, ?, ?, ?, ?, ?) "
                    "ON CONFLICT DO UPDATE SET scored = excluded.scored, row = excluded.row "
                    "WHERE NOT scored RETURNING id",
                    [*each.key, each.scored, each.row_json],
                ).fetchall()
                for (number,) in added:
                    db.execute("REPLACE INTO traces VALUES (?, ?)", [number, each.trace])
                    task = each.key.variant, each.key.seed, each.task
                    db.execute("INSERT OR IGNORE INTO tasks VALUES (?, ?, ?)", task)
                    if each.images:
                        db.execute(_IMAGES)
                        images = each.images.items()
                        db.executemany("INSERT OR IGNORE INTO images VALUES (?, ?)", images)
                    if _read_pragma(db, "user_version") < FORMAT:
                        db.execute(f"PRAGMA user_version = {FORMAT}")

    def pages(self) -> Iterator[list[tuple[int, Key, dict[str, Json]]]]:
        """Yield each episode's number, key and row, by pages so that writers get their turn."""
        query = f"SELECT id, row, {_KEY} FROM episodes WHERE id > ? ORDER BY id LIMIT {_PAGE}"
        last = 0
        while True:
            with self._transaction() as db:
                if not (header := read_header(db)):
                    return
                rows, found = RowReader(header), db.execute(query, [last])
                page = [(number, *rows.read(number, row, key)) for number, row, *key in found]
            if not page:
                return
            yield page
            last = page[-1][0]

    def scenario(self, variant: str | None = None) -> Scenario:
        """Return the scenario of a `Key.variant` or, for None, before any key is varied."""
        if variant not in self._scenarios:
            header = self.header
            data = header.scenario if variant is None else header.variants[variant]
            with errors_from(f"{self.name}: the stored scenario is damaged, or too new"):
                self._scenarios[variant] = from_data(data)
        return self._scenarios[variant]

    def episode(self, number: int) -> Episode:
        """Return the episode to which `pages` gave this number."""
        with self._transaction() as db, reading(f"episode {number}"):
            query = "SELECT variant, row FROM episodes WHERE id = ?"
            variant, row = db.execute(query, [number]).fetchone()
            task, trace = read_task_and_trace(db, number, MAX_UNPACKED_BYTES)
        scenario = self.scenario(variant)
        with self._explain_errors(), reading(f"episode {number}"):
            return unpack(scenario, load_row(row), task, trace)

    def memory(self, key: Key) -> str:
        """Return, as JSON, the memory that a stored episode of a campaign ended with."""
        with self._transaction() as db:
            query = f"SELECT id, trace FROM episodes JOIN traces USING (id) WHERE ({_KEY}) = "
            number, trace = db.execute(query + "(?, ?, ?, ?, ?)", key).fetchone()
            with reading(f"episode {number}"):
                return unpack_memory(trace)

    def _check_format(self, db: sqlite3.Connection, create: bool) -> None:
        owner, version = _read_pragma(db, "application_id"), _read_pragma(db, "user_version")
        if create and not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            for statement in _SCHEMA:
                db.execute(statement)
        elif owner != _APPLICATION_ID:
            raise ScenarioError(f"{self.name}: {FILE_NAME} is not a run of ComplexMCP's")
        elif version > FORMAT:
            raise ScenarioError(
                f"{self.name}: it is stored in format {version}, and this version of ComplexMCP "
                f"reads up to format {FORMAT}; upgrade ComplexMCP"
            )

    @contextmanager
    def _transaction(self, *, writes: bool = False) -> Iterator[sqlite3.Connection]:
        with self._explain_errors(), self._lock, self._db:
            self._db.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            yield self._db

    @contextmanager
    def _explain_errors(self) -> Iterator[None]:
        try:
            yield
        # SQLite's own message cannot be decoded if it quotes a damaged schema.
        except (DamagedStore, sqlite3.DatabaseError, UnicodeDecodeError) as error:
            if getattr(error, "sqlite_errorname", "").startswith(_SYSTEM_ERRORS):
                advice = "what was stored is safe, and the same call resumes the run"
                raise OSError(f"{self.name}: {error}; {advice}") from None
            problem = f"{FILE_NAME} is damaged: {str(error)[:200]}"
            advice = "restore it from a copy, or run the sweep again in another folder"
            raise ScenarioError(f"{self.name}: {problem}; {advice}") from None


def _read_pragma(db: sqlite3.Connection, name: str) -> int:
    return int(db.execute(f"PRAGMA {name}").fetchone()[0])
