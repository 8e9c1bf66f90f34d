"""Tables, whose rows are a pure function of (seed, table, index), built when first read."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from datetime import date, timedelta
from functools import lru_cache
from typing import Any, Generic, TypeVar

from complexmcp.seeds import Luck
from complexmcp.servers.pools import DEFAULT_LOCALE, Pools, pools_for
from complexmcp.servers.records import Record

R = TypeVar("R", bound=Record)
T = TypeVar("T")

# Cubing permutes the numbers below this prime. So an id looks random, yet leads to its row.
_PRIME = 999_983
_CUBE_ROOT = pow(3, -1, _PRIME - 1)


class Table(Generic[R]):
    """A kind of record, and how to build its seeded rows. Made by `@table`."""

    def __init__(
        self,
        build: Callable[[Row], R | None],
        prefix: str,
        size: int,
        parent: Table[Any] | None,
        contested: str | None,
    ) -> None:
        # `catalogue.erp` and `catalogue.erp.stock` both hold tables called `erp.<function>`.
        self.name = f"{build.__module__.split('.')[:2][-1]}.{build.__name__}"
        self.build = build
        self.prefix = prefix
        self.parent = parent
        self.contested = contested
        self.per_parent = size
        self.size: int = size * parent.size if parent else size


def table(
    prefix: str, *, size: int, per: Table[Any] | None = None, contested: str | None = None
) -> Callable[[Callable[[Row], R | None]], Table[R]]:
    """Turn a function from a `Row` to a record into a table with ids like `PREFIX-123456`.

    With `per`, there are `size` rows for each row of that parent table, and each has a field named
    like the parent's id. The function may return None to leave a gap. `contested` names a count,
    such as units in stock, that outsiders may draw on too.
    """
    return lambda build: Table(build, prefix, size, per, contested)


class SeededRows(Generic[R]):
    """One table as a seed made it, before any write."""

    def __init__(self, source: Table[R], seeded: Seeded) -> None:
        self._table = source
        self._seeded = seeded
        self._built: dict[int, R | None] = {}
        self._indexes: dict[str, int] = {}
        luck = Luck(seeded.seed, "ids", source.name)
        self._scale, self._shift, self._mask = (luck.between(1, _PRIME - 1) for _ in range(3))

    def id_at(self, index: int) -> str:
        number = (pow(index * self._scale + self._shift, 3, _PRIME) + self._mask) % _PRIME
        key = f"{self._table.prefix}-{number:06}"
        self._indexes[key] = index
        return key

    def index_of(self, key: str) -> int | None:
        if self._indexes.get(key, self._table.size) < self._table.size:
            return self._indexes[key]
        digits = key[-6:]
        if not digits.isdecimal():
            return None
        root = pow(int(digits) - self._mask, _CUBE_ROOT, _PRIME)
        index = (root - self._shift) * pow(self._scale, -1, _PRIME) % _PRIME
        return index if index < self._table.size and self.id_at(index) == key else None

    def at(self, index: int) -> R | None:
        if index not in self._built:
            row = Row(self._seeded, self._table, index, self.id_at(index))
            parent = self._table.parent
            orphan = parent and self._seeded[parent].at(index // self._table.per_parent) is None
            self._built[index] = None if orphan else self._table.build(row)
        return self._built[index]


class Seeded:
    """The part of a world that no write changes. All episodes on one seed share it.

    Another `realm` has the same ids and distinct names, and draws everything else afresh.
    """

    def __init__(self, seed: int, locale: str = DEFAULT_LOCALE, realm: str = "") -> None:
        self.seed = seed
        self.locale = locale
        self.realm = realm
        self.key: object = f"{seed} {realm}" if realm else seed
        self.pools = pools_for(locale)
        self._twins: dict[str, Seeded] = {}
        self.today = date(2026, 2, 2) + timedelta(days=Luck(seed, "today").below(300))
        self._tables: dict[Table[Any], SeededRows[Any]] = {}
        self._derived: dict[Callable[[Seeded], Any], Any] = {}

    def __getitem__(self, source: Table[R]) -> SeededRows[R]:
        if source not in self._tables:
            self._tables[source] = SeededRows(source, self)
        return self._tables[source]

    def luck(self, *purpose: object) -> Luck:
        """Draws for something that is not a row, such as a business rule."""
        return Luck(self.key, *purpose)

    def twin(self, realm: str) -> Seeded:
        if realm not in self._twins:
            self._twins[realm] = Seeded(self.seed, self.locale, realm)
        return self._twins[realm]

    def once(self, derive: Callable[[Seeded], T]) -> T:
        """`derive(self)`, worked out once for this seed. The result must never be changed."""
        if derive not in self._derived:
            self._derived[derive] = derive(self)
        result: T = self._derived[derive]
        return result


class Row(Luck):
    """What a table's function builds one record from: its id, its luck, and the other tables."""

    __slots__ = ("_table", "id", "index", "seeded")

    def __init__(self, seeded: Seeded, source: Table[Any], index: int, key: str) -> None:
        super().__init__(seeded.key, source.name, index)
        self.seeded = seeded
        self._table = source
        self.index = index
        self.id = key

    @property
    def position(self) -> int:
        """This row's place among the rows of its parent, from 0."""
        return self.index % self._table.per_parent

    @property
    def pools(self) -> Pools:
        return self.seeded.pools

    def parent(self, source: Table[R]) -> R:
        """The row of the `per` table that this row belongs to."""
        return self.other(source, self.index // self._table.per_parent)

    def other(self, source: Table[R], index: int | None = None) -> R:
        """A seeded row of another table, by index or by luck. After a gap, the next row."""
        start = self.below(source.size) if index is None else index
        for step in range(source.size):
            if found := self.seeded[source].at((start + step) % source.size):
                return found
        raise LookupError(f"{source.name} has no rows")

    def other_id(self, source: Table[Any], index: int | None = None) -> str:
        """The id of a row of a table that has no gaps. Cheaper than `other`: nothing is built."""
        return self.seeded[source].id_at(self.below(source.size) if index is None else index)

    def distinct(self, choices: Sequence[T]) -> T:
        """A choice that no other row gets, as long as there are as many choices as rows."""
        start, stride = _walk(self.seeded.seed, self._table.name, len(choices))
        return choices[(start + self.index * stride) % len(choices)]

    def days_ago(self, fewest: int, most: int) -> date:
        return self.seeded.today - timedelta(days=self.between(fewest, most))


@lru_cache(maxsize=256)
def _walk(seed: int, table_name: str, length: int) -> tuple[int, int]:
    """A start and a stride that visit each of `length` places once."""
    luck = Luck(seed, "distinct", table_name, length)
    stride = luck.between(1, length)
    while math.gcd(stride, length) != 1:
        stride += 1
    return luck.below(length), stride
