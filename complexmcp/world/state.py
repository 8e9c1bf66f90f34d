"""A world is one episode's state: the seeded tables, and a journal of writes on top of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from complexmcp.core.errors import ToolError
from complexmcp.core.rng import draw
from complexmcp.core.trace import Change
from complexmcp.world.health import ServerHealth
from complexmcp.world.records import Record, graded_fields, id_field, id_of
from complexmcp.world.tables import InitialState, Table

R = TypeVar("R", bound=Record)


class World:
    """A world holds the state that tools read and write. Starting one copies nothing."""

    def __init__(
        self, seeded: InitialState, health: ServerHealth | None = None, *, enforces: bool = True
    ) -> None:
        self.seeded = seeded
        self.health = health or ServerHealth()
        self.enforces = enforces
        """Whether guardrails stop a call that breaks a rule, or only watch it."""
        self.broken_rules: list[str] = []
        self.down_servers: frozenset[str] = frozenset()
        """The servers whose tools answer 503 throughout, as part of a job's situation."""
        self.time = Time()
        self.answered: dict[tuple[str, str], tuple[object, str]] = {}
        """By tool and idempotency key: the arguments that came with the key, and their reply."""
        self.journal: list[_Write] = []
        self.reads = Reads()
        self._rows: dict[Table[Any], Rows[Any]] = {}
        self._datasets: dict[str, World] = {}

    def __getitem__(self, source: Table[R]) -> Rows[R]:
        if source not in self._rows:
            self._rows[source] = Rows(source, self)
        return self._rows[source]

    def for_dataset(self, dataset: str, *, is_copy: bool = False) -> World:
        """Return the world that look-alike tools answer from: the same ids, with other data.

        A copy also has the records that this world was given before its episode began.
        """
        if dataset not in self._datasets:
            other = World(self.seeded.for_dataset(dataset), self.health, enforces=self.enforces)
            other.journal, other.broken_rules, other.time = (
                self.journal,
                self.broken_rules,
                self.time,
            )
            if is_copy:
                for source, rows in self.seeded.carried.items():
                    other[source].written.update(rows)
                other.start_from(self.copy_at(0))
            self._datasets[dataset] = other
        return self._datasets[dataset]

    def start_from(self, other: World) -> None:
        """Take over another world's writes as if they had always been there."""
        self.down_servers = other.down_servers
        for source, rows in other._rows.items():
            self[source].written.update(rows.written)

    def copy_at(self, mark: int) -> World:
        """Return a separate world with the records as they were when the journal was that long."""
        other = World(self.seeded, self.health, enforces=self.enforces)
        other.time.now_s = self.time.now_s
        other.start_from(self)
        for write in reversed(self.journal[mark:]):
            if self[write.table].written is write.written:  # It is not another dataset's.
                write.undo_in(other[write.table].written)
        return other

    def to_initial_state(self) -> InitialState:
        """Return an initial state from which every world starts with this one's records."""
        state = copy(self.seeded)
        written = {each.table: each.written for each in self.journal}
        state.carried = {**state.carried, **written}
        return state

    def changes_since(self, mark: int) -> tuple[Change, ...]:
        """Return the writes made since the journal was `mark` long, as grading sees them."""
        if len(self.journal) == mark:
            return ()
        return tuple(map(_Write.to_change, self.journal[mark:]))

    def undo_since(self, mark: int) -> None:
        while len(self.journal) > mark:
            write = self.journal.pop()
            write.undo_in(write.written)


class Rows(Generic[R]):
    """This is a table as it stands in one world: seeded rows first, then created ones.

    It does not refer to its world, so that no cycle delays the freeing of one.
    """

    def __init__(self, source: Table[R], world: World) -> None:
        seeded = world.seeded
        self.table = source
        self.name = f"{seeded.dataset}:{source.name}" if seeded.dataset else source.name
        self.written: dict[str, R | None] = dict(seeded.carried.get(source, ()))
        self._created: dict[tuple[str | int, ...], list[str]] = {}
        """The ids given out for each identity."""
        self._seeded = seeded[source]
        self._parents: Rows[Any] | None = world[source.parent] if source.parent else None
        self._journal = world.journal
        self._reads = world.reads

    def find(self, key: str) -> R | None:
        self._reads.note(self.table.name, key)
        if key in self.written:
            return self.written[key]
        return self._seeded.find(key)

    def get(self, key: str) -> R:
        """Return the record with this id, or raise a 404."""
        if record := self.find(key):
            return record
        nouns = self.table.build.__name__.replace("_", " ")
        raise ToolError(404, f"None of the {nouns} has the id '{key[:80]}'.")

    def __iter__(self) -> Iterator[R]:
        return self._scan(range(self.table.size))

    def of(self, parent_id: str) -> list[R]:
        """Return the rows that belong to a row of the `per` table, or raise a 404 for that row."""
        if (parents := self._parents) is None:
            raise TypeError(f"{self.table.name} was declared without per=")
        link = id_field(parents.get(parent_id))
        index, each = parents._seeded.index_of(parent_id), self.table.per_parent
        block = range(0) if index is None else range(index * each, (index + 1) * each)
        return [row for row in self._scan(block) if getattr(row, link) == parent_id]

    def create(self, build: Callable[[str], R], *identity: str | int) -> R:
        """Add `build(new_id)`.

        The id follows from the seed and `identity`, the request's identifying fields, so it is the
        same in whatever order an agent works. It is never a seeded row's.
        """
        keys = self._created.setdefault(identity, [])
        while keys and keys[-1] not in self.written:
            keys.pop()  # That one was undone.
        while not keys or keys[-1] in self.written:
            fraction = draw(self._seeded.state.episode_seed, self.table.name, identity, len(keys))
            keys.append(self._seeded.make_new_id(fraction))
        key = keys[-1]
        record = build(key)
        self._write(key, None, record)
        return record

    def insert(self, record: R) -> R:
        """Add a record that already has its id."""
        self._write(id_of(record), None, record)
        return record

    def update(self, key: str, /, **fields: Any) -> R:
        before = self.get(key)
        after = replace(before, **fields)
        if vars(after) != vars(before):
            self._write(key, before, after)
        return after

    def delete(self, key: str) -> R:
        record = self.get(key)
        self._write(key, record, None)
        return record

    def _scan(self, indexes: range) -> Iterator[R]:
        """Return the seeded rows at `indexes` as they now stand, then all other written rows."""
        self._reads.note(self.table.name, None)
        rows = (row for index in indexes if (row := self._seeded.at(index)))
        return _overlay(rows, dict(self.written)) if self.written else rows

    def _write(self, key: str, before: R | None, after: R | None) -> None:
        first = key not in self.written
        self._journal.append(_Write(self.table, self.name, self.written, key, before, after, first))
        self.written[key] = after


def _overlay(seeded: Iterable[R], written: dict[str, R | None]) -> Iterator[R]:
    for row in seeded:
        if current := written.pop(id_of(row), row):
            yield current
    # By id, so that the reply does not depend on the order of the writes.
    yield from filter(None, map(written.get, sorted(written)))


@dataclass(slots=True)
class Reads:
    """This is where a world's tables note what is read, while a recipe's call is recorded."""

    noted: set[tuple[str, str | None]] | None = None
    """If not None, it collects the table and the id of each read. A scan has None for the id."""

    def note(self, table_name: str, key: str | None) -> None:
        if self.noted is not None:
            self.noted.add((table_name, key))


@dataclass(slots=True)
class _Write:
    """A write is one entry of the journal."""

    table: Table[Any]
    name: str
    """The table's name, after that of any other dataset that it is in."""
    written: dict[str, Any]
    """All that its world has written to the table."""
    key: str
    before: Record | None
    after: Record | None
    first: bool
    """Whether this was the first write to the record."""

    def undo_in(self, written: dict[str, Any]) -> None:
        if self.first:
            del written[self.key]
        else:
            written[self.key] = self.before

    def to_change(self) -> Change:
        before, after, source = self.before, self.after, self.table
        parent = None
        if source.parent and before is None:
            prefix = f"{source.parent.prefix}-"
            texts = (each for each in vars(after).values() if isinstance(each, str))
            parent = next((it for it in texts if it.startswith(prefix) and it != self.key), None)
        return Change(
            self.name,
            self.key,
            graded_fields(before),
            graded_fields(after),
            is_void=source.is_log or _declares(after, "is_void"),
            sends=_declares(after, "is_sent") and not _declares(before, "is_sent"),
            parent=parent,
        )


def _declares(record: Record | None, name: str) -> bool:
    return bool(getattr(record, name, False))


@dataclass(slots=True)
class Time:
    """This is the simulated time, which a world shares with its other datasets' worlds."""

    now_s: float = 0.0
