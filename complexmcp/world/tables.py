"""A table's rows follow from the seed, the table and the index, and are built when first read."""

from __future__ import annotations

import difflib
import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache, lru_cache
from importlib.resources import files
from itertools import chain
from typing import Any, Generic, TypeVar

from complexmcp.core.errors import ScenarioError, renamed
from complexmcp.core.rng import Rng
from complexmcp.world.records import Record

DEFAULT_LOCALE = "en_US"

R = TypeVar("R", bound=Record)
T = TypeVar("T")

# Cubing permutes the numbers below this prime. So an id looks random, yet leads to its row.
_PRIME = 999_983
_CUBE_ROOT = pow(3, -1, _PRIME - 1)


class Table(Generic[R]):
    """A table builds the seeded rows of one kind of record. `@table` creates it."""

    def __init__(
        self,
        build: Callable[[Row], R | None],
        prefix: str,
        size: int,
        parent: Table[Any] | None,
        contested: str | None,
        is_log: bool = False,
    ) -> None:
        # `catalogue.erp` and `catalogue.erp.stock` both hold tables called `erp.<function>`.
        self.name = f"{build.__module__.split('.')[:2][-1]}.{build.__name__}"
        self.build = build
        self.prefix = prefix
        self.parent = parent
        self.contested = contested
        self.is_log = is_log
        self.per_parent = size
        self.size: int = size * parent.size if parent else size


def table(
    prefix: str,
    *,
    size: int,
    per: Table[Any] | None = None,
    contested: str | None = None,
    log: bool = False,
) -> Callable[[Callable[[Row], R | None]], Table[R]]:
    """Turn a function from a `Row` to a record into a table with ids like `PREFIX-123456`.

    With `per`, there are `size` rows for each row of that parent table, and each has a field named
    like the parent's id. The function may return None to leave a gap. `contested` names a count,
    such as units in stock, that concurrent actors may draw on too. The rows of a `log` only
    record changes to other tables, so an extra one is not collateral.
    """
    return lambda build: Table(build, prefix, size, per, contested, log)


class InitialState:
    """The initial state is the world as a seed made it. All episodes on that seed share it.

    Another `dataset` has the same ids and distinct names, and draws everything else afresh.
    """

    def __init__(
        self, seed: int, locale: str = DEFAULT_LOCALE, dataset: str = "", long_new_ids: bool = True
    ) -> None:
        self.seed = seed
        self.episode_seed = seed
        """What the task, the latencies and the faults are drawn from. It varies in a campaign."""
        self.carried: Mapping[Table[Any], Mapping[str, Any]] = {}
        """What a campaign's earlier episodes wrote, by table and id. A `World` starts with it."""
        self.locale = locale
        self.dataset = dataset
        self.long_new_ids = long_new_ids
        self.key: object = f"{seed} {dataset}" if dataset else seed
        self.pools = load_pools(locale)
        self._datasets: dict[str, InitialState] = {}
        self.today = date(2026, 2, 2) + timedelta(days=Rng(seed, "today").below(300))
        self._tables = _TableIndexes(seed)
        self._derived: dict[Callable[[InitialState], Any], Any] = {}

    def __getitem__(self, source: Table[R]) -> SeededRows[R]:
        return SeededRows(self, self._tables[source])

    def rng(self, *purpose: object) -> Rng:
        """Return an RNG for something that is not a row, such as a business rule."""
        return Rng(self.key, *purpose)

    luck = renamed("rng")

    def for_dataset(self, dataset: str) -> InitialState:
        if dataset not in self._datasets:
            self._datasets[dataset] = InitialState(
                self.seed, self.locale, dataset, self.long_new_ids
            )
        return self._datasets[dataset]

    def for_episode(self, episode: int, attempt: int = 0) -> InitialState:
        """Return the same records for a campaign's episode, which has draws of its own."""
        other = copy(self)
        other.episode_seed = derive_seed(self.seed, episode, attempt)
        return other

    def once(self, derive: Callable[[InitialState], T]) -> T:
        """Return `derive(self)`, computed once for this seed. Never change the result."""
        if derive not in self._derived:
            self._derived[derive] = derive(self)
        result: T = self._derived[derive]
        return result


def derive_seed(seed: int, episode: int, attempt: int = 0) -> int:
    """Return the seed of a campaign's episode. It has 32 bits, which any library accepts."""
    return Rng(seed, "episode", episode, attempt).below(1 << 32)


class Row(Rng):
    """A row is the RNG from which a table's function builds one record, with its id and index."""

    __slots__ = ("_table", "id", "index", "pools", "position", "seeded")

    def __init__(self, seeded: InitialState, source: Table[Any], index: int, key: str) -> None:
        Rng.__init__(self, seeded.key, source.name, index)
        self.seeded = seeded
        self.pools = seeded.pools
        self._table = source
        self.index = index
        self.position = index % source.per_parent
        """This row's place among the rows of its parent, from 0."""
        self.id = key

    def parent(self, source: Table[R]) -> R:
        """Return the row of the `per` table that this row belongs to."""
        return self.other(source, self.index // self._table.per_parent)

    def other(self, source: Table[R], index: int | None = None) -> R:
        """Return a seeded row of another table, by index or at random. A gap gives the next row."""
        rows: _TableIndex[R] = self.seeded._tables[source]
        start = self.below(source.size) if index is None else index
        for step in range(source.size):
            if found := rows.get_row(self.seeded, (start + step) % source.size):
                return found
        raise LookupError(f"{source.name} has no rows")

    def other_id(self, source: Table[Any], index: int | None = None) -> str:
        """Return the id of a row of a table that has no gaps, without building the row."""
        return self.seeded._tables[source][self.below(source.size) if index is None else index]

    def distinct(self, choices: Sequence[T]) -> T:
        """Return a choice that no other row gets, if there are as many choices as rows."""
        start, stride = _draw_stride(self.seeded.seed, self._table.name, len(choices))
        return choices[(start + self.index * stride) % len(choices)]

    def days_ago(self, fewest: int, most: int) -> date:
        return self.seeded.today - timedelta(self.between(fewest, most))


@lru_cache(maxsize=256)
def _draw_stride(seed: int, table_name: str, length: int) -> tuple[int, int]:
    """Return a start and a stride that visit each of `length` places once."""
    rng = Rng(seed, "distinct", table_name, length)
    stride = rng.between(1, length)
    while math.gcd(stride, length) != 1:
        stride += 1
    return rng.below(length), stride


class SeededRows(Generic[R]):
    """This view shows one table as a seed made it, before any write.

    `InitialState` does not keep it, so that no cycle delays the freeing of a seed.
    """

    __slots__ = ("_index", "state")

    def __init__(self, state: InitialState, index: _TableIndex[R]) -> None:
        self.state = state
        self._index = index

    def id_at(self, index: int) -> str:
        return self._index[index]

    def index_of(self, key: str) -> int | None:
        return self._index.index_of(key)

    def make_new_id(self, fraction: float) -> str:
        """Return an id for a new record: a digit longer, or that of a row far past the last."""
        if self.state.long_new_ids:
            return f"{self._index.table.prefix}-{1_000_000 + int(fraction * 9_000_000)}"
        return self._index[int((1 + fraction) * _PRIME / 2)]

    def at(self, index: int) -> R | None:
        return self._index.rows.get(index) or self._index.get_row(self.state, index)

    def find(self, key: str) -> R | None:
        index = self._index.index_of(key)
        return None if index is None else self.at(index)


class _TableIndex(dict[int, str], Generic[R]):
    """This maps a table's indexes to the ids that one seed gives them, and keeps its built rows."""

    __slots__ = ("_indexes", "_mask", "_scale", "_shift", "rows", "table")

    def __init__(self, source: Table[R], seed: int) -> None:
        self.table = source
        self.rows: dict[int, R | None] = {}
        self._indexes: dict[str, int] = {}
        rng = Rng(seed, "ids", source.name)
        self._scale = 1 + rng.below(_PRIME - 1)
        self._shift = 1 + rng.below(_PRIME - 1)
        self._mask = 1 + rng.below(_PRIME - 1)

    def __missing__(self, index: int) -> str:
        root = index * self._scale + self._shift
        self[index] = key = f"{self.table.prefix}-{(root * root * root + self._mask) % _PRIME:06}"
        if 0 <= index < self.table.size:
            self._indexes[key] = index
        return key

    def index_of(self, key: str) -> int | None:
        if key in self._indexes:
            return self._indexes[key]
        digits = key[-6:]
        if not digits.isdecimal():
            return None
        root = pow(int(digits) - self._mask, _CUBE_ROOT, _PRIME)
        index = (root - self._shift) * pow(self._scale, -1, _PRIME) % _PRIME
        return index if index < self.table.size and self[index] == key else None

    def get_row(self, seeded: InitialState, index: int) -> R | None:
        """Return the row at an index, and build it if this is the first time."""
        if index not in self.rows:
            source = self.table
            parent, place = source.parent, index // source.per_parent
            if parent and seeded._tables[parent].get_row(seeded, place) is None:
                return None
            self.rows[index] = source.build(Row(seeded, source, index, self[index]))
        return self.rows[index]


class _TableIndexes(dict[Table[Any], _TableIndex[Any]]):
    """This holds one seed's index of each table that has been looked at."""

    __slots__ = ("_seed",)

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def __missing__(self, source: Table[R]) -> _TableIndex[R]:
        return self.setdefault(source, _TableIndex(source, self._seed))


@dataclass(frozen=True, slots=True)
class Pools:
    """Pools hold the names and sentences that records are drawn from.

    No entry of a pool is part of another, so a search for one finds only that one.
    """

    people: tuple[str, ...]
    companies: tuple[str, ...]
    cities: tuple[str, ...]
    streets: tuple[str, ...]
    sentences: tuple[str, ...]


@cache
def load_pools(locale: str) -> Pools:
    """Return a locale's pools.

    Faker's output changes between releases, so scripts/build_pools.py froze the default locale's.
    """
    if locale != DEFAULT_LOCALE:
        return _draw_pools(locale)
    data = json.loads((files(__package__) / "pools.json").read_bytes())
    return Pools(**{name: tuple(pool) for name, pool in data.items()})


def _draw_pools(locale: str) -> Pools:
    from faker import Faker
    from faker.config import AVAILABLE_LOCALES

    if locale not in AVAILABLE_LOCALES:
        by_case = {each.lower(): each for each in AVAILABLE_LOCALES}
        near = by_case[difflib.get_close_matches(locale.lower(), by_case, n=1, cutoff=0)[0]]
        raise ScenarioError(f'locale: unknown locale "{locale[:80]}"; did you mean "{near}"?')
    fake = Faker(locale)
    fake.seed_instance(0)
    for provider in fake.get_providers():
        if isinstance(cities := getattr(provider, "cities", None), list):
            vars(provider)["cities"] = sorted(cities)  # Those of it_IT come in a set's order.
    default = load_pools(DEFAULT_LOCALE)

    def pool(make: Callable[[], str], spare: tuple[str, ...]) -> tuple[str, ...]:
        return distinct_entries(make, len(spare), spare)

    return Pools(
        people=pool(fake.name, default.people),
        companies=pool(fake.company, default.companies),
        cities=pool(fake.city, default.cities),
        streets=pool(fake.street_address, default.streets),
        sentences=pool(fake.sentence, default.sentences),
    )


def distinct_entries(
    make: Callable[[], str], size: int, spare: Iterable[str] = ()
) -> tuple[str, ...]:
    """Return up to `size` entries. Where a small locale runs out, `spare` ones fill the pool."""
    kept: dict[str, str] = {}
    for text in chain((make() for _ in range(5 * size)), spare):
        entry = " ".join(text.split())
        folded = entry.casefold()
        if entry and not any(folded in other or other in folded for other in kept):
            kept[folded] = entry
        if len(kept) == size:
            break
    return tuple(kept.values())
