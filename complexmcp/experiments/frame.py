"""This module reads a run's rows from its store into a data frame.

Rows of Python objects are many times the size of the frame that they make. So each page of rows is
compressed by column as it is read, and the columns are then given their types one at a time.
"""

import marshal
import zlib
from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from complexmcp.core.values import Json, canonical
from complexmcp.experiments.grid import FAULT_FREE
from complexmcp.store.database import Store
from complexmcp.store.header import Header
from complexmcp.store.records import FIRED_RULES, Key

_Parts: TypeAlias = dict[int, bytes]
"""A column's packed values from each page that has it, by the position of the page's first row."""
_Column: TypeAlias = "pd.Series[Any]"
_MAX_SEPARATE_COLUMNS = 80
"""A wider frame is copied into a few blocks, since pandas warns of one that grows beyond 100."""


def read_frame(store: Store, wanted: Callable[[Key], bool]) -> tuple[pd.DataFrame, Sequence[int]]:
    """Return a store's rows as a data frame, and their numbers in the store.

    The rows are sorted, so that their order does not depend on which worker finished first.
    """
    packed, numbers, order = _read_pages(store, wanted)
    columns = {name: _infer_type(column) for name, column in _unpack_columns(packed, order)}
    df = pd.DataFrame(columns, copy=len(columns) > _MAX_SEPARATE_COLUMNS)
    return df, array("q", (numbers[place] for place in order))


def _read_pages(
    store: Store, wanted: Callable[[Key], bool]
) -> tuple[dict[str, _Parts], Sequence[int], NDArray[np.intp]]:
    """Return the packed columns, the rows' numbers, and the order that sorts the rows."""
    packed: dict[str, _Parts] = {}
    numbers = array("q")
    keys: list[bytes] = []
    for page in store.pages():
        if kept := [each for each in page if wanted(each[1])]:
            rows = pd.DataFrame([row for *_, row in kept], dtype=object)
            for name, values in zip(rows.columns, rows.to_numpy().T, strict=True):
                if name != FIRED_RULES:
                    packed.setdefault(name, {})[len(numbers)] = _pack(values.tolist())
            numbers.extend(number for number, _, _ in kept)
            keys.append(_pack([tuple(key) for _, key, _ in kept]))
    return packed, numbers, _sort_keys(keys, store.header) if keys else np.arange(0)


def _sort_keys(pages: list[bytes], header: Header) -> NDArray[np.intp]:
    """Return the order that sorts packed keys, with variants and agents as the header has them."""
    variants = {key: place for place, key in enumerate(header.variants)}
    agents = {canonical(label): place for place, label in enumerate(header.agents)}
    keys = (Key(*key) for page in pages for key in _unpack(page))
    ranks = ((variants[k.variant], k.seed, k.tools, agents[k.agent], k.trial) for k in keys)
    return np.lexsort(np.fromiter(ranks, np.dtype((np.int64, len(Key._fields)))).T[::-1])


def _pack(values: list[Json]) -> bytes:
    """Compress values so that each keeps its type, and equal strings come back as one object."""
    if str in set(map(type, values)):
        shared: dict[str, str] = {}
        values = [shared.setdefault(each, each) if type(each) is str else each for each in values]
    return zlib.compress(marshal.dumps(values), 1)


def _unpack(packed: bytes) -> list[Json]:
    values: list[Json] = marshal.loads(zlib.decompress(packed))
    return values


def _unpack_columns(
    packed: dict[str, _Parts], order: NDArray[np.intp]
) -> Iterator[tuple[str, _Column]]:
    """Yield each sorted column, and remove it from `packed`.

    Bytes fetched get a column apart from bytes shown to a model, since they do not compare.
    """
    recorded, fetched = _join(packed.get("turns", {}), order).notna(), None
    for name in list(packed):
        column = _join(packed.pop(name), order)
        if name == FAULT_FREE:
            column = column.notna()
        elif name == "context_efficiency" and recorded.any() and column[~recorded].notna().any():
            column, fetched = column.where(recorded), column.mask(recorded)
        yield name, column
    if fetched is not None:
        yield "context_efficiency_fetched", fetched


def _join(parts: _Parts, order: NDArray[np.intp]) -> _Column:
    """Return a column of Python objects, with NaN for the rows that lack it."""
    values = np.full(len(order), np.nan, object)
    for start, packed in parts.items():
        part = _unpack(packed)
        values[start : start + len(part)] = part
    return pd.Series(values[order], dtype=object)


def _infer_type(column: _Column) -> _Column:
    """Make numbers with gaps floats, so that a metric has one type whether or not it applies."""
    kind = pd.api.types.infer_dtype(column, skipna=True)
    numeric = kind in ("integer", "floating", "mixed-integer-float", "empty")
    return pd.to_numeric(column) if numeric else column.infer_objects()
